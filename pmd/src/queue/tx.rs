//! What only a send queue has: a CQ that it may share, and buffers to reclaim.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use pollux_ethdev::driver::{TxControl, TxCounters};
use pollux_ethdev::{Departure, Error, ErrorKind, Result, TxConfig};

use super::life_cycle::{Direction, LocalOf, Queue, RowsOf};
use super::tx_plan::TxPlan;
use crate::datapath::TxBuffers;
use crate::datapath::tx::{Group, Sender, TxSettings};
use crate::device::{Device, Pacer, QueueSetup, Signal};
use crate::hw::{Cq, Wq};
use crate::memory::{Rings, Site};
use crate::steering::Guard;

/// A transmit queue for buffers of one kind.
pub type Tx<B> = Queue<Sending<B>>;

/// The direction of a [`Tx`].
pub struct Sending<B> {
    plan: TxPlan,
    shared: Option<Arc<SharedCq>>,
    pacer: Option<Arc<Pacer>>,
    guard: Option<Arc<Guard>>,
    buffers: PhantomData<B>,
}

type SharedCq = (Arc<Cq>, Arc<Group>);

impl<B: TxBuffers> Direction for Sending<B> {
    type Buffers = B;
    type Counters = TxCounters;
    type Datapath = Sender<B>;

    fn create(&mut self, device: &Device) -> Result<Arc<Wq>> {
        let new_cq = || Cq::for_sqs(&device.backend, &self.plan.cq);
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
        // SAFETY: the queue holds the pacer, and what outlives the queue makes no burst.
        let schedule = self.pacer.as_ref().map(|it| unsafe { it.schedule() });
        Sender::new(
            site,
            &TxSettings {
                schedule,
                ..self.plan.settings
            },
            local,
        )
    }

    fn adopt(&mut self, sq: &Arc<Wq>, rings: Rings, sender: &mut Sender<B>) -> Result<()> {
        self.guard
            .clone()
            .inspect(|it| sq.keep_until_destroyed(it.clone()));
        if let Some((_, group)) = self.shared.as_deref() {
            // Leave first, so that our share of the CQ is free to take again.
            sender.set_group(None);
            let (group, entries) = (group.clone(), self.plan.completions);
            sender.set_group(Some(group.join(rings.cq, rings.number, entries)?));
        }
        Ok(())
    }

    fn halves(sender: &Sender<B>) -> Option<(NonNull<u8>, &LocalOf<Self>)> {
        sender.halves()
    }

    unsafe fn join_halves(state: NonNull<u8>, local: LocalOf<Self>) -> Sender<B> {
        // SAFETY: the conditions are the same.
        unsafe { Sender::from_halves(state, local) }
    }

    fn describe(&self, sq: &Wq) -> (u32, String) {
        let path = self.plan.path(sq.layouts()[1]);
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
            // A low-latency queue numbers its WQEs as packets.
            pacer: setup.device.pacer().filter(|_| !config.low_latency),
            guard: setup.device.steering().guard(),
            buffers: PhantomData,
        };
        Self::create(setup, direction, buffers, name)
    }

    /// As `burst`, once the card's clock shows `time`.
    pub(crate) fn burst_at(&mut self, time: u64, mut rows: RowsOf<Sending<B>>) -> Result<usize> {
        if self.direction.pacer.is_none() {
            let words = "only a queue that is not for low latency, of a port with the SCHEDULE offload, can wait";
            return Err(Error::new(ErrorKind::WrongState, words));
        }
        let offered = rows.left();
        // No recovery may come between the WAIT and its packets.
        if self.recover() {
            self.resident.0.burst_at(time, &mut rows);
        }
        Ok(offered - rows.left())
    }

    /// Copies a frame into the ring of a low-latency queue, and returns its number.
    #[inline]
    pub(crate) fn send_now(&mut self, frame: &[u8]) -> Result<u64> {
        if self.word.load() == 0
            && let Some(outcome) = self.resident.0.send_now(frame)
        {
            return outcome;
        }
        self.send_after_recovery(frame)
    }

    #[cold]
    fn send_after_recovery(&mut self, frame: &[u8]) -> Result<u64> {
        if self.recover()
            && let Some(outcome) = self.resident.0.send_now(frame)
        {
            return outcome;
        }
        self.device.check_present()?;
        let words = match self.is_halted() {
            true => "the queue or its port is stopped; start it",
            false => "the queue has failed and is not yet restarted; send again",
        };
        Err(Error::new(ErrorKind::WrongState, words))
    }

    pub(crate) fn posted(&self) -> u64 {
        self.resident.0.posted()
    }

    #[inline]
    pub(crate) fn departure(&self, number: u64) -> Departure {
        // The card finishes what was posted even after the port has stopped.
        let is_down = || self.word.load() & !(Signal::CHECK | Signal::PORT_STOPPED) != 0;
        match self.resident.0.departure(number) {
            Departure::Pending if is_down() || self.wq.is_broken() => Departure::Unknown,
            known => known,
        }
    }
}

impl<B: TxBuffers> TxControl for Tx<B> {
    fn reclaim(&mut self) -> usize {
        let before = self.in_flight();
        let may_reap = self.recover() || self.word.load() == Signal::PORT_STOPPED;
        if may_reap && !self.resident.0.reclaim() {
            self.recover();
        }
        before - self.in_flight()
    }

    fn in_flight(&self) -> usize {
        self.resident.0.in_flight()
    }

    fn set_rate_limit(&mut self, kbps: Option<u32>) -> Result<()> {
        self.device.check_present()?;
        self.device.info.capabilities.check_rate_limit(kbps)?;
        self.recover();
        self.wq.set_rate_limit(kbps)?;
        self.direction.plan.sq.rate_limit_kbps = kbps;
        Ok(())
    }
}
