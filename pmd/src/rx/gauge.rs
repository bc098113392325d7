//! How full a receive queue is, for any thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::cq::Cursor;
use crate::lock;
use crate::verbs::Cq;

/// Counts a queue's waiting CQEs. It only reads, so it may be used during a burst, and the count is
/// then approximate.
#[derive(Debug, Default)]
pub struct RxGauge {
    /// The CQ's index after the last burst, and above it what was left of a compressed run.
    position: AtomicU64,
    descriptors: usize,
    cq: Mutex<Weak<Cq>>,
}

impl RxGauge {
    pub(super) fn new(descriptors: u32) -> Self {
        Self {
            descriptors: descriptors as usize,
            ..Self::default()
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
        let position = self.position.load(Relaxed);
        // SAFETY: `cq` keeps the ring, and this cursor writes nothing.
        let mut cursor = unsafe { Cursor::new(cq.ring().into()) };
        cursor.advance(position as u32);
        cursor.waiting((position >> 32) as u32) as usize
    }

    /// Turns to a new CQ.
    pub(super) fn watch(&self, cq: &Arc<Cq>) {
        let mut watched = lock(&self.cq);
        self.set(0, 0);
        *watched = Arc::downgrade(cq);
    }

    #[inline(always)]
    pub(super) fn set(&self, index: u32, left_in_run: u32) {
        let position = u64::from(left_in_run) << 32 | u64::from(index);
        self.position.store(position, Relaxed);
    }
}
