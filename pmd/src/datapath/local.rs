//! The half of a queue that differs by process.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use pollux_mempool::driver::SharedRef;

use crate::memory::Rings;

/// What a burst is given beside the queue's state.
#[repr(C)]
pub struct Local<B, Counters> {
    pub(crate) counters: SharedRef<Counters>,
    pub(crate) buffers: B,
    /// A burst uses only the register, whose mapping is the process's own.
    pub(crate) rings: Rings,
    pub(crate) reporter: Reporter,
}

/// At most this many messages in each period.
const MESSAGES: u32 = 5;
const PERIOD: Duration = Duration::from_secs(5);

/// A rate-limited voice for one queue.
pub struct Reporter {
    name: String,
    period_start: Instant,
    in_period: u32,
    withheld: u64,
}

impl Reporter {
    /// Messages will start with `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            period_start: Instant::now(),
            in_period: 0,
            withheld: 0,
        }
    }

    /// Logs a warning, or counts it if there have been too many.
    #[cold]
    pub fn warn(&mut self, message: impl Display) {
        if self.period_start.elapsed() >= PERIOD {
            (self.period_start, self.in_period) = (Instant::now(), 0);
        }
        if self.in_period == MESSAGES {
            self.withheld += 1;
            return;
        }
        self.in_period += 1;
        let log = || match std::mem::take(&mut self.withheld) {
            0 => log::warn!("{}: {message}", self.name),
            count => log::warn!("{}: {message} (and {count} more since the last)", self.name),
        };
        // The logger is the application's. Its panic would leave a burst's buffers with two owners.
        _ = catch_unwind(AssertUnwindSafe(log));
    }
}
