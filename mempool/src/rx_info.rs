//! What a card reports about a received frame.

use std::fmt;
use std::hash::{Hash, Hasher};

/// The bits of the status word that drivers fill in. Each group fits a nibble, for table look-ups.
pub mod status {
    /// The innermost transport header; one of the three below, or zero.
    pub const L4: u32 = 0x3;
    /// A value of `L4`.
    pub const TCP: u32 = 1;
    /// A value of `L4`.
    pub const UDP: u32 = 2;
    /// A value of `L4`.
    pub const FRAGMENT: u32 = 3;
    /// The innermost network header is IPv6.
    pub const IPV6: u32 = 1 << 2;
    /// The innermost network header is IPv4.
    pub const IPV4: u32 = 1 << 3;
    /// A tag was removed, and is in the word's upper half.
    pub const VLAN_STRIPPED: u32 = 1 << 4;
    /// The network header's checksum is right.
    pub const L3_GOOD: u32 = 1 << 5;
    /// The transport checksum is right.
    pub const L4_GOOD: u32 = 1 << 6;
    /// The hash is meaningful.
    pub const HASH: u32 = 1 << 7;
    /// The card parsed a tunnel.
    pub const TUNNEL: u32 = 1 << 8;
    /// With `TUNNEL`: the outer header is IPv6.
    pub const OUTER_IPV6: u32 = 1 << 9;
    /// The card merged TCP segments, whose count is the top byte of the mark's word.
    pub const MERGED: u32 = 1 << 10;
    /// The metadata is meaningful.
    pub const METADATA: u32 = 1 << 11;
    /// The mark is meaningful.
    pub const MARK: u32 = 1 << 12;
    /// The timestamp is meaningful.
    pub const TIMESTAMP: u32 = 1 << 13;
    /// The queue does not report checksums, so the two `GOOD` bits mean nothing.
    pub const UNCHECKED: u32 = 1 << 14;
    /// The queue is shared, and the top byte of the mark's word is the member. Never with `MERGED`.
    pub const SHARED: u32 = 1 << 15;
    /// Where the VLAN tag starts.
    pub const VLAN_SHIFT: u32 = 16;
}

/// A network protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum L3 {
    /// IPv4, with or without options.
    Ipv4,
    /// IPv6, with or without extension headers.
    Ipv6,
}

/// What follows the network header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum L4 {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// A fragment of any protocol.
    Fragment,
}

/// The card's verdict on a checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Checksum {
    /// The card found no such header, or the port does not report checksums.
    Unknown,
    /// It is right.
    Good,
    /// The card found the header and did not vouch for it.
    Bad,
}

/// What the card said of a frame.
///
/// A checksum's verdict is about the header that [`l3`](Self::l3) or [`l4`](Self::l4) names, and
/// says nothing of what that header carries. These are the inner headers only where
/// [`tunnel_l3`](Self::tunnel_l3) is some, and the outer checksums are then right.
#[derive(Clone, Copy, Default)]
pub struct RxInfo {
    /// Says which of the other words mean anything.
    pub(crate) status: u32,
    pub(crate) hash: u32,
    pub(crate) mark: u32,
    pub(crate) metadata: u32,
    pub(crate) timestamp: u64,
}

impl RxInfo {
    /// The RSS hash, if the card hashed the frame and the port reports hashes.
    #[inline]
    pub fn rss_hash(&self) -> Option<u32> {
        self.has(status::HASH).then_some(self.hash)
    }

    /// The tag control field of the VLAN tag that the card removed.
    #[inline]
    pub fn stripped_vlan(&self) -> Option<u16> {
        self.has(status::VLAN_STRIPPED)
            .then_some((self.status >> status::VLAN_SHIFT) as u16)
    }

    /// The mark of the flow rule that matched.
    #[inline]
    pub fn mark(&self) -> Option<u32> {
        self.has(status::MARK).then_some(self.mark & 0xff_ffff)
    }

    /// The metadata that flow rules set, if the port reports it and it is not zero.
    #[inline]
    pub fn metadata(&self) -> Option<u32> {
        self.has(status::METADATA).then_some(self.metadata)
    }

    /// How many TCP segments the card merged into this frame, if it was more than one.
    #[inline]
    pub fn merged_segments(&self) -> Option<u8> {
        self.has(status::MERGED).then_some((self.mark >> 24) as u8)
    }

    /// Which port's frame it is, if the queue is shared: 0 for the first, then as they joined.
    #[inline]
    pub fn member(&self) -> Option<u8> {
        self.has(status::SHARED).then_some((self.mark >> 24) as u8)
    }

    /// The card's clock as the frame arrived, in its own ticks.
    #[inline]
    pub fn timestamp(&self) -> Option<u64> {
        self.has(status::TIMESTAMP).then_some(self.timestamp)
    }

    /// The network protocol.
    #[inline]
    pub fn l3(&self) -> Option<L3> {
        match self.status & (status::IPV4 | status::IPV6) {
            status::IPV4 => Some(L3::Ipv4),
            status::IPV6 => Some(L3::Ipv6),
            _ => None,
        }
    }

    /// The transport protocol.
    #[inline]
    pub fn l4(&self) -> Option<L4> {
        match self.status & status::L4 {
            status::TCP => Some(L4::Tcp),
            status::UDP => Some(L4::Udp),
            status::FRAGMENT => Some(L4::Fragment),
            _ => None,
        }
    }

    /// The outer network protocol, if the card parsed a tunnel.
    #[inline]
    pub fn tunnel_l3(&self) -> Option<L3> {
        self.has(status::TUNNEL)
            .then_some(if self.has(status::OUTER_IPV6) {
                L3::Ipv6
            } else {
                L3::Ipv4
            })
    }

    /// The verdict on the IP header. IPv6 has no checksum, and is good if well formed.
    #[inline]
    pub fn l3_checksum(&self) -> Checksum {
        self.verdict(self.l3().is_some(), status::L3_GOOD)
    }

    /// The verdict on the TCP or UDP checksum. UDP over IPv4 may go without one, and is then good.
    #[inline]
    pub fn l4_checksum(&self) -> Checksum {
        self.verdict(
            matches!(self.l4(), Some(L4::Tcp | L4::Udp)),
            status::L4_GOOD,
        )
    }

    #[inline]
    fn verdict(&self, present: bool, good: u32) -> Checksum {
        match (present && !self.has(status::UNCHECKED), self.has(good)) {
            (false, _) => Checksum::Unknown,
            (true, true) => Checksum::Good,
            (true, false) => Checksum::Bad,
        }
    }

    #[inline]
    fn has(&self, bit: u32) -> bool {
        self.status & bit != 0
    }

    /// The words, less what means nothing.
    fn meaning(&self) -> impl Eq + Hash + use<> {
        let values = (
            self.rss_hash(),
            self.mark(),
            self.metadata(),
            self.timestamp(),
            self.merged_segments(),
            self.member(),
        );
        (self.status as u16, self.stripped_vlan(), values)
    }
}

impl PartialEq for RxInfo {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Eq for RxInfo {}

impl Hash for RxInfo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meaning().hash(state);
    }
}

impl fmt::Debug for RxInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RxInfo")
            .field("l3", &(self.l3(), self.l3_checksum()))
            .field("l4", &(self.l4(), self.l4_checksum()))
            .field("tunnel_l3", &self.tunnel_l3())
            .field("rss_hash", &self.rss_hash())
            .field("stripped_vlan", &self.stripped_vlan())
            .field("mark", &self.mark())
            .field("metadata", &self.metadata())
            .field("timestamp", &self.timestamp())
            .field("merged_segments", &self.merged_segments())
            .field("member", &self.member())
            .finish()
    }
}
