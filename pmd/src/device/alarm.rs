//! Wakes a queue's sleeping thread for what raises no interrupt of the card.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::lock;

/// A descriptor that becomes readable when it is rung, if a sleeper listens.
#[derive(Debug)]
pub(crate) struct Alarm {
    timer: TimerFd,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    listening: bool,
    /// Spares the system call that clears the timer, while frames alone wake the thread.
    set: bool,
}

impl Alarm {
    pub fn new() -> nix::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        Ok(Self {
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?,
            state: Mutex::default(),
        })
    }

    /// Forgets any ring so far. Listen first and then look for work, so that none is missed.
    pub fn listen(&self, listening: bool) {
        let mut state = lock(&self.state);
        state.listening = listening;
        if std::mem::take(&mut state.set) {
            _ = self.timer.unset();
        }
    }

    /// Rings after `delay`, unless it is set already.
    pub fn ring_in(&self, delay: Duration) {
        let mut state = lock(&self.state);
        if state.listening && !std::mem::replace(&mut state.set, true) {
            // A delay of zero would switch the timer off.
            let delay = Expiration::OneShot(delay.max(Duration::from_nanos(1)).into());
            _ = self.timer.set(delay, TimerSetTimeFlags::empty());
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
