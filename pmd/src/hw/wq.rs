//! Work queues, which are RQs and SQs, and their moves between RST and RDY.

use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::cq::{Cq, CqObject};
use super::options::{RqOptions, SqOptions};
use super::{devx, verbs};
use crate::lock;
use crate::memory::{KeepAlive, RingLayout};

/// An RQ or an SQ. It starts in RST.
#[derive(Debug)]
pub struct Wq {
    pub(crate) cq: Arc<Cq>,
    pub(super) object: WqObject,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) enum WqObject {
    Devx(devx::Wq),
    VerbsRq(verbs::Rq),
    VerbsSq(verbs::Sq),
}

/// Evaluates the same expression for whichever object a queue has.
macro_rules! on_object {
    ($wq:expr, |$it:ident| $expression:expr) => {
        match &$wq.object {
            WqObject::Devx($it) => $expression,
            WqObject::VerbsRq($it) => $expression,
            WqObject::VerbsSq($it) => $expression,
        }
    };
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
        let object = match &cq.object {
            CqObject::Devx(cq) => WqObject::Devx(devx::Wq::rq(cq, options)?),
            CqObject::Verbs(cq) => WqObject::VerbsRq(verbs::Rq::new(cq, options)?),
        };
        let state = Mutex::new(State {
            live: false,
            strips_vlan: options.vlan_strip,
            wants_vlan_strip: options.vlan_strip,
        });
        Ok(Arc::new(Self { cq, object, state }))
    }

    pub(crate) fn sq(cq: Arc<Cq>, options: &SqOptions) -> Result<Arc<Self>> {
        let object = match &cq.object {
            CqObject::Devx(cq) => WqObject::Devx(devx::Wq::sq(cq, options)?),
            CqObject::Verbs(cq) => WqObject::VerbsSq(verbs::Sq::new(cq, options)?),
        };
        let state = Mutex::default();
        Ok(Arc::new(Self { cq, object, state }))
    }

    /// The rings of its CQ and of itself.
    pub(crate) fn layouts(&self) -> [RingLayout; 2] {
        [self.cq.layout(), on_object!(self, |it| it.layout)]
    }

    /// To RDY, by way of RST. After a failure it may be in neither, but has been posted nothing.
    pub(crate) fn ready(&self) -> Result<()> {
        self.reset()?;
        let mut state = lock(&self.state);
        // An SQ of verbs takes several commands, so even a failure may move it.
        state.live = matches!(self.object, WqObject::VerbsSq(_));
        on_object!(self, |it| it.rst_to_rdy())?;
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
        if state.live {
            on_object!(self, |it| it.to_rst())?;
        }
        state.live = false;
        Ok(())
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub(crate) fn keep_until_destroyed(&self, used: KeepAlive) {
        on_object!(self, |it| it.object.keep(used));
    }

    /// Turns an RQ's VLAN stripping on or off, now or when it is next ready.
    pub(crate) fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        self.strip_vlan(&mut lock(&self.state), strip)
    }

    pub(crate) fn wants_vlan_strip(&self) -> bool {
        lock(&self.state).wants_vlan_strip
    }

    fn strip_vlan(&self, state: &mut State, strip: bool) -> Result<()> {
        if state.live && state.strips_vlan != strip {
            match &self.object {
                WqObject::Devx(rq) => rq.set_vlan_strip(strip)?,
                WqObject::VerbsRq(rq) => rq.set_vlan_strip(strip)?,
                WqObject::VerbsSq(_) => {}
            }
            state.strips_vlan = strip;
        }
        state.wants_vlan_strip = strip;
        Ok(())
    }
}
