//! Keeps a wall clock right, from readings of the card's clock beside the system's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::{Line, WallClock};
use crate::Result;

/// The time between readings doubles from the first to the last, so the rate is soon known.
const FIRST_PERIOD: Duration = Duration::from_millis(16);
const LAST_PERIOD: Duration = Duration::from_secs(1);
/// The rate is the median of so many periods', which a jump of the card's clock does not move.
const PERIODS: usize = 5;
/// A rate further than this share from the nominal one is a jump, or a clock that stood still.
const WIDEST_DRIFT: f64 = 0.25;
const LARGEST_SLEW_NANOS: f64 = 1e6;
/// A reading is the quickest of so many tries, as the thread may lose its core during one.
const TRIES: usize = 8;
const LONGEST_READING: Duration = Duration::from_millis(5);

/// The clocks at one moment.
#[derive(Debug, Clone, Copy)]
struct Reading {
    ticks: u64,
    /// This runs at the rate of the time of day, but is never set.
    steady: Instant,
    unix_nanos: u64,
}

impl Reading {
    /// Also says whether the card's clock was seen to move. Only a value that has just changed is
    /// known to be the present one.
    fn take(card: impl Fn() -> Result<u64>) -> Result<(Self, bool)> {
        let start = Instant::now();
        let (mut earlier, mut earlier_at) = (card()?, start);
        let mut tries = Vec::with_capacity(TRIES);
        loop {
            let (before, ticks) = (Instant::now(), card()?);
            let (after, day) = (Instant::now(), SystemTime::now());
            let (spent, half) = (earlier_at.elapsed(), (after - before) / 2);
            let day = day.duration_since(SystemTime::UNIX_EPOCH + half);
            let reading = Self {
                ticks,
                steady: before + half,
                unix_nanos: day.unwrap_or_default().as_nanos() as u64,
            };
            if ticks != earlier {
                tries.push((spent, reading));
            }
            if tries.len() == TRIES || after - start > LONGEST_READING {
                let quickest = tries.iter().min_by_key(|(spent, _)| *spent);
                return Ok(quickest.map_or((reading, false), |it| (it.1, true)));
            }
            (earlier, earlier_at) = (ticks, before);
        }
    }
}

/// The one writer of a [`WallClock`]. A driver calls [`update`](Self::update) when it is due.
#[derive(Debug)]
#[doc(hidden)]
pub struct ClockServo {
    clock: WallClock,
    last: Reading,
    period: Duration,
    due: Instant,
    /// These are nanoseconds a tick.
    nominal: f64,
    rates: VecDeque<f64>,
}

#[doc(hidden)]
impl ClockServo {
    /// Starts from one reading of `card`, and the frequency that the card claims.
    pub fn new(khz: u64, card: impl Fn() -> Result<u64>) -> Result<Self> {
        Ok(Self::starting_at(khz, Reading::take(card)?.0))
    }

    fn starting_at(khz: u64, first: Reading) -> Self {
        let servo = Self {
            clock: WallClock(Arc::default()),
            last: first,
            period: FIRST_PERIOD,
            due: first.steady + FIRST_PERIOD,
            nominal: 1e6 / khz as f64,
            rates: VecDeque::new(),
        };
        servo.clock.publish(servo.line_through(first));
        servo
    }

    /// A handle for readers.
    pub fn clock(&self) -> WallClock {
        self.clock.clone()
    }

    /// Whether any handle is left.
    pub fn has_readers(&self) -> bool {
        Arc::strong_count(&self.clock.0) > 1
    }

    /// The time until the next update.
    pub fn due_in(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Takes a reading. If that fails, the clock runs on as it was.
    pub fn update(&mut self, card: impl Fn() -> Result<u64>) {
        if let Ok((reading, true)) = Reading::take(card) {
            self.follow(reading);
        }
        self.due = Instant::now() + self.period;
    }

    fn follow(&mut self, now: Reading) {
        let ticks = now.ticks.wrapping_sub(self.last.ticks) as f64;
        let rate = (now.steady - self.last.steady).as_nanos() as f64 / ticks;
        if (rate / self.nominal - 1.0).abs() < WIDEST_DRIFT {
            self.rates.push_front(rate);
            self.rates.truncate(PERIODS);
        }
        (self.last, self.period) = (now, LAST_PERIOD.min(2 * self.period));
        let (mut line, shown) = (self.line_through(now), self.clock.unix_nanos(now.ticks));
        let error = now.unix_nanos.wrapping_sub(shown) as i64 as f64;
        if error.abs() < LARGEST_SLEW_NANOS {
            line.unix_nanos = shown;
            line.slew_ticks = self.period.as_nanos() as f64 / line.nanos_per_tick;
            line.slew_per_tick = error / line.slew_ticks;
        }
        self.clock.publish(line);
    }

    fn line_through(&self, reading: Reading) -> Line {
        let mut rates = Vec::from(self.rates.clone());
        rates.sort_by(f64::total_cmp);
        Line {
            ticks: reading.ticks,
            unix_nanos: reading.unix_nanos,
            nanos_per_tick: *rates.get(rates.len() / 2).unwrap_or(&self.nominal),
            slew_per_tick: 0.0,
            slew_ticks: 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KHZ: u64 = 156_250;

    /// A card and a machine in made-up time, whose readings are wrong by up to a microsecond.
    struct World {
        now: Reading,
        ppm: f64,
        readings: u64,
        servo: ClockServo,
    }

    impl World {
        fn new(ticks: u64, ppm: f64) -> Self {
            let now = Reading {
                ticks,
                steady: Instant::now(),
                unix_nanos: 1_800_000_000_000_000_000,
            };
            let servo = ClockServo::starting_at(KHZ, now);
            Self {
                now,
                ppm,
                readings: 0,
                servo,
            }
        }

        /// The error of each period's end, in nanoseconds, and the step that its reading made.
        fn run(&mut self, periods: usize) -> Vec<(u64, u64)> {
            let period = |_| {
                let period = self.servo.period;
                let ticks = period.as_secs_f64() * KHZ as f64 * 1e3 * (1.0 + self.ppm / 1e6);
                self.now.ticks = self.now.ticks.wrapping_add(ticks as u64);
                self.now.steady += period;
                self.now.unix_nanos += period.as_nanos() as u64;
                self.readings += 1;
                let mut noisy = self.now;
                noisy.ticks = noisy.ticks.wrapping_add(self.readings * 97 % 157);
                let before =
                    [self.now.ticks, noisy.ticks].map(|it| self.servo.clock.unix_nanos(it));
                self.servo.follow(noisy);
                let step = self.servo.clock.unix_nanos(noisy.ticks).abs_diff(before[1]);
                (before[0].abs_diff(self.now.unix_nanos), step)
            };
            (0..periods).map(period).collect()
        }

        #[track_caller]
        fn holds_within(&mut self, nanos: u64) {
            let seen = self.run(50);
            let holds = |&(error, step): &(u64, u64)| error < nanos && step == 0;
            assert!(seen.iter().all(holds), "{seen:?}");
        }
    }

    #[test]
    fn drift_is_corrected_from_the_start_with_no_step_and_across_a_wrap() {
        for ppm in [-200.0, 0.0, 37.5, 200.0] {
            let mut world = World::new(u64::MAX - 3 * KHZ * 1000, ppm);
            world.holds_within(20_000);
            world.holds_within(3_000);
            let measured = (world.servo.clock.frequency_hz() / (KHZ * 1000) as f64 - 1.0) * 1e6;
            assert!((measured - ppm).abs() < 1.0, "{measured} for {ppm}");
        }
    }

    #[test]
    fn a_change_of_rate_is_followed() {
        let mut world = World::new(0, 50.0);
        world.run(20);
        world.ppm = -50.0;
        assert!(world.run(4)[0].0 > 90_000);
        world.holds_within(3_000);
    }

    #[test]
    fn a_jump_of_either_clock_costs_one_period_and_leaves_the_rate() {
        let jumps: [fn(&mut Reading); 4] = [
            |it| it.ticks = 0,
            |it| it.ticks += 10 * KHZ,
            |it| it.unix_nanos -= 1_000_000_000,
            |it| it.unix_nanos += 3_600_000_000_000,
        ];
        let mut world = World::new(1 << 50, 80.0);
        world.run(20);
        for jump in jumps {
            jump(&mut world.now);
            assert!(world.run(1)[0].1 > 1_000_000);
            world.holds_within(3_000);
        }
    }

    #[test]
    fn a_card_whose_clock_stands_or_fails_changes_nothing() {
        let mut servo = ClockServo::new(KHZ, || Ok(7)).unwrap();
        let line = servo.clock.line();
        servo.update(|| Ok(u64::MAX));
        servo.update(|| Err(crate::Error::removed("the card")));
        assert_eq!(servo.clock.line(), line);
    }
}
