//! Work queues, which are RQs and SQs, and their moves between RST and RDY.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use pollux_ethdev::{Error, ErrorKind, Result};

use super::backend::Backend;
use super::cq::{Cq, CqObject};
use super::options::{RqOptions, SqOptions};
use super::{devx, verbs};
use crate::lock;
use crate::memory::{KeepAlive, RingLayout};

/// An RQ or an SQ, which starts in RST, or an RMP. That has no RST, and so serves only until it is reset.
#[derive(Debug)]
pub struct Wq {
    /// A hairpin has none.
    cq: Option<Arc<Cq>>,
    pub(super) lro_bytes: u32,
    pub(super) object: WqObject,
    state: Mutex<State>,
    /// The RQs on it, if it is an RMP.
    members: Option<Mutex<Vec<Weak<Wq>>>>,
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
    /// An SQ's, in kilobits a second, if it has ever had one. It too is given only from RDY to RDY.
    rate_limit: Option<u32>,
    /// The percentage of an RQ's ring below which it is to raise an event, or zero.
    threshold: u8,
    is_watched: bool,
    /// Whether a hairpin has its SQ.
    is_linked: bool,
    /// Whether an RQ is on an RMP.
    is_member: bool,
}

/// The sending end of a hairpin. Dropping it takes both ends back to RST.
pub(crate) struct HairpinSq {
    rq: Arc<Wq>,
    sq: devx::Wq,
}

impl Drop for HairpinSq {
    fn drop(&mut self) {
        if !self.sq.object.context.is_inherited() {
            _ = (self.rq.reset(), self.sq.to_rst());
            lock(&self.rq.state).is_linked = false;
        }
    }
}

impl Wq {
    fn new(
        cq: Option<Arc<Cq>>,
        object: WqObject,
        rq: Option<&RqOptions>,
        mut state: State,
    ) -> Arc<Self> {
        state.strips_vlan = rq.is_some_and(|it| it.vlan_strip);
        state.wants_vlan_strip = state.strips_vlan;
        Arc::new(Self {
            cq,
            lro_bytes: rq.map_or(0, |it| it.lro_bytes),
            members: rq.filter(|it| it.shared).map(|_| Mutex::default()),
            object,
            state: Mutex::new(state),
        })
    }

    pub(crate) fn hairpin_rq(
        backend: &Backend,
        log_bytes: u32,
        delay_drop: bool,
    ) -> Result<Arc<Self>> {
        let rq = devx::Wq::hairpin_rq(backend.of_devx(), log_bytes, delay_drop)?;
        Ok(Self::new(None, WqObject::Devx(rq), None, State::default()))
    }

    /// Gives a hairpin RQ of that size an SQ on a port.
    pub(crate) fn link_hairpin(
        self: &Arc<Self>,
        output: &Backend,
        log_bytes: u32,
    ) -> Result<HairpinSq> {
        let mut state = lock(&self.state);
        let (WqObject::Devx(rq), false) = (&self.object, state.is_linked) else {
            return Err(Error::new(
                ErrorKind::WrongState,
                "the hairpin queue has a link; drop that first",
            ));
        };
        let sq = devx::Wq::hairpin_sq(output.of_devx(), log_bytes)?;
        if state.live {
            rq.to_rst()?;
        }
        devx::Wq::bind_hairpin(rq, &sq)?;
        (state.live, state.is_linked) = (true, true);
        Ok(HairpinSq {
            rq: self.clone(),
            sq,
        })
    }

    pub(crate) fn is_hairpin(&self) -> bool {
        self.cq.is_none()
    }

    /// Whether its CQ has overrun, or its RMP has been reset.
    pub(crate) fn is_broken(&self) -> bool {
        self.cq.as_ref().is_some_and(|it| it.is_broken())
    }

    pub(crate) fn rq(cq: Arc<Cq>, options: &RqOptions) -> Result<Arc<Self>> {
        let object = match &cq.object {
            CqObject::Devx(cq) => WqObject::Devx(devx::Wq::rq(cq, options)?),
            CqObject::Verbs(cq) => WqObject::VerbsRq(verbs::Rq::new(cq, options)?),
        };
        Ok(Self::new(Some(cq), object, Some(options), State::default()))
    }

    /// Makes an RQ on this RMP, for a port of the same context.
    pub(crate) fn member(
        &self,
        backend: &Backend,
        options: &RqOptions,
        user_index: u32,
    ) -> Result<Arc<Self>> {
        let (Some(members), WqObject::Devx(rmp), Some(cq)) =
            (&self.members, &self.object, &self.cq)
        else {
            unreachable!("only a shared queue has members");
        };
        let CqObject::Devx(made) = &cq.object else {
            unreachable!("its CQ is made as it is")
        };
        let rq = devx::Wq::on_rmp(
            backend.of_devx(),
            (rmp, made, &cq.broken),
            options,
            user_index,
        )?;
        let (options, state) = (
            RqOptions {
                shared: false,
                ..*options
            },
            State {
                is_member: true,
                ..State::default()
            },
        );
        let (rq, mut members) = (
            Self::new(Some(cq.clone()), WqObject::Devx(rq), Some(&options), state),
            lock(members),
        );
        members.retain(|it| it.strong_count() > 0);
        members.push(Arc::downgrade(&rq));
        Ok(rq)
    }

    pub(crate) fn sq(cq: Arc<Cq>, options: &SqOptions) -> Result<Arc<Self>> {
        let object = match &cq.object {
            CqObject::Devx(cq) => WqObject::Devx(devx::Wq::sq(cq, options)?),
            CqObject::Verbs(cq) => WqObject::VerbsSq(verbs::Sq::new(cq, options)?),
        };
        let state = State {
            rate_limit: options.rate_limit_kbps,
            ..State::default()
        };
        Ok(Self::new(Some(cq), object, None, state))
    }

    /// The rings of its CQ and of itself.
    pub(crate) fn layouts(&self) -> [RingLayout; 2] {
        [
            self.cq.as_ref().map(|it| it.layout()).unwrap_or_default(),
            on_object!(self, |it| it.layout),
        ]
    }

    /// To RDY, by way of RST. After a failure it may be in neither, but has been posted nothing.
    pub(crate) fn ready(&self) -> Result<()> {
        if self.members.is_some() {
            return Ok(());
        }
        self.reset()?;
        let mut state = lock(&self.state);
        if state.is_member && self.is_broken() {
            // The RMP's buffers may have gone. Its successor will have another RQ.
            return Ok(());
        }
        // An SQ of verbs takes several commands, so even a failure may move it.
        state.live = matches!(self.object, WqObject::VerbsSq(_));
        on_object!(self, |it| it.rst_to_rdy())?;
        state.live = true;
        let wanted = state.wants_vlan_strip;
        let mut outcome = self.strip_vlan(&mut state, wanted);
        if let Some(kbps) = state.rate_limit {
            outcome = outcome.and_then(|()| self.give_rate(kbps));
        }
        if state.is_watched {
            outcome = outcome.and_then(|()| self.give_threshold(state.threshold));
        }
        drop(state);
        // Left in RDY, a stopped queue would count its frames as missed.
        outcome.inspect_err(|_| _ = self.reset())
    }

    /// To RST, unless it is there. Once this succeeds the card touches no buffer.
    pub(crate) fn reset(&self) -> Result<()> {
        if let Some((members, cq)) = self.members.as_ref().zip(self.cq.as_ref()) {
            cq.broken.store(true, Relaxed);
            return lock(members)
                .iter()
                .filter_map(Weak::upgrade)
                .try_for_each(|it| it.reset());
        }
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

    /// Limits an SQ's rate, now or when it is next ready.
    pub(crate) fn set_rate_limit(&self, kbps: Option<u32>) -> Result<()> {
        let mut state = lock(&self.state);
        let kbps = kbps.or(state.rate_limit.and(Some(0)));
        if let Some(kbps) = kbps.filter(|_| state.live) {
            self.give_rate(kbps)?;
        }
        state.rate_limit = kbps;
        Ok(())
    }

    fn give_rate(&self, kbps: u32) -> Result<()> {
        match &self.object {
            WqObject::Devx(sq) => sq.limit_rate(kbps),
            WqObject::VerbsSq(sq) => sq.limit_rate(kbps),
            WqObject::VerbsRq(_) => Ok(()),
        }
    }

    /// Asks for an event about the receive queue with this index, now or when it is next ready.
    pub(crate) fn set_threshold(&self, index: u16, percent: u8) -> Result<()> {
        let mut state = lock(&self.state);
        if state.is_member && percent > 0 {
            return Err(Error::unsupported(
                "a shared receive queue has no threshold; watch what is pending",
            ));
        }
        if let (WqObject::Devx(rq), false, 1..) = (&self.object, state.is_watched, percent) {
            rq.watch_limit(index)?;
            state.is_watched = true;
        }
        if state.live && state.is_watched {
            self.give_threshold(percent)?;
        }
        state.threshold = percent;
        Ok(())
    }

    fn give_threshold(&self, percent: u8) -> Result<()> {
        let WqObject::Devx(rq) = &self.object else {
            return Ok(());
        };
        let entries = rq.layout.entries;
        rq.set_limit(
            (entries * u32::from(percent))
                .div_ceil(100)
                .min(entries - 1),
        )
    }

    pub(crate) fn threshold(&self) -> u8 {
        lock(&self.state).threshold
    }

    /// The event has come.
    pub(crate) fn forget_threshold(&self) {
        lock(&self.state).threshold = 0;
    }

    pub(crate) fn wants_vlan_strip(&self) -> bool {
        lock(&self.state).wants_vlan_strip
    }

    fn strip_vlan(&self, state: &mut State, strip: bool) -> Result<()> {
        if state.live && state.strips_vlan != strip && !self.is_hairpin() {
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
