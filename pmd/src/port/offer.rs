//! What a port offers to applications, given what its device reports.

use pollux_ethdev::crypto::DECRYPTED_GROUP;
use pollux_ethdev::{Capabilities, Result, RssTypes, RxOffloads, TxOffloads};

use crate::caps::Caps;
use crate::datapath::{MAX_PARTS, MAX_SEGMENTS};
use crate::netdev::Netdev;
use crate::{hw, steering};

/// The key of DPDK's mlx5 driver, so that flows keep their queues when an application moves here.
const DEFAULT_RSS_KEY: [u8; 40] = [
    0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2, 0x83, 0x19, 0xdb, 0x1a, 0x3e, 0x94,
    0x6b, 0x9e, 0x38, 0xd9, 0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7, 0xd9, 0x56, 0x3d, 0x59,
    0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a,
];
const MAX_RSS_TABLE: u32 = 512;
const MAX_TX_QUEUES: u32 = 1024;

pub(super) fn capabilities(caps: &Caps, netdev: &Netdev) -> Result<Capabilities> {
    let interface = netdev.state()?;
    let table = power_of_two_within(caps.max_rss_table.min(MAX_RSS_TABLE));
    let ring = caps.max_ring;
    let mut offer = Capabilities::default();
    offer.max_rx_queues = caps.max_queues.min(table) as u16;
    offer.max_tx_queues = caps.max_queues.min(MAX_TX_QUEUES) as u16;
    offer.max_rx_descriptors = ring;
    offer.max_tx_descriptors = ring;
    offer.max_tx_segments = MAX_SEGMENTS as u16;
    offer.max_tso_bytes = caps.max_tso;
    offer.min_mtu = interface.min_mtu.unwrap_or(68);
    offer.max_mtu = interface.max_mtu.unwrap_or(u16::MAX);
    offer.rx_offloads = rx_offloads(caps);
    offer.tx_offloads = tx_offloads(caps);
    offer.max_split_parts = MAX_PARTS;
    offer.hairpin = caps.log_max_hairpin_bytes > 0;
    offer.xts = caps.engines.xts;
    offer.shared_rx = caps.shared_rx;
    offer.rx_threshold = caps.flows.devx;
    offer.real_time_clock = caps.real_time;
    offer.rss_types = RssTypes::all();
    offer.inner_rss = caps.tunnels && caps.inner_hash;
    offer.symmetric_rss = caps.flows.devx;
    offer.default_rss_key = DEFAULT_RSS_KEY.to_vec();
    offer.max_rss_table = table as usize;
    offer.max_addresses = 256;
    offer.max_groups = 1024;
    offer.max_vlans = 128;
    offer.flow_priorities = steering::PRIORITIES;
    let [received, sent] = caps.flows.tables.each_ref().map(hw::group_limits);
    (offer.max_flow_group, offer.flow_group_priorities) = received.min(sent);
    if caps.engines.ipsec || caps.engines.macsec {
        offer.max_flow_group = DECRYPTED_GROUP;
    }
    offer.max_flow_mark = steering::MAX_MARK;
    offer.rate_limit_kbps = caps.rate_limit_kbps;
    offer.clock_khz = caps.clock_khz;
    offer.speeds_mbps = netdev.speeds()?;
    Ok(offer)
}

fn rx_offloads(caps: &Caps) -> RxOffloads {
    let mut all = RxOffloads::RSS_HASH | RxOffloads::SCATTER | RxOffloads::FLOW_MARK;
    all.set(RxOffloads::CHECKSUM, caps.checksum);
    all.set(RxOffloads::VLAN_STRIP, caps.vlan_strip);
    all.set(RxOffloads::METADATA, caps.flows.of(false).rewrites > 0);
    all.set(RxOffloads::IPSEC, caps.engines.ipsec);
    all.set(RxOffloads::MACSEC, caps.engines.macsec);
    all.set(RxOffloads::LRO, caps.lro);
    all.set(RxOffloads::KEEP_FCS, caps.keep_fcs);
    all.set(RxOffloads::TIMESTAMP, caps.clock_khz.is_some());
    all
}

fn tx_offloads(caps: &Caps) -> TxOffloads {
    let mut all = TxOffloads::VLAN_INSERT | TxOffloads::CHAINS | TxOffloads::METADATA;
    let (tso, by_offsets) = (caps.max_tso > 0, caps.software_parser_checksum);
    let in_tunnels = caps.checksum && (caps.tunnels || by_offsets);
    let described = by_offsets && tso && caps.software_parser_tso;
    all.set(TxOffloads::CHECKSUM, caps.checksum);
    all.set(TxOffloads::TUNNEL_CHECKSUM, in_tunnels);
    all.set(TxOffloads::IPSEC, caps.engines.ipsec);
    all.set(TxOffloads::MACSEC, caps.engines.macsec);
    all.set(TxOffloads::SCHEDULE, caps.schedules);
    all.set(TxOffloads::TSO, tso);
    all.set(TxOffloads::TUNNEL_TSO, tso && caps.tunnels);
    all.set(TxOffloads::DESCRIBED_TUNNELS, described);
    all
}

fn power_of_two_within(limit: u32) -> u32 {
    limit.checked_ilog2().map_or(0, |log| 1 << log)
}
