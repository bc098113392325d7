//! The shared part of a pool, and the count that keeps it alive.

use std::ops::Deref;
use std::ptr::NonNull;
use std::slice;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};

use crate::allowance::Allowance;
use crate::buffer::Buffer;
use crate::error::Error;
use crate::memory::DmaMemory;
use crate::store::Store;

/// The dimensions of a pool.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PoolLayout {
    pub(crate) buffers: usize,
    pub(crate) headroom: usize,
    pub(crate) data_room: usize,
    pub(crate) cache: usize,
}

impl PoolLayout {
    /// An odd number of cache lines, so that packets' first lines spread over all cache sets.
    pub(crate) fn stride(&self) -> usize {
        ((Buffer::HEADER_SIZE + self.headroom + self.data_room).div_ceil(64) | 1) * 64
    }
}

#[repr(align(128))]
struct Holds(AtomicUsize);

/// A pool's memory and free buffers.
///
/// Each `PoolRef`, and each buffer that is outside the store, holds it. Buffers move in bulk, so
/// packets keep their memory alive with no count of their own.
pub struct PoolInner {
    pub(crate) layout: PoolLayout,
    pub(crate) allowance: Allowance,
    /// Where buffers come from that must be had while this pool is empty.
    pub(crate) overflow: OnceLock<PoolRef>,
    closed: AtomicBool,
    memory: DmaMemory,
    store: Store<u8>,
    holds: Holds,
}

impl PoolInner {
    /// Maps the memory, and stores each buffer once `prepare` has seen it.
    pub(crate) fn create(
        layout: PoolLayout,
        node: Option<u32>,
        prepare: impl Fn(Buffer, NonNull<Self>),
    ) -> Result<PoolRef, Error> {
        let pool = PoolRef(NonNull::from(Box::leak(Box::new(Self {
            memory: DmaMemory::new(layout.buffers * layout.stride(), node)?,
            layout,
            allowance: Allowance::new(layout.buffers, layout.cache),
            overflow: OnceLock::new(),
            closed: AtomicBool::new(false),
            store: Store::new(layout.buffers),
            holds: Holds(AtomicUsize::new(1)),
        }))));
        for index in 0..layout.buffers {
            // SAFETY: the memory has a stride for each buffer.
            let buffer = Buffer(unsafe { pool.memory.start().add(index * layout.stride()) });
            prepare(buffer, pool.0);
            pool.store.put(&[buffer.at(0)]);
        }
        Ok(pool)
    }

    /// The memory that every buffer lies in.
    pub fn memory(&self) -> &DmaMemory {
        &self.memory
    }

    /// From a buffer's address to the end of its headroom.
    #[inline]
    pub fn data_offset(&self) -> usize {
        Buffer::HEADER_SIZE + self.layout.headroom
    }

    /// From a buffer's address to the end of its data room.
    #[inline]
    pub(crate) fn end_offset(&self) -> usize {
        self.data_offset() + self.layout.data_room
    }

    /// Whether the pool's last handle is gone.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Whether no buffer of this pool can ever be seen again.
    pub fn is_finished(&self) -> bool {
        self.is_closed() && self.stored() == self.layout.buffers
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn stored(&self) -> usize {
        self.store.len()
    }

    /// Moves `least` to `most` buffers, or none, from the store to `out`.
    ///
    /// # Safety
    /// `out` points to `most` initialised pointers, which nothing else uses.
    pub(crate) unsafe fn withdraw(&self, least: usize, most: usize, out: *mut Buffer) -> usize {
        // SAFETY: the places are initialised and unaliased, and a `Buffer` is a pointer.
        let count = self.store.take(least, unsafe {
            slice::from_raw_parts_mut(out.cast(), most)
        });
        self.holds.0.fetch_add(count, Ordering::Relaxed);
        count
    }

    /// Moves buffers to the store. This may end the pool.
    ///
    /// # Safety
    /// The caller is the only owner of the buffers, which are of this pool and are not used again.
    pub(crate) unsafe fn deposit(pool: NonNull<Self>, buffers: &[Buffer]) {
        if buffers.is_empty() {
            return;
        }
        // SAFETY: the buffers hold the pool until `release`; a `Buffer` is a pointer.
        unsafe {
            pool.as_ref().store.put(slice::from_raw_parts(
                buffers.as_ptr().cast(),
                buffers.len(),
            ));
            Self::release(pool, buffers.len());
        }
    }

    /// # Safety
    /// The caller has `count` holds, and gives them up.
    unsafe fn release(pool: NonNull<Self>, count: usize) {
        // SAFETY: the holds keep it alive up to the subtraction; whoever takes the last is alone.
        unsafe {
            if pool.as_ref().holds.0.fetch_sub(count, Ordering::Release) == count {
                fence(Ordering::Acquire);
                drop(Box::from_raw(pool.as_ptr()));
            }
        }
    }
}

impl Drop for PoolInner {
    fn drop(&mut self) {
        if let Some(overflow) = self.overflow.get() {
            overflow.close();
        }
    }
}

/// Keeps a pool's memory mapped, without keeping the pool open.
pub struct PoolRef(NonNull<PoolInner>);

// SAFETY: `PoolInner` is thread-safe, and so is its count.
unsafe impl Send for PoolRef {}
// SAFETY: a shared `PoolInner` changes only through atomics.
unsafe impl Sync for PoolRef {}

impl PoolRef {
    /// # Safety
    /// The caller owns a buffer of this pool, or another `PoolRef` to it.
    pub unsafe fn new(pool: NonNull<PoolInner>) -> Self {
        // SAFETY: the caller's hold keeps it alive.
        unsafe { pool.as_ref() }
            .holds
            .0
            .fetch_add(1, Ordering::Relaxed);
        Self(pool)
    }

    /// The pool's identity, as bursts and segments give it.
    #[inline(always)]
    pub fn as_ptr(&self) -> NonNull<PoolInner> {
        self.0
    }
}

impl Clone for PoolRef {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds the pool.
        unsafe { Self::new(self.0) }
    }
}

impl Deref for PoolRef {
    type Target = PoolInner;

    #[inline(always)]
    fn deref(&self) -> &PoolInner {
        // SAFETY: our hold keeps it alive.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for PoolRef {
    fn drop(&mut self) {
        // SAFETY: a `PoolRef` has one hold.
        unsafe { PoolInner::release(self.0, 1) }
    }
}
