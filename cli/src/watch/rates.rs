//! Running totals, and the rates between two of them.

use std::fmt;
use std::time::Duration;

use pollux_ethdev::PortStats;

use crate::losses::{CAUSES, sent};

/// A forwarder's totals since it began. Lists keep their order from one sample to the next.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The time since forwarding began.
    pub at: Duration,
    /// Each receive queue's name and packets.
    pub queues: Vec<(String, u64)>,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    /// Each cause of loss, and its count.
    pub drops: Vec<(String, u64)>,
    /// Cycles spent in the polls that moved packets.
    pub busy_cycles: u64,
}

/// Counts per second over one interval.
#[derive(Clone, Debug, Default)]
pub struct Rates {
    /// When the interval ended.
    pub at: Duration,
    pub rx_packets: f64,
    pub tx_packets: f64,
    pub tx_bits: f64,
    pub queues: Vec<f64>,
    pub drops: Vec<f64>,
    pub cycles_per_packet: Option<f64>,
}

impl Sample {
    /// Gathers the statistics of numbered ports.
    pub fn of(at: Duration, ports: &[(usize, PortStats)], busy_cycles: u64) -> Self {
        let stats = || ports.iter().map(|(_, stats)| stats);
        let queues = ports.iter().flat_map(|(port, stats)| {
            let queues = stats.rx_queues.iter().enumerate();
            queues.map(move |(queue, rx)| (format!("port {port} queue {queue}"), rx.packets))
        });
        Self {
            at,
            queues: queues.collect(),
            tx_packets: stats().map(sent).sum(),
            tx_bytes: stats().map(|port| port.tx.bytes).sum(),
            drops: CAUSES
                .iter()
                .map(|cause| (cause.words.into(), cause.total(stats())))
                .collect(),
            busy_cycles,
        }
    }

    pub fn rates_since(&self, earlier: &Self) -> Rates {
        let seconds = self.at.saturating_sub(earlier.at).as_secs_f64().max(1e-9);
        let rate = |now: u64, then: u64| now.saturating_sub(then) as f64 / seconds;
        let rates = |now: &[(String, u64)], then: &[(String, u64)]| -> Vec<f64> {
            let then = then.iter().map(|named| named.1).chain(std::iter::repeat(0));
            now.iter()
                .zip(then)
                .map(|(now, then)| rate(now.1, then))
                .collect()
        };
        let queues = rates(&self.queues, &earlier.queues);
        let (rx_packets, tx_packets) = (
            queues.iter().sum(),
            rate(self.tx_packets, earlier.tx_packets),
        );
        let (packets, cycles) = (
            tx_packets.max(rx_packets),
            rate(self.busy_cycles, earlier.busy_cycles),
        );
        Rates {
            at: self.at,
            rx_packets,
            tx_packets,
            tx_bits: rate(self.tx_bytes, earlier.tx_bytes) * 8.0,
            queues,
            drops: rates(&self.drops, &earlier.drops),
            cycles_per_packet: (packets > 0.0 && cycles > 0.0).then(|| cycles / packets),
        }
    }
}

/// A rate with its unit, as in `14.88 Mpps`.
pub fn scaled(rate: f64, unit: &str) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(scale, _)| rate >= scale) {
        Some((scale, prefix)) => format!("{:.2} {prefix}{unit}", rate / scale),
        None => format!("{:.0} {unit}", rate.abs()),
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rx, tx, lost] = [self.rx_packets, self.tx_packets, self.drops.iter().sum()]
            .map(|rate| scaled(rate, "pps"));
        write!(
            f,
            "rx {rx}, tx {tx} ({}), dropped {lost}",
            scaled(self.tx_bits, "bit/s")
        )?;
        self.cycles_per_packet
            .map_or(Ok(()), |cycles| write!(f, ", {cycles:.1} cycles/packet"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_cover_only_their_interval() {
        let sample = |seconds, packets: u64| Sample {
            at: Duration::from_secs(seconds),
            queues: vec![("a".into(), packets), ("b".into(), packets)],
            tx_packets: packets,
            tx_bytes: packets * 125,
            drops: vec![("full".into(), packets / 1000)],
            busy_cycles: packets * 30,
        };
        assert_eq!(
            sample(3, 5_000_000)
                .rates_since(&sample(1, 1_000_000))
                .to_string(),
            "rx 4.00 Mpps, tx 2.00 Mpps (2.00 Gbit/s), dropped 2.00 kpps, 15.0 cycles/packet"
        );
    }
}
