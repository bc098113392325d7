//! Decodes ordinary CQEs in vectors, plain or compressed. It stops at the CQ's end, and before
//! anything that only the scalar burst deals with.

use std::mem::offset_of;

use super::reader::{Reader, Reading, mini_array};
use super::wq::{Frames, LaneSink, Output, WorkQueue};
use crate::datapath::buffers::{Extras, Rows, RxBuffers};
use crate::datapath::cq::{self, Cq};
use crate::datapath::simd::{Lanes, Level};
use crate::memory::{Word, barrier};
use crate::prm::{CqLayout, Cqe, CqeTail, MINI_CQES, MiniFormat};

/// The CQEs whose owners are checked at once.
const BLOCK: usize = 4;
/// So many frames repay fetching ahead.
const LONG: usize = 16;

/// Frames that lie in a row in the CQ. It works on copies, which stay in registers.
pub(super) struct Batch {
    cq: Cq,
    reading: Reading,
    pub(super) frames: usize,
    pub(super) bytes: u64,
}

impl Batch {
    /// Delivers what it can.
    #[inline(always)]
    pub(super) fn take<B: RxBuffers, L: Level, const GENERAL: bool>(
        reader: &mut Reader,
        wq: &mut impl WorkQueue<B>,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
    ) -> Self {
        let (cq, reading) = reader.view::<GENERAL>();
        let mut batch = Self {
            cq,
            reading,
            frames: 0,
            bytes: 0,
        };
        let most = rows.left().min(cq.to_end());
        if reader.run.left == 0 {
            let (ready, tagged) = batch.count_plain(most);
            batch.prepare_refill(wq, buffers, ready);
            let mut sink = wq.lanes::<GENERAL>(Output::new(buffers, rows, &reading, GENERAL));
            batch.plain::<L::Wide>(&mut sink, ready);
            if L::Wide::LANES > 1 {
                batch.plain::<L::Narrow>(&mut sink, ready);
            }
            drop(sink);
            if tagged || reading.timestamps {
                for i in 0..batch.frames {
                    if let Some(extras) = reading.extras(&cq.read(i)) {
                        rows.annotate(buffers, batch.frames - i, extras);
                    }
                }
            } else if reading.metadata {
                for i in 0..batch.frames {
                    let metadata = cq.read(i).metadata.get();
                    let extras = Extras {
                        metadata,
                        ..Extras::default()
                    };
                    rows.annotate(buffers, batch.frames - i, extras);
                }
            }
            for i in (0..batch.frames).take_while(|_| reading.lro) {
                rows.finish_merged(buffers, batch.frames - i, &cq.read(i));
            }
            reader.pass_plain::<GENERAL>(batch.frames);
        } else if reader.run.error.is_none() {
            let (mut count, start) = (most.min(reader.run.left), reader.run.position);
            let own_tags = reading.format == MiniFormat::FlowTag;
            if own_tags {
                reader.run.hold_new_array(&cq, reading.layout);
                count = count.min(MINI_CQES - start % MINI_CQES);
            }
            batch.prepare_to_invalidate(count);
            batch.prepare_refill(wq, buffers, count);
            let mut out = Output::new(buffers, rows, &reading, GENERAL);
            out.status = (reading.format != MiniFormat::Headers).then_some(reader.run.status);
            batch.compressed::<L>(reader, &mut wq.lanes::<GENERAL>(out), count);
            let (run, frames) = (&reader.run, batch.frames);
            if own_tags {
                for i in 0..frames {
                    if let Some(extras) = run.extras(&reading, start + i) {
                        rows.annotate(buffers, frames - i, extras);
                    }
                }
            } else if let Some(extras) = run.extras(&reading, start) {
                rows.annotate_last(buffers, frames, extras);
            }
            reader.pass_in_run(frames);
        }
        batch
    }

    #[inline(always)]
    fn cqe_size(&self) -> usize {
        self.cq.ring.entry_size as usize
    }

    /// Starts to fetch what the burst's end will write. The card has read those lines since, and
    /// stores would wait for them one at a time.
    #[inline(always)]
    fn prepare_refill<B: RxBuffers>(&self, wq: &impl WorkQueue<B>, buffers: &B, count: usize) {
        if count >= LONG {
            buffers.prepare_take();
            wq.prepare_refill();
            self.cq.ring.record.prefetch_to_write();
        }
    }

    #[inline(always)]
    fn prepare_to_invalidate(&self, count: usize) {
        for array in (0..count / MINI_CQES).take_while(|_| count >= LONG) {
            let slots = self.cq.slot(array * MINI_CQES);
            (0..MINI_CQES).for_each(|i| slots.prefetch_to_write(i * self.cqe_size()));
        }
    }

    /// The ordinary CQEs that wait, in whole blocks, and whether any has a flow tag.
    #[inline(always)]
    fn count_plain(&self, most: usize) -> (usize, bool) {
        let (owner, new) = self.cq.ownership(self.reading.layout, 0);
        let (expected, mut ready, mut seen) = (CqeTail::FRAME | new, 0, 0);
        while ready + BLOCK <= most {
            let cqes = self.cq.slot(ready);
            let tail = |i| cqes.poll(i * self.cqe_size() + CqeTail::OFFSET);
            let differences = (0..BLOCK).fold(0, |all, i| all | tail(i) ^ expected);
            if differences & (CqeTail::KIND | owner) != 0 {
                break;
            }
            (ready, seen) = (ready + BLOCK, seen | differences);
        }
        barrier::after_owner();
        (ready, seen & CqeTail::FLOW_TAG != 0)
    }

    #[inline(always)]
    fn plain<V: Lanes>(&mut self, sink: &mut impl LaneSink, ready: usize) {
        if self.frames + V::WORDS > ready {
            return;
        }
        let (size, mut bytes, mut taken) = (self.cqe_size(), V::splat(0), V::WORDS);
        while taken == V::WORDS && self.frames + V::WORDS <= ready {
            let cqes = self.cq.slot(self.frames);
            let frames = Frames {
                meta: self.reading.rule.frames::<V>(cqes, size),
                count: V::WORDS,
                strides: |i| {
                    Some(u16::from_be(
                        cqes.read(i * size + offset_of!(Cqe, wqe_counter)),
                    ))
                },
            };
            taken = sink.take(frames, &mut bytes);
            self.frames += taken;
        }
        self.bytes += u64::from(bytes.sum_words());
    }

    /// Takes up to `count` frames of the run: whole mini arrays, and parts of one before and after.
    #[inline(always)]
    fn compressed<L: Level>(
        &mut self,
        reader: &mut Reader,
        sink: &mut impl LaneSink,
        count: usize,
    ) {
        let (run, mut whole, mut parts) =
            (&mut reader.run, L::Medium::splat(0), L::Narrow::splat(0));
        let (start, status, layout) = (run.position, run.status, self.reading.layout);
        'run: while self.frames < count {
            while (start + self.frames).is_multiple_of(MINI_CQES)
                && self.frames + MINI_CQES <= count
            {
                let (array, first) = (
                    mini_array(&self.cq, layout, start + self.frames, self.frames),
                    self.frames,
                );
                for part in 0..MINI_CQES / L::Medium::WORDS {
                    let minis = |i| array.words(8 * (part * L::Medium::WORDS + i));
                    if !self.minis(sink, minis, status, L::Medium::WORDS, &mut whole) {
                        run.hold(array);
                        self.invalidate(first, self.frames - first);
                        break 'run;
                    }
                }
                self.invalidate(first, MINI_CQES);
            }
            let (entry, first) = ((start + self.frames) % MINI_CQES, self.frames);
            let part = (count - first).min(MINI_CQES - entry).min(L::Narrow::WORDS);
            if part == 0 {
                break;
            }
            let array = mini_array(&self.cq, layout, start + first, first);
            if entry == 0 {
                run.hold(array);
            }
            // The copy is not read so soon after its store, as that would stall.
            let minis = |i| {
                if entry == 0 {
                    array.words(8 * i)
                } else {
                    run.minis(entry + i)
                }
            };
            let complete = self.minis(sink, minis, status, part, &mut parts);
            self.invalidate(first, self.frames - first);
            if !complete {
                break;
            }
        }
        self.bytes += u64::from(whole.sum_words() + parts.sum_words());
    }

    /// Delivers mini CQEs, which `from` gives from each one on. Returns false if it left any.
    #[inline(always)]
    fn minis<'a, V: Lanes>(
        &mut self,
        sink: &mut impl LaneSink,
        from: impl Fn(usize) -> &'a [Word; 16],
        status: u32,
        count: usize,
        bytes: &mut V,
    ) -> bool {
        let frames = Frames {
            meta: self
                .reading
                .mini_frames(|lane| from(4 * lane), V::splat(status)),
            count,
            strides: |i| self.reading.mini_stride(from(i)),
        };
        let taken = sink.take(frames, bytes);
        self.frames += taken;
        taken == count
    }

    #[inline(always)]
    fn invalidate(&self, first: usize, count: usize) {
        if self.reading.layout == CqLayout::Basic {
            let slots = self.cq.slot(first);
            (0..count.min(MINI_CQES)).for_each(|i| cq::invalidate(slots, i * self.cqe_size()));
        }
    }
}
