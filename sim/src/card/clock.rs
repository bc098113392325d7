//! The time of a step, and each function's free-running timer.

use std::time::{Duration, Instant, SystemTime};

/// The bits that a timer has.
pub(crate) const TIMER_MASK: u64 = u64::MAX >> 1;
/// A timer's rate has this many bits after the point.
const RATE_SHIFT: u32 = 48;

/// The counter that timestamps come from.
#[derive(Default)]
pub(crate) struct Timer {
    kilohertz: u64,
    /// How far it moves in a step, if it does not follow real time.
    step: Option<Duration>,
    /// Cycles in a nanosecond.
    rate: u64,
    /// Its time in nanoseconds and its count, at the last tick and when it was last set.
    now: (u64, u64),
    origin: (u64, u64),
    /// How far the real-time clock is ahead. Only a timer that counts nanoseconds has one.
    pub to_real_time: u64,
}

impl Timer {
    pub fn new(kilohertz: u64, step: Option<Duration>) -> Self {
        Self {
            kilohertz,
            step,
            ..Self::default()
        }
    }

    #[inline]
    pub fn cycles(&self) -> u64 {
        self.now.1
    }

    pub fn hertz(&self) -> u64 {
        self.kilohertz * 1000
    }

    /// The time as CQEs and WQEs have it.
    #[inline]
    pub fn stamp(&self, real_time: bool) -> u64 {
        self.stamp_at(self.cycles(), real_time)
    }

    /// Real time has its seconds in the upper half, and its nanoseconds in the lower.
    #[inline]
    pub fn stamp_at(&self, cycles: u64, real_time: bool) -> u64 {
        const SECOND: u64 = 1_000_000_000;
        let time = cycles.wrapping_add(self.to_real_time);
        match real_time {
            true => (time / SECOND) << 32 | (time % SECOND),
            false => cycles,
        }
    }

    pub fn set(&mut self, cycles: u64) {
        self.now.1 = cycles & TIMER_MASK;
        self.origin = self.now;
    }

    /// From now on it gains this many parts in a billion.
    pub fn set_drift(&mut self, ppb: i64) {
        let scaled = u128::from(self.kilohertz) * (1_000_000_000 + ppb) as u128;
        self.rate = (scaled << RATE_SHIFT).div_ceil(1_000_000_000_000_000) as u64;
        self.origin = self.now;
    }

    fn tick(&mut self, nanoseconds: u64, steps: u64) {
        let stepped = |step: Duration| steps.wrapping_mul(step.as_nanos() as u64);
        let time = self.step.map_or(nanoseconds, stepped);
        let gained = u128::from(time.wrapping_sub(self.origin.0)) * u128::from(self.rate);
        let cycles = self.origin.1.wrapping_add((gained >> RATE_SHIFT) as u64);
        self.now = (time, cycles & TIMER_MASK);
    }
}

pub(crate) struct Clock {
    start: Instant,
    start_since_epoch: Duration,
    /// Real time since the start, at the last tick.
    pub nanoseconds: u64,
    pub steps: u64,
    /// One for each function.
    pub timers: Vec<Timer>,
}

impl Clock {
    pub(super) fn tick(&mut self) {
        self.nanoseconds = self.start.elapsed().as_nanos() as u64;
        for timer in &mut self.timers {
            timer.tick(self.nanoseconds, self.steps);
        }
    }

    pub fn since_epoch(&self) -> Duration {
        self.start_since_epoch + Duration::from_nanos(self.nanoseconds)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            start_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            nanoseconds: 0,
            steps: 0,
            timers: Vec::new(),
        }
    }
}
