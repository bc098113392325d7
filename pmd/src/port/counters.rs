//! The card's own counters, as counts since the port was opened or they were reset.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use pollux_ethdev::CardDrops;

use crate::netdev::Netdev;

const OUT_OF_BUFFER: &str = "rx_out_of_buffer";

/// Those of the interface's counters that cover the whole function or port, by ethtool's names.
#[rustfmt::skip]
const FROM_ETHTOOL: &[&str] = &[
    "rx_vport_unicast_packets", "rx_vport_unicast_bytes",
    "rx_vport_multicast_packets", "rx_vport_multicast_bytes",
    "rx_vport_broadcast_packets", "rx_vport_broadcast_bytes",
    "tx_vport_unicast_packets", "tx_vport_unicast_bytes",
    "tx_vport_multicast_packets", "tx_vport_multicast_bytes",
    "tx_vport_broadcast_packets", "tx_vport_broadcast_bytes",
    "rx_packets_phy", "rx_bytes_phy", "tx_packets_phy", "tx_bytes_phy",
    "rx_discards_phy", "tx_discards_phy", "tx_errors_phy",
    "rx_crc_errors_phy", "rx_symbol_err_phy", "rx_in_range_len_errors_phy", "rx_oversize_pkts_phy",
    "rx_pause_ctrl_phy", "tx_pause_ctrl_phy",
];

#[derive(Debug)]
struct Tally {
    last_reading: u64,
    count: u64,
}

/// A reading that fails leaves the counts as they were.
#[derive(Debug)]
pub(super) struct CardCounters {
    netdev: Netdev,
    /// The interface has a counter of this name too, but only for the kernel's own queues.
    out_of_buffer: PathBuf,
    tallies: BTreeMap<&'static str, Tally>,
}

impl CardCounters {
    /// The counters that can be read now are the port's for good.
    pub fn new(netdev: Netdev, out_of_buffer: PathBuf) -> Self {
        let mut counters = Self {
            netdev,
            out_of_buffer,
            tallies: BTreeMap::new(),
        };
        let readings = counters
            .read_ethtool()
            .into_iter()
            .chain(counters.read_out_of_buffer());
        let tally = |(name, last_reading)| {
            (
                name,
                Tally {
                    last_reading,
                    count: 0,
                },
            )
        };
        counters.tallies = readings.map(tally).collect();
        counters
    }

    pub fn all(&mut self) -> Vec<(String, u64)> {
        self.refresh();
        self.tallies
            .iter()
            .map(|(name, tally)| (name.to_string(), tally.count))
            .collect()
    }

    pub fn drops(&mut self) -> CardDrops {
        self.refresh();
        let count = |name| self.tallies.get(name).map_or(0, |tally| tally.count);
        let mut drops = CardDrops::default();
        drops.ring_empty = count(OUT_OF_BUFFER);
        drops.port_discards = count("rx_discards_phy");
        drops.over_mtu = count("rx_oversize_pkts_phy");
        drops.bad_fcs = count("rx_crc_errors_phy");
        drops
    }

    pub fn reset(&mut self) {
        self.refresh();
        self.tallies.values_mut().for_each(|tally| tally.count = 0);
    }

    /// Follows the one counter of 32 bits, which wraps in half a minute at full rate.
    pub fn refresh_narrow(&mut self) {
        self.advance(self.read_out_of_buffer(), |now, last| {
            now.wrapping_sub(last) & 0xffff_ffff
        });
    }

    fn refresh(&mut self) {
        self.refresh_narrow();
        // One that has fallen was cleared by someone else.
        self.advance(self.read_ethtool(), |now, last| {
            now.checked_sub(last).unwrap_or(now)
        });
    }

    fn advance(
        &mut self,
        readings: impl IntoIterator<Item = (&'static str, u64)>,
        growth: fn(u64, u64) -> u64,
    ) {
        for (name, reading) in readings {
            if let Some(tally) = self.tallies.get_mut(name) {
                tally.count += growth(reading, tally.last_reading);
                tally.last_reading = reading;
            }
        }
    }

    fn read_ethtool(&self) -> Vec<(&'static str, u64)> {
        self.netdev.counters(FROM_ETHTOOL).unwrap_or_default()
    }

    fn read_out_of_buffer(&self) -> Option<(&'static str, u64)> {
        let text = fs::read_to_string(&self.out_of_buffer).ok()?;
        Some((OUT_OF_BUFFER, text.trim().parse().ok()?))
    }
}
