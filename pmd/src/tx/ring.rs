//! The ring of send descriptors, its doorbell, and the requests for completions.
//!
//! A descriptor is written straight on past the ring's end, into slack that the card never reads,
//! and the excess is then copied to the start. So nothing that writes one knows of the wrap.

use std::ptr::null_mut;

use pollux_ethdev::Completions;

use super::descriptor::{self, BLOCK, Draft, HEADER_UNITS, MAX_BLOCKS, MAX_UNITS, Operation, UNIT};
use super::notes::{Note, Notes};
use crate::barrier;
use crate::hw::SqRing;
use crate::memory::RING_SLACK;

const _: () = assert!(MAX_UNITS * UNIT <= RING_SLACK);

/// Batched completions come at least this often in one lap of the ring.
pub(super) const REQUESTS_PER_LAP: u32 = 8;

pub(super) struct Ring {
    memory: SqRing,
    /// In blocks, since the last reset.
    produced: u32,
    completed: u32,
    /// The last descriptor, until the doorbell has rung for it.
    unannounced: *mut u8,
    /// The frames committed, and those that the card has reported.
    frames: u32,
    confirmed: u32,
    /// The counts of blocks and of held buffers at the last request.
    requested: (u32, u16),
    /// So many more of either call for another.
    interval: (u32, u16),
    last_of_burst: bool,
    pub(super) notes: Notes,
}

// SAFETY: it is the only user of its ring on our side.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// The ring is empty, has no other user, and outlives every use of this.
    pub(super) unsafe fn new(memory: SqRing, policy: Completions, batch: u16) -> Self {
        let interval = match policy {
            Completions::EveryDescriptor => (0, 0),
            Completions::LastOfBurst => (u32::MAX, u16::MAX),
            _ => (memory.blocks / REQUESTS_PER_LAP, batch),
        };
        Self {
            memory,
            produced: 0,
            completed: 0,
            unannounced: null_mut(),
            frames: 0,
            confirmed: 0,
            requested: (0, 0),
            interval,
            last_of_burst: policy == Completions::LastOfBurst,
            notes: Notes::new(memory.blocks),
        }
    }

    #[inline(always)]
    pub(super) fn has_room(&self, blocks: u32) -> bool {
        self.produced.wrapping_sub(self.completed) + blocks <= self.memory.blocks
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> usize {
        (index & (self.memory.blocks - 1)) as usize
    }

    /// Where the next descriptor goes.
    #[inline(always)]
    pub(super) fn next(&self) -> *mut u8 {
        self.memory
            .buffer
            .as_ptr()
            .wrapping_add(self.slot(self.produced) * BLOCK)
    }

    /// Starts to fetch the blocks of the next burst, if this one and that have so many packets.
    /// The doorbell's barrier waits for every store to them.
    #[inline(always)]
    pub(super) fn look_ahead(&self, packets: usize) {
        let blocks = descriptor::blocks(HEADER_UNITS + packets).min(MAX_BLOCKS);
        for ahead in blocks..2 * blocks {
            let slot = self.slot(self.produced.wrapping_add(ahead));
            barrier::prefetch_to_write(self.memory.buffer.as_ptr().wrapping_add(slot * BLOCK));
        }
    }

    /// The frames committed since the last reset, modulo 2^32.
    #[inline(always)]
    pub(super) fn frames(&self) -> u32 {
        self.frames
    }

    /// Completes a descriptor that makes so many frames. `held` counts its buffers too.
    ///
    /// # Safety
    /// It is at `next`, and the ring had room for it.
    #[inline(always)]
    pub(super) unsafe fn commit(
        &mut self,
        draft: Draft,
        operation: Operation,
        frames: u16,
        held: u16,
    ) {
        let (index, slot, blocks) = (
            self.produced,
            self.slot(self.produced),
            descriptor::blocks(draft.units),
        );
        self.produced = index.wrapping_add(blocks);
        self.frames = self.frames.wrapping_add(frames.into());
        let due = operation == Operation::Nothing
            || self.produced.wrapping_sub(self.requested.0) >= self.interval.0
            || held.wrapping_sub(self.requested.1) >= self.interval.1;
        if due {
            self.requested = (self.produced, held);
        }
        let report = if due {
            descriptor::REPORT_ALWAYS
        } else {
            descriptor::REPORT_FIRST_ERROR
        };
        let first = u64::from(operation as u32 | (index & 0xffff) << 8) << 32
            | u64::from(self.memory.qpn << 8)
            | draft.units as u64;
        let note = Note {
            index,
            blocks: blocks as u16,
            held,
            frames,
            frames_end: self.frames,
        };
        // SAFETY: the caller's promise; the slot is masked, and the slack holds any excess.
        unsafe {
            draft
                .start
                .cast::<[u64; 2]>()
                .write([first.to_be(), (u64::from(report) << 32).to_be()]);
            self.notes.set(slot, note);
            if slot as u32 + blocks > self.memory.blocks {
                self.wrap(draft.end());
            }
        }
        self.unannounced = draft.start;
    }

    #[cold]
    unsafe fn wrap(&mut self, end: *const u8) {
        // SAFETY: the excess is under one descriptor, for which the ring's start had room.
        unsafe {
            let start = self.memory.buffer.as_ptr();
            let slack = start.add(self.memory.blocks as usize * BLOCK);
            start.copy_from_nonoverlapping(slack, end.offset_from_unsigned(slack));
        }
    }

    /// Rings the doorbell, if anything has been committed since it last rang.
    #[inline(always)]
    pub(super) fn announce(&mut self, held: u16) {
        let last = std::mem::replace(&mut self.unannounced, null_mut());
        if last.is_null() {
            return;
        }
        // SAFETY: the card has not seen this descriptor yet, and the ring is alive.
        unsafe {
            if self.last_of_burst {
                last.add(descriptor::REPORT)
                    .write(descriptor::REPORT_ALWAYS);
                self.requested = (self.produced, held);
            }
            let control = last.cast::<u64>().read();
            barrier::before_record();
            self.memory
                .doorbell_record
                .write_volatile((self.produced & 0xffff).to_be());
            barrier::before_register();
            self.memory.register.write_volatile(control);
        }
        if self.memory.write_combining {
            barrier::flush_register();
        }
    }

    /// Whether a completion is on its way that will free buffers past this count.
    pub(super) fn awaits_more_than(&self, freed: u16) -> bool {
        self.requested.1 != freed
    }

    /// The descriptor in flight that starts at this index, if one does.
    #[inline(always)]
    fn note(&self, index: u16) -> Option<Note> {
        let (note, in_flight) = (
            self.notes.get(index),
            self.produced.wrapping_sub(self.completed),
        );
        let distance = u32::from(index.wrapping_sub(self.completed as u16));
        let is_current = note.index == self.completed.wrapping_add(distance) && note.blocks > 0;
        (is_current && distance + u32::from(note.blocks) <= in_flight).then_some(note)
    }

    /// Frees the blocks up to the end of a descriptor that has been sent.
    #[inline(always)]
    pub(super) fn complete(&mut self, index: u16) -> Option<Note> {
        let note = self.note(index)?;
        let passed = index
            .wrapping_add(note.blocks)
            .wrapping_sub(self.completed as u16);
        self.completed = self.completed.wrapping_add(passed.into());
        self.confirmed = note.frames_end;
        Some(note)
    }

    /// The bytes of a descriptor that failed. All before it have been sent.
    pub(super) fn fail(&mut self, index: u16) -> Option<Vec<u8>> {
        let note = self.note(index)?;
        self.confirmed = note.frames_end.wrapping_sub(note.frames.into());
        let start = self
            .memory
            .buffer
            .as_ptr()
            .wrapping_add(self.slot(index.into()) * BLOCK);
        // SAFETY: it was written here in one piece, and the slack is ours.
        Some(
            unsafe { std::slice::from_raw_parts(start, usize::from(note.blocks) * BLOCK) }.to_vec(),
        )
    }

    /// Forgets every descriptor, and returns the frames that the card has not reported as sent.
    pub(super) fn abandon(&mut self) -> u32 {
        let unconfirmed = self.frames.wrapping_sub(self.confirmed);
        // A removed card's queue comes here in every burst.
        if (self.produced, self.frames) != (0, 0) {
            self.notes.clear();
        }
        (self.produced, self.completed, self.frames, self.confirmed) = (0, 0, 0, 0);
        self.requested = (0, 0);
        unconfirmed
    }
}
