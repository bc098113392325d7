//! What a burst knows of the card's clock, and of how its queue waits.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

use nix::time::ClockId;

/// The card's time, in nanoseconds, and the index of its clock queue's CQE then.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) time: u64,
    pub(crate) index: u32,
}

/// A recent [`Moment`] and the system's time at it, for bursts in any process. The writer takes the
/// two places in turn, so no reader waits for it.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    version: AtomicUsize,
    places: [[AtomicU64; 3]; 2],
}

fn monotonic() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |it| std::time::Duration::from(it).as_nanos() as u64)
}

impl Timeline {
    /// Only one thread may call this at a time.
    pub(crate) fn note(&self, now: Moment) {
        let next = self.version.load(Relaxed).wrapping_add(1);
        fence(Release);
        for (word, value) in
            self.places[next % 2]
                .iter()
                .zip([now.time, now.index.into(), monotonic()])
        {
            word.store(value, Relaxed);
        }
        self.version.store(next, Release);
    }

    /// The moment, and the card's time by now.
    pub(super) fn read(&self) -> (Moment, u64) {
        loop {
            let version = self.version.load(Acquire);
            let [time, index, then] = self.places[version % 2]
                .each_ref()
                .map(|it| it.load(Relaxed));
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                let index = index as u32;
                return (
                    Moment { time, index },
                    time.wrapping_add(monotonic().saturating_sub(then)),
                );
            }
        }
    }
}

/// What a WAIT waits for.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) enum Waiting {
    ForTime {
        real_time: bool,
    },
    /// For a CQE of the CQ with this number, which gets so many a second.
    ForCqe {
        cqn: u32,
        rate: u32,
    },
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Schedule {
    pub(super) timeline: NonNull<Timeline>,
    pub(super) waiting: Waiting,
    /// The nanoseconds from the end of a wait to the wire.
    pub(super) skew: i32,
    pub(super) last: u64,
}

// SAFETY: a timeline is read through atomics.
unsafe impl Send for Schedule {}

impl Schedule {
    /// # Safety
    /// The timeline outlives every burst with this.
    pub(crate) unsafe fn new(timeline: NonNull<Timeline>, waiting: Waiting, skew: i32) -> Self {
        Self {
            timeline,
            waiting,
            skew,
            last: 0,
        }
    }
}
