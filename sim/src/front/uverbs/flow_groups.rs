//! The room in a flow table, which the kernel hands out in groups of entries with one mask.

use crate::card::steering::{Field, Test};

const ENTRIES: usize = 1 << 16;
const LARGE_GROUPS: usize = 6;
/// As much again is left for groups of one entry.
const LARGE_GROUP: usize = ENTRIES / (LARGE_GROUPS + 1);

/// The bits that a rule tests. Each protocol has its own fields for addresses and ports.
#[derive(PartialEq, Eq)]
pub(super) struct Criteria(Vec<Test>);

impl Criteria {
    pub fn of(tests: &[Test]) -> Self {
        let criterion = |test: &Test| {
            let decider = match test.field {
                Field::AddressWord(_) => Some(Field::IpVersion),
                Field::SourcePort | Field::DestinationPort => Some(Field::Protocol),
                _ => None,
            };
            let decides = |other: &&Test| (other.inner, Some(other.field)) == (test.inner, decider);
            let value = tests.iter().find(decides).map_or(0, |other| other.value);
            Test { value, ..*test }
        };
        let mut criteria: Vec<_> = tests.iter().map(criterion).collect();
        criteria.sort();
        Self(criteria)
    }
}

struct Group {
    start: usize,
    size: usize,
    used: usize,
    criteria: Criteria,
}

/// The groups of one table, in the order of their entries.
#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

impl Groups {
    /// Takes an entry if there is room, and says where its group starts.
    pub fn take(&mut self, criteria: Criteria) -> Option<usize> {
        let has_room = |group: &&mut Group| group.used < group.size && group.criteria == criteria;
        if let Some(group) = self.0.iter_mut().find(has_room) {
            group.used += 1;
            return Some(group.start);
        }
        let large = self.0.iter().filter(|group| group.size > 1).count();
        let size = if large < LARGE_GROUPS { LARGE_GROUP } else { 1 };
        let (mut start, mut position) = (0, 0);
        while let Some(next) = self.0.get(position).filter(|it| start + size > it.start) {
            (start, position) = (next.start + next.size, position + 1);
        }
        (start + size <= ENTRIES).then(|| {
            let group = Group {
                start,
                size,
                used: 1,
                criteria,
            };
            self.0.insert(position, group);
            start
        })
    }

    /// Gives an entry back to the group that starts there.
    pub fn release(&mut self, start: usize) {
        let position = self.0.partition_point(|group| group.start < start);
        self.0[position].used -= 1;
        if self.0[position].used == 0 {
            self.0.remove(position);
        }
    }
}
