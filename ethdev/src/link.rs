//! The state of the cable, and what happens to a port unasked.

use std::fmt;

/// The state of a port's link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Link {
    /// Whether frames can pass.
    pub up: bool,
    /// The speed in megabits a second, if it is known.
    pub speed_mbps: Option<u32>,
    /// Whether both directions work at once.
    pub full_duplex: bool,
    /// Whether the speed was negotiated.
    pub autonegotiated: bool,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.up, self.speed_mbps) {
            (false, _) => f.pad("down"),
            (true, None) => f.pad("up"),
            (true, Some(mbps)) => f.pad(&format!("up at {} Gb/s", f64::from(mbps) / 1000.0)),
        }
    }
}

/// Link-level flow control. Pause frames can cap the rate with no drop counted anywhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Pause {
    /// Obey the pause frames that arrive.
    pub rx: bool,
    /// Send pause frames when the card is congested.
    pub tx: bool,
    /// Agree both with the far end.
    pub autonegotiate: bool,
}

/// The plug-in module of a port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Module {
    /// The layout of its EEPROM, as ethtool numbers them (`ETH_MODULE_SFF_*`).
    pub standard: u32,
    /// The size of its EEPROM, in bytes.
    pub eeprom_len: u32,
}

/// Something that happened to a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// The link changed to this state.
    Link(Link),
    /// A rule has reached its timeout: see [`Port::aged_flows`](crate::Port::aged_flows).
    FlowsAged,
    /// This receive queue has reached its [threshold](crate::Port::set_rx_threshold).
    RxThreshold(u16),
    /// The card has gone. Every call on its port now fails, and its queues move nothing.
    Removed,
}
