//! A queue's life in either direction: set-up, stop and start, recovery and the end.
//!
//! As in Linux, a WQ goes from RST to RDY with a doorbell record of zero, and is posted to only
//! afterwards.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use pollux_ethdev::driver::QueueDriver;
use pollux_ethdev::{Error, QueueInfo, Result};
use pollux_mempool::driver::SharedRef;

use crate::datapath::{CorruptCq, Datapath, Fault, Local, Quiet, Reporter, Rows, Watcher};
use crate::device::{Device, QueueSetup, Signal, SignalWord};
use crate::hw::Wq;
use crate::lock;
use crate::memory::{Rings, Site};

/// A queue's own bit of its `Signal`: it has been stopped.
const STOPPED: u32 = 1 << 16;

/// The most bursts between two attempts at recovery.
const LONGEST_WAIT: u32 = 1 << 16;

/// What differs between receiving and sending.
#[expect(clippy::missing_errors_doc, reason = "only the life cycle calls these")]
pub trait Direction: Send + 'static {
    /// The adapter for its kind of buffer.
    type Buffers;
    /// What its burst counts.
    type Counters;
    /// Its burst.
    type Datapath: Datapath;

    /// Makes a CQ and a WQ, in its reset state.
    fn create(&mut self, device: &Device) -> Result<Arc<Wq>>;
    /// Makes the burst, with its state in `site`.
    fn datapath(&self, site: &mut Site, local: LocalOf<Self>) -> Result<Self::Datapath>;
    /// Has the port use a new WQ, which is ready. On failure the last one stays in use.
    fn adopt(&mut self, wq: &Arc<Wq>, rings: Rings, datapath: &mut Self::Datapath) -> Result<()>;
    /// The ring's size, and the name of the burst routine.
    fn describe(&self, wq: &Wq) -> (u32, String);
    /// The burst's state and its own half, unless no other process can run it.
    fn halves(datapath: &Self::Datapath) -> Option<(NonNull<u8>, &LocalOf<Self>)>;
    /// Another process's burst on that state.
    ///
    /// # Safety
    /// The state is from `halves`, and is used through one burst at a time.
    unsafe fn join_halves(state: NonNull<u8>, local: LocalOf<Self>) -> Self::Datapath;
    /// The queue has been started again.
    fn wake(&self) {}
}

pub(super) type LocalOf<D> = Local<<D as Direction>::Buffers, <D as Direction>::Counters>;
pub(super) type RowsOf<D> = Rows<<<D as Direction>::Datapath as Datapath>::Burst>;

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
pub(super) struct Resident<P: Datapath>(pub(super) P, Site, Soundness);

#[derive(PartialEq)]
enum Soundness {
    Sound,
    /// A burst stopped half way, so it is not known which buffers are the queue's.
    Torn,
}

impl<P: Datapath> Drop for Resident<P> {
    fn drop(&mut self) {
        // SAFETY: a queue that the card may still use leaves this to its WQ, to drop when destroyed.
        (self.2 == Soundness::Sound).then(|| self.0.release(unsafe { Quiet::new() }));
    }
}

/// A queue over buffers of one kind. [`RxQueue`](crate::RxQueue) and [`TxQueue`](crate::TxQueue)
/// explain its calls.
#[repr(C)]
pub struct Queue<D: Direction> {
    /// The signal's.
    pub(super) word: SharedRef<SignalWord>,
    pub(super) resident: ManuallyDrop<Resident<D::Datapath>>,
    pub(super) signal: Arc<Signal>,
    pub(super) wq: Arc<Wq>,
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
    /// A running queue.
    pub(super) fn create(
        setup: QueueSetup<D::Counters>,
        mut direction: D,
        buffers: D::Buffers,
        name: String,
    ) -> Result<Self> {
        let (device, counters, reporter) = (setup.device, setup.counters, Reporter::new(name));
        let (wq, arena) = (direction.create(&device)?, device.context.arena().clone());
        // SAFETY: the queue holds the site and the WQ for as long as its burst and its watcher use
        // them. What is left to a WQ is only released, which touches no ring.
        let (mut site, rings) =
            unsafe { (Site::new(arena, setup.numa_node), Rings::new(wq.layouts())) };
        let local = Local {
            counters,
            buffers,
            rings,
            reporter,
        };
        let mut resident = Resident(
            direction.datapath(&mut site, local)?,
            site,
            Soundness::Sound,
        );
        let descriptors = direction.describe(&wq).0;
        Self::acquire(&mut resident.0, descriptors)?;
        wq.ready()?;
        direction.adopt(&wq, rings, &mut resident.0)?;
        // SAFETY: nothing has been posted.
        resident.0.restart(unsafe { Quiet::new() });
        let watcher = Mutex::new(Some(resident.0.watcher()));
        Ok(Self {
            word: setup.signal.word.clone(),
            signal: setup.signal,
            resident: ManuallyDrop::new(resident),
            wq,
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

    /// The burst now shows its position elsewhere.
    pub(super) fn renew_watcher(&self) {
        *lock(&self.gauge.watcher) = Some(self.resident.0.watcher());
    }

    /// Whether the queue or its port is stopped, or the card has gone.
    pub(super) fn is_halted(&self) -> bool {
        self.word.load() & !Signal::CHECK != 0
    }

    pub(super) fn is_faulty(&mut self) -> bool {
        self.resident.0.fault().is_some() || self.wq.is_broken()
    }

    /// Fills or sends rows from the first, and returns how many.
    #[inline(always)]
    pub fn burst(&mut self, mut rows: RowsOf<D>) -> usize {
        let offered = rows.left();
        if self.word.load() == 0 && self.resident.0.burst(&mut rows) {
            return offered - rows.left();
        }
        self.burst_after_recovery(rows)
    }

    /// A fault from earlier packets need not cost this burst.
    #[cold]
    fn burst_after_recovery(&mut self, mut rows: RowsOf<D>) -> usize {
        let offered = rows.left();
        _ = self.recover() && self.resident.0.burst(&mut rows);
        offered - rows.left()
    }

    /// Does what a burst in another process cannot: recovery, and following the port's changes.
    pub fn mend(&mut self) {
        self.backoff.1 = 0;
        self.recover();
    }

    /// Ends a queue whose burst died half way. Its buffers are lost, as some may have other owners.
    pub fn abandon(mut self) {
        self.resident.2 = Soundness::Torn;
    }

    /// Mends what it can, and says whether the queue can run.
    #[cold]
    pub(super) fn recover(&mut self) -> bool {
        let (signal, datapath) = (self.word.load(), &mut self.resident.0);
        if signal & Signal::REMOVED != 0 && std::mem::take(&mut self.live) {
            // SAFETY: the card has gone.
            datapath.forsake(unsafe { Quiet::new() });
        }
        if signal & !Signal::CHECK != 0 {
            return false;
        }
        if signal != 0 && self.signal.clear(Signal::CHECK) {
            datapath.set_mtu(self.device.mtu());
            if self.wq.is_broken() {
                let overrun = Fault::Corrupt(CorruptCq::Overrun);
                datapath.fault().get_or_insert(overrun);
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
        let (recoveries, reporter) = self.resident.0.voice();
        let Err(error) = outcome else {
            recoveries.add(1);
            reporter.warn(format_args!("restarted: {cause}"));
            self.backoff = (0, 0);
            return true;
        };
        reporter.warn(format_args!("{cause}; will try again to restart: {error}"));
        let wait = (2 * wait).clamp(1, LONGEST_WAIT);
        self.backoff = (wait, wait);
        false
    }

    /// Takes the buffers from the card, and empties the CQ.
    fn quiesce(&mut self) -> Result<Quiet> {
        if self.live {
            let fault = *self.resident.0.fault();
            self.wq.reset().map_err(|error| match fault {
                Some(Fault::Stopped(cause)) => error.with_syndrome(cause.syndrome.into()),
                _ => error,
            })?;
        }
        // SAFETY: the WQ is in its reset state.
        let quiet = unsafe { Quiet::new() };
        if std::mem::take(&mut self.live) && self.resident.2 == Soundness::Sound {
            self.resident.0.drain(quiet);
        }
        Ok(quiet)
    }

    /// Makes the queue ready, with new rings if the old cannot be believed. A failure posts nothing.
    fn resume(&mut self, quiet: Quiet) -> Result<()> {
        let datapath = &mut self.resident.0;
        if self.wq.is_broken() || matches!(datapath.fault(), Some(Fault::Corrupt(_))) {
            let wq = self.direction.create(&self.device)?;
            wq.ready()?;
            // SAFETY: the burst and the watcher turn to this WQ as the queue takes it.
            let rings = unsafe { Rings::new(wq.layouts()) };
            self.direction.adopt(&wq, rings, datapath)?;
            let mut watcher = lock(&self.gauge.watcher);
            datapath.replace_rings(rings);
            *watcher = Some(datapath.watcher());
            (self.wq, self.live) = (wq, true);
        } else {
            datapath.fault().get_or_insert(Fault::NotReady);
            self.live = true;
            self.wq.ready()?;
        }
        *datapath.fault() = None;
        datapath.restart(quiet);
        Ok(())
    }

    fn acquire(datapath: &mut D::Datapath, descriptors: u32) -> Result<()> {
        if datapath.acquire() {
            return Ok(());
        }
        let action =
            format_args!("cannot take the buffers of {descriptors} descriptors from the pool");
        let error = Error::system(action, &io::Error::from_raw_os_error(libc::ENOMEM));
        Err(error.with_remedy("use a larger pool or fewer descriptors"))
    }
}

impl<D: Direction> QueueDriver for Queue<D> {
    fn stop(&mut self) -> Result<()> {
        self.device.check_present()?;
        let quiet = self.quiesce()?;
        self.signal.raise(STOPPED);
        self.resident.0.release(quiet);
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        self.device.check_present()?;
        if self.word.load() & STOPPED != 0 {
            let quiet = self.quiesce()?;
            // Buffers first, so that undoing a failure needs no command that could fail too.
            Self::acquire(&mut self.resident.0, self.gauge.descriptors)
                .and_then(|()| self.resume(quiet))
                .inspect_err(|_| self.resident.0.release(quiet))?;
            self.signal.clear(STOPPED);
            self.direction.wake();
        }
        Ok(())
    }

    fn info(&self) -> QueueInfo {
        let (descriptors, path) = self.direction.describe(&self.wq);
        QueueInfo::new(descriptors, path, self.word.load() & STOPPED == 0)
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
        // The kernel reports a card as fatal before it has destroyed its queues.
        let quiet = !context.is_removed() && self.quiesce().is_ok();
        // SAFETY: the queue is being dropped, so it is not used again.
        let resident = unsafe { ManuallyDrop::take(&mut self.resident) };
        if !quiet {
            self.wq.keep_until_destroyed(Arc::new(Mutex::new(resident)));
        }
    }
}
