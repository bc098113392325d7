//! The free buffers that all threads share: a ring that moves them in bulk, without a lock.
//!
//! `tests/store_model.rs` compiles this file against loom, which supplies its own `sync`.

use super::sync::{AtomicPtr, AtomicUsize, Ordering, pause};

/// One end of the ring. A thread claims a range, copies it, and finishes in the order of claims.
#[repr(align(128))]
struct End {
    claimed: AtomicUsize,
    finished: AtomicUsize,
}

impl End {
    fn new() -> Self {
        Self {
            claimed: AtomicUsize::new(0),
            finished: AtomicUsize::new(0),
        }
    }

    fn finish(&self, start: usize, count: usize) {
        let mut waits = 0;
        while self.finished.load(Ordering::Acquire) != start {
            pause(&mut waits);
        }
        self.finished
            .store(start.wrapping_add(count), Ordering::Release);
    }
}

pub(crate) struct Store<T> {
    slots: Box<[AtomicPtr<T>]>,
    puts: End,
    takes: End,
}

impl<T> Store<T> {
    /// An empty store for a population of at most `capacity` items.
    pub(crate) fn new(capacity: usize) -> Self {
        let slots = (0..capacity.next_power_of_two()).map(|_| AtomicPtr::new(std::ptr::null_mut()));
        Self {
            slots: slots.collect(),
            puts: End::new(),
            takes: End::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        let taken = self.takes.claimed.load(Ordering::Acquire);
        self.puts
            .finished
            .load(Ordering::Acquire)
            .wrapping_sub(taken)
            .min(self.slots.len())
    }

    pub(crate) fn put(&self, items: &[*mut T]) {
        // No check for room: takes finish in order, so the slots still being read and the items
        // outside never exceed the population. AcqRel passes on what earlier putters saw of them.
        let start = self.puts.claimed.fetch_add(items.len(), Ordering::AcqRel);
        for (offset, &item) in items.iter().enumerate() {
            self.slot(start, offset).store(item, Ordering::Relaxed);
        }
        self.puts.finish(start, items.len());
    }

    /// Fills as much of `out` as it can, or nothing if that is under `least`. Returns the count.
    pub(crate) fn take(&self, least: usize, out: &mut [*mut T]) -> usize {
        let mut start = self.takes.claimed.load(Ordering::Acquire);
        let count = loop {
            let count = self
                .puts
                .finished
                .load(Ordering::Acquire)
                .wrapping_sub(start)
                .min(out.len());
            if count < least.max(1) {
                return 0;
            }
            let end = start.wrapping_add(count);
            match self.takes.claimed.compare_exchange(
                start,
                end,
                Ordering::AcqRel,
                Ordering::Acquire,
            ) {
                Ok(_) => break count,
                Err(now) => start = now,
            }
        };
        for (offset, item) in out[..count].iter_mut().enumerate() {
            *item = self.slot(start, offset).load(Ordering::Relaxed);
        }
        self.takes.finish(start, count);
        count
    }

    fn slot(&self, start: usize, offset: usize) -> &AtomicPtr<T> {
        &self.slots[start.wrapping_add(offset) & (self.slots.len() - 1)]
    }
}
