//! From what a packet asks for to the fields of its descriptor.

use pollux_mempool::{TxFlags, TxOffload};

use super::descriptor::Ethernet;

pub(super) const VLAN_TAG: usize = 4;
/// An Ethernet header with one tag.
pub(super) const TAGGED_HEADER: usize = 18;
pub(super) const MAX_TSO_HEADER: usize = 192;

const INNER_L3: u8 = 0x10;
const INNER_L4: u8 = 0x20;
const L3: u8 = 0x40;
const L4: u8 = 0x80;

const DESCRIBED: TxFlags = TxFlags::UDP_TUNNEL.union(TxFlags::IP_TUNNEL);
pub(super) const ANY_TUNNEL: TxFlags = TxFlags::TUNNEL.union(DESCRIBED);
const ANY_L4: TxFlags = TxFlags::TCP_CHECKSUM
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::SEGMENT);

#[inline(always)]
fn bit(flags: TxFlags, any: TxFlags, value: u8) -> u8 {
    if flags.intersects(any) { value } else { 0 }
}

/// The checksums alone, which need no header lengths.
#[inline(always)]
pub(super) fn checksums(flags: TxFlags) -> Ethernet {
    let (l3, l4) = if flags.intersects(ANY_TUNNEL) {
        (INNER_L3, INNER_L4)
    } else {
        (L3, L4)
    };
    let checksums = bit(flags, TxFlags::OUTER_IP_CHECKSUM, L3)
        | bit(flags, TxFlags::IP_CHECKSUM, l3)
        | bit(flags, ANY_L4, l4);
    Ethernet {
        checksums,
        ..Ethernet::default()
    }
}

/// Everything, or nothing if a described tunnel's headers are out of the card's reach.
#[inline(always)]
pub(super) fn ethernet(offload: &TxOffload) -> Option<Ethernet> {
    let flags = offload.flags;
    let mut fields = Ethernet {
        metadata: offload.metadata.to_be(),
        ..checksums(flags)
    };
    if flags.contains(TxFlags::SEGMENT) {
        fields.segment_size = offload.segment_size.to_be();
    }
    if flags.intersects(DESCRIBED) {
        let outer_l3 = usize::from(offload.outer_l2_len) + inserted(flags);
        let outer_l4 = outer_l3 + usize::from(offload.outer_l3_len);
        let inner_l3 = outer_l4 + usize::from(offload.l2_len);
        let inner_l4 = inner_l3 + usize::from(offload.l3_len);
        let pairs =
            |offset: usize, wanted: bool| u8::try_from(usize::from(wanted) * offset / 2).ok();
        fields.offsets = u32::from_ne_bytes([
            pairs(outer_l4, flags.contains(TxFlags::UDP_TUNNEL))?,
            pairs(outer_l3, true)?,
            pairs(inner_l4, flags.intersects(ANY_L4))?,
            pairs(inner_l3, true)?,
        ]);
        fields.protocols = bit(flags, TxFlags::IPV6, 0x01)
            | bit(flags, TxFlags::UDP_CHECKSUM, 0x02)
            | bit(flags, TxFlags::OUTER_IPV6, 0x10)
            | bit(flags, TxFlags::UDP_TUNNEL, 0x20);
    }
    Some(fields)
}

/// The bytes that the driver adds to the frame.
#[inline(always)]
pub(super) fn inserted(flags: TxFlags) -> usize {
    if flags.contains(TxFlags::VLAN) {
        VLAN_TAG
    } else {
        0
    }
}

/// The bytes of the packet that every segment repeats.
#[inline(always)]
pub(super) fn tso_header(offload: &TxOffload) -> usize {
    let outer = usize::from(offload.outer_l2_len) + usize::from(offload.outer_l3_len);
    let inner =
        usize::from(offload.l2_len) + usize::from(offload.l3_len) + usize::from(offload.l4_len);
    inner
        + if offload.flags.intersects(ANY_TUNNEL) {
            outer
        } else {
            0
        }
}

/// The length of the Ethernet header with its VLAN tags and MPLS labels, as far as `head` goes.
pub(super) fn l2_headers(head: &[u8]) -> usize {
    let mut end = 14;
    while let Some(&[high, low]) = head.get(end - 2..end) {
        match u16::from_be_bytes([high, low]) {
            0x8100 | 0x88a8 | 0x9100 => end += VLAN_TAG,
            0x8847 | 0x8848 => {
                let above_bottom = head[end..]
                    .chunks_exact(4)
                    .take_while(|label| label[2] & 1 == 0);
                return end + 4 * (above_bottom.count() + 1);
            }
            _ => break,
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l2_headers_cover_every_tag_and_label() {
        let frame = |after_addresses: &[u8]| [&[0; 12], after_addresses, &[0x45; 20]].concat();
        assert_eq!(l2_headers(&frame(&[0x08, 0])), 14);
        assert_eq!(
            l2_headers(&frame(&[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2, 0x08, 0])),
            22
        );
        assert_eq!(
            l2_headers(&frame(&[0x81, 0, 0, 2, 0x88, 0x47, 0, 1, 0, 9, 0, 2, 1, 9])),
            26
        );
    }

    #[test]
    fn parser_offsets_count_an_inserted_tag() {
        let asked = TxOffload::new().with(TxFlags::UDP_TUNNEL | TxFlags::TCP_CHECKSUM);
        let asked = asked.outer_headers(14, 20).headers(30, 20, 20).vlan(7);
        assert_eq!(
            ethernet(&asked).unwrap().offsets.to_ne_bytes(),
            [19, 9, 44, 34]
        );
        assert_eq!(ethernet(&asked.headers(600, 20, 20)), None);
    }
}
