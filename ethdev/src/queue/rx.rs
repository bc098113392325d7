use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::driver::{Claim, RxCounters, RxDriver};
use crate::{Burst, Error, QueueInfo, Result, RxStats, WakeAddress};

/// A receive queue. It moves to the thread that polls it, and may outlive its port.
///
/// This one sleeps while nothing comes, so its port needs
/// [`interrupts`](crate::PortConfig::interrupts):
///
/// ```
/// use std::time::Duration;
/// use pollux_ethdev::{Burst, Result, RxQueue};
///
/// fn bytes_until_a_quiet_second(rx: &mut RxQueue) -> Result<usize> {
///     let (mut burst, mut bytes) = (Burst::new(32), 0);
///     while rx.receive(&mut burst) > 0 || rx.wait(Duration::from_secs(1))? {
///         bytes += burst.drain().map(|packet| packet.len()).sum::<usize>();
///     }
///     Ok(bytes)
/// }
/// ```
pub struct RxQueue {
    // Dropped before the claim, so that an index is free only once its rings are.
    pub(crate) driver: Box<dyn RxDriver>,
    claim: Claim<RxCounters>,
    /// Those of the ports that have joined it.
    pub(crate) joined: Vec<Claim<RxCounters>>,
    /// Stands in for an interrupt, if there is none and a descriptor is asked for.
    always_readable: OnceLock<EventFd>,
}

impl RxQueue {
    pub(crate) fn new(driver: Box<dyn RxDriver>, claim: Claim<RxCounters>) -> Self {
        Self {
            driver,
            claim,
            joined: Vec::new(),
            always_readable: OnceLock::new(),
        }
    }

    /// Appends the packets that have arrived, as far as `burst` has room, and returns how many.
    #[inline]
    pub fn receive(&mut self, burst: &mut Burst) -> usize {
        self.driver.receive(burst)
    }

    /// Counts the packets that wait, without taking them.
    pub fn pending(&mut self) -> usize {
        self.driver.pending()
    }

    /// Stops receiving. Frames for this queue are dropped until it is started again.
    ///
    /// # Errors
    /// `Removed` once the card has gone. If the card refuses, the queue stays as it was.
    pub fn stop(&mut self) -> Result<()> {
        self.driver.stop()
    }

    /// Undoes [`stop`](Self::stop). A new queue needs no start.
    ///
    /// # Errors
    /// `Exhausted` if the pool cannot fill the ring. Otherwise as [`stop`](Self::stop).
    pub fn start(&mut self) -> Result<()> {
        self.driver.start()
    }

    /// Sleeps until packets may be waiting, or for `timeout`. Returns false if the time ran out or
    /// a signal came. The port needs [`interrupts`](crate::PortConfig::interrupts).
    ///
    /// Meanwhile the queue refills its ring and recovers from faults. If the card is removed, this
    /// fails at once.
    ///
    /// # Errors
    /// `InvalidInput` if the port has no interrupts. `Removed` once the card has gone.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        while self.arm()? {
            let left = timeout.saturating_sub(start.elapsed());
            let milliseconds = left.as_nanos().div_ceil(1_000_000);
            let limit = PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX);
            let descriptor = self.interrupt_fd().ok_or_else(no_interrupts)?;
            match poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], limit) {
                Ok(0) | Err(Errno::EINTR) => return Ok(false),
                Ok(_) => self.acknowledge(),
                Err(errno) => return Err(Error::system("cannot wait for packets", &errno.into())),
            }
            if left.is_zero() {
                return Ok(self.pending() > 0);
            }
        }
        Ok(true)
    }

    /// Has [`interrupt_fd`](Self::interrupt_fd) become readable at the next packet, or when the
    /// queue needs a call of `receive` or `arm` to go on. Returns false if packets may already wait:
    /// receive them instead of sleeping.
    ///
    /// # Errors
    /// `InvalidInput` if the port has no interrupts. `Removed` once the card has gone.
    pub fn arm(&mut self) -> Result<bool> {
        self.interrupt_fd().ok_or_else(no_interrupts)?;
        self.driver.arm()
    }

    /// Consumes an interrupt, so that the descriptor is no longer readable.
    pub fn acknowledge(&mut self) {
        self.driver.acknowledge();
    }

    /// The descriptor to poll after [`arm`](Self::arm), if the port has interrupts.
    pub fn interrupt_fd(&self) -> Option<BorrowedFd<'_>> {
        self.driver.interrupt_fd()
    }

    /// What to watch with an instruction that waits for a write, such as `UMONITOR`. There is nothing
    /// while packets wait, or the queue is stopped or needs a call of `receive`.
    pub fn wake_address(&mut self) -> Option<WakeAddress> {
        self.driver.wake_address()
    }

    /// The queue's index on its port.
    pub fn index(&self) -> u16 {
        self.claim.index()
    }

    /// The ring's size and the burst routine's name.
    pub fn info(&self) -> QueueInfo {
        self.driver.info()
    }

    /// What the queue has done since the port's statistics were last reset.
    pub fn stats(&self) -> RxStats {
        self.claim.counters().read()
    }
}

/// The [`interrupt_fd`](RxQueue::interrupt_fd). A queue with no interrupt must be polled, so it
/// makes a descriptor that is always readable, and panics if the process may open no more.
impl AsFd for RxQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let make = || EventFd::from_value_and_flags(1, EfdFlags::EFD_CLOEXEC).expect("eventfd");
        self.interrupt_fd()
            .unwrap_or_else(|| self.always_readable.get_or_init(make).as_fd())
    }
}

impl AsRawFd for RxQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

pub(super) fn no_interrupts() -> Error {
    Error::invalid("the queue has no interrupt; configure its port with interrupts(true)")
}

impl fmt::Debug for RxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RxQueue")
            .field(&self.index())
            .field(&self.info())
            .finish()
    }
}
