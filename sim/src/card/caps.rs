//! What each generation of card can do.

use std::ops::RangeInclusive;

use crate::{Model, Spec};

/// The most packets in one compressed run.
pub(crate) const LONGEST_RUN: u32 = 64;
pub(crate) const MAX_QUEUE_DEPTH: u32 = 1 << 15;
pub(crate) const MAX_CQ_ENTRIES: u32 = 1 << 22;
pub(crate) const MAX_TABLE_SIZE: u32 = 2048;
pub(crate) const MAX_TSO_BYTES: u32 = 1 << 18;
/// In kilobits a second.
pub(crate) const RATE_LIMITS: RangeInclusive<u32> = 1..=100_000_000;
pub(crate) const LOG_STRIDE_BYTES: RangeInclusive<u32> = 6..=13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MultiPacket {
    None,
    Legacy,
    Enhanced,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    pub pci_id: u16,
    pub firmware: [u16; 3],
    pub megabits: u32,
    pub clock_khz: u64,
    pub virtual_function: bool,
    pub multi_packet: MultiPacket,
    /// Whether a send must carry its L2 headers inside the descriptor.
    pub inline_l2: bool,
    /// Log2 of the fewest strides in a striding descriptor, if the card has those.
    pub min_log_strides: Option<u32>,
    pub software_parser: bool,
    pub inserts_vlan: bool,
    /// Compression and padding of 128-byte completions.
    pub wide_completions: bool,
    pub rate_limit: bool,
}

impl Caps {
    pub fn of(spec: &Spec) -> Self {
        let (pci_id, firmware, megabits, clock_khz) = match spec.model {
            Model::Cx4 => (0x1013, [12, 28, 2006], 100_000, 156_250),
            Model::Cx4Lx => (0x1015, [14, 32, 1010], 25_000, 156_250),
            Model::Cx5 => (0x1017, [16, 35, 3006], 100_000, 156_250),
            Model::Cx6Dx => (0x101d, [22, 36, 1010], 100_000, 1_000_000),
        };
        let (multi_packet, min_log_strides) = match spec.model {
            Model::Cx4 => (MultiPacket::None, None),
            Model::Cx4Lx if spec.vf => (MultiPacket::None, Some(9)),
            Model::Cx4Lx => (MultiPacket::Legacy, Some(9)),
            Model::Cx5 | Model::Cx6Dx => (MultiPacket::Enhanced, Some(3)),
        };
        let modern = multi_packet == MultiPacket::Enhanced;
        Self {
            pci_id: pci_id + u16::from(spec.vf),
            firmware,
            megabits,
            clock_khz,
            virtual_function: spec.vf,
            multi_packet,
            inline_l2: spec.min_inline.map_or(!modern, |bytes| bytes > 0),
            min_log_strides,
            software_parser: spec.model != Model::Cx4,
            inserts_vlan: modern,
            wide_completions: modern,
            rate_limit: !spec.vf,
        }
    }
}
