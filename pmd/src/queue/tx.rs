//! What only a send queue has: a CQ that it may share, and buffers to reclaim.

use std::marker::PhantomData;
use std::sync::Arc;

use pollux_ethdev::driver::{TxControl, TxCounters};
use pollux_ethdev::{Result, TxConfig};

use super::life_cycle::{Direction, LocalOf, Queue};
use super::tx_plan::TxPlan;
use crate::datapath::TxBuffers;
use crate::datapath::tx::{Group, Sender};
use crate::device::{Device, QueueSetup, Signal};
use crate::hw::{Cq, Wq};
use crate::memory::{Rings, Site};

/// A transmit queue for buffers of one kind.
pub type Tx<B> = Queue<Sending<B>>;

/// The direction of a [`Tx`].
pub struct Sending<B> {
    plan: TxPlan,
    shared: Option<Arc<SharedCq>>,
    buffers: PhantomData<B>,
}

type SharedCq = (Arc<Cq>, Arc<Group>);

impl<B: TxBuffers> Direction for Sending<B> {
    type Buffers = B;
    type Counters = TxCounters;
    type Datapath = Sender<B>;

    fn create(&mut self, device: &Device) -> Result<Arc<Wq>> {
        let new_cq = || Cq::new(&device.context, &self.plan.cq);
        let Some(mut key) = self.plan.group.map(u64::from) else {
            return Wq::sq(new_cq()?, &self.plan.sq);
        };
        loop {
            let shared = device.shared(key, || Ok(Arc::new((new_cq()?, Arc::default()))))?;
            if !shared.0.is_broken() {
                return Wq::sq(self.shared.insert(shared).0.clone(), &self.plan.sq);
            }
            // A group whose CQ has overrun has a successor under the next key.
            key += 1 << u16::BITS;
        }
    }

    fn datapath(&self, site: &mut Site, local: LocalOf<Self>) -> Result<Sender<B>> {
        Sender::new(site, &self.plan.settings, local)
    }

    fn adopt(&mut self, _: &Arc<Wq>, rings: Rings, sender: &mut Sender<B>) -> Result<()> {
        if let Some((_, group)) = self.shared.as_deref() {
            // Leave first, so that our share of the CQ is free to take again.
            sender.set_group(None);
            let (group, entries) = (group.clone(), self.plan.completions);
            sender.set_group(Some(group.join(rings.cq, rings.number, entries)?));
        }
        Ok(())
    }

    fn describe(&self, sq: &Wq) -> (u32, String) {
        let path = self.plan.path(sq.layouts()[1].write_combining);
        (self.plan.settings.descriptors, path)
    }
}

impl<B: TxBuffers> Tx<B> {
    /// Makes the queue.
    ///
    /// # Errors
    /// If the card refuses, or the queue's completion group is full.
    pub fn new(setup: QueueSetup<TxCounters>, buffers: B, config: &TxConfig) -> Result<Self> {
        let name = format!("{} transmit queue {}", setup.device.info.name, setup.index);
        let direction = Sending {
            plan: TxPlan::new(&setup, config),
            shared: None,
            buffers: PhantomData,
        };
        Self::create(setup, direction, buffers, name)
    }
}

impl<B: TxBuffers> TxControl for Tx<B> {
    fn reclaim(&mut self) -> usize {
        let before = self.in_flight();
        let may_reap = self.recover() || self.signal.load() == Signal::PORT_STOPPED;
        if may_reap && !self.resident.0.reclaim() {
            self.recover();
        }
        before - self.in_flight()
    }

    fn in_flight(&self) -> usize {
        self.resident.0.in_flight()
    }
}
