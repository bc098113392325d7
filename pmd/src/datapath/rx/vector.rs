//! Decodes ordinary CQEs in vectors, plain or compressed. It stops at the CQ's end, and before
//! anything that only the scalar burst deals with.

use std::mem::offset_of;

use super::reader::Reader;
use super::status::{self, mini_frames};
use super::wq::{Frames, WorkQueue};
use crate::datapath::buffers::{Rows, RxBuffers};
use crate::datapath::cq;
use crate::datapath::simd::{Lanes, Level};
use crate::memory::barrier;
use crate::prm::{CQE_SIZE, Cqe, CqeTail, MINI_CQES};

/// The CQEs whose owners are checked at once.
const BLOCK: usize = 4;
/// So many frames repay fetching ahead.
const LONG: usize = 16;

/// Frames that lie in a row in the CQ. Without `GENERAL`, CQEs have 64 bytes and nothing is trimmed.
pub(super) struct Batch<'a, B: RxBuffers, W, const GENERAL: bool> {
    pub(super) reader: &'a mut Reader,
    pub(super) wq: &'a mut W,
    pub(super) buffers: &'a mut B,
    pub(super) rows: &'a mut Rows<B::Burst>,
    pub(super) bytes: &'a mut u64,
    pub(super) done: usize,
}

impl<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool> Batch<'_, B, W, GENERAL> {
    /// Delivers what it can, and returns how many frames.
    #[inline(always)]
    pub(super) fn take<L: Level>(mut self) -> usize {
        let most = self.rows.left().min(self.reader.cq.to_end());
        if self.reader.run.left == 0 {
            self.plain::<L>(most);
        } else if self.reader.run.error.is_none() {
            self.compressed::<L>(most.min(self.reader.run.left));
        }
        self.reader.cq.advance(self.done);
        self.done
    }

    #[inline(always)]
    fn cqe_size(&self) -> usize {
        if GENERAL {
            self.reader.cq.ring.entry_size as usize
        } else {
            CQE_SIZE
        }
    }

    #[inline(always)]
    fn trim(&self) -> u32 {
        if GENERAL { self.reader.reading.trim } else { 0 }
    }

    /// Starts to fetch what the burst's end will write. The card has read those lines since, and
    /// stores would wait for them one at a time.
    #[inline(always)]
    fn prepare_refill(&self) {
        self.wq.prepare_refill();
        self.reader.cq.ring.record.prefetch_to_write();
    }

    #[inline(always)]
    fn plain<L: Level>(&mut self, most: usize) {
        let (cq, size, timestamps) = (
            self.reader.cq,
            self.cqe_size(),
            self.reader.reading.timestamps,
        );
        let (expected, mut ready, mut seen) = (CqeTail::of_frame(cq.is_odd_lap(0)), 0, 0);
        while ready + BLOCK <= most {
            let cqes = cq.slot(ready);
            let differences = (0..BLOCK).fold(0, |all, i| {
                all | cqes.poll(i * size + CqeTail::OFFSET) ^ expected
            });
            if differences & CqeTail::OP_OWN != 0 {
                break;
            }
            (ready, seen) = (ready + BLOCK, seen | differences);
        }
        barrier::after_owner();
        if ready >= LONG {
            self.prepare_refill();
        }
        self.plain_lanes::<L::Wide>(ready);
        if L::Wide::LANES > 1 {
            self.plain_lanes::<L::Narrow>(ready);
        }
        if seen & CqeTail::FLOW_TAG != 0 || (GENERAL && timestamps) {
            for i in 0..self.done {
                if let Some(extras) = status::extras(&cq.read(i), timestamps) {
                    self.rows.annotate(self.buffers, self.done - i, extras);
                }
            }
        }
    }

    #[inline(always)]
    fn plain_lanes<V: Lanes>(&mut self, ready: usize) {
        if self.done + V::WORDS > ready {
            return;
        }
        let (rule, size, mut bytes) = (self.reader.reading.rule, self.cqe_size(), V::splat(0));
        while self.done + V::WORDS <= ready {
            let cqes = self.reader.cq.slot(self.done);
            let frames = Frames {
                meta: rule.frames::<V>(cqes, size),
                count: V::WORDS,
                trim: self.trim(),
                strides: |i| {
                    Some(u16::from_be(
                        cqes.read(i * size + offset_of!(Cqe, wqe_counter)),
                    ))
                },
            };
            let taken =
                self.wq
                    .take_lanes::<V, GENERAL>(self.buffers, self.rows, frames, &mut bytes);
            self.done += taken;
            if taken < V::WORDS {
                break;
            }
        }
        *self.bytes += u64::from(bytes.sum_words());
    }

    #[inline(always)]
    fn compressed<L: Level>(&mut self, count: usize) {
        if count >= LONG {
            for first in (0..count / MINI_CQES).map(|array| array * MINI_CQES) {
                let slots = self.reader.cq.slot(first);
                (0..MINI_CQES).for_each(|i| slots.prefetch_to_write(i * self.cqe_size()));
            }
            self.prepare_refill();
        }
        let (mut whole, mut partial) = (L::Medium::splat(0), L::Narrow::splat(0));
        'run: while self.done < count {
            let (entry, left) = (
                (self.reader.run.position + self.done) % MINI_CQES,
                count - self.done,
            );
            if entry == 0 {
                self.reader.run.hold(self.reader.mini_array(self.done));
            }
            if entry == 0 && left >= MINI_CQES {
                for entry in (0..MINI_CQES).step_by(L::Medium::WORDS) {
                    if !self.minis(entry, L::Medium::WORDS, &mut whole) {
                        break 'run;
                    }
                }
            } else if !self.minis(
                entry,
                left.min(MINI_CQES - entry).min(L::Narrow::WORDS),
                &mut partial,
            ) {
                break;
            }
        }
        *self.bytes += u64::from(whole.sum_words() + partial.sum_words());
        let run = &mut self.reader.run;
        (run.left, run.position) = (run.left - self.done, run.position + self.done);
        if let Some(extras) = run.extras {
            (1..=self.done).for_each(|back| self.rows.annotate(self.buffers, back, extras));
        }
    }

    /// Delivers mini CQEs of the held array. Returns false if it left any.
    #[inline(always)]
    fn minis<V: Lanes>(&mut self, entry: usize, count: usize, bytes: &mut V) -> bool {
        let (reader, size) = (&*self.reader, self.cqe_size());
        let slots = reader.cq.slot(self.done);
        let frames = Frames {
            meta: mini_frames(
                |lane| reader.run.minis(entry + 4 * lane),
                V::splat(reader.run.status),
            ),
            count,
            trim: self.trim(),
            strides: |i| reader.mini_stride(&reader.run.minis(entry + i)[0]),
        };
        let taken = self
            .wq
            .take_lanes::<V, GENERAL>(self.buffers, self.rows, frames, bytes);
        (0..V::WORDS.min(taken)).for_each(|i| cq::invalidate(slots, i * size));
        self.done += taken;
        taken == count
    }
}
