//! What DPDK's table of queues points to, and how a control call takes it from a polling thread.
//!
//! DPDK turns new bursts away before it stops a port, but waits for none under way, and
//! applications do stop ports and queues that are being polled. So a burst marks its slot busy and
//! then checks that it is open, while a control call closes the slot and then waits until it is not
//! busy. The control call pays for the barriers of both, so a burst has only two plain stores.

use std::any::{Any, TypeId};
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pollux_ethdev::{Error, ErrorKind, Result};
use pollux_pmd::adapter::{Direction, Gauge, Queue};

use crate::boundary::lock;

/// A burst that takes longer has been interrupted, perhaps by the signal handler that now waits.
const LONGEST_BURST: Duration = Duration::from_secs(10);

/// A queue that other threads can watch.
pub trait Watched: Send + 'static {
    fn gauge(&self) -> Arc<Gauge>;
}

impl<D: Direction> Watched for Queue<D> {
    fn gauge(&self) -> Arc<Gauge> {
        self.gauge()
    }
}

/// Holds a queue while its port is started.
#[repr(C, align(128))]
pub struct QueueSlot<Q: Watched> {
    /// True only with a queue.
    open: AtomicBool,
    busy: AtomicBool,
    queue: UnsafeCell<Option<Q>>,
    gauge: Apart<Mutex<Option<Arc<Gauge>>>>,
    control: Mutex<()>,
}

/// In cache lines of its own, so that a monitoring thread takes none from the polling one.
#[repr(align(128))]
struct Apart<T>(T);

// SAFETY: `poll` and `control` exclude each other, and DPDK gives a queue to one poller at a time.
unsafe impl<Q: Watched> Sync for QueueSlot<Q> {}

impl<Q: Watched> QueueSlot<Q> {
    /// The slot of a port's queue. It is never freed, since a thread that has just read DPDK's
    /// table may come to it at any later time.
    pub fn of(port: u16, index: u16) -> &'static Self {
        type Slots = BTreeMap<(TypeId, u16, u16), &'static (dyn Any + Send + Sync)>;
        static SLOTS: Mutex<Slots> = Mutex::new(BTreeMap::new());

        let empty = || Self {
            open: AtomicBool::new(false),
            busy: AtomicBool::new(false),
            queue: UnsafeCell::new(None),
            gauge: Apart(Mutex::new(None)),
            control: Mutex::new(()),
        };
        let slot = *lock(&SLOTS)
            .entry((TypeId::of::<Q>(), port, index))
            .or_insert_with(|| Box::leak(Box::new(empty())));
        slot.downcast_ref().expect("the key has the type")
    }

    /// Runs `call`, which must not panic, unless the port is stopped or a control call has the queue.
    ///
    /// # Safety
    ///
    /// No other thread is in this function on this slot.
    #[inline(always)]
    pub unsafe fn poll<T>(&self, call: impl FnOnce(&mut Q) -> T) -> Option<T> {
        self.busy.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let mut result = None;
        if self.open.load(Ordering::Acquire) {
            // SAFETY: an open slot has a queue, and `control` now waits for us.
            result = Some(call(unsafe {
                (*self.queue.get()).as_mut().unwrap_unchecked()
            }));
        }
        self.busy.store(false, Ordering::Release);
        result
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
        let result = call(queue);
        *lock(&self.gauge.0) = queue.as_ref().map(Q::gauge);
        self.open.store(queue.is_some(), Ordering::Release);
        Ok(result)
    }

    /// Reads the queue's gauge, on any thread.
    pub fn watch<T>(&self, read: impl FnOnce(&Gauge) -> T) -> Option<T> {
        lock(&self.gauge.0).as_deref().map(read)
    }

    fn await_last_burst(&self) -> Result<()> {
        fence_all_threads();
        let start = Instant::now();
        while self.busy.load(Ordering::Acquire) {
            if start.elapsed() > LONGEST_BURST {
                let message = "a burst on the queue does not end; stop polling it, and try again";
                return Err(Error::new(ErrorKind::WrongState, message));
            }
            thread::sleep(Duration::from_micros(50));
        }
        Ok(())
    }
}

/// Acts as a full memory barrier on every thread of the process.
fn fence_all_threads() {
    // SAFETY: the call takes no pointer.
    let done =
        |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
    if !(done(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
        && done(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    {
        // A sandbox forbids it. A store leaves its core in far less than this, whatever follows it.
        thread::sleep(Duration::from_millis(1));
    }
}
