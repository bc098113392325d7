//! From what a packet asks for to the fields of its WQE.

use pollux_mempool::{TxFlags, TxOffload};

use super::rules::{
    ANY_L4, ANY_TUNNEL, INSIDE, MAX_TSO_HEADER, Refusal, Rules, TAGGED_HEADER, VLAN_TAG,
};
use crate::prm::cs_flags::{INNER_L3, INNER_L4, L3, L4};
use crate::prm::{EthSeg, MultiPacket};

pub(super) const BAD_TSO_HEADER: Refusal =
    Refusal::Never("its header lengths do not suit segmentation, which takes up to 192 bytes");

/// What a request for offloads means for a WQE. Packets in a row that make one request share it.
#[derive(Clone, Copy)]
pub(super) struct OffloadPlan {
    /// All but the software parser's fields.
    pub(super) eth: EthSeg,
    /// Whether it asks for work on a tunnel.
    pub(super) in_tunnel: bool,
    /// Whether a packet needs a WQE of its own.
    pub(super) alone: bool,
    pub(super) may_inline: bool,
    pub(super) tagged: bool,
    /// The bytes that every segment repeats, or zero without segmentation.
    pub(super) tso_header: usize,
    pub(super) mss: u32,
}

impl OffloadPlan {
    #[inline(always)]
    pub(super) fn new(rules: &Rules, asked: &TxOffload) -> Result<Self, Refusal> {
        if !rules.permit(asked) {
            return Err(Refusal::Never(
                "it asks for an offload that the port's settings lack",
            ));
        }
        let (flags, mut header, mut mss) = (asked.flags, 0, 0);
        if flags.contains(TxFlags::SEGMENT) {
            (header, mss) = (tso_header(asked), asked.segment_size);
            let possible = TAGGED_HEADER + 1..=MAX_TSO_HEADER;
            if asked.l4_len == 0 || !possible.contains(&(header + inserted(flags))) {
                return Err(BAD_TSO_HEADER);
            }
            if mss == 0 {
                return Err(Refusal::Never("its segment size is zero"));
            }
        }
        Ok(Self {
            eth: EthSeg {
                cs_flags: cs_flags(flags),
                mss: mss.to_be(),
                metadata: asked.metadata.to_be(),
                ..EthSeg::default()
            },
            in_tunnel: flags.intersects(ANY_TUNNEL)
                && flags.intersects(INSIDE | TxFlags::OUTER_IP_CHECKSUM),
            alone: rules.multi == MultiPacket::None
                || flags.intersects(TxFlags::SEGMENT | TxFlags::VLAN),
            may_inline: !flags.contains(TxFlags::NO_INLINE),
            tagged: flags.contains(TxFlags::VLAN),
            tso_header: header,
            mss: mss.into(),
        })
    }
}

#[inline(always)]
const fn cs_flags(flags: TxFlags) -> u8 {
    let (l3, l4) = if flags.intersects(ANY_TUNNEL) {
        (INNER_L3, INNER_L4)
    } else {
        (L3, L4)
    };
    // Each segment has its own IP length, so no checksum of the application's could be right.
    let outer = flags.intersects(TxFlags::OUTER_IP_CHECKSUM.union(TxFlags::SEGMENT));
    let network = flags.intersects(TxFlags::IP_CHECKSUM.union(TxFlags::SEGMENT));
    (outer as u8 * L3) | (network as u8 * l3) | (flags.intersects(ANY_L4) as u8 * l4)
}

/// The Ethernet segment of a plain packet, which asks only for what the lowest four flags name.
#[inline(always)]
pub(super) fn checksums_only(flags: TxFlags) -> EthSeg {
    const TABLE: [u8; 16] = {
        let (mut table, mut bits) = ([0; 16], 0);
        while bits < table.len() {
            table[bits] = cs_flags(TxFlags::from_bits_retain(bits as u16));
            bits += 1;
        }
        table
    };
    EthSeg {
        cs_flags: TABLE[usize::from(flags.bits()) % TABLE.len()],
        ..EthSeg::default()
    }
}

/// The bytes that the driver adds to the frame.
#[inline(always)]
pub(super) fn inserted(flags: TxFlags) -> usize {
    usize::from(flags.contains(TxFlags::VLAN)) * VLAN_TAG
}

/// The bytes of the packet that every segment repeats.
#[inline(always)]
pub(super) fn tso_header(offload: &TxOffload) -> usize {
    let outer = usize::from(offload.outer_l2_len) + usize::from(offload.outer_l3_len);
    let inner =
        usize::from(offload.l2_len) + usize::from(offload.l3_len) + usize::from(offload.l4_len);
    inner + usize::from(offload.flags.intersects(ANY_TUNNEL)) * outer
}
