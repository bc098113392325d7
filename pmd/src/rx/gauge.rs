//! How full a receive queue is, for any thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use pollux_ethdev::driver::RxCounters;

use crate::cq::Cursor;
use crate::hw::Cq;
use crate::lock;

/// Counts a queue's waiting CQEs. It only reads, so it may be used during a burst, and the count is
/// then approximate.
#[derive(Debug)]
pub struct RxGauge {
    counters: Arc<RxCounters>,
    descriptors: usize,
    cq: Mutex<Weak<Cq>>,
}

impl RxGauge {
    pub(super) fn new(counters: Arc<RxCounters>, descriptors: u32) -> Self {
        Self {
            descriptors: descriptors as usize,
            counters,
            cq: Mutex::default(),
        }
    }

    /// The ring's size.
    pub fn descriptors(&self) -> usize {
        self.descriptors
    }

    /// The completions that wait.
    pub fn pending(&self) -> usize {
        let watched = lock(&self.cq);
        let Some(cq) = watched.upgrade() else {
            return 0;
        };
        let position = self.counters.position.load(Relaxed);
        // SAFETY: `cq` keeps the ring, and this cursor writes nothing.
        let mut cursor = unsafe { Cursor::new(cq.ring().into()) };
        cursor.advance(position as u32);
        cursor.waiting((position >> 32) as u32) as usize
    }

    /// Turns to a new CQ.
    pub(super) fn watch(&self, cq: &Arc<Cq>) {
        let mut watched = lock(&self.cq);
        publish(&self.counters, 0, 0);
        *watched = Arc::downgrade(cq);
    }
}

/// Tells the gauge the CQ's index, and what is left there of a compressed run.
#[inline(always)]
pub(super) fn publish(counters: &RxCounters, index: u32, left_in_run: u32) {
    let position = u64::from(left_in_run) << 32 | u64::from(index);
    counters.position.store(position, Relaxed);
}
