//! Places in the card, and who wants what at each. Both are small, as every rule has its own.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use pollux_ethdev::Result;
use pollux_ethdev::flow::RuleId;
use smallvec::SmallVec;

use super::plan::{Entry, Target};
use crate::hw::{FlowTable, Pattern};
use crate::prm::cmd::MATCH_SIZE;
use crate::shared::find_or_make;

/// The oldest wins a place: of associations, then of rules, and last the filters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Association(u64),
    Rule(RuleId),
    Filters,
}

#[derive(Debug, Clone)]
pub(super) struct Claim {
    pub owner: Owner,
    pub target: Arc<Target>,
    pub tag: Option<NonZeroU32>,
}

/// What the places with one mask have in common.
#[derive(Debug)]
struct Site {
    table: FlowTable,
    level: u16,
    mask: [u8; MATCH_SIZE],
    /// Which of the mask's bytes are not zero.
    used: Vec<usize>,
}

/// A pattern at a level. In the root table, two flows with the same would each get a copy of every frame.
#[derive(Debug, Clone)]
pub(super) struct Place {
    site: Arc<Site>,
    /// The bytes that its mask uses.
    value: SmallVec<[u8; 16]>,
}

impl Place {
    pub fn table(&self) -> FlowTable {
        self.site.table
    }

    pub fn level(&self) -> u16 {
        self.site.level
    }

    pub fn pattern(&self) -> Pattern {
        let mut pattern = Pattern {
            mask: self.site.mask,
            ..Pattern::ANY
        };
        for (&at, &byte) in self.site.used.iter().zip(&self.value) {
            pattern.value[at] = byte;
        }
        pattern
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.site, &other.site) && self.value == other.value
    }
}

impl Eq for Place {}

impl Hash for Place {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(Arc::as_ptr(&self.site).addr());
        state.write(&self.value);
    }
}

/// Has equal masks and targets be one.
#[derive(Debug, Default)]
pub(super) struct Places {
    sites: HashMap<(FlowTable, u16, [u8; MATCH_SIZE]), Weak<Site>>,
    targets: HashMap<Target, Weak<Target>>,
}

impl Places {
    pub fn place(&mut self, entry: &Entry) -> Result<Place> {
        let (table, level, Pattern { value, mask }) = (entry.table, entry.level, &entry.pattern);
        let site = find_or_make(&mut self.sites, (table, level, *mask), || {
            let used = (0..MATCH_SIZE).filter(|&at| mask[at] != 0).collect();
            Ok(Arc::new(Site {
                table,
                level,
                mask: *mask,
                used,
            }))
        })?;
        let mut used = SmallVec::from_elem(0, site.used.len());
        (used.iter_mut().zip(&site.used)).for_each(|(byte, &at)| *byte = value[at]);
        Ok(Place { site, value: used })
    }

    pub fn claims(&mut self, owner: Owner, entries: Vec<Entry>) -> Result<Vec<(Place, Claim)>> {
        let claim = |entry: Entry| {
            let (place, tag) = (self.place(&entry)?, entry.tag.and_then(NonZeroU32::new));
            let known = self.targets.get(&entry.target).and_then(Weak::upgrade);
            let target = match known {
                Some(target) => target,
                None => find_or_make(&mut self.targets, entry.target.clone(), || {
                    Ok(Arc::new(entry.target))
                })?,
            };
            Ok((place, Claim { owner, target, tag }))
        };
        entries.into_iter().map(claim).collect()
    }
}
