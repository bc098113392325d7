//! Offloads by DPDK's names and bits, which users type and read, and what each means to a port.

use anyhow::{Result, ensure};
use bitflags::{Flags, bitflags};
use pollux_ethdev::{Capabilities, Rss, RssTypes, RxOffloads, TxOffloads};

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rx: u64 {
        const VLAN_STRIP = 1 << 0;
        const IPV4_CKSUM = 1 << 1;
        const UDP_CKSUM = 1 << 2;
        const TCP_CKSUM = 1 << 3;
        const TCP_LRO = 1 << 4;
        const VLAN_FILTER = 1 << 9;
        const SCATTER = 1 << 13;
        const TIMESTAMP = 1 << 14;
        const KEEP_CRC = 1 << 16;
        const RSS_HASH = 1 << 19;
        const BUFFER_SPLIT = 1 << 20;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Tx: u64 {
        const VLAN_INSERT = 1 << 0;
        const IPV4_CKSUM = 1 << 1;
        const UDP_CKSUM = 1 << 2;
        const TCP_CKSUM = 1 << 3;
        const TCP_TSO = 1 << 5;
        const OUTER_IPV4_CKSUM = 1 << 7;
        const VXLAN_TNL_TSO = 1 << 9;
        const GRE_TNL_TSO = 1 << 10;
        const MULTI_SEGS = 1 << 15;
        const MBUF_FAST_FREE = 1 << 16;
        const SEND_ON_TIMESTAMP = 1 << 21;
    }
}

/// The offloads of one direction.
pub trait Offloads: Flags<Bits = u64> + Copy + FromIterator<Self> {
    const DIRECTION: &str;

    fn is_offered(self, card: &Capabilities) -> bool;

    fn offered(card: &Capabilities) -> Self {
        Self::all()
            .iter()
            .filter(|it| it.is_offered(card))
            .collect()
    }

    /// Each name after a space, and any bits that have none.
    fn names(self) -> String {
        let unnamed = self.difference(Self::all()).bits();
        let names = self.iter_names().map(|(name, _)| format!(" {name}"));
        names
            .chain((unnamed != 0).then(|| format!(" {unnamed:#x}")))
            .collect()
    }

    fn check(self, card: &Capabilities) -> Result<()> {
        let offered = Self::offered(card);
        ensure!(
            offered.contains(self),
            "the port has no {} offload{}; it has{}",
            Self::DIRECTION,
            self.difference(offered).names(),
            offered.names()
        );
        Ok(())
    }
}

impl Rx {
    pub fn checksums() -> Self {
        Self::IPV4_CKSUM | Self::UDP_CKSUM | Self::TCP_CKSUM
    }

    pub fn native(self) -> RxOffloads {
        let meanings = [
            (Self::VLAN_STRIP, RxOffloads::VLAN_STRIP),
            (Self::checksums(), RxOffloads::CHECKSUM),
            (Self::SCATTER, RxOffloads::SCATTER),
            (Self::TIMESTAMP, RxOffloads::TIMESTAMP),
            (Self::TCP_LRO, RxOffloads::LRO),
            (Self::KEEP_CRC, RxOffloads::KEEP_FCS),
            (Self::RSS_HASH, RxOffloads::RSS_HASH),
        ];
        let on = meanings.into_iter().filter(|it| self.intersects(it.0));
        on.map(|it| it.1).collect()
    }
}

impl Offloads for Rx {
    const DIRECTION: &str = "Rx";

    fn is_offered(self, card: &Capabilities) -> bool {
        card.rx_offloads.contains(self.native())
    }
}

impl Tx {
    pub fn checksums() -> Self {
        Self::IPV4_CKSUM | Self::UDP_CKSUM | Self::TCP_CKSUM
    }

    pub fn tunnel_tso() -> Self {
        Self::VXLAN_TNL_TSO | Self::GRE_TNL_TSO
    }

    pub fn native(self) -> TxOffloads {
        let segmenting = TxOffloads::TSO | TxOffloads::CHECKSUM;
        let in_tunnels = TxOffloads::TUNNEL_TSO | TxOffloads::TUNNEL_CHECKSUM;
        let meanings = [
            (Self::VLAN_INSERT, TxOffloads::VLAN_INSERT),
            (Self::checksums(), TxOffloads::CHECKSUM),
            (Self::TCP_TSO, segmenting),
            (Self::OUTER_IPV4_CKSUM, TxOffloads::TUNNEL_CHECKSUM),
            (Self::tunnel_tso(), segmenting | in_tunnels),
            (Self::MULTI_SEGS, TxOffloads::CHAINS),
            (Self::SEND_ON_TIMESTAMP, TxOffloads::SCHEDULE),
        ];
        let on = meanings.into_iter().filter(|it| self.intersects(it.0));
        on.map(|it| it.1).collect()
    }
}

impl Offloads for Tx {
    const DIRECTION: &str = "Tx";

    fn is_offered(self, card: &Capabilities) -> bool {
        card.tx_offloads.contains(self.native())
    }
}

/// The kinds of packet that RSS can hash, as they are shown.
pub const RSS_TYPES: [(&str, RssTypes); 11] = [
    ("ipv4", RssTypes::IPV4),
    ("ipv4-tcp", RssTypes::IPV4_TCP),
    ("ipv4-udp", RssTypes::IPV4_UDP),
    ("ipv6", RssTypes::IPV6),
    ("ipv6-tcp", RssTypes::IPV6_TCP),
    ("ipv6-udp", RssTypes::IPV6_UDP),
    ("esp", RssTypes::ESP),
    ("l3-src-only", RssTypes::SOURCE_ADDRESS_ONLY),
    ("l3-dst-only", RssTypes::DESTINATION_ADDRESS_ONLY),
    ("l4-src-only", RssTypes::SOURCE_PORT_ONLY),
    ("l4-dst-only", RssTypes::DESTINATION_PORT_ONLY),
];

/// The names that may be typed: groups, then single kinds.
pub fn rss_names() -> Vec<(&'static str, RssTypes)> {
    let groups = [
        ("all", Rss::new().types),
        ("default", Rss::new().types),
        ("none", RssTypes::empty()),
        ("ip", RssTypes::IP),
        ("tcp", RssTypes::TCP),
        ("udp", RssTypes::UDP),
        ("ipv4-other", RssTypes::IPV4),
        ("ipv6-other", RssTypes::IPV6),
    ];
    groups.into_iter().chain(RSS_TYPES).collect()
}
