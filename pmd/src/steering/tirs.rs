//! The TIRs and RQTs that flows lead to. Flows that need the same one share it.
//!
//! One whose flows all need the same other one is edited into that, where the back end can.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use pollux_ethdev::{Error, Result};

use super::plan::Receiver;
use crate::hw::{Backend, Rqt, Tir, TirOptions, Wq};
use crate::shared::find_or_make;

/// An RQT's queues, and whether its flows are those of verbs.
type RqtKey = (Arc<[u16]>, bool);
/// The address of a TIR's RQT, which an edit of that keeps.
type TirKey = (usize, TirOptions);

/// A flow's TIR, and what the flow is to do from now on. With no receiver, it must stay as it is.
pub(super) type Use<'a> = (&'a Arc<Tir>, Option<&'a Receiver>);

/// What an RQT or a TIR was before an edit.
pub(super) enum Undo {
    Rqt(Arc<Rqt>, Option<RqtKey>, Vec<Arc<Wq>>),
    Tir(Arc<Tir>, TirOptions),
}

#[derive(Debug)]
pub(super) struct Tirs {
    backend: Arc<Backend>,
    /// That of new TIRs. It changes only while there are none.
    pub loopback: bool,
    /// Queues that were dropped while the port ran. RQTs need their RQs until it stops.
    pub abandoned: BTreeSet<u16>,
    rqs: BTreeMap<u16, Arc<Wq>>,
    rqts: HashMap<RqtKey, Weak<Rqt>>,
    tirs: HashMap<TirKey, Weak<Tir>>,
}

impl Tirs {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend,
            loopback: false,
            abandoned: BTreeSet::new(),
            rqs: BTreeMap::new(),
            rqts: HashMap::default(),
            tirs: HashMap::default(),
        }
    }

    pub fn rqs(&self) -> impl Iterator<Item = (u16, &Arc<Wq>)> {
        let all = self.rqs.iter().map(|(index, rq)| (*index, rq));
        all.filter(|(index, _)| !self.abandoned.contains(index))
    }

    /// Sets a queue's RQ, and returns the one before. New flows lead to the new one.
    pub fn set_rq(&mut self, index: u16, rq: Option<Arc<Wq>>) -> Option<Arc<Wq>> {
        self.rqts.retain(|(queues, _), _| !queues.contains(&index));
        match rq {
            Some(rq) => self.rqs.insert(index, rq),
            None => self.rqs.remove(&index),
        }
    }

    pub fn release_abandoned(&mut self) {
        for index in std::mem::take(&mut self.abandoned) {
            self.set_rq(index, None);
        }
    }

    pub fn check(&self, queues: &[u16]) -> Result<()> {
        entries(&self.rqs, queues).map(drop)
    }

    pub fn get(&mut self, receiver: &Receiver, by_verbs: bool) -> Result<Arc<Tir>> {
        let queues = &receiver.queues;
        let make_rqt = || Rqt::new(&self.backend, entries(&self.rqs, queues)?, by_verbs);
        let rqt = find_or_make(&mut self.rqts, (queues.clone(), by_verbs), make_rqt)?;
        let key = tir_key(&rqt, &receiver.tir);
        find_or_make(&mut self.tirs, key, || {
            Tir::new(rqt, &receiver.tir, self.loopback)
        })
    }

    /// Whether `get` would give this TIR for a flow that has it.
    pub fn serves(&self, tir: &Arc<Tir>, receiver: &Receiver) -> bool {
        let found = find(&self.tirs, &tir_key(&tir.rqt, &receiver.tir));
        self.lists(&tir.rqt, receiver) && found.is_some_and(|it| Arc::ptr_eq(&it, tir))
    }

    fn lists(&self, rqt: &Arc<Rqt>, receiver: &Receiver) -> bool {
        find(&self.rqts, &rqt_key(rqt, receiver)).is_some_and(|it| Arc::ptr_eq(&it, rqt))
    }

    /// Edits what it can into what `get` will be asked for. `uses` has every flow that will stay.
    pub fn edit(&mut self, uses: &[Use], undo: &mut Vec<Undo>) -> Result<()> {
        for (tir, receiver) in agreed(uses, |tir| Arc::as_ptr(&tir.rqt), |it| &it.queues) {
            let (rqt, key) = (&tir.rqt, rqt_key(&tir.rqt, receiver));
            if find(&self.rqts, &key).is_none()
                && let rqs = entries(&self.rqs, &receiver.queues)?
                && rqt.can_take(&rqs)
            {
                let before = rqt.edit(rqs)?;
                let key = rekey(&mut self.rqts, rqt, Some(key));
                undo.push(Undo::Rqt(rqt.clone(), key, before));
            }
        }
        for (tir, receiver) in agreed(uses, Arc::as_ptr, |it| (&it.queues, &it.tir)) {
            if self.lists(&tir.rqt, receiver)
                && find(&self.tirs, &tir_key(&tir.rqt, &receiver.tir)).is_none()
                && let Some(before) = self.edit_tir(tir, &receiver.tir)?
            {
                undo.push(Undo::Tir(tir.clone(), before));
            }
        }
        Ok(())
    }

    /// After a failure the rest stay as they are, and are known as what they are.
    pub fn undo(&mut self, edits: Vec<Undo>) -> Result<()> {
        for edit in edits.into_iter().rev() {
            match edit {
                Undo::Rqt(rqt, key, rqs) => {
                    rqt.edit(rqs)?;
                    rekey(&mut self.rqts, &rqt, key);
                }
                Undo::Tir(tir, options) => _ = self.edit_tir(&tir, &options)?,
            }
        }
        Ok(())
    }

    fn edit_tir(&mut self, tir: &Arc<Tir>, options: &TirOptions) -> Result<Option<TirOptions>> {
        let before = tir.edit(options)?;
        if before.is_some() {
            rekey(&mut self.tirs, tir, Some(tir_key(&tir.rqt, options)));
        }
        Ok(before)
    }
}

fn rqt_key(rqt: &Rqt, receiver: &Receiver) -> RqtKey {
    (receiver.queues.clone(), rqt.is_by_verbs())
}

fn tir_key(rqt: &Arc<Rqt>, options: &TirOptions) -> TirKey {
    (Arc::as_ptr(rqt).addr(), options.clone())
}

fn find<K: Hash + Eq, T>(known: &HashMap<K, Weak<T>>, key: &K) -> Option<Arc<T>> {
    known.get(key)?.upgrade()
}

/// Files an object under another key, or none, and returns the one that it had.
fn rekey<K: Hash + Eq, T>(
    known: &mut HashMap<K, Weak<T>>,
    object: &Arc<T>,
    key: Option<K>,
) -> Option<K> {
    let object = Arc::downgrade(object);
    let before = known.extract_if(|_, it| it.ptr_eq(&object)).next();
    known.extend(key.map(|key| (key, object)));
    before.map(|(key, _)| key)
}

/// One use of each object whose uses all want the same of it.
fn agreed<'a, T, W: PartialEq>(
    uses: &[Use<'a>],
    object: impl Fn(&Arc<Tir>) -> *const T,
    wish: impl Fn(&'a Receiver) -> W,
) -> Vec<(&'a Arc<Tir>, &'a Receiver)> {
    let mut first = HashMap::default();
    for &(tir, receiver) in uses {
        let (_, wanted) = first.entry(object(tir)).or_insert((tir, receiver));
        wanted.take_if(|wanted| receiver.is_none_or(|it| wish(it) != wish(wanted)));
    }
    let unanimous = first.into_values();
    unanimous
        .filter_map(|(tir, receiver)| Some((tir, receiver?)))
        .collect()
}

fn rq(rqs: &BTreeMap<u16, Arc<Wq>>, index: u16) -> Result<&Arc<Wq>> {
    rqs.get(&index).ok_or_else(|| {
        Error::invalid(format!(
            "receive queue {index} is not set up; set it up, or steer nothing to it"
        ))
    })
}

fn entries(rqs: &BTreeMap<u16, Arc<Wq>>, queues: &[u16]) -> Result<Vec<Arc<Wq>>> {
    let all = queues.iter().map(|&index| rq(rqs, index).cloned());
    let all: Vec<_> = all.collect::<Result<_>>()?;
    if all.iter().any(|it| it.is_hairpin() != all[0].is_hairpin()) {
        return Err(Error::unsupported(
            "RSS cannot mix hairpin queues with others; give each kind its own rule",
        ));
    }
    Ok(all)
}
