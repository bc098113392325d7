//! Firmware tables, and the room in them.
//!
//! A group of rules is a [`Chain`]: an empty table that jumps lead to, whose miss leads through one
//! [`Table`] for each priority in use. A table has a band of indexes for each of the priority's levels,
//! from which each mask takes ever larger flow groups.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;
use pollux_ethdev::{Error, ErrorKind, Result};

use super::calls::{self, DevxLeaf, DevxObject};
use super::device::Devx;
use super::request::Request;
use crate::caps::TableCaps;
use crate::hw::options::{FlowTable, LEVELS_PER_PRIORITY};
use crate::hw::pattern::Pattern;
use crate::lock;
use crate::prm::cmd::*;

/// Above all the levels of the kernel's root table, and below those of the chains.
pub(super) const DETOUR_LEVEL: u32 = 48;
/// The priorities of a group, where each group needs levels of its own and where it does not.
const PRIORITIES: [u32; 2] = [4, 32];
/// Firmware has few tables of the first size, so the second is tried next. Linux takes both.
const LOG_SIZES: [u32; 2] = [20, 16];
/// A mask's first flow group has so many entries, and each further one seven times all before it.
const FIRST_GROUP: u32 = 16;
const GROWTH: u32 = 7;

/// The highest group, and the priorities that each has.
pub(crate) fn group_limits(caps: &TableCaps) -> (u32, u8) {
    let levels = caps.max_level.saturating_sub(DETOUR_LEVEL);
    match levels / (1 + PRIORITIES[0]) {
        0 => (0, 0),
        _ if caps.ignores_levels => (u32::MAX, PRIORITIES[1].min(levels - 1) as u8),
        groups => (groups, PRIORITIES[0] as u8),
    }
}

pub(crate) fn has_tables(caps: &TableCaps) -> bool {
    group_limits(caps).0 > 0
}

#[derive(Debug)]
pub(super) struct Link {
    pub object: Arc<DevxObject>,
    pub id: u32,
    size: u32,
    /// It may outlive its user, if the miss before it could not be changed.
    user: Weak<Table>,
}

#[derive(Debug)]
pub(super) struct Chain {
    /// Each table is destroyed before the one that its miss leads to.
    pub anchor: Link,
    links: Mutex<BTreeMap<u8, Link>>,
    level: u32,
    egress: bool,
    devx: Arc<Devx>,
}

fn about(command: Command, egress: bool, id: u32) -> Request {
    (Request::new(command).with(flow_table_in::TABLE_TYPE, egress.into()))
        .with(flow_table_in::TABLE_ID, id)
}

/// Writes a pattern's mask or value as a whole `fte_match_param`.
fn lay_out(half: &[u8; MATCH_SIZE], param: &mut [u8]) {
    let (parts, sectag) = half.split_at(MATCHER_SIZE);
    param[..MATCHER_SIZE].copy_from_slice(parts);
    param[MISC_5 * MATCH_PART..][..sectag.len()].copy_from_slice(sectag);
}

fn with_miss(request: Request, next: Option<&Link>) -> Request {
    let request = request.with(flow_table_in::MISS_ACTION, next.is_some().into());
    request.with(flow_table_in::MISS_ID, next.map_or(0, |it| it.id))
}

impl Link {
    fn new(
        devx: &Devx,
        egress: bool,
        level: u32,
        log_size: u32,
        next: Option<&Link>,
    ) -> Result<Self> {
        let caps = devx.caps.flows.of(egress);
        let log_size = log_size.min(caps.log_max_size);
        let request = about(Command::CREATE_FLOW_TABLE, egress, 0)
            .with(
                flow_table_in::REFORMAT_EN,
                (caps.encap_bytes > 0 || caps.decap_ip).into(),
            )
            .with(flow_table_in::DECAP_EN, caps.decap.into())
            .with(flow_table_in::LEVEL, level)
            .with(flow_table_in::LOG_SIZE, log_size);
        let (object, id) = devx.create(&with_miss(request, next), ())?;
        Ok(Self {
            object,
            id,
            size: 1 << log_size,
            user: Weak::new(),
        })
    }
}

impl Chain {
    /// With no group, it is only ever its first table, which has room for one entry.
    pub fn new(devx: &Arc<Devx>, FlowTable { egress, group }: FlowTable) -> Result<Arc<Self>> {
        let level = match group {
            0 => DETOUR_LEVEL,
            _ if devx.caps.flows.of(egress).ignores_levels => DETOUR_LEVEL + 1,
            _ => DETOUR_LEVEL + 1 + (group - 1) * (1 + PRIORITIES[0]),
        };
        let anchor = Link::new(devx, egress, level, 0, None)?;
        Ok(Arc::new(Self {
            anchor,
            links: Mutex::default(),
            level,
            egress,
            devx: devx.clone(),
        }))
    }

    /// The first table, which a chain with no group fills.
    pub fn first(self: &Arc<Self>) -> Arc<Table> {
        Table::new(self, None, &self.anchor)
    }

    pub fn table(self: &Arc<Self>, priority: u8) -> Result<Arc<Table>> {
        let mut links = lock(&self.links);
        if let Some(table) = links.get(&priority).and_then(|it| it.user.upgrade()) {
            return Ok(table);
        }
        let mut link = match links.remove(&priority) {
            Some(left_over) => left_over,
            None => self.insert(&links, priority)?,
        };
        let table = Table::new(self, Some(priority), &link);
        link.user = Arc::downgrade(&table);
        links.insert(priority, link);
        Ok(table)
    }

    fn insert(&self, links: &BTreeMap<u8, Link>, priority: u8) -> Result<Link> {
        let (level, next) = (
            self.level + 1 + u32::from(priority),
            links.range(priority..).next(),
        );
        let make = |log_size| {
            Link::new(
                &self.devx,
                self.egress,
                level,
                log_size,
                next.map(|it| it.1),
            )
        };
        let link = make(LOG_SIZES[0]).or_else(|error| match error.syndrome() {
            Some(_) => make(LOG_SIZES[1]),
            None => Err(error),
        })?;
        self.lead(links, priority, Some(&link)).map(|()| link)
    }

    /// Has the table before a priority miss to `next`.
    fn lead(&self, links: &BTreeMap<u8, Link>, priority: u8, next: Option<&Link>) -> Result<()> {
        let before = links
            .range(..priority)
            .next_back()
            .map_or(&self.anchor, |it| it.1);
        let request = about(Command::MODIFY_FLOW_TABLE, self.egress, before.id);
        let request = with_miss(
            request.with(flow_table_in::MODIFY_FIELD_SELECT, MODIFY_MISS),
            next,
        );
        before.object.modify(&request).map(drop)
    }
}

#[derive(Debug)]
pub(super) struct Table {
    id: u32,
    size: u32,
    priority: Option<u8>,
    room: Mutex<Room>,
    chain: Arc<Chain>,
}

#[derive(Debug, Default)]
struct Room {
    /// The end of each flow group, by its start.
    taken: BTreeMap<u32, u32>,
    /// By band and mask, oldest first.
    groups: HashMap<(u16, [u8; MATCH_SIZE]), Vec<Weak<Group>>>,
}

impl Room {
    /// The first gap in a band that holds `size` entries, or else the widest. The band's end is tried
    /// first, so that many masks do not each search it all.
    fn gap(&self, band: Range<u32>, size: u32) -> Range<u32> {
        let last = self
            .taken
            .range(band.clone())
            .next_back()
            .map_or(band.start, |it| *it.1);
        if band.end - last >= size {
            return last..last + size;
        }
        let ends = [band.start]
            .into_iter()
            .chain(self.taken.range(band.clone()).map(|it| *it.1));
        let starts = self
            .taken
            .range(band.clone())
            .map(|it| *it.0)
            .chain([band.end]);
        let gaps = ends
            .zip(starts)
            .map(|(start, end)| start..end.min(start + size));
        gaps.min_by_key(|gap| size - gap.len() as u32)
            .unwrap_or_default()
    }
}

impl Table {
    fn new(chain: &Arc<Chain>, priority: Option<u8>, &Link { id, size, .. }: &Link) -> Arc<Self> {
        Arc::new(Self {
            id,
            size,
            priority,
            room: Mutex::default(),
            chain: chain.clone(),
        })
    }

    /// Makes an entry in a band. `describe` adds its actions to the command.
    pub fn add(
        self: &Arc<Self>,
        band: u16,
        pattern: &Pattern,
        describe: impl FnOnce(Request) -> Request,
    ) -> Result<Entry> {
        let slot = self.reserve(band, pattern)?;
        let (object, _) =
            calls::create_leaf(&self.chain.devx.context, &describe(slot.request(pattern)))?;
        Ok(Entry { object, slot })
    }

    fn reserve(self: &Arc<Self>, band: u16, pattern: &Pattern) -> Result<Slot> {
        // A group that is dropped takes the lock, so none is upgraded under it.
        let key = (band, pattern.mask);
        let known = lock(&self.room)
            .groups
            .get(&key)
            .cloned()
            .unwrap_or_default();
        let groups = Vec::from_iter(known.iter().filter_map(Weak::upgrade));
        if let Some(slot) = groups.iter().find_map(Group::take) {
            return Ok(slot);
        }
        let held: u32 = groups.iter().map(|it| it.indexes.len() as u32).sum();
        let width = self.size.div_ceil(LEVELS_PER_PRIORITY.into());
        let band = u32::from(band) * width..self.size.min(u32::from(band + 1) * width);
        let indexes = lock(&self.room).gap(band, FIRST_GROUP.max(GROWTH * held).min(width / 4 + 1));
        let full = || {
            let message = "the group is full at this priority; remove rules, or give some another";
            Error::new(ErrorKind::Exhausted, message)
        };
        let last = indexes.clone().next_back().ok_or_else(full)?;
        let mut request = about(Command::CREATE_FLOW_GROUP, self.chain.egress, self.id)
            .with(create_flow_group_in::START_FLOW_INDEX, indexes.start)
            .with(create_flow_group_in::END_FLOW_INDEX, last)
            .with(
                create_flow_group_in::MATCH_CRITERIA_ENABLE,
                pattern.criteria().into(),
            );
        lay_out(
            &pattern.mask,
            &mut request.bytes[create_flow_group_in::MATCH_CRITERIA.bytes()],
        );
        let (object, answer) = calls::create_leaf(&self.chain.devx.context, &request)?;
        let group = Arc::new(Group {
            object,
            id: output::NUMBER.get(&answer) as u32,
            free: Mutex::new((indexes.clone(), Vec::new())),
            indexes,
            key,
            table: self.clone(),
        });
        let mut room = lock(&self.room);
        room.taken.insert(group.indexes.start, group.indexes.end);
        room.groups
            .entry(key)
            .or_default()
            .push(Arc::downgrade(&group));
        drop(room);
        group.take().ok_or_else(full)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let chain = &self.chain;
        let Some(priority) = self.priority.filter(|_| !chain.devx.context.is_inherited()) else {
            return;
        };
        let mut links = lock(&chain.links);
        let next = links.range(priority + 1..).next().map(|it| it.1);
        if chain.lead(&links, priority, next).is_ok() {
            links.remove(&priority);
        }
    }
}

/// A flow group: some of a table's indexes, for one mask.
#[derive(Debug)]
struct Group {
    object: DevxLeaf,
    id: u32,
    indexes: Range<u32>,
    /// Those that were never taken, and those that were given back.
    free: Mutex<(Range<u32>, Vec<u32>)>,
    key: (u16, [u8; MATCH_SIZE]),
    table: Arc<Table>,
}

impl Group {
    fn take(self: &Arc<Self>) -> Option<Slot> {
        let (fresh, returned) = &mut *lock(&self.free);
        let index = returned.pop().or_else(|| fresh.next())?;
        Some(Slot {
            group: self.clone(),
            index,
            is_reusable: true,
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.object.destroy() {
            return;
        }
        let Room { taken, groups } = &mut *lock(&self.table.room);
        taken.remove(&self.indexes.start);
        let siblings = groups.entry(self.key).or_default();
        siblings.retain(|it| it.strong_count() > 0);
        if siblings.is_empty() {
            groups.remove(&self.key);
        }
    }
}

#[derive(Debug)]
struct Slot {
    group: Arc<Group>,
    index: u32,
    /// False once the card has kept an entry here against our will.
    is_reusable: bool,
}

impl Slot {
    fn request(&self, pattern: &Pattern) -> Request {
        let Group { id, table, .. } = &*self.group;
        let mut request = about(Command::SET_FLOW_TABLE_ENTRY, table.chain.egress, table.id)
            .with(set_fte_in::FLOW_INDEX, self.index)
            .with(set_fte_in::GROUP_ID, *id);
        lay_out(
            &pattern.value,
            &mut request.bytes[set_fte_in::MATCH_VALUE.bytes()],
        );
        request
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.is_reusable {
            lock(&self.group.free).1.push(self.index);
        }
    }
}

#[derive(Debug)]
pub(in crate::hw) struct Entry {
    object: DevxLeaf,
    slot: Slot,
}

impl Entry {
    /// Gives it the actions that `describe` adds to the command.
    pub(super) fn change(
        &self,
        pattern: &Pattern,
        describe: impl FnOnce(Request) -> Request,
    ) -> Result<()> {
        let request = self.slot.request(pattern).with(input::OP_MOD, 1);
        let request = describe(request.with(set_fte_in::MODIFY_ENABLE_MASK, MODIFY_WHOLE_ENTRY));
        self.object.modify(&request).map(drop)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.slot.is_reusable = self.object.destroy();
    }
}
