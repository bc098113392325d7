//! The TIRs and RQTs that flows lead to. Flows that need the same one share it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use pollux_ethdev::{Error, Result};

use super::plan::Target;
use crate::hw::{Context, Rqt, Tir, TirOptions, Wq};
use crate::shared::find_or_make;

type Queues = Arc<[u16]>;

#[derive(Debug)]
pub(super) struct Tirs {
    pub context: Arc<Context>,
    /// That of new TIRs. It changes only while there are none.
    pub loopback: bool,
    /// Queues that were dropped while the port ran. RQTs need their RQs until it stops.
    pub abandoned: BTreeSet<u16>,
    rqs: BTreeMap<u16, Arc<Wq>>,
    rqts: HashMap<Queues, Weak<Rqt>>,
    tirs: HashMap<(Queues, TirOptions), Weak<Tir>>,
}

impl Tirs {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            loopback: false,
            abandoned: BTreeSet::new(),
            rqs: BTreeMap::new(),
            rqts: HashMap::new(),
            tirs: HashMap::new(),
        }
    }

    pub fn rqs(&self) -> impl Iterator<Item = &Arc<Wq>> {
        let all = self.rqs.iter();
        all.filter_map(|(index, rq)| (!self.abandoned.contains(index)).then_some(rq))
    }

    /// Sets a queue's RQ, and returns the one before. New flows lead to the new one.
    pub fn set_rq(&mut self, index: u16, rq: Option<Arc<Wq>>) -> Option<Arc<Wq>> {
        self.rqts.retain(|queues, _| !queues.contains(&index));
        self.tirs.retain(|(queues, _), _| !queues.contains(&index));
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

    pub fn check(&self, target: &Target) -> Result<()> {
        entries(&self.rqs, &target.queues).map(drop)
    }

    pub fn get(&mut self, target: &Target) -> Result<Arc<Tir>> {
        let (queues, options) = (&target.queues, &target.tir);
        let make_rqt = || Rqt::new(&self.context, entries(&self.rqs, queues)?);
        find_or_make(&mut self.tirs, (queues.clone(), options.clone()), || {
            let rqt = find_or_make(&mut self.rqts, queues.clone(), make_rqt)?;
            Tir::new(rqt, options, self.loopback)
        })
    }
}

fn entries(rqs: &BTreeMap<u16, Arc<Wq>>, queues: &[u16]) -> Result<Vec<Arc<Wq>>> {
    let missing = |index| {
        Error::invalid(format!(
            "receive queue {index} is not set up; set it up, or steer nothing to it"
        ))
    };
    let rq = |index| rqs.get(index).cloned().ok_or_else(|| missing(index));
    queues.iter().map(rq).collect()
}
