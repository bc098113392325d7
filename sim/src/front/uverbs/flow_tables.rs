//! The kernel's tables for programs' rules: one for each priority that is in use, chained by their
//! misses. Rules with the same mask and value share an entry.

use std::collections::btree_map::{BTreeMap, Entry};

use libc::{EEXIST, EINVAL, ENOSPC, c_int};
use rustc_hash::FxHashMap;

use super::flow_groups::{Criteria, ENTRIES, Groups};
use crate::card::caps::Caps;
use crate::card::steering::{
    Actions, Direction, Edit, FlowTable, MatchParam, Next, Steering, SteeringError,
};
use crate::front::host::{Outcome, require};

pub(super) const LAST_PRIORITY: u16 = 15;

/// One of the kernel's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(Direction, u8);

impl Place {
    /// It comes after the kernel's interface.
    pub const LEFTOVERS: Self = Self(Direction::Rx, 61);

    /// A rule for multicast alone loses its priority, unless it lets frames pass on.
    pub fn of(direction: Direction, priority: u16, traps: bool, multicast: bool) -> Self {
        let level = match multicast && traps {
            true => (LAST_PRIORITY + 1) * 2,
            false => priority * 2 + u16::from(traps),
        };
        Self(direction, level as u8)
    }
}

/// A mask at a priority, which a program's rules give values to.
#[derive(Clone)]
pub(super) struct Matcher {
    pub direction: Direction,
    pub priority: u16,
    pub criteria: Box<Criteria>,
}

/// Rules that share an entry must have the same objects, and not only the same edits.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct FlowAction {
    /// 0 for a decap, which firmware has no object for.
    pub number: u64,
    pub edit: Edit,
}

/// What one rule asks for.
#[derive(Clone, Default)]
pub(super) struct Rule {
    pub tir: Option<usize>,
    pub next: Next,
    pub tag: Option<u32>,
    pub counter: Option<usize>,
    pub edits: Vec<FlowAction>,
}

#[derive(Clone, Copy)]
pub(super) struct RuleId {
    place: Place,
    index: u32,
    serial: u64,
}

#[derive(Clone)]
struct SharedEntry {
    rules: Vec<(u64, Rule)>,
    tag: u32,
    /// Linux clears the entry's count action when any rule with a counter leaves it.
    counts: bool,
}

impl SharedEntry {
    fn admit(&mut self, serial: u64, rule: Rule) -> Outcome {
        let drops = |rule: &Rule| rule.next == Next::Drop;
        let agrees = |other: &Rule| drops(other) == drops(&rule) && other.edits == rule.edits;
        require(self.rules.iter().all(|it| agrees(&it.1)), EEXIST)?;
        require(rule.tag.is_none_or(|tag| tag == self.tag), EEXIST)?;
        self.counts |= rule.counter.is_some();
        self.rules.push((serial, rule));
        Ok(())
    }

    fn actions(&self) -> Result<Actions, SteeringError> {
        let edits = self.rules.iter().take(1).flat_map(|it| &it.1.edits);
        let mut actions = Actions {
            tag: self.tag,
            edits: edits.map(|it| it.edit.clone()).collect(),
            ..Actions::default()
        };
        let add = |list: &mut Vec<usize>, item: Option<usize>| {
            list.extend(item.filter(|item| !list.contains(item)));
        };
        for (_, rule) in &self.rules {
            add(&mut actions.tirs, rule.tir);
            add(&mut actions.counters, rule.counter.filter(|_| self.counts));
            match (actions.next, rule.next) {
                (Next::Default, next) => actions.next = next,
                (_, Next::Default) => {}
                (one, other) if one == other => {}
                _ => return Err(SteeringError::Actions),
            }
        }
        Ok(actions)
    }
}

struct Table {
    groups: Groups,
    entries: FxHashMap<u32, SharedEntry>,
}

/// A function's tables, which its ports and all programs share.
#[derive(Default)]
pub(super) struct FlowTables {
    tables: BTreeMap<Place, Table>,
    last_serial: u64,
}

/// The kernel passes on the firmware's refusal of a parameter.
fn errno(_: SteeringError) -> c_int {
    EINVAL
}

impl FlowTables {
    pub fn add_rule(
        &mut self,
        (steering, function, caps): (&mut Steering, usize, Caps),
        place: Place,
        (criteria, value): (&Criteria, &MatchParam),
        rule: Rule,
    ) -> Outcome<RuleId> {
        require(value.is_within(&criteria.1), EINVAL)?;
        let serial = self.next_serial();
        let table = self.open(steering, function, caps, place).map_err(errno)?;
        let added = table.add(steering, criteria, value, serial, rule);
        self.close(steering, function, place).map_err(errno)?;
        Ok(RuleId {
            place,
            index: added?,
            serial,
        })
    }

    pub fn remove_rule(&mut self, steering: &mut Steering, function: usize, rule: RuleId) {
        let table = self.tables.get_mut(&rule.place);
        let removed = table.map_or(Ok(()), |table| table.remove(steering, rule));
        if let Err(error) = removed.and_then(|()| self.close(steering, function, rule.place)) {
            log::error!("a steering rule could not be removed: {}", error.reason());
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn open(
        &mut self,
        steering: &mut Steering,
        function: usize,
        caps: Caps,
        place: Place,
    ) -> Result<&mut Table, SteeringError> {
        if let Entry::Vacant(vacancy) = self.tables.entry(place) {
            let table = FlowTable::new(function, caps, place.0, place.1, ENTRIES);
            let table = Table {
                groups: Groups::new(steering.create_table(table, Next::Default)?),
                entries: FxHashMap::default(),
            };
            vacancy.insert(table);
            self.chain(steering, function, place.0)?;
        }
        self.tables.get_mut(&place).ok_or(SteeringError::Missing)
    }

    /// Destroys a table if it is empty.
    fn close(
        &mut self,
        steering: &mut Steering,
        function: usize,
        place: Place,
    ) -> Result<(), SteeringError> {
        let Some(table) = self.tables.get(&place).filter(|it| it.groups.is_empty()) else {
            return Ok(());
        };
        let table = table.groups.table;
        self.tables.remove(&place);
        self.chain(steering, function, place.0)?;
        steering.destroy_table(table)
    }

    fn chain(
        &self,
        steering: &mut Steering,
        function: usize,
        direction: Direction,
    ) -> Result<(), SteeringError> {
        let mut next = match direction {
            Direction::Rx => Next::Interface,
            Direction::Tx => Next::Default,
        };
        for (&place, table) in self.tables.iter().rev().filter(|it| it.0.0 == direction) {
            if place == Place::LEFTOVERS {
                steering.set_leftovers(function, Some(table.groups.table));
            } else {
                steering.set_miss(table.groups.table, next)?;
                next = Next::Table(table.groups.table);
            }
        }
        steering.set_root(function, direction, next);
        Ok(())
    }
}

impl Table {
    fn add(
        &mut self,
        steering: &mut Steering,
        criteria: &Criteria,
        value: &MatchParam,
        serial: u64,
        rule: Rule,
    ) -> Outcome<u32> {
        let table = self.groups.table;
        if let Some(index) = steering.table(table).index_of(&criteria.1, value) {
            require(criteria.1.criteria() & !criteria.0 == 0, EINVAL)?;
            let mut entry = self.entries[&index].clone();
            entry.admit(serial, rule)?;
            let modify = |actions| steering.modify_entry(table, index, actions);
            entry.actions().and_then(modify).map_err(errno)?;
            self.entries.insert(index, entry);
            return Ok(index);
        }
        let entry = SharedEntry {
            tag: rule.tag.unwrap_or(0),
            counts: rule.counter.is_some(),
            rules: vec![(serial, rule)],
        };
        let room = self.groups.take(steering, criteria).map_err(errno)?;
        let (group, index) = room.ok_or(ENOSPC)?;
        let add = |actions| steering.add_entry(table, group, index, value, actions);
        if let Err(error) = entry.actions().and_then(add) {
            self.groups.release(steering, index).map_err(errno)?;
            return Err(errno(error));
        }
        self.entries.insert(index, entry);
        Ok(index)
    }

    fn remove(&mut self, steering: &mut Steering, id: RuleId) -> Result<(), SteeringError> {
        let entry = self.entries.get_mut(&id.index);
        let entry = entry.ok_or(SteeringError::Missing)?;
        for (_, rule) in entry.rules.extract_if(.., |it| it.0 == id.serial) {
            entry.counts &= rule.counter.is_none();
        }
        if !entry.rules.is_empty() {
            return steering.modify_entry(self.groups.table, id.index, entry.actions()?);
        }
        self.entries.remove(&id.index);
        steering.remove_entry(self.groups.table, id.index)?;
        self.groups.release(steering, id.index)
    }
}
