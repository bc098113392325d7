//! A frame as the flow tables see it: the words of `fte_match_param`, each read when it is needed.
//!
//! A field of a header that the frame lacks reads as zero.

use super::fields::*;
use super::rewrite::{self, REGISTER_A, REGISTER_C0, Registers};
use crate::card::crypto::macsec;
use crate::frame::{CUSTOMER_TAG, FlexParser, Headers, L3, L4, Parsed, Tunnel, be16, be32, be64};

/// Where a frame comes from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub vport: u16,
    /// The number of the SQ that sends it, or 0.
    pub sq: u32,
    /// The card's, which reads a frame anew after an edit.
    pub parser: FlexParser,
}

#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub frame: &'a [u8],
    pub parsed: &'a Parsed,
    pub origin: Origin,
    pub registers: &'a Registers,
}

impl Key<'_> {
    #[inline]
    pub(super) fn word(&self, index: usize) -> u64 {
        let word = match (index / 8, &self.parsed.inner) {
            (0, _) => header_word(self.frame, &self.parsed.outer, index % 8),
            (1, _) => self.misc_word(index % 8),
            (2, Some(inner)) => header_word(self.frame, inner, index % 8),
            (3, _) => self.misc2_word(index % 8),
            (4, _) => self.misc3_word(index % 8),
            (6, _) if index % 8 < 2 && self.parsed.outer.ethertype == macsec::ETHERTYPE => be64(
                self.frame,
                usize::from(self.parsed.outer.l3_at) - 2 + index % 8 * 8,
            ),
            _ => None,
        };
        word.unwrap_or(0)
    }

    fn misc_word(&self, index: usize) -> Option<u64> {
        let (frame, outer, inner) = (self.frame, &self.parsed.outer, self.parsed.inner.as_ref());
        Some(match (index, self.parsed.tunnel) {
            (0, tunnel) => {
                let is_gre = matches!(tunnel, Tunnel::Gre { .. });
                let flags = be16(frame, outer.l4_at.into()).filter(|_| is_gre);
                let flags = u64::from(flags.unwrap_or(0));
                GRE_C_PRESENT.place(flags >> 15)
                    | GRE_K_PRESENT.place(flags >> 13)
                    | GRE_S_PRESENT.place(flags >> 12)
                    | SOURCE_SQN.place(self.origin.sq.into())
                    | SOURCE_PORT.place(self.origin.vport.into())
            }
            (1, tunnel) => {
                let outer = Tag::of(frame, outer, 1);
                let inner = inner.map_or(Tag::default(), |inner| Tag::of(frame, inner, 1));
                let protocol = match tunnel {
                    Tunnel::Gre { protocol, .. } => protocol,
                    _ => 0,
                };
                OUTER_SECOND_TCI.place(outer.tci)
                    | OUTER_SECOND_CVLAN_TAG.place(outer.is_customers.into())
                    | OUTER_SECOND_SVLAN_TAG.place(outer.is_services.into())
                    | INNER_SECOND_TCI.place(inner.tci)
                    | INNER_SECOND_CVLAN_TAG.place(inner.is_customers.into())
                    | INNER_SECOND_SVLAN_TAG.place(inner.is_services.into())
                    | GRE_PROTOCOL.place(protocol.into())
            }
            (2, Tunnel::Gre { key, .. }) => GRE_KEY.place(key?.into()),
            (2, Tunnel::Vxlan { vni }) => VXLAN_VNI.place(vni.into()),
            (3, _) => {
                let geneve = self.udp_tunnel(Tunnel::Geneve).unwrap_or(0);
                OUTER_FLOW_LABEL.place(flow_label(frame, outer).unwrap_or(0))
                    | GENEVE_VNI.place(geneve >> 8)
                    | GENEVE_OAM.place(geneve >> 55)
            }
            (4, _) => {
                let label = inner.and_then(|inner| flow_label(frame, inner));
                let geneve = self.udp_tunnel(Tunnel::Geneve).unwrap_or(0);
                INNER_FLOW_LABEL.place(label.unwrap_or(0))
                    | GENEVE_OPTION_WORDS.place(geneve >> 56)
                    | GENEVE_PROTOCOL.place(geneve >> 32)
            }
            (6, _) => ESP_SPI.place(u32::from_be_bytes(*outer.spi(frame)?).into()),
            _ => return None,
        })
    }

    fn misc2_word(&self, index: usize) -> Option<u64> {
        const MPLS_UNICAST: u16 = 0x8847;
        let register =
            |number: usize| register_c(number).place(self.registers[REGISTER_C0 + number].into());
        Some(match (index, self.parsed.tunnel) {
            (1, Tunnel::Gre { protocol, .. }) if protocol == MPLS_UNICAST => {
                let at = self.parsed.outer.gre_payload_at(self.frame);
                MPLS_OVER_GRE.place(be32(self.frame, at)?.into())
            }
            (1, _) => MPLS_OVER_UDP.place(self.udp_tunnel(Tunnel::MplsOverUdp)? >> 32),
            (2..=5, _) => register(11 - index * 2) | register(10 - index * 2),
            (6, _) => {
                METADATA_A.place(self.registers[REGISTER_A].into())
                    | MACSEC_SYNDROME.place(self.registers[rewrite::MACSEC_SYNDROME].into())
            }
            _ => return None,
        })
    }

    fn misc3_word(&self, index: usize) -> Option<u64> {
        let tcp_word = |headers: Option<&Headers>, at: usize| {
            let tcp = headers.filter(|it| it.l4 == L4::Tcp);
            let word = tcp.and_then(|it| be32(self.frame, usize::from(it.l4_at) + at));
            u64::from(word.unwrap_or(0))
        };
        let (outer, inner) = (Some(&self.parsed.outer), self.parsed.inner.as_ref());
        Some(match index {
            0 => {
                INNER_TCP_SEQUENCE.place(tcp_word(inner, 4))
                    | OUTER_TCP_SEQUENCE.place(tcp_word(outer, 4))
            }
            1 => INNER_TCP_ACK.place(tcp_word(inner, 8)) | OUTER_TCP_ACK.place(tcp_word(outer, 8)),
            2 => {
                let header = self.udp_tunnel(Tunnel::VxlanGpe)?;
                GPE_VNI.place(header >> 8)
                    | GPE_PROTOCOL.place(header >> 32)
                    | GPE_FLAGS.place(header >> 56)
            }
            3 | 4 => {
                let headers = self.parsed.innermost();
                let (data, kind) = match (headers.l3, headers.l4, headers.protocol) {
                    (L3::Ipv4, L4::Other, 1) => (ICMP_DATA, ICMP_TYPE_AND_CODE),
                    (L3::Ipv6, L4::Other, 58) => (ICMPV6_DATA, ICMPV6_TYPE_AND_CODE),
                    _ => return None,
                };
                let header = be64(self.frame, headers.l4_at.into())?;
                [data.place(header), kind.place(header >> 48)][index - 3]
            }
            5 => {
                let header = self.udp_tunnel(Tunnel::Gtpu)?;
                GTPU_TEID.place(header)
                    | GTPU_TYPE.place(header >> 48)
                    | GTPU_FLAGS.place(header >> 56)
            }
            _ => return None,
        })
    }

    /// The eight bytes after UDP, if the frame is of this tunnel.
    fn udp_tunnel(&self, tunnel: Tunnel) -> Option<u64> {
        let at = usize::from(self.parsed.outer.l4_at) + 8;
        be64(self.frame, at).filter(|_| self.parsed.tunnel == tunnel)
    }
}

#[derive(Default)]
struct Tag {
    tci: u64,
    is_customers: bool,
    is_services: bool,
}

impl Tag {
    #[inline(always)]
    fn of(frame: &[u8], headers: &Headers, depth: u8) -> Self {
        let Some((kind, tci)) = headers.vlan_tag(frame, depth) else {
            return Self::default();
        };
        Self {
            tci: tci.into(),
            is_customers: kind == CUSTOMER_TAG,
            is_services: kind != CUSTOMER_TAG,
        }
    }
}

fn flow_label(frame: &[u8], headers: &Headers) -> Option<u64> {
    let start = be32(frame, headers.l3_at.into()).filter(|_| headers.l3 == L3::Ipv6);
    start.map(u64::from)
}

fn header_word(frame: &[u8], headers: &Headers, index: usize) -> Option<u64> {
    let (l2, l3) = (usize::from(headers.l2), usize::from(headers.l3_at));
    let ports = |l4| {
        let ports = headers.ports(frame).filter(|_| headers.l4 == l4);
        ports.map_or(0, |ports| u64::from(u32::from_be_bytes(*ports)))
    };
    Some(match (index, headers.l3) {
        (0, _) => {
            let source = be64(frame, l2 + 4).filter(|_| l2 != l3);
            SMAC.place(source.unwrap_or(0)) | ETHERTYPE.place(headers.ethertype.into())
        }
        (1, _) => destination_word(frame, headers),
        (2, kind) => {
            let class = match kind {
                L3::None => 0,
                L3::Ipv4 => be16(frame, l3)?,
                L3::Ipv6 => be16(frame, l3)? >> 4,
            };
            let flags = be16(frame, usize::from(headers.l4_at) + 12);
            let flags = flags.filter(|_| headers.l4 == L4::Tcp).unwrap_or(0);
            protocols_word(frame, headers)
                | TRAFFIC_CLASS.place(class.into())
                | TCP_FLAGS.place(flags.into())
                | ports(L4::Tcp)
        }
        (3, L3::Ipv4) => TTL.place((*frame.get(l3 + 8)?).into()) | ports(L4::Udp),
        (3, L3::Ipv6) => TTL.place((*frame.get(l3 + 7)?).into()) | ports(L4::Udp),
        (5, L3::Ipv4) => be32(frame, l3 + 12)?.into(),
        (7, L3::Ipv4) => be32(frame, l3 + 16)?.into(),
        (4.., L3::Ipv6) => be64(frame, l3 + 8 + (index - 4) * 8)?,
        _ => return None,
    })
}

#[inline(always)]
fn destination_word(frame: &[u8], headers: &Headers) -> u64 {
    let start = be64(frame, headers.l2.into()).filter(|_| headers.l2 != headers.l3_at);
    DMAC.place(start.unwrap_or(0) >> 16) | FIRST_TCI.place(Tag::of(frame, headers, 0).tci)
}

/// The part of the third word that tells which headers there are.
#[inline(always)]
fn protocols_word(frame: &[u8], headers: &Headers) -> u64 {
    let tag = Tag::of(frame, headers, 0);
    let version = match headers.l3 {
        L3::None => 0,
        L3::Ipv4 => 4,
        L3::Ipv6 => 6,
    };
    IP_PROTOCOL.place(headers.protocol.into())
        | CVLAN_TAG.place(tag.is_customers.into())
        | SVLAN_TAG.place(tag.is_services.into())
        | FRAG.place(headers.fragment.into())
        | IP_VERSION.place(version)
}

/// The outer fields that most rules test, packed for one comparison.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Summary(u64, u64);

impl Summary {
    /// No frame has this summary.
    pub const NONE: Self = Self(0, u64::MAX);

    #[inline(always)]
    pub fn of(frame: &[u8], outer: &Headers) -> Self {
        let protocols = protocols_word(frame, outer) | ETHERTYPE.place(outer.ethertype.into());
        Self(destination_word(frame, outer), protocols)
    }

    /// Whether frames with the same summary and origin are alike under this mask.
    pub(super) fn decides(mask: &MatchParam) -> bool {
        let link = [DMAC, FIRST_TCI, CVLAN_TAG, SVLAN_TAG, ETHERTYPE];
        let rest = [IP_VERSION, IP_PROTOCOL, FRAG, SOURCE_PORT, SOURCE_SQN];
        mask.is_within(&MatchParam::covering(link.into_iter().chain(rest)))
    }
}
