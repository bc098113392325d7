//! Completion queue entries.

use std::fmt;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const CQE_SIZE: usize = 64;
/// The mini CQEs in one array of a compressed run. Each has two words, of which the second is a
/// byte count.
pub(crate) const MINI_CQES: usize = 8;
/// In the enhanced layout the last one's place is the block's own tail.
pub(crate) const BLOCK_MINI_CQES: usize = 7;
/// Where the register that arms a CQ is, in a UAR.
pub(crate) const CQ_ARM_REGISTER: usize = 0x20;

/// The bits of a CQ's index.
pub(crate) const CQ_INDEX: u32 = 0xff_ffff;
pub(crate) const SECOND: u64 = 1_000_000_000;

/// A timestamp as a plain count. One in real time has its seconds in the upper half.
#[inline(always)]
pub(crate) fn nanoseconds(stamp: u64, real_time: bool) -> u64 {
    if real_time {
        (stamp >> 32) * SECOND + (stamp & 0xffff_ffff)
    } else {
        stamp
    }
}

/// The upper half of a CQE's last byte.
pub(crate) mod cqe_opcode {
    pub(crate) const SENT: u8 = 0x0;
    pub(crate) const RECEIVED: u8 = 0x2;
    pub(crate) const SEND_ERROR: u8 = 0xd;
    pub(crate) const RECEIVE_ERROR: u8 = 0xe;
    pub(crate) const INVALID: u8 = 0xf;
}

/// The parts of an MPRQ's byte count.
pub(crate) mod mprq_count {
    pub(crate) const LEN: u32 = 0xffff;
    pub(crate) const STRIDES: u32 = 0x3fff << 16;
    /// The strides hold no frame.
    pub(crate) const FILLER: u32 = 1 << 31;
}

/// What a mini CQE holds beside the byte count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum MiniFormat {
    /// The RSS hash.
    Hash,
    /// The checksum.
    Checksum,
    /// The checksum and the stride index.
    StrideIndex,
    /// The flow tag's low half and the stride index. The tag's top byte displaces the count's.
    FlowTag,
    /// In its second byte, the low half of a CQE's `headers`; then the stride index.
    Headers,
}

/// How compressed CQEs lie in their ring.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum CqLayout {
    /// A run has a title of its own, and an owner bit marks what is new.
    #[default]
    Basic = 0,
    /// Blocks of mini CQEs follow an ordinary CQE, their title. A count of laps marks what is new.
    Enhanced = 1,
}

/// A CQE, or the second half of a 128-byte one.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Cqe {
    /// Bit 0: a tunnel. Bit 1: its outer header is IPv6.
    pub(crate) tunnel: u8,
    _to_lro: [u8; 3],
    /// These four are of TCP segments that the card has merged.
    lro_flags: u8,
    pub(crate) lro_min_ttl: u8,
    pub(crate) lro_window: U16,
    pub(crate) lro_ack: U32,
    pub(crate) hash: U32,
    /// Which headers went into the hash; zero for none.
    pub(crate) hash_type: u8,
    _to_checksum: [u8; 3],
    /// Of merged segments, the sum of their payload.
    pub(crate) checksum: U16,
    _to_headers: [u8; 6],
    /// The protocols found, and their checksums.
    pub(crate) headers: U16,
    pub(crate) vlan: U16,
    pub(crate) lro_segments: u8,
    /// The RQ's.
    user_index: [u8; 3],
    /// Steering's register B.
    pub(crate) metadata: U32,
    _to_byte_count: [u8; 4],
    /// In the title of a compressed run, the number of packets.
    pub(crate) byte_count: U32,
    /// In an error, the last two bytes are the vendor's code and the syndrome.
    pub(crate) timestamp: U64,
    /// The low 24 bits: a received frame's flow tag, or the number of an SQ.
    flow_tag: U32,
    /// The WQE's index; on an MPRQ, the stride's.
    pub(crate) wqe_counter: U16,
    /// In the enhanced layout, the lap on which it was written.
    _lap: u8,
    pub(crate) op_own: u8,
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Cqe>() == CQE_SIZE && offset_of!(Cqe, hash) == 12);
    assert!(offset_of!(Cqe, headers) == 28 && offset_of!(Cqe, byte_count) == 44);
    assert!(offset_of!(Cqe, metadata) == 36 && offset_of!(Cqe, lro_segments) == 32);
    assert!(offset_of!(Cqe, lro_ack) == 8 && offset_of!(Cqe, checksum) == 20);
    assert!(offset_of!(Cqe, hash_type) == 16 && offset_of!(Cqe, flow_tag) == CqeTail::OFFSET);
};

impl Cqe {
    pub(crate) fn user_index(&self) -> usize {
        let [high, middle, low] = self.user_index;
        u32::from_be_bytes([0, high, middle, low]) as usize
    }

    pub(crate) fn opcode(&self) -> u8 {
        self.op_own >> 4
    }

    pub(crate) fn has_push(&self) -> bool {
        self.lro_flags & 0x40 != 0
    }

    /// Whether its TCP header has the ACK flag, with data or without.
    pub(crate) fn has_ack(&self) -> bool {
        matches!(self.headers.get() >> 4 & 7, 3 | 4)
    }

    pub(crate) fn flow_tag(&self) -> u32 {
        self.flow_tag.get() & 0xff_ffff
    }

    pub(crate) fn error(&self) -> CqError {
        let [.., vendor_code, syndrome] = self.timestamp.to_bytes();
        CqError {
            syndrome,
            vendor_code,
        }
    }
}

/// A CQE's last eight bytes, which one load reads whole.
#[derive(Clone, Copy)]
pub(crate) struct CqeTail(pub(crate) u64);

impl CqeTail {
    pub(crate) const OFFSET: usize = 56;
    /// The opcode and the format.
    pub(crate) const KIND: u64 = 0xfc << 56;
    /// The `KIND` of an ordinary received frame.
    pub(crate) const FRAME: u64 = (cqe_opcode::RECEIVED as u64) << 60;
    pub(crate) const OWNER: u64 = 1 << 56;
    pub(crate) const LAP: u64 = 0xff << 48;
    pub(crate) const FLOW_TAG: u64 = 0xffff_ff00;

    #[inline(always)]
    pub(crate) fn opcode(self) -> u8 {
        (self.0 >> 60) as u8
    }

    #[inline(always)]
    pub(crate) fn wqe_counter(self) -> u16 {
        ((self.0 >> 32) as u16).swap_bytes()
    }

    pub(crate) fn sqn(self) -> u32 {
        (self.0 as u32).swap_bytes() & 0xff_ffff
    }

    /// Whether it is the title of a compressed run, or in the enhanced layout a block.
    #[inline(always)]
    pub(crate) fn is_compressed(self) -> bool {
        self.0 >> 58 & 3 == 3
    }

    /// The mini CQEs in a block.
    #[inline(always)]
    pub(crate) fn block_len(self) -> u32 {
        u32::from(self.opcode()) + 1
    }
}

/// Why a WQE failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct CqError {
    pub(crate) syndrome: u8,
    pub(crate) vendor_code: u8,
}

impl CqError {
    pub(crate) fn is_too_long(self) -> bool {
        self.syndrome == 0x01
    }

    /// Whether the WQE was only cleared out after another's error.
    pub(crate) fn is_flush(self) -> bool {
        self.syndrome == 0x05
    }

    /// Whether an RQ stops until it is reset. An SQ always does.
    pub(crate) fn stops_rq(self) -> bool {
        matches!(self.syndrome, 0x02 | 0x04 | 0x05)
    }
}

impl fmt::Display for CqError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (syndrome, vendor_code) = (self.syndrome, self.vendor_code);
        let meaning = match syndrome {
            0x01 => "the frame does not fit the descriptor's buffers",
            0x02 => "the card cannot carry out the descriptor",
            0x04 => "a buffer is not registered under its key",
            0x05 => "the queue is in its error state",
            _ => "the card reports an error",
        };
        write!(
            f,
            "{meaning} (syndrome {syndrome:#04x}, vendor code {vendor_code:#04x})"
        )
    }
}
