//! What only a send queue has: a CQ that it may share, and buffers to reclaim.

use std::marker::PhantomData;
use std::sync::Arc;

use pollux_ethdev::driver::TxCounters;
use pollux_ethdev::{Result, TxConfig};

use super::life_cycle::{Direction, Objects, Queue, Wq};
use super::tx_plan::TxPlan;
use crate::datapath::tx::{Group, Sender};
use crate::datapath::{Reporter, Rows, TxBuffers};
use crate::device::{Device, QueueSetup, Signal};
use crate::hw::{Cq, Sq};
use crate::memory::Rings;

/// A transmit queue for buffers of one kind.
pub type Tx<B> = Queue<Sending<B>>;

/// The direction of a [`Tx`].
pub struct Sending<B> {
    plan: TxPlan,
    shared: Option<Arc<SharedCq>>,
    buffers: PhantomData<B>,
}

struct SharedCq {
    cq: Arc<Cq>,
    group: Arc<Group>,
}

impl<B: TxBuffers> Direction for Sending<B> {
    type Datapath = Sender<B>;

    fn create(&mut self, device: &Device) -> Result<Objects> {
        let new_cq = || Cq::new(&device.context, &self.plan.cq);
        let cq = match self.plan.group {
            None => new_cq()?,
            Some(name) => {
                let new_shared = || {
                    Ok(Arc::new(SharedCq {
                        cq: new_cq()?,
                        group: Arc::default(),
                    }))
                };
                // A group whose CQ has overrun has a successor under the next key.
                let mut key = u64::from(name);
                let mut shared = device.shared(key, new_shared)?;
                while shared.cq.is_broken() {
                    key += 1 << u16::BITS;
                    shared = device.shared(key, new_shared)?;
                }
                self.shared.insert(shared).cq.clone()
            }
        };
        let wq = Wq::Sq(Sq::new(&cq, &self.plan.sq)?);
        Ok(Objects { cq, wq })
    }

    fn adopt(
        &mut self,
        _: &Arc<Device>,
        _: &Objects,
        rings: Rings,
        sender: &mut Sender<B>,
    ) -> Result<()> {
        if let Some(shared) = &self.shared {
            // Leave first, so that our share of the CQ is free to take again.
            sender.set_group(None);
            let member =
                shared
                    .group
                    .clone()
                    .join(rings.cq, rings.number, self.plan.completions)?;
            sender.set_group(Some(member));
        }
        Ok(())
    }

    fn path(&self, sender: &Sender<B>) -> String {
        self.plan.path(sender.is_write_combining())
    }
}

impl<B: TxBuffers> Tx<B> {
    /// Makes the queue.
    ///
    /// # Errors
    /// If the card refuses, or the queue's completion group is full.
    pub fn new(setup: QueueSetup<TxCounters>, buffers: B, config: &TxConfig) -> Result<Self> {
        let plan = TxPlan::new(&setup, config);
        let (settings, name) = (
            plan.settings,
            format!("{} transmit queue {}", setup.device.info.name, setup.index),
        );
        let direction = Sending {
            plan,
            shared: None,
            buffers: PhantomData,
        };
        Self::create(
            setup.device,
            setup.signal,
            setup.numa_node,
            settings.descriptors,
            direction,
            |site, rings| {
                Sender::new(
                    site,
                    rings,
                    settings,
                    buffers,
                    setup.counters,
                    Reporter::new(name),
                )
            },
        )
    }

    /// Takes rows from the first, and returns how many.
    #[inline(always)]
    pub fn send(&mut self, rows: Rows<B::Burst>) -> usize {
        self.burst(
            rows,
            #[inline(always)]
            |sender, rows| sender.send(rows),
        )
    }

    /// Frees what has been sent, and asks the card to report the rest. Returns by how much
    /// that lowered `in_flight`.
    pub fn reclaim(&mut self) -> usize {
        let before = self.in_flight();
        let may_reap = self.recover() || self.signal.load() == Signal::PORT_STOPPED;
        if may_reap && !self.resident.datapath.reclaim() {
            self.recover();
        }
        before - self.in_flight()
    }

    /// The buffers that it has accepted, and not yet seen reported. Inlined ones count, though free.
    pub fn in_flight(&self) -> usize {
        self.resident.datapath.in_flight()
    }
}
