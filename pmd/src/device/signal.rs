//! How a port tells its queues, on other threads, that something has changed.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use pollux_mempool::driver::SharedRef;

use super::Alarm;

/// One word that a queue reads once in each burst. It is zero while all is well.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct SignalWord(AtomicU32);

impl SignalWord {
    /// The bits that are set.
    #[inline(always)]
    pub fn load(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The port's end of a queue's word.
#[derive(Debug)]
pub(crate) struct Signal {
    pub word: SharedRef<SignalWord>,
    /// Wakes the queue's thread, if that ever sleeps.
    alarm: OnceLock<Arc<Alarm>>,
    /// The bits that ports may not set.
    ignored: AtomicU32,
}

impl Signal {
    /// The port is not started, or has been closed: move nothing.
    pub const PORT_STOPPED: u32 = 1 << 0;
    /// The card has gone for good.
    pub const REMOVED: u32 = 1 << 1;
    /// A completion queue may be broken, or the port's settings have changed.
    pub const CHECK: u32 = 1 << 2;

    /// Has the port's changes ring `alarm` from now on.
    pub fn wake_by(&self, alarm: Arc<Alarm>) {
        _ = self.alarm.set(alarm);
    }

    /// For a shared queue, which goes on when one of its ports stops.
    pub fn ignore_stops(&self) {
        self.ignored.store(Self::PORT_STOPPED, Ordering::Relaxed);
        self.clear(Self::PORT_STOPPED);
    }

    /// Sets bits. The high 16 are the queue's own, so that one test can cover its state too.
    pub fn raise(&self, bits: u32) {
        self.word.0.fetch_or(bits, Ordering::Release);
    }

    /// Clears bits, and says whether any was set. Clear `CHECK` before looking.
    pub fn clear(&self, bits: u32) -> bool {
        self.word.0.fetch_and(!bits, Ordering::AcqRel) & bits != 0
    }
}

/// The signals of a port's queues.
#[derive(Debug)]
pub(super) struct Signals {
    /// What a new queue starts with.
    standing: u32,
    queues: Vec<Weak<Signal>>,
}

impl Signals {
    pub fn new() -> Self {
        Self {
            standing: Signal::PORT_STOPPED,
            queues: Vec::new(),
        }
    }

    pub fn subscribe(&mut self, word: SharedRef<SignalWord>) -> Arc<Signal> {
        word.0.store(self.standing, Ordering::Relaxed);
        let signal = Arc::new(Signal {
            word,
            alarm: OnceLock::new(),
            ignored: AtomicU32::new(0),
        });
        self.add(&signal);
        signal
    }

    pub fn add(&mut self, signal: &Arc<Signal>) {
        let signal = Arc::downgrade(signal);
        self.queues
            .retain(|it| it.strong_count() > 0 && !it.ptr_eq(&signal));
        self.queues.push(signal);
    }

    pub fn set(&mut self, bits: u32, on: bool) {
        self.standing = (self.standing & !bits) | if on { bits & !Signal::CHECK } else { 0 };
        for signal in self.queues.iter().filter_map(Weak::upgrade) {
            if on {
                signal.raise(bits & !signal.ignored.load(Ordering::Relaxed));
            } else {
                signal.clear(bits);
            }
            if let Some(alarm) = signal.alarm.get() {
                alarm.ring_in(Duration::ZERO);
            }
        }
    }
}
