//! What a rule can change in a frame.

use super::{Field, Masked};

/// A field that a rule can rewrite. It is in the outermost headers, once any tunnel is off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderField {
    /// The Ethernet source address.
    MacSource,
    /// The Ethernet destination address.
    MacDestination,
    /// The type after any VLAN tags.
    Ethertype,
    /// The first tag's id.
    VlanId,
    /// The IPv4 source address.
    Ipv4Source,
    /// The IPv4 destination address.
    Ipv4Destination,
    /// IPv4's time to live.
    Ttl,
    /// The IPv6 source address.
    Ipv6Source,
    /// The IPv6 destination address.
    Ipv6Destination,
    /// IPv6's hop limit.
    HopLimit,
    /// The six bits of differentiated services, in either version of IP.
    Dscp,
    /// The TCP source port.
    TcpSource,
    /// The TCP destination port.
    TcpDestination,
    /// TCP's sequence number.
    TcpSequence,
    /// TCP's acknowledgement number.
    TcpAcknowledgement,
    /// TCP's nine flags.
    TcpFlags,
    /// The UDP source port.
    UdpSource,
    /// The UDP destination port.
    UdpDestination,
    /// A word that later groups can match, and that [`RxInfo::metadata`](crate::RxInfo::metadata) reports.
    Metadata,
    /// One of several words that only later groups see. Each is zero at first.
    Tag(u8),
}

impl HeaderField {
    /// Its size in bits.
    pub fn width(self) -> u8 {
        match self {
            Self::Dscp => 6,
            Self::Ttl | Self::HopLimit => 8,
            Self::TcpFlags => 9,
            Self::VlanId => 12,
            Self::Ethertype | Self::TcpSource | Self::TcpDestination => 16,
            Self::UdpSource | Self::UdpDestination => 16,
            Self::Ipv4Source | Self::Ipv4Destination | Self::Metadata | Self::Tag(_) => 32,
            Self::TcpSequence | Self::TcpAcknowledgement => 32,
            Self::MacSource | Self::MacDestination => 48,
            Self::Ipv6Source | Self::Ipv6Destination => 128,
        }
    }

    /// So many of its bits, from the one at `offset` up. The lowest is at 0.
    pub fn bits(self, offset: u8, width: u8) -> Bits {
        Bits {
            field: self,
            offset,
            width,
        }
    }
}

/// A run of a field's bits. A field converts to all of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bits {
    /// The field.
    pub field: HeaderField,
    /// The place of the run's lowest bit.
    pub offset: u8,
    /// How many they are.
    pub width: u8,
}

impl From<HeaderField> for Bits {
    fn from(field: HeaderField) -> Self {
        field.bits(0, field.width())
    }
}

/// A change to a frame. The card keeps checksums right.
///
/// A rule's edits come in this order: a tunnel off, tags off, fields, tags on, a tunnel on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edit {
    /// Leaves the Ethernet frame that a tunnel carries.
    Decap,
    /// Leaves the IP packet that a tunnel carries, behind this Ethernet header of 14 or 18 bytes.
    DecapIp(Vec<u8>),
    /// Takes the first VLAN tag off.
    PopVlan,
    /// Gives these bits this value.
    Set(Bits, u128),
    /// Adds to a TTL, a hop limit, a TCP number, the metadata or a tag. It wraps round.
    Add(HeaderField, i64),
    /// Copies bits to as many others.
    Copy {
        /// Those to read.
        from: Bits,
        /// Those to write.
        to: Bits,
    },
    /// Puts a VLAN tag before any others.
    PushVlan {
        /// 0x8100, or 0x88a8 for 802.1ad.
        ethertype: u16,
        /// The priority, the drop flag and the id.
        tci: u16,
    },
    /// Puts these headers before the frame. The card fills in their lengths and IPv4's checksum.
    Encap(Vec<u8>),
    /// Puts these headers in the place of the frame's Ethernet header, in the same way.
    EncapIp(Vec<u8>),
}

impl Edit {
    /// Sets a field, or some of its bits, to a number or an address.
    pub fn set<T: Field + Into<Masked<T>>>(bits: impl Into<Bits>, value: T) -> Self {
        Self::Set(bits.into(), value.into().to_bits()[0])
    }
}
