//! The rules that have timeouts. A rule is idle for as long as its counter is seen to stand still.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pollux_ethdev::flow::{Age, RuleId};

use super::place::Place;

/// Each reading is a command to the firmware, so a rule has only so many in one timeout.
const READINGS: u32 = 8;
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
/// Keeps any time in range.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Debug)]
struct Watched {
    places: Vec<Place>,
    timeout: Duration,
    packets: u64,
    /// When that count was first seen.
    active: Instant,
    due: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Ages {
    rules: HashMap<RuleId, Watched>,
    /// Those that have not aged, by their next reading.
    schedule: BTreeSet<(Instant, RuleId)>,
    aged: BTreeSet<RuleId>,
    /// Whether a rule has aged since the list was last asked for, and whether that has been told.
    has_news: bool,
    is_told: bool,
}

impl Ages {
    /// A rule that is watched already only moves to these places.
    pub fn watch(&mut self, id: RuleId, timeout: Duration, places: Vec<Place>, now: Instant) {
        if let Some(known) = self.rules.get_mut(&id) {
            return known.places = places;
        }
        let timeout = timeout.min(LONGEST_TIMEOUT);
        self.rules.insert(
            id,
            Watched {
                places,
                timeout,
                packets: 0,
                active: now,
                due: now,
            },
        );
        self.observe(id, Some(0), now);
    }

    pub fn forget(&mut self, id: RuleId) {
        if let Some(rule) = self.rules.remove(&id) {
            self.schedule.remove(&(rule.due, id));
            self.aged.remove(&id);
        }
    }

    pub fn places(&self, id: RuleId) -> &[Place] {
        self.rules.get(&id).map_or(&[], |it| &it.places)
    }

    /// The next reading.
    pub fn next(&self) -> Option<(Instant, RuleId)> {
        self.schedule.first().copied()
    }

    /// Takes a reading, or the lack of one, which ages no rule.
    pub fn observe(&mut self, id: RuleId, packets: Option<u64>, now: Instant) -> Age {
        let mut age = Age::default();
        let Some(rule) = self.rules.get_mut(&id) else {
            return age;
        };
        self.schedule.remove(&(rule.due, id));
        if let Some(packets) = packets.filter(|&it| it != rule.packets) {
            (rule.packets, rule.active) = (packets, now);
        }
        age.idle = now.saturating_duration_since(rule.active);
        if packets.is_some() && age.idle >= rule.timeout {
            self.has_news |= self.aged.insert(id);
        }
        age.aged = self.aged.contains(&id);
        if !age.aged {
            let period = (rule.timeout / READINGS).max(SHORTEST_PERIOD);
            let left = rule
                .timeout
                .checked_sub(age.idle)
                .filter(|it| !it.is_zero());
            rule.due = now + left.map_or(period, |left| left.min(period));
            self.schedule.insert((rule.due, id));
        }
        age
    }

    pub fn aged(&mut self) -> Vec<RuleId> {
        (self.has_news, self.is_told) = (false, false);
        self.aged.iter().copied().collect()
    }

    /// Whether to raise an event now. There is one until the list is asked for.
    pub fn take_news(&mut self) -> bool {
        self.has_news && !std::mem::replace(&mut self.is_told, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_ages_only_after_a_whole_timeout_with_no_frame() {
        let (mut ages, start) = (Ages::default(), Instant::now());
        let (id, second) = (RuleId::from_bits(1).unwrap(), Duration::from_secs(1));
        ages.watch(id, 16 * second, Vec::new(), start);
        let mut readings = Vec::new();
        while let Some((due, id)) = ages.next() {
            let seconds = (due - start).as_secs();
            readings.push(seconds);
            // Frames come for five seconds, and the reading that would age it fails.
            ages.observe(id, (seconds != 22).then_some(seconds.min(5)), due);
        }
        assert_eq!(readings, Vec::from_iter((2..=24).step_by(2)));
        assert_eq!([ages.take_news(), ages.take_news()], [true, false]);
        assert_eq!(ages.aged(), [id]);
        assert!(ages.observe(id, Some(9), start + 30 * second).aged && !ages.take_news());
        ages.forget(id);
        assert_eq!(ages.aged(), []);
    }
}
