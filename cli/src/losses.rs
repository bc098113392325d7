//! The frames lost, by cause: as the driver and the card count them, and as only the simulator can.

use pollux_ethdev::PortStats;
use pollux_sim::{Counters, Loss};

use crate::ports::Simulation;

/// The simulator's causes that raise a counter of the card, or give an error completion.
const SEEN_BY_DRIVER: [Loss; 7] = [
    Loss::RxOverMtu,
    Loss::RxCongestion,
    Loss::OutOfBuffer,
    Loss::LongerThanBuffer,
    Loss::RxFatalError,
    Loss::TxFatalError,
    Loss::TxFlushed,
];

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

/// The frames that went no further, and that no counter of a real card or of the driver shows.
pub fn unseen_by_driver(simulation: &Simulation) -> impl Iterator<Item = (&'static str, u64)> {
    let ports = simulation.counters();
    let total = |count: &dyn Fn(&Counters) -> u64| ports.iter().map(|port| count(&port.1)).sum();
    let causes = Counters::default().losses().map(|(cause, _)| cause);
    let unseen = causes.filter(|cause| !SEEN_BY_DRIVER.contains(cause));
    let lost = unseen.map(|cause| (cause.name(), total(&|port| port.lost(cause))));
    let all: Vec<_> = lost
        .chain([("to_kernel", total(&|port| port.to_kernel))])
        .collect();
    all.into_iter()
}

/// One line with the counts that are not zero, if there are any.
pub fn listed<'a>(heading: &str, counts: impl Iterator<Item = (&'a str, u64)>) -> Option<String> {
    let items = counts.filter(|&(_, count)| count > 0);
    let items: Vec<_> = items
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    (!items.is_empty()).then(|| format!("{heading}: {}", items.join(", ")))
}
