//! Where steered frames go: a table of RQs, and a hash that picks one of them.

use std::sync::Arc;

use pollux_ethdev::Result;

use super::verbs::{self, Context, Flow, FlowCounter};
use super::wq::Object;
use super::{Cq, CqOptions, FlowOptions, RqOptions, TirOptions, Wq};

/// An indirection table. It cannot be edited.
#[derive(Debug)]
pub(crate) struct Rqt(Arc<verbs::Rqt>);

impl Rqt {
    /// The number of RQs is a power of two, or zero for flows that drop.
    pub fn new(context: &Arc<Context>, mut rqs: Vec<Arc<Wq>>) -> Result<Arc<Self>> {
        if rqs.is_empty() {
            // Even a flow that drops must name a TIR. This one leads to an RQ that is never ready.
            let smallest = RqOptions {
                entries: 1,
                ..RqOptions::default()
            };
            let cq = Cq::new(context, &CqOptions::default())?;
            rqs.push(Wq::rq(cq, &smallest)?);
        }
        let rqs = rqs.iter().map(|wq| match &wq.object {
            Object::Rq(rq) => rq.clone(),
            Object::Sq(..) => unreachable!("frames are steered only to RQs"),
        });
        Ok(Arc::new(Self(verbs::Rqt::new(context, rqs.collect())?)))
    }
}

/// Spreads one kind of packet over an RQT.
#[derive(Debug)]
pub(crate) struct Tir {
    object: Arc<verbs::Tir>,
    _rqt: Arc<Rqt>,
}

impl Tir {
    /// With `loopback` it takes the unicast frames that its own port sends.
    pub fn new(rqt: Arc<Rqt>, options: &TirOptions, loopback: bool) -> Result<Arc<Self>> {
        let object = verbs::Tir::new(&rqt.0, options, loopback)?;
        Ok(Arc::new(Self { object, _rqt: rqt }))
    }

    /// Leads frames here for as long as the flow is kept.
    pub fn flow(&self, options: &FlowOptions, counter: Option<&Arc<FlowCounter>>) -> Result<Flow> {
        Flow::new(&self.object, options, counter)
    }
}
