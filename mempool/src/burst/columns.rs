//! A burst's arrays, and the moves between them and a buffer's header.

use std::ops::Range;
use std::ptr::NonNull;

use super::Burst;
use crate::buffer::Buffer;
use crate::home::PoolInner;
use crate::rx_info::status;
use crate::{Packet, RxInfo, TxOffload};

/// A vector store may pass the last entry by a whole vector.
const ROWS: usize = Burst::MAX_CAPACITY + 16;

/// Owns the packets in rows `0..count`.
#[repr(C, align(64))]
pub struct Columns {
    /// Each packet's first buffer.
    pub buffers: [Buffer; ROWS],
    /// Whole-packet lengths.
    pub lengths: [u32; ROWS],
    /// From each buffer's address to its first byte.
    pub offsets: [u32; ROWS],
    /// Status words.
    pub status: [u32; ROWS],
    /// RSS hashes.
    pub hashes: [u32; ROWS],
    /// Flow marks.
    pub marks: [u32; ROWS],
    /// Timestamps.
    pub timestamps: [u64; ROWS],
    /// The rows in use.
    pub count: usize,
    /// The most rows to use.
    pub capacity: usize,
    /// The pool of every packet, if they have one pool and none is `status::IN_HEADER`.
    /// Meaningless while there are no rows.
    pub uniform: Option<NonNull<PoolInner>>,
}

// SAFETY: it owns packets, which may move between threads.
unsafe impl Send for Columns {}
// SAFETY: and which may be read from several.
unsafe impl Sync for Columns {}

impl Columns {
    pub(super) fn new(capacity: usize) -> Box<Self> {
        Box::new(Self {
            buffers: [Buffer(NonNull::dangling()); ROWS],
            lengths: [0; ROWS],
            offsets: [0; ROWS],
            status: [0; ROWS],
            hashes: [0; ROWS],
            marks: [0; ROWS],
            timestamps: [0; ROWS],
            count: 0,
            capacity,
            uniform: None,
        })
    }

    /// Records that rows are about to be added from `home`; `None` if they are not plain.
    #[inline(always)]
    pub fn admit(&mut self, home: Option<NonNull<PoolInner>>) {
        self.uniform = if self.count == 0 || self.uniform == home {
            home
        } else {
            None
        };
    }

    /// Forgets the first `count` rows, whose packets have a new owner.
    #[inline(always)]
    pub fn forget_front(&mut self, count: usize) {
        if count > 0 && count < self.count {
            self.move_rows(count..self.count, 0);
        }
        self.count -= count;
    }

    #[inline(always)]
    fn words(&mut self) -> [&mut [u32; ROWS]; 5] {
        [
            &mut self.lengths,
            &mut self.offsets,
            &mut self.status,
            &mut self.hashes,
            &mut self.marks,
        ]
    }

    #[cold]
    pub(super) fn move_rows(&mut self, rows: Range<usize>, to: usize) {
        self.buffers.copy_within(rows.clone(), to);
        self.timestamps.copy_within(rows.clone(), to);
        for column in self.words() {
            column.copy_within(rows.clone(), to);
        }
    }

    #[inline]
    pub(super) fn copy_row(&mut self, from: usize, to: usize) {
        self.buffers[to] = self.buffers[from];
        self.timestamps[to] = self.timestamps[from];
        for column in self.words() {
            column[to] = column[from];
        }
    }

    #[inline]
    pub(super) fn rx_info(&self, row: usize) -> RxInfo {
        RxInfo::from_raw(
            self.status[row],
            self.hashes[row],
            self.marks[row],
            self.timestamps[row],
        )
    }

    /// The first segment of a row.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub(super) unsafe fn frame(&self, row: usize) -> *mut [u8] {
        let buffer = self.buffers[row];
        let len = if self.uniform.is_some() || self.status[row] & status::IN_HEADER == 0 {
            self.lengths[row] as usize
        } else {
            // SAFETY: the buffer is ours, and the bit says that its header is filled in.
            unsafe { buffer.header() }.len.into()
        };
        std::ptr::slice_from_raw_parts_mut(buffer.at(self.offsets[row] as usize), len)
    }

    /// Turns a row into a packet.
    ///
    /// # Safety
    /// The row holds a packet, and is overwritten or forgotten afterwards.
    #[inline]
    pub(super) unsafe fn take_row(&self, row: usize) -> Packet {
        // SAFETY: the buffer is ours, and its header is complete before it becomes a packet.
        unsafe {
            let header = self.buffers[row].header_mut();
            header.rx = self.rx_info(row);
            if self.status[row] & status::IN_HEADER == 0 {
                header.offset = self.offsets[row] as u16;
                (header.len, header.total) = (self.lengths[row] as u16, self.lengths[row]);
                header.tx = TxOffload::new();
            }
            Packet::from_raw(self.buffers[row])
        }
    }

    /// Overwrites a row. The caller keeps `count`.
    #[inline]
    pub(super) fn put_row(&mut self, row: usize, packet: Packet) {
        let buffer = packet.into_raw();
        // SAFETY: the packet was ours.
        let header = unsafe { buffer.header() };
        let plain = header.next.is_none() && header.tx == TxOffload::new();
        self.admit(plain.then_some(header.home));
        self.buffers[row] = buffer;
        self.lengths[row] = header.total;
        self.offsets[row] = header.offset.into();
        self.status[row] = header.rx.status | if plain { 0 } else { status::IN_HEADER };
        self.hashes[row] = header.rx.hash;
        self.marks[row] = header.rx.mark;
        self.timestamps[row] = header.rx.timestamp().unwrap_or(0);
    }

    /// Frees some rows' packets.
    ///
    /// # Safety
    /// The rows hold packets, and are overwritten or forgotten afterwards.
    #[inline]
    pub(super) unsafe fn free_rows(&self, rows: Range<usize>) {
        // SAFETY: the caller's promise; uniform rows are unchained and of that pool.
        unsafe {
            match self.uniform {
                Some(home) if !rows.is_empty() => PoolInner::give(home, &self.buffers[rows]),
                _ => rows.for_each(|row| drop(Packet::from_raw(self.buffers[row]))),
            }
        }
    }
}
