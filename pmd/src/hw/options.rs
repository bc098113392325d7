//! What CQs, RQs, SQs, TIRs and flows are made with.

use std::sync::Arc;

use super::pattern::Pattern;
use crate::prm::{CqLayout, DS_SIZE, MiniFormat, Striding, WQEBB_SIZE};

/// `flag` if it is wanted, and otherwise no bits.
pub(super) fn flag(wanted: bool, flag: u32) -> u32 {
    if wanted { flag } else { 0 }
}

/// Whether the user has told libmlx5, and so us, to ring doorbells through non-cached mappings.
pub(super) fn blue_flame_is_off() -> bool {
    std::env::var_os("MLX5_SHUT_UP_BF").is_some_and(|it| it != "0")
}

/// How to make a CQ.
#[derive(Debug, Clone, Default)]
pub struct CqOptions {
    /// The size of the ring, which is rounded up to a power of two, and to at least 2.
    pub entries: u32,
    /// CQEs of 128 bytes instead of 64, whatever `MLX5_CQE_SIZE` says.
    pub wide_entries: bool,
    /// Has the card write the whole of a wide CQE.
    pub pad_entries: bool,
    /// Lets the card compress.
    pub compression: Option<MiniFormat>,
    /// Only DevX has a choice.
    pub layout: CqLayout,
    /// Each CQE overwrites the last. Only DevX can do it.
    pub collapsed: bool,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

impl CqOptions {
    /// The ring's entries, and the bytes of each.
    pub(super) fn ring(&self) -> (u32, u32) {
        let entries = self.entries.clamp(2, 1 << 30).next_power_of_two();
        (entries, if self.wide_entries { 128 } else { 64 })
    }
}

/// How to make an RQ.
#[derive(Debug, Clone, Default)]
pub struct RqOptions {
    /// The WQEs, at least.
    pub entries: u32,
    /// The buffers in each WQE. Zero means one.
    pub segments: u32,
    /// Makes it a striding queue.
    pub striding: Option<Striding>,
    /// Strips the outer VLAN tag.
    pub vlan_strip: bool,
    /// Leaves the FCS in the frame.
    pub keep_fcs: bool,
    /// Lets the card write on to the end of the cache line.
    pub end_padding: bool,
    /// Has a frame wait for a buffer.
    pub delay_drop: bool,
    /// The ring is an RMP, for the RQs of several ports.
    pub shared: bool,
    /// The longest frame that TIRs may merge for it, or zero.
    pub lro_bytes: u32,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

impl RqOptions {
    /// The ring's entries, and the bytes of each. It is at least a WQEBB long.
    pub(super) fn ring(&self) -> (u32, u32) {
        let header = u32::from(self.striding.is_some());
        let entry_size = (self.segments.max(1) + header).next_power_of_two() * DS_SIZE as u32;
        let fewest = WQEBB_SIZE as u32 / entry_size;
        (self.entries.next_power_of_two().max(fewest), entry_size)
    }
}

/// What an SQ is for. Only DevX has the last two.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SqRole {
    /// Frames.
    #[default]
    Send,
    /// It repeats its one WQE, as far as it is enabled.
    Clock {
        /// How often in a second.
        rate: u32,
    },
    /// It enables a clock queue.
    Rearm,
}

/// How to make an SQ.
#[derive(Debug, Clone, Default)]
pub struct SqOptions {
    /// The port's number on its device.
    pub port: u8,
    /// The WQEBBs, at least.
    pub entries: u32,
    /// Asks for a BlueFlame register that no other queue has.
    pub blue_flame: bool,
    /// What it is for.
    pub role: SqRole,
    /// Has the card pace the queue.
    pub rate_limit_kbps: Option<u32>,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

bitflags::bitflags! {
    /// The fields that a TIR hashes.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub(crate) struct HashFields: u8 {
        const SOURCE_IP = 1 << 0;
        const DESTINATION_IP = 1 << 1;
        const SOURCE_PORT = 1 << 2;
        const DESTINATION_PORT = 1 << 3;
        /// The addresses are IPv6's, not IPv4's.
        const IPV6 = 1 << 4;
        /// The ports are UDP's, not TCP's.
        const UDP = 1 << 5;
        /// All are those inside a tunnel.
        const INNER = 1 << 6;
        /// ESP's, in place of ports.
        const SPI = 1 << 7;
    }
}

/// How a TIR treats frames.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TirOptions {
    pub key: Arc<[u8]>,
    /// With none, the RQT must have one entry.
    pub fields: HashFields,
    /// Reports the types and checksums of inner headers, and allows hashing them.
    pub tunnels: bool,
    /// Only a TIR of DevX can be.
    pub symmetric: bool,
}

/// The flows that a frame meets together. Those of group 0 are in the kernel's root table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlowTable {
    pub egress: bool,
    pub group: u32,
}

impl FlowTable {
    pub fn is_root(self) -> bool {
        self.group == 0
    }

    /// The first level for rules. Frames that ask for protection must meet no rule.
    pub fn first_level(self) -> u16 {
        (self.egress && self.is_root()).into()
    }
}

/// The levels of one priority of rules.
pub(crate) const LEVELS_PER_PRIORITY: u16 = 3;

/// Where a flow is, and what it matches.
#[derive(Debug)]
pub(crate) struct FlowOptions<'a> {
    pub table: FlowTable,
    /// The lowest that matches wins.
    pub level: u16,
    /// Without this, the kernel moves a flow of verbs for a multicast address behind all levels.
    pub keep_level: bool,
    pub pattern: &'a Pattern,
    pub tag: Option<u32>,
}
