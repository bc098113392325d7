//! An RQ, and the buffers that are posted in it.
//!
//! A WQE has one head buffer and, with scatter, some tails. Heads are replaced in bulk. A tail is
//! replaced only after a frame was long enough to use it.

use std::ops::Range;
use std::slice::from_raw_parts;

use pollux_ethdev::Result;

use super::reader::Completion;
use super::wq::{Frames, LaneSink, Miss, Output, Strides, Taken, Upkeep, WorkQueue};
use crate::datapath::buffers::{BufferPtr, PoolShape, Quiet, Rows, RxBuffers};
use crate::datapath::recovery::CorruptCq;
use crate::datapath::simd::{Lanes, Level, Scalar, data_segs, unrolled};
use crate::memory::{Array, CardRing, Site, Window};
use crate::prm::{DS_SIZE, DataSeg};

const MAX_BATCH: u32 = 32;

/// Owns the heads from `consumed` to `posted`, and every tail that is not missing.
#[repr(C)]
pub(super) struct Rq {
    pub(super) consumed: u32,
    posted: u32,
    /// Refills wait until only so many are outstanding, so that each is worth its doorbell.
    low_water: u32,
    /// The bytes that a WQE holds.
    room: u32,
    ring: CardRing,
    heads: Array<BufferPtr>,
    shape: PoolShape,
    tails_each: usize,
    tails: Array<BufferPtr>,
    /// How many of each WQE's first tails are missing.
    missing: Array<u8>,
}

impl Rq {
    /// An empty one.
    pub(super) fn new(site: &mut Site, ring: CardRing, shape: PoolShape) -> Result<Self> {
        let (count, segments) = (ring.entries as usize, ring.entry_size as usize / DS_SIZE);
        let mut missing = site.array(count)?;
        missing.fill(segments as u8 - 1);
        Ok(Self {
            consumed: 0,
            posted: 0,
            low_water: ring.entries - (ring.entries / 4).clamp(1, MAX_BATCH),
            room: shape.room(segments as u32),
            ring,
            heads: site.array(count)?,
            shape,
            tails_each: segments - 1,
            tails: site.array(count * (segments - 1))?,
            missing,
        })
    }

    #[inline(always)]
    pub(super) fn owned(&self) -> usize {
        self.posted.wrapping_sub(self.consumed) as usize
    }

    #[inline(always)]
    fn next_head(&self) -> Option<BufferPtr> {
        (self.owned() > 0).then(|| self.heads[self.heads.slot(self.consumed as usize)])
    }

    /// Exchanges the buffers of two WQEs, which the card has let go of.
    pub(super) fn swap(&mut self, one: u32, other: u32) {
        let [one, other] = [one, other].map(|it| self.heads.slot(it as usize));
        self.heads.swap(one, other);
        self.missing.swap(one, other);
        for tail in 0..self.tails_each {
            self.tails
                .swap(one * self.tails_each + tail, other * self.tails_each + tail);
        }
    }

    /// Gives up the next heads, which have become packets in the next rows.
    #[inline(always)]
    fn consume<Burst>(&mut self, rows: &mut Rows<Burst>, count: usize) {
        self.consumed = self.consumed.wrapping_add(count as u32);
        rows.next += count;
    }

    /// Continues the packet that is `ahead` places on with its WQE's tails, if it is that long.
    ///
    /// # Safety
    /// Its head has just been delivered with `len`, which is at most `room`.
    #[inline(always)]
    unsafe fn chain<B: RxBuffers>(&mut self, out: &Output<B>, ahead: usize, len: u32) {
        if len > self.shape.data_room {
            let slot = self.heads.slot(self.consumed as usize + ahead);
            let (used, row) = (self.shape.tails_for(len), out.rows.next + ahead);
            self.missing[slot] = used as u8;
            let tails = &self.tails[slot * self.tails_each..][..used];
            // SAFETY: a posted WQE has all its tails, and these now count as missing.
            unsafe { out.buffers.chain(out.rows.burst, row, tails) }
        }
    }

    /// Fills the vacancies as far as the pool allows, without telling the card. Returns false if
    /// the pool ran dry.
    #[inline(always)]
    fn fill<L: Level, const SCATTER: bool>(&mut self, buffers: &mut impl RxBuffers) -> bool {
        let (size, mut most) = (self.heads.len(), usize::MAX);
        loop {
            let (first, vacant) = (self.heads.slot(self.posted as usize), size - self.owned());
            let count = vacant.min(size - first).min(most);
            if count == 0 {
                return vacant == 0;
            }
            let slots = first..first + count;
            if (SCATTER && self.tails_each > 0 && !self.fill_tails(buffers, slots.clone()))
                || !buffers.take(&mut self.heads[slots.clone()])
            {
                most = count / 2;
                continue;
            }
            self.write_heads::<L, SCATTER>(buffers, slots);
            self.posted = self.posted.wrapping_add(count as u32);
        }
    }

    #[inline(always)]
    fn fill_tails(&mut self, buffers: &mut impl RxBuffers, slots: Range<usize>) -> bool {
        for slot in slots {
            let missing = usize::from(self.missing[slot]);
            if self.shape.split.is_on() {
                if !self.fill_parts(buffers, slot) {
                    return false;
                }
            } else if missing > 0 {
                if !buffers.take(&mut self.tails[slot * self.tails_each..][..missing]) {
                    return false;
                }
                self.missing[slot] = 0;
                self.write_tails(buffers, slot, 0..missing);
            }
        }
        true
    }

    /// From the last, so that those which stay missing are the first.
    #[inline(never)]
    fn fill_parts(&mut self, buffers: &mut impl RxBuffers, slot: usize) -> bool {
        for tail in (0..usize::from(self.missing[slot])).rev() {
            let Some(buffer) = buffers.take_part(self.shape.split.part(tail)) else {
                return false;
            };
            (
                self.tails[slot * self.tails_each + tail],
                self.missing[slot],
            ) = (buffer, tail as u8);
            self.write_tails(buffers, slot, tail..tail + 1);
        }
        true
    }

    #[inline(always)]
    fn wqe<const SCATTER: bool>(&self, slot: usize) -> Window {
        let size = self.ring.entry_size as usize;
        self.ring.at(slot * if SCATTER { size } else { DS_SIZE })
    }

    #[inline(always)]
    fn write_tails(&self, buffers: &mut impl RxBuffers, slot: usize, tails: Range<usize>) {
        let (wqe, own) = (
            self.wqe::<true>(slot),
            &self.tails[slot * self.tails_each..][tails.clone()],
        );
        if let Some(uniform) = self.shape.uniform.filter(|_| !self.shape.split.is_on()) {
            let (offset, room) = (uniform.offset - self.shape.headroom, self.shape.tail_room());
            for (tail, buffer) in tails.zip(own) {
                wqe.write(
                    (1 + tail) * DS_SIZE,
                    DataSeg::new(buffer.wrapping_add(offset as usize), room, uniform.lkey),
                );
            }
            return;
        }
        for (tail, &buffer) in tails.zip(own) {
            // SAFETY: all callers name only tails that are not missing.
            let (start, lkey) = unsafe { buffers.locate_tail(self.shape.split.part(tail), buffer) };
            wqe.write(
                (1 + tail) * DS_SIZE,
                DataSeg::new(start, self.shape.room_of_tail(tail), lkey),
            );
        }
    }

    #[inline(always)]
    fn write_heads<L: Level, const SCATTER: bool>(
        &self,
        buffers: &mut impl RxBuffers,
        slots: Range<usize>,
    ) {
        let (mut slot, mut heads, room) = (slots.start, &self.heads[slots], self.shape.data_room);
        if let Some(uniform) = self.shape.uniform
            && L::VECTOR
            && (!SCATTER || self.tails_each == 0)
        {
            let (offset, ring) = (L::Wide::repeat(uniform.offset.into()), self.ring);
            while let Some((eight, rest)) = heads.split_first_chunk::<8>() {
                let wqes = ring.at(slot * DS_SIZE);
                unrolled(
                    8 / L::Wide::LANES,
                    #[inline(always)]
                    |i| {
                        let i = i * L::Wide::LANES;
                        let data = L::Wide::spread64(&eight[i..]).add64(offset);
                        data_segs(data, L::Wide::splat(room), uniform.lkey)
                            .store(wqes.words::<16>(i * DS_SIZE));
                    },
                );
                (slot, heads) = (slot + 8, rest);
            }
        }
        for (slot, &head) in (slot..).zip(heads) {
            // SAFETY: both callers name only heads that have been taken and not delivered.
            let (data, lkey) = unsafe { buffers.locate(head) };
            self.wqe::<SCATTER>(slot)
                .write(0, DataSeg::new(data, room, lkey));
        }
    }

    #[inline(always)]
    fn ring_doorbell(&self) {
        self.ring.record.publish(self.posted & 0xffff);
    }
}

impl<B: RxBuffers> WorkQueue<B> for Rq {
    #[inline(always)]
    fn outstanding(&self) -> u32 {
        self.owned() as u32
    }

    #[inline(always)]
    fn take<const GENERAL: bool>(&mut self, out: &mut Output<B>, cqe: &Completion) -> Taken {
        let head = self.next_head().ok_or(Miss::Corrupt(CorruptCq::NoWqe))?;
        let (mut frame, row) = (cqe.frame, out.rows.next);
        frame.len = frame.len.wrapping_sub(out.trim);
        if frame.len > self.room {
            return Err(Miss::ImpossibleLength);
        }
        assert!(row < out.rows.end);
        // SAFETY: the row is free, the length fits, and the head is consumed below.
        unsafe {
            out.buffers.deliver(out.rows.burst, row, head, frame);
            if GENERAL {
                self.chain(out, 0, frame.len);
            }
        }
        self.consume(out.rows, 1);
        Ok(frame.len)
    }

    #[inline(always)]
    fn lanes<'a, const GENERAL: bool>(&'a mut self, out: Output<'a, B>) -> impl LaneSink {
        let first = self.heads.slot(self.consumed as usize);
        RqLanes::<B, GENERAL> {
            heads: self.heads.as_ptr().wrapping_add(first),
            in_a_row: self.owned().min(self.heads.len() - first),
            data_room: self.shape.data_room,
            free: Rows { ..*out.rows },
            done: 0,
            stamp: out.buffers.stamp(out.status),
            rq: self,
            out,
        }
    }

    fn skip(&mut self, buffers: &mut B, _: &Completion) -> Result<(), CorruptCq> {
        let head = self.next_head().ok_or(CorruptCq::NoWqe)?;
        self.consumed = self.consumed.wrapping_add(1);
        // SAFETY: the card has completed the head's WQE, and it is now past `consumed`.
        unsafe { buffers.give(&[head]) };
        Ok(())
    }

    #[inline(always)]
    fn prepare_refill(&self) {
        let wqes = self.wqe::<true>(self.posted as usize);
        for line in (0..MAX_BATCH as usize * DS_SIZE).step_by(64) {
            wqes.prefetch_to_write(line);
        }
        self.ring.record.prefetch_to_write();
    }

    #[inline(always)]
    fn is_hungry(&self) -> bool {
        self.owned() <= self.low_water as usize
    }

    #[inline(always)]
    fn refill<L: Level, const GENERAL: bool>(&mut self, buffers: &mut B) -> bool {
        if !WorkQueue::<B>::is_hungry(self) {
            return true;
        }
        let complete = self.fill::<L, GENERAL>(buffers);
        self.ring_doorbell();
        complete
    }
}

struct RqLanes<'a, B: RxBuffers, const GENERAL: bool> {
    /// The next heads, and how many are ours before the ring ends.
    heads: *const BufferPtr,
    in_a_row: usize,
    data_room: u32,
    /// The rows as they were at the start.
    free: Rows<B::Burst>,
    done: usize,
    stamp: B::Stamp,
    rq: &'a mut Rq,
    out: Output<'a, B>,
}

impl<B: RxBuffers, const GENERAL: bool> LaneSink for RqLanes<'_, B, GENERAL> {
    #[inline(always)]
    fn take<V: Lanes>(&mut self, frames: Frames<V, impl Strides>, bytes: &mut V) -> usize {
        let (out, free, done) = (&self.out, &self.free, self.done);
        let (mut meta, count) = (frames.meta, frames.count);
        meta.len = meta.len.less(out.trim).first_words(count);
        let chained = meta.len.exceeds(self.data_room);
        let too_long = chained && (!GENERAL || meta.len.exceeds(self.rq.room));
        if done + V::WORDS > self.in_a_row || done + count > free.left() || too_long {
            return 0;
        }
        // SAFETY: the rows are free, the lengths fit, and the heads are ours until `drop`.
        unsafe {
            let (heads, row) = (
                from_raw_parts(self.heads.add(done), V::WORDS),
                free.next + done,
            );
            out.buffers
                .deliver_lanes(self.stamp, free.burst, row, heads, meta, count);
            if GENERAL && chained {
                for (ahead, &len) in (done..).zip(&meta.len.to_array()[..count]) {
                    self.rq.chain(out, ahead, len);
                }
            }
        }
        self.done += count;
        *bytes = bytes.add32(meta.len);
        count
    }
}

impl<B: RxBuffers, const GENERAL: bool> Drop for RqLanes<'_, B, GENERAL> {
    #[inline(always)]
    fn drop(&mut self) {
        self.rq.consume(self.out.rows, self.done);
    }
}

impl<B: RxBuffers> Upkeep<B> for Rq {
    fn ring(&mut self) -> &mut CardRing {
        &mut self.ring
    }

    fn is_starved(&mut self, buffers: &mut B) -> bool {
        let batch = self.ring.entries - self.low_water;
        !self.refill::<Scalar, true>(buffers) && self.owned() < batch as usize
    }

    fn acquire(&mut self, buffers: &mut B) -> bool {
        self.fill::<Scalar, true>(buffers)
    }

    fn restart(&mut self, buffers: &mut B, _: Quiet) {
        let first = self.heads.slot(self.consumed as usize);
        self.heads.rotate_left(first);
        self.tails.rotate_left(first * self.tails_each);
        self.missing.rotate_left(first);
        (self.posted, self.consumed) = (self.owned() as u32, 0);
        self.write_heads::<Scalar, true>(buffers, 0..self.owned());
        for (slot, &missing) in self.missing.iter().enumerate() {
            self.write_tails(buffers, slot, missing.into()..self.tails_each);
        }
        self.ring_doorbell();
    }

    fn release(&mut self, buffers: &mut B, _: Quiet) {
        let mut ours = Vec::new();
        while let Some(head) = self.next_head() {
            ours.push(head);
            self.consumed = self.consumed.wrapping_add(1);
        }
        for (slot, missing) in self.missing.iter_mut().enumerate() {
            let first = usize::from(std::mem::replace(missing, self.tails_each as u8));
            for tail in first..self.tails_each {
                let buffer = self.tails[slot * self.tails_each + tail];
                match self.shape.split.is_on() {
                    // SAFETY: the card has let go of it, and it now counts as missing.
                    true => unsafe { buffers.give_part(self.shape.split.part(tail), buffer) },
                    false => ours.push(buffer),
                }
            }
        }
        if !ours.is_empty() {
            // SAFETY: the card has let go of them, and the ring has forgotten them.
            unsafe { buffers.give(&ours) };
        }
    }
}
