//! What each generation of card can do.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use crate::frame::FlexParser;
use crate::named::{Named, named_enum};

/// The most packets in one compressed run.
pub(crate) const LONGEST_RUN: u32 = 64;
pub(crate) const MAX_QUEUE_DEPTH: u32 = 1 << 15;
pub(crate) const MAX_CQ_ENTRIES: u32 = 1 << 22;
pub(crate) const MAX_TABLE_SIZE: u32 = 2048;
pub(crate) const MAX_SEND_WQE_BYTES: u32 = 1024;
pub(crate) const MAX_RECEIVE_WQE_BYTES: u32 = 512;
pub(crate) const MAX_TSO_BYTES: u32 = 1 << 18;
/// In kilobits a second.
pub(crate) const RATE_LIMITS: RangeInclusive<u32> = 1..=100_000_000;
pub(crate) const LOG_STRIDE_BYTES: RangeInclusive<u32> = 6..=13;
/// Of the buffer of a striding WQE.
pub(crate) const LOG_LEAST_STRIDING_BYTES: u32 = 14;
/// LRO merges only segments with more payload than this.
pub(crate) const LRO_MIN_MSS: usize = 64;
/// In microseconds.
pub(crate) const LRO_TIMEOUTS: [u32; 4] = [8, 16, 32, 1024];
pub(crate) const LOG_HAIRPIN_BYTES: RangeInclusive<u32> = 10..=20;

named_enum! {
    /// A generation of ConnectX.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    Model {
        /// ConnectX-4.
        Cx4 = "cx4",
        /// ConnectX-4 Lx.
        Cx4Lx = "cx4lx",
        /// ConnectX-5.
        #[default]
        Cx5 = "cx5",
        /// ConnectX-6 Dx.
        Cx6Dx = "cx6dx",
        /// ConnectX-7.
        Cx7 = "cx7",
    }
}

impl Model {
    /// Every model, oldest first.
    pub const ALL: &[Self] = Self::VARIANTS;
}

impl Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.key())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MultiPacket {
    None,
    Legacy,
    Enhanced,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    pub model: Model,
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
    /// Mini entries with flow tags or header types, and the enhanced layout.
    pub newer_compression: bool,
    pub rate_limit: bool,
    /// Flow counters that are made in bulks, and written to memory.
    pub counter_bulks: bool,
    /// Whether steering has registers, rewrites headers, and adds and takes off tags and tunnels.
    pub edits_frames: bool,
    pub lro: bool,
    pub hairpin: bool,
    /// Whether RQs can take their WQEs from an RMP.
    pub shared_rings: bool,
    /// Whether a switch marks frames with their vport in register C0.
    pub marks_sources: bool,
    /// Whether an RQ can have a frame wait for a buffer.
    pub delay_drop: bool,
    /// Static, non-wire and cross-channel SQs, a rate in WQEs, and a WAIT for a CQE.
    pub clock_queue: bool,
    /// A WAIT for a time.
    pub wait_on_time: bool,
    /// Whether the firmware's real-time clock is on.
    pub real_time: bool,
    pub flex_parser: FlexParser,
    /// Whether firmware takes commands from users.
    pub devx: bool,
    /// The engines for IPsec and AES-XTS.
    pub crypto: bool,
    pub macsec: bool,
    /// Whether a key takes several data units, and then its tweak big-endian.
    pub multi_block_xts: bool,
}

impl Caps {
    pub fn of(model: Model, vf: bool, min_inline: Option<u8>) -> Self {
        let (pci_id, firmware, megabits, clock_khz) = match model {
            Model::Cx4 => (0x1013, [12, 28, 2006], 100_000, 156_250),
            Model::Cx4Lx => (0x1015, [14, 32, 1010], 25_000, 156_250),
            Model::Cx5 => (0x1017, [16, 35, 3006], 100_000, 156_250),
            Model::Cx6Dx => (0x101d, [22, 36, 1010], 100_000, 1_000_000),
            Model::Cx7 => (0x1021, [28, 39, 1002], 100_000, 1_000_000),
        };
        let (multi_packet, min_log_strides) = match model {
            Model::Cx4 => (MultiPacket::None, None),
            Model::Cx4Lx if vf => (MultiPacket::None, Some(9)),
            Model::Cx4Lx => (MultiPacket::Legacy, Some(9)),
            _ => (MultiPacket::Enhanced, Some(3)),
        };
        let modern = multi_packet == MultiPacket::Enhanced;
        let recent = matches!(model, Model::Cx6Dx | Model::Cx7);
        Self {
            model,
            pci_id: pci_id + u16::from(vf),
            firmware,
            megabits,
            clock_khz,
            virtual_function: vf,
            multi_packet,
            inline_l2: min_inline.map_or(!modern, |bytes| bytes > 0),
            min_log_strides,
            software_parser: model != Model::Cx4,
            inserts_vlan: modern,
            wide_completions: modern,
            newer_compression: recent,
            rate_limit: !vf,
            counter_bulks: modern,
            edits_frames: modern,
            lro: modern,
            hairpin: modern,
            shared_rings: modern,
            marks_sources: false,
            delay_drop: modern && !vf,
            clock_queue: recent && !vf,
            wait_on_time: model == Model::Cx7,
            real_time: false,
            crypto: false,
            macsec: false,
            multi_block_xts: model == Model::Cx7,
            flex_parser: match modern {
                true => FlexParser::profile(0),
                false => FlexParser::default(),
            },
            devx: true,
        }
    }

    /// Those of the port's cable.
    pub fn lanes(&self) -> u32 {
        if self.megabits > 25_000 { 4 } else { 1 }
    }

    /// What a passive copper cable says of itself: SFP28 or QSFP28.
    pub fn cable_eeprom(&self) -> [u8; 256] {
        let (identifier, page) = if self.lanes() == 1 {
            (0x03, 0)
        } else {
            (0x11, 128)
        };
        let mut eeprom = [0; 256];
        eeprom[0] = identifier;
        // A QSFP28 says here that it has no further pages.
        eeprom[2] = 1 << 2;
        let fields = &mut eeprom[page..];
        fields[0] = identifier;
        fields[2] = 0x23;
        fields[20..36].copy_from_slice(b"POLLUX          ");
        fields[40..56].copy_from_slice(b"SIMULATED CABLE ");
        fields[63] = fields[..63].iter().fold(0, |sum, it| it.wrapping_add(sum));
        eeprom
    }
}
