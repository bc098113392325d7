//! How many of a pool's buffers its threads may cache between them.
//!
//! A sleeping thread's cache is out of everyone's reach, so all caches together get a fixed part of
//! the pool, however many threads there are.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The room that threads lease for their caches.
pub(crate) struct Allowance {
    total: usize,
    most_each: usize,
    unleased: AtomicUsize,
    threads: AtomicUsize,
}

impl Allowance {
    /// A quarter of the pool, or one full cache if that is more.
    pub(crate) fn new(buffers: usize, most_each: usize) -> Self {
        let total = (buffers / 4).max(most_each);
        Self {
            total,
            most_each,
            unleased: total.into(),
            threads: 0.into(),
        }
    }

    /// Counts a thread, whose lease is zero so far.
    pub(crate) fn join(&self) {
        self.threads.fetch_add(1, Relaxed);
    }

    /// Undoes `join`, and ends the thread's lease.
    pub(crate) fn leave(&self, lease: usize) {
        self.threads.fetch_sub(1, Relaxed);
        self.give_back(lease);
    }

    /// What each thread that has joined should have.
    pub(crate) fn fair_share(&self) -> usize {
        (self.total / self.threads.load(Relaxed).max(1)).min(self.most_each)
    }

    /// Leases up to `wanted` more, and returns how much.
    pub(crate) fn lease(&self, wanted: usize) -> usize {
        let less = |unleased: usize| (unleased > 0).then(|| unleased.saturating_sub(wanted));
        let before = self.unleased.fetch_update(Relaxed, Relaxed, less);
        before.map_or(0, |unleased| unleased.min(wanted))
    }

    pub(crate) fn give_back(&self, lease: usize) {
        self.unleased.fetch_add(lease, Relaxed);
    }
}
