//! What receive and transmit queues share in getting over a fault.

use std::fmt::Display;

use pollux_ethdev::Result;
use pollux_ethdev::driver::Counter;

use crate::report::Reporter;

/// A queue's own bit of its `Signal`: it has been stopped.
pub(crate) const STOPPED: u32 = 1 << 16;

/// The most bursts between two attempts.
const LONGEST_WAIT: u32 = 1 << 16;

/// Spaces out attempts at recovery, which are system calls. It counts bursts, not time, so that a
/// seeded test repeats exactly.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    wait: u32,
    left: u32,
}

impl Backoff {
    pub(crate) fn is_due(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left == 0
    }

    /// Counts and logs an attempt to get over `fault`, and says whether it worked.
    pub(crate) fn record(
        &mut self,
        outcome: &Result<()>,
        fault: impl Display,
        recoveries: &Counter,
        reporter: &mut Reporter,
    ) -> bool {
        match outcome {
            Ok(()) => {
                recoveries.add(1);
                reporter.warn(format_args!("restarted: {fault}"));
                self.wait = 0;
            }
            Err(error) => {
                reporter.warn(format_args!("{fault}; will try again to restart: {error}"));
                self.wait = (2 * self.wait).clamp(1, LONGEST_WAIT);
            }
        }
        self.left = self.wait;
        outcome.is_ok()
    }
}
