//! The frames lost as the driver and the card count them, by cause.

use pollux_ethdev::PortStats;

pub struct Cause {
    /// The name in JSON.
    pub key: &'static str,
    pub words: &'static str,
    pub count: fn(&PortStats) -> u64,
}

const fn cause(key: &'static str, words: &'static str, count: fn(&PortStats) -> u64) -> Cause {
    Cause { key, words, count }
}

pub const CAUSES: [Cause; 9] = [
    cause("rx_ring_empty", "no buffer in the receive ring", |port| {
        port.dropped.ring_empty
    }),
    cause("rx_port_discards", "card or PCIe link congested", |port| {
        port.dropped.port_discards
    }),
    cause("rx_over_mtu", "longer than the MTU", |port| {
        port.dropped.over_mtu
    }),
    cause("rx_bad_fcs", "damaged on the cable", |port| {
        port.dropped.bad_fcs
    }),
    cause("rx_errors", "receive error", |port| port.rx.errors),
    cause("rx_oversize", "longer than the buffer", |port| {
        port.rx.oversize
    }),
    cause("rx_discarded", "in a queue that was reset", |port| {
        port.rx.discarded
    }),
    cause("tx_rejected", "impossible to send", |port| port.tx.rejected),
    cause("tx_failed", "send error", |port| port.tx.failed),
];

/// The packets that were accepted for sending, less those that then failed.
pub fn sent(port: &PortStats) -> u64 {
    port.tx.packets.saturating_sub(port.tx.failed)
}

impl Cause {
    pub fn total<'a>(&self, ports: impl IntoIterator<Item = &'a PortStats>) -> u64 {
        ports.into_iter().map(self.count).sum()
    }
}
