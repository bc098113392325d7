//! When a packet left.

/// What became of a packet on a [low-latency](crate::TxConfig::low_latency) queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Departure {
    /// The card has not reported it yet.
    Pending,
    /// The card sent it, and reported that at this reading of its clock, which also gives received
    /// packets their timestamps.
    At(u64),
    /// No time will be known: the card failed on it, it is too old, the queue has been restarted
    /// since, or there is no such packet.
    Unknown,
}
