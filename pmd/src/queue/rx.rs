//! What only a receive queue has: its place in the port's steering, and interrupts.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use pollux_ethdev::driver::{RxControl, RxCounters};
use pollux_ethdev::{Error, Result, RxConfig, WakeAddress};
use pollux_mempool::DmaMemory;

use super::interrupt::Interrupt;
use super::life_cycle::{Direction, LocalOf, Queue};
use super::members::{MemberName, Members};
use super::rx_plan::{self, OVERHEAD, RxPlan};
use crate::datapath::rx::{Outlook, Receiver, Slab, SlabShape};
use crate::datapath::{MAX_LOG_ATTACHED, PoolShape, RxBuffers, SlabMemory};
use crate::device::{Device, QueueSetup, RxAttachment};
use crate::hw::{Cq, MemoryRegion, Wq};
use crate::memory::{KeepAlive, Rings, Site};
use crate::prm::Striding;

/// How often a sleeping queue asks for buffers, or tries to recover.
const RETRY: Duration = Duration::from_millis(1);

/// A receive queue that fills buffers of one kind.
pub type Rx<B> = Queue<Receiving<B>>;

/// The direction of an [`Rx`].
pub struct Receiving<B> {
    plan: RxPlan,
    steered: Steered,
    /// What each RQ holds for as long as the card has it.
    kept: KeepAlive,
    interrupt: Option<Interrupt>,
    buffers: PhantomData<B>,
}

/// Where a queue's frames come from.
enum Steered {
    ByItsPort(RxAttachment),
    ByMembers(Members),
}

impl Steered {
    fn members(&mut self) -> Option<&mut Members> {
        match self {
            Self::ByItsPort(_) => None,
            Self::ByMembers(members) => Some(members),
        }
    }
}

impl<B: RxBuffers> Direction for Receiving<B> {
    type Buffers = B;
    type Counters = RxCounters;
    type Datapath = Receiver<B>;

    fn create(&mut self, device: &Device) -> Result<Arc<Wq>> {
        let channel = self.interrupt.as_ref().map(|it| &it.channel);
        let cq = Cq::for_rq(&device.backend, &self.plan.cq, channel)?;
        let rq = Wq::rq(cq, &self.plan.rq)?;
        rq.keep_until_destroyed(self.kept.clone());
        Ok(rq)
    }

    fn datapath(&self, site: &mut Site, local: LocalOf<Self>) -> Result<Receiver<B>> {
        Receiver::new(site, &self.plan.settings, local)
    }

    fn adopt(&mut self, rq: &Arc<Wq>, _: Rings, _: &mut Receiver<B>) -> Result<()> {
        match &mut self.steered {
            Steered::ByItsPort(attachment) => attachment.steer_to(rq, self.plan.largest_mtu),
            Steered::ByMembers(members) => members.attach(rq, &self.plan),
        }?;
        if let Some(interrupt) = &mut self.interrupt {
            interrupt.channel.take_events();
            interrupt.sequence = 0;
        }
        Ok(())
    }

    fn describe(&self, _: &Wq) -> (u32, String) {
        (self.plan.descriptors, self.plan.path())
    }

    fn halves(receiver: &Receiver<B>) -> Option<(NonNull<u8>, &LocalOf<Self>)> {
        receiver.halves()
    }

    unsafe fn join_halves(state: NonNull<u8>, local: LocalOf<Self>) -> Receiver<B> {
        // SAFETY: the conditions are the same.
        unsafe { Receiver::from_halves(state, local) }
    }

    fn wake(&self) {
        if let Some(interrupt) = &self.interrupt {
            interrupt.alarm.ring_in(Duration::ZERO);
        }
    }
}

/// The large buffers of an MPRQ, in memory that packets can be attached to if there is any.
fn slab(
    setup: &QueueSetup<RxCounters>,
    buffers: &mut impl RxBuffers,
    entries: u32,
    striding: Striding,
) -> Result<(Slab, Arc<MemoryRegion>)> {
    let lending = SlabShape {
        striding,
        spares: 2 * entries,
        headroom: buffers.shape().headroom,
        longest_copy: setup.device.devargs.mprq_max_memcpy_len,
    };
    let size = |shape: SlabShape| (entries + shape.spares) as usize * shape.pitch();
    let lends = lending.longest_copy < u32::from(setup.mtu) + OVERHEAD
        && striding.log_strides <= MAX_LOG_ATTACHED;
    let lent = lends.then(|| buffers.make_slab(entries + lending.spares, lending.pitch()));
    let (memory, shape) = match lent.flatten() {
        Some(memory) => (memory, lending),
        None => {
            let shape = SlabShape::copying(striding);
            let owner = Arc::new(DmaMemory::new(size(shape), setup.numa_node)?);
            let start = owner.start().expose_provenance().get();
            (SlabMemory { start, owner }, shape)
        }
    };
    let region = MemoryRegion::register(&setup.device.context, memory.start, size(shape))?;
    region.keep_until_destroyed(memory.owner.clone());
    let lkey = region.lkey();
    Ok((
        Slab {
            memory,
            lkey,
            shape,
        },
        region.into(),
    ))
}

impl<B: RxBuffers> Rx<B> {
    /// Makes the queue and fills its ring.
    ///
    /// # Errors
    /// If the buffers do not suit the settings, are too few, or the card refuses.
    pub fn new(setup: QueueSetup<RxCounters>, mut buffers: B, config: &RxConfig) -> Result<Self> {
        let (device, index) = (setup.device.clone(), setup.index);
        let name = format!("{} receive queue {index}", device.info.name);
        let plan = RxPlan::new(&setup, config, buffers.shape(), &name);
        let (mut plan, mut interrupt) = (plan.map_err(|error| error.about(&name))?, None);
        if setup.config.interrupts {
            let made = interrupt.insert(Interrupt::new(&device.backend)?);
            setup.signal.wake_by(made.alarm.clone());
        }
        let mut kept = buffers.keep_alive();
        if let Some(striding) = plan.rq.striding {
            let (slab, region) = slab(&setup, &mut buffers, plan.rq.entries, striding)?;
            plan.settings.slab = Some(slab);
            kept = Arc::new((kept, region));
        }
        let steered = if config.shared {
            setup.signal.ignore_stops();
            Steered::ByMembers(Members::new(&setup))
        } else {
            Steered::ByItsPort(RxAttachment::new(device, index))
        };
        let direction = Receiving {
            plan,
            steered,
            kept,
            interrupt,
            buffers: PhantomData,
        };
        let mut queue = Self::create(setup, direction, buffers, name)?;
        queue.list_sources();
        Ok(queue)
    }

    /// The largest MTU for which such buffers hold the longest frame.
    pub fn fitting_mtu(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> u16 {
        rx_plan::fitting_mtu(setup, shape).min(u16::MAX.into()) as u16
    }

    /// # Errors
    /// As `new` would, if the MTU is over `fitting_mtu`.
    pub fn check_room(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> Result<()> {
        rx_plan::frame_segments(setup, shape).map(drop)
    }

    /// Has a shared queue take another port's frames too.
    ///
    /// # Errors
    /// If the queue is not shared, does not suit the port, or the card refuses.
    pub fn join(&mut self, setup: &QueueSetup<RxCounters>) -> Result<()> {
        let members = self.direction.steered.members().ok_or_else(|| {
            Error::invalid("the queue is not shared; make it with RxConfig::shared")
        })?;
        members.join(setup, &self.device, &self.wq, &self.direction.plan)?;
        setup.device.add_signal(&self.signal);
        self.list_sources();
        Ok(())
    }

    /// Takes a stopped port out, and says whether the queue serves others.
    pub fn leave(&mut self, name: MemberName) -> bool {
        self.direction
            .steered
            .members()
            .map(|it| it.leave(name))
            .is_some()
            && self.list_sources()
    }

    /// Starts or stops one port's part in a shared queue.
    ///
    /// # Errors
    /// If the card refuses.
    pub fn set_member_running(&mut self, name: MemberName, running: bool) -> Result<()> {
        self.direction
            .steered
            .members()
            .map_or(Ok(()), |it| it.set_running(name, running))
    }

    /// Tells the burst of a shared queue's members, and says whether there are any.
    fn list_sources(&mut self) -> bool {
        let Some((counters, sources)) =
            self.direction.steered.members().and_then(|it| it.sources())
        else {
            return false;
        };
        self.resident.0.set_sources(counters, sources);
        self.renew_watcher();
        true
    }

    /// What it fills.
    pub fn buffers(&self) -> &B {
        &self.resident.0.local.buffers
    }

    /// Makes the descriptor readable, if the queue is armed.
    pub fn wake(&self) {
        self.direction.wake();
    }
}

impl<B: RxBuffers> RxControl for Rx<B> {
    fn pending(&mut self) -> usize {
        let idle = self.is_halted() || self.is_faulty();
        if idle { 0 } else { self.gauge.used() }
    }

    /// It also returns false after a recovery.
    fn arm(&mut self) -> Result<bool> {
        let Some(interrupt) = &self.direction.interrupt else {
            return Err(Error::invalid("the port was configured without interrupts"));
        };
        let alarm = interrupt.alarm.clone();
        let recovering = self.is_faulty();
        alarm.listen(true);
        self.device.check_present()?;
        let outlook = match self.recover() {
            true if recovering => Outlook::Work,
            true => self.resident.0.outlook(),
            // Only a start can bring work, and that rings the alarm.
            false if self.is_halted() => return Ok(true),
            false => Outlook::Retry,
        };
        // A recovery may have brought a new CQ, which counts from zero.
        let sequence = self
            .direction
            .interrupt
            .as_ref()
            .map_or(0, |it| it.sequence);
        match outlook {
            Outlook::Work => return Ok(false),
            // The card interrupts at once for a CQE that has come meanwhile.
            Outlook::Sleep => self.resident.0.arm(sequence),
            Outlook::Retry => alarm.ring_in(RETRY),
        }
        Ok(true)
    }

    fn acknowledge(&mut self) {
        if let Some(interrupt) = &mut self.direction.interrupt {
            interrupt.alarm.listen(false);
            let events = interrupt.channel.take_events();
            interrupt.sequence = interrupt.sequence.wrapping_add(events);
        }
    }

    fn wake_address(&mut self) -> Option<WakeAddress> {
        let is_sound = self.word.load() == 0 && !self.is_faulty();
        is_sound.then(|| self.resident.0.wake_address())?
    }

    fn interrupt_fd(&self) -> Option<BorrowedFd<'_>> {
        self.direction.interrupt.as_ref().map(AsFd::as_fd)
    }
}
