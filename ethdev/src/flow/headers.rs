//! The headers that a rule can match.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::masked::{AnyField, Masked};
use crate::MacAddress;

macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        /// One header of a pattern.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Header {
            $($(#[$doc])* $name($name),)*
        }

        impl Header {
            pub(super) fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }

            pub(super) fn for_each_field(&mut self, mut visit: impl FnMut(&mut dyn AnyField)) {
                match self {
                    $(Self::$name($name { $($field),* }) => { $(visit($field);)* })*
                }
            }
        }

        $(
            $(#[$doc])*
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
            #[non_exhaustive]
            #[must_use]
            pub struct $name {
                $($(#[$field_doc])* pub $field: Masked<$type>,)*
            }

            impl $name {
                /// Matches any such header.
                pub fn new() -> Self {
                    Self::default()
                }

                $(
                    $(#[$field_doc])*
                    pub fn $field(mut self, $field: impl Into<Masked<$type>>) -> Self {
                        self.$field = $field.into();
                        self
                    }
                )*
            }

            impl From<$name> for Header {
                fn from(header: $name) -> Self {
                    Self::$name(header)
                }
            }
        )*
    };
}

headers! {
    /// An Ethernet header.
    Ethernet {
        /// The destination address.
        destination: MacAddress,
        /// The source address.
        source: MacAddress,
        /// The type of the payload, after any VLAN tag.
        ethertype: u16,
        /// If true, the frame has an 802.1Q tag first. If false, it has no tag of any kind.
        tagged: bool,
    }
    /// A VLAN tag. A second one in a pattern is the frame's second.
    Vlan {
        /// The priority (3 bits), the drop flag and the VLAN id (12 bits).
        tci: u16,
        /// If true, it is an 802.1ad tag. Otherwise it is an 802.1Q one.
        service: bool,
        /// If true, an 802.1Q tag follows it. If false, no tag does.
        followed: bool,
    }
    /// An IPv4 header.
    Ipv4 {
        /// The source address.
        source: Ipv4Addr,
        /// The destination address.
        destination: Ipv4Addr,
        /// The protocol of the payload.
        protocol: u8,
        /// The type of service.
        tos: u8,
        /// The time to live.
        ttl: u8,
        /// Whether the packet is a fragment, the first or any other.
        fragment: bool,
    }
    /// An IPv6 header.
    Ipv6 {
        /// The source address.
        source: Ipv6Addr,
        /// The destination address.
        destination: Ipv6Addr,
        /// The protocol of the payload.
        protocol: u8,
        /// The traffic class.
        traffic_class: u8,
        /// The 20-bit flow label.
        flow_label: u32,
        /// The hop limit.
        hop_limit: u8,
        /// Whether the packet has a fragment header.
        fragment: bool,
    }
    /// A TCP header.
    Tcp {
        /// The source port.
        source: u16,
        /// The destination port.
        destination: u16,
        /// The flags, from FIN (1) to CWR (128).
        flags: u8,
    }
    /// A UDP header.
    Udp {
        /// The source port.
        source: u16,
        /// The destination port.
        destination: u16,
    }
    /// An SCTP header. The card knows it only by its protocol number.
    Sctp {}
    /// An ICMP header, after IPv4.
    Icmp {
        /// The message's type.
        kind: u8,
        /// Its code.
        code: u8,
        /// An echo's identifier.
        identifier: u16,
        /// An echo's sequence number.
        sequence: u16,
    }
    /// An ICMPv6 header.
    Icmpv6 {
        /// The message's type.
        kind: u8,
        /// Its code.
        code: u8,
    }
    /// An ESP header, straight after IP.
    Esp {
        /// The security parameters index.
        spi: u32,
    }
    /// A VXLAN header.
    Vxlan {
        /// The 24-bit network identifier.
        vni: u32,
    }
    /// A GRE header.
    Gre {
        /// The ethertype of the payload.
        protocol: u16,
        /// The key.
        key: u32,
        /// The first 16 bits, of which those for a checksum, a key and a sequence number can be matched.
        flags: u16,
    }
    /// An NVGRE header, which is GRE with a key and an Ethernet frame.
    Nvgre {
        /// The 24-bit virtual subnet.
        subnet: u32,
        /// The flow's number.
        flow: u8,
    }
    /// A VXLAN-GPE header.
    VxlanGpe {
        /// The 24-bit network identifier.
        vni: u32,
        /// The next protocol.
        protocol: u8,
        /// The flags.
        flags: u8,
    }
    /// A Geneve header.
    Geneve {
        /// The 24-bit network identifier.
        vni: u32,
        /// The ethertype of the payload.
        protocol: u16,
        /// Whether it is a control packet.
        oam: bool,
        /// The length of the options, in words of four bytes.
        option_words: u8,
    }
    /// A GTP-U header.
    Gtpu {
        /// The tunnel endpoint identifier.
        teid: u32,
        /// The message's type.
        kind: u8,
        /// The first byte, of which the low three flags can be matched.
        flags: u8,
    }
    /// The first MPLS label, after UDP or GRE.
    Mpls {
        /// The label (20 bits), the traffic class (3), the bottom of the stack (1) and the TTL.
        entry: u32,
    }
    /// The frame's metadata: what its sender gave, or an earlier group set. It may stand anywhere.
    Metadata {
        /// Its value.
        value: u32,
    }
    /// A [tag](super::HeaderField::Tag) that an earlier group set. It may stand anywhere.
    Tag {
        /// Which tag.
        index: u8,
        /// Its value.
        value: u32,
    }
    /// The mark of a rule that jumped here. It may stand anywhere.
    Mark {
        /// Its value.
        id: u32,
    }
}

impl Ipv4 {
    /// Matches the upper six bits of the type of service.
    pub fn dscp(self, dscp: u8) -> Self {
        self.tos(self.tos.with(dscp << 2, 0xfc))
    }

    /// Matches its lower two.
    pub fn ecn(self, ecn: u8) -> Self {
        self.tos(self.tos.with(ecn, 3))
    }
}

impl Ipv6 {
    /// Matches the upper six bits of the traffic class.
    pub fn dscp(self, dscp: u8) -> Self {
        self.traffic_class(self.traffic_class.with(dscp << 2, 0xfc))
    }

    /// Matches its lower two.
    pub fn ecn(self, ecn: u8) -> Self {
        self.traffic_class(self.traffic_class.with(ecn, 3))
    }
}

impl Mpls {
    /// Matches the label, which is the low 20 bits of `label`.
    pub fn label(self, label: u32) -> Self {
        self.entry(self.entry.with(label << 12, !0xfff))
    }
}

impl Vlan {
    /// Matches the VLAN id, which is the low 12 bits of `id`, whatever the priority.
    pub fn id(self, id: u16) -> Self {
        self.tci(Masked::new(id, 0xfff))
    }
}
