//! What we remember of each WQE in flight. The sender writes it, and a gauge may read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

/// What we know of the descriptor that starts in a block.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Note {
    /// Wider than the card's, so that a note left from an earlier lap cannot pass for a new one.
    pub(super) index: u32,
    pub(super) blocks: u16,
    /// The count of held buffers after its last.
    pub(super) held: u16,
    pub(super) frames: u16,
    /// The count of frames after its last.
    pub(super) frames_end: u32,
}

#[derive(Default)]
struct Slot {
    index: AtomicU32,
    blocks: AtomicU16,
    held: AtomicU16,
    frames: AtomicU16,
    frames_end: AtomicU32,
}

/// A note for each block of a ring.
#[derive(Clone)]
pub(super) struct Notes(Arc<[Slot]>);

impl Notes {
    /// `blocks` is a power of two.
    pub(super) fn new(blocks: u32) -> Self {
        Self((0..blocks).map(|_| Slot::default()).collect())
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u16) -> Note {
        let slot = &self.0[usize::from(index) & (self.0.len() - 1)];
        Note {
            index: slot.index.load(Relaxed),
            blocks: slot.blocks.load(Relaxed),
            held: slot.held.load(Relaxed),
            frames: slot.frames.load(Relaxed),
            frames_end: slot.frames_end.load(Relaxed),
        }
    }

    /// # Safety
    /// The ring has this block.
    #[inline(always)]
    pub(super) unsafe fn set(&self, block: usize, note: Note) {
        // SAFETY: there is a slot for each block of the ring.
        let slot = unsafe { self.0.get_unchecked(block) };
        slot.index.store(note.index, Relaxed);
        slot.blocks.store(note.blocks, Relaxed);
        slot.held.store(note.held, Relaxed);
        slot.frames.store(note.frames, Relaxed);
        slot.frames_end.store(note.frames_end, Relaxed);
    }

    /// Makes every note that of no descriptor.
    pub(super) fn clear(&self) {
        self.0.iter().for_each(|slot| slot.blocks.store(0, Relaxed));
    }
}
