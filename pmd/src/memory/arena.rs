//! Packs rings and the state of queues into huge pages, so that polling many queues costs few TLB
//! entries.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;

use pollux_mempool::DmaMemory;

use crate::lock;

/// The bytes after the end of every ring that software may read and write, and the card ignores.
pub(crate) const RING_SLACK: usize = 4096;

pub(crate) fn page_size() -> usize {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(4096, |size| size as usize)
}

/// Memory that a device and its queues share.
#[derive(Debug, Default)]
pub(crate) struct Arena(Mutex<Vec<Chunk>>);

#[derive(Debug)]
struct Chunk {
    memory: DmaMemory,
    node: Option<u32>,
    /// The size of the block at each offset.
    blocks: BTreeMap<usize, usize>,
}

impl Chunk {
    fn take(&mut self, size: usize, align: usize) -> Option<NonNull<u8>> {
        let mut offset = 0;
        for (&start, &length) in &self.blocks {
            if start.saturating_sub(offset) >= size {
                break;
            }
            offset = (start + length).next_multiple_of(align);
        }
        if self.memory.size() - offset < size {
            return None;
        }
        self.blocks.insert(offset, size);
        // SAFETY: the block lies inside the chunk, and nobody else has it.
        unsafe {
            let block = self.memory.start().add(offset);
            block.write_bytes(0, size);
            Some(block)
        }
    }

    fn offset_of(&self, block: *mut u8) -> usize {
        block.addr().wrapping_sub(self.memory.start().addr().get())
    }
}

impl Arena {
    /// Whole zeroed pages for a ring and its slack.
    pub(crate) fn allocate_ring(&self, size: usize, node: Option<u32>) -> Option<NonNull<u8>> {
        self.allocate(size.checked_add(RING_SLACK)?, page_size(), node)
    }

    /// Whether `size` bytes at `ring`, and the slack after them, are one block of ours.
    pub(crate) fn holds(&self, ring: NonNull<u8>, size: usize) -> bool {
        lock(&self.0).iter().any(|chunk| {
            let block = chunk.blocks.get(&chunk.offset_of(ring.as_ptr()));
            block.is_some_and(|&length| length >= size + RING_SLACK)
        })
    }

    /// A zeroed block that starts and ends at multiples of `align`, which is at most a page.
    fn allocate(&self, size: usize, align: usize, node: Option<u32>) -> Option<NonNull<u8>> {
        let size = size.max(1).checked_next_multiple_of(align)?;
        let mut chunks = lock(&self.0);
        let mut local = chunks.iter_mut().filter(|chunk| chunk.node == node);
        local.find_map(|chunk| chunk.take(size, align)).or_else(|| {
            chunks.push(Chunk {
                memory: DmaMemory::new(size, node).ok()?,
                node,
                blocks: BTreeMap::new(),
            });
            chunks.last_mut()?.take(size, align)
        })
    }

    /// # Safety
    /// The block is not used again.
    pub(crate) unsafe fn free(&self, block: *mut u8) {
        lock(&self.0).retain_mut(|chunk| {
            chunk.blocks.remove(&chunk.offset_of(block));
            !chunk.blocks.is_empty()
        });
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
        assert!(arena.holds(large, 3 << 20) && !arena.holds(second, 1 << 20));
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
