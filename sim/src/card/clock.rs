//! The card's free-running clock. It is read once in a step.

use std::time::{Duration, Instant, SystemTime};

pub(crate) struct Clock {
    start: Instant,
    start_since_epoch: Duration,
    pub nanoseconds: u64,
    /// Each function's rate in kilohertz, and its count.
    functions: Vec<(u64, u64)>,
}

impl Clock {
    pub fn new(kilohertz: impl Iterator<Item = u64>) -> Self {
        Self {
            start: Instant::now(),
            start_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            nanoseconds: 0,
            functions: kilohertz.map(|rate| (rate, 0)).collect(),
        }
    }

    pub fn tick(&mut self) {
        self.nanoseconds = self.start.elapsed().as_nanos() as u64;
        let (milliseconds, rest) = (self.nanoseconds / 1_000_000, self.nanoseconds % 1_000_000);
        for (rate, cycles) in &mut self.functions {
            *cycles = milliseconds * *rate + rest * *rate / 1_000_000;
        }
    }

    #[inline]
    pub fn cycles(&self, function: usize) -> u64 {
        self.functions[function].1
    }

    pub fn since_epoch(&self) -> Duration {
        self.start_since_epoch + Duration::from_nanos(self.nanoseconds)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(std::iter::empty())
    }
}
