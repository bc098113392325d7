//! Where a frame's headers lie, and how to read their fields.

use super::{
    ETHERNET_LEN, IPV4_LEN, IPV6_LEN, MACS_LEN, TCP_LEN, UDP_LEN, VLAN_LEN, array, be16, be32,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum L3 {
    #[default]
    None,
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum L4 {
    /// Not IP, a fragment, or cut short.
    #[default]
    None,
    Tcp,
    Udp,
    Esp,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tunnel {
    #[default]
    None,
    Vxlan {
        vni: u32,
    },
    Gre {
        protocol: u16,
        key: Option<u32>,
    },
    Geneve,
    VxlanGpe,
    Gtpu,
    MplsOverUdp,
}

/// One stack of headers. Offsets count from the start of the whole frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Headers {
    /// Equal to `l3_at` when there is no Ethernet header, as in IP over GRE.
    pub l2: u16,
    pub l3_at: u16,
    pub l4_at: u16,
    /// The type that follows any VLAN tags.
    pub ethertype: u16,
    pub vlans: u8,
    pub l3: L3,
    pub l4: L4,
    /// The IP protocol, after any IPv6 extension headers.
    pub protocol: u8,
    pub fragment: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Parsed {
    pub outer: Headers,
    pub tunnel: Tunnel,
    pub inner: Option<Headers>,
}

impl Parsed {
    #[inline(always)]
    pub fn innermost(&self) -> &Headers {
        self.inner.as_ref().unwrap_or(&self.outer)
    }
}

impl Headers {
    /// Headers where a send descriptor's software-parser offsets say that they are.
    /// A layer that does not fit in the frame is left out.
    pub fn at(frame: &[u8], l3_at: usize, l4_at: Option<usize>, l3: L3, l4: L4) -> Self {
        let fits = |at: usize, length| at + length <= frame.len().min(u16::MAX.into());
        if !fits(l3_at, if l3 == L3::Ipv6 { IPV6_LEN } else { IPV4_LEN }) {
            return Self::default();
        }
        let (length, protocol) = if l4 == L4::Udp {
            (UDP_LEN, 17)
        } else {
            (TCP_LEN, 6)
        };
        let headers = Self {
            l2: l3_at as u16,
            l3_at: l3_at as u16,
            l3,
            ..Self::default()
        };
        match l4_at.filter(|&at| at > l3_at && fits(at, length)) {
            Some(at) => Self {
                l4_at: at as u16,
                l4,
                protocol,
                ..headers
            },
            None => headers,
        }
    }

    /// The outermost tag's priority and VLAN number.
    #[inline(always)]
    pub fn vlan_tci(&self, frame: &[u8]) -> Option<u16> {
        be16(frame, usize::from(self.l2) + ETHERNET_LEN).filter(|_| self.vlans > 0)
    }

    /// The type and the TCI of the tag that has `depth` tags before it.
    #[inline(always)]
    pub fn vlan_tag(&self, frame: &[u8], depth: u8) -> Option<(u16, u16)> {
        let at = usize::from(self.l2) + MACS_LEN + VLAN_LEN * usize::from(depth);
        let tag = be32(frame, at).filter(|_| self.vlans > depth)?;
        Some(((tag >> 16) as u16, tag as u16))
    }

    /// The source and destination addresses, back to back; empty when the frame is not IP.
    #[inline(always)]
    pub fn addresses<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let at = usize::from(self.l3_at);
        match self.l3 {
            L3::Ipv4 => frame.get(at + 12..at + IPV4_LEN),
            L3::Ipv6 => frame.get(at + 8..at + IPV6_LEN),
            L3::None => None,
        }
        .unwrap_or_default()
    }

    /// The TCP or UDP source and destination ports, as on the wire.
    #[inline(always)]
    pub fn ports<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8; 4]> {
        array(frame, self.l4_at.into()).filter(|_| matches!(self.l4, L4::Tcp | L4::Udp))
    }

    /// The IPsec security parameter index, as on the wire.
    #[inline]
    pub fn spi<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8; 4]> {
        array(frame, self.l4_at.into()).filter(|_| self.l4 == L4::Esp)
    }

    /// Where the GRE header ends, if that is what follows IP.
    pub fn gre_payload_at(&self, frame: &[u8]) -> usize {
        let at = usize::from(self.l4_at);
        at + gre_length(be16(frame, at).unwrap_or(0))
    }

    /// Where the last header that the card knows ends.
    pub fn headers_end(&self, frame: &[u8]) -> usize {
        let l4_at = usize::from(self.l4_at);
        match (self.l3, self.l4) {
            (L3::None, _) => {
                usize::from(self.l2) + ETHERNET_LEN + VLAN_LEN * usize::from(self.vlans)
            }
            (_, L4::Tcp) => l4_at + frame.get(l4_at + 12).map_or(0, |&at| at as usize >> 4) * 4,
            (_, L4::Udp) => l4_at + UDP_LEN,
            _ => l4_at,
        }
    }
}

pub(super) fn gre_length(flags: u16) -> usize {
    const OPTIONAL_WORDS: u16 = 0xb000;
    4 + 4 * (flags & OPTIONAL_WORDS).count_ones() as usize
}
