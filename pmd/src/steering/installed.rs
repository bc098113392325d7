//! The flows in the card, and how they change with no frame lost or doubled.
//!
//! A change of RSS or of an RQ may need only an edit of what the flows lead to. Otherwise they are
//! replaced. The kernel cannot edit a flow, and joins two with the same level and pattern, so that
//! each gets a copy of a frame. At different levels only the earlier gets it. So a flow is replaced
//! at the next level, and then moved back. Flows at that level make way first, which keeps their
//! order. In every move the new flow is made before the old is destroyed.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use pollux_ethdev::flow::{Count, RuleId};
use pollux_ethdev::{Error, ErrorKind, Result};

use super::Owner;
use super::plan::{LAST_LEVEL, Place, Target};
use super::tirs::{Tirs, Undo};
use crate::hw::{Flow, FlowCounter, FlowOptions, Tir};

/// What should be at a place, if anything.
pub(super) type Wanted<'a> = (Place, Option<(Owner, &'a Target)>);

type Occupants = HashMap<Place, Occupant>;

/// All that a flow needs besides its place.
#[derive(Debug, Clone)]
struct Occupant {
    owner: Owner,
    tir: Arc<Tir>,
    drops: bool,
    tag: Option<u32>,
    counter: Option<Arc<FlowCounter>>,
}

#[derive(Debug)]
struct Placed {
    _flow: Flow,
    /// That of its place, or the next one while it is displaced.
    level: u16,
    occupant: Occupant,
}

#[derive(Debug, Default)]
pub(super) struct Installed {
    port: u8,
    places: HashMap<Place, Placed>,
    /// All in the same direction. Between updates there are some only after a failure.
    displaced: Vec<Place>,
    /// The places of failed updates that could not be undone either.
    doubtful: HashSet<Place>,
    /// What each rule had counted when the port last stopped.
    counted: HashMap<RuleId, Count>,
}

impl Installed {
    pub fn new(port: u8) -> Self {
        Self {
            port,
            ..Self::default()
        }
    }

    /// The places that the next update must name too.
    pub fn doubtful(&self) -> &HashSet<Place> {
        &self.doubtful
    }

    /// Changes all of these places, each named once, or none of them.
    pub fn update(&mut self, tirs: &mut Tirs, mut wanted: Vec<Wanted>) -> Result<()> {
        self.move_back()?;
        // Narrow flows come first and go last, so that a wide one never takes their frames.
        wanted.sort_by_key(|(place, wanted)| (place.level, wanted.map(|(owner, _)| owner)));
        let mut edits = Vec::new();
        let edited = self.edit_tirs(tirs, &wanted, &mut edits);
        let outcome = edited.and_then(|()| self.update_flows(tirs, &wanted));
        if outcome.is_err()
            && let Err(error) = tirs.undo(edits)
        {
            self.doubt(wanted.iter().map(|(place, _)| *place), &error);
        }
        outcome
    }

    /// Serves flows that keep their owners by editing what they lead to, as far as that goes.
    fn edit_tirs(&self, tirs: &mut Tirs, wanted: &[Wanted], edits: &mut Vec<Undo>) -> Result<()> {
        let is_outdated = |(place, wanted): &Wanted| {
            let now = self.places.get(place).map(|placed| &placed.occupant);
            now.zip(*wanted).is_some_and(|(now, (owner, target))| {
                now.owner == owner && !tirs.serves(&now.tir, target)
            })
        };
        // Adding or removing a rule must not cost a look at all the others.
        if !wanted.iter().any(is_outdated) {
            return Ok(());
        }
        let wanted: HashMap<_, _> = wanted.iter().copied().collect();
        let uses = self.places.iter().filter_map(|(place, placed)| {
            let Occupant { owner, tir, .. } = &placed.occupant;
            match wanted.get(place) {
                Some(None) => None,
                Some(Some((next, target))) if next == owner => Some((tir, Some(*target))),
                _ => Some((tir, None)),
            }
        });
        tirs.edit(&uses.collect::<Vec<_>>(), edits)
    }

    fn update_flows(&mut self, tirs: &mut Tirs, wanted: &[Wanted]) -> Result<()> {
        let (mut added, mut replaced, mut removed) = (Vec::new(), Occupants::new(), Vec::new());
        for &(place, wanted) in wanted {
            let Some((owner, target)) = wanted else {
                removed.push(place);
                continue;
            };
            let tir = tirs.get(&place, target)?;
            let old = self.places.get(&place).map(|placed| &placed.occupant);
            let own = old.filter(|old| old.owner == owner);
            // An owner never changes its tag, or whether it counts.
            if own.is_some_and(|it| Arc::ptr_eq(&it.tir, &tir)) {
                continue;
            }
            let counter = match own.and_then(|own| own.counter.clone()) {
                None if target.counted => Some(tir.counter()?),
                kept => kept,
            };
            let new = Occupant {
                owner,
                tir,
                drops: target.queues.is_empty(),
                tag: target.tag,
                counter,
            };
            match old {
                Some(_) => _ = replaced.insert(place, new),
                None => added.push((place, new)),
            }
        }
        let mut former = Occupants::new();
        let outcome = added
            .iter()
            .try_for_each(|(place, new)| self.put(*place, place.level, new.clone()))
            .and_then(|()| self.replace(replaced, &mut former));
        if outcome.is_ok() {
            self.doubtful.clear();
        } else {
            self.restore(former);
            removed = added.into_iter().map(|(place, _)| place).collect();
        }
        for place in removed.iter().rev() {
            self.places.remove(place);
        }
        self.displaced.retain(|it| self.places.contains_key(it));
        outcome
    }

    pub fn clear(&mut self) {
        let mut flows: Vec<_> = self.places.drain().map(|(_, placed)| placed).collect();
        flows.sort_by_key(|placed| Reverse(placed.level));
        for placed in flows {
            if let Owner::Rule(id) = placed.occupant.owner
                && let Some(Ok(count)) = placed.occupant.counter.as_ref().map(|it| it.read())
            {
                add(self.counted.entry(id).or_default(), count);
            }
        }
        self.displaced.clear();
        self.doubtful.clear();
    }

    pub fn count<'a>(&self, id: RuleId, places: impl Iterator<Item = &'a Place>) -> Result<Count> {
        let mut total = self.counted.get(&id).copied().unwrap_or_default();
        let occupants = places.filter_map(|place| Some(&self.places.get(place)?.occupant));
        for occupant in occupants.filter(|occupant| occupant.owner == Owner::Rule(id)) {
            if let Some(counter) = &occupant.counter {
                add(&mut total, counter.read()?);
            }
        }
        Ok(total)
    }

    pub fn forget_count(&mut self, id: RuleId) {
        self.counted.remove(&id);
    }

    /// Gives places new occupants, and collects in `former` those that have gone so far.
    fn replace(&mut self, mut pending: Occupants, former: &mut Occupants) -> Result<()> {
        self.move_back()?;
        while let Some(level) = pending.keys().map(|place| place.level).max() {
            let free = self.free_level_near(level)?;
            let in_the_way = |place: &Place| {
                place.level != level && (free.min(level)..=free.max(level)).contains(&place.level)
            };
            let moves = |place: &Place| {
                in_the_way(place) || (place.level == level && pending.contains_key(place))
            };
            let mut movers: Vec<_> = self.places.keys().copied().filter(moves).collect();
            movers.sort_by_key(|it| (it.level.abs_diff(free), self.places[it].occupant.owner));
            for place in movers {
                let aside = match free > level {
                    true => place.level + 1,
                    false => place.level - 1,
                };
                let old = self.places[&place].occupant.clone();
                match pending.remove(&place) {
                    Some(new) => {
                        self.put(place, aside, new)?;
                        former.insert(place, old);
                    }
                    None => self.put(place, aside, old)?,
                }
                self.displaced.push(place);
            }
            self.move_back()?;
        }
        Ok(())
    }

    fn restore(&mut self, former: Occupants) {
        let places: Vec<_> = former.keys().copied().collect();
        if let Err(error) = self.replace(former, &mut Occupants::new())
            && !places.is_empty()
        {
            self.doubt(places, &error);
        }
    }

    fn doubt(&mut self, places: impl IntoIterator<Item = Place>, error: &Error) {
        log::error!(
            "a failed change of steering is partly in force until the next one, or a stop: {error}"
        );
        self.doubtful.extend(places);
    }

    fn free_level_near(&self, level: u16) -> Result<u16> {
        let used: HashSet<_> = self.places.keys().map(|place| place.level).collect();
        let free = (0..=LAST_LEVEL).filter(|level| !used.contains(level));
        free.min_by_key(|free| free.abs_diff(level))
            .ok_or_else(|| Error::new(ErrorKind::Exhausted, "no steering level is free"))
    }

    /// Each displaced flow returns to a level that the ones before it have left.
    fn move_back(&mut self) -> Result<()> {
        self.displaced.sort_by_key(|place| {
            let placed = &self.places[place];
            let turn = match placed.level > place.level {
                true => place.level,
                false => LAST_LEVEL - place.level,
            };
            Reverse((turn, placed.occupant.owner))
        });
        while let Some(&place) = self.displaced.last() {
            self.put(place, place.level, self.places[&place].occupant.clone())?;
            self.displaced.pop();
        }
        Ok(())
    }

    /// Makes a flow, and then destroys the one that the place had.
    fn put(&mut self, place: Place, level: u16, occupant: Occupant) -> Result<()> {
        let options = FlowOptions {
            port: self.port,
            level,
            keep_level: level != LAST_LEVEL,
            layers: &place.layers,
            drops: occupant.drops,
            tag: occupant.tag,
        };
        let placed = Placed {
            _flow: occupant.tir.flow(&options, occupant.counter.as_deref())?,
            level,
            occupant,
        };
        self.places.insert(place, placed);
        Ok(())
    }
}

fn add(total: &mut Count, more: Count) {
    total.packets += more.packets;
    total.bytes += more.bytes;
}
