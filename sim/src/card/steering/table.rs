//! One flow table. Its groups are ranges of indexes with one mask, and of the entries that match a
//! frame, the one with the lowest index wins.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::key::{Key, Summary};
use super::{Actions, Direction, MatchParam, Next, SteeringError};
use crate::card::caps::Caps;

/// A value's words, without those that its mask leaves out.
type Words = Box<[u64]>;

/// The groups that have one mask. They share a hash table, since Linux makes groups of a single
/// entry by the thousand.
struct Subtable {
    mask: Box<MatchParam>,
    /// Which of the mask's words are not zero.
    used_words: Vec<usize>,
    is_summarised: bool,
    starts: BTreeSet<u32>,
    /// The entries with each value, by rising index.
    entries: FxHashMap<Words, Vec<(u32, Actions)>>,
}

impl Subtable {
    fn new(mask: &MatchParam) -> Self {
        Self {
            mask: Box::new(*mask),
            used_words: (0..mask.0.len()).filter(|&it| mask.0[it] != 0).collect(),
            is_summarised: Summary::decides(mask),
            starts: BTreeSet::new(),
            entries: FxHashMap::default(),
        }
    }

    fn words_of(&self, value: &MatchParam) -> Words {
        self.used_words.iter().map(|&word| value.0[word]).collect()
    }
}

struct Group {
    last: u32,
    subtable: usize,
}

pub(crate) struct FlowTable {
    pub function: usize,
    pub(super) caps: Caps,
    pub direction: Direction,
    pub level: u8,
    /// Whether it serves the kernel's interface, and so is no sign that a program is ready.
    pub is_kernels: bool,
    pub(super) miss: Next,
    /// The entries and tables that lead here.
    pub(super) users: usize,
    size: u32,
    /// By first index.
    groups: BTreeMap<u32, Group>,
    subtables: slab::Slab<Subtable>,
    /// Each subtable by the first index of its first group.
    order: Vec<(u32, usize)>,
    values: BTreeMap<u32, Words>,
}

impl FlowTable {
    pub fn new(function: usize, caps: Caps, direction: Direction, level: u8, size: u32) -> Self {
        Self {
            function,
            caps,
            direction,
            level,
            is_kernels: false,
            miss: Next::Default,
            users: 0,
            size,
            groups: BTreeMap::new(),
            subtables: slab::Slab::new(),
            order: Vec::new(),
            values: BTreeMap::new(),
        }
    }

    pub(super) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    fn subtable_with(&self, mask: &MatchParam) -> Option<usize> {
        let mut subtables = self.subtables.iter();
        subtables.find(|it| *it.1.mask == *mask).map(|it| it.0)
    }

    /// The group that an index belongs to, with its first index.
    fn group_at(&self, index: u32) -> Option<(u32, &Group)> {
        let (&first, group) = self.groups.range(..=index).next_back()?;
        (index <= group.last).then_some((first, group))
    }

    fn reorder(&mut self, subtable: usize) {
        self.order.retain(|it| it.1 != subtable);
        match self.subtables[subtable].starts.first() {
            Some(&first) => {
                let position = self.order.partition_point(|it| it.0 < first);
                self.order.insert(position, (first, subtable));
            }
            None => _ = self.subtables.remove(subtable),
        }
    }

    pub(super) fn add_group(
        &mut self,
        (first, last): (u32, u32),
        mask: &MatchParam,
    ) -> Result<(), SteeringError> {
        if first > last || last >= self.size {
            return Err(SteeringError::OutOfRange);
        }
        let before = self.groups.range(..=last).next_back();
        if before.is_some_and(|(_, group)| group.last >= first) {
            return Err(SteeringError::Taken);
        }
        let subtable = self.subtable_with(mask);
        let subtable = subtable.unwrap_or_else(|| self.subtables.insert(Subtable::new(mask)));
        self.subtables[subtable].starts.insert(first);
        self.groups.insert(first, Group { last, subtable });
        self.reorder(subtable);
        Ok(())
    }

    pub(super) fn remove_group(&mut self, first: u32) -> Result<(), SteeringError> {
        let &Group { last, subtable } = self.groups.get(&first).ok_or(SteeringError::Missing)?;
        if self.values.range(first..=last).next().is_some() {
            return Err(SteeringError::InUse);
        }
        self.groups.remove(&first);
        self.subtables[subtable].starts.remove(&first);
        self.reorder(subtable);
        Ok(())
    }

    pub(super) fn add_entry(
        &mut self,
        group: u32,
        index: u32,
        value: &MatchParam,
        actions: Actions,
    ) -> Result<(), SteeringError> {
        let found = self.group_at(index).filter(|it| it.0 == group);
        let subtable = found.ok_or(SteeringError::OutOfRange)?.1.subtable;
        let subtable = &mut self.subtables[subtable];
        if self.values.contains_key(&index) {
            return Err(SteeringError::Taken);
        }
        if !value.is_within(&subtable.mask) {
            return Err(SteeringError::ValueOutsideMask);
        }
        let words = subtable.words_of(value);
        let twins = subtable.entries.entry(words.clone()).or_default();
        twins.reserve_exact(1);
        twins.insert(twins.partition_point(|it| it.0 < index), (index, actions));
        self.values.insert(index, words);
        Ok(())
    }

    pub(super) fn actions_mut(&mut self, index: u32) -> Option<&mut Actions> {
        let subtable = self.group_at(index)?.1.subtable;
        let entries = &mut self.subtables[subtable].entries;
        let twins = entries.get_mut(self.values.get(&index)?)?;
        twins
            .iter_mut()
            .find(|it| it.0 == index)
            .map(|it| &mut it.1)
    }

    pub(super) fn remove_entry(&mut self, index: u32) -> Option<Actions> {
        let subtable = self.group_at(index)?.1.subtable;
        let (entries, words) = (
            &mut self.subtables[subtable].entries,
            self.values.remove(&index)?,
        );
        let twins = entries.get_mut(&words)?;
        let (_, actions) = twins.remove(twins.partition_point(|it| it.0 < index));
        if twins.is_empty() {
            entries.remove(&words);
        }
        Some(actions)
    }

    pub fn value_at(&self, index: u32) -> Option<MatchParam> {
        let used = &self.subtables[self.group_at(index)?.1.subtable].used_words;
        let mut value = MatchParam::default();
        for (&place, &word) in used.iter().zip(self.values.get(&index)?) {
            value.0[place] = word;
        }
        Some(value)
    }

    /// The index of the first entry with just this mask and value.
    pub fn index_of(&self, mask: &MatchParam, value: &MatchParam) -> Option<u32> {
        let subtable = &self.subtables[self.subtable_with(mask)?];
        Some(subtable.entries.get(&subtable.words_of(value))?[0].0)
    }

    /// The actions for a frame. Clears `is_general` if it read more than the frame's summary.
    #[inline]
    pub(super) fn look_up(
        &self,
        key: &Key,
        words: &mut Vec<u64>,
        is_general: &mut bool,
    ) -> Option<&Actions> {
        let mut best: Option<&(u32, Actions)> = None;
        for &(first, subtable) in &self.order {
            if best.is_some_and(|best| best.0 < first) {
                break;
            }
            let subtable = &self.subtables[subtable];
            if subtable.entries.is_empty() {
                continue;
            }
            *is_general &= subtable.is_summarised;
            let masked = |&word: &usize| key.word(word) & subtable.mask.0[word];
            words.clear();
            words.extend(subtable.used_words.iter().map(masked));
            let found = subtable.entries.get(&words[..]).map(|twins| &twins[0]);
            best = best.into_iter().chain(found).min_by_key(|it| it.0);
        }
        best.map(|it| &it.1)
    }
}
