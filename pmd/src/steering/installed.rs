//! The flows in the card, and how they change with no frame lost or doubled.
//!
//! A change of RSS or of an RQ may need only an edit of what the flows lead to. Otherwise they are
//! replaced, which in a firmware table is one command. The kernel cannot edit a flow of the root table,
//! and joins two with the same level and pattern, so that each gets a copy of a frame. At different
//! levels only the earlier gets it. So a flow is replaced at the next level, and then moved back.
//! Flows at that level make way first, which keeps their order. In every move the new flow is made
//! before the old is destroyed.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use pollux_ethdev::flow::{Count, CounterId, RuleId};
use pollux_ethdev::{Error, ErrorKind, Result};

use super::place::{Claim, Owner, Place};
use super::plan::{Counting, Fate, LAST_LEVEL};
use super::tirs::{Tirs, Undo};
use crate::hw::{
    Destination, Flow, FlowActions, FlowCounter, FlowOptions, FlowTable, Flows, Pattern,
};

/// What should be at a place, if anything.
pub(super) type Wanted = (Place, Option<Claim>);

type Occupants = HashMap<Place, Occupant>;

/// All that a flow needs besides its place.
#[derive(Debug, Clone)]
struct Occupant {
    claim: Claim,
    actions: Arc<FlowActions>,
    counter: Option<Arc<FlowCounter>>,
}

impl Occupant {
    fn options<'a>(&self, place: &Place, level: u16, pattern: &'a Pattern) -> FlowOptions<'a> {
        let (keep_level, tag) = (level != LAST_LEVEL, self.claim.tag.map(u32::from));
        FlowOptions {
            table: place.table(),
            level,
            keep_level,
            pattern,
            tag,
        }
    }

    /// Its rule and its counter, if that is the rule's own.
    fn own_counter(&self) -> Option<(RuleId, &FlowCounter)> {
        match (self.claim.owner, self.claim.target.counting) {
            (Owner::Rule(id), Counting::Own) => Some((id, self.counter.as_deref()?)),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Placed {
    flow: Flow,
    occupant: Occupant,
}

#[derive(Debug)]
pub(super) struct Installed {
    places: HashMap<Place, Box<Placed>>,
    flows: Flows,
    /// Those that are one level off, all in one table. Between updates there are some only after a failure.
    displaced: Vec<Place>,
    are_displaced_up: bool,
    /// What should be at the places of failed updates that could not be undone either.
    doubtful: HashMap<Place, Option<Claim>>,
    /// What each rule has counted in flows that have gone.
    counted: HashMap<RuleId, Count>,
    pub shared_counters: HashMap<CounterId, Arc<FlowCounter>>,
}

impl Installed {
    pub fn new(flows: Flows) -> Self {
        Self {
            places: HashMap::default(),
            flows,
            displaced: Vec::new(),
            are_displaced_up: false,
            doubtful: HashMap::default(),
            counted: HashMap::default(),
            shared_counters: HashMap::default(),
        }
    }

    /// The places that the next update must name too.
    pub fn doubtful(&self) -> impl Iterator<Item = &Place> {
        self.doubtful.keys()
    }

    /// What the last update that succeeded wanted at a place.
    pub fn claim_at(&self, place: &Place) -> Option<&Claim> {
        match self.doubtful.get(place) {
            Some(rightful) => rightful.as_ref(),
            None => Some(&self.places.get(place)?.occupant.claim),
        }
    }

    pub fn leading_to(&self, queue: u16) -> impl Iterator<Item = &Place> {
        let leads = move |placed: &Placed| {
            (placed.occupant.claim.target.receiver()).is_some_and(|it| it.queues.contains(&queue))
        };
        self.places
            .iter()
            .filter(move |it| leads(it.1))
            .map(|it| it.0)
    }

    pub fn add_counter(&mut self, id: CounterId) -> Result<()> {
        self.shared_counters.insert(id, self.flows.counter(None)?);
        Ok(())
    }

    /// Whether no failure has left anything to mend.
    pub fn is_settled(&self) -> bool {
        self.displaced.is_empty() && self.doubtful.is_empty()
    }

    /// Takes a free place, while all is settled.
    pub fn fill(&mut self, tirs: &mut Tirs, place: &Place, claim: &Claim) -> Result<()> {
        let occupant = self.occupant(tirs, place, claim)?;
        self.put(place, place.level(), occupant)
    }

    /// Makes a flow that is no part of any update, and lasts for as long as the result.
    pub fn standing(&mut self, tirs: &mut Tirs, place: &Place, claim: &Claim) -> Result<Placed> {
        let (occupant, pattern) = (self.occupant(tirs, place, claim)?, place.pattern());
        let options = occupant.options(place, place.level(), &pattern);
        let flow = self.flows.create(&options, &occupant.actions, None)?;
        Ok(Placed { flow, occupant })
    }

    /// Frees a place, while all is settled.
    pub fn vacate(&mut self, place: &Place) {
        self.places.remove(place);
    }

    /// Changes all of these places, each named once, or none of them. With `keep_counts`, a rule that
    /// loses a place keeps what it counted there.
    pub fn update(
        &mut self,
        tirs: &mut Tirs,
        mut wanted: Vec<Wanted>,
        keep_counts: bool,
    ) -> Result<()> {
        self.move_back()?;
        // Narrow flows come first and go last, so that a wide one never takes their frames. The
        // groups come before the root table, so that no frame jumps to one that is half filled.
        wanted.sort_by_key(|(place, it)| {
            (
                Reverse(place.table()),
                place.level(),
                it.as_ref().map(|it| it.owner),
            )
        });
        let mut leaving = Vec::new();
        for (place, claim) in wanted.iter().filter(|_| keep_counts) {
            if let Some((id, counter)) = self
                .places
                .get(place)
                .and_then(|it| it.occupant.own_counter())
                && claim.as_ref().is_none_or(|it| it.owner != Owner::Rule(id))
            {
                leaving.push((id, counter.read()?));
            }
        }
        let before = Vec::from_iter(wanted.iter().map(|it| self.claim_at(&it.0).cloned()));
        let (mut edits, mut mended) = (Vec::new(), Ok(()));
        let edited = self.edit_tirs(tirs, &wanted, &mut edits);
        let outcome = edited.and_then(|()| self.update_flows(tirs, &wanted, &mut mended));
        if outcome.is_ok() {
            self.doubtful.clear();
            leaving
                .into_iter()
                .for_each(|(id, it)| add(self.counted.entry(id).or_default(), it));
        } else if let Err(error) = mended.and(tirs.undo(edits)) {
            log::error!(
                "a failed change of steering is partly in force until the next one, or a stop: {error}"
            );
            self.doubtful
                .extend(wanted.into_iter().map(|it| it.0).zip(before));
        }
        outcome
    }

    /// Serves flows that keep their owners by editing what they lead to, as far as that goes.
    fn edit_tirs(&self, tirs: &mut Tirs, wanted: &[Wanted], edits: &mut Vec<Undo>) -> Result<()> {
        let is_outdated = |(place, claim): &Wanted| {
            let (now, claim) = (&self.places.get(place)?.occupant, claim.as_ref()?);
            let is_served = tirs.serves(now.actions.tir()?, claim.target.receiver()?);
            (now.claim.owner == claim.owner && !is_served).then_some(())
        };
        // Adding or removing a rule must not cost a look at all the others.
        if wanted.iter().find_map(is_outdated).is_none() {
            return Ok(());
        }
        let wanted: HashMap<_, _> = wanted.iter().map(|(place, claim)| (place, claim)).collect();
        let uses = self.places.iter().filter_map(|(place, placed)| {
            let (owner, tir) = (placed.occupant.claim.owner, placed.occupant.actions.tir()?);
            match wanted.get(place) {
                Some(None) => None,
                Some(Some(next)) if next.owner == owner => Some((tir, next.target.receiver())),
                _ => Some((tir, None)),
            }
        });
        tirs.edit(&uses.collect::<Vec<_>>(), edits)
    }

    fn occupant(&mut self, tirs: &mut Tirs, place: &Place, claim: &Claim) -> Result<Occupant> {
        let (table, target) = (place.table(), &claim.target);
        let destination = match &target.fate {
            Fate::Receive(receiver) => {
                let tir = tirs.get(receiver, self.flows.are_of_verbs(table, &place.pattern()))?;
                match receiver.queues.is_empty() {
                    true => Destination::Drop(Some(tir)),
                    false => Destination::Tir(tir),
                }
            }
            Fate::Drop => Destination::Drop(None),
            Fate::Jump(group) => Destination::Group(*group),
            Fate::Send => Destination::Wire,
        };
        let actions = self.flows.actions(table, destination, &target.edits)?;
        // An owner never changes its tag, or how it counts.
        let old = self.places.get(place).map(|placed| &placed.occupant);
        let counter = match (
            old.filter(|it| it.claim.owner == claim.owner),
            target.counting,
        ) {
            (Some(own), _) => own.counter.clone(),
            (None, Counting::None) => None,
            (None, Counting::Own) => Some(self.flows.counter(Some(&actions))?),
            (None, Counting::Shared(id)) => self.shared_counters.get(&id).cloned(),
        };
        Ok(Occupant {
            claim: claim.clone(),
            actions,
            counter,
        })
    }

    /// After a failure, `mended` says whether all is as it was.
    fn update_flows(
        &mut self,
        tirs: &mut Tirs,
        wanted: &[Wanted],
        mended: &mut Result<()>,
    ) -> Result<()> {
        let (mut added, mut kept, mut removed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut replaced, mut former) = (Occupants::default(), Occupants::default());
        for (place, claim) in wanted {
            let Some(claim) = claim else {
                removed.push(place);
                continue;
            };
            let new = self.occupant(tirs, place, claim)?;
            match self.places.get(place).map(|placed| &placed.occupant) {
                Some(old)
                    if old.claim.owner == claim.owner
                        && Arc::ptr_eq(&old.actions, &new.actions) =>
                {
                    kept.push((place, new));
                }
                Some(_) => _ = replaced.insert(place.clone(), new),
                None => added.push((place, new)),
            }
        }
        let outcome = (added.iter())
            .try_for_each(|(place, new)| self.put(place, place.level(), new.clone()))
            .and_then(|()| self.replace(replaced, &mut former));
        if outcome.is_ok() {
            for (place, new) in kept {
                self.places
                    .entry(place.clone())
                    .and_modify(|it| it.occupant = new);
            }
        } else {
            if !former.is_empty() {
                *mended = self.replace(former, &mut Occupants::default());
            }
            removed = added.into_iter().map(|(place, _)| place).collect();
        }
        for place in removed.into_iter().rev() {
            self.places.remove(place);
        }
        self.displaced.retain(|it| self.places.contains_key(it));
        outcome
    }

    pub fn clear(&mut self) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.places));
        all.sort_by_key(|(place, _)| (place.table(), Reverse(place.level())));
        for (_, placed) in all {
            if let Some((id, counter)) = placed.occupant.own_counter()
                && let Ok(count @ Count { packets: 1.., .. }) = counter.read()
            {
                add(self.counted.entry(id).or_default(), count);
            }
        }
        self.displaced.clear();
        self.doubtful.clear();
    }

    pub fn count(&self, id: RuleId, places: &[Place]) -> Result<Count> {
        let mut total = self.counted.get(&id).copied().unwrap_or_default();
        let counters = places
            .iter()
            .filter_map(|it| self.places.get(it)?.occupant.own_counter());
        for (_, counter) in counters.filter(|it| it.0 == id) {
            add(&mut total, counter.read()?);
        }
        Ok(total)
    }

    pub fn forget_count(&mut self, id: RuleId) {
        self.counted.remove(&id);
    }

    /// Gives places new occupants, and collects in `former` those that have gone so far.
    fn replace(&mut self, mut pending: Occupants, former: &mut Occupants) -> Result<()> {
        self.move_back()?;
        for (place, new) in pending.extract_if(|place, _| !place.table().is_root()) {
            let (pattern, counter) = (place.pattern(), new.counter.as_deref());
            if let Some(Placed { flow, occupant }) = self.places.get_mut(&place).map(Box::as_mut) {
                flow.change(
                    &new.options(&place, place.level(), &pattern),
                    &new.actions,
                    counter,
                )?;
                former.insert(place, std::mem::replace(occupant, new));
            }
        }
        while let Some((table, level)) = pending.keys().map(|it| (it.table(), it.level())).max() {
            let free = self.free_level_near(table, level)?;
            let moves = |place: &&Place| match place.level() {
                _ if place.table() != table => false,
                own if own == level => pending.contains_key(place),
                own => (free.min(level)..=free.max(level)).contains(&own),
            };
            let mut movers: Vec<_> = self.places.keys().filter(moves).cloned().collect();
            movers.sort_by_key(|it| {
                (
                    it.level().abs_diff(free),
                    self.places[it].occupant.claim.owner,
                )
            });
            self.are_displaced_up = free > level;
            for place in movers {
                let aside = if free > level {
                    place.level() + 1
                } else {
                    place.level() - 1
                };
                let old = self.places[&place].occupant.clone();
                match pending.remove(&place) {
                    Some(new) => {
                        self.put(&place, aside, new)?;
                        former.insert(place.clone(), old);
                    }
                    None => self.put(&place, aside, old)?,
                }
                self.displaced.push(place);
            }
            self.move_back()?;
        }
        Ok(())
    }

    fn free_level_near(&self, table: FlowTable, level: u16) -> Result<u16> {
        let places = self.places.keys().filter(|place| place.table() == table);
        let used: HashSet<_> = places.map(Place::level).collect();
        let free = (table.first_level()..=LAST_LEVEL).filter(|level| !used.contains(level));
        free.min_by_key(|free| free.abs_diff(level))
            .ok_or_else(|| Error::new(ErrorKind::Exhausted, "no steering level is free"))
    }

    /// Each displaced flow returns to a level that the ones before it have left.
    fn move_back(&mut self) -> Result<()> {
        self.displaced.sort_by_key(|place| {
            let turn = if self.are_displaced_up {
                place.level()
            } else {
                LAST_LEVEL - place.level()
            };
            Reverse((turn, self.places[place].occupant.claim.owner))
        });
        while let Some(place) = self.displaced.last().cloned() {
            self.put(&place, place.level(), self.places[&place].occupant.clone())?;
            self.displaced.pop();
        }
        Ok(())
    }

    /// Makes a flow, and then destroys the one that the place had.
    fn put(&mut self, place: &Place, level: u16, occupant: Occupant) -> Result<()> {
        let (pattern, counter) = (place.pattern(), occupant.counter.as_deref());
        let flow = self.flows.create(
            &occupant.options(place, level, &pattern),
            &occupant.actions,
            counter,
        )?;
        self.places
            .insert(place.clone(), Box::new(Placed { flow, occupant }));
        Ok(())
    }
}

fn add(total: &mut Count, more: Count) {
    total.packets += more.packets;
    total.bytes += more.bytes;
}
