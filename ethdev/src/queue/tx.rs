use std::fmt;

use crate::driver::{Claim, TxCounters, TxDriver};
use crate::{Burst, Departure, QueueInfo, Result, TxStats};

/// A transmit queue. It moves to the thread that sends on it, and may outlive its port.
///
/// ```
/// use pollux_ethdev::{Burst, Port, TxQueue};
///
/// /// Returns when the card has sent all of the burst, or the port has stopped or gone.
/// fn flush(port: &Port, tx: &mut TxQueue, burst: &mut Burst) {
///     while port.is_started() && !port.is_removed() && burst.len() + tx.in_flight() > 0 {
///         tx.send(burst);
///         tx.reclaim();
///     }
/// }
/// ```
pub struct TxQueue {
    // Dropped before the claim, so that an index is free only once its rings are.
    driver: Box<dyn TxDriver>,
    claim: Claim<TxCounters>,
}

impl TxQueue {
    pub(crate) fn new(driver: Box<dyn TxDriver>, claim: Claim<TxCounters>) -> Self {
        Self { driver, claim }
    }

    /// Takes packets from the front of `burst`, and returns how many. Those that do not fit in the
    /// ring stay in the burst. One that can never be sent is taken, freed and counted as rejected.
    #[inline]
    pub fn send(&mut self, burst: &mut Burst) -> usize {
        self.driver.send(burst)
    }

    /// As [`send`](Self::send), but the card holds the packets, and all later ones of this queue, until
    /// `time` on its [clock](crate::Port::clock). Those that do not fit stay in the burst.
    ///
    /// A time that has passed counts as [`late`](TxStats::late), and one over 3.9 seconds ahead as
    /// [`too_far`](TxStats::too_far); with `tx_pp`, the limit is eight million of its steps. Neither waits.
    ///
    /// # Errors
    /// `WrongState` if the port lacks the [`SCHEDULE`](crate::TxOffloads::SCHEDULE) offload, or the
    /// queue is a low-latency one. Nothing is then sent.
    pub fn send_at(&mut self, time: u64, burst: &mut Burst) -> Result<usize> {
        self.driver.send_at(time, burst)
    }

    /// Changes or lifts the queue's [rate limit](crate::TxConfig::rate_limit_kbps), while it runs.
    ///
    /// # Errors
    /// `InvalidInput` for a rate out of range. `Unsupported` on a card with no rate limits.
    pub fn set_rate_limit_kbps(&mut self, rate: impl Into<Option<u32>>) -> Result<()> {
        self.driver.set_rate_limit(rate.into())
    }

    /// Sends one frame on a [low-latency](crate::TxConfig::low_latency) queue, with no pool and no
    /// burst, and returns its number for [`departure`](Self::departure).
    ///
    /// The frame is copied into its descriptor. With up to 226 bytes, all of that is written straight
    /// to the card.
    ///
    /// ```
    /// use pollux_ethdev::{Departure, Result, TxQueue};
    ///
    /// fn send_and_time(tx: &mut TxQueue, order: &[u8]) -> Result<Option<u64>> {
    ///     let number = tx.send_now(order)?;
    ///     loop {
    ///         match tx.departure(number) {
    ///             Departure::Pending => std::hint::spin_loop(),
    ///             Departure::At(timestamp) => return Ok(Some(timestamp)),
    ///             Departure::Unknown => return Ok(None),
    ///         }
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    /// `Exhausted` if the ring is full. `InvalidInput` if the frame is under 14 bytes, or over 930 or
    /// what the MTU allows. `WrongState` if the queue is not a low-latency one, or it or its port is
    /// stopped, or it has yet to recover. `Removed` if the card has gone. Nothing is then sent.
    #[inline]
    pub fn send_now(&mut self, frame: &[u8]) -> Result<u64> {
        self.driver.send_now(frame)
    }

    /// The packets that a low-latency queue has posted, by either call, which is the number of the
    /// next. A rejected packet gets no number. On any other queue it is 0.
    pub fn posted(&self) -> u64 {
        self.driver.posted()
    }

    /// When the packet with this number left. That is known for at least as many of the latest
    /// packets as the ring has descriptors.
    #[inline]
    pub fn departure(&self, number: u64) -> Departure {
        self.driver.departure(number)
    }

    /// Frees the buffers that have been sent, and returns how many are no longer in flight.
    ///
    /// Sending does this too, so call it when idle. It asks the card to report the last few
    /// packets as well, which a later call then frees.
    pub fn reclaim(&mut self) -> usize {
        self.driver.reclaim()
    }

    /// The buffers that the queue has accepted, and does not yet know to be sent.
    ///
    /// A packet that was copied into the ring counts too, although its buffers were freed at once.
    pub fn in_flight(&self) -> usize {
        self.driver.in_flight()
    }

    /// Stops sending, and frees the buffers in flight.
    ///
    /// # Errors
    /// `Removed` once the card has gone. If the card refuses, the queue stays as it was.
    pub fn stop(&mut self) -> Result<()> {
        self.driver.stop()
    }

    /// Undoes [`stop`](Self::stop). A new queue needs no start.
    ///
    /// # Errors
    /// As [`stop`](Self::stop).
    pub fn start(&mut self) -> Result<()> {
        self.driver.start()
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
    pub fn stats(&self) -> TxStats {
        self.claim.counters().read()
    }
}

impl fmt::Debug for TxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxQueue")
            .field(&self.index())
            .field(&self.info())
            .finish()
    }
}
