//! The flows in the card, and how they change with no frame lost or doubled.
//!
//! Verbs cannot edit a flow, and two with the same level and pattern each get a copy of a frame.
//! Of two that merely overlap, only one gets it. So a flow is replaced by two that each match half
//! of its frames, and those by a whole one. The new are made before the old are destroyed.

use std::collections::HashMap;
use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::flow::{Count, RuleId};

use super::Owner;
use super::pattern::halves;
use super::plan::{LAST_LEVEL, Place, Target};
use super::receivers::Receivers;
use crate::verbs::{Flow, FlowCounter, FlowOptions, HashQp};

/// What should be at a place, if anything.
pub(super) type Wanted<'a> = (Place, Option<(Owner, &'a Target)>);

#[derive(Debug)]
struct Occupant {
    owner: Owner,
    target: Target,
    flows: Vec<Flow>,
    receiver: Arc<HashQp>,
    counter: Option<Arc<FlowCounter>>,
}

#[derive(Debug)]
pub(super) struct Installed {
    port: u8,
    places: HashMap<Place, Occupant>,
    /// What each rule's former flows had counted.
    counted: HashMap<RuleId, Count>,
}

impl Installed {
    pub fn new(port: u8) -> Self {
        Self {
            port,
            places: HashMap::new(),
            counted: HashMap::new(),
        }
    }

    /// Changes all of these places, each named once, or none of them.
    pub fn update(&mut self, receivers: &mut Receivers, mut wanted: Vec<Wanted>) -> Result<()> {
        // Narrow flows come first and go last, so that a wide one never takes their frames.
        wanted.sort_by_key(|(place, _)| place.level);
        let mut changes = Vec::new();
        for (place, wanted) in wanted {
            let Some((owner, target)) = wanted else {
                changes.push((place, None));
                continue;
            };
            let receiver = receivers.get(target)?;
            let current = self.places.get(&place).is_some_and(|it| {
                (it.owner, &it.target) == (owner, target) && Arc::ptr_eq(&it.receiver, &receiver)
            });
            if !current {
                let counter = target
                    .counted
                    .then(|| FlowCounter::new(receivers.context()));
                let (target, counter) = (target.clone(), counter.transpose()?);
                let mut new = Occupant {
                    owner,
                    target,
                    flows: Vec::new(),
                    receiver,
                    counter,
                };
                self.make_flows(&place, &mut new)?;
                changes.push((place, Some(new)));
            }
        }
        for (place, new) in changes.into_iter().rev() {
            self.vacate(&place);
            self.places.extend(new.map(|new| (place, new)));
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        let mut places: Vec<_> = self.places.keys().copied().collect();
        places.sort_by_key(|place| place.level);
        places.iter().rev().for_each(|place| self.vacate(place));
    }

    pub fn count<'a>(&self, id: RuleId, places: impl Iterator<Item = &'a Place>) -> Result<Count> {
        let mut total = self.counted.get(&id).copied().unwrap_or_default();
        let own = places.filter_map(|place| self.places.get(place));
        for occupant in own.filter(|occupant| occupant.owner == Owner::Rule(id)) {
            if let Some(counter) = &occupant.counter {
                add(&mut total, counter.read()?);
            }
        }
        Ok(total)
    }

    pub fn forget_count(&mut self, id: RuleId) {
        self.counted.remove(&id);
    }

    fn make_flows(&mut self, place: &Place, new: &mut Occupant) -> Result<()> {
        let whole_is_taken = self
            .places
            .get(place)
            .is_some_and(|old| old.flows.len() == 1);
        let patterns = match halves(&place.layers) {
            Some(halves) if whole_is_taken => halves.to_vec(),
            Some(_) => vec![place.layers],
            None => {
                // With no bit to split by, there has to be a gap.
                self.vacate(place);
                vec![place.layers]
            }
        };
        for layers in &patterns {
            let options = FlowOptions {
                port: self.port,
                level: place.level,
                keep_level: place.level != LAST_LEVEL,
                layers,
                tag: new.target.tag,
                counter: new.counter.as_ref(),
            };
            new.flows.push(Flow::new(&new.receiver, &options)?);
        }
        Ok(())
    }

    fn vacate(&mut self, place: &Place) {
        if let Some(old) = self.places.remove(place)
            && let (Owner::Rule(id), Some(counter)) = (old.owner, &old.counter)
            && let Ok(count) = counter.read()
        {
            add(self.counted.entry(id).or_default(), count);
        }
    }
}

fn add(total: &mut Count, more: Count) {
    total.packets += more.packets;
    total.bytes += more.bytes;
}
