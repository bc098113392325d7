//! What a request for offloads means for a descriptor.

use pollux_mempool::{TxFlags, TxOffload};

use super::descriptor::Ethernet;
use super::offload::{self, ANY_TUNNEL, INSIDE, MAX_TSO_HEADER, TAGGED_HEADER};
use super::plan::Rules;
use crate::caps::MultiPacket;

pub(super) const BAD_TSO_HEADER: &str =
    "its header lengths do not suit segmentation, which takes up to 192 bytes";

#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub(super) ethernet: Ethernet,
    /// Whether it asks for work on a tunnel.
    pub(super) in_tunnel: bool,
    /// Whether a packet needs a descriptor of its own.
    pub(super) alone: bool,
    pub(super) may_inline: bool,
    /// The bytes of the tag to insert, if any, and its value.
    pub(super) tag: usize,
    pub(super) vlan_tci: u16,
    /// The bytes that every segment repeats, or zero without segmentation.
    pub(super) tso_header: usize,
    pub(super) segment_size: u32,
}

impl Recipe {
    /// Fails with the reason why no such packet can be sent.
    #[inline(always)]
    pub(super) fn new(rules: &Rules, asked: &TxOffload) -> Result<Self, &'static str> {
        if !rules.permit(asked) {
            return Err("it asks for an offload that the port's settings lack");
        }
        let (flags, tag) = (asked.flags, offload::inserted(asked.flags));
        let mut tso_header = 0;
        if flags.contains(TxFlags::SEGMENT) {
            tso_header = offload::tso_header(asked);
            if asked.l4_len == 0
                || !(TAGGED_HEADER + 1..=MAX_TSO_HEADER).contains(&(tso_header + tag))
            {
                return Err(BAD_TSO_HEADER);
            }
            if asked.segment_size == 0 {
                return Err("its segment size is zero");
            }
        }
        Ok(Self {
            ethernet: offload::ethernet(asked),
            in_tunnel: flags.intersects(ANY_TUNNEL)
                && flags.intersects(INSIDE | TxFlags::OUTER_IP_CHECKSUM),
            alone: rules.multi == MultiPacket::None
                || flags.intersects(TxFlags::SEGMENT | TxFlags::VLAN),
            may_inline: !flags.contains(TxFlags::NO_INLINE),
            tag,
            vlan_tci: asked.vlan_tci,
            tso_header,
            segment_size: asked.segment_size.into(),
        })
    }
}
