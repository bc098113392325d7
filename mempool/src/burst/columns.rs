//! A burst's arrays, and the moves between a row and a packet. None touches an ordinary packet's
//! buffer.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;

use crate::buffer::Buffer;
use crate::head::{IN_HEADER, ODD, SHARED};
use crate::hint::rare;
use crate::packet::{Frame, Packet};
use crate::pool_inner::PoolInner;
use crate::rx_info::{RxInfo, status};
use crate::segment::Segment;
use crate::tx_offload::TxOffload;

pub(super) const MAX_CAPACITY: usize = 512;
/// A vector store may pass the last entry by a whole vector.
const ROWS: usize = MAX_CAPACITY + 16;

/// The status bits of the columns that most frames leave unused.
const RARE: u32 =
    status::MARK | status::METADATA | status::TIMESTAMP | status::MERGED | status::SHARED;
/// How many columns of words come before those.
const USUAL_WORDS: usize = 4;

/// Owns the packets in rows `0..count`.
#[repr(C, align(64))]
pub struct Columns {
    /// Each packet's first buffer.
    pub buffers: [Buffer; ROWS],
    /// Whole-packet lengths.
    pub lengths: [u32; ROWS],
    /// Offsets and requests, as [`head`](crate::driver::head) lays them out.
    pub heads: [u32; ROWS],
    /// Status words.
    pub status: [u32; ROWS],
    /// RSS hashes.
    pub hashes: [u32; ROWS],
    /// Flow marks.
    pub marks: [u32; ROWS],
    /// Flow metadata.
    pub metadata: [u32; ROWS],
    /// Timestamps.
    pub timestamps: [u64; ROWS],
    /// The rows in use.
    pub count: usize,
    /// The most rows to use.
    pub capacity: usize,
    /// The pool of every row that is not odd. While there is no such row, it may be gone.
    pub pool: Option<NonNull<PoolInner>>,
    /// False unless some row that is not odd may share its buffer with another owner.
    pub shared: bool,
}

// SAFETY: it owns packets, which may move between threads.
unsafe impl Send for Columns {}
// SAFETY: packets may be read from several threads.
unsafe impl Sync for Columns {}

impl Columns {
    pub(super) fn new(capacity: usize) -> Box<Self> {
        Box::new(Self {
            buffers: [Buffer::NONE; ROWS],
            lengths: [0; ROWS],
            heads: [0; ROWS],
            status: [0; ROWS],
            hashes: [0; ROWS],
            marks: [0; ROWS],
            metadata: [0; ROWS],
            timestamps: [0; ROWS],
            count: 0,
            capacity,
            pool: None,
            shared: false,
        })
    }

    /// Prepares for rows of this pool. Those of any other become odd.
    #[inline(always)]
    pub fn admit(&mut self, pool: NonNull<PoolInner>) {
        if self.pool != Some(pool) {
            self.change_pool(pool);
        }
    }

    #[cold]
    fn change_pool(&mut self, pool: NonNull<PoolInner>) {
        (self.pool, self.shared) = (Some(pool), false);
        for row in 0..self.count {
            // SAFETY: rows under the count hold packets, and a header's pool never changes.
            let own = unsafe { self.buffers[row].header() }.pool;
            self.heads[row] = self.classify(own, self.heads[row]);
        }
    }

    /// Lets the first three packets choose the burst's pool by majority, so that a stranger at the
    /// front does not make all the others odd. It calls nothing, for its caller's registers' sake.
    #[inline(always)]
    fn vote(&mut self, pool: NonNull<PoolInner>) {
        if self.count == 0 {
            self.pool = Some(pool);
        // SAFETY: with a count of two, the second row holds a packet.
        } else if self.count == 2 && unsafe { self.frame(1) }.pool == pool {
            self.pool = Some(pool);
            self.heads[0] |= ODD;
            self.heads[1] = self.classify(pool, self.heads[1]);
        }
    }

    /// The head with which a packet enters a row.
    #[inline(always)]
    pub(super) fn classify(&mut self, pool: NonNull<PoolInner>, head: u32) -> u32 {
        if self.pool != Some(pool) {
            return head | ODD;
        }
        if head & (ODD | IN_HEADER) == ODD | IN_HEADER {
            return head;
        }
        self.shared |= head & SHARED != 0;
        // It may have been a stranger in its last burst.
        head & !ODD
    }

    /// Forgets the first `count` rows, whose packets have a new owner.
    #[inline(always)]
    pub fn forget_front(&mut self, count: usize) {
        if count == self.count {
            self.shared = false;
        } else if count > 0 {
            self.move_rows(count..self.count, 0);
        }
        self.count -= count;
    }

    #[cold]
    fn move_rows(&mut self, rows: Range<usize>, to: usize) {
        self.buffers.copy_within(rows.clone(), to);
        self.timestamps.copy_within(rows.clone(), to);
        for column in self.words() {
            column.copy_within(rows.clone(), to);
        }
    }

    #[inline(always)]
    pub(super) fn copy_row(&mut self, from: usize, to: usize) {
        self.buffers[to] = self.buffers[from];
        (self.lengths[to], self.heads[to]) = (self.lengths[from], self.heads[from]);
        self.set_rx_info(to, self.rx_info(from));
    }

    #[inline(always)]
    fn words(&mut self) -> [&mut [u32; ROWS]; 6] {
        [
            &mut self.lengths,
            &mut self.heads,
            &mut self.status,
            &mut self.hashes,
            &mut self.marks,
            &mut self.metadata,
        ]
    }

    /// The first segment of a row, odd or not.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub unsafe fn segment(&self, row: usize) -> Segment {
        // SAFETY: the row holds a packet, and the view ends here.
        let frame = unsafe { self.frame(row) };
        match frame.own_header() {
            Some(header) => header.segment(),
            None => Segment {
                buffer: frame.buffer,
                data: frame.first_raw().cast(),
                len: frame.len,
                pool: frame.pool,
            },
        }
    }

    /// Whether segments follow a row's first. Only then may [`Buffer::next_segment`] be called.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub unsafe fn is_chained(&self, row: usize) -> bool {
        // SAFETY: the row holds a packet, and the view ends here.
        unsafe { self.frame(row) }.is_chained()
    }

    /// What a row, odd or not, asks of the card.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub unsafe fn tx_offload(&self, row: usize) -> TxOffload {
        // SAFETY: the row holds a packet, and the view ends here.
        unsafe { self.frame(row) }.tx_offload()
    }

    /// What a row asks of the card, if it is one buffer of the burst's pool that is either not odd or
    /// has no other owner. Its columns then say where its bytes are.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub unsafe fn request_of_single(&self, row: usize) -> Option<TxOffload> {
        // SAFETY: a row that holds a packet is in the arrays, and with `IN_HEADER` has its header to itself.
        let (head, header) = unsafe {
            (
                *self.heads.get_unchecked(row),
                self.buffers.get_unchecked(row).header(),
            )
        };
        if head & (IN_HEADER | SHARED) == IN_HEADER {
            let pool = self.pool.map_or(std::ptr::null_mut(), NonNull::as_ptr);
            let is_single = (header.pool.as_ptr() == pool) & header.next.get().is_none();
            return is_single.then(|| header.tx.get());
        }
        rare();
        // SAFETY: the row holds a packet.
        (head & ODD == 0).then(|| unsafe { self.tx_offload(row) })
    }

    /// Continues a row that was just received in further buffers, each filled from the start of
    /// its headroom. The first buffer has `first` bytes, and `room` gives the most in each other.
    ///
    /// # Safety
    /// The row's length is over `first`, and each buffer has its room. `tails` are the caller's, are
    /// just enough for the rest, and are not used again.
    #[inline]
    pub unsafe fn chain(
        &mut self,
        row: usize,
        first: u32,
        tails: &[Buffer],
        room: impl Fn(usize) -> u32,
    ) {
        // SAFETY: a buffer that was just received has no other owner, so its header is free.
        let mut last = unsafe { self.buffers[row].header() };
        last.describe(self.heads[row] as u16, first as u16);
        last.tx.set(TxOffload::new());
        let mut left = self.lengths[row] - first;
        for (index, &tail) in tails.iter().enumerate() {
            let len = left.min(room(index));
            last.next.set(Some(tail));
            // SAFETY: a tail has no other owner either.
            last = unsafe { tail.header() };
            last.describe(Buffer::HEADER_SIZE as u16, len as u16);
            left -= len;
        }
        self.heads[row] |= IN_HEADER | ODD;
    }

    #[inline(always)]
    pub(super) fn rx_info(&self, row: usize) -> RxInfo {
        RxInfo {
            status: self.status[row],
            hash: self.hashes[row],
            mark: self.marks[row],
            metadata: self.metadata[row],
            timestamp: self.timestamps[row],
        }
    }

    /// A view of a row.
    ///
    /// # Safety
    /// The row holds a packet, which does not change while the view is used.
    #[inline(always)]
    pub(super) unsafe fn frame(&self, row: usize) -> ManuallyDrop<Frame> {
        // SAFETY: a row that holds a packet is in the arrays. If it is not odd, it is of `pool`.
        unsafe {
            std::hint::assert_unchecked(row < MAX_CAPACITY);
            let (buffer, head) = (self.buffers[row], self.heads[row]);
            ManuallyDrop::new(Frame {
                buffer,
                pool: match head & ODD {
                    0 => self.pool.unwrap_unchecked(),
                    _ => {
                        rare();
                        buffer.header().pool
                    }
                },
                head,
                len: self.lengths[row],
            })
        }
    }

    /// Turns a row into a packet.
    ///
    /// # Safety
    /// The row holds a packet, and is overwritten or forgotten afterwards.
    #[inline(always)]
    pub(super) unsafe fn take_row(&self, row: usize) -> Packet {
        // SAFETY: the row gives its packet up, so the view may become the owner.
        let frame = unsafe { self.frame(row) };
        let rx = self.rx_info(row);
        let frame = ManuallyDrop::into_inner(frame);
        Packet { frame, rx }
    }

    /// Adds a row.
    ///
    /// # Safety
    /// The count is under the capacity.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, packet: Packet) {
        let (frame, row) = (ManuallyDrop::new(packet.frame), self.count);
        // SAFETY: the capacity is at most that.
        unsafe { std::hint::assert_unchecked(row < MAX_CAPACITY) };
        let mut head = frame.head;
        if self.pool != Some(frame.pool) || head & (ODD | SHARED) != 0 {
            rare();
            if self.pool != Some(frame.pool) {
                self.vote(frame.pool);
            }
            head = self.classify(frame.pool, head);
        }
        self.heads[row] = head;
        self.buffers[row] = frame.buffer;
        self.lengths[row] = frame.len;
        self.set_rx_info(row, packet.rx);
        self.count = row + 1;
    }

    #[inline(always)]
    pub(super) fn set_rx_info(&mut self, row: usize, rx: RxInfo) {
        (self.status[row], self.hashes[row]) = (rx.status, rx.hash);
        if rx.status & RARE != 0 {
            rare();
            (self.marks[row], self.timestamps[row]) = (rx.mark, rx.timestamp);
            self.metadata[row] = rx.metadata;
        }
    }

    /// Adds clones of the first `count` rows to `other`, column by column. Returns false, having
    /// done nothing, if one of them uses its header or is odd.
    ///
    /// # Safety
    /// `count` is from 1 to the rows held, and `other` has room for that many.
    pub(super) unsafe fn share_plain(&mut self, count: usize, other: &mut Self) -> bool {
        let all = self.heads[..count].iter().fold(0, |all, head| all | head);
        let Some(pool) = self.pool.filter(|_| all & (ODD | IN_HEADER) == 0) else {
            return false;
        };
        for (buffer, &head) in self.buffers.iter().zip(&self.heads[..count]) {
            // SAFETY: the row owns its buffer.
            unsafe { buffer.header() }.add_owner(head & SHARED == 0);
        }
        self.heads[..count]
            .iter_mut()
            .for_each(|head| *head |= SHARED);
        other.admit(pool);
        let to = other.count..other.count + count;
        other.buffers[to.clone()].copy_from_slice(&self.buffers[..count]);
        let mut columns = USUAL_WORDS;
        if self.status[..count].iter().fold(0, |all, it| all | it) & RARE != 0 {
            other.timestamps[to.clone()].copy_from_slice(&self.timestamps[..count]);
            columns = usize::MAX;
        }
        for (into, from) in other.words().into_iter().zip(self.words()).take(columns) {
            into[to.clone()].copy_from_slice(&from[..count]);
        }
        (self.shared, other.shared, other.count) = (true, true, to.end);
        true
    }

    /// Frees the rows that a drain has left. Out of line, it lets the drain stay in registers.
    ///
    /// # Safety
    /// The rows hold packets, and lie past the count.
    #[inline(never)]
    pub(super) unsafe fn end_drain(&mut self, rows: Range<usize>) {
        let shared = self.shared;
        self.shared &= self.count > 0;
        if rows.is_empty() {
            return;
        }
        let heads = self.heads[rows.clone()].iter();
        let odd = heads.fold(0, |all, head| all | head) & ODD != 0;
        // SAFETY: rows that are not odd are single buffers of `pool`, and unshared unless it says so.
        unsafe {
            match self.pool {
                Some(_) if shared && !odd => Buffer::free_segments(&self.buffers[rows]),
                Some(pool) if !odd => PoolInner::give(pool, &self.buffers[rows]),
                _ => rows.for_each(|row| drop(self.take_row(row))),
            }
        }
    }
}
