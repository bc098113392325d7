//! The room in a flow table, which the kernel hands out in groups of entries with one mask.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::card::steering::{MatchParam, Steering, SteeringError};

pub(super) const ENTRIES: u32 = 1 << 16;
const LARGE_GROUPS: u32 = 6;
/// As much again is left for groups of one entry.
const LARGE_GROUP: u32 = ENTRIES / (LARGE_GROUPS + 1);

/// A mask, and the sections of it that are enabled.
pub(super) type Criteria = (u8, MatchParam);

struct Group {
    criteria: Box<Criteria>,
    size: u32,
    /// How many of its indexes have ever been taken, and those that were given back.
    touched: u32,
    returned: Vec<u32>,
}

/// The groups of one table. Each is known by its first index.
pub(super) struct Groups {
    pub table: usize,
    groups: BTreeMap<u32, Group>,
    with_room: FxHashMap<Criteria, BTreeSet<u32>>,
    /// The start and the end of each run of indexes that no group has.
    gaps: BTreeMap<u32, u32>,
    large: u32,
}

impl Groups {
    pub fn new(table: usize) -> Self {
        Self {
            table,
            groups: BTreeMap::new(),
            with_room: FxHashMap::default(),
            gaps: BTreeMap::from([(0, ENTRIES)]),
            large: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Takes an entry if there is room, and gives its group and its index.
    pub fn take(
        &mut self,
        steering: &mut Steering,
        criteria: &Criteria,
    ) -> Result<Option<(u32, u32)>, SteeringError> {
        if !self.with_room.contains_key(criteria) {
            self.add_group(steering, criteria)?;
        }
        let Some(&first) = self.with_room.get(criteria).and_then(BTreeSet::first) else {
            return Ok(None);
        };
        let group = self.groups.get_mut(&first).ok_or(SteeringError::Missing)?;
        let index = group.returned.pop().unwrap_or_else(|| {
            group.touched += 1;
            first + group.touched - 1
        });
        if group.touched == group.size && group.returned.is_empty() {
            self.withdraw(criteria, first);
        }
        Ok(Some((first, index)))
    }

    /// Gives back an entry that the card no longer has.
    pub fn release(&mut self, steering: &mut Steering, index: u32) -> Result<(), SteeringError> {
        let found = self.groups.range_mut(..=index).next_back();
        let (&first, group) = found.ok_or(SteeringError::Missing)?;
        group.returned.push(index);
        let (criteria, size) = (*group.criteria, group.size);
        if group.returned.len() < group.touched as usize {
            self.with_room.entry(criteria).or_default().insert(first);
            return Ok(());
        }
        self.groups.remove(&first);
        self.withdraw(&criteria, first);
        self.large -= u32::from(size > 1);
        let before = self.gaps.range(..first).next_back();
        let start = before.filter(|it| *it.1 == first).map_or(first, |it| *it.0);
        let end = self.gaps.remove(&(first + size)).unwrap_or(first + size);
        self.gaps.insert(start, end);
        steering.destroy_group(self.table, first)
    }

    /// Does nothing if no gap is wide enough.
    fn add_group(
        &mut self,
        steering: &mut Steering,
        criteria: &Criteria,
    ) -> Result<(), SteeringError> {
        let size = if self.large < LARGE_GROUPS {
            LARGE_GROUP
        } else {
            1
        };
        let Some((&first, &end)) = self.gaps.iter().find(|gap| gap.1 - gap.0 >= size) else {
            return Ok(());
        };
        let indexes = (first, first + size - 1);
        steering.create_group(self.table, indexes, criteria.0, &criteria.1)?;
        self.gaps.remove(&first);
        if first + size < end {
            self.gaps.insert(first + size, end);
        }
        self.large += u32::from(size > 1);
        self.with_room.entry(*criteria).or_default().insert(first);
        let group = Group {
            criteria: Box::new(*criteria),
            size,
            touched: 0,
            returned: Vec::new(),
        };
        self.groups.insert(first, group);
        Ok(())
    }

    fn withdraw(&mut self, criteria: &Criteria, first: u32) {
        if let Some(groups) = self.with_room.get_mut(criteria) {
            groups.remove(&first);
            if groups.is_empty() {
                self.with_room.remove(criteria);
            }
        }
    }
}
