//! The ports of a shared receive queue. Each has an RQ with no ring, on the queue's RMP.

use std::sync::Arc;

use pollux_ethdev::driver::RxCounters;
use pollux_ethdev::{Error, Result, RxOffloads};
use pollux_mempool::driver::SharedRef;

use super::rx_plan::RxPlan;
use crate::datapath::rx::Source;
use crate::device::{Device, QueueSetup, RxAttachment};
use crate::hw::{RqOptions, Wq};

/// What its packets are labelled with, and its queue's index on its port.
pub type MemberName = (u16, u16);

struct Member {
    device: Arc<Device>,
    attachment: RxAttachment,
    counters: SharedRef<RxCounters>,
    strips_vlan: bool,
    is_running: bool,
    rq: Option<Arc<Wq>>,
}

impl Member {
    fn new(setup: &QueueSetup<RxCounters>) -> Self {
        Self {
            device: setup.device.clone(),
            attachment: RxAttachment::new(setup.device.clone(), setup.index),
            counters: setup.counters.clone(),
            strips_vlan: setup.config.rx_offloads.contains(RxOffloads::VLAN_STRIP),
            is_running: true,
            rq: None,
        }
    }

    fn attach(&mut self, rmp: &Arc<Wq>, plan: &RxPlan, place: usize) -> Result<()> {
        let options = RqOptions {
            vlan_strip: self.strips_vlan,
            ..plan.rq
        };
        let rq = rmp.member(&self.device.backend, &options, place as u32)?;
        if self.is_running {
            rq.ready()?;
        }
        self.attachment
            .steer_to(&rq, plan.largest_mtu)
            .inspect_err(|_| _ = rq.reset())?;
        self.rq = Some(rq);
        Ok(())
    }
}

pub(super) struct Members {
    /// A place outlives its member, whose frames may still wait.
    places: Vec<(MemberName, Option<Member>)>,
    /// What decides how CQEs are read and waited for.
    terms: (RxOffloads, bool),
}

fn terms(setup: &QueueSetup<RxCounters>) -> (RxOffloads, bool) {
    let own = RxOffloads::VLAN_STRIP | RxOffloads::LRO;
    (setup.config.rx_offloads - own, setup.config.interrupts)
}

impl Members {
    pub(super) fn new(first: &QueueSetup<RxCounters>) -> Self {
        Self {
            places: vec![((first.label, first.index), Some(Member::new(first)))],
            terms: terms(first),
        }
    }

    /// Has each take its frames to a new RMP.
    pub(super) fn attach(&mut self, rmp: &Arc<Wq>, plan: &RxPlan) -> Result<()> {
        let mut all = self.places.iter_mut().enumerate();
        all.try_for_each(|(place, (_, it))| {
            it.as_mut().map_or(Ok(()), |it| it.attach(rmp, plan, place))
        })
    }

    /// `first` is the port that made the queue.
    pub(super) fn join(
        &mut self,
        setup: &QueueSetup<RxCounters>,
        first: &Device,
        rmp: &Arc<Wq>,
        plan: &RxPlan,
    ) -> Result<()> {
        let refuse = |remedy: &str| {
            let words = format!("it cannot share a queue of {}; {remedy}", first.info.name);
            Err(Error::invalid(words).about(&setup.device.info.name))
        };
        if !Arc::ptr_eq(&setup.device.context, &first.context) {
            return refuse("open the ports of one device together, with representor=");
        } else if self.terms != terms(setup) {
            return refuse("give both the same receive offloads and interrupts");
        } else if u32::from(setup.mtu) > plan.largest_mtu {
            return refuse(&format!(
                "give both one MTU, or this one at most {}",
                plan.largest_mtu
            ));
        }
        let (name, mut member) = ((setup.label, setup.index), Member::new(setup));
        let place = self.places.iter().position(|it| it.0 == name);
        member.attach(rmp, plan, place.unwrap_or(self.places.len()))?;
        match place {
            Some(place) => self.places[place].1 = Some(member),
            None => self.places.push((name, Some(member))),
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, name: MemberName) {
        // If the card refuses, the RMP's own reset tries again.
        _ = self
            .find(name)
            .and_then(|it| it.take()?.rq)
            .map(|rq| rq.reset());
    }

    pub(super) fn set_running(&mut self, name: MemberName, running: bool) -> Result<()> {
        if let Some(Some(Member {
            rq: Some(rq),
            is_running,
            ..
        })) = self.find(name)
            && *is_running != running
        {
            if running { rq.ready() } else { rq.reset() }?;
            *is_running = running;
        }
        Ok(())
    }

    /// The first member's counters, and each place. The ring's own troubles count at the first, as do the
    /// frames of those that have left.
    pub(super) fn sources(&self) -> Option<(SharedRef<RxCounters>, Vec<Source>)> {
        let first = self.places.iter().find_map(|it| it.1.as_ref())?;
        let source = |(name, it): &(MemberName, Option<Member>)| {
            (name.0, it.as_ref().unwrap_or(first).counters.clone())
        };
        Some((
            first.counters.clone(),
            self.places.iter().map(source).collect(),
        ))
    }

    fn find(&mut self, name: MemberName) -> Option<&mut Option<Member>> {
        self.places
            .iter_mut()
            .find(|it| it.0 == name)
            .map(|it| &mut it.1)
    }
}
