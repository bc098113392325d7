//! An item is a header as it is on the wire, with a mask and perhaps the end of a range.

use crate::flow::headers::*;
use crate::flow::{Field, Masked};
use crate::{Error, Result};

/// Room for the longest item. What lies past an item's size is zero.
type Bytes = [u8; 48];
const ZEROS: Bytes = [0; _];

const CUSTOMER_TAG: u16 = 0x8100;
const SERVICE_TAG: u16 = 0x88a8;

/// The items that a rule can have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are named as in rte_flow")]
pub enum ItemKind {
    Eth,
    Vlan,
    Ipv4,
    Ipv6,
    Ipv6FragExt,
    Tcp,
    Udp,
    Sctp,
    Icmp,
    Icmp6,
    Esp,
    Vxlan,
    VxlanGpe,
    Geneve,
    Gre,
    GreKey,
    Nvgre,
    Gtp,
    Mpls,
    Meta,
    Tag,
    Mark,
}

/// An item's bytes, in the order of the wire. After its header, `Eth`, `Vlan` and `Ipv6` have a byte
/// that is 1 for `has_vlan`, `has_more_vlan` or `has_frag_ext`. `Tag` has its index after its value.
#[derive(Debug, Clone)]
pub struct Item {
    /// Which it is.
    pub kind: ItemKind,
    /// The value.
    pub spec: Bytes,
    /// The end of a range, where it is not zero.
    pub last: Bytes,
    /// The bits that count. Reading a field takes its own out.
    pub mask: Bytes,
}

impl ItemKind {
    /// The bytes of its header on the wire, and of the whole item.
    pub fn sizes(self) -> (usize, usize) {
        match self {
            Self::Eth => (14, 15),
            Self::Vlan => (4, 5),
            Self::Ipv6 => (40, 41),
            Self::Ipv4 | Self::Tcp => (20, 20),
            Self::Sctp => (12, 12),
            Self::Icmp6 | Self::Gre | Self::GreKey | Self::Mpls => (4, 4),
            Self::Meta | Self::Mark => (0, 4),
            Self::Tag => (0, 5),
            _ => (8, 8),
        }
    }

    /// The fields that the card can match.
    fn fields(self) -> &'static str {
        match self {
            Self::Eth => "the addresses, the type and has_vlan",
            Self::Ipv4 => "the addresses, protocol, TOS, TTL and whether it is a fragment",
            Self::Ipv6 => "the addresses, protocol, class, flow label, hop limit and has_frag_ext",
            Self::Ipv6FragExt => "the next header",
            Self::Tcp => "the TCP ports and flags",
            Self::Udp => "the UDP ports",
            Self::Sctp => "only that it is SCTP",
            Self::Icmp => "the type, code, identifier and sequence number",
            Self::Icmp6 => "the type and code",
            Self::Esp => "the SPI",
            Self::Vxlan => "the VNI",
            Self::VxlanGpe => "the flags, protocol and VNI",
            Self::Geneve => "the VNI, protocol, OAM flag and length of the options",
            Self::Gre => "the protocol, and the flags C, K and S",
            Self::Nvgre => "the TNI and the flow id",
            Self::Gtp => "the TEID, the message type and the low three flags",
            Self::Vlan | Self::GreKey | Self::Mpls | Self::Meta | Self::Tag | Self::Mark => {
                "its fields"
            }
        }
    }
}

#[inline(always)]
fn bits(bytes: &[u8], start: usize, width: usize) -> u128 {
    let bit = |at: usize| u128::from(bytes[at / 8] >> (7 - at % 8) & 1);
    match (start | width) % 8 {
        0 => bytes[start / 8..][..width / 8]
            .iter()
            .fold(0, |all, &it| all << 8 | u128::from(it)),
        _ => (start..start + width).fold(0, |all, at| all << 1 | bit(at)),
    }
}

impl Item {
    /// One that matches any such header.
    pub fn new(kind: ItemKind) -> Self {
        Self {
            kind,
            spec: ZEROS,
            last: ZEROS,
            mask: ZEROS,
        }
    }

    /// Writes a field of `spec`, `last` or `mask`. It starts `start` bits into the item.
    #[inline]
    pub fn store(bytes: &mut [u8], (start, width): (usize, usize), value: u128) {
        if (start | width) % 8 == 0 {
            return bytes[start / 8..][..width / 8]
                .copy_from_slice(&value.to_be_bytes()[16 - width / 8..]);
        }
        for (shift, at) in (start..start + width).rev().enumerate() {
            let bit = 0x80 >> (at % 8);
            bytes[at / 8] = bytes[at / 8] & !bit | (bit * (value >> shift & 1) as u8);
        }
    }

    /// Gives these bytes a value, if they are zero.
    pub(super) fn fill(&mut self, offset: usize, value: &[u8]) {
        let field = &mut self.spec[offset..offset + value.len()];
        if field.iter().all(|&byte| byte == 0) {
            field.copy_from_slice(value);
        }
    }

    /// The headers' bytes. What the items leave at zero is filled in where it has one right value.
    pub fn wire(items: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, mut item) in items.iter().cloned().enumerate() {
            let (ethertype, protocol): (u16, u8) = match items.get(index + 1).map(|it| it.kind) {
                Some(ItemKind::Vlan) => (CUSTOMER_TAG, 0),
                Some(ItemKind::Ipv4) => (0x0800, 4),
                Some(ItemKind::Ipv6) => (0x86dd, 41),
                Some(ItemKind::Mpls) => (0x8847, 0),
                Some(ItemKind::Udp) => (0, 17),
                Some(ItemKind::Gre | ItemKind::Nvgre) => (0, 47),
                _ => (0, 0),
            };
            match item.kind {
                ItemKind::Eth => item.fill(12, &ethertype.to_be_bytes()),
                ItemKind::Vlan => item.fill(2, &ethertype.to_be_bytes()),
                ItemKind::Ipv4 => {
                    item.fill(0, &[0x45]);
                    item.fill(9, &[protocol]);
                }
                ItemKind::Ipv6 => {
                    Self::store(&mut item.spec, (0, 4), 6);
                    item.fill(6, &[protocol]);
                }
                ItemKind::Vxlan => item.fill(0, &[0x08]),
                ItemKind::VxlanGpe => item.fill(0, &[0x0c]),
                ItemKind::Nvgre => item.fill(0, &[0x20, 0, 0x65, 0x58]),
                _ => {}
            }
            bytes.extend(&item.spec[..item.kind.sizes().0]);
        }
        bytes
    }

    #[inline(always)]
    fn take<T: Field>(&mut self, start: usize, width: usize) -> Masked<T> {
        let mask = bits(&self.mask, start, width);
        if mask == 0 {
            return Masked::any();
        }
        Self::store(&mut self.mask, (start, width), 0);
        Masked::from_bits([bits(&self.spec, start, width), mask])
    }

    /// The field of so many bytes at this one.
    #[inline(always)]
    fn at<T: Field>(&mut self, offset: usize, bytes: usize) -> Masked<T> {
        self.take(8 * offset, 8 * bytes)
    }

    fn flag(&mut self, offset: usize) -> Masked<bool> {
        self.take(8 * offset + 7, 1)
    }

    /// Reads the offset and the flag for more fragments, which have these bits of a word. The card
    /// has one bit for both, so the word must be zero or the range of all else.
    fn fragment(&mut self, offset: usize, all: u16) -> Result<Masked<bool>> {
        let last = bits(&self.last, 8 * offset, 16) as u16 & all;
        let field = self.at::<u16>(offset, 2);
        match (field.mask(), field.value(), last) {
            (0, ..) => Ok(Masked::any()),
            (mask, 0, 0) if mask == all => Ok(false.into()),
            (mask, 1, last) if mask == all && last == all => Ok(true.into()),
            _ => Err(Error::unsupported(format!(
                "the card can tell only whether a packet is a fragment; with the mask {all:#x}, match 0, \
                 or the range from 1 to {all:#x}"
            ))),
        }
    }

    fn refuse_ranges(&self) -> Result<()> {
        // DPDK takes a zero for no end, field by field.
        let mut bytes = self.last.iter().zip(&self.spec).zip(&self.mask);
        let has_end = self
            .last
            .iter()
            .zip(&self.mask)
            .any(|(last, mask)| last & mask != 0);
        match has_end && bytes.any(|((last, spec), mask)| (last ^ spec) & mask != 0) {
            true => Err(Error::unsupported(
                "the card cannot match a range; use masks, or a rule for each value",
            )),
            false => Ok(()),
        }
    }

    /// Adds the item to a pattern, whose last header it may complete.
    ///
    /// # Errors
    /// `Unsupported` for what no card can match, and `InvalidInput` if it cannot follow that header.
    pub fn add_to(mut self, pattern: &mut Vec<Header>) -> Result<()> {
        let fragment = match self.kind {
            ItemKind::Ipv4 => self.fragment(6, 0x3fff)?,
            ItemKind::Ipv6FragExt => self.fragment(2, 0xfff9)?,
            _ => Masked::any(),
        };
        if self.last != ZEROS {
            self.refuse_ranges()?;
        }
        let header = self.header(pattern, fragment)?;
        if self.mask != ZEROS {
            let fields = self.kind.fields();
            let message = format!("the mask covers more than the card can match: {fields}");
            return Err(Error::unsupported(message));
        }
        pattern.push(header);
        Ok(())
    }

    fn header(&mut self, pattern: &mut Vec<Header>, fragment: Masked<bool>) -> Result<Header> {
        macro_rules! header {
            ($name:ident { $($field:ident: $value:expr),* }) => {
                $name::new()$(.$field($value))*.into()
            };
        }
        Ok(match self.kind {
            ItemKind::Eth => header!(Ethernet {
                destination: self.at(0, 6),
                source: self.at(6, 6),
                ethertype: self.at(12, 2),
                tagged: self.flag(14)
            }),
            ItemKind::Vlan => {
                let (tci, inner_type, followed) = (self.at(0, 2), self.at(2, 2), self.flag(4));
                let service = move_type_behind_tag(pattern, inner_type)?;
                header!(Vlan {
                    tci: tci,
                    service: service,
                    followed: followed
                })
            }
            ItemKind::Ipv4 => header!(Ipv4 {
                tos: self.at(1, 1),
                ttl: self.at(8, 1),
                protocol: self.at(9, 1),
                source: self.at(12, 4),
                destination: self.at(16, 4),
                fragment: fragment
            }),
            ItemKind::Ipv6 => {
                const FRAGMENT_HEADER: u8 = 44;
                let ip = Ipv6::new()
                    .traffic_class(self.take(4, 8))
                    .flow_label(self.take(12, 20));
                let ip = ip
                    .hop_limit(self.at(7, 1))
                    .source(self.at(8, 16))
                    .destination(self.at(24, 16));
                match (self.at(6, 1), self.flag(40)) {
                    (next, flag) if next == FRAGMENT_HEADER.into() && flag.matches(true) => {
                        ip.fragment(true)
                    }
                    (next, flag) => ip.protocol(next).fragment(flag),
                }
                .into()
            }
            ItemKind::Ipv6FragExt => match pattern.pop() {
                Some(Header::Ipv6(ip)) if ip.fragment.matches(true) && fragment.matches(true) => {
                    let next = self.at::<u8>(0, 1);
                    ip.fragment(true)
                        .protocol(if next.is_any() { ip.protocol } else { next })
                        .into()
                }
                _ => {
                    return Err(Error::invalid(
                        "ipv6_frag_ext matches any fragment, straight after ipv6",
                    ));
                }
            },
            ItemKind::Tcp => header!(Tcp {
                source: self.at(0, 2),
                destination: self.at(2, 2),
                flags: self.at(13, 1)
            }),
            ItemKind::Udp => header!(Udp {
                source: self.at(0, 2),
                destination: self.at(2, 2)
            }),
            ItemKind::Sctp => header!(Sctp {}),
            ItemKind::Icmp => header!(Icmp {
                kind: self.at(0, 1),
                code: self.at(1, 1),
                identifier: self.at(4, 2),
                sequence: self.at(6, 2)
            }),
            ItemKind::Icmp6 => header!(Icmpv6 {
                kind: self.at(0, 1),
                code: self.at(1, 1)
            }),
            ItemKind::Esp => header!(Esp { spi: self.at(0, 4) }),
            ItemKind::Vxlan => header!(Vxlan { vni: self.at(4, 3) }),
            ItemKind::VxlanGpe => header!(VxlanGpe {
                flags: self.at(0, 1),
                protocol: self.at(3, 1),
                vni: self.at(4, 3)
            }),
            ItemKind::Geneve => header!(Geneve {
                option_words: self.take(2, 6),
                oam: self.take(8, 1),
                protocol: self.at(2, 2),
                vni: self.at(4, 3)
            }),
            ItemKind::Gre => header!(Gre {
                flags: self.at(0, 2),
                protocol: self.at(2, 2)
            }),
            ItemKind::GreKey => match pattern.pop() {
                Some(Header::Gre(gre)) => gre.key(self.at(0, 4)).into(),
                _ => return Err(Error::invalid("put gre_key straight after a gre item")),
            },
            ItemKind::Nvgre => {
                if self.at::<u32>(0, 4).matches(0x2000_6558) {
                    header!(Nvgre {
                        subnet: self.at(4, 3),
                        flow: self.at(7, 1)
                    })
                } else {
                    return Err(Error::invalid(
                        "NVGRE has the flags 0x2000 and the protocol 0x6558",
                    ));
                }
            }
            ItemKind::Gtp => header!(Gtpu {
                flags: self.take(5, 3),
                kind: self.at(1, 1),
                teid: self.at(4, 4)
            }),
            ItemKind::Mpls => header!(Mpls {
                entry: self.at(0, 4)
            }),
            ItemKind::Meta => header!(Metadata {
                value: self.at(0, 4)
            }),
            ItemKind::Mark => header!(Mark { id: self.at(0, 4) }),
            ItemKind::Tag => {
                _ = self.at::<u8>(4, 1);
                header!(Tag {
                    value: self.at(0, 4),
                    index: self.spec[4]
                })
            }
        })
    }

    /// Completes a pattern. A type that announces a tag, with no item for it, stands for any such tag.
    pub fn finish(pattern: &mut Vec<Header>) {
        for index in (0..pattern.len()).rev() {
            let Header::Ethernet(ethernet) = &mut pattern[index] else {
                continue;
            };
            if [CUSTOMER_TAG, SERVICE_TAG]
                .map(Masked::from)
                .contains(&ethernet.ethertype)
            {
                let service = std::mem::take(&mut ethernet.ethertype).value() == SERVICE_TAG;
                let tags = pattern[index + 1..]
                    .iter()
                    .take_while(|it| matches!(it, Header::Vlan(_)));
                pattern.insert(
                    index + 1 + tags.count(),
                    Vlan::new().service(service).into(),
                );
            }
        }
    }
}

/// In `rte_flow` the type before a tag is the tag's own. To the card it is the payload's. Says whether
/// the tag is an 802.1ad one.
fn move_type_behind_tag(
    pattern: &mut Vec<Header>,
    inner_type: Masked<u16>,
) -> Result<Masked<bool>> {
    let tags = pattern
        .iter()
        .rev()
        .take_while(|it| matches!(it, Header::Vlan(_)))
        .count();
    if !matches!(pattern.iter().rev().nth(tags), Some(Header::Ethernet(_))) {
        pattern.insert(pattern.len() - tags, Ethernet::new().into());
    }
    let Some(Header::Ethernet(ethernet)) = pattern.iter_mut().rev().nth(tags) else {
        unreachable!("one was just put there");
    };
    match std::mem::replace(&mut ethernet.ethertype, inner_type) {
        announced if announced.matches(CUSTOMER_TAG) => Ok(Masked::any()),
        announced if announced.matches(SERVICE_TAG) => Ok(true.into()),
        _ => Err(Error::invalid(
            "the type before a vlan item must admit 0x8100 or 0x88a8; match the payload's with inner_type",
        )),
    }
}
