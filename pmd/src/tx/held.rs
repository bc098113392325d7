//! The buffers that a send queue holds until the card has read them.

use std::ptr::null_mut;

use pollux_mempool::driver::copy_handles;

use super::plan::MAX_PACKETS;
use crate::buffers::{Handle, TxBuffers};

/// A ring of single segments, oldest first. It owns those from `freed` to `added`.
///
/// A segment that was copied into its WQE is freed at once, and leaves a hole. So it still counts as
/// in flight, and the ring's size still bounds the completions that can wait.
pub(super) struct Held<B: TxBuffers> {
    pub(super) buffers: B,
    handles: Box<[Handle]>,
    added: u16,
    freed: u16,
    /// How many of the oldest are not known to be plain and of the current pool.
    mixed: u16,
    /// How many of the oldest may be holes.
    holes: u16,
    /// How many of the oldest are holes for certain, whatever their slots hold.
    hollow: u16,
}

// SAFETY: it owns the buffers that it points to.
unsafe impl<B: TxBuffers> Send for Held<B> {}

impl<B: TxBuffers> Held<B> {
    /// `size` is a power of two, at most 2^15.
    pub(super) fn new(buffers: B, size: u32) -> Self {
        Self {
            buffers,
            handles: vec![null_mut(); size as usize].into(),
            added: 0,
            freed: 0,
            mixed: 0,
            holes: 0,
            hollow: 0,
        }
    }

    #[inline(always)]
    pub(super) fn added(&self) -> u16 {
        self.added
    }

    #[inline(always)]
    pub(super) fn freed(&self) -> u16 {
        self.freed
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.added.wrapping_sub(self.freed).into()
    }

    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        self.handles.len() - self.len()
    }

    #[inline(always)]
    fn slot(&self, count: u16) -> usize {
        usize::from(count) & (self.handles.len() - 1)
    }

    /// Has all that are held now freed one by one, with every check.
    #[inline(always)]
    pub(super) fn mark_mixed(&mut self) {
        self.mixed = self.added.wrapping_sub(self.freed);
    }

    /// Notes a segment `ahead` places past the last, without taking it yet.
    ///
    /// # Safety
    /// There is room for it.
    #[inline(always)]
    pub(super) unsafe fn stage(&mut self, ahead: usize, buffer: Handle) {
        let slot = self.slot(self.added.wrapping_add(ahead as u16));
        // SAFETY: the slot is masked.
        unsafe { *self.handles.get_unchecked_mut(slot) = buffer };
    }

    /// Takes staged segments, which are `recyclable` if they may be freed unread.
    ///
    /// # Safety
    /// They have just been staged, and are the caller's to give.
    #[inline(always)]
    pub(super) unsafe fn take_staged(&mut self, count: usize, recyclable: bool) {
        self.added = self.added.wrapping_add(count as u16);
        if !recyclable {
            self.mark_mixed();
        }
    }

    /// Frees staged segments whose bytes have been copied, and takes holes in their place.
    ///
    /// # Safety
    /// As for `take_staged`.
    #[inline(always)]
    pub(super) unsafe fn free_staged(&mut self, count: usize) {
        for _ in 0..count {
            let slot = self.slot(self.added);
            let buffer = std::mem::replace(&mut self.handles[slot], null_mut());
            self.added = self.added.wrapping_add(1);
            // SAFETY: it was given to us, and the ring no longer has it.
            unsafe { self.buffers.free(&[buffer]) };
        }
        self.holes = self.added.wrapping_sub(self.freed);
    }

    /// Takes holes in place of plain packets that have been copied, and that the caller frees.
    ///
    /// # Safety
    /// There are at most 32, and there is room.
    #[inline(always)]
    pub(super) unsafe fn extend_holes(&mut self, count: usize) {
        static HOLES: [usize; MAX_PACKETS] = [0; MAX_PACKETS];
        if usize::from(self.hollow) == self.len() {
            // Where every packet is inlined, the ring is never touched.
            self.added = self.added.wrapping_add(count as u16);
            self.hollow += count as u16;
        } else {
            // SAFETY: the array has that many, and the ring frees no null.
            unsafe { self.extend(HOLES.as_ptr().cast(), count) };
            self.holes = self.added.wrapping_sub(self.freed);
        }
    }

    /// As `extend`, but keeps only those whose bit is set in `kept`, and frees the others.
    ///
    /// # Safety
    /// As for `extend`. There are from 1 to 32, and the card reads only those that are kept.
    #[inline(always)]
    pub(super) unsafe fn extend_some(&mut self, buffers: *const Handle, count: usize, kept: u32) {
        // SAFETY: there are `count` of them, and each is either freed or put in the ring.
        unsafe {
            if kept == u32::MAX >> (MAX_PACKETS - count) {
                return self.extend(buffers, count);
            }
            let (mut copied, mut len) = ([null_mut(); MAX_PACKETS], 0);
            let all = std::slice::from_raw_parts(buffers, count);
            for (n, &buffer) in all.iter().enumerate() {
                let is_kept = kept >> n & 1 != 0;
                self.stage(n, if is_kept { buffer } else { null_mut() });
                copied[len % MAX_PACKETS] = buffer;
                len += usize::from(!is_kept);
            }
            self.take_staged(count, true);
            self.buffers.recycle(&copied[..len]);
        }
        self.holes = self.added.wrapping_sub(self.freed);
    }

    /// Takes plain packets of the current pool.
    ///
    /// # Safety
    /// They are the caller's to give, and there is room.
    #[inline(always)]
    pub(super) unsafe fn extend(&mut self, buffers: *const Handle, count: usize) {
        let (slot, ring) = (self.slot(self.added), self.handles.as_mut_ptr());
        let before_end = count.min(self.handles.len() - slot);
        // SAFETY: the caller's promise; the copy is split at the ring's end.
        unsafe {
            copy_handles(buffers, ring.add(slot), before_end);
            if before_end < count {
                ring.copy_from_nonoverlapping(buffers.add(before_end), count - before_end);
            }
        }
        self.added = self.added.wrapping_add(count as u16);
    }

    /// Frees buffers until `freed` is `end`. Returns false if that is not in the ring.
    ///
    /// # Safety
    /// The card has done with them.
    #[inline(always)]
    pub(super) unsafe fn free_until(&mut self, end: u16) -> bool {
        if usize::from(end.wrapping_sub(self.freed)) > self.len() {
            return false;
        }
        if self.hollow != 0 {
            let count = self.hollow.min(end.wrapping_sub(self.freed));
            (self.freed, self.hollow) = (self.freed.wrapping_add(count), self.hollow - count);
            self.holes = self.holes.saturating_sub(count);
            self.mixed = self.mixed.saturating_sub(count);
        }
        while self.freed != end {
            let slot = self.slot(self.freed);
            let count = usize::from(end.wrapping_sub(self.freed)).min(self.handles.len() - slot);
            self.freed = self.freed.wrapping_add(count as u16);
            // SAFETY: they are in the ring, were ours, and are now past `freed`.
            unsafe {
                let mut batch = self.handles.get_unchecked_mut(slot..slot + count);
                if self.holes != 0 {
                    self.holes = self.holes.saturating_sub(count as u16);
                    batch = without_holes(batch);
                }
                if self.mixed != 0 {
                    self.mixed = self.mixed.saturating_sub(count as u16);
                    self.buffers.free(batch);
                } else if !batch.is_empty() {
                    self.buffers.recycle(batch);
                }
            }
        }
        true
    }

    /// The buffers that it owns.
    #[cfg(test)]
    pub(super) fn owned(&self) -> usize {
        let slots =
            (self.hollow.into()..self.len()).map(|n| self.slot(self.freed.wrapping_add(n as u16)));
        slots.filter(|&it| !self.handles[it].is_null()).count()
    }

    /// Frees every buffer, and counts from zero again.
    ///
    /// # Safety
    /// The card has done with them.
    pub(super) unsafe fn clear(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.free_until(self.added) };
        (self.added, self.freed) = (0, 0);
    }
}

/// Moves the buffers to the front.
#[inline(always)]
fn without_holes(batch: &mut [Handle]) -> &mut [Handle] {
    let mut len = 0;
    if batch.iter().fold(0, |any, it| any | it.addr()) != 0 {
        for n in 0..batch.len() {
            let buffer = batch[n];
            batch[len] = buffer;
            len += usize::from(!buffer.is_null());
        }
    }
    &mut batch[..len]
}

impl<B: TxBuffers> Drop for Held<B> {
    fn drop(&mut self) {
        // SAFETY: a queue drops this only once the card has let go.
        unsafe { self.clear() };
    }
}
