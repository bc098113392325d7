//! What a queue's WQEs may hold, and why a packet may be refused.

use pollux_ethdev::crypto::AssociationId;
use pollux_mempool::{TxFlags, TxOffload};

use crate::prm::{self, MAX_DS, MultiPacket};

/// The most buffers in one packet.
pub const MAX_SEGMENTS: usize = 40;
/// An Ethernet header.
pub(super) const MIN_FRAME: u32 = 14;
pub(super) const VLAN_TAG: usize = 4;
/// An Ethernet header with one tag.
pub(crate) const TAGGED_HEADER: usize = 18;
pub(crate) const MAX_TSO_HEADER: usize = 192;
/// An ESP trailer with the most padding, and its ICV.
pub(super) const MAX_TRAILER: usize = 21;
pub(super) const TRAILER_DS: usize = prm::inline_packet_ds(MAX_TRAILER as u32);
const _: () = assert!(prm::inline_header_ds(MAX_TSO_HEADER) + TRAILER_DS + MAX_SEGMENTS <= MAX_DS);

pub(super) const DESCRIBED: TxFlags = TxFlags::UDP_TUNNEL.union(TxFlags::IP_TUNNEL);
pub(super) const ANY_TUNNEL: TxFlags = TxFlags::TUNNEL.union(DESCRIBED);
pub(super) const ANY_L4: TxFlags = TxFlags::TCP_CHECKSUM
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::SEGMENT);
/// The work that is done on the inner packet of a tunnel.
pub(crate) const INSIDE: TxFlags = ANY_L4.union(TxFlags::IP_CHECKSUM);

/// Why a packet was not posted.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    /// It stays the caller's.
    Full,
    /// It can never be sent.
    Never(&'static str),
}

pub(super) const NO_KEY: Refusal = Refusal::Never("its memory cannot be registered");

/// What decides the form of each WQE.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Rules {
    /// The longest frame that the port sends.
    pub(crate) longest: u32,
    /// The longest packet to copy into an eMPW.
    pub(crate) inline_multi: u32,
    pub(crate) allowed: TxFlags,
    pub(crate) multi: MultiPacket,
    /// Whether the port's rings are too large to stay in the nearest cache.
    pub(crate) looks_ahead: bool,
    /// Whether the card puts a tag in a packet that has nothing inline.
    pub(crate) inserts_tags: bool,
    pub(crate) max_tso: u32,
    /// The longest packet to copy into its own WQE.
    pub(crate) inline_whole: usize,
    /// The bytes that the card wants inline in any case.
    pub(crate) inline_least: usize,
    /// The tunnels in which a packet may be segmented.
    pub(crate) segmented_tunnels: TxFlags,
    /// What the card can do inside a tunnel whose offsets it is given.
    pub(crate) software_parser: TxFlags,
    /// Whether it finds its own way into VXLAN and GRE.
    pub(crate) parses_tunnels: bool,
    pub(crate) metadata: bool,
    /// What the metadata of a frame that asks for protection has above its association's id.
    pub(crate) protection_tag: u32,
}

impl Rules {
    /// Linux gives the card the MTU plus an Ethernet header, one tag and the FCS, as one limit. So
    /// a frame with no tag may use the tag's four bytes.
    pub(crate) fn longest_for(mtu: u16) -> u32 {
        u32::from(mtu) + TAGGED_HEADER as u32
    }

    /// Whether the port was configured for all that a packet asks.
    #[inline(always)]
    pub(super) fn permit(&self, asked: &TxOffload) -> bool {
        self.allowed.contains(asked.flags)
            && (self.metadata || asked.metadata == 0 || asked.flags.contains(TxFlags::PROTECT))
            && (!asked.flags.contains(TxFlags::SEGMENT)
                || self.segmented_tunnels.contains(asked.flags & ANY_TUNNEL))
    }

    /// The metadata for the card. With this port's tag, no id can lead past the guard.
    #[inline(always)]
    pub(super) fn metadata_of(&self, asked: &TxOffload) -> u32 {
        match asked.flags.contains(TxFlags::PROTECT) {
            true => self.protection_tag | asked.metadata & AssociationId::MASK,
            false => asked.metadata,
        }
    }

    /// Whether the port sends a packet of this length, with so many bytes of tag added.
    #[inline(always)]
    pub(super) fn check_len(&self, len: usize, tag: usize) -> Result<(), Refusal> {
        if len < MIN_FRAME as usize {
            return Err(Refusal::Never("it is shorter than an Ethernet header"));
        }
        if len + tag > self.longest as usize {
            return Err(Refusal::Never(
                "it is longer than the port's MTU allows; raise the MTU, or send less",
            ));
        }
        Ok(())
    }
}
