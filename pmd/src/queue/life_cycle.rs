//! A queue's life in either direction: set-up, stop and start, recovery and the end.
//!
//! As in Linux, a WQ goes from RST to RDY with a doorbell record of zero, and is posted to only
//! afterwards.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use pollux_ethdev::{Error, QueueInfo, Result};

use crate::datapath::{CorruptCq, Datapath, Fault, Quiet, Rows, Watcher};
use crate::device::{Device, Signal};
use crate::hw::{Cq, Rq, Sq};
use crate::lock;
use crate::memory::{CardRing, KeepAlive, Record, Register, Rings, Site};
use crate::prm::{CQ_ARM_REGISTER, WQEBB_SIZE};

/// A queue's own bit of its `Signal`: it has been stopped.
const STOPPED: u32 = 1 << 16;

/// The most bursts between two attempts at recovery.
const LONGEST_WAIT: u32 = 1 << 16;

/// What differs between receiving and sending.
pub trait Direction: Send + 'static {
    /// The burst.
    type Datapath: Datapath;

    /// Makes a CQ and a WQ, in its reset state.
    #[doc(hidden)]
    fn create(&mut self, device: &Device) -> Result<Objects>;
    /// Has the port use new objects, which are ready. On failure the last ones stay in use.
    #[doc(hidden)]
    fn adopt(
        &mut self,
        device: &Arc<Device>,
        objects: &Objects,
        rings: Rings,
        datapath: &mut Self::Datapath,
    ) -> Result<()>;
    /// The name of the burst routine, such as "avx2, compressed".
    #[doc(hidden)]
    fn path(&self, datapath: &Self::Datapath) -> String;
    /// The queue has been started again.
    #[doc(hidden)]
    fn wake(&self) {}
}

/// A queue's objects on the card.
pub struct Objects {
    pub(super) cq: Arc<Cq>,
    pub(super) wq: Wq,
}

pub(super) enum Wq {
    Rq(Arc<Rq>),
    Sq(Arc<Sq>),
}

impl Objects {
    fn ready(&self) -> Result<()> {
        match &self.wq {
            Wq::Rq(rq) => rq.ready(),
            Wq::Sq(sq) => sq.ready(),
        }
    }

    fn reset(&self) -> Result<()> {
        match &self.wq {
            Wq::Rq(rq) => rq.reset(),
            Wq::Sq(sq) => sq.reset(),
        }
    }

    fn keep_until_destroyed(&self, used: KeepAlive) {
        match &self.wq {
            Wq::Rq(rq) => rq.keep_until_destroyed(used),
            Wq::Sq(sq) => sq.keep_until_destroyed(used),
        }
    }

    /// # Safety
    /// The views are not used after the objects are dropped.
    unsafe fn rings(&self) -> Rings {
        let cq = self.cq.ring();
        // SAFETY: `hw` has checked each ring's shape, and that it has its slack. A CQ's record has a
        // second word for arming, and its UAR has the register.
        unsafe {
            let (wq, register, number) = match &self.wq {
                Wq::Rq(rq) => {
                    let (rq, arm) = (rq.ring(), cq.uar.add(CQ_ARM_REGISTER));
                    let ring = CardRing::new(
                        rq.buffer,
                        rq.entries,
                        rq.entry_size,
                        Record::new(rq.doorbell_record),
                    );
                    (ring, Register::new(arm.cast(), false), cq.cqn)
                }
                Wq::Sq(sq) => {
                    let sq = sq.ring();
                    let ring = CardRing::new(
                        sq.buffer,
                        sq.blocks,
                        WQEBB_SIZE as u32,
                        Record::new(sq.doorbell_record),
                    );
                    (ring, Register::new(sq.register, sq.write_combining), sq.qpn)
                }
            };
            Rings {
                cq: CardRing::new(
                    cq.buffer,
                    cq.entries,
                    cq.entry_size,
                    Record::new(cq.doorbell_record),
                ),
                wq,
                arm_record: Record::new(cq.doorbell_record.add(1)),
                register,
                number,
            }
        }
    }
}

/// How full a queue is, for any thread. It stays valid across recoveries, and reads zero once the
/// queue has gone.
pub struct Gauge {
    descriptors: u32,
    /// No burst takes this lock, unless it replaces the rings.
    watcher: Mutex<Option<Watcher>>,
}

impl Gauge {
    /// The ring's size.
    pub fn descriptors(&self) -> usize {
        self.descriptors as usize
    }

    /// The frames that wait to be received, or the buffers that the card has not reported as sent.
    pub fn used(&self) -> usize {
        lock(&self.watcher).as_ref().map_or(0, |count| count())
    }
}

/// A burst with the memory of its state. It is dropped only once the card has let go of its buffers.
#[repr(C)]
pub(super) struct Resident<P: Datapath> {
    pub(super) datapath: P,
    _site: Site,
}

impl<P: Datapath> Drop for Resident<P> {
    fn drop(&mut self) {
        // SAFETY: a queue that the card may still use leaves this to its WQ, to drop when destroyed.
        self.datapath.release(unsafe { Quiet::new() });
    }
}

/// A queue over buffers of one kind. [`RxQueue`](crate::RxQueue) and [`TxQueue`](crate::TxQueue)
/// explain its calls.
#[repr(C)]
pub struct Queue<D: Direction> {
    pub(super) signal: Arc<Signal>,
    pub(super) resident: ManuallyDrop<Resident<D::Datapath>>,
    pub(super) objects: Objects,
    pub(super) direction: D,
    pub(super) device: Arc<Device>,
    pub(super) gauge: Arc<Gauge>,
    /// Whether the WQ may have left its reset state.
    live: bool,
    /// Attempts at recovery are system calls, so bursts pass between them: so many last time, and so
    /// many still. Counting bursts, not time, lets a seeded test repeat exactly.
    backoff: (u32, u32),
}

impl<D: Direction> Queue<D> {
    /// A running queue, whose burst `make` builds on its rings.
    pub(super) fn create(
        device: Arc<Device>,
        signal: Arc<Signal>,
        node: Option<u32>,
        descriptors: u32,
        mut direction: D,
        make: impl FnOnce(&mut Site, Rings) -> Result<D::Datapath>,
    ) -> Result<Self> {
        let objects = direction.create(&device)?;
        // SAFETY: the queue holds the site and the objects for as long as its burst and its watcher
        // use them. What is left to a WQ is only released, which touches no ring.
        let (mut site, rings) = unsafe {
            (
                Site::new(device.context.arena().clone(), node),
                objects.rings(),
            )
        };
        let datapath = make(&mut site, rings)?;
        let mut resident = Resident {
            datapath,
            _site: site,
        };
        Self::acquire(&mut resident.datapath, descriptors)?;
        objects.ready()?;
        direction.adopt(&device, &objects, rings, &mut resident.datapath)?;
        // SAFETY: nothing has been posted.
        resident.datapath.restart(unsafe { Quiet::new() });
        let watcher = Mutex::new(Some(resident.datapath.watcher()));
        Ok(Self {
            signal,
            resident: ManuallyDrop::new(resident),
            objects,
            direction,
            device,
            gauge: Arc::new(Gauge {
                descriptors,
                watcher,
            }),
            live: true,
            backoff: (0, 0),
        })
    }

    /// What other threads may read of the queue.
    pub fn gauge(&self) -> Arc<Gauge> {
        self.gauge.clone()
    }

    /// The ring's size and the burst routine's name.
    pub fn info(&self) -> QueueInfo {
        let path = self.direction.path(&self.resident.datapath);
        QueueInfo::new(
            self.gauge.descriptors,
            path,
            self.signal.load() & STOPPED == 0,
        )
    }

    /// Stops the queue, and gives its buffers back.
    ///
    /// # Errors
    /// If the card has gone, or does not reset the queue.
    pub fn stop(&mut self) -> Result<()> {
        self.device.check_present()?;
        let quiet = self.quiesce()?;
        self.signal.raise(STOPPED);
        self.resident.datapath.release(quiet);
        Ok(())
    }

    /// Undoes `stop`.
    ///
    /// # Errors
    /// If the card has gone or refuses, or the pool cannot fill the ring. The queue stays stopped.
    pub fn start(&mut self) -> Result<()> {
        self.device.check_present()?;
        if self.signal.load() & STOPPED != 0 {
            let quiet = self.quiesce()?;
            // Buffers first, so that undoing a failure needs no command that could fail too.
            Self::acquire(&mut self.resident.datapath, self.gauge.descriptors)
                .and_then(|()| self.resume(quiet))
                .inspect_err(|_| self.resident.datapath.release(quiet))?;
            self.signal.clear(STOPPED);
            self.direction.wake();
        }
        Ok(())
    }

    /// Whether the queue or its port is stopped, or the card has gone.
    pub(super) fn is_halted(&self) -> bool {
        self.signal.load() & !Signal::CHECK != 0
    }

    pub(super) fn is_faulty(&mut self) -> bool {
        self.resident.datapath.fault().is_some() || self.objects.cq.is_broken()
    }

    /// Runs a burst, which returns false if it has found a fault and done nothing. Returns how many
    /// rows it has dealt with.
    #[inline(always)]
    pub(super) fn burst<T: Copy>(
        &mut self,
        mut rows: Rows<T>,
        burst: impl Fn(&mut D::Datapath, &mut Rows<T>) -> bool,
    ) -> usize {
        let offered = rows.left();
        if self.signal.load() == 0 && burst(&mut self.resident.datapath, &mut rows) {
            return offered - rows.left();
        }
        self.burst_after_recovery(rows, burst)
    }

    /// A fault from earlier packets need not cost this burst.
    #[cold]
    fn burst_after_recovery<T: Copy>(
        &mut self,
        mut rows: Rows<T>,
        burst: impl Fn(&mut D::Datapath, &mut Rows<T>) -> bool,
    ) -> usize {
        let offered = rows.left();
        if self.recover() {
            burst(&mut self.resident.datapath, &mut rows);
        }
        offered - rows.left()
    }

    /// Mends what it can, and says whether the queue can run.
    #[cold]
    pub(super) fn recover(&mut self) -> bool {
        let (signal, datapath) = (self.signal.load(), &mut self.resident.datapath);
        if signal & Signal::REMOVED != 0 && std::mem::take(&mut self.live) {
            // SAFETY: the card has gone.
            datapath.release(unsafe { Quiet::new() });
        }
        if signal & !Signal::CHECK != 0 {
            return false;
        }
        if signal != 0 && self.signal.clear(Signal::CHECK) {
            datapath.set_mtu(self.device.mtu());
            if self.objects.cq.is_broken() {
                datapath
                    .fault()
                    .get_or_insert(Fault::Corrupt(CorruptCq::Overrun));
            }
        }
        let Some(fault) = *datapath.fault() else {
            return true;
        };
        let (wait, left) = self.backoff;
        if left > 1 {
            self.backoff.1 -= 1;
            return false;
        }
        let cause = datapath.explain(fault);
        let outcome = self.quiesce().and_then(|quiet| self.resume(quiet));
        let (recoveries, reporter) = self.resident.datapath.voice();
        match &outcome {
            Ok(()) => {
                recoveries.add(1);
                reporter.warn(format_args!("restarted: {cause}"));
            }
            Err(error) => {
                reporter.warn(format_args!("{cause}; will try again to restart: {error}"))
            }
        }
        let wait = if outcome.is_ok() {
            0
        } else {
            (2 * wait).clamp(1, LONGEST_WAIT)
        };
        self.backoff = (wait, wait);
        outcome.is_ok()
    }

    /// Takes the buffers from the card, and empties the CQ.
    fn quiesce(&mut self) -> Result<Quiet> {
        if self.live {
            let fault = *self.resident.datapath.fault();
            self.objects.reset().map_err(|error| match fault {
                Some(Fault::Stopped(cause)) => error.with_syndrome(cause.syndrome.into()),
                _ => error,
            })?;
        }
        // SAFETY: the WQ is in its reset state.
        let quiet = unsafe { Quiet::new() };
        if std::mem::take(&mut self.live) {
            self.resident.datapath.drain(quiet);
        }
        Ok(quiet)
    }

    /// Makes the queue ready, with new rings if the old cannot be believed. A failure posts nothing.
    fn resume(&mut self, quiet: Quiet) -> Result<()> {
        let datapath = &mut self.resident.datapath;
        if self.objects.cq.is_broken() || matches!(datapath.fault(), Some(Fault::Corrupt(_))) {
            let objects = self.direction.create(&self.device)?;
            objects.ready()?;
            // SAFETY: the burst and the watcher turn to these objects as the queue takes them.
            let rings = unsafe { objects.rings() };
            self.direction
                .adopt(&self.device, &objects, rings, datapath)?;
            let mut watcher = lock(&self.gauge.watcher);
            datapath.replace_rings(rings);
            *watcher = Some(datapath.watcher());
            (self.objects, self.live) = (objects, true);
        } else {
            datapath.fault().get_or_insert(Fault::NotReady);
            self.live = true;
            self.objects.ready()?;
        }
        *datapath.fault() = None;
        datapath.restart(quiet);
        Ok(())
    }

    fn acquire(datapath: &mut D::Datapath, descriptors: u32) -> Result<()> {
        if datapath.acquire() {
            return Ok(());
        }
        let action = format_args!("cannot take {descriptors} buffers from the pool");
        let error = Error::system(action, &io::Error::from_raw_os_error(libc::ENOMEM));
        Err(error.with_remedy("use a larger pool or fewer descriptors"))
    }
}

impl<D: Direction> Drop for Queue<D> {
    fn drop(&mut self) {
        let context = self.device.context.clone();
        if context.is_inherited() {
            // A forked child has neither the state nor the buffers.
            return;
        }
        *lock(&self.gauge.watcher) = None;
        let quiet = context.is_removed() || self.quiesce().is_ok() || context.check_removed();
        // SAFETY: the queue is being dropped, so it is not used again.
        let resident = unsafe { ManuallyDrop::take(&mut self.resident) };
        if !quiet {
            self.objects
                .keep_until_destroyed(Arc::new(Mutex::new(resident)));
        }
    }
}
