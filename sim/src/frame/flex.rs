//! The flex parser: protocols that a card knows only if its firmware's profile has them.

use super::parser::{self, GENEVE_PORT, GTPU_PORT, MPLS, MPLS_PORT, PARSED_SPAN, VXLAN_GPE_PORT};
use super::{Headers, L4, Parsed, Tunnel, UDP_LEN, be16, be32};

/// A set of protocols, as in the capability `flex_parser_protocols`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FlexParser(pub u16);

impl FlexParser {
    pub const GENEVE: u16 = 1 << 3;
    /// Over GRE, and over UDP.
    pub const MPLS: u16 = 3 << 4;
    pub const VXLAN_GPE: u16 = 1 << 7;
    /// Of both IP versions.
    pub const ICMP: u16 = 3 << 8;
    pub const GTPU: u16 = 1 << 11;

    /// For a value of the firmware setting `FLEX_PARSER_PROFILE_ENABLE`.
    pub fn profile(number: u8) -> Self {
        Self(match number {
            0 => Self::GENEVE | Self::VXLAN_GPE,
            1 => Self::GENEVE | Self::MPLS,
            2 => Self::VXLAN_GPE | Self::ICMP,
            3 => Self::GTPU,
            _ => 0,
        })
    }

    pub fn has(self, protocol: u16) -> bool {
        self.0 & protocol != 0
    }

    #[inline(always)]
    pub fn parse(self, frame: &[u8]) -> Parsed {
        self.extend(frame, parser::parse(frame))
    }

    /// Adds what the fixed parser could not find.
    #[inline(always)]
    pub fn extend(self, frame: &[u8], parsed: Parsed) -> Parsed {
        let is_candidate = match parsed.tunnel {
            Tunnel::None if parsed.outer.l4 == L4::Udp => {
                be16(frame, usize::from(parsed.outer.l4_at) + 2).is_some_and(parser::is_flex_port)
            }
            Tunnel::Gre { protocol, .. } => protocol == MPLS[0],
            _ => false,
        };
        match is_candidate.then(|| self.tunnel(frame, &parsed)).flatten() {
            Some((tunnel, inner)) => Parsed {
                tunnel,
                inner,
                ..parsed
            },
            None => parsed,
        }
    }

    #[inline(never)]
    fn tunnel(self, frame: &[u8], parsed: &Parsed) -> Option<(Tunnel, Option<Headers>)> {
        let frame = &frame[..frame.len().min(PARSED_SPAN)];
        if parsed.tunnel != Tunnel::None {
            let labels = parsed.outer.gre_payload_at(frame);
            return (self.has(Self::MPLS)).then(|| (parsed.tunnel, beneath_labels(frame, labels)));
        }
        let at = usize::from(parsed.outer.l4_at) + UDP_LEN;
        let ([first, second, high, low], _) =
            (be32(frame, at)?.to_be_bytes(), be32(frame, at + 4)?);
        Some(match be16(frame, at - 6)? {
            GENEVE_PORT if self.has(Self::GENEVE) && first >> 6 == 0 => {
                let payload = at + 8 + usize::from(first & 0x3f) * 4;
                let protocol = u16::from_be_bytes([high, low]);
                (Tunnel::Geneve, parser::carried(frame, payload, protocol))
            }
            VXLAN_GPE_PORT if self.has(Self::VXLAN_GPE) => {
                let types = [0, parser::IPV4, parser::IPV6, parser::BRIDGED_ETHERNET];
                let protocol = types.get(usize::from(low));
                let inner = protocol.and_then(|&it| parser::carried(frame, at + 8, it));
                (Tunnel::VxlanGpe, inner)
            }
            GTPU_PORT if self.has(Self::GTPU) => {
                const USER_DATA: u8 = 0xff;
                let payload = gtpu_payload_at(frame, at, first).filter(|_| second == USER_DATA);
                (Tunnel::Gtpu, payload.and_then(|at| bare_ip(frame, at)))
            }
            MPLS_PORT if self.has(Self::MPLS) => (Tunnel::MplsOverUdp, beneath_labels(frame, at)),
            _ => return None,
        })
    }
}

/// As [`FlexParser::parse`], but it looks beneath MPLS labels too: Linux leaves the checksums and the
/// segmentation of such frames to the card.
#[inline(always)]
pub(crate) fn parse_to_send(frame: &[u8], flex: FlexParser) -> Parsed {
    // The card knows the others only to steer by.
    let offloaded = FlexParser(flex.0 & (FlexParser::GENEVE | FlexParser::VXLAN_GPE));
    let mut parsed = offloaded.parse(frame);
    if MPLS.contains(&parsed.outer.ethertype) {
        parsed.outer = beneath_labels(frame, parsed.outer.l3_at.into()).unwrap_or(parsed.outer);
    }
    parsed
}

fn gtpu_payload_at(frame: &[u8], start: usize, flags: u8) -> Option<usize> {
    const OPTIONAL_FIELDS: u8 = 7;
    const EXTENSIONS: u8 = 4;

    let mut at = start + if flags & OPTIONAL_FIELDS == 0 { 8 } else { 12 };
    // Each extension ends with the type of the next.
    while flags & EXTENSIONS != 0 && *frame.get(at - 1)? != 0 {
        at += usize::from(*frame.get(at).filter(|&&words| words > 0)?) * 4;
    }
    Some(at)
}

/// An IP packet that nothing announces but its own version.
fn bare_ip(frame: &[u8], at: usize) -> Option<Headers> {
    let is_ipv6 = frame.get(at)? >> 4 == 6;
    parser::carried(
        frame,
        at,
        [parser::IPV4, parser::IPV6][usize::from(is_ipv6)],
    )
}

#[cold]
fn beneath_labels(frame: &[u8], mut at: usize) -> Option<Headers> {
    const BOTTOM_OF_STACK: u32 = 1 << 8;

    let frame = &frame[..frame.len().min(PARSED_SPAN)];
    while be32(frame, at)? & BOTTOM_OF_STACK == 0 {
        at += 4;
    }
    bare_ip(frame, at + 4)
}
