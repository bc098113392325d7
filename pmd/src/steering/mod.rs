//! Which frames reach which receive queue.
//!
//! Filters and rules are planned as entries, each at a place in the card. While the port is
//! started, each place holds the entry of its oldest claimant. A change that fails changes nothing.

mod filters;
mod installed;
mod pattern;
mod plan;
mod tirs;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub(crate) use filters::check_filters;
use installed::Installed;
pub(crate) use pattern::validate;
use plan::{Entries, Place, Target};
pub(crate) use plan::{MAX_MARK, PRIORITIES};
use pollux_ethdev::flow::{Count, Layers, Rule, RuleId};
use pollux_ethdev::{Error, Filters, PortConfig, Result, Rss, RxOffloads};
use tirs::Tirs;

use crate::hw::{Backend, Wq};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Rule(RuleId),
    Filters,
}

/// The steering of one port.
#[derive(Debug)]
pub(crate) struct Steering {
    tirs: Tirs,
    installed: Installed,
    started: bool,
    places: BTreeMap<Owner, Vec<Place>>,
    claims: HashMap<Place, BTreeMap<Owner, Target>>,
}

impl Steering {
    pub fn new(backend: Arc<Backend>, port: u8) -> Self {
        Self {
            tirs: Tirs::new(backend),
            installed: Installed::new(port),
            started: false,
            places: BTreeMap::new(),
            claims: HashMap::new(),
        }
    }

    pub fn start(&mut self) -> Result<()> {
        self.install(self.claims.keys().copied().collect())?;
        self.started = true;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.started = false;
        self.installed.clear();
        self.tirs.release_abandoned();
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    /// Takes the filters, and what in the port's settings concerns steering.
    /// Loopback changes only while the port is stopped.
    pub fn set_filters(&mut self, filters: &Filters, config: &PortConfig) -> Result<()> {
        let rss = &config.rss;
        let spreads = rss.table.iter().any(|queue| *queue != rss.table[0]);
        let hashed = spreads || rss.inner || config.rx_offloads.contains(RxOffloads::RSS_HASH);
        let unhashed = Rss::off()
            .key(rss.key.clone())
            .table(rss.table.first().copied());
        let entries = plan::filters(filters, if hashed { rss } else { &unhashed })?;
        if rss.inner {
            check_room_for_inner_rss(self.places_of_rules())?;
        }
        self.set(Owner::Filters, entries)?;
        self.tirs.loopback = config.loopback;
        Ok(())
    }

    /// Says whether a rule that the card can follow has its queues, and room beside the filters.
    pub fn check_rule(&self, config: &PortConfig, rule: &Rule, layers: &Layers) -> Result<()> {
        let entries = plan::rule(rule, layers, &[]);
        if self.started {
            entries.iter().try_for_each(|it| self.tirs.check(&it.1))?;
        }
        if !config.rss.inner {
            return Ok(());
        }
        let places = entries.iter().map(|(place, _)| place);
        check_room_for_inner_rss(places.chain(self.places_of_rules()))
    }

    pub fn add_rule(&mut self, id: RuleId, rule: &Rule, layers: &Layers, key: &[u8]) -> Result<()> {
        self.set(Owner::Rule(id), plan::rule(rule, layers, key))
    }

    pub fn remove_rule(&mut self, id: RuleId) -> Result<()> {
        self.set(Owner::Rule(id), Vec::new())?;
        self.installed.forget_count(id);
        Ok(())
    }

    pub fn count(&self, id: RuleId) -> Result<Count> {
        self.installed
            .count(id, self.places.get(&Owner::Rule(id)).into_iter().flatten())
    }

    /// The RQs of the queues that exist, by their index.
    pub fn rqs(&self) -> impl Iterator<Item = (u16, &Arc<Wq>)> {
        self.tirs.rqs()
    }

    /// Makes this the RQ of a queue, at once if the port is started.
    pub fn attach(&mut self, index: u16, rq: &Arc<Wq>) -> Result<()> {
        let before = self.tirs.set_rq(index, Some(Arc::clone(rq)));
        if self.started {
            let leads_here = |target: &Target| target.queues.contains(&index);
            let affected = self
                .claims
                .iter()
                .filter(|(_, claims)| claims.values().any(leads_here));
            self.install(affected.map(|(place, _)| *place).collect())
                .inspect_err(|_| drop(self.tirs.set_rq(index, before)))?;
        }
        self.tirs.abandoned.remove(&index);
        Ok(())
    }

    pub fn detach(&mut self, index: u16) {
        self.tirs.abandoned.insert(index);
        if !self.started {
            self.tirs.release_abandoned();
        }
    }

    fn places_of_rules(&self) -> impl Iterator<Item = &Place> {
        let rules = self.places.range(..Owner::Filters);
        rules.flat_map(|(_, places)| places)
    }

    fn set(&mut self, owner: Owner, entries: Entries) -> Result<()> {
        let mut affected: HashSet<_> = entries.iter().map(|(place, _)| *place).collect();
        let before = self.claim(owner, entries);
        if !self.started {
            return Ok(());
        }
        affected.extend(before.iter().map(|(place, _)| *place));
        self.install(affected)
            .inspect_err(|_| drop(self.claim(owner, before)))
    }

    /// Replaces an owner's claims, and returns those that it had.
    fn claim(&mut self, owner: Owner, entries: Entries) -> Entries {
        let mut before = Vec::new();
        for place in self.places.remove(&owner).unwrap_or_default() {
            let claims = self.claims.entry(place).or_default();
            before.extend(claims.remove(&owner).map(|target| (place, target)));
            if claims.is_empty() {
                self.claims.remove(&place);
            }
        }
        for (place, target) in entries {
            let claims = self.claims.entry(place).or_default();
            if claims.insert(owner, target).is_none() {
                self.places.entry(owner).or_default().push(place);
            }
        }
        before
    }

    fn install(&mut self, mut places: HashSet<Place>) -> Result<()> {
        places.extend(self.installed.doubtful());
        let wanted = places.into_iter().map(|place| {
            let oldest = self.claims.get(&place).and_then(BTreeMap::first_key_value);
            (place, oldest.map(|(owner, target)| (*owner, target)))
        });
        self.installed.update(&mut self.tirs, wanted.collect())
    }
}

fn check_room_for_inner_rss<'a>(rules: impl Iterator<Item = &'a Place>) -> Result<()> {
    let levels: BTreeSet<_> = rules.map(|place| place.level).collect();
    if levels.last() >= Some(&plan::FIRST_INNER_LEVEL) {
        return Err(Error::unsupported(format!(
            "inner RSS on the port takes the level of rules at priority {} with no IP header; \
             give such a rule a lower number",
            PRIORITIES - 1
        )));
    }
    if levels.len() == usize::from(plan::FIRST_INNER_LEVEL) {
        return Err(Error::unsupported(
            "the rules and inner RSS on the port would take all of the card's levels, and a \
             change of steering needs a free one; give the rules fewer different priorities",
        ));
    }
    Ok(())
}
