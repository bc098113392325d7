//! The buffers that a send queue holds until the card has read them.

use std::ptr::null_mut;

use pollux_ethdev::Result;
use pollux_mempool::driver::copy_handles;

use crate::datapath::buffers::{BufferPtr, Quiet, TxBuffers};
use crate::memory::{Array, Site};

/// A place in the stream of segments.
///
/// One that was copied into its WQE is freed at once, and is accepted but never held. So it still
/// counts as in flight, and the ring's size still bounds the CQEs that can wait.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Mark {
    pub(super) accepted: u32,
    pub(super) held: u32,
}

impl Mark {
    /// The place after so many more that are held.
    #[inline(always)]
    pub(super) fn after(self, count: usize) -> Self {
        Self {
            accepted: self.accepted.wrapping_add(count as u32),
            held: self.held.wrapping_add(count as u32),
        }
    }
}

/// A ring of single segments, oldest first. It owns those from `start.held` to `end.held`.
#[repr(C)]
pub(super) struct InFlight {
    ring: Array<BufferPtr>,
    /// The pool of those that are recyclable.
    pool: *mut u8,
    start: Mark,
    end: Mark,
    /// How many of the oldest are not known to be recyclable.
    mixed: u32,
}

impl InFlight {
    /// `size` is a power of two.
    pub(super) fn new(site: &mut Site, size: u32) -> Result<Self> {
        Ok(Self {
            ring: site.array(size as usize)?,
            pool: null_mut(),
            start: Mark::default(),
            end: Mark::default(),
            mixed: 0,
        })
    }

    #[inline(always)]
    pub(super) fn start(&self) -> Mark {
        self.start
    }

    #[inline(always)]
    pub(super) fn end(&self) -> Mark {
        self.end
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.end.accepted.wrapping_sub(self.start.accepted) as usize
    }

    #[inline(always)]
    pub(super) fn held(&self) -> u32 {
        self.end.held.wrapping_sub(self.start.held)
    }

    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        self.ring.len() - self.len()
    }

    /// Has all that are held now freed one by one, with every check.
    #[inline(always)]
    pub(super) fn mark_mixed(&mut self) {
        self.mixed = self.held();
    }

    /// Makes this the pool of recyclable buffers from here on.
    ///
    /// # Safety
    /// It is the pool of an `Origin`.
    #[inline(always)]
    pub(super) unsafe fn recycle_to(&mut self, pool: *mut u8) {
        if std::mem::replace(&mut self.pool, pool) != pool {
            self.mark_mixed();
        }
    }

    /// Notes a segment `ahead` places past the last, without taking it yet.
    ///
    /// # Safety
    /// `ahead` is under `room`.
    #[inline(always)]
    pub(super) unsafe fn stage(&mut self, ahead: usize, buffer: BufferPtr) {
        let slot = self.ring.slot(self.end.held as usize + ahead);
        // SAFETY: the ring's size is a power of two, so the slot is under it.
        unsafe { *self.ring.get_unchecked_mut(slot) = buffer };
    }

    /// Takes staged segments.
    ///
    /// # Safety
    /// They are the caller's to give. Unless they are recyclable, `mark_mixed` follows.
    #[inline(always)]
    pub(super) unsafe fn hold_staged(&mut self, count: usize) {
        self.end = self.end.after(count);
    }

    /// As `stage`, for an array of segments from the last on.
    ///
    /// # Safety
    /// The array has so many, and they are at most `room`.
    #[inline(always)]
    pub(super) unsafe fn stage_all(&mut self, buffers: *const BufferPtr, count: usize) {
        let (slot, ring) = (
            self.ring.slot(self.end.held as usize),
            self.ring.as_mut_ptr(),
        );
        let before_end = self.ring.len() - slot;
        // SAFETY: the slots are vacant, and the copy is split at the ring's end.
        unsafe {
            if count <= before_end {
                return copy_handles(buffers, ring.add(slot), count);
            }
            (ring.add(slot)).copy_from_nonoverlapping(buffers, before_end);
            ring.copy_from_nonoverlapping(buffers.add(before_end), count - before_end);
        }
    }

    /// Counts segments that have been copied, for which there is room.
    #[inline(always)]
    pub(super) fn accept(&mut self, count: usize) {
        self.end.accepted = self.end.accepted.wrapping_add(count as u32);
    }

    /// Frees the buffers before a mark that the card has reported. Returns false if that is not in
    /// the ring.
    #[inline(always)]
    pub(super) fn free_until(&mut self, buffers: &mut impl TxBuffers, mark: Mark) -> bool {
        let accepted = self.end.accepted.wrapping_sub(mark.accepted);
        if accepted as usize > self.len()
            || self.end.held.wrapping_sub(mark.held) > accepted.min(self.held())
        {
            return false;
        }
        self.start.accepted = mark.accepted;
        while self.start.held != mark.held {
            let slot = self.ring.slot(self.start.held as usize);
            let count =
                (mark.held.wrapping_sub(self.start.held) as usize).min(self.ring.len() - slot);
            self.start.held = self.start.held.wrapping_add(count as u32);
            // SAFETY: they lie in the ring, were ours, and are now before its start.
            unsafe {
                let batch = self.ring.get_unchecked(slot..slot + count);
                if self.mixed == 0 {
                    buffers.recycle(self.pool, batch);
                } else {
                    self.mixed = self.mixed.saturating_sub(count as u32);
                    buffers.free(batch);
                }
            }
        }
        true
    }

    /// Frees every buffer, and counts from zero again.
    pub(super) fn clear(&mut self, buffers: &mut impl TxBuffers, _: Quiet) {
        self.free_until(buffers, self.end);
        (self.start, self.end) = Default::default();
    }
}
