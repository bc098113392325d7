//! DPDK's flags beside ours.

use bitflags::Flags;
use dpdk_sys::*;
use pollux_ethdev::{RssTypes, RxOffloads, TxOffloads};

/// Each of our flags, with the flags of DPDK that ask for it.
pub struct Table<F: 'static>(&'static [(F, u64)]);

impl<F: Flags + Copy> Table<F> {
    pub fn ours(&self, dpdk: u64) -> F {
        let asked = self.0.iter().filter(|(_, theirs)| dpdk & theirs != 0);
        asked.fold(F::empty(), |all, (ours, _)| all.union(*ours))
    }

    pub fn dpdk(&self, ours: F) -> u64 {
        let offered = self.0.iter().filter(|(flag, _)| ours.contains(*flag));
        offered.fold(0, |all, (_, theirs)| all | theirs)
    }
}

pub const RX_OFFLOADS: Table<RxOffloads> = Table(&[
    (RxOffloads::CHECKSUM, RTE_ETH_RX_OFFLOAD_CHECKSUM),
    (RxOffloads::RSS_HASH, RTE_ETH_RX_OFFLOAD_RSS_HASH),
    (RxOffloads::VLAN_STRIP, RTE_ETH_RX_OFFLOAD_VLAN_STRIP),
    (RxOffloads::KEEP_FCS, RTE_ETH_RX_OFFLOAD_KEEP_CRC),
    (RxOffloads::SCATTER, RTE_ETH_RX_OFFLOAD_SCATTER),
    (RxOffloads::TIMESTAMP, RTE_ETH_RX_OFFLOAD_TIMESTAMP),
    (RxOffloads::LRO, RTE_ETH_RX_OFFLOAD_TCP_LRO),
    #[cfg(dpdk_has_crypto)]
    (RxOffloads::IPSEC, RTE_ETH_RX_OFFLOAD_SECURITY),
    #[cfg(dpdk_has_crypto)]
    (RxOffloads::MACSEC, RTE_ETH_RX_OFFLOAD_MACSEC_STRIP),
]);

/// Offloads that alter frames, and so stay with the queue that asks for them.
pub const RX_OWN_OFFLOADS: u64 =
    RTE_ETH_RX_OFFLOAD_VLAN_STRIP | RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT;

/// Offloads that one queue may ask for. The whole port then has those that alter no frame.
pub const RX_QUEUE_OFFLOADS: u64 = RTE_ETH_RX_OFFLOAD_CHECKSUM
    | RTE_ETH_RX_OFFLOAD_RSS_HASH
    | RTE_ETH_RX_OFFLOAD_SCATTER
    | RTE_ETH_RX_OFFLOAD_TIMESTAMP
    | RX_OWN_OFFLOADS;

pub const TX_OFFLOADS: Table<TxOffloads> = Table(&[
    (TxOffloads::CHECKSUM, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM),
    (TxOffloads::CHECKSUM, RTE_ETH_TX_OFFLOAD_TCP_CKSUM),
    (TxOffloads::CHECKSUM, RTE_ETH_TX_OFFLOAD_UDP_CKSUM),
    (
        TxOffloads::TUNNEL_CHECKSUM,
        RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM,
    ),
    (TxOffloads::TSO, RTE_ETH_TX_OFFLOAD_TCP_TSO),
    (
        TxOffloads::TUNNEL_TSO,
        RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO | RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO,
    ),
    (
        TxOffloads::DESCRIBED_TUNNELS.union(TxOffloads::TSO),
        RTE_ETH_TX_OFFLOAD_IP_TNL_TSO | RTE_ETH_TX_OFFLOAD_UDP_TNL_TSO,
    ),
    (
        TxOffloads::DESCRIBED_TUNNELS.union(TxOffloads::TUNNEL_TSO),
        RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO,
    ),
    (TxOffloads::VLAN_INSERT, RTE_ETH_TX_OFFLOAD_VLAN_INSERT),
    (TxOffloads::CHAINS, RTE_ETH_TX_OFFLOAD_MULTI_SEGS),
    (TxOffloads::SCHEDULE, RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP),
    #[cfg(dpdk_has_crypto)]
    (TxOffloads::IPSEC, RTE_ETH_TX_OFFLOAD_SECURITY),
    #[cfg(dpdk_has_crypto)]
    (TxOffloads::MACSEC, RTE_ETH_TX_OFFLOAD_MACSEC_INSERT),
]);

pub const RSS_TYPES: Table<RssTypes> = Table(&[
    (
        RssTypes::IPV4,
        RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_OTHER,
    ),
    (RssTypes::IPV4_TCP, RTE_ETH_RSS_NONFRAG_IPV4_TCP),
    (RssTypes::IPV4_UDP, RTE_ETH_RSS_NONFRAG_IPV4_UDP),
    (
        RssTypes::IPV6,
        RTE_ETH_RSS_IPV6
            | RTE_ETH_RSS_FRAG_IPV6
            | RTE_ETH_RSS_NONFRAG_IPV6_OTHER
            | RTE_ETH_RSS_IPV6_EX,
    ),
    (
        RssTypes::IPV6_TCP,
        RTE_ETH_RSS_NONFRAG_IPV6_TCP | RTE_ETH_RSS_IPV6_TCP_EX,
    ),
    (
        RssTypes::IPV6_UDP,
        RTE_ETH_RSS_NONFRAG_IPV6_UDP | RTE_ETH_RSS_IPV6_UDP_EX,
    ),
    (RssTypes::ESP, RTE_ETH_RSS_ESP),
    (RssTypes::SOURCE_ADDRESS_ONLY, RTE_ETH_RSS_L3_SRC_ONLY),
    (RssTypes::DESTINATION_ADDRESS_ONLY, RTE_ETH_RSS_L3_DST_ONLY),
    (RssTypes::SOURCE_PORT_ONLY, RTE_ETH_RSS_L4_SRC_ONLY),
    (RssTypes::DESTINATION_PORT_ONLY, RTE_ETH_RSS_L4_DST_ONLY),
]);

/// The types that the card can tell.
pub const PACKET_TYPES: &[u32] = &[
    RTE_PTYPE_L2_ETHER,
    RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
    RTE_PTYPE_L4_NONFRAG,
    RTE_PTYPE_L4_FRAG,
    RTE_PTYPE_L4_TCP,
    RTE_PTYPE_L4_UDP,
    RTE_PTYPE_INNER_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_INNER_L3_IPV6_EXT_UNKNOWN,
    RTE_PTYPE_INNER_L4_NONFRAG,
    RTE_PTYPE_INNER_L4_FRAG,
    RTE_PTYPE_INNER_L4_TCP,
    RTE_PTYPE_INNER_L4_UDP,
    // Ends the list, before DPDK 24.03.
    RTE_PTYPE_UNKNOWN,
];
