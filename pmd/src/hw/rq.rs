//! Receive queues.

use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::{Cq, RqOptions, RqRing, verbs};
use crate::lock;
use crate::memory::KeepAlive;

/// An RQ. It starts in RST.
#[derive(Debug)]
pub struct Rq {
    pub(super) object: Arc<verbs::Rq>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    in_reset: bool,
    strips_vlan: bool,
    /// Linux and DPDK change stripping only from RDY to RDY, so a change may have to wait.
    wants_vlan_strip: bool,
}

impl Rq {
    pub(crate) fn new(cq: &Arc<Cq>, options: &RqOptions) -> Result<Arc<Self>> {
        let object = verbs::on_node(options.numa_node, || verbs::Rq::new(&cq.object, options))?;
        let state = Mutex::new(State {
            in_reset: true,
            strips_vlan: options.vlan_strip,
            wants_vlan_strip: options.vlan_strip,
        });
        Ok(Arc::new(Self { object, state }))
    }

    pub(crate) fn ring(&self) -> RqRing {
        self.object.ring()
    }

    /// To RDY, by way of RST. This zeroes the doorbell record, so post WQEs afterwards.
    pub(crate) fn ready(&self) -> Result<()> {
        self.reset()?;
        let mut state = lock(&self.state);
        self.object.rst_to_rdy()?;
        state.in_reset = false;
        let wanted = state.wants_vlan_strip;
        self.strip_vlan(&mut state, wanted).inspect_err(|_| {
            // No WQE is posted, so the card touches no buffer even if this fails too.
            state.in_reset = self.object.to_rst().is_ok();
        })
    }

    /// To RST, unless it is there. Once this succeeds the card writes to no buffer.
    pub(crate) fn reset(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.in_reset {
            self.object.to_rst()?;
            state.in_reset = true;
        }
        Ok(())
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub(crate) fn keep_until_destroyed(&self, used: KeepAlive) {
        self.object.keep(used);
    }

    /// Turns VLAN stripping on or off, now or when the queue is next ready.
    pub(crate) fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.in_reset {
            self.strip_vlan(&mut state, strip)?;
        }
        state.wants_vlan_strip = strip;
        Ok(())
    }

    fn strip_vlan(&self, state: &mut State, strip: bool) -> Result<()> {
        if state.strips_vlan != strip {
            self.object.set_vlan_strip(strip)?;
            state.strips_vlan = strip;
        }
        Ok(())
    }
}
