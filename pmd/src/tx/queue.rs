//! A send queue's life: set-up, stop and start, recovery and the end.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use pollux_ethdev::driver::TxCounters;
use pollux_ethdev::{QueueInfo, Result, TxConfig};

use super::completions::{Group, Source};
use super::gauge::{Reports, TxGauge};
use super::held::Held;
use super::plan::Plan;
use super::ring::Ring;
use super::sender::{Fault, Sender, Transmit};
use crate::buffers::{KeepAlive, TxBuffers};
use crate::cq::Cursor;
use crate::device::{Device, QueueSetup, Signal};
use crate::hw::{Cq, Sq};
use crate::recovery::{Backoff, STOPPED};
use crate::report::Reporter;
use crate::simd::{self, Compiled, Routine, Scalar};

/// A transmit queue for buffers of one kind. See [`TxQueue`](crate::TxQueue) for its calls.
pub struct Tx<B: TxBuffers> {
    sender: ManuallyDrop<Sender<B>>,
    routine: Compiled<Sender<B>, B::Burst>,
    signal: Arc<Signal>,
    rings: Rings,
    device: Arc<Device>,
    plan: Plan,
    backoff: Backoff,
    gauge: Arc<TxGauge>,
}

struct Rings {
    cq: Arc<Cq>,
    qp: Arc<Sq>,
    /// Whether the queue may have left its reset state.
    live: bool,
}

impl Rings {
    /// A ready queue, with the parts of a sender that work on its memory. The gauge turns to it.
    ///
    /// # Safety
    /// Those parts are not used after the rings are dropped.
    unsafe fn new(device: &Device, plan: &Plan, gauge: &TxGauge) -> Result<(Self, Ring, Source)> {
        let group = plan
            .group
            .map(|name| Group::find(device, name, &plan.cq))
            .transpose()?;
        let cq = match &group {
            Some(group) => group.cq.clone(),
            None => Cq::new(&device.context, &plan.cq)?,
        };
        let qp = Sq::new(&cq, &plan.sq)?;
        qp.ready()?;
        // SAFETY: the rings are new, and the caller's promise.
        unsafe {
            let source = match group.clone() {
                Some(group) => Source::Shared(group.join(qp.ring().qpn, plan.completions)?),
                None => Source::Own(Cursor::new(cq.ring().into())),
            };
            let ring = Ring::new(qp.ring(), plan.policy, plan.batch);
            gauge.watch(Some(Reports {
                cq: cq.clone(),
                group,
                qpn: qp.ring().qpn,
                notes: ring.notes.clone(),
            }));
            Ok((Self { cq, qp, live: true }, ring, source))
        }
    }
}

impl<B: TxBuffers> Tx<B> {
    /// Makes the queue.
    pub fn new(setup: QueueSetup<TxCounters>, buffers: B, config: &TxConfig) -> Result<Self> {
        let plan = Plan::new(&setup, config);
        let QueueSetup {
            device,
            index,
            counters,
            signal,
            ..
        } = setup;
        let gauge = TxGauge::new(counters.clone(), plan.descriptors);
        // SAFETY: the rings are held beside the sender.
        let (rings, ring, source) = unsafe { Rings::new(&device, &plan, &gauge) }?;
        let sender = ManuallyDrop::new(Sender {
            ring,
            held: Held::new(buffers, plan.descriptors),
            source,
            rules: plan.rules,
            fault: None,
            counters,
            reporter: Reporter::new(format!("{} transmit queue {index}", device.info.name)),
        });
        let routine = simd::compile::<Transmit<B>>(plan.simd);
        Ok(Self {
            sender,
            routine,
            signal,
            rings,
            device,
            plan,
            backoff: Backoff::default(),
            gauge,
        })
    }

    /// Takes at most `count` rows from the first, and returns how many.
    ///
    /// # Safety
    /// The rows hold packets, which are the caller's to give.
    #[inline(always)]
    pub unsafe fn send(&mut self, burst: B::Burst, count: usize) -> usize {
        let mut troubled = self.signal.load() != 0 || self.sender.fault.is_some();
        loop {
            if troubled && !self.attend() {
                return 0;
            }
            // SAFETY: the caller's promise; `compile` has checked the CPU, and rings that are not
            // live have a fault or are stopped.
            let taken = unsafe {
                match count {
                    // With its count a constant, the routine has no loops.
                    1 => Transmit::run::<Scalar>(&mut self.sender, burst, 1),
                    _ => (self.routine)(&mut self.sender, burst, count),
                }
            };
            // A fault from earlier packets need not cost this burst.
            if taken > 0 || troubled || self.sender.fault.is_none() {
                return taken;
            }
            troubled = true;
        }
    }

    /// Frees what has been sent, and asks the card to report the rest. Returns by how much
    /// that lowered `in_flight`.
    pub fn reclaim(&mut self) -> usize {
        let before = self.in_flight();
        let running = self.attend();
        let only_port_stopped =
            self.signal.load() == Signal::PORT_STOPPED && self.sender.fault.is_none();
        if running || only_port_stopped {
            if self.sender.reap() {
                self.sender.publish();
                self.sender.ask_for_completion();
            } else {
                self.attend();
            }
        }
        before - self.in_flight()
    }

    /// The buffers that it has accepted, and not yet seen reported. Inlined ones count, though free.
    pub fn in_flight(&self) -> usize {
        self.sender.held.len()
    }

    /// The most buffers in flight.
    pub fn descriptors(&self) -> usize {
        self.plan.descriptors as usize
    }

    /// How full the queue is, for any thread to read.
    pub fn gauge(&self) -> Arc<TxGauge> {
        self.gauge.clone()
    }

    /// Stops sending, and frees the buffers in flight.
    pub fn stop(&mut self) -> Result<()> {
        self.device.check_present()?;
        self.quiesce()?;
        self.signal.raise(STOPPED);
        Ok(())
    }

    /// Undoes `stop`.
    pub fn start(&mut self) -> Result<()> {
        self.device.check_present()?;
        if self.signal.load() & STOPPED != 0 {
            self.quiesce()?;
            self.resume()?;
            self.signal.clear(STOPPED);
        }
        Ok(())
    }

    /// The ring's size and the burst routine's name.
    pub fn info(&self) -> QueueInfo {
        QueueInfo::new(
            self.plan.descriptors,
            self.plan.path(self.rings.qp.ring().write_combining),
            self.signal.load() & STOPPED == 0,
        )
    }

    /// Mends what it can, and says whether the queue can send.
    #[cold]
    fn attend(&mut self) -> bool {
        if self.signal.load() & Signal::REMOVED != 0 {
            self.abandon();
        }
        if self.signal.load() & !Signal::CHECK != 0 {
            return false;
        }
        if self.signal.load() != 0 && self.signal.clear(Signal::CHECK) {
            self.sender.rules.set_mtu(self.device.mtu());
            if self.rings.cq.is_broken() {
                self.sender
                    .fault
                    .get_or_insert(Fault::Nonsense("the completion queue overran").into());
            }
        }
        if self.sender.fault.is_none() {
            return true;
        }
        if !self.backoff.is_due() {
            return false;
        }
        let fault = self
            .sender
            .fault
            .as_deref()
            .cloned()
            .unwrap_or(Fault::NotReady);
        let outcome = self.quiesce().and_then(|()| self.resume());
        let Sender {
            counters, reporter, ..
        } = &mut *self.sender;
        self.backoff
            .record(&outcome, fault, &counters.recoveries, reporter)
    }

    /// Takes the buffers from the card, and frees them.
    fn quiesce(&mut self) -> Result<()> {
        if self.rings.live {
            self.rings.qp.reset()?;
            self.rings.live = false;
            let news = self.sender.source.drain();
            if self.sender.fault.is_none() {
                self.sender.heed(news);
            }
            self.abandon();
        }
        Ok(())
    }

    /// Accounts for what was in flight when the card let go of it.
    fn abandon(&mut self) {
        let Sender {
            ring,
            held,
            fault,
            counters,
            ..
        } = &mut *self.sender;
        let failed = matches!(fault.as_deref(), Some(Fault::Failed(..)));
        (if failed {
            &counters.failed
        } else {
            &counters.unconfirmed
        })
        .add(ring.abandon().into());
        // SAFETY: the queue has been reset, or the card has gone.
        unsafe { held.clear() };
        self.sender.publish();
    }

    /// Makes the queue ready, with new rings if the old cannot be believed.
    fn resume(&mut self) -> Result<()> {
        if self.rings.cq.is_broken()
            || matches!(self.sender.fault.as_deref(), Some(Fault::Nonsense(_)))
        {
            // Leave any group first, so that our share of its ring is free to take again.
            self.sender.source.leave();
            // SAFETY: the sender's parts are replaced together with the rings.
            (self.rings, self.sender.ring, self.sender.source) =
                unsafe { Rings::new(&self.device, &self.plan, &self.gauge) }?;
        } else {
            self.sender.fault = Some(Fault::NotReady.into());
            self.rings.live = true;
            self.rings.qp.ready()?;
        }
        self.sender.fault = None;
        Ok(())
    }
}

impl<B: TxBuffers> Drop for Tx<B> {
    fn drop(&mut self) {
        let context = self.device.context.clone();
        if context.is_inherited() {
            // A forked child has neither the rings nor the buffers.
            return;
        }
        self.gauge.watch(None);
        let quiet = context.is_removed() || self.quiesce().is_ok() || context.check_removed();
        if quiet {
            self.abandon();
        }
        // SAFETY: it is not used again.
        let sender = unsafe { ManuallyDrop::take(&mut self.sender) };
        if !quiet {
            self.rings
                .qp
                .keep_until_destroyed(Arc::new(Mutex::new(sender)) as KeepAlive);
        }
    }
}
