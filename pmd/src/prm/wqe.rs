//! Work queue entries. A WQE is counted in 16-byte DSes, and an SQ in 64-byte WQEBBs.
//!
//! A send WQE has a control segment, an Ethernet segment and then data segments. A receive WQE has
//! only data segments. Fields are big-endian, in plain integers so that they stay in registers.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::cqe::SECOND;

pub(crate) const DS_SIZE: usize = 16;
pub(crate) const WQEBB_SIZE: usize = 64;
/// The control and Ethernet segments.
pub(crate) const HEADER_DS: usize = 2;
/// The size field has room for 63, but no other driver goes past this.
pub(crate) const MAX_DS: usize = 60;
/// Where an inline header starts, in the Ethernet segment's last two bytes.
pub(crate) const INLINE_HEADER: usize = HEADER_DS * DS_SIZE - 2;

pub(crate) const fn wqebbs(ds: usize) -> u32 {
    // `div_ceil` would guard against an overflow that cannot come.
    (ds as u32 + 3) >> 2
}

/// The DSes up to the end of an inline header.
pub(crate) const fn inline_header_ds(len: usize) -> usize {
    (INLINE_HEADER + len + DS_SIZE - 1) >> DS_SIZE.ilog2()
}

/// The longest inline header that leaves room for so many data segments.
pub(crate) const fn inline_header_room(data_segs: usize) -> usize {
    (MAX_DS - data_segs) * DS_SIZE - INLINE_HEADER
}

/// The DSes of a packet that is inlined in an eMPW, after its byte count.
pub(crate) const fn inline_packet_ds(len: u32) -> usize {
    (4 + len as usize).div_ceil(DS_SIZE)
}

/// What a send WQE does: its modifier in the top byte, and its opcode in the lowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Opcode {
    Nop = 0x00,
    RdmaWrite = 0x08,
    Send = 0x0a,
    Lso = 0x0e,
    Mpw = 0x0100_000e,
    Empw = 0x29,
    WaitForCqe = 0x0f,
    WaitForTime = 0x0200_000f,
    SendEnable = 0x17,
    Umr = 0x25,
}

/// The kind of WQE that sends several packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum MultiPacket {
    /// The card has none.
    None,
    /// MPW, on ConnectX-4 Lx: packets of equal length.
    Legacy,
    /// eMPW, on ConnectX-5 and later.
    Enhanced,
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct CtrlSeg {
    /// Modifier, WQE index, opcode, SQ number and DS count: what the doorbell register is given.
    pub(crate) doorbell: u64,
    /// In its lowest byte, when to write a CQE.
    pub(crate) flags: u32,
    pub(crate) immediate: u32,
}

impl CtrlSeg {
    pub(crate) const CQE_ON_FIRST_ERROR: u32 = 1 << 2;
    pub(crate) const CQE_ALWAYS: u32 = 2 << 2;
    /// The WQE waits for the UMRs before it.
    pub(crate) const SMALL_FENCE: u32 = 1 << 5;

    pub(crate) fn new(opcode: Opcode, index: u16, sqn: u32, ds: u8, flags: u32) -> Self {
        let first = u64::from(opcode as u32 | u32::from(index) << 8);
        let doorbell = (first << 32 | u64::from(sqn << 8 | u32::from(ds))).to_be();
        Self {
            doorbell,
            flags: flags.to_be(),
            immediate: 0,
        }
    }
}

/// Names the CQE that a WAIT is for, or the WQE up to which a SEND_EN enables an SQ.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct QueueSeg {
    _reserved: u64,
    index: u32,
    queue: u32,
}

impl QueueSeg {
    pub(crate) fn new(queue: u32, index: u32) -> Self {
        Self {
            _reserved: 0,
            index: index.to_be(),
            queue: queue.to_be(),
        }
    }
}

/// The two DSes of a WAIT for a time: the condition, and then the time with its mask.
pub(crate) struct WaitSeg;

impl WaitSeg {
    const CYCLIC_SMALLER: u64 = 5 << 32;

    /// The mask spans 8 seconds, or in nanoseconds the next power of two.
    pub(crate) fn until(time: u64, real_time: bool) -> [[u64; 2]; 2] {
        let (stamp, span) = match real_time {
            true => ((time / SECOND) << 32 | (time % SECOND), 8 << 32),
            false => (time, (8 * SECOND).next_power_of_two()),
        };
        [[Self::CYCLIC_SMALLER, 0], [stamp, span - 1]].map(|it| it.map(u64::to_be))
    }
}

/// The offloads, which all packets of a WQE share.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct EthSeg {
    /// For the software parser, a byte each: outer L4, outer L3, inner L4 and inner L3.
    pub(crate) swp_offsets: u32,
    pub(crate) cs_flags: u8,
    pub(crate) swp_flags: u8,
    pub(crate) mss: u16,
    pub(crate) metadata: u32,
    pub(crate) inline_len: u16,
    pub(crate) inline_start: u16,
}

impl EthSeg {
    /// In place of `inline_len`: the card inserts the 802.1Q tag that is in `inline_start`.
    pub(crate) const INSERT_VLAN: u16 = 1 << 15;
    /// Beside `inline_len`: the first data segment is a trailer for each frame, of ESP that follows the
    /// outer IP header.
    pub(crate) const INSERT_TRAILER: u16 = 1 << 14 | 1 << 10;
}

/// The checksums to fill in.
pub(crate) mod cs_flags {
    pub(crate) const INNER_L3: u8 = 0x10;
    pub(crate) const INNER_L4: u8 = 0x20;
    pub(crate) const L3: u8 = 0x40;
    pub(crate) const L4: u8 = 0x80;
}

/// Points a WQE of either direction at a buffer.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct DataSeg {
    pub(crate) byte_count: u32,
    pub(crate) lkey: u32,
    pub(crate) address: u64,
}

impl DataSeg {
    /// In the byte count: the bytes follow in place of a key and an address.
    pub(crate) const INLINE: u32 = 1 << 31;

    #[inline(always)]
    pub(crate) fn new(data: *const u8, len: u32, lkey: u32) -> Self {
        Self {
            byte_count: len.to_be(),
            lkey: lkey.to_be(),
            address: (data.expose_provenance() as u64).to_be(),
        }
    }
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<CtrlSeg>() == DS_SIZE && offset_of!(CtrlSeg, flags) == 8);
    assert!(size_of::<EthSeg>() == DS_SIZE && offset_of!(EthSeg, cs_flags) == 4);
    assert!(offset_of!(EthSeg, mss) == 6 && offset_of!(EthSeg, metadata) == 8);
    assert!(DS_SIZE + offset_of!(EthSeg, inline_start) == INLINE_HEADER);
    assert!(size_of::<DataSeg>() == DS_SIZE && offset_of!(DataSeg, address) == 8);
};

/// How the buffer of each WQE of an MPRQ is cut into strides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Striding {
    /// Log2 of the bytes in a stride.
    pub log_stride_size: u32,
    /// Log2 of the strides in a buffer.
    pub log_strides: u32,
}

impl Striding {
    /// The bytes in a buffer.
    pub fn buffer_size(self) -> u32 {
        1 << (self.log_stride_size + self.log_strides)
    }
}
