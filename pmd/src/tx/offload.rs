//! From what a packet asks for to the fields of its descriptor.

use pollux_mempool::{TxFlags, TxOffload};

use super::descriptor::Ethernet;

pub(super) const VLAN_TAG: usize = 4;
/// An Ethernet header with one tag.
pub(super) const TAGGED_HEADER: usize = 18;
pub(super) const MAX_TSO_HEADER: usize = 192;

const INNER_L3: u8 = 0x10;
pub(super) const INNER_L4: u8 = 0x20;
const L3: u8 = 0x40;
const L4: u8 = 0x80;

pub(super) const DESCRIBED: TxFlags = TxFlags::UDP_TUNNEL.union(TxFlags::IP_TUNNEL);
pub(super) const ANY_TUNNEL: TxFlags = TxFlags::TUNNEL.union(DESCRIBED);
pub(super) const ANY_L4: TxFlags = TxFlags::TCP_CHECKSUM
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::SEGMENT);
/// The work that is done on the inner packet of a tunnel.
pub(super) const INSIDE: TxFlags = ANY_L4.union(TxFlags::IP_CHECKSUM);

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
    // Each segment has its own IP length, so no checksum of the application's could be right.
    let checksums = bit(flags, TxFlags::OUTER_IP_CHECKSUM | TxFlags::SEGMENT, L3)
        | bit(flags, TxFlags::IP_CHECKSUM | TxFlags::SEGMENT, l3)
        | bit(flags, ANY_L4, l4);
    Ethernet {
        checksums,
        ..Ethernet::default()
    }
}

/// All but the software parser's fields.
#[inline(always)]
pub(super) fn ethernet(offload: &TxOffload) -> Ethernet {
    let flags = offload.flags;
    let mut fields = Ethernet {
        metadata: offload.metadata.to_be(),
        ..checksums(flags)
    };
    if flags.contains(TxFlags::SEGMENT) {
        fields.segment_size = offload.segment_size.to_be();
    }
    fields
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
}
