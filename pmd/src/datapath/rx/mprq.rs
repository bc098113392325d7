//! A multi-packet RQ, where one WQE takes many frames.
//!
//! Every frame is copied out to an ordinary buffer. So the application can hold packets for ever
//! without holding the ring, and no packet's headroom is its neighbour's data.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_mempool::DmaMemory;
use pollux_mempool::driver::copy_frame;

use super::reader::Completion;
use super::wq::{Frames, LaneSink, Miss, Output, Strides, Taken, Upkeep, WorkQueue};
use crate::datapath::buffers::{BufferPtr, PoolShape, Quiet, RxBuffers, RxMeta};
use crate::datapath::recovery::CorruptCq;
use crate::datapath::simd::{Lanes, Level};
use crate::memory::{Array, CardRing, Site};
use crate::prm::{DS_SIZE, DataSeg, Striding, mprq_count};

/// The buffers taken from the pool at once. No frame needs more.
const STASH: usize = 32;

/// The registered memory that the WQEs point into, one after another.
pub(crate) struct Slab {
    pub(crate) memory: Arc<DmaMemory>,
    pub(crate) lkey: u32,
    pub(crate) striding: Striding,
}

/// The next stride that the card fills.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Place {
    wqe: u32,
    stride: u32,
}

/// Our place in the slab.
#[derive(Clone, Copy)]
#[repr(C)]
struct SlabCursor {
    next: Place,
    start: *mut u8,
    striding: Striding,
    last_wqe: u32,
}

impl SlabCursor {
    #[inline(always)]
    fn address(&self, Place { wqe, stride }: Place) -> *const u8 {
        let strides = ((wqe & self.last_wqe) << self.striding.log_strides) + stride;
        self.start
            .wrapping_add((strides as usize) << self.striding.log_stride_size)
    }

    /// Where the frame with this byte count starts, and the place after it. `told` is its first
    /// stride. Nothing if it does not lie in the current buffer.
    #[inline(always)]
    fn locate(&self, count: u32, told: Option<u16>) -> Option<(*const u8, Place)> {
        let (Place { wqe, stride }, log) = (self.next, self.striding.log_strides);
        let (first, strides) = (
            told.map_or(stride, u32::from),
            (count & mprq_count::STRIDES) >> 16,
        );
        let after = Place {
            wqe: wqe.wrapping_add((stride + strides) >> log),
            stride: (stride + strides) & ((1 << log) - 1),
        };
        let inside = strides > 0 && first.max(stride) + strides <= 1 << log;
        inside.then(|| (self.address(Place { wqe, stride: first }), after))
    }

    /// A frame's bytes, which lie in the slab, and the place after it.
    #[inline(always)]
    fn frame(
        &self,
        count: u32,
        told: Option<u16>,
        trim: u32,
    ) -> Result<(*const u8, u32, Place), Miss> {
        if count & mprq_count::FILLER != 0 {
            return Err(Miss::NoFrame);
        }
        let (data, after) = self
            .locate(count, told)
            .ok_or(Miss::Corrupt(CorruptCq::Strides))?;
        let len = (count & mprq_count::LEN).wrapping_sub(trim);
        if len > (count & mprq_count::STRIDES) >> 16 << self.striding.log_stride_size {
            return Err(Miss::ImpossibleLength);
        }
        Ok((data, len, after))
    }
}

#[repr(C)]
pub(super) struct Mprq {
    slab: SlabCursor,
    /// The next WQE when the card was last told.
    published: u32,
    /// The longest frame that can be delivered.
    room: u32,
    ring: CardRing,
    lkey: u32,
    shape: PoolShape,
    /// It owns the buffers from `first` to `end`.
    stash: Array<BufferPtr>,
    first: usize,
    end: usize,
    /// The buffers that the next frame lacks, after the pool has failed to give them.
    lacking: usize,
}

impl Mprq {
    /// Nothing is posted until `restart`. A frame may take `segments` buffers, at most 32.
    pub(super) fn new(
        site: &mut Site,
        ring: CardRing,
        shape: PoolShape,
        slab: &Slab,
        segments: u32,
    ) -> Result<Self> {
        assert!(slab.memory.size() >= ring.entries as usize * slab.striding.buffer_size() as usize);
        site.keep(slab.memory.clone());
        Ok(Self {
            slab: SlabCursor {
                next: Place::default(),
                start: slab.memory.start().as_ptr(),
                striding: slab.striding,
                last_wqe: ring.entries - 1,
            },
            published: 0,
            room: shape.room(segments.min(STASH as u32)),
            ring,
            lkey: slab.lkey,
            shape,
            stash: site.array(2 * STASH)?,
            first: 0,
            end: 0,
            lacking: 0,
        })
    }

    /// Adds so many buffers to the stash, which has under `STASH`, or none.
    fn restock(&mut self, buffers: &mut impl RxBuffers, count: usize) -> bool {
        self.stash.copy_within(self.first..self.end, 0);
        (self.first, self.end) = (0, self.end - self.first);
        let taken = buffers.take(&mut self.stash[self.end..][..count]);
        self.end += if taken { count } else { 0 };
        taken
    }

    #[cold]
    fn make_good(&mut self, buffers: &mut impl RxBuffers, lacking: usize) -> bool {
        let taken = self.restock(buffers, STASH) || self.restock(buffers, lacking);
        self.lacking = if taken { 0 } else { lacking };
        taken
    }

    /// WQEs never change, so a buffer that has been copied out is posted again as it is.
    fn ring_doorbell(&mut self) {
        self.published = self.slab.next.wqe;
        self.ring
            .record
            .publish(self.slab.next.wqe.wrapping_add(self.ring.entries) & 0xffff);
    }
}

impl<B: RxBuffers> WorkQueue<B> for Mprq {
    #[inline(always)]
    fn outstanding(&self) -> u32 {
        u32::MAX
    }

    #[inline(always)]
    fn take<const GENERAL: bool>(&mut self, out: &mut Output<B>, cqe: &Completion) -> Taken {
        let (buffers, rows) = (&mut *out.buffers, &mut *out.rows);
        let (data, len, after) = self.slab.frame(cqe.frame.len, cqe.stride, out.trim)?;
        if len > self.room {
            return Err(Miss::Oversize);
        }
        let (needed, stashed) = (1 + self.shape.tails_for(len), self.end - self.first);
        if stashed < needed && !self.make_good(buffers, needed - stashed) {
            return Err(Miss::NoBuffer);
        }
        let (head, tails) = (
            self.stash[self.first],
            &self.stash[self.first + 1..self.first + needed],
        );
        let mut copied = len.min(self.shape.data_room);
        assert!(rows.next < rows.end);
        // SAFETY: the row is free, the buffers leave the stash below, and no copy passes the end of
        // the frame or of a buffer.
        unsafe {
            copy_frame(data, buffers.locate(head).0, copied as usize);
            buffers.deliver(rows.burst, rows.next, head, RxMeta { len, ..cqe.frame });
            for &tail in tails {
                let part = (len - copied).min(self.shape.tail_room());
                let start = buffers.locate(tail).0.sub(self.shape.headroom as usize);
                copy_frame(data.add(copied as usize), start, part as usize);
                copied += part;
            }
            if !tails.is_empty() {
                buffers.chain(rows.burst, rows.next, tails);
            }
        }
        (self.slab.next, self.first, rows.next) = (after, self.first + needed, rows.next + 1);
        Ok(len)
    }

    #[inline(always)]
    fn lanes<'a, const GENERAL: bool>(&'a mut self, out: Output<'a, B>) -> impl LaneSink {
        (self, out)
    }

    fn skip(&mut self, _: &mut B, completion: &Completion) -> Result<(), CorruptCq> {
        (_, self.slab.next) = self
            .slab
            .locate(completion.frame.len, None)
            .ok_or(CorruptCq::Strides)?;
        Ok(())
    }

    #[inline(always)]
    fn refill<L: Level, const GENERAL: bool>(&mut self, buffers: &mut B) -> bool {
        if self.slab.next.wqe != self.published {
            self.ring_doorbell();
        }
        // Vectors take only what is in the stash. No frame waits for this, so it may fail.
        let stashed = self.end - self.first;
        if stashed < STASH / 2 {
            self.restock(buffers, STASH - stashed);
        }
        true
    }
}

impl<B: RxBuffers> LaneSink for (&mut Mprq, Output<'_, B>) {
    #[inline(always)]
    fn take<V: Lanes>(&mut self, frames: Frames<V, impl Strides>, bytes: &mut V) -> usize {
        let ((mprq, out), meta) = (self, frames.meta);
        let (buffers, rows, trim) = (&mut *out.buffers, &mut *out.rows, out.trim);
        let Some(heads) = mprq.stash[mprq.first..mprq.end].get(..V::WORDS) else {
            return 0;
        };
        let (counts, mut slab, mut taken) = (meta.len.to_array(), mprq.slab, 0);
        while taken < frames.count.min(rows.left()).min(V::WORDS)
            && let Ok((data, len, after)) = slab.frame(counts[taken], (frames.strides)(taken), trim)
            && len <= mprq.shape.data_room
        {
            // SAFETY: the frame lies in the slab, and fits a buffer that is in the stash.
            unsafe { copy_frame(data, buffers.locate(heads[taken]).0, len as usize) };
            (slab.next, taken) = (after, taken + 1);
        }
        let len = meta.len.mask(mprq_count::LEN).less(trim).first_words(taken);
        // SAFETY: the rows are free, and the buffers that are filled leave the stash below.
        unsafe {
            buffers.deliver_lanes(rows.burst, rows.next, heads, RxMeta { len, ..meta }, taken)
        };
        (mprq.slab.next, mprq.first, rows.next) =
            (slab.next, mprq.first + taken, rows.next + taken);
        *bytes = bytes.add32(len);
        taken
    }
}

impl<B: RxBuffers> Upkeep<B> for Mprq {
    fn ring(&mut self) -> &mut CardRing {
        &mut self.ring
    }

    fn is_frame(&self, completion: &Completion) -> bool {
        completion.frame.len & mprq_count::FILLER == 0
    }

    fn is_starved(&mut self, buffers: &mut B) -> bool {
        self.lacking > 0 && self.end - self.first < STASH && !self.make_good(buffers, self.lacking)
    }

    fn restart(&mut self, _: &mut B, _: Quiet) {
        (self.slab.next, self.lacking) = (Place::default(), 0);
        for wqe in 0..self.ring.entries {
            let buffer = self.slab.address(Place { wqe, stride: 0 });
            let segments = self.ring.at((wqe * self.ring.entry_size) as usize);
            // The first segment links a list, and a cyclic ring has none.
            segments.write(0, [0u8; DS_SIZE]);
            segments.write(
                DS_SIZE,
                DataSeg::new(buffer, self.slab.striding.buffer_size(), self.lkey),
            );
        }
        self.ring_doorbell();
    }

    fn release(&mut self, buffers: &mut B, _: Quiet) {
        let stashed = std::mem::take(&mut self.first)..std::mem::take(&mut self.end);
        if !stashed.is_empty() {
            // SAFETY: the stash owned them, and has forgotten them.
            unsafe { buffers.give(&self.stash[stashed]) };
        }
    }
}
