//! The kernel's count of a card's time, and the page from which `mlx5dv_get_clock_info` reads it.
//!
//! As in Linux with no PTP daemon, it starts at the system's time and goes at the timer's nominal
//! rate, so it drifts as the timer does.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use zerocopy::IntoBytes;

use super::abi::ClockInfo;
use super::pinned::Pinned;
use crate::card::bus::Memory;
use crate::card::clock::TIMER_MASK;

const CYCLE_MASK: u64 = (1 << 41) - 1;
const SHIFT: u32 = 23;
/// The page gives its period in jiffies.
const JIFFY_NANOSECONDS: u64 = 4_000_000;

impl ClockInfo {
    /// Starts counting from `time` since the epoch, when the timer shows `cycles`.
    pub fn new(kilohertz: u64, cycles: u64, time: Duration) -> Self {
        let mult = ((1_000_000 << SHIFT) + kilohertz / 2) / kilohertz;
        Self {
            nanoseconds: time.as_nanos() as u64,
            cycles,
            fraction: 0,
            mult: mult as u32,
            shift: SHIFT,
            mask: CYCLE_MASK,
            period: (i64::MAX as u64 >> SHIFT) / JIFFY_NANOSECONDS,
        }
    }

    /// Moves on before a reader's product of cycles and multiplier, or the cycles, could overflow, and says if it did.
    #[inline]
    pub fn follow(&mut self, cycles: u64) -> bool {
        let passed = cycles.wrapping_sub(self.cycles) & TIMER_MASK;
        let scaled = u128::from(passed) * u128::from(self.mult) + u128::from(self.fraction);
        let is_due = scaled > i64::MAX as u128 || passed > CYCLE_MASK / 3;
        if is_due {
            self.nanoseconds = self.nanoseconds.wrapping_add((scaled >> self.shift) as u64);
            (self.cycles, self.fraction) = (cycles, scaled as u64 & ((1 << self.shift) - 1));
        }
        is_due
    }

    /// The page begins with a count, which is odd while the rest is changing.
    pub fn show(&self, page: &Pinned) {
        let one = u64::from_ne_bytes(zerocopy::transmute!([1u32, 0]));
        page.register(0).fetch_add(one, SeqCst);
        fence(SeqCst);
        page.write(8, self.as_bytes());
        page.register(0).fetch_add(one, SeqCst);
    }
}
