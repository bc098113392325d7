//! A multi-packet RQ, where one WQE takes many frames.
//!
//! A long frame stays where it is, if packets of this kind can be attached to the slab. Any other
//! is copied out to ordinary buffers.

use pollux_ethdev::Result;
use pollux_mempool::driver::copy_frame;

use super::reader::Completion;
use super::slab::{Buffers, Place, Slab, Strided};
use super::wq::{Frames, LaneSink, Miss, Output, Strides, Taken, Upkeep, WorkQueue};
use crate::datapath::buffers::{BufferPtr, PoolShape, Quiet, RxBuffers, RxMeta};
use crate::datapath::recovery::CorruptCq;
use crate::datapath::simd::{Lanes, Level};
use crate::memory::{Array, CardRing, Site};
use crate::prm::{DS_SIZE, DataSeg, mprq_count};

/// The buffers taken from the pool at once. No frame needs more.
const STASH: usize = 32;

#[repr(C)]
pub(super) struct Mprq {
    slab: Buffers,
    next: Place,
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
        buffers: &impl RxBuffers,
        slab: &Slab,
        segments: u32,
    ) -> Result<Self> {
        let shape = buffers.shape();
        Ok(Self {
            slab: Buffers::new(site, slab, ring.entries, buffers)?,
            next: Place::default(),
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

    /// Posts the WQEs that the card has finished with again, each with its buffer or a spare.
    #[inline(always)]
    fn repost(&mut self, buffers: &mut impl RxBuffers) {
        self.slab.end_loan(buffers, Some(self.next.wqe));
        let (size, ring) = (self.slab.shape.striding.buffer_size(), &self.ring);
        while self.published != self.next.wqe {
            let wqe = ring.at(((self.published & (ring.entries - 1)) * ring.entry_size) as usize);
            let buffer = self.slab.address(self.published);
            // The first segment links a list, and a cyclic ring has none.
            wqe.write(0, [0u8; DS_SIZE]);
            wqe.write(DS_SIZE, DataSeg::new(buffer, size, self.lkey));
            self.published = self.published.wrapping_add(1);
        }
        let posted = self.published.wrapping_add(ring.entries);
        ring.record.publish(posted & 0xffff);
    }

    /// # Safety
    /// The packet has just been delivered, and the slab lends its frame.
    #[inline(always)]
    unsafe fn attach(
        &self,
        buffers: &mut impl RxBuffers,
        packet: BufferPtr,
        data: *mut u8,
        room: u32,
    ) {
        let start = data.wrapping_sub(self.shape.headroom as usize);
        // SAFETY: the headroom is the buffer's lead, or strides of a frame that left it free or was
        // copied out. The room stops short of the next frame's headroom.
        unsafe { buffers.attach(packet, start, room as u16) }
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
        let cursor = self.slab.cursor(self.next);
        let frame = cursor.frame(cqe.frame.len, cqe.stride, out.trim)?;
        let Strided { data, len, .. } = frame;
        if len > self.room {
            return Err(Miss::Oversize);
        }
        let lent = B::ATTACHES
            && data == cursor.data()
            && self.slab.shape.attaches(len, frame.room, out.trim)
            && self.slab.lends(buffers, self.next.wqe);
        let needed = 1 + if lent { 0 } else { self.shape.tails_for(len) };
        let stashed = self.end - self.first;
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
            if !lent {
                copy_frame(data, buffers.locate(head).0, copied as usize);
            }
            buffers.deliver(rows.burst, rows.next, head, RxMeta { len, ..cqe.frame });
            if lent {
                self.attach(buffers, head, data, frame.room);
            }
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
        (self.next, self.first, rows.next) = (frame.after, self.first + needed, rows.next + 1);
        Ok(len)
    }

    #[inline(always)]
    fn lanes<'a, const GENERAL: bool>(&'a mut self, out: Output<'a, B>) -> impl LaneSink {
        (self, out)
    }

    fn skip(&mut self, _: &mut B, completion: &Completion) -> Result<(), CorruptCq> {
        let cursor = self.slab.cursor(self.next);
        self.next = cursor.locate(completion.frame.len, None)?.after;
        Ok(())
    }

    #[inline(always)]
    fn refill<L: Level, const GENERAL: bool>(&mut self, buffers: &mut B) -> bool {
        if self.next.wqe != self.published {
            self.repost(buffers);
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
        let (counts, mut cursor) = (meta.len.to_array(), mprq.slab.cursor(mprq.next));
        let (first, shape) = (cursor.data(), mprq.slab.shape);
        let most = frames.count.min(rows.left()).min(V::WORDS);
        let taken = cursor.pass(&counts[..most], frames.strides, mprq.shape.data_room, trim);
        let len = meta.len.mask(mprq_count::LEN).less(trim).first_words(taken);
        let lent = B::ATTACHES
            && len.exceeds(shape.longest_copy)
            && mprq.slab.lends(buffers, mprq.next.wqe);
        // SAFETY: the rows are free, and the buffers that are filled leave the stash below. Each frame
        // lies in the slab, and fits its buffer.
        unsafe {
            let each =
                heads
                    .iter()
                    .zip(&counts)
                    .take(taken)
                    .scan(first, |data, (&head, &count)| {
                        let (len, room) = ((count & mprq_count::LEN) - trim, cursor.room(count));
                        let data = std::mem::replace(data, data.wrapping_add(room as usize));
                        Some((
                            head,
                            data,
                            len,
                            (lent && shape.attaches(len, room, trim)).then_some(room),
                        ))
                    });
            for (head, data, len, attached) in each.clone() {
                if attached.is_none() {
                    copy_frame(data, buffers.locate(head).0, len as usize);
                }
            }
            let meta = RxMeta { len, ..meta };
            let stamp = buffers.stamp(out.status);
            buffers.deliver_lanes(stamp, rows.burst, rows.next, heads, meta, taken);
            for (head, data, _, attached) in each.take_while(|_| lent) {
                if let Some(room) = attached {
                    mprq.attach(buffers, head, data, room);
                }
            }
        }
        (mprq.next, mprq.first, rows.next) = (cursor.next, mprq.first + taken, rows.next + taken);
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

    fn restart(&mut self, buffers: &mut B, _: Quiet) {
        self.slab.end_loan(buffers, None);
        (self.next, self.lacking) = (Place::default(), 0);
        self.published = self.ring.entries.wrapping_neg();
        self.repost(buffers);
    }

    fn release(&mut self, buffers: &mut B, _: Quiet) {
        self.slab.end_loan(buffers, None);
        let stashed = std::mem::take(&mut self.first)..std::mem::take(&mut self.end);
        if !stashed.is_empty() {
            // SAFETY: the stash owned them, and has forgotten them.
            unsafe { buffers.give(&self.stash[stashed]) };
        }
    }
}
