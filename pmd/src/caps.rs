//! What the device reports, in the terms that the driver decides by.

use std::ops::RangeInclusive;

use crate::prm::{MiniFormat, MultiPacket};

/// The shapes that a striding queue may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StridingLimits {
    /// Log2 of the bytes in a stride.
    pub log_stride_size: RangeInclusive<u32>,
    /// Log2 of the strides in a buffer.
    pub log_strides: RangeInclusive<u32>,
    /// Log2 of the smallest buffer. Where the card cannot be asked, it is what DPDK assumes.
    pub log_min_buffer: u32,
}

/// What the flows of one direction can do. Without DevX, all is zero.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TableCaps {
    /// The highest level of a firmware table, or zero if those cannot be changed in place.
    pub max_level: u32,
    pub log_max_size: u32,
    /// An entry may lead to a table on any level.
    pub ignores_levels: bool,
    /// The most actions in one list of rewrites.
    pub rewrites: u32,
    /// A bit for each register C, from C0 up.
    pub registers: u32,
    /// The VLAN tags that one entry can take off, and put on.
    pub pops: u32,
    pub pushes: u32,
    /// The same entry can reformat too.
    pub reformats_with_tags: bool,
    pub decap: bool,
    pub decap_ip: bool,
    /// The longest headers that can be put on a frame.
    pub encap_bytes: u32,
    pub encap_ip: bool,
    /// It cannot match the IP version, outside a tunnel and inside.
    pub lacks_ip_version: [bool; 2],
    pub matches_spi: bool,
}

/// What flows can do.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FlowCaps {
    /// They can be those of matchers and firmware tables, and not only those of verbs.
    pub devx: bool,
    /// The port is one of a switch, whose sent frames a flow cannot tell apart.
    pub in_switch: bool,
    /// A bit for each protocol in the flex parser's profile.
    pub flex_protocols: u32,
    /// For received frames, and for sent ones.
    pub tables: [TableCaps; 2],
}

impl FlowCaps {
    pub fn of(&self, egress: bool) -> &TableCaps {
        &self.tables[usize::from(egress)]
    }
}

/// The crypto engines that the driver can use.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Engines {
    pub ipsec: bool,
    pub macsec: bool,
    pub xts: bool,
    pub big_endian_tweak: bool,
}

/// The abilities and limits of a device.
#[derive(Debug, Clone)]
pub struct Caps {
    /// The firmware version.
    pub firmware: String,
    /// The verbs ports, representors included.
    pub ports: u32,
    /// The most queues of each direction.
    pub max_queues: u32,
    /// The most descriptors in a receive queue, and blocks in a send queue: a power of two.
    pub max_ring: u32,
    /// The largest completion queue.
    pub max_cq_entries: u32,
    /// The most buffers in a receive descriptor.
    pub max_segments: u32,
    /// Checksums, both ways.
    pub checksum: bool,
    /// VLAN stripping.
    pub vlan_strip: bool,
    /// Leaving the FCS in the frame.
    pub keep_fcs: bool,
    /// Padding received frames to the end of a cache line.
    pub end_padding: bool,
    /// The largest TSO payload, or zero.
    pub max_tso: u32,
    /// Parsing both VXLAN and GRE, which one flag offers to applications.
    pub tunnels: bool,
    /// Taking header offsets from the descriptor.
    pub software_parser: bool,
    /// Checksums by those offsets.
    pub software_parser_checksum: bool,
    /// TSO by those offsets.
    pub software_parser_tso: bool,
    /// The bytes that each send descriptor must hold inline, `txq_inline_min` considered.
    pub min_inline: u32,
    /// The card inserts VLAN tags, so that no header need be inline for that.
    pub vlan_insert: bool,
    /// What the card offers, whatever `txq_mpw_en` says.
    pub multi_packet: MultiPacket,
    /// The formats in which the card compresses CQEs.
    pub mini_formats: Vec<MiniFormat>,
    /// Compression in the enhanced layout.
    pub enhanced_compression: bool,
    /// Compression with 128-byte entries.
    pub compress_wide_entries: bool,
    /// Padding of 128-byte entries.
    pub pad_wide_entries: bool,
    /// Striding receive queues.
    pub striding: Option<StridingLimits>,
    /// The largest indirection table.
    pub max_rss_table: u32,
    /// Hashing the headers inside a tunnel.
    pub inner_hash: bool,
    pub(crate) flows: FlowCaps,
    pub(crate) engines: Engines,
    /// The lowest and highest rate limit, in kilobits a second.
    pub rate_limit_kbps: Option<(u32, u32)>,
    /// Merging TCP segments.
    pub lro: bool,
    /// Rings that several RQs share.
    pub shared_rx: bool,
    /// Having a frame wait for a buffer.
    pub delay_drop: bool,
    /// Log2 of the largest buffer of a hairpin, or zero for none.
    pub log_max_hairpin_bytes: u32,
    /// Sends that wait for a time, or with `tx_pp`, for a clock queue.
    pub schedules: bool,
    /// Whether timestamps are in real time.
    pub real_time: bool,
    /// The frequency of the clock that stamps completions.
    pub clock_khz: Option<u64>,
}

impl Caps {
    /// Whether the card compresses completions in this format.
    pub fn compresses(&self, format: MiniFormat) -> bool {
        self.mini_formats.contains(&format)
    }
}
