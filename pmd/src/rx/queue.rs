//! A receive queue's life: set-up, stop and start, recovery, interrupts and the end.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pollux_ethdev::driver::RxCounters;
use pollux_ethdev::{Error, QueueInfo, Result, RxConfig};

use super::engine::{self, Engine, Outlook};
use super::gauge::{self, RxGauge};
use super::inbox::Inbox;
use super::interrupt::Interrupt;
use super::plan::{self, Plan};
use super::reader::Fault;
use super::rings::Rings;
use crate::buffers::{KeepAlive, RxBuffers, Shape};
use crate::device::{Device, QueueSetup, RxAttachment, Signal};
use crate::recovery::{Backoff, STOPPED};
use crate::report::Reporter;

/// How often a sleeping queue asks for buffers, or tries to recover.
const RETRY: Duration = Duration::from_millis(1);

/// A receive queue that fills buffers of one kind. See [`RxQueue`](crate::RxQueue) for its calls.
pub struct Rx<B: RxBuffers> {
    engine: ManuallyDrop<Engine<B>>,
    signal: Arc<Signal>,
    rings: Rings,
    attachment: RxAttachment,
    device: Arc<Device>,
    plan: Plan,
    kept: Vec<KeepAlive>,
    backoff: Backoff,
    interrupt: Option<Interrupt>,
    gauge: Arc<RxGauge>,
}

impl<B: RxBuffers> Rx<B> {
    /// Makes the queue and fills its ring.
    pub fn new(setup: QueueSetup<RxCounters>, buffers: B, config: &RxConfig) -> Result<Self> {
        let name = format!("{} receive queue {}", setup.device.info.name, setup.index);
        let mut plan = Plan::new(&setup, config, buffers.shape(), &name)
            .map_err(|error| error.about(&name))?;
        let QueueSetup {
            device,
            index,
            counters,
            signal,
            config,
            ..
        } = setup;
        let context = &device.context;
        let interrupt = config.interrupts.then(|| Interrupt::new(context));
        let interrupt = interrupt.transpose()?;
        if let Some(Interrupt { channel, alarm, .. }) = &interrupt {
            plan.cq.channel = Some(channel.clone());
            signal.wake_by(alarm.clone());
        }
        let (slab, slab_keepsake) = engine::slab(context, &plan)?.unzip();
        let kept: Vec<_> = slab_keepsake
            .into_iter()
            .chain([buffers.keep_alive()])
            .collect();
        let rings = Rings::new(context, &plan, &kept)?;
        let attachment = device.attach_rx(index, &rings.wq, plan.largest_mtu)?;
        let gauge = Arc::new(RxGauge::new(counters.clone(), plan.descriptors));
        gauge.watch(&rings.cq);
        // SAFETY: the rings and the slab are new, and are held beside the engine. `drop` lets the
        // engine go only once the card has let go of its buffers.
        let engine = unsafe {
            let (reader, reporter) = (rings.reader(&plan), Reporter::new(name));
            let inbox = Inbox {
                reader,
                fault: None,
                trim: plan.trim,
                counters,
                reporter,
            };
            let mut engine = Engine::new(&plan, inbox, rings.memory(), slab, buffers);
            engine.parts().1.restart(rings.memory());
            ManuallyDrop::new(engine)
        };
        let backoff = Backoff::default();
        let mut queue = Self {
            engine,
            signal,
            rings,
            attachment,
            device,
            plan,
            kept,
            backoff,
            interrupt,
            gauge,
        };
        queue.fill()?;
        Ok(queue)
    }

    /// Fails as `new` would if such buffers cannot hold the longest frame.
    pub fn check_room(setup: &QueueSetup<RxCounters>, shape: Shape) -> Result<()> {
        plan::frame_segments(setup, shape).map(drop)
    }

    /// The largest MTU that `check_room` accepts.
    pub fn fitting_mtu(setup: &QueueSetup<RxCounters>, shape: Shape) -> u16 {
        plan::fitting_mtu(setup, shape)
            .try_into()
            .unwrap_or(u16::MAX)
    }

    /// What other threads may read of the queue.
    pub fn gauge(&self) -> Arc<RxGauge> {
        self.gauge.clone()
    }

    /// Fills at most `limit` rows from the first, and returns how many.
    ///
    /// # Safety
    /// The burst has that many rows, which hold no packets.
    #[inline(always)]
    pub unsafe fn receive(&mut self, burst: B::Burst, limit: usize) -> usize {
        if self.needs_attention() && !self.attend() {
            return 0;
        }
        // SAFETY: the caller's promise; rings that are not live have a fault or are stopped.
        unsafe { self.engine.receive(burst, limit) }
    }

    /// Counts the completions that wait.
    pub fn pending(&self) -> usize {
        if self.is_halted() || self.is_faulty() {
            return 0;
        }
        self.engine.inbox().reader.pending() as usize
    }

    /// Stops receiving, and gives the ring's buffers back.
    pub fn stop(&mut self) -> Result<()> {
        self.device.check_present()?;
        self.quiesce()?;
        self.signal.raise(STOPPED);
        // SAFETY: the queue has been reset.
        unsafe { self.engine.parts().1.release() };
        Ok(())
    }

    /// Undoes `stop`.
    pub fn start(&mut self) -> Result<()> {
        self.device.check_present()?;
        if self.signal.load() & STOPPED != 0 {
            // Buffers first, so that undoing a failure needs no command that could fail too.
            if let Err(error) = self.fill().and_then(|()| self.resume()) {
                // SAFETY: the queue is still in its reset state.
                unsafe { self.engine.parts().1.release() };
                return Err(error);
            }
            self.signal.clear(STOPPED);
            self.wake();
        }
        Ok(())
    }

    /// The ring's size and the burst routine's name.
    pub fn info(&self) -> QueueInfo {
        QueueInfo::new(
            self.plan.descriptors,
            self.plan.path(),
            self.signal.load() & STOPPED == 0,
        )
    }

    /// Asks for an interrupt. Returns false if there is work already, or has been a recovery.
    pub fn arm(&mut self) -> Result<bool> {
        let Some(interrupt) = &self.interrupt else {
            return Err(Error::invalid("the port was configured without interrupts"));
        };
        let (alarm, recovering) = (interrupt.alarm.clone(), self.is_faulty());
        alarm.listen(true);
        self.device.check_present()?;
        let outlook = match self.attend() {
            true if recovering => Outlook::Work,
            true => self.engine.outlook(),
            // Only a start can bring work, and that rings the alarm.
            false if self.is_halted() => return Ok(true),
            false => Outlook::Retry,
        };
        match outlook {
            Outlook::Work => return Ok(false),
            // The card interrupts at once for a completion that has come meanwhile.
            Outlook::Sleep => self.rings.arm(&self.engine.inbox().reader.cursor),
            Outlook::Retry => alarm.ring_in(RETRY),
        }
        Ok(true)
    }

    /// Makes the descriptor readable, if the queue is armed.
    pub fn wake(&self) {
        if let Some(interrupt) = &self.interrupt {
            interrupt.alarm.ring_in(Duration::ZERO);
        }
    }

    /// Consumes the interrupts that have come.
    pub fn acknowledge(&mut self) {
        if let Some(interrupt) = &self.interrupt {
            interrupt.alarm.listen(false);
        }
        self.count_interrupts();
    }

    /// The descriptor that interrupts make readable.
    pub fn interrupt_fd(&self) -> Option<BorrowedFd<'_>> {
        self.interrupt.as_ref().map(AsFd::as_fd)
    }

    fn count_interrupts(&mut self) {
        if let Some(Interrupt { channel, .. }) = &self.interrupt {
            self.rings.interrupts = self.rings.interrupts.wrapping_add(channel.take_events());
        }
    }

    /// Whether the queue or its port is stopped, or the card has gone.
    fn is_halted(&self) -> bool {
        self.signal.load() & !Signal::CHECK != 0
    }

    fn is_faulty(&self) -> bool {
        self.engine.inbox().fault.is_some() || self.rings.cq.is_broken()
    }

    #[inline(always)]
    fn needs_attention(&self) -> bool {
        self.signal.load() != 0 || self.engine.inbox().fault.is_some()
    }

    /// Mends what it can, and says whether the queue can receive.
    #[cold]
    fn attend(&mut self) -> bool {
        if self.is_halted() {
            return false;
        }
        if self.signal.load() != 0 && self.signal.clear(Signal::CHECK) && self.rings.cq.is_broken()
        {
            self.engine.parts().0.fault = Some(Fault::Nonsense("the completion queue overran"));
        }
        let Some(fault) = self.engine.inbox().fault else {
            return true;
        };
        if !self.backoff.is_due() {
            return false;
        }
        let outcome = self.quiesce().and_then(|()| self.resume());
        let Inbox {
            counters, reporter, ..
        } = self.engine.parts().0;
        self.backoff
            .record(&outcome, fault, &counters.recoveries, reporter)
    }

    /// Takes the buffers from the card, and empties the completion ring.
    fn quiesce(&mut self) -> Result<()> {
        if !self.rings.live {
            return Ok(());
        }
        self.rings.wq.reset()?;
        self.rings.live = false;
        let (inbox, posted) = self.engine.parts();
        let counters = &inbox.counters;
        let drained = inbox.reader.drain(|completion| match completion.failure {
            None if posted.is_frame(completion) => counters.discarded.add(1),
            Some(failure) if failure.is_too_long() => counters.oversize.add(1),
            Some(failure) if !failure.is_flush() => counters.errors.add(1),
            _ => {}
        });
        inbox.fault = drained.err().or(inbox.fault);
        gauge::publish(&inbox.counters, inbox.reader.cursor.index(), 0);
        Ok(())
    }

    /// Gives the buffers at hand to the card again, in new rings if the old cannot be believed.
    fn resume(&mut self) -> Result<()> {
        if self.rings.cq.is_broken()
            || matches!(self.engine.inbox().fault, Some(Fault::Nonsense(_)))
        {
            let rings = Rings::new(&self.device.context, &self.plan, &self.kept)?;
            self.attachment.replace(&rings.wq)?;
            self.count_interrupts();
            self.gauge.watch(&rings.cq);
            // SAFETY: the reader goes with its rings.
            self.engine.parts().0.reader = unsafe { rings.reader(&self.plan) };
            self.rings = rings;
        } else {
            self.rings.wq.ready()?;
            self.rings.live = true;
        }
        let (inbox, posted) = self.engine.parts();
        inbox.fault = None;
        // SAFETY: the queue has just been made ready, from one plan.
        unsafe { posted.restart(self.rings.memory()) };
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        if self.engine.parts().1.fill() {
            return Ok(());
        }
        let action = format_args!(
            "cannot take {} buffers from the pool",
            self.plan.descriptors
        );
        let error = Error::system(action, &io::Error::from_raw_os_error(libc::ENOMEM));
        Err(error.with_remedy("use a larger pool or fewer descriptors"))
    }
}

impl<B: RxBuffers> Drop for Rx<B> {
    fn drop(&mut self) {
        let context = self.device.context.clone();
        if context.is_inherited() {
            // A forked child has neither the rings nor the buffers.
            return;
        }
        let quiet = context.is_removed() || self.quiesce().is_ok() || context.check_removed();
        // SAFETY: it is not used again.
        let engine = unsafe { ManuallyDrop::take(&mut self.engine) };
        if !quiet {
            self.rings
                .wq
                .keep_until_destroyed(Arc::new(Mutex::new(engine)));
        }
    }
}
