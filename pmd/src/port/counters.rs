//! The card's own counters, as counts since the port was opened or they were reset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollux_ethdev::{CardDrops, sysfs};

use crate::hw::Backend;
use crate::netdev::{Netdev, RdmaDevice};

const OUT_OF_BUFFER: &str = "rx_out_of_buffer";

/// Those of the interface's counters that cover the whole function or port, or that DPDK's mlx5
/// driver shows, by ethtool's names.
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
    "rx_prio0_buf_discard", "rx_prio1_buf_discard", "rx_prio2_buf_discard",
    "rx_prio3_buf_discard", "rx_prio4_buf_discard", "rx_prio5_buf_discard",
    "rx_prio6_buf_discard", "rx_prio7_buf_discard",
    "rx_prio0_cong_discard", "rx_prio1_cong_discard", "rx_prio2_cong_discard",
    "rx_prio3_cong_discard", "rx_prio4_cong_discard", "rx_prio5_cong_discard",
    "rx_prio6_cong_discard", "rx_prio7_cong_discard",
    "rx_pci_signal_integrity", "tx_pci_signal_integrity", "outbound_pci_buffer_overflow",
    "outbound_pci_stalled_rd", "outbound_pci_stalled_rd_events",
    "outbound_pci_stalled_wr", "outbound_pci_stalled_wr_events",
    "rx_wqe_err", "dev_out_of_buffer", "dev_internal_queue_oob",
];
/// These are shares of the last second, and so are shown as they were last read.
const PERCENTAGES: [&str; 2] = ["outbound_pci_stalled_rd", "outbound_pci_stalled_wr"];

/// Where to read the count of frames that found no buffer. The interface has a counter of this name
/// too, but only for the kernel's own queues.
#[derive(Debug)]
pub(super) enum OutOfBuffer {
    /// A DevX port has a counter of its own. The others are shared by every program on the card.
    Own(Arc<Backend>),
    File(PathBuf),
    /// A network namespace that only shares the verbs device has none of its counters in sysfs.
    Netlink(RdmaDevice, u8),
}

impl OutOfBuffer {
    /// `directory` is that of the verbs device in sysfs.
    pub fn find(
        backend: &Arc<Backend>,
        directory: &Path,
        device: Option<RdmaDevice>,
        port: u8,
    ) -> Option<Self> {
        if backend.counts_missed_frames() {
            return Some(Self::Own(backend.clone()));
        }
        // Only in switchdev mode has the device its own. Then an uplink's always reads zero.
        let files = [directory.into(), directory.join(format!("ports/{port}"))]
            .map(|owner: PathBuf| Self::File(owner.join("hw_counters/out_of_buffer")));
        let netlink = device.map(|device| Self::Netlink(device, port));
        let mut sources = files.into_iter().chain(netlink);
        sources.find(|source| source.read().is_some())
    }

    fn read(&self) -> Option<u64> {
        match self {
            Self::Own(backend) => backend.out_of_buffer(),
            Self::File(path) => sysfs::read(path)?.parse().ok(),
            Self::Netlink(device, port) => device.counter(*port, "out_of_buffer"),
        }
    }
}

#[derive(Debug, Default)]
struct CardCounter {
    last_reading: u64,
    count: u64,
}

/// A reading that fails leaves the counts as they were.
#[derive(Debug)]
pub(super) struct CardCounters {
    netdev: Netdev,
    out_of_buffer: Option<OutOfBuffer>,
    by_name: BTreeMap<&'static str, CardCounter>,
}

impl CardCounters {
    /// The counters that can be read now are the port's for good.
    pub fn new(netdev: Netdev, out_of_buffer: Option<OutOfBuffer>) -> Self {
        let mut counters = Self {
            netdev,
            out_of_buffer,
            by_name: BTreeMap::new(),
        };
        if let Some(OutOfBuffer::Own(_)) = counters.out_of_buffer {
            // It is new, so it starts at zero even if it cannot be read just now.
            counters.by_name.entry(OUT_OF_BUFFER).or_default();
        }
        let readings = counters.read_ethtool().into_iter();
        for (name, last_reading) in readings.chain(counters.read_out_of_buffer()) {
            counters.by_name.entry(name).or_default().last_reading = last_reading;
        }
        counters
    }

    pub fn all(&mut self) -> Vec<(String, u64)> {
        self.refresh();
        let shown = |(name, counter): (&&str, &CardCounter)| match PERCENTAGES.contains(name) {
            true => (name.to_string(), counter.last_reading),
            false => (name.to_string(), counter.count),
        };
        self.by_name.iter().map(shown).collect()
    }

    pub fn drops(&mut self) -> CardDrops {
        self.refresh();
        let count = |name| self.count(name);
        let mut drops = CardDrops::default();
        drops.ring_empty = count(OUT_OF_BUFFER);
        drops.port_discards = count("rx_discards_phy");
        drops.over_mtu = count("rx_oversize_pkts_phy");
        drops.bad_fcs = count("rx_crc_errors_phy");
        drops
    }

    pub fn ring_empty(&mut self) -> u64 {
        self.refresh_narrow();
        self.count(OUT_OF_BUFFER)
    }

    pub fn reset(&mut self) {
        self.refresh();
        self.by_name
            .values_mut()
            .for_each(|counter| counter.count = 0);
    }

    /// Follows the one counter of 32 bits, which wraps in half a minute at full rate.
    pub fn refresh_narrow(&mut self) {
        self.advance(self.read_out_of_buffer(), |now, last| {
            now.wrapping_sub(last) & 0xffff_ffff
        });
    }

    fn count(&self, name: &str) -> u64 {
        self.by_name.get(name).map_or(0, |counter| counter.count)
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
            if let Some(counter) = self.by_name.get_mut(name) {
                counter.count += growth(reading, counter.last_reading);
                counter.last_reading = reading;
            }
        }
    }

    fn read_ethtool(&self) -> Vec<(&'static str, u64)> {
        self.netdev.counters(FROM_ETHTOOL).unwrap_or_default()
    }

    fn read_out_of_buffer(&self) -> Option<(&'static str, u64)> {
        Some((OUT_OF_BUFFER, self.out_of_buffer.as_ref()?.read()?))
    }
}
