//! The headers that a rule can match.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Masked;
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
    }
    /// An 802.1Q tag.
    Vlan {
        /// The priority (3 bits), the drop flag and the VLAN id (12 bits).
        tci: u16,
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
    }
    /// A TCP header.
    Tcp {
        /// The source port.
        source: u16,
        /// The destination port.
        destination: u16,
    }
    /// A UDP header.
    Udp {
        /// The source port.
        source: u16,
        /// The destination port.
        destination: u16,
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
    }
}

impl Vlan {
    /// Matches the VLAN id, which is the low 12 bits of `id`, whatever the priority.
    pub fn id(self, id: u16) -> Self {
        self.tci(Masked::new(id, 0xfff))
    }
}
