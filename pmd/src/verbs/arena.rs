//! The memory of rings and doorbell records, which libmlx5 takes through its allocator hook.
//!
//! Rings are packed into huge pages, so that polling many queues costs few TLB entries.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use pollux_mempool::DmaMemory;
use rdma_core_sys::mlx5dv_ctx_allocators;

use super::page_size;
use crate::lock;

/// The bytes after the end of every ring that software may read and write, and the card ignores.
pub const RING_SLACK: usize = 4096;

thread_local! {
    /// The hook has no argument for the node, but runs inside the call that makes the ring.
    static NODE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Runs `create` so that the rings it makes lie on `node`.
pub(super) fn on_node<T>(node: Option<u32>, create: impl FnOnce() -> T) -> T {
    NODE.set(node);
    create()
}

#[derive(Debug, Default)]
pub(super) struct Arena(Mutex<Vec<Chunk>>);

#[derive(Debug)]
struct Chunk {
    memory: DmaMemory,
    node: Option<u32>,
    /// The size of the block at each offset.
    blocks: BTreeMap<usize, usize>,
}

impl Chunk {
    fn take(&mut self, size: usize) -> Option<NonNull<u8>> {
        let mut offset = 0;
        for (&start, &length) in &self.blocks {
            if start - offset >= size {
                break;
            }
            offset = start + length;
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
    /// The hook. The arena must stay where it is until the context is closed.
    pub fn hook(&self) -> mlx5dv_ctx_allocators {
        unsafe extern "C" fn allocate(size: usize, arena: *mut c_void) -> *mut c_void {
            // SAFETY: this is the pointer given below, and the arena outlives the context.
            let arena = unsafe { &*arena.cast::<Arena>() };
            arena.allocate(size).map_or_else(
                || {
                    nix::errno::Errno::ENOMEM.set();
                    ptr::null_mut()
                },
                |block| block.as_ptr().cast(),
            )
        }
        unsafe extern "C" fn free(block: *mut c_void, arena: *mut c_void) {
            // SAFETY: as above.
            unsafe { &*arena.cast::<Arena>() }.free(block.cast());
        }
        mlx5dv_ctx_allocators {
            alloc: Some(allocate),
            free: Some(free),
            data: ptr::from_ref(self).cast_mut().cast(),
        }
    }

    /// Whether `size` bytes at `ring`, and the slack after them, are one block of ours.
    pub fn holds(&self, ring: NonNull<u8>, size: usize) -> bool {
        lock(&self.0).iter().any(|chunk| {
            let block = chunk.blocks.get(&chunk.offset_of(ring.as_ptr()));
            block.is_some_and(|&length| length >= size + RING_SLACK)
        })
    }

    fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        let size = size
            .checked_add(RING_SLACK)?
            .checked_next_multiple_of(page_size())?;
        let node = NODE.get();
        let mut chunks = lock(&self.0);
        let mut local = chunks.iter_mut().filter(|chunk| chunk.node == node);
        local.find_map(|chunk| chunk.take(size)).or_else(|| {
            let memory = DmaMemory::new(size, node).ok()?;
            chunks.push(Chunk {
                memory,
                node,
                blocks: BTreeMap::new(),
            });
            chunks.last_mut()?.take(size)
        })
    }

    fn free(&self, block: *mut u8) {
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
    fn blocks_have_slack_come_back_zeroed_and_leave_nothing() {
        let arena = Arena::default();
        let [first, second, large] = [8192, 64, 3 << 20].map(|size| arena.allocate(size).unwrap());
        assert!(second.addr().get() >= first.addr().get() + 8192 + RING_SLACK);
        assert!(arena.holds(large, 3 << 20) && !arena.holds(second, 1 << 20));
        // SAFETY: the first byte of a block of ours.
        unsafe { first.write(7) };
        arena.free(first.as_ptr());
        assert_eq!(arena.allocate(4096), Some(first));
        // SAFETY: as above.
        assert_eq!(unsafe { first.read() }, 0);
        for block in [first, second, large] {
            arena.free(block.as_ptr());
        }
        assert!(lock(&arena.0).is_empty());
    }
}
