//! The ring of receive descriptors, and the buffers that are posted in it.
//!
//! A descriptor has one head buffer and, with scatter, some tails. Heads are replaced in bulk. A
//! tail is replaced only after a frame was long enough to use it.

use std::ptr::null_mut;

use super::inbox::Posted;
use crate::barrier;
use crate::buffers::{Handle, RxBuffers, Shape};
use crate::simd::{Lanes, Level, Scalar};
use crate::wqe::{DataSegment, data_segments};

const MAX_BATCH: u32 = 32;

/// Where a receive ring is.
#[derive(Debug, Clone, Copy)]
pub(super) struct RqMemory {
    pub(super) descriptors: *mut u8,
    /// A power of two.
    pub(super) count: u32,
    /// The bytes of each descriptor.
    pub(super) size: u32,
    pub(super) record: *mut u32,
}

impl RqMemory {
    /// Tells the card that `posted` descriptors have been written since the queue was reset.
    ///
    /// # Safety
    /// The ring is alive.
    #[inline(always)]
    pub(super) unsafe fn publish(&self, posted: u32) {
        barrier::before_record();
        // SAFETY: the caller's promise.
        unsafe { self.record.write_volatile((posted & 0xffff).to_be()) }
    }
}

/// Owns the heads from `consumed` to `posted`, and every tail that is not missing.
pub(super) struct Ring<B: RxBuffers> {
    pub(super) buffers: B,
    memory: RqMemory,
    consumed: u32,
    posted: u32,
    /// Refills wait for this many vacancies, so that each is worth its doorbell.
    batch: u32,
    shape: Shape,
    heads: Box<[Handle]>,
    tails_each: usize,
    tails: Box<[Handle]>,
    /// How many of each descriptor's first tails are missing.
    missing: Box<[u8]>,
}

// SAFETY: it owns the buffers that it points to, and is the only user of its ring on our side.
unsafe impl<B: RxBuffers> Send for Ring<B> {}

impl<B: RxBuffers> Ring<B> {
    /// An empty ring.
    ///
    /// # Safety
    /// The memory has no other user, and outlives every use of the ring but its drop. The card
    /// has let go of the buffers before the drop.
    pub(super) unsafe fn new(memory: RqMemory, buffers: B) -> Self {
        let count = memory.count as usize;
        let tails_each = memory.size as usize / size_of::<DataSegment>() - 1;
        Self {
            memory,
            consumed: 0,
            posted: 0,
            batch: (memory.count / 4).clamp(1, MAX_BATCH),
            shape: buffers.shape(),
            heads: vec![null_mut(); count].into(),
            tails_each,
            tails: vec![null_mut(); count * tails_each].into(),
            missing: vec![tails_each as u8; count].into(),
            buffers,
        }
    }

    /// The descriptors that the card has or has filled.
    #[inline(always)]
    pub(super) fn outstanding(&self) -> u32 {
        self.posted.wrapping_sub(self.consumed)
    }

    #[inline(always)]
    pub(super) fn is_hungry(&self) -> bool {
        self.memory.count - self.outstanding() >= self.batch
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> usize {
        (index & (self.memory.count - 1)) as usize
    }

    /// The next heads, as far as they are posted and in a row.
    #[inline(always)]
    pub(super) fn heads(&self) -> &[Handle] {
        let first = self.slot(self.consumed);
        let end = (first + self.outstanding() as usize).min(self.memory.count as usize);
        // SAFETY: both are at most the ring's size, which is the array's.
        unsafe { self.heads.get_unchecked(first..end) }
    }

    /// The bytes that a head holds.
    #[inline(always)]
    pub(super) fn head_room(&self) -> u32 {
        self.shape.data_room
    }

    /// The bytes that a descriptor holds.
    #[inline(always)]
    pub(super) fn room(&self) -> u32 {
        self.shape.room(1 + self.tails_each as u32)
    }

    /// Gives up the next heads, which have become packets.
    #[inline(always)]
    pub(super) fn consume(&mut self, count: usize) {
        self.consumed = self.consumed.wrapping_add(count as u32);
    }

    /// Passes the next descriptor, whose frame is lost.
    pub(super) fn skip(&mut self) {
        let head = self.heads()[0];
        self.consume(1);
        // SAFETY: the head was ours, and is now past `consumed`.
        unsafe { self.buffers.give(&[head]) }
    }

    /// Continues the packet in `row` with the tails of the descriptor `ahead` places on.
    ///
    /// # Safety
    /// Its head has just been delivered to that row with `len`, which is over `head_room` and at
    /// most `room`.
    #[inline(always)]
    pub(super) unsafe fn chain(&mut self, burst: B::Burst, row: usize, ahead: usize, len: u32) {
        let slot = self.slot(self.consumed.wrapping_add(ahead as u32));
        let used = self.shape.tails_for(len);
        self.missing[slot] = used as u8;
        // SAFETY: the caller's promise; the tails were ours and are now missing.
        unsafe {
            self.buffers
                .chain(burst, row, &self.tails[slot * self.tails_each..][..used])
        }
    }

    /// Starts to fetch the lines that a refill of one batch writes.
    #[inline(always)]
    pub(super) fn prepare_refill(&self) {
        let first = self.descriptor(self.slot(self.posted));
        for descriptor in (0..MAX_BATCH as usize).step_by(4) {
            barrier::prefetch_to_write(first.wrapping_add(descriptor).cast());
        }
        barrier::prefetch_to_write(self.memory.record.cast());
    }

    /// Fills the vacancies, as far as the pool allows. Returns false if it ran dry.
    #[inline(always)]
    pub(super) fn refill<L: Level, const SCATTER: bool>(&mut self) -> bool {
        let mut most = self.memory.count as usize;
        let complete = loop {
            let first = self.slot(self.posted);
            let vacant = (self.memory.count - self.outstanding()) as usize;
            let count = vacant.min(self.memory.count as usize - first).min(most);
            if count == 0 {
                break vacant == 0;
            }
            let heads = self.heads.as_mut_ptr().wrapping_add(first);
            if (SCATTER && !self.refill_tails(first, count))
            // SAFETY: these slots are vacant, and in the array.
                || !unsafe { self.buffers.take(heads, count) }
            {
                most = count / 2;
                continue;
            }
            self.write_heads::<L, SCATTER>(first, count);
            self.posted = self.posted.wrapping_add(count as u32);
        };
        // SAFETY: the ring is alive.
        unsafe { self.memory.publish(self.posted) };
        complete
    }

    #[inline(always)]
    fn refill_tails(&mut self, first: usize, count: usize) -> bool {
        for slot in first..first + count {
            let missing = usize::from(self.missing[slot]);
            if missing > 0 {
                // SAFETY: the entries are in the array, and hold no buffer of ours.
                if !unsafe {
                    self.buffers
                        .take(self.tails[slot * self.tails_each..].as_mut_ptr(), missing)
                } {
                    return false;
                }
                self.missing[slot] = 0;
                self.write_tails(slot, 0..missing);
            }
        }
        true
    }

    #[inline(always)]
    fn descriptor(&self, slot: usize) -> *mut DataSegment {
        self.memory
            .descriptors
            .wrapping_add(slot * self.memory.size as usize)
            .cast()
    }

    #[inline(always)]
    fn write_tails(&mut self, slot: usize, tails: std::ops::Range<usize>) {
        for tail in tails {
            // SAFETY: the tail is ours, and the card does not have this descriptor.
            unsafe {
                let (data, key) = self
                    .buffers
                    .locate(self.tails[slot * self.tails_each + tail]);
                let segment = DataSegment::new(
                    data.sub(self.shape.headroom as usize),
                    self.shape.tail_room(),
                    key,
                );
                self.descriptor(slot).add(1 + tail).write(segment);
            }
        }
    }

    #[inline(always)]
    fn write_heads<L: Level, const SCATTER: bool>(&mut self, first: usize, count: usize) {
        let (heads, room) = (self.heads.as_ptr().wrapping_add(first), self.head_room());
        let mut done = 0;
        // SAFETY: the heads are ours, and the card does not have these descriptors.
        unsafe {
            if let Some(uniform) = self.shape.uniform
                && L::VECTOR
                && (!SCATTER || self.tails_each == 0)
            {
                let (offset, to) = (
                    L::Wide::repeat(uniform.offset.into()),
                    self.descriptor(first),
                );
                while done + L::Wide::LANES <= count {
                    let data = L::Wide::spread64(heads.add(done).cast()).add64(offset);
                    data_segments(data, L::Wide::splat(room), uniform.key)
                        .store(to.add(done).cast());
                    done += L::Wide::LANES;
                }
            }
            for head in done..count {
                let (data, key) = self.buffers.locate(*heads.add(head));
                self.descriptor(first + head)
                    .write(DataSegment::new(data, room, key));
            }
        }
    }
}

impl<B: RxBuffers> Posted for Ring<B> {
    fn fill(&mut self) -> bool {
        self.refill::<Scalar, true>()
    }

    fn is_starved(&mut self) -> bool {
        self.is_hungry() && !self.fill() && self.outstanding() < self.batch
    }

    unsafe fn restart(&mut self, memory: RqMemory) {
        let first = self.slot(self.consumed);
        self.heads.rotate_left(first);
        self.tails.rotate_left(first * self.tails_each);
        self.missing.rotate_left(first);
        (self.memory, self.posted, self.consumed) = (memory, self.outstanding(), 0);
        self.write_heads::<Scalar, true>(0, self.posted as usize);
        for slot in 0..self.heads.len() {
            self.write_tails(slot, self.missing[slot].into()..self.tails_each);
        }
        // SAFETY: the caller's promise.
        unsafe { self.memory.publish(self.posted) };
    }

    unsafe fn release(&mut self) {
        while self.outstanding() > 0 {
            let (first, count) = (self.slot(self.consumed), self.heads().len());
            self.consume(count);
            // SAFETY: they were ours, and the card has let go.
            unsafe { self.buffers.give(&self.heads[first..][..count]) };
        }
        for (slot, missing) in self.missing.iter_mut().enumerate() {
            let tails =
                &self.tails[slot * self.tails_each..][usize::from(*missing)..self.tails_each];
            *missing = self.tails_each as u8;
            if !tails.is_empty() {
                // SAFETY: as above.
                unsafe { self.buffers.give(tails) };
            }
        }
    }
}

impl<B: RxBuffers> Drop for Ring<B> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.release() };
    }
}
