//! What the port says about itself.

use std::ffi::c_char;

use dpdk_sys::*;
use pollux_ethdev::{Result, RxOffloads};
use pollux_pmd::datapath::MAX_SEGMENTS;

use super::Adapter;
use crate::boundary::copy_text;
use crate::flags::{RSS_TYPES, RX_OFFLOADS, RX_QUEUE_OFFLOADS, TX_OFFLOADS};

/// The entries of DPDK's table of addresses.
pub const ADDRESSES: usize = 128;
/// The Ethernet header, one VLAN tag and the FCS.
const FRAME_OVERHEAD: u32 = 14 + 4 + 4;
/// As DPDK's own driver has it.
const MOST_LRO_BYTES: u32 = 255 * 256;
/// The largest power of two in DPDK's 16-bit count of descriptors.
const MOST_DESCRIPTORS: u32 = 1 << 15;

impl Adapter {
    pub fn describe(&self, out: &mut rte_eth_dev_info) -> Result<()> {
        let limits = self.port.capabilities();
        out.if_index = self.port.info().interface_index;
        (out.min_mtu, out.max_mtu) = (limits.min_mtu, limits.max_mtu);
        out.max_rx_pktlen = u32::from(limits.max_mtu) + FRAME_OVERHEAD;
        out.min_rx_bufsize = 32;
        out.max_mac_addrs = ADDRESSES.min(limits.max_addresses + 1) as u32;
        // SAFETY: it takes no pointer.
        let speed_flag = |&mbps| unsafe { rte_eth_speed_bitflag(mbps, 1) };
        let speeds = limits.speeds_mbps.iter().map(speed_flag);
        out.speed_capa = speeds.fold(0, |all, flag| all | flag);

        out.rx_offload_capa = RX_OFFLOADS.dpdk(limits.rx_offloads)
            | RTE_ETH_RX_OFFLOAD_VLAN_FILTER
            | RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT;
        out.max_lro_pkt_size = MOST_LRO_BYTES;
        out.rx_seg_capa.max_nseg = limits.max_split_parts as u16;
        out.rx_seg_capa.set_multi_pools(1);
        out.rx_seg_capa.set_offset_allowed(1);
        out.rx_queue_offload_capa = out.rx_offload_capa & RX_QUEUE_OFFLOADS;
        out.tx_queue_offload_capa = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
        out.tx_offload_capa = TX_OFFLOADS.dpdk(limits.tx_offloads) | out.tx_queue_offload_capa;
        out.flow_type_rss_offloads = RSS_TYPES.dpdk(limits.rss_types);
        out.hash_key_size = limits.default_rss_key.len() as u8;
        out.reta_size = self.table_size as u16;

        out.max_rx_queues = limits.max_rx_queues.min(RTE_MAX_QUEUES_PER_PORT);
        out.max_tx_queues = limits.max_tx_queues.min(RTE_MAX_QUEUES_PER_PORT);
        out.rx_desc_lim.nb_max = limits.max_rx_descriptors.min(MOST_DESCRIPTORS) as u16;
        out.tx_desc_lim.nb_max = limits.max_tx_descriptors.min(MOST_DESCRIPTORS) as u16;
        out.tx_desc_lim.nb_seg_max = MAX_SEGMENTS as u16;
        out.tx_desc_lim.nb_mtu_seg_max = MAX_SEGMENTS as u16;
        out.dev_capa = RTE_ETH_DEV_CAPA_FLOW_SHARED_OBJECT_KEEP;
        if limits.shared_rx {
            out.dev_capa |= RTE_ETH_DEV_CAPA_RXQ_SHARE;
        }
        self.describe_switch(&mut out.switch_info);
        out.default_rxconf.rx_drop_en = 1;
        out.default_rxportconf = self.preferred_queues();
        out.default_txportconf = self.preferred_queues();
        Ok(())
    }

    /// What DPDK's own mlx5 driver prefers, since applications have sized their pools for it.
    fn preferred_queues(&self) -> rte_eth_dev_portconf {
        let (limits, data) = (self.port.capabilities(), self.data());
        let fast = limits.speeds_mbps.last() >= Some(&100_000);
        let ring_size = match data.nb_rx_queues.max(data.nb_tx_queues) {
            ..=2 => 256,
            _ if fast => 2048,
            _ => 4096,
        };
        rte_eth_dev_portconf {
            burst_size: 64,
            ring_size,
            nb_queues: if fast { 16 } else { 8 },
        }
    }

    /// Returns the room needed if `out` is too short.
    pub fn read_firmware_version(&self, out: &mut [c_char]) -> Result<usize> {
        let version = &self.port.info().firmware;
        copy_text(version, out);
        let needed = version.len() + 1;
        Ok(if out.len() < needed { needed } else { 0 })
    }

    /// Keeps, of the metadata that the application wants with its packets, what it can have.
    pub fn negotiate_metadata(&self, wanted: &mut u64) -> Result<()> {
        let offloads = self.port.capabilities().rx_offloads;
        *wanted &= match offloads.contains(RxOffloads::FLOW_MARK) {
            true => RTE_ETH_RX_METADATA_USER_FLAG | RTE_ETH_RX_METADATA_USER_MARK,
            false => 0,
        };
        Ok(())
    }
}
