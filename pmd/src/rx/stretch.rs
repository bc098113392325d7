//! Receives a stretch of ordinary frames in vectors: plain completions, or part of a run.
//!
//! A stretch ends at the end of either ring, and before anything that the reference must see.

use super::reader::GROUP;
use super::receiver::{Progress, Receiver};
use super::status::{self, mini_frames};
use crate::barrier;
use crate::buffers::{Arrival, Handle, RxBuffers};
use crate::cq::{Cqe, Cursor, Tail};
use crate::simd::{Lanes, Level};

/// The completions whose owners are checked at once.
const BLOCK: usize = 4;

/// A stretch of so many repays fetching ahead.
const LONG: usize = 16;

/// The frames of a stretch that have been delivered, and those that may be.
struct Stretch<B: RxBuffers> {
    burst: B::Burst,
    first_row: usize,
    heads: *const Handle,
    done: usize,
    count: usize,
    bytes: u64,
}

impl<B: RxBuffers> Receiver<B> {
    /// Returns the frames delivered, or nothing if the burst must end.
    ///
    /// # Safety
    /// The burst has `at.limit` rows.
    #[inline(always)]
    pub(super) unsafe fn stretch<L: Level, const GENERAL: bool>(
        &mut self,
        at: &mut Progress<B>,
    ) -> Option<usize> {
        let reader = &mut self.inbox.reader;
        if reader.run.left == 0
            && reader.cursor.poll(0)?.is_title()
            && let Err(fault) = reader.open_run(self.ring.outstanding())
        {
            self.inbox.fault = Some(fault);
            return None;
        }
        let heads = self.ring.heads();
        let mut stretch = Stretch {
            burst: at.burst,
            first_row: at.rows,
            heads: heads.as_ptr(),
            done: 0,
            count: (at.limit - at.rows)
                .min(heads.len())
                .min(reader.cursor.to_end()),
            bytes: 0,
        };
        // SAFETY: `count` rows, heads and completion slots lie in a row.
        unsafe {
            if reader.run.left == 0 {
                self.plain::<L, GENERAL>(&mut stretch);
            } else if reader.run.failure.is_none() {
                self.compressed::<L, GENERAL>(&mut stretch);
            }
        }
        self.inbox.reader.cursor.advance(stretch.done as u32);
        self.ring.consume(stretch.done);
        at.rows += stretch.done;
        at.bytes += stretch.bytes;
        Some(stretch.done)
    }

    /// Starts to fetch what the burst's end will write. The card has read those lines since, and
    /// stores would wait for them one at a time.
    #[inline(always)]
    fn prepare_refill(&self) {
        self.ring.prepare_refill();
        self.inbox.reader.cursor.prepare_to_publish();
    }

    #[inline(always)]
    fn entry_size<const GENERAL: bool>(&self) -> usize {
        if GENERAL {
            self.inbox.reader.cursor.entry_size()
        } else {
            size_of::<Cqe>()
        }
    }

    /// # Safety
    /// Here and below: the stretch's rows, heads and completion slots exist.
    #[inline(always)]
    unsafe fn plain<L: Level, const GENERAL: bool>(&mut self, stretch: &mut Stretch<B>) {
        let (cursor, size) = (&self.inbox.reader.cursor, self.entry_size::<GENERAL>());
        let (first, expected) = (cursor.slot(0), Tail::of_frame(cursor.is_odd_lap(0)));
        // SAFETY: only the stretch's slots are asked for.
        let difference = |i: usize| unsafe { Cursor::tail_of(first.add(i * size)) }.0 ^ expected;
        let (mut ready, mut seen) = (0, 0);
        while ready + BLOCK <= stretch.count {
            let block = (0..BLOCK).fold(0, |all, i| all | difference(ready + i));
            if block & Tail::KIND != 0 {
                break;
            }
            (ready, seen) = (ready + BLOCK, seen | block);
        }
        barrier::after_owner();
        stretch.count = ready;
        if ready >= LONG {
            self.prepare_refill();
        }

        let reading = self.inbox.reader.reading;
        // SAFETY: the card has written these completions.
        unsafe {
            self.plain_lanes::<L::Wide, GENERAL>(stretch, first);
            if L::Wide::LANES > 1 {
                self.plain_lanes::<L::Narrow, GENERAL>(stretch, first);
            }
            if seen & Tail::TAG != 0 || (GENERAL && reading.timestamps) {
                for i in 0..stretch.done {
                    if let Some(extras) =
                        status::extras(&*first.add(i * size).cast(), reading.timestamps)
                    {
                        self.ring
                            .buffers
                            .annotate(stretch.burst, stretch.first_row + i, extras);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn plain_lanes<V: Lanes, const GENERAL: bool>(
        &mut self,
        stretch: &mut Stretch<B>,
        first: *const u8,
    ) {
        if stretch.done + V::WORDS > stretch.count {
            return;
        }
        let (rule, size) = (self.inbox.reader.reading.rule, self.entry_size::<GENERAL>());
        let mut bytes = V::splat(0);
        // SAFETY: the caller's promise.
        unsafe {
            while stretch.done + V::WORDS <= stretch.count {
                let frames = rule.frames::<V>(first.add(stretch.done * size), size);
                if !self.deliver_lanes::<V, GENERAL>(stretch, frames, &mut bytes) {
                    break;
                }
            }
        }
        stretch.bytes += u64::from(bytes.sum_words());
    }

    #[inline(always)]
    unsafe fn compressed<L: Level, const GENERAL: bool>(&mut self, stretch: &mut Stretch<B>) {
        let (reader, size) = (&self.inbox.reader, self.entry_size::<GENERAL>());
        let (first, start) = (reader.cursor.slot(0), reader.run.position as usize);
        let status = L::Medium::splat(reader.run.status);
        let mut bytes = L::Medium::splat(0);
        stretch.count = stretch.count.min(reader.run.left as usize);
        if stretch.count >= LONG {
            for group in 0..stretch.count / GROUP {
                let slot = |i| first.wrapping_add((group * GROUP + i) * size);
                (0..GROUP).for_each(|i| barrier::prefetch_to_write(slot(i)));
            }
            self.prepare_refill();
        }
        // SAFETY: the title vouches for the whole run, and these slots are part of it.
        unsafe {
            'run: while stretch.done < stretch.count {
                let (from, position) = (stretch.done, start + stretch.done);
                if position % GROUP != 0 || from + GROUP > stretch.count {
                    if self.part_of_group::<GENERAL>(stretch, first, position) {
                        continue;
                    }
                    break;
                }
                let array = first.add((from + usize::from(position == 0)) * size);
                for part in (0..GROUP).step_by(L::Medium::WORDS) {
                    let frames = mini_frames(array.add(8 * part), status);
                    if !self.deliver_lanes::<L::Medium, GENERAL>(stretch, frames, &mut bytes) {
                        self.inbox.reader.run.hold(array);
                        (from..stretch.done).for_each(|i| Cursor::repair(first.add(i * size)));
                        break 'run;
                    }
                }
                (0..GROUP).for_each(|i| Cursor::repair(first.add((from + i) * size)));
            }
            if let Some(extras) = self.inbox.reader.run.extras {
                for row in stretch.first_row..stretch.first_row + stretch.done {
                    self.ring.buffers.annotate(stretch.burst, row, extras);
                }
            }
        }
        stretch.bytes += u64::from(bytes.sum_words());
        let run = &mut self.inbox.reader.run;
        run.left -= stretch.done as u32;
        run.position += stretch.done as u32;
    }

    /// Takes frames singly, up to the end of a mini array. Returns false at one that is too long
    /// for a single buffer.
    #[inline(always)]
    unsafe fn part_of_group<const GENERAL: bool>(
        &mut self,
        stretch: &mut Stretch<B>,
        first: *mut u8,
        position: usize,
    ) -> bool {
        let (size, room) = (self.entry_size::<GENERAL>(), self.ring.head_room());
        let trim = if GENERAL { self.inbox.trim } else { 0 };
        let reader = &mut self.inbox.reader;
        // SAFETY: the caller's promise; the array's slot is masked, and each length is checked.
        unsafe {
            if position.is_multiple_of(GROUP) {
                reader.run.hold(
                    reader
                        .cursor
                        .slot(stretch.done as u32 + u32::from(position == 0)),
                );
            }
            let entries =
                position % GROUP..GROUP.min(position % GROUP + stretch.count - stretch.done);
            for entry in entries {
                let mut frame = reader.run.frame(entry);
                frame.len = frame.len.wrapping_sub(trim);
                if frame.len > room {
                    return false;
                }
                let (row, head) = (
                    stretch.first_row + stretch.done,
                    *stretch.heads.add(stretch.done),
                );
                self.ring.buffers.deliver(stretch.burst, row, head, frame);
                Cursor::repair(first.add(stretch.done * size));
                stretch.done += 1;
                stretch.bytes += u64::from(frame.len);
            }
        }
        true
    }

    /// Delivers `V::WORDS` frames, or none if a length is impossible.
    #[inline(always)]
    unsafe fn deliver_lanes<V: Lanes, const GENERAL: bool>(
        &mut self,
        stretch: &mut Stretch<B>,
        mut frames: Arrival<V>,
        bytes: &mut V,
    ) -> bool {
        if GENERAL {
            frames.len = frames.len.add32(V::splat(self.inbox.trim.wrapping_neg()));
        }
        let chained = frames.len.exceeds(self.ring.head_room());
        if chained && (!GENERAL || frames.len.exceeds(self.ring.room())) {
            return false;
        }
        let row = stretch.first_row + stretch.done;
        // SAFETY: the caller's promise, and the lengths fit.
        unsafe {
            self.ring.buffers.deliver_lanes(
                stretch.burst,
                row,
                stretch.heads.add(stretch.done),
                frames,
            );
            if GENERAL && chained {
                let mut lengths = [0u32; 16];
                frames.len.store(lengths.as_mut_ptr().cast());
                for (i, &len) in lengths[..V::WORDS].iter().enumerate() {
                    if len > self.ring.head_room() {
                        self.ring
                            .chain(stretch.burst, row + i, stretch.done + i, len);
                    }
                }
            }
        }
        *bytes = bytes.add32(frames.len);
        stretch.done += V::WORDS;
        true
    }
}
