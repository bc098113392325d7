//! Which frames reach which receive queue, and what rules do to them on the way in or out.
//!
//! Filters and rules are planned as entries, each at a place in the card. While the port is
//! started, each place holds the entry of its oldest claimant. A change that fails changes nothing.

mod ages;
mod associations;
mod check;
mod crypto;
mod filters;
mod installed;
mod place;
mod plan;
mod tirs;

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use ages::Ages;
use associations::Associations;
pub(crate) use associations::Guard;
pub(crate) use filters::check_filters;
use foldhash::{HashMap, HashSet};
use installed::Installed;
use place::{Claim, Owner, Place, Places};
pub(crate) use plan::{MAX_MARK, PRIORITIES};
use pollux_ethdev::crypto::DECRYPTED_GROUP;
use pollux_ethdev::driver::{RuleChange, Rules};
use pollux_ethdev::flow::{Action, Age, Count, CounterId, Layers, Rule, RuleId};
use pollux_ethdev::{Error, Filters, PortConfig, Result, Rss, RxOffloads};
use tirs::Tirs;

use crate::caps::{Caps, FlowCaps};
use crate::hw::{Backend, FlowTable, Flows, Wq};

/// The counters that are read for their rules' ages before others may have the steering again.
const READINGS_IN_A_ROW: usize = 64;

/// An owner's claims are withdrawn from these places, and then made at those.
struct Change(Owner, Vec<Place>, Vec<(Place, Claim)>);

/// The steering of one port.
#[derive(Debug)]
pub(crate) struct Steering {
    installed: Installed,
    tirs: Tirs,
    caps: FlowCaps,
    /// That of TIRs that hash nothing.
    key: Arc<[u8]>,
    started: bool,
    places: Places,
    filters: Vec<(Place, Claim)>,
    /// The claims behind the oldest, where there are any.
    waiting: HashMap<Place, BTreeMap<Owner, Claim>>,
    /// How many entries of rules each level has, in the table that the filters are in.
    levels: [usize; plan::LAST_LEVEL as usize],
    ages: Ages,
    associations: Associations,
}

impl Steering {
    pub fn new(backend: Arc<Backend>, port: u8, caps: FlowCaps, key: &[u8]) -> Self {
        Self {
            installed: Installed::new(Flows::new(backend.clone(), port)),
            associations: Associations::new(backend.protection_tag()),
            tirs: Tirs::new(backend),
            caps,
            key: key.into(),
            started: false,
            places: Places::default(),
            filters: Vec::new(),
            waiting: HashMap::default(),
            levels: Default::default(),
            ages: Ages::default(),
        }
    }

    pub fn start(&mut self, rules: Rules) -> Result<()> {
        let mut changes = vec![Change(Owner::Filters, Vec::new(), self.filters.clone())];
        changes.extend(self.associations.changes());
        for (id, rule) in rules {
            changes.push(Change(Owner::Rule(id), Vec::new(), self.claims(id, &rule)?));
        }
        self.install(&changes, HashSet::default())?;
        self.started = true;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.started = false;
        self.waiting.clear();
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
        let mut entries = plan::filters(filters, if hashed { rss } else { &unhashed }, &self.caps)?;
        if config.rx_offloads.decrypts() {
            let table = FlowTable {
                egress: false,
                group: DECRYPTED_GROUP,
            };
            entries.extend(
                entries
                    .clone()
                    .into_iter()
                    .map(|it| plan::Entry { table, ..it }),
            );
            entries.extend(crypto::verdicts(config.rx_offloads));
        }
        let guard = self.guard_for(config)?;
        if rss.inner {
            check_room_for_inner_rss(self.levels_of_rules())?;
        }
        let old = self
            .filters
            .iter()
            .map(|(place, _)| place.clone())
            .collect();
        let change = Change(
            Owner::Filters,
            old,
            self.places.claims(Owner::Filters, entries)?,
        );
        if self.started {
            self.install(slice::from_ref(&change), HashSet::default())?;
        }
        self.associations.guard = guard;
        (self.filters, self.tirs.loopback) = (change.2, config.loopback);
        Ok(())
    }

    /// Says whether the card can follow a rule, which has its queues, and room beside the filters.
    pub fn check_rule(&self, config: &PortConfig, rule: &Rule, caps: &Caps) -> Result<()> {
        check::validate(rule, &Layers::sort(&rule.pattern)?, caps)?;
        match &rule.action {
            Action::Queue(queue) if self.started => self.tirs.check(&[*queue])?,
            Action::Rss(rss) if self.started => self.tirs.check(&rss.table)?,
            _ => {}
        }
        if !config.rss.inner || rule.egress || rule.group != 0 {
            return Ok(());
        }
        let entries = plan::rule(rule, &self.key, &self.caps)?;
        check_room_for_inner_rss(
            entries
                .iter()
                .map(|it| it.level)
                .chain(self.levels_of_rules()),
        )
    }

    pub fn change_rules(&mut self, rules: &[RuleChange]) -> Result<()> {
        let mut changes = Vec::new();
        for &RuleChange { id, old, new } in rules {
            let old = old
                .map(|it| self.places_of(it))
                .transpose()?
                .unwrap_or_default();
            let new = new
                .map(|it| self.claims(id, it))
                .transpose()?
                .unwrap_or_default();
            changes.push(Change(Owner::Rule(id), old, new));
        }
        if self.started {
            self.install(&changes, HashSet::default())?;
        }
        for (&RuleChange { id, new: rule, .. }, Change(_, old, new)) in rules.iter().zip(changes) {
            let new = new.into_iter().map(|(place, _)| place);
            self.count_levels(old.into_iter(), -1);
            self.count_levels(new.clone(), 1);
            match rule.map(|rule| rule.timeout) {
                Some(Some(timeout)) => self.ages.watch(id, timeout, new.collect(), Instant::now()),
                Some(None) => {}
                None => {
                    self.installed.forget_count(id);
                    self.ages.forget(id);
                }
            }
        }
        Ok(())
    }

    pub fn count(&mut self, id: RuleId, rule: &Rule) -> Result<Count> {
        let places = self.places_of(rule)?;
        self.installed.count(id, &places)
    }

    pub fn add_counter(&mut self, id: CounterId) -> Result<()> {
        self.installed.add_counter(id)
    }

    pub fn counter(&self, id: CounterId) -> Result<Count> {
        (self.installed.shared_counters.get(&id)).map_or(Ok(Count::default()), |it| it.read())
    }

    pub fn remove_counter(&mut self, id: CounterId) {
        self.installed.shared_counters.remove(&id);
    }

    pub fn age(&mut self, id: RuleId) -> Result<Age> {
        let count = self.installed.count(id, self.ages.places(id));
        let age = self
            .ages
            .observe(id, count.as_ref().ok().map(|it| it.packets), Instant::now());
        count.and(Ok(age))
    }

    pub fn aged(&mut self) -> Vec<RuleId> {
        self.ages.aged()
    }

    /// When `tend_ages` is next needed.
    pub fn next_reading(&self) -> Option<Instant> {
        self.ages.next().map(|(due, _)| due)
    }

    /// Reads some of the counters that are due, and says whether the application is to hear of aged rules.
    pub fn tend_ages(&mut self) -> bool {
        for _ in 0..READINGS_IN_A_ROW {
            match self.ages.next() {
                Some((due, id)) if due <= Instant::now() => _ = self.age(id),
                _ => break,
            }
        }
        self.ages.take_news()
    }

    /// The RQs of the queues that exist, by their index.
    pub fn rqs(&self) -> impl Iterator<Item = (u16, &Arc<Wq>)> {
        self.tirs.rqs()
    }

    /// Makes this the RQ of a queue, at once if the port is started.
    pub fn attach(&mut self, index: u16, rq: &Arc<Wq>) -> Result<()> {
        let before = self.tirs.set_rq(index, Some(Arc::clone(rq)));
        if self.started {
            self.install(&[], self.installed.leading_to(index).cloned().collect())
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

    fn claims(&mut self, id: RuleId, rule: &Rule) -> Result<Vec<(Place, Claim)>> {
        self.places
            .claims(Owner::Rule(id), plan::rule(rule, &self.key, &self.caps)?)
    }

    fn places_of(&mut self, rule: &Rule) -> Result<Vec<Place>> {
        let entries = plan::rule(rule, &self.key, &self.caps)?;
        entries
            .iter()
            .map(|entry| self.places.place(entry))
            .collect()
    }

    fn count_levels(&mut self, places: impl Iterator<Item = Place>, change: isize) {
        for place in places.filter(|it| it.table() == FlowTable::default()) {
            let count = &mut self.levels[usize::from(place.level())];
            *count = count.wrapping_add_signed(change);
        }
    }

    fn levels_of_rules(&self) -> impl Iterator<Item = u16> {
        (0..).zip(self.levels).filter(|it| it.1 > 0).map(|it| it.0)
    }

    /// Makes the changes, and brings the flows at their places and at `places` up to date.
    fn install(&mut self, changes: &[Change], mut places: HashSet<Place>) -> Result<()> {
        // The usual change is of a rule that has one place to itself.
        if let [Change(_, old, new)] = changes
            && places.is_empty()
            && self.installed.is_settled()
        {
            match (&old[..], &new[..]) {
                ([], [(place, claim)]) if self.installed.claim_at(place).is_none() => {
                    return self.installed.fill(&mut self.tirs, place, claim);
                }
                ([place], []) if !self.waiting.contains_key(place) => {
                    self.installed.vacate(place);
                    return Ok(());
                }
                _ => {}
            }
        }
        let steps = changes.iter().flat_map(|Change(owner, old, new)| {
            let made = new
                .iter()
                .map(|(place, claim)| (place, *owner, Some(claim.clone())));
            old.iter().map(|place| (place, *owner, None)).chain(made)
        });
        let steps = Vec::from_iter(steps);
        places.extend(
            steps
                .iter()
                .map(|it| it.0)
                .chain(self.installed.doubtful())
                .cloned(),
        );
        // Until the end, `waiting` has every claim to these places.
        for place in &places {
            let oldest = self
                .installed
                .claim_at(place)
                .map(|it| (it.owner, it.clone()));
            self.waiting
                .entry(place.clone())
                .or_default()
                .extend(oldest);
        }
        let undo = Vec::from_iter(steps.into_iter().map(|step| self.swap_claim(step)));
        let oldest = |place: &Place| (place.clone(), self.waiting[place].values().next().cloned());
        let is_replacement = |Change(owner, old, new): &Change| {
            *owner != Owner::Filters && !old.is_empty() && !new.is_empty()
        };
        let (wanted, keep_counts) = (
            places.iter().map(oldest).collect(),
            changes.iter().any(is_replacement),
        );
        let outcome = self.installed.update(&mut self.tirs, wanted, keep_counts);
        if outcome.is_err() {
            undo.into_iter()
                .rev()
                .for_each(|step| _ = self.swap_claim(step));
        }
        for place in places {
            let mut claims = self.waiting.remove(&place).unwrap_or_default();
            claims.pop_first();
            self.waiting
                .extend((!claims.is_empty()).then_some((place, claims)));
        }
        self.waiting.shrink_to(2 * self.waiting.len() + 64);
        outcome
    }

    /// Sets or withdraws an owner's claim to a place that is in `waiting`, and returns the step back.
    fn swap_claim<'a>(&mut self, (place, owner, claim): Step<'a>) -> Step<'a> {
        let before = self.waiting.get_mut(place).and_then(|claims| match claim {
            Some(claim) => claims.insert(owner, claim),
            None => claims.remove(&owner),
        });
        (place, owner, before)
    }
}

type Step<'a> = (&'a Place, Owner, Option<Claim>);

fn check_room_for_inner_rss(levels: impl Iterator<Item = u16>) -> Result<()> {
    let levels: BTreeSet<_> = levels.collect();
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
