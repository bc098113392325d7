//! Packs rings and the state of queues into huge pages, so that polling many queues costs few TLB
//! entries.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use pollux_ethdev::{Error, ErrorKind, Result};
use pollux_mempool::DmaMemory;
use pollux_mempool::driver::SharedRef;
use zerocopy::FromZeros;

use crate::lock;

/// The bytes after the end of every ring that software may read and write, and the card ignores.
pub(crate) const RING_SLACK: usize = 4096;

/// Something that must outlive the card's use of a queue.
pub type KeepAlive = Arc<dyn std::any::Any + Send + Sync>;

pub(crate) fn page_size() -> usize {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(4096, |size| size as usize)
}

/// The bytes in the processor's cache line. A CQE of less would have the card and the host share one.
pub(crate) fn cache_line() -> usize {
    // SAFETY: the call takes no pointer.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_LEVEL1_DCACHE_LINESIZE) }).unwrap_or(0)
}

/// Memory that a device and its queues share.
#[derive(Debug, Default)]
pub(crate) struct Arena(Mutex<Vec<Chunk>>, Option<SharedHeap>);

/// Gives so many bytes at this alignment, on a node if it can, that other processes map at the same
/// address. They are the caller's until it drops what comes with them.
pub type SharedHeap = fn(usize, usize, Option<u32>) -> Option<(NonNull<u8>, KeepAlive)>;

/// What is taken from a shared heap at once.
const SHARED_CHUNK: usize = 256 << 10;

#[derive(Debug)]
struct Chunk {
    start: NonNull<u8>,
    size: usize,
    _memory: KeepAlive,
    node: Option<u32>,
    /// The size of the block at each offset.
    blocks: BTreeMap<usize, usize>,
}

// SAFETY: it is only an address, whose memory it keeps.
unsafe impl Send for Chunk {}

impl Chunk {
    fn new(size: usize, node: Option<u32>, heap: Option<SharedHeap>) -> Option<Self> {
        let (size, (start, _memory)) = match heap {
            Some(heap) => {
                let size = size.max(SHARED_CHUNK);
                (size, heap(size, page_size(), node)?)
            }
            None => {
                let memory = DmaMemory::new(size, node).ok()?;
                (memory.size(), (memory.start(), Arc::new(memory) as _))
            }
        };
        Some(Self {
            start,
            size,
            _memory,
            node,
            blocks: BTreeMap::new(),
        })
    }

    fn take(&mut self, size: usize, align: usize) -> Option<NonNull<u8>> {
        let mut offset = 0;
        for (&start, &length) in &self.blocks {
            if start.saturating_sub(offset) >= size {
                break;
            }
            offset = (start + length).next_multiple_of(align);
        }
        if self.size.saturating_sub(offset) < size {
            return None;
        }
        self.blocks.insert(offset, size);
        // SAFETY: the block lies inside the chunk, and nobody else has it.
        unsafe {
            let block = self.start.add(offset);
            block.write_bytes(0, size);
            Some(block)
        }
    }

    fn offset_of(&self, block: usize) -> usize {
        block.wrapping_sub(self.start.addr().get())
    }
}

impl Arena {
    /// With a heap, all of it is shared with other processes.
    pub(crate) fn new(heap: Option<SharedHeap>) -> Self {
        Self(Mutex::default(), heap)
    }

    /// Puts a value where the bursts of any process can reach it.
    pub(crate) fn share<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        value: T,
    ) -> Result<SharedRef<T>> {
        if self.1.is_none() {
            return Ok(value.into());
        }
        // SAFETY: the reference keeps the site, and is the only view of the value.
        unsafe {
            let mut site = Site::new(self.clone(), None);
            let place = site.place(value)?.as_ptr();
            Ok(SharedRef::from_parts(place, Arc::new(Mutex::new(site))))
        }
    }

    /// Whole zeroed pages for a ring and its slack.
    pub(crate) fn allocate_ring(&self, size: usize, node: Option<u32>) -> Option<NonNull<u8>> {
        self.allocate(size.checked_add(RING_SLACK)?, page_size(), node)
    }

    /// Whether `size` bytes at `ring`, and the slack after them, are one block of ours.
    pub(crate) fn holds(&self, ring: usize, size: usize) -> bool {
        lock(&self.0).iter().any(|chunk| {
            let block = chunk.blocks.get(&chunk.offset_of(ring));
            block.is_some_and(|&length| length >= size + RING_SLACK)
        })
    }

    /// A zeroed block that starts and ends at multiples of `align`, which is at most a page.
    fn allocate(&self, size: usize, align: usize, node: Option<u32>) -> Option<NonNull<u8>> {
        let size = size.max(1).checked_next_multiple_of(align)?;
        let mut chunks = lock(&self.0);
        let mut local = chunks.iter_mut().filter(|chunk| chunk.node == node);
        local.find_map(|chunk| chunk.take(size, align)).or_else(|| {
            chunks.push(Chunk::new(size, node, self.1)?);
            chunks.last_mut()?.take(size, align)
        })
    }

    /// # Safety
    /// The block is not used again.
    pub(crate) unsafe fn free(&self, block: *mut u8) {
        lock(&self.0).retain_mut(|chunk| {
            chunk.blocks.remove(&chunk.offset_of(block.addr()));
            !chunk.blocks.is_empty()
        });
    }
}

/// The blocks of one queue's state, which are freed together.
pub struct Site {
    arena: Arc<Arena>,
    node: Option<u32>,
    blocks: Vec<NonNull<u8>>,
    kept: Vec<KeepAlive>,
}

// SAFETY: the blocks are only freed through it, under the arena's lock.
unsafe impl Send for Site {}

impl Site {
    /// Two cache lines, which processors fetch together.
    const ALIGN: usize = 128;

    /// # Safety
    /// The site outlives every use of what is made in it.
    pub(crate) unsafe fn new(arena: Arc<Arena>, node: Option<u32>) -> Self {
        Self {
            arena,
            node,
            blocks: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// Holds other memory that the state points to.
    pub(crate) fn keep(&mut self, memory: KeepAlive) {
        self.kept.push(memory);
    }

    pub(crate) fn array<T: FromZeros>(&mut self, len: usize) -> Result<Array<T>> {
        let start = self.allocate(len)?;
        Ok(Array { start, len })
    }

    pub(crate) fn place<T>(&mut self, value: T) -> Result<Placed<T>> {
        let start = self.allocate(1)?;
        // SAFETY: the block is new, and has the size and the alignment of a `T`.
        unsafe { start.write(value) };
        Ok(Placed(Array { start, len: 1 }))
    }

    fn allocate<T>(&mut self, len: usize) -> Result<NonNull<T>> {
        // A `Box`, an `Arc` or a trait object would mean nothing to another process.
        const { assert!(!std::mem::needs_drop::<T>() && align_of::<T>() <= Self::ALIGN) };
        let size = len.saturating_mul(size_of::<T>());
        let full = || {
            Error::new(
                ErrorKind::Exhausted,
                "there is no memory for a queue's state",
            )
        };
        let block = self.arena.allocate(size, Self::ALIGN, self.node);
        self.blocks.extend(block);
        Ok(block.ok_or_else(full)?.cast())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for block in &self.blocks {
            // SAFETY: the site has outlived every use of its blocks.
            unsafe { self.arena.free(block.as_ptr()) };
        }
    }
}

/// The only view of an array in a [`Site`].
#[repr(C)]
pub(crate) struct Array<T> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it is the only view of plain data, or else one of several that only share `Sync` entries.
// The buffers that that data names move with their queue.
unsafe impl<T> Send for Array<T> {}

impl<T> Array<T> {
    /// The place of an index that counts round and round an array whose length is a power of two.
    #[inline(always)]
    pub(crate) fn slot(&self, index: usize) -> usize {
        index & self.len.wrapping_sub(1)
    }

    pub(crate) fn share(self) -> SharedArray<T> {
        assert!(self.len.is_power_of_two());
        SharedArray(self)
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the site initialised the block and outlives the view.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Array<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the site initialised the block and outlives the view, which is the only one.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// One of several views of a ring of atomics in a [`Site`].
#[repr(transparent)]
pub(crate) struct SharedArray<T>(Array<T>);

impl<T: Sync> SharedArray<T> {
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> &T {
        // SAFETY: the length is a power of two, so the slot is under it.
        unsafe { self.0.get_unchecked(self.0.slot(index)) }
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> Self {
        Self(Array { ..self.0 })
    }
}

/// The only view of a value in a [`Site`].
pub(crate) struct Placed<T>(Array<T>);

impl<T> Placed<T> {
    pub(crate) fn as_ptr(&self) -> NonNull<T> {
        self.0.start
    }

    /// # Safety
    /// It is what `as_ptr` gave, and no other view is used while this one is.
    pub(crate) unsafe fn from_ptr(start: NonNull<T>) -> Self {
        Self(Array { start, len: 1 })
    }
}

impl<T> Deref for Placed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the array has one entry.
        unsafe { self.0.start.as_ref() }
    }
}

impl<T> DerefMut for Placed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the array has one entry.
        unsafe { self.0.start.as_mut() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_have_slack_come_back_zeroed_and_leave_nothing() {
        let arena = Arena::default();
        let ring = |size| arena.allocate_ring(size, None).unwrap();
        let [first, second, large] = [8192, 64, 3 << 20].map(ring);
        assert!(second.addr().get() >= first.addr().get() + 8192 + RING_SLACK);
        assert!(
            arena.holds(large.addr().get(), 3 << 20) && !arena.holds(second.addr().get(), 1 << 20)
        );
        // SAFETY: each block is used only while it is allocated.
        unsafe {
            first.write(7);
            arena.free(first.as_ptr());
            assert_eq!((ring(4096), first.read()), (first, 0));
            for block in [first, second, large] {
                arena.free(block.as_ptr());
            }
        }
        assert!(lock(&arena.0).is_empty());
    }
}
