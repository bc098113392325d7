//! Work queues, which are RQs and SQs, and their moves between RST and RDY.

use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::{Cq, RqOptions, SqOptions, verbs};
use crate::lock;
use crate::memory::{KeepAlive, RingLayout};

/// An RQ or an SQ. It starts in RST.
#[derive(Debug)]
pub struct Wq {
    pub(crate) cq: Arc<Cq>,
    pub(super) object: Object,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) enum Object {
    Rq(Arc<verbs::Rq>),
    Sq(verbs::Sq, SqOptions),
}

#[derive(Debug, Default)]
struct State {
    /// False only if it is in RST for certain.
    live: bool,
    strips_vlan: bool,
    /// Linux and DPDK change stripping only from RDY to RDY, so a change may have to wait.
    wants_vlan_strip: bool,
}

impl Wq {
    pub(crate) fn rq(cq: Arc<Cq>, options: &RqOptions) -> Result<Arc<Self>> {
        let rq = verbs::on_node(options.numa_node, || verbs::Rq::new(&cq.object, options))?;
        let (object, mut state) = (Object::Rq(rq), State::default());
        (state.strips_vlan, state.wants_vlan_strip) = (options.vlan_strip, options.vlan_strip);
        let state = Mutex::new(state);
        Ok(Arc::new(Self { cq, object, state }))
    }

    pub(crate) fn sq(cq: Arc<Cq>, options: &SqOptions) -> Result<Arc<Self>> {
        let sq = verbs::on_node(options.numa_node, || verbs::Sq::new(&cq.object, options))?;
        let (object, state) = (Object::Sq(sq, options.clone()), Mutex::default());
        Ok(Arc::new(Self { cq, object, state }))
    }

    /// The rings of its CQ and of itself.
    pub(crate) fn layouts(&self) -> [RingLayout; 2] {
        match &self.object {
            Object::Rq(rq) => [self.cq.object.layout(), rq.layout()],
            Object::Sq(sq, _) => [self.cq.object.layout(), sq.layout()],
        }
    }

    /// To RDY, by way of RST. After a failure it may be in neither, but has been posted nothing.
    pub(crate) fn ready(&self) -> Result<()> {
        self.reset()?;
        let mut state = lock(&self.state);
        // An SQ takes several commands, so even a failure may move it.
        state.live = matches!(self.object, Object::Sq(..));
        match &self.object {
            Object::Rq(rq) => rq.rst_to_rdy()?,
            Object::Sq(sq, options) => sq.rst_to_rdy(options)?,
        }
        state.live = true;
        let wanted = state.wants_vlan_strip;
        let stripped = self.strip_vlan(&mut state, wanted);
        drop(state);
        // Left in RDY, a stopped queue would count its frames as missed.
        stripped.inspect_err(|_| _ = self.reset())
    }

    /// To RST, unless it is there. Once this succeeds the card touches no buffer.
    pub(crate) fn reset(&self) -> Result<()> {
        let mut state = lock(&self.state);
        match &self.object {
            Object::Rq(rq) if state.live => rq.to_rst()?,
            Object::Sq(sq, _) if state.live => sq.to_rst()?,
            _ => {}
        }
        state.live = false;
        Ok(())
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub(crate) fn keep_until_destroyed(&self, used: KeepAlive) {
        match &self.object {
            Object::Rq(rq) => rq.keep(used),
            Object::Sq(sq, _) => sq.keep(used),
        }
    }

    /// Turns an RQ's VLAN stripping on or off, now or when it is next ready.
    pub(crate) fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        self.strip_vlan(&mut lock(&self.state), strip)
    }

    fn strip_vlan(&self, state: &mut State, strip: bool) -> Result<()> {
        if let Object::Rq(rq) = &self.object
            && state.live
            && state.strips_vlan != strip
        {
            rq.set_vlan_strip(strip)?;
            state.strips_vlan = strip;
        }
        state.wants_vlan_strip = strip;
        Ok(())
    }
}
