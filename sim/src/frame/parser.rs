//! Finds the headers that a ConnectX finds. Length fields are left to the checksums, as a
//! frame that awaits segmentation need not have true ones.

use super::headers::gre_length;
use super::{
    CUSTOMER_TAG, ETHERNET_LEN, Headers, IPV4_LEN, IPV6_LEN, L3, L4, Parsed, TCP_LEN, Tunnel,
    UDP_LEN, VLAN_LEN, array, be16, be32,
};

pub(super) const IPV4: u16 = 0x0800;
pub(super) const IPV6: u16 = 0x86dd;

const SERVICE_TAG: u16 = 0x88a8;
pub(super) const MPLS: [u16; 2] = [0x8847, 0x8848];
pub(super) const BRIDGED_ETHERNET: u16 = 0x6558;
const MAX_VLANS: u8 = 2;
pub(crate) const VXLAN_PORT: u16 = 4789;
pub(super) const GTPU_PORT: u16 = 2152;
pub(super) const VXLAN_GPE_PORT: u16 = 4790;
pub(super) const GENEVE_PORT: u16 = 6081;
pub(super) const MPLS_PORT: u16 = 6635;
const VXLAN_LEN: usize = 8;
const GRE: u8 = 47;
/// Keeps every offset within 16 bits.
pub(super) const PARSED_SPAN: usize = 1 << 14;

impl Parsed {
    /// What [`parse`] finds in a frame that [`is_plain_udp`](Self::is_plain_udp).
    pub const PLAIN_UDP: Self = Self {
        outer: Headers {
            l2: 0,
            l3_at: 14,
            l4_at: 34,
            ethertype: IPV4,
            vlans: 0,
            l3: L3::Ipv4,
            l4: L4::Udp,
            protocol: 17,
            fragment: false,
        },
        tunnel: Tunnel::None,
        inner: None,
    };

    /// Whether this is whole, untagged UDP over IPv4, with no options and no tunnel.
    #[inline(always)]
    pub fn is_plain_udp(frame: &[u8]) -> bool {
        frame.len() >= 42
            && frame[12..15] == [0x08, 0x00, 0x45]
            && be32(frame, 20).is_some_and(|word| word & 0x3fff_00ff == 17)
            && be16(frame, 36).is_some_and(|port| port != VXLAN_PORT && !is_flex_port(port))
    }
}

/// Whether any profile of the flex parser looks into what is sent to this UDP port.
#[inline(always)]
pub(super) fn is_flex_port(port: u16) -> bool {
    (GTPU_PORT..=MPLS_PORT).contains(&port)
        && matches!(port, GTPU_PORT | VXLAN_GPE_PORT | GENEVE_PORT | MPLS_PORT)
}

#[inline(always)]
pub(crate) fn parse(frame: &[u8]) -> Parsed {
    let frame = &frame[..frame.len().min(PARSED_SPAN)];
    let outer = ethernet(frame, 0);
    let l4_at = usize::from(outer.l4_at);
    let tunnel = match outer.l4 {
        L4::Udp if be16(frame, l4_at + 2) == Some(VXLAN_PORT) => vxlan(frame, l4_at + UDP_LEN),
        L4::Other if outer.protocol == GRE => gre(frame, l4_at),
        _ => None,
    };
    let (tunnel, inner) = tunnel.unwrap_or_default();
    Parsed {
        outer,
        tunnel,
        inner,
    }
}

#[inline(always)]
fn ethernet(frame: &[u8], l2: usize) -> Headers {
    let (mut at, mut vlans) = (l2 + ETHERNET_LEN, 0);
    let mut ethertype = be16(frame, at - 2).unwrap_or(0);
    while matches!(ethertype, CUSTOMER_TAG | SERVICE_TAG) && vlans < MAX_VLANS {
        let Some(next) = be16(frame, at + 2) else {
            break;
        };
        (at, vlans, ethertype) = (at + VLAN_LEN, vlans + 1, next);
    }
    Headers {
        l2: l2 as u16,
        vlans,
        ..network(frame, at, ethertype)
    }
}

#[inline(always)]
fn network(frame: &[u8], at: usize, ethertype: u16) -> Headers {
    let bare = Headers {
        l2: at as u16,
        l3_at: at as u16,
        ethertype,
        ..Headers::default()
    };
    let (l3, payload) = match ethertype {
        IPV4 => (L3::Ipv4, ipv4(frame, at)),
        IPV6 => (L3::Ipv6, ipv6(frame, at)),
        _ => return bare,
    };
    let Some(IpPayload(at, protocol, fragment)) = payload else {
        return bare;
    };
    let room = frame.len() - at;
    let l4 = match protocol {
        _ if fragment => L4::None,
        6 if room >= TCP_LEN => L4::Tcp,
        17 if room >= UDP_LEN => L4::Udp,
        50 if room >= 8 => L4::Esp,
        6 | 17 | 50 => L4::None,
        _ => L4::Other,
    };
    Headers {
        l3,
        l4,
        l4_at: at as u16,
        protocol,
        fragment,
        ..bare
    }
}

/// Its offset, its protocol, and whether it is a fragment.
struct IpPayload(usize, u8, bool);

#[inline(always)]
fn ipv4(frame: &[u8], at: usize) -> Option<IpPayload> {
    let header = array::<IPV4_LEN>(frame, at)?;
    let end = at + usize::from(header[0] & 0xf) * 4;
    let fragment = u16::from_be_bytes([header[6], header[7]]) & 0x3fff != 0;
    let is_whole = (0x45..=0x4f).contains(&header[0]) && end <= frame.len();
    is_whole.then_some(IpPayload(end, header[9], fragment))
}

fn ipv6(frame: &[u8], at: usize) -> Option<IpPayload> {
    const HOP_BY_HOP: u8 = 0;
    const ROUTING: u8 = 43;
    const FRAGMENT: u8 = 44;
    const DESTINATION: u8 = 60;

    let header = array::<IPV6_LEN>(frame, at).filter(|header| header[0] >> 4 == 6)?;
    let (mut at, mut protocol) = (at + IPV6_LEN, header[6]);
    while matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION)
        && let Some(&[next, units, ..]) = array::<8>(frame, at)
    {
        let end = at + 8 + usize::from(units) * 8;
        match protocol {
            FRAGMENT => return Some(IpPayload(at + 8, next, true)),
            _ if end > frame.len() => break,
            _ => (at, protocol) = (end, next),
        }
    }
    Some(IpPayload(at, protocol, false))
}

#[inline(never)]
fn vxlan(frame: &[u8], at: usize) -> Option<(Tunnel, Option<Headers>)> {
    let vni = be32(frame, at + 4)? >> 8;
    Some((Tunnel::Vxlan { vni }, bridged(frame, at + VXLAN_LEN)))
}

#[inline(never)]
fn gre(frame: &[u8], at: usize) -> Option<(Tunnel, Option<Headers>)> {
    const CHECKSUM: u16 = 0x8000;
    const ROUTING_OR_VERSION: u16 = 0x4007;
    const KEY: u16 = 0x2000;

    let (flags, protocol) = (be16(frame, at)?, be16(frame, at + 2)?);
    if flags & ROUTING_OR_VERSION != 0 {
        return None;
    }
    let length = |field| if flags & field == 0 { 0 } else { 4 };
    let key = be32(frame, at + 4 + length(CHECKSUM)).filter(|_| flags & KEY != 0);
    let payload = at + gre_length(flags);
    Some((
        Tunnel::Gre { protocol, key },
        carried(frame, payload, protocol),
    ))
}

/// What a tunnel carries at `at`, by the ethertype in its header.
pub(super) fn carried(frame: &[u8], at: usize, protocol: u16) -> Option<Headers> {
    match protocol {
        BRIDGED_ETHERNET => bridged(frame, at),
        _ => Some(network(frame, at, protocol)).filter(|inner| inner.l3 != L3::None),
    }
}

fn bridged(frame: &[u8], at: usize) -> Option<Headers> {
    (at + ETHERNET_LEN <= frame.len()).then(|| ethernet(frame, at))
}
