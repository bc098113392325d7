//! Steering: flow tables, their groups and entries, and the rules by which they refer to each other.
//!
//! `fields` has the layout of masks and values, and `key` reads a frame in that layout. `table`
//! finds a frame's entry by hashing, and `route` follows it from table to table. `edit` and
//! `rewrite` change its bytes on the way.

mod edit;
pub(crate) mod fields;
mod key;
pub(crate) mod rewrite;
mod route;
mod table;
#[cfg(test)]
mod tests;

use std::mem;

use slab::Slab;

pub(crate) use edit::{Association, Edit};
pub(crate) use fields::MatchParam;
pub(crate) use key::{Key, Origin, Summary};
pub(crate) use rewrite::{Bits, REGISTER_A, Registers, Rewrite};
pub(crate) use route::{End, Route};
pub(crate) use table::FlowTable;

/// Log2 of the most destinations that an entry has, and of the most counters.
pub(crate) const LOG_MAX_LIST: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Rx,
    Tx,
}

/// Where a frame goes on to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Next {
    /// Out of the port if it is being sent, and otherwise nowhere.
    #[default]
    Default,
    Drop,
    Table(usize),
    /// Wherever a frame goes that misses this table.
    Miss,
    /// What stands for the tables of the kernel's interface where no kernel makes them. It takes
    /// what the vport accepts, and leaves the rest to the table of leftovers.
    Interface,
}

/// What an entry does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Actions {
    /// With 0, the frame keeps the tag that an earlier table gave it.
    pub tag: u32,
    pub counters: Vec<usize>,
    /// By rising [`Edit::stage`].
    pub edits: Vec<Edit>,
    /// Each gets a copy.
    pub tirs: Vec<usize>,
    pub next: Next,
    /// Whether `next` may be a table on any level.
    pub ignores_level: bool,
}

/// What a counting entry has matched. Bytes include the FCS.
#[derive(Default)]
pub(crate) struct FlowCounter {
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SteeringError {
    Level,
    OutOfRange,
    Taken,
    Missing,
    InUse,
    UnknownField,
    Criteria,
    ValueOutsideMask,
    LongList,
    Actions,
}

impl SteeringError {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Level => "a table leads only to one of its own type, on a higher level",
            Self::OutOfRange => "the index lies outside its table or group",
            Self::Taken => "another group or entry has this index",
            Self::Missing => "no group or entry has this index",
            Self::InUse => "it still has groups or entries, or something leads to it",
            Self::UnknownField => "the mask has a field that the card cannot match",
            Self::Criteria => "the mask has a section that the criteria do not enable",
            Self::ValueOutsideMask => "the value has a bit that its group's mask lacks",
            Self::LongList => "the entry has too many destinations or counters",
            Self::Actions => "this type of table cannot do these actions",
        }
    }
}

/// Where a function's frames start.
#[derive(Clone, Copy)]
pub(crate) struct Roots {
    pub rx: Next,
    pub tx: Next,
    /// See [`Next::Interface`].
    pub leftovers: Option<usize>,
    /// The entries in those of its receive tables that hold programs' rules.
    pub rx_entries: usize,
    /// Counts the changes to those.
    pub generation: u64,
}

impl Roots {
    const AT_START: Self = Self {
        rx: Next::Interface,
        tx: Next::Default,
        leftovers: None,
        rx_entries: 0,
        generation: 0,
    };
}

/// Whoever adds an entry keeps its TIRs and counters alive until it is removed.
#[derive(Default)]
pub(crate) struct Steering {
    tables: Slab<FlowTable>,
    roots: Vec<Roots>,
}

impl Steering {
    #[inline]
    pub fn roots(&self, function: usize) -> &Roots {
        self.roots.get(function).unwrap_or(&Roots::AT_START)
    }

    fn roots_mut(&mut self, function: usize) -> &mut Roots {
        let functions = self.roots.len().max(function + 1);
        self.roots.resize(functions, Roots::AT_START);
        &mut self.roots[function]
    }

    pub fn set_root(&mut self, function: usize, direction: Direction, root: Next) {
        let roots = self.roots_mut(function);
        match direction {
            Direction::Rx => roots.rx = root,
            Direction::Tx => roots.tx = root,
        }
    }

    pub fn set_leftovers(&mut self, function: usize, table: Option<usize>) {
        self.roots_mut(function).leftovers = table;
    }

    pub fn table(&self, table: usize) -> &FlowTable {
        &self.tables[table]
    }

    pub fn create_table(
        &mut self,
        mut table: FlowTable,
        miss: Next,
    ) -> Result<usize, SteeringError> {
        self.check_step(&table, miss, false)?;
        table.miss = miss;
        self.redirect(Next::Default, miss);
        Ok(self.tables.insert(table))
    }

    pub fn set_miss(&mut self, table: usize, miss: Next) -> Result<(), SteeringError> {
        self.check_step(&self.tables[table], miss, false)?;
        let old = mem::replace(&mut self.tables[table].miss, miss);
        self.redirect(old, miss);
        Ok(())
    }

    /// A root may go too: Linux destroys its last table so.
    pub fn destroy_table(&mut self, index: usize) -> Result<(), SteeringError> {
        if self.tables[index].users > 0 || self.tables[index].has_groups() {
            return Err(SteeringError::InUse);
        }
        let table = self.tables.remove(index);
        self.redirect(table.miss, Next::Default);
        let roots = self.roots_mut(table.function);
        roots.leftovers.take_if(|it| *it == index);
        for root in [&mut roots.rx, &mut roots.tx] {
            if *root == Next::Table(index) {
                *root = Next::Default;
            }
        }
        Ok(())
    }

    /// A group is known by the first of its `indexes`.
    pub fn create_group(
        &mut self,
        table: usize,
        indexes: (u32, u32),
        criteria: u8,
        mask: &MatchParam,
    ) -> Result<(), SteeringError> {
        if mask.criteria() & !criteria != 0 {
            return Err(SteeringError::Criteria);
        }
        let table = &mut self.tables[table];
        if !mask.is_within(&MatchParam::implemented(&table.caps, table.direction)) {
            return Err(SteeringError::UnknownField);
        }
        table.add_group(indexes, mask)
    }

    pub fn destroy_group(&mut self, table: usize, group: u32) -> Result<(), SteeringError> {
        self.tables[table].remove_group(group)
    }

    pub fn add_entry(
        &mut self,
        table: usize,
        group: u32,
        index: u32,
        value: &MatchParam,
        actions: Actions,
    ) -> Result<(), SteeringError> {
        self.check_actions(table, &actions)?;
        let next = actions.next;
        self.tables[table].add_entry(group, index, value, actions)?;
        self.redirect(Next::Default, next);
        self.note_change(table, 1);
        Ok(())
    }

    /// Changes an entry in place, so that no frame misses it.
    pub fn modify_entry(
        &mut self,
        table: usize,
        index: u32,
        actions: Actions,
    ) -> Result<(), SteeringError> {
        self.check_actions(table, &actions)?;
        let (entry, next) = (self.tables[table].actions_mut(index), actions.next);
        let old = mem::replace(entry.ok_or(SteeringError::Missing)?, actions);
        self.redirect(old.next, next);
        self.note_change(table, 0);
        Ok(())
    }

    pub fn remove_entry(&mut self, table: usize, index: u32) -> Result<(), SteeringError> {
        let old = self.tables[table].remove_entry(index);
        self.redirect(old.ok_or(SteeringError::Missing)?.next, Next::Default);
        self.note_change(table, -1);
        Ok(())
    }

    fn check_step(
        &self,
        from: &FlowTable,
        next: Next,
        ignores_level: bool,
    ) -> Result<(), SteeringError> {
        let Next::Table(to) = next else {
            return Ok(());
        };
        let to = &self.tables[to];
        let is_alike = (to.function, to.direction) == (from.function, from.direction);
        match is_alike && (ignores_level || to.level > from.level) {
            true => Ok(()),
            false => Err(SteeringError::Level),
        }
    }

    fn check_actions(&self, table: usize, actions: &Actions) -> Result<(), SteeringError> {
        let table = &self.tables[table];
        let goes_on = !matches!(actions.next, Next::Default | Next::Drop);
        let destinations = actions.tirs.len() + usize::from(goes_on);
        if destinations.max(actions.counters.len()) > 1 << LOG_MAX_LIST {
            return Err(SteeringError::LongList);
        }
        let may_deliver = table.direction == Direction::Rx && actions.next != Next::Drop;
        let may_edit = |edit: &Edit| table.caps.edits_frames && edit.is_possible(table.direction);
        if !may_deliver && !actions.tirs.is_empty() || !actions.edits.iter().all(may_edit) {
            return Err(SteeringError::Actions);
        }
        self.check_step(table, actions.next, actions.ignores_level)
    }

    fn redirect(&mut self, old: Next, new: Next) {
        if let Next::Table(table) = old {
            self.tables[table].users -= 1;
        }
        if let Next::Table(table) = new {
            self.tables[table].users += 1;
        }
    }

    fn note_change(&mut self, table: usize, entries: isize) {
        let table = &self.tables[table];
        if table.direction == Direction::Rx && !table.is_kernels {
            let roots = self.roots_mut(table.function);
            roots.rx_entries = roots.rx_entries.wrapping_add_signed(entries);
            roots.generation += 1;
        }
    }
}
