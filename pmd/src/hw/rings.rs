//! Where the memory of a queue is. It is valid while the queue lives.

use std::ptr::NonNull;

/// The memory of a CQ.
#[derive(Debug, Clone, Copy)]
pub struct CqRing {
    /// The first CQE, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of CQEs, a power of two.
    pub entries: u32,
    /// 64 or 128.
    pub entry_size: u32,
    /// Two big-endian words: the consumer index, then the arming request.
    pub doorbell_record: NonNull<u32>,
    /// The queue's number.
    pub cqn: u32,
    /// The page of registers. The arming register is at offset 0x20.
    pub uar: NonNull<u8>,
}

/// The memory of an RQ.
#[derive(Debug, Clone, Copy)]
pub struct RqRing {
    /// The first WQE, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of WQEs: the request rounded up to a power of two, and to 64 bytes.
    pub entries: u32,
    /// The bytes in each.
    pub entry_size: u32,
    /// The big-endian count of WQEs posted.
    pub doorbell_record: NonNull<u32>,
}

/// The memory of an SQ.
#[derive(Debug, Clone, Copy)]
pub struct SqRing {
    /// The first WQEBB, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of WQEBBs, a power of two.
    pub blocks: u32,
    /// The big-endian count of WQEBBs posted: the record's second word.
    pub doorbell_record: NonNull<u32>,
    /// The doorbell register, which other queues may share.
    pub register: NonNull<u64>,
    /// Whether a write to the register needs a barrier after it.
    pub write_combining: bool,
    /// The queue's number.
    pub qpn: u32,
}
