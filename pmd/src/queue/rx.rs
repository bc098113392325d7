//! What only a receive queue has: its place in the port's steering, and interrupts.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use pollux_ethdev::driver::RxCounters;
use pollux_ethdev::{Error, Result, RxConfig};
use pollux_mempool::DmaMemory;

use super::interrupt::Interrupt;
use super::life_cycle::{Direction, Objects, Queue, Wq};
use super::rx_plan::{self, RxPlan};
use crate::datapath::rx::{Outlook, Receiver, Slab};
use crate::datapath::{PoolShape, Reporter, Rows, RxBuffers};
use crate::device::{Device, QueueSetup, RxAttachment};
use crate::hw::{Cq, MemoryRegion, Rq};
use crate::memory::{KeepAlive, Rings};

/// How often a sleeping queue asks for buffers, or tries to recover.
const RETRY: Duration = Duration::from_millis(1);

/// A receive queue that fills buffers of one kind.
pub type Rx<B> = Queue<Receiving<B>>;

/// The direction of an [`Rx`].
pub struct Receiving<B> {
    index: u16,
    plan: RxPlan,
    attachment: Option<RxAttachment>,
    /// What each RQ holds for as long as the card has it.
    kept: Vec<KeepAlive>,
    interrupt: Option<Interrupt>,
    buffers: PhantomData<B>,
}

impl<B: RxBuffers> Direction for Receiving<B> {
    type Datapath = Receiver<B>;

    fn create(&mut self, device: &Device) -> Result<Objects> {
        let cq = Cq::new(&device.context, &self.plan.cq)?;
        let rq = Rq::new(&cq, &self.plan.rq)?;
        self.kept
            .iter()
            .for_each(|it| rq.keep_until_destroyed(it.clone()));
        Ok(Objects { cq, wq: Wq::Rq(rq) })
    }

    fn adopt(
        &mut self,
        device: &Arc<Device>,
        objects: &Objects,
        _: Rings,
        _: &mut Receiver<B>,
    ) -> Result<()> {
        let Wq::Rq(rq) = &objects.wq else {
            unreachable!("`create` makes an RQ");
        };
        match &self.attachment {
            Some(attachment) => attachment.replace(rq)?,
            None => {
                self.attachment = Some(device.attach_rx(self.index, rq, self.plan.largest_mtu)?)
            }
        }
        if let Some(interrupt) = &mut self.interrupt {
            interrupt.channel.take_events();
            interrupt.sequence = 0;
        }
        Ok(())
    }

    fn path(&self, _: &Receiver<B>) -> String {
        self.plan.path()
    }

    fn wake(&self) {
        if let Some(interrupt) = &self.interrupt {
            interrupt.alarm.ring_in(Duration::ZERO);
        }
    }
}

impl<B: RxBuffers> Rx<B> {
    /// Makes the queue and fills its ring.
    ///
    /// # Errors
    /// If the buffers do not suit the settings, are too few, or the card refuses.
    pub fn new(setup: QueueSetup<RxCounters>, buffers: B, config: &RxConfig) -> Result<Self> {
        let (device, index) = (setup.device.clone(), setup.index);
        let name = format!("{} receive queue {index}", device.info.name);
        let mut plan = RxPlan::new(&setup, config, buffers.shape(), &name)
            .map_err(|error| error.about(&name))?;
        let interrupt = setup
            .config
            .interrupts
            .then(|| Interrupt::new(&device.context))
            .transpose()?;
        if let Some(Interrupt { channel, alarm, .. }) = &interrupt {
            plan.cq.channel = Some(channel.clone());
            setup.signal.wake_by(alarm.clone());
        }
        let mut kept = vec![buffers.keep_alive()];
        let slab = plan.rq.striding.map(|striding| {
            let size = plan.rq.entries as usize * striding.buffer_size() as usize;
            let memory = Arc::new(DmaMemory::new(size, setup.numa_node)?);
            let region =
                MemoryRegion::register(&device.context, memory.start().addr().get(), size)?;
            region.keep_until_destroyed(memory.clone());
            let lkey = region.lkey();
            kept.push(Arc::new(region));
            Ok::<_, Error>(Slab {
                memory,
                lkey,
                striding,
            })
        });
        let (slab, descriptors, settings) = (slab.transpose()?, plan.descriptors, plan.settings);
        let direction = Receiving {
            index,
            plan,
            attachment: None,
            kept,
            interrupt,
            buffers: PhantomData,
        };
        Self::create(
            device,
            setup.signal,
            setup.numa_node,
            descriptors,
            direction,
            |site, rings| {
                Receiver::new(
                    site,
                    rings,
                    settings,
                    slab.as_ref(),
                    buffers,
                    setup.counters,
                    Reporter::new(name),
                )
            },
        )
    }

    /// The largest MTU for which such buffers hold the longest frame.
    pub fn fitting_mtu(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> u16 {
        rx_plan::fitting_mtu(setup, shape)
            .try_into()
            .unwrap_or(u16::MAX)
    }

    /// # Errors
    /// As `new` would, if the MTU is over `fitting_mtu`.
    pub fn check_room(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> Result<()> {
        rx_plan::frame_segments(setup, shape).map(drop)
    }

    /// Fills rows from the first, and returns how many.
    #[inline(always)]
    pub fn receive(&mut self, rows: Rows<B::Burst>) -> usize {
        self.burst(
            rows,
            #[inline(always)]
            |receiver, rows| receiver.receive(rows),
        )
    }

    /// Counts the completions that wait.
    pub fn pending(&mut self) -> usize {
        if self.is_halted() || self.is_faulty() {
            0
        } else {
            self.gauge.used()
        }
    }

    /// Asks for an interrupt. Returns false if there is work already, or has been a recovery.
    ///
    /// # Errors
    /// If the port has no interrupts, or the card has gone.
    pub fn arm(&mut self) -> Result<bool> {
        let Some(interrupt) = &self.direction.interrupt else {
            return Err(Error::invalid("the port was configured without interrupts"));
        };
        let (alarm, recovering) = (interrupt.alarm.clone(), self.is_faulty());
        alarm.listen(true);
        self.device.check_present()?;
        let outlook = match self.recover() {
            true if recovering => Outlook::Work,
            true => self.resident.datapath.outlook(),
            // Only a start can bring work, and that rings the alarm.
            false if self.is_halted() => return Ok(true),
            false => Outlook::Retry,
        };
        let sequence = self
            .direction
            .interrupt
            .as_ref()
            .map_or(0, |it| it.sequence);
        match outlook {
            Outlook::Work => return Ok(false),
            // The card interrupts at once for a CQE that has come meanwhile.
            Outlook::Sleep => self.resident.datapath.arm(sequence),
            Outlook::Retry => alarm.ring_in(RETRY),
        }
        Ok(true)
    }

    /// Makes the descriptor readable, if the queue is armed.
    pub fn wake(&self) {
        self.direction.wake();
    }

    /// Consumes the interrupts that have come.
    pub fn acknowledge(&mut self) {
        if let Some(interrupt) = &mut self.direction.interrupt {
            interrupt.alarm.listen(false);
            interrupt.sequence = interrupt
                .sequence
                .wrapping_add(interrupt.channel.take_events());
        }
    }

    /// The descriptor that interrupts make readable.
    pub fn interrupt_fd(&self) -> Option<BorrowedFd<'_>> {
        self.direction.interrupt.as_ref().map(AsFd::as_fd)
    }
}
