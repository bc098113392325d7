//! The hash objects and tables that flows lead to. Flows that need the same one share it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Weak};

use pollux_ethdev::{Error, Result};

use super::plan::Target;
use crate::hw::{Context, Cq, CqOptions, Hashing, Rq, RqOptions, Rqt, Tir};

type Queues = Arc<[u16]>;

#[derive(Debug)]
pub(super) struct Receivers {
    context: Arc<Context>,
    rings: BTreeMap<u16, Arc<Rq>>,
    /// Queues that were dropped while the port ran. Tables need their rings until it stops.
    abandoned: BTreeSet<u16>,
    tables: HashMap<Queues, Weak<Rqt>>,
    hashes: HashMap<(Queues, Hashing), Weak<Tir>>,
}

impl Receivers {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            rings: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            tables: HashMap::new(),
            hashes: HashMap::new(),
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn rings(&self) -> impl Iterator<Item = &Arc<Rq>> {
        let live = self
            .rings
            .iter()
            .filter(|(index, _)| !self.abandoned.contains(index));
        live.map(|(_, ring)| ring)
    }

    /// Sets a queue's ring, and returns the one before. New flows lead to the new ring.
    pub fn set_ring(&mut self, index: u16, ring: Option<Arc<Rq>>) -> Option<Arc<Rq>> {
        self.tables.retain(|queues, _| !queues.contains(&index));
        self.hashes
            .retain(|(queues, _), _| !queues.contains(&index));
        match ring {
            Some(ring) => self.rings.insert(index, ring),
            None => self.rings.remove(&index),
        }
    }

    pub fn set_abandoned(&mut self, index: u16, abandoned: bool) {
        if abandoned {
            self.abandoned.insert(index);
        } else {
            self.abandoned.remove(&index);
        }
    }

    pub fn release_abandoned(&mut self) {
        for index in std::mem::take(&mut self.abandoned) {
            self.set_ring(index, None);
        }
    }

    pub fn ring(&self, index: u16) -> Result<&Arc<Rq>> {
        ring(&self.rings, index)
    }

    pub fn get(&mut self, target: &Target) -> Result<Arc<Tir>> {
        let Self {
            context,
            rings,
            tables,
            hashes,
            ..
        } = self;
        let queues = &target.queues;
        let make_table = || {
            if queues.is_empty() {
                return Rqt::new(&[never_ready_ring(context)?]);
            }
            let entries = queues.iter().map(|&index| ring(rings, index).cloned());
            Rqt::new(&entries.collect::<Result<Vec<_>>>()?)
        };
        shared(hashes, (queues.clone(), target.hashing.clone()), || {
            Tir::new(
                &shared(tables, queues.clone(), make_table)?,
                &target.hashing,
            )
        })
    }
}

fn ring(rings: &BTreeMap<u16, Arc<Rq>>, index: u16) -> Result<&Arc<Rq>> {
    rings.get(&index).ok_or_else(|| {
        Error::invalid(format!(
            "receive queue {index} is not set up; set it up, or steer nothing to it"
        ))
    })
}

/// Verbs wants a queue pair even for a flow that drops, though the kernel then ignores it.
fn never_ready_ring(context: &Arc<Context>) -> Result<Arc<Rq>> {
    let cq = Cq::new(context, &CqOptions::default())?;
    Rq::new(
        &cq,
        &RqOptions {
            entries: 1,
            ..RqOptions::default()
        },
    )
}

fn shared<K: Hash + Eq, T>(
    known: &mut HashMap<K, Weak<T>>,
    key: K,
    make: impl FnOnce() -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    if let Some(found) = known.get(&key).and_then(Weak::upgrade) {
        return Ok(found);
    }
    let made = make()?;
    known.retain(|_, other| other.strong_count() > 0);
    known.insert(key, Arc::downgrade(&made));
    Ok(made)
}
