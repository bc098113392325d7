//! From what a packet asks for to the fields of its WQE.

use pollux_mempool::{TxFlags, TxOffload};

use super::headers::{TCP, UDP};
use super::rules::{
    ANY_L4, ANY_TUNNEL, INSIDE, MAX_TSO_HEADER, Refusal, Rules, TAGGED_HEADER, VLAN_TAG,
};
use super::wqe::EthWords;
use crate::datapath::buffers::TxBuffers;
use crate::prm::cs_flags::{INNER_L3, INNER_L4, L3, L4};
use crate::prm::{EthSeg, MultiPacket};

pub(super) const BAD_TSO_HEADER: Refusal =
    Refusal::Never("its header lengths do not suit segmentation, which takes up to 192 bytes");

/// What a request for offloads means for a WQE. Packets in a row that make one request share it.
#[derive(Clone, Copy)]
pub(super) struct OffloadPlan {
    pub(super) eth: EthWords,
    /// Whether it asks for work on a tunnel, or inside ESP.
    pub(super) in_tunnel: bool,
    /// Whether a packet needs a WQE of its own.
    pub(super) alone: bool,
    /// Whether it is plain but for its metadata, and shares eMPWs.
    pub(super) in_runs: bool,
    pub(super) may_inline: bool,
    pub(super) tagged: bool,
    /// The next header of the ESP trailer that the card is to add.
    pub(super) trailer: Option<u8>,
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
        let trailed = flags.contains(TxFlags::ESP_TRAILER);
        if trailed && flags & (TxFlags::PROTECT | TxFlags::VLAN) != TxFlags::PROTECT {
            return Err(Refusal::Never(
                "an ESP trailer needs protection, and no VLAN tag to insert",
            ));
        }
        let eth = EthWords::new(eth_seg(rules, asked));
        let in_tunnel = trailed
            || flags.intersects(ANY_TUNNEL)
                && flags.intersects(INSIDE | TxFlags::OUTER_IP_CHECKSUM);
        let alone = rules.multi == MultiPacket::None
            || flags.intersects(TxFlags::SEGMENT | TxFlags::VLAN | TxFlags::ESP_TRAILER);
        Ok(Self {
            eth,
            trailer: trailed.then(|| next_header(flags)),
            in_tunnel,
            alone,
            in_runs: eth.has_metadata()
                && rules.multi == MultiPacket::Enhanced
                && !alone
                && !in_tunnel,
            may_inline: !flags.intersects(TxFlags::NO_INLINE | TxFlags::ESP_TRAILER),
            tagged: flags.contains(TxFlags::VLAN),
            tso_header: header,
            mss: mss.into(),
        })
    }
}

/// What ESP carries.
pub(super) fn next_header(flags: TxFlags) -> u8 {
    const IPV4: u8 = 4;
    const IPV6: u8 = 41;
    match flags.intersects(ANY_TUNNEL) {
        true if flags.contains(TxFlags::IPV6) => IPV6,
        true => IPV4,
        false if flags.contains(TxFlags::UDP_CHECKSUM) => UDP,
        false => TCP,
    }
}

#[inline(always)]
fn cs_flags(flags: TxFlags) -> u8 {
    let (l3, l4) = if flags.intersects(ANY_TUNNEL) {
        (INNER_L3, INNER_L4)
    } else {
        (L3, L4)
    };
    // Each segment has its own IP length, so no checksum of the application's could be right.
    let bit = |any: TxFlags, value: u8| u8::from(flags.intersects(any)) * value;
    bit(TxFlags::OUTER_IP_CHECKSUM | TxFlags::SEGMENT, L3)
        | bit(TxFlags::IP_CHECKSUM | TxFlags::SEGMENT, l3)
        | bit(ANY_L4, l4)
}

/// The Ethernet segment of the plain packets that ask for this, if they may.
#[inline(always)]
pub(super) fn checksums_only<B: TxBuffers>(rules: &Rules, asked: u64) -> Option<EthWords> {
    let flags = B::checksums(asked).filter(|&it| rules.allowed.contains(it))?;
    Some(EthWords::new(EthSeg {
        cs_flags: cs_flags(flags - ANY_TUNNEL - TxFlags::SEGMENT),
        ..EthSeg::default()
    }))
}

/// All of the Ethernet segment but the software parser's fields.
#[inline(always)]
pub(super) fn eth_seg(rules: &Rules, asked: &TxOffload) -> EthSeg {
    EthSeg {
        cs_flags: cs_flags(asked.flags),
        mss: u16::from(asked.flags.contains(TxFlags::SEGMENT)) * asked.segment_size.to_be(),
        metadata: rules.metadata_of(asked).to_be(),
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
