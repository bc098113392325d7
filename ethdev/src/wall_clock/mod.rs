//! From the card's ticks to the time of day.

mod servo;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, SystemTime};

pub use servo::ClockServo;

/// Turns the card's timestamps into the system's time of day. Clones are cheap, and any number of
/// threads may read at once: that takes no lock, makes no system call and writes no memory.
///
/// While the port is open it holds the card's clock against the system's once a second, and
/// corrects for their difference in rate. An error below a millisecond is spread over the next
/// second, so later ticks give later times. A larger one, as when the system's clock is set, is a
/// step. Convert a timestamp soon, as an old one is reckoned back at today's rate.
///
/// ```
/// use std::time::Duration;
/// use pollux_ethdev::{RxInfo, WallClock};
///
/// /// How long ago a packet reached the card. Its port has `RxOffloads::TIMESTAMP`.
/// fn age(info: RxInfo, clock: &WallClock) -> Option<Duration> {
///     clock.time(info.timestamp()?).elapsed().ok()
/// }
/// ```
#[derive(Clone)]
pub struct WallClock(Arc<Published>);

/// The writer fills the copy that is not in use and then switches, so a reader never waits for it.
#[derive(Default)]
#[repr(align(128))]
struct Published {
    version: AtomicU64,
    copies: [[AtomicU64; 5]; 2],
}

/// The time as a function of the ticks.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Line {
    /// One point of it.
    ticks: u64,
    unix_nanos: u64,
    nanos_per_tick: f64,
    /// What each tick after that point adds besides, until an error has been made up.
    slew_per_tick: f64,
    slew_ticks: f64,
}

impl Line {
    #[inline]
    fn at(&self, ticks: u64) -> u64 {
        let since = ticks.wrapping_sub(self.ticks) as i64 as f64;
        let slew = since.min(self.slew_ticks).max(0.0) * self.slew_per_tick;
        let nanos = since * self.nanos_per_tick + slew;
        self.unix_nanos.saturating_add_signed(nanos as i64)
    }
}

impl WallClock {
    /// When the card's clock read `ticks`, which come from
    /// [`RxInfo::timestamp`](crate::RxInfo::timestamp) or [`Port::clock`](crate::Port::clock).
    #[inline]
    pub fn time(&self, ticks: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.unix_nanos(ticks))
    }

    /// As [`time`](Self::time), in nanoseconds since 1970.
    #[inline]
    pub fn unix_nanos(&self, ticks: u64) -> u64 {
        self.line().at(ticks)
    }

    /// The card's ticks in one of the system's seconds, as last measured.
    pub fn frequency_hz(&self) -> f64 {
        1e9 / self.line().nanos_per_tick
    }

    #[inline]
    fn line(&self) -> Line {
        loop {
            let version = self.0.version.load(Acquire);
            let copy = &self.0.copies[version as usize % 2];
            let word = |index: usize| copy[index].load(Relaxed);
            let line = Line {
                ticks: word(0),
                unix_nanos: word(1),
                nanos_per_tick: f64::from_bits(word(2)),
                slew_per_tick: f64::from_bits(word(3)),
                slew_ticks: f64::from_bits(word(4)),
            };
            fence(Acquire);
            if self.0.version.load(Relaxed) == version {
                return line;
            }
        }
    }

    /// Only the servo calls this.
    fn publish(&self, line: Line) {
        let next = self.0.version.load(Relaxed) + 1;
        let rates = [line.nanos_per_tick, line.slew_per_tick, line.slew_ticks].map(f64::to_bits);
        let words = [line.ticks, line.unix_nanos].into_iter().chain(rates);
        // A reader that sees any of these words also sees that its version is out of date.
        fence(Release);
        for (word, value) in self.0.copies[next as usize % 2].iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.0.version.store(next, Release);
    }
}

impl fmt::Debug for WallClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WallClock").field(&self.line()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_never_sees_parts_of_two_lines() {
        const LAST: u64 = 200_000;
        let numbered = |n: u64| Line {
            ticks: n,
            unix_nanos: n,
            nanos_per_tick: n as f64,
            slew_per_tick: n as f64,
            slew_ticks: n as f64,
        };
        let clock = WallClock(Arc::default());
        std::thread::scope(|scope| {
            scope.spawn(|| (1..=LAST).for_each(|n| clock.publish(numbered(n))));
            let mut newest = 0;
            while newest < LAST {
                let line = clock.line();
                assert!(line == numbered(line.ticks) && line.ticks >= newest);
                newest = line.ticks;
            }
        });
    }
}
