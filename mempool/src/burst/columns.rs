//! A burst's arrays, and the moves between a row and a packet. None touches an ordinary packet's
//! buffer.

use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::ptr::NonNull;

use crate::buffer::Buffer;
use crate::head::{IN_HEADER, ODD, SHARED};
use crate::packet::{Frame, Packet};
use crate::pool_inner::PoolInner;
use crate::rx_info::{RxInfo, status};
use crate::segment::Segment;
use crate::tx_offload::TxOffload;

pub(super) const MAX_CAPACITY: usize = 512;
/// A vector store may pass the last entry by a whole vector.
const ROWS: usize = MAX_CAPACITY + 16;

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

    /// Prepares for one more packet, of this pool. The first three packets choose the burst's pool
    /// by majority, so that a stranger at the front does not make all the others odd.
    #[inline(always)]
    pub(super) fn admit_one(&mut self, pool: NonNull<PoolInner>) {
        // SAFETY: with a count of two, the second row holds a packet.
        let outvoted = |this: &Self| this.count == 2 && unsafe { this.frame(1) }.pool == pool;
        if self.pool != Some(pool) && (self.count == 0 || outvoted(self)) {
            self.change_pool(pool);
        }
    }

    /// The head with which a packet enters a row.
    #[inline(always)]
    fn classify(&mut self, pool: NonNull<PoolInner>, head: u32) -> u32 {
        if self.pool != Some(pool) {
            return head | ODD;
        }
        if head & (ODD | SHARED) == 0 || head & (ODD | IN_HEADER) == ODD | IN_HEADER {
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
        self.timestamps[to] = self.timestamps[from];
        for column in self.words() {
            column[to] = column[from];
        }
    }

    #[inline(always)]
    fn words(&mut self) -> [&mut [u32; ROWS]; 5] {
        [
            &mut self.lengths,
            &mut self.heads,
            &mut self.status,
            &mut self.hashes,
            &mut self.marks,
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

    /// Continues a row that was just received in further buffers, each filled from the start of
    /// its headroom.
    ///
    /// # Safety
    /// The row's length is over its buffer's data room. `tails` are the caller's, are of the same
    /// pool, are just enough for the rest, and are not used again.
    #[inline]
    pub unsafe fn chain(&mut self, row: usize, tails: &[Buffer]) {
        // SAFETY: a buffer that was just received has no other owner, so its header is free.
        let mut last = unsafe { self.buffers[row].header() };
        let (end, offset) = (last.pool().end_offset() as u32, self.heads[row]);
        last.describe(offset as u16, (end - offset) as u16);
        last.tx.set(TxOffload::new());
        let mut left = self.lengths[row] - (end - offset);
        for &tail in tails {
            let len = left.min(end - Buffer::HEADER_SIZE as u32);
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
                    _ => buffer.header().pool,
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

    /// Overwrites a row. The caller keeps `count`.
    #[inline(always)]
    pub(super) fn put_row(&mut self, row: usize, packet: Packet) {
        let (frame, rx) = (ManuallyDrop::new(packet.frame), packet.rx);
        if rx.status & (status::MARK | status::TIMESTAMP) != 0 {
            (self.marks[row], self.timestamps[row]) = (rx.mark, rx.timestamp);
        }
        self.heads[row] = self.classify(frame.pool, frame.head);
        self.buffers[row] = frame.buffer;
        self.lengths[row] = frame.len;
        self.status[row] = rx.status;
        self.hashes[row] = rx.hash;
    }

    /// Lends a row as a packet. Once `change` is inlined, only what it used is loaded or stored.
    ///
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub(super) unsafe fn lend<T, F>(&mut self, row: usize, change: F) -> T
    where
        F: FnOnce(&mut Packet) -> T,
    {
        // SAFETY: the loan overwrites the row, even in a panic.
        let packet = ManuallyDrop::new(unsafe { self.take_row(row) });
        let mut loan = Loan::<F> {
            lent: Identity::of(&packet),
            packet,
            columns: self,
            row,
            borrower: PhantomData,
        };
        let result = change(&mut loan.packet);
        // SAFETY: the loan is forgotten at once.
        unsafe { loan.end() };
        mem::forget(loan);
        result
    }

    /// Frees some rows' packets.
    ///
    /// # Safety
    /// The rows hold packets, and are overwritten or forgotten afterwards.
    #[inline]
    pub(super) unsafe fn free_rows(&self, rows: Range<usize>) {
        let heads = self.heads[rows.clone()].iter();
        let odd = heads.fold(0, |all, head| all | head) & ODD != 0;
        // SAFETY: rows that are not odd are single buffers of `pool`, and unshared unless it says so.
        unsafe {
            match self.pool {
                Some(_) if self.shared && !odd => Buffer::free_segments(&self.buffers[rows]),
                Some(pool) if !rows.is_empty() && !odd => {
                    PoolInner::give(pool, &self.buffers[rows])
                }
                _ => rows.for_each(|row| drop(self.take_row(row))),
            }
        }
    }
}

/// What an ordinary change leaves as it was.
#[derive(PartialEq)]
struct Identity(Buffer, NonNull<PoolInner>, u32, (u32, u32, u32, u64));

impl Identity {
    #[inline(always)]
    fn of(Packet { frame, rx }: &Packet) -> Self {
        let rx = (rx.status, rx.hash, rx.mark, rx.timestamp);
        Self(frame.buffer, frame.pool, frame.head & (ODD | SHARED), rx)
    }
}

/// Puts a lent packet back in its row.
struct Loan<'a, F> {
    columns: &'a mut Columns,
    row: usize,
    lent: Identity,
    packet: ManuallyDrop<Packet>,
    /// Gives each borrower its own `drop`. That has one caller, so it is inlined, and the loan need
    /// not be in memory.
    borrower: PhantomData<F>,
}

impl<F> Loan<'_, F> {
    /// # Safety
    /// This is the loan's last use.
    #[inline(always)]
    unsafe fn end(&mut self) {
        // SAFETY: `lend` took a packet from that row, and this is the packet's only move.
        unsafe {
            std::hint::assert_unchecked(self.row < MAX_CAPACITY);
            if Identity::of(&self.packet) == self.lent {
                self.columns.heads[self.row] = self.packet.frame.head;
                self.columns.lengths[self.row] = self.packet.frame.len;
            } else {
                let packet = ManuallyDrop::take(&mut self.packet);
                self.columns.put_row(self.row, packet);
            }
        }
    }
}

impl<F> Drop for Loan<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: nothing follows a drop.
        unsafe { self.end() }
    }
}
