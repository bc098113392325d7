//! What DPDK's table of queues points to, and how a control call takes it from a polling thread.
//!
//! DPDK turns new bursts away before it stops a port, but waits for none under way, and
//! applications do stop ports and queues that are being polled. So a burst marks its slot busy and
//! then checks that it is open, while a control call closes the slot and then waits until it is not
//! busy. The control call pays for the barriers of both, so a burst has only two plain stores.
//!
//! A secondary process does the same with the slot's first words, and marks it with its own number.

use std::any::{Any, TypeId};
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pollux_ethdev::{Error, ErrorKind, Result};
use pollux_pmd::adapter::{Direction, Export, Gauge, Queue};

use crate::boundary::lock;
use crate::mbuf::Portable;
use crate::processes::{self, Directory, PRIMARY, Secondary};

/// A burst that takes longer has been interrupted, perhaps by the signal handler that now waits.
const LONGEST_BURST: Duration = Duration::from_secs(10);

/// A queue that other threads can watch, and other processes can run.
pub trait Watched: Send + 'static {
    /// All that another process needs of it.
    type Loan: Copy;
    const SENDS: bool;

    fn gauge(&self) -> Arc<Gauge>;
    fn loan(&self) -> Option<Self::Loan>;
    fn mend(&mut self);
    fn abandon(self);
}

impl<D: Direction<Buffers: Portable>> Watched for Queue<D> {
    type Loan = (Export<D>, <D::Buffers as Portable>::Settings);
    const SENDS: bool = D::Buffers::SENDS;

    fn gauge(&self) -> Arc<Gauge> {
        self.gauge()
    }

    fn loan(&self) -> Option<Self::Loan> {
        self.export()
            .map(|(export, buffers)| (export, buffers.settings()))
    }

    fn mend(&mut self) {
        self.mend();
    }

    fn abandon(self) {
        self.abandon();
    }
}

/// Holds a queue while its port is started. Only the primary may touch `queue` and the locks.
#[repr(C, align(128))]
pub struct QueueSlot<Q: Watched> {
    /// True only with a queue.
    open: AtomicBool,
    /// The process that is in a burst, or zero.
    busy: AtomicU32,
    /// Counts the control calls, each of which may have changed the loan.
    version: AtomicU32,
    queue: UnsafeCell<Option<Q>>,
    gauge: Apart<Mutex<Option<Arc<Gauge>>>>,
    control: Mutex<()>,
    loan: UnsafeCell<Option<Q::Loan>>,
    /// Whether its queue was given up, and awaits a successor.
    is_abandoned: AtomicBool,
    tunnel: Apart<AtomicU32>,
    /// Its port's id, and its index.
    pub place: (u16, u16),
}

/// In cache lines of its own, so that a monitoring thread takes none from the polling one.
#[repr(align(128))]
struct Apart<T>(T);

// SAFETY: `poll` and `control` exclude each other, and DPDK gives a queue to one poller at a time.
unsafe impl<Q: Watched> Sync for QueueSlot<Q> {}

impl<Q: Watched> QueueSlot<Q> {
    /// The slot of a port's queue. It is never freed, since a thread that has just read DPDK's
    /// table may come to it at any later time.
    pub fn of(port: u16, index: u16) -> Result<&'static Self> {
        Self::named([port, 0, index], (port, index))
    }

    /// As `of`. A shared queue's name is its domain, its group (which is not 0) and its number there.
    pub fn named(name: [u16; 3], place: (u16, u16)) -> Result<&'static Self> {
        type Slots = BTreeMap<(TypeId, [u16; 3]), &'static (dyn Any + Sync)>;
        static SLOTS: Mutex<Slots> = Mutex::new(BTreeMap::new());

        let (mut slots, key) = (lock(&SLOTS), (TypeId::of::<Q>(), name));
        if let Some(&slot) = slots.get(&key) {
            return Ok((slot as &dyn Any)
                .downcast_ref()
                .expect("the key has the type"));
        }
        let slot = processes::leak(Self {
            open: AtomicBool::new(false),
            busy: AtomicU32::new(0),
            version: AtomicU32::new(0),
            queue: UnsafeCell::new(None),
            gauge: Apart(Mutex::new(None)),
            control: Mutex::new(()),
            loan: UnsafeCell::new(None),
            is_abandoned: AtomicBool::new(false),
            tunnel: Apart(AtomicU32::new(0)),
            place,
        })?;
        slots.insert(key, slot);
        Ok(slot)
    }

    /// Lets secondary processes find it as a port's queue.
    pub fn list_as(&'static self, port: u16, index: u16) -> Result<()> {
        if let Some(directory) = Directory::get() {
            let address = std::ptr::from_ref(self).cast_mut().cast();
            directory.slots(port)?[usize::from(Q::SENDS)][usize::from(index)]
                .store(address, Ordering::Release);
        }
        Ok(())
    }

    /// The packet type of the tunnel that flow rules send to a receive queue.
    pub fn tunnel(&self) -> &AtomicU32 {
        &self.tunnel.0
    }

    /// Gives `call` the version, for a burst of this process, unless the slot is closed. `control` waits
    /// for it to return.
    #[inline(always)]
    pub fn enter<T>(&self, process: u32, call: impl FnOnce(u32) -> T) -> Option<T> {
        self.busy.store(process, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let mut result = None;
        if self.open.load(Ordering::Acquire) {
            result = Some(call(self.version.load(Ordering::Relaxed)));
        }
        self.busy.store(0, Ordering::Release);
        result
    }

    /// For a secondary: the version and the loan of an open slot. It leaves alone the mark of a poller that
    /// has died, for the primary to find.
    pub fn borrow(&self, process: u32) -> Option<(u32, Option<Q::Loan>)> {
        // SAFETY: only `control` writes it, which now waits for us.
        let copy = |version| (version, unsafe { *self.loan.get() });
        (self.busy.load(Ordering::Acquire) == 0).then(|| self.enter(process, copy))?
    }

    /// Whether a secondary has died in a burst on its queue.
    pub fn is_torn(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
            || Secondary::has_ended(self.busy.load(Ordering::Acquire))
    }

    /// Runs `call`, which must not panic, unless the port is stopped or a control call has the queue.
    ///
    /// # Safety
    ///
    /// No other thread is in this function on this slot.
    #[inline(always)]
    pub unsafe fn poll<T>(&self, call: impl FnOnce(&mut Q) -> T) -> Option<T> {
        self.enter(
            PRIMARY,
            // SAFETY: an open slot has a queue, and `control` now waits for us.
            #[inline(always)]
            |_| call(unsafe { (*self.queue.get()).as_mut().unwrap_unchecked() }),
        )
    }

    /// As `poll`, but waits for a control call to end instead of being turned away by it.
    ///
    /// # Safety
    ///
    /// As for `poll`.
    pub unsafe fn poll_in_turn<T>(&self, call: impl FnOnce(&mut Q) -> T) -> Option<T> {
        let _turn = lock(&self.control);
        // SAFETY: this thread is the queue's one poller.
        unsafe { self.poll(call) }
    }

    /// Runs `call` once no burst is under way, and turns bursts away meanwhile.
    pub fn control<T>(&self, call: impl FnOnce(&mut Option<Q>) -> T) -> Result<T> {
        let _alone = lock(&self.control);
        if self.open.swap(false, Ordering::SeqCst) {
            self.await_last_burst()
                .inspect_err(|_| self.open.store(true, Ordering::Release))?;
        }
        // SAFETY: the slot is closed, no burst is left in it, and we hold the lock.
        let queue = unsafe { &mut *self.queue.get() };
        if Secondary::has_ended(self.busy.load(Ordering::Acquire)) {
            self.is_abandoned
                .store(queue.take().map(Q::abandon).is_some(), Ordering::Relaxed);
            self.busy.store(0, Ordering::Release);
        }
        let result = call(queue);
        self.is_abandoned
            .fetch_and(queue.is_none(), Ordering::Relaxed);
        // SAFETY: as for the queue.
        unsafe { *self.loan.get() = queue.as_ref().and_then(Q::loan) };
        self.version.fetch_add(1, Ordering::Relaxed);
        *lock(&self.gauge.0) = queue.as_ref().map(Q::gauge);
        self.open.store(queue.is_some(), Ordering::Release);
        Ok(result)
    }

    /// The queue's size and how much of it is in use, on any thread.
    pub fn gauge(&self) -> Option<[usize; 2]> {
        lock(&self.gauge.0)
            .as_deref()
            .map(|it| [it.descriptors(), it.used()])
    }

    fn await_last_burst(&self) -> Result<()> {
        fence_all_threads();
        let start = Instant::now();
        while let process @ 1.. = self.busy.load(Ordering::Acquire)
            && !Secondary::has_ended(process)
        {
            if start.elapsed() > LONGEST_BURST {
                let message = "a burst on the queue does not end; stop polling it, and try again";
                return Err(Error::new(ErrorKind::WrongState, message));
            }
            thread::sleep(Duration::from_micros(50));
        }
        Ok(())
    }
}

/// Acts as a full memory barrier on every thread that may poll.
fn fence_all_threads() {
    // SAFETY: the call takes no pointer.
    let done =
        |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
    if Secondary::any()
        || !(done(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
            && done(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    {
        // It misses other processes, or a sandbox forbids it. A store leaves its core in far less than this, whatever follows it.
        thread::sleep(Duration::from_millis(1));
    }
}
