//! Where steered frames go: a table of RQs, and a hash that picks one of them.

use std::iter::repeat_n;
use std::mem;
use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::backend::Backend;
use super::cq::Cq;
use super::options::{CqOptions, HashFields, RqOptions, TirOptions};
use super::wq::{Wq, WqObject};
use super::{devx, verbs};
use crate::lock;

/// An indirection table.
#[derive(Debug)]
pub(crate) struct Rqt {
    table: Table,
    /// Those that it leads to, or none if it is for flows that drop.
    rqs: Arc<Mutex<Vec<Arc<Wq>>>>,
    backend: Arc<Backend>,
}

#[derive(Debug)]
enum Table {
    Devx(devx::Rqt),
    /// On a DevX port it is made with an idle RQ in every entry, and then edited.
    Verbs(verbs::Rqt),
}

fn of_devx(rqs: &[Arc<Wq>]) -> Vec<&devx::Wq> {
    let objects = rqs.iter().map(|wq| match &wq.object {
        WqObject::Devx(rq) => rq,
        _ => unreachable!("a DevX port has only DevX RQs"),
    });
    objects.collect()
}

/// The longest merged frame that all of them take.
fn lro_bytes(rqs: &[Arc<Wq>]) -> u32 {
    rqs.iter().map(|it| it.lro_bytes).min().unwrap_or(0)
}

fn of_verbs(wq: &Arc<Wq>) -> &verbs::Rq {
    match &wq.object {
        WqObject::VerbsRq(rq) => rq,
        _ => unreachable!("a port of verbs has only its RQs"),
    }
}

impl Rqt {
    /// The number of RQs is a power of two, or zero for flows that drop. Even those must name a
    /// TIR, whose table has an RQ that is never ready. `by_verbs` is as the back end says.
    pub fn new(backend: &Arc<Backend>, rqs: Vec<Arc<Wq>>, by_verbs: bool) -> Result<Arc<Self>> {
        let context = &backend.context;
        let table = match backend.devx.as_ref() {
            Some(devx) if !by_verbs && rqs.is_empty() => {
                let cq = Cq::for_rq(backend, &CqOptions::default(), None)?;
                let idle = [Wq::rq(cq, &RqOptions::default())?];
                let table = devx::Rqt::new(devx, &of_devx(&idle))?;
                table.object.keep(Arc::new(idle));
                Table::Devx(table)
            }
            Some(devx) if !by_verbs => Table::Devx(devx::Rqt::new(devx, &of_devx(&rqs))?),
            None if !rqs.is_empty() => {
                Table::Verbs(verbs::Rqt::new(context, rqs.iter().map(of_verbs))?)
            }
            _ => {
                let idle = backend.idle_rq()?;
                let table = verbs::Rqt::new(context, repeat_n(&*idle, rqs.len().max(1)))?;
                table.object.keep(idle);
                if !rqs.is_empty() {
                    devx::edit_verbs_rqt(&table, &of_devx(&rqs))?;
                }
                Table::Verbs(table)
            }
        };
        let (rqs, backend) = (Arc::new(Mutex::new(rqs)), backend.clone());
        match &table {
            Table::Devx(table) => table.object.keep(rqs.clone()),
            Table::Verbs(table) => table.object.keep(rqs.clone()),
        }
        Ok(Arc::new(Self {
            table,
            rqs,
            backend,
        }))
    }

    /// Whether its TIRs and their flows are those of verbs.
    pub fn is_by_verbs(&self) -> bool {
        matches!(self.table, Table::Verbs(_))
    }

    /// Whether `edit` can give it these RQs. Its TIRs go on merging as they did.
    pub fn can_take(&self, rqs: &[Arc<Wq>]) -> bool {
        let now = lock(&self.rqs);
        let fits = !self.is_by_verbs() || rqs.len() == now.len();
        let kind = |rqs: &[Arc<Wq>]| Some((lro_bytes(rqs), rqs.first()?.is_hairpin()));
        self.backend.devx.is_some() && !now.is_empty() && kind(&now) == kind(rqs) && fits
    }

    /// Has it lead to other RQs from one frame to the next, and returns those before.
    pub fn edit(&self, rqs: Vec<Arc<Wq>>) -> Result<Vec<Arc<Wq>>> {
        match &self.table {
            Table::Devx(table) => table.edit(&of_devx(&rqs))?,
            Table::Verbs(table) => devx::edit_verbs_rqt(table, &of_devx(&rqs))?,
        }
        Ok(mem::replace(&mut lock(&self.rqs), rqs))
    }
}

/// Spreads one kind of packet over an RQT.
#[derive(Debug)]
pub(crate) struct Tir {
    pub(super) object: TirObject,
    options: Mutex<TirOptions>,
    pub rqt: Arc<Rqt>,
}

#[derive(Debug)]
pub(super) enum TirObject {
    Devx {
        tir: devx::Tir,
        /// The kernel lets a port's frames come back only while a TIR of verbs asks for them.
        _loopback: Option<verbs::Tir>,
    },
    Verbs(verbs::Tir),
}

impl Tir {
    /// With `loopback` it takes the unicast frames that its own port sends.
    pub fn new(rqt: Arc<Rqt>, options: &TirOptions, loopback: bool) -> Result<Arc<Self>> {
        let idle_tir = || {
            let Table::Verbs(table) = &Rqt::new(&rqt.backend, Vec::new(), true)?.table else {
                unreachable!("a table of verbs was asked for");
            };
            let unhashed = TirOptions {
                fields: HashFields::empty(),
                ..options.clone()
            };
            verbs::Tir::new(table, &unhashed, true)
        };
        let object = match &rqt.table {
            Table::Devx(table) => TirObject::Devx {
                tir: devx::Tir::new(table, options, loopback, lro_bytes(&lock(&rqt.rqs)))?,
                _loopback: loopback.then(idle_tir).transpose()?,
            },
            Table::Verbs(table) => TirObject::Verbs(verbs::Tir::new(table, options, loopback)?),
        };
        let options = Mutex::new(options.clone());
        Ok(Arc::new(Self {
            object,
            options,
            rqt,
        }))
    }

    /// Gives it other options from one frame to the next, if it can, and returns those before.
    pub fn edit(&self, options: &TirOptions) -> Result<Option<TirOptions>> {
        let mut now = lock(&self.options);
        match &self.object {
            TirObject::Devx { tir, .. }
                if (now.tunnels, now.symmetric) == (options.tunnels, options.symmetric) =>
            {
                tir.edit(options)?
            }
            _ => return Ok(None),
        }
        Ok(Some(mem::replace(&mut now, options.clone())))
    }
}
