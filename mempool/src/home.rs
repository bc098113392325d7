//! The shared part of a pool, and the count that keeps it alive.

use std::ops::Deref;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};

use crate::allowance::Allowance;
use crate::buffer::{Buffer, Header};
use crate::store::Store;
use crate::{DmaMemory, RxInfo, TxOffload, cache};

/// The dimensions of a pool.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) buffers: usize,
    pub(crate) headroom: usize,
    pub(crate) data_room: usize,
    pub(crate) cache: usize,
}

impl Shape {
    /// An odd number of cache lines, so that packets' first lines spread over all cache sets.
    pub(crate) fn stride(&self) -> usize {
        ((size_of::<Header>() + self.headroom + self.data_room).div_ceil(64) | 1) * 64
    }
}

#[repr(align(128))]
struct Holds(AtomicUsize);

/// A pool's memory and free buffers.
///
/// Each `PoolRef`, and each buffer that is outside the store, holds it. Buffers move in bulk, so
/// packets keep their memory alive with no count of their own.
pub struct PoolInner {
    pub(crate) shape: Shape,
    pub(crate) allowance: Allowance,
    closed: AtomicBool,
    memory: DmaMemory,
    store: Store<Header>,
    holds: Holds,
}

impl PoolInner {
    pub(crate) fn create(shape: Shape, memory: DmaMemory) -> PoolRef {
        assert!(shape.buffers * shape.stride() <= memory.size());
        let (store, holds) = (Store::new(shape.buffers), Holds(AtomicUsize::new(1)));
        let home = Box::new(Self {
            shape,
            allowance: Allowance::new(shape.buffers, shape.cache),
            closed: AtomicBool::new(false),
            memory,
            store,
            holds,
        });
        let anchor = PoolRef(NonNull::from(Box::leak(home)));
        for index in 0..shape.buffers {
            let (rx, tx) = (RxInfo::default(), TxOffload::new());
            // SAFETY: inside the memory, by the assertion, and aligned, as the stride is.
            let header = unsafe {
                let header = anchor
                    .memory
                    .start()
                    .add(index * shape.stride())
                    .cast::<Header>();
                header.write(Header {
                    home: anchor.0,
                    next: None,
                    offset: 0,
                    len: 0,
                    total: 0,
                    rx,
                    tx,
                });
                header
            };
            anchor.store.put(&[header.as_ptr()]);
        }
        anchor
    }

    /// The memory that every buffer lies in.
    pub fn memory(&self) -> &DmaMemory {
        &self.memory
    }

    /// From a buffer's address to the end of its headroom.
    #[inline]
    pub fn data_offset(&self) -> usize {
        size_of::<Header>() + self.shape.headroom
    }

    /// From a buffer's address to the end of its data room.
    pub(crate) fn end_offset(&self) -> usize {
        self.data_offset() + self.shape.data_room
    }

    /// Whether the pool's last handle is gone.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Whether no buffer of this pool can ever be seen again.
    pub fn is_finished(&self) -> bool {
        self.is_closed() && self.stored() == self.shape.buffers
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
        // SAFETY: the caller's promise; a `Buffer` is a pointer.
        let count = self.store.take(least, unsafe {
            slice::from_raw_parts_mut(out.cast(), most)
        });
        self.holds.0.fetch_add(count, Ordering::Relaxed);
        count
    }

    /// Moves buffers to the store. This may end the pool.
    ///
    /// # Safety
    /// As for `give`.
    pub(crate) unsafe fn deposit(home: NonNull<Self>, buffers: &[Buffer]) {
        if buffers.is_empty() {
            return;
        }
        // SAFETY: the buffers hold the pool until `release`; a `Buffer` is a pointer.
        unsafe {
            home.as_ref().store.put(slice::from_raw_parts(
                buffers.as_ptr().cast(),
                buffers.len(),
            ));
            Self::release(home, buffers.len());
        }
    }

    /// Frees buffers through this thread's cache. This may end the pool.
    ///
    /// # Safety
    /// The caller owns the buffers, which are of this pool, are unchained and are not used again.
    /// There is at least one.
    #[inline(always)]
    pub unsafe fn give(home: NonNull<Self>, buffers: &[Buffer]) {
        // SAFETY: the caller's promise.
        unsafe { cache::give(home, buffers) }
    }

    /// # Safety
    /// The caller has `count` holds, and gives them up.
    unsafe fn release(home: NonNull<Self>, count: usize) {
        // SAFETY: the holds keep it alive up to the subtraction; whoever takes the last is alone.
        unsafe {
            if home.as_ref().holds.0.fetch_sub(count, Ordering::Release) == count {
                fence(Ordering::Acquire);
                drop(Box::from_raw(home.as_ptr()));
            }
        }
    }
}

/// Keeps a pool's memory mapped, without keeping the pool open.
pub struct PoolRef(NonNull<PoolInner>);

// SAFETY: `PoolInner` is thread-safe, and so is its count.
unsafe impl Send for PoolRef {}
// SAFETY: as above.
unsafe impl Sync for PoolRef {}

impl PoolRef {
    /// # Safety
    /// The caller owns a buffer of this pool, or another anchor to it.
    pub unsafe fn new(home: NonNull<PoolInner>) -> Self {
        // SAFETY: the caller's hold keeps it alive.
        unsafe { home.as_ref() }
            .holds
            .0
            .fetch_add(1, Ordering::Relaxed);
        Self(home)
    }

    /// The pool's identity, as its buffers' headers give it.
    #[inline(always)]
    pub fn home(&self) -> NonNull<PoolInner> {
        self.0
    }

    /// Takes exactly `count` buffers through this thread's cache, or none.
    ///
    /// # Safety
    /// `out` points to `count` initialised pointers (null will do), which nothing else uses.
    #[inline(always)]
    pub unsafe fn take(&self, out: *mut Buffer, count: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { cache::take(self, out, count) }
    }
}

impl Clone for PoolRef {
    fn clone(&self) -> Self {
        // SAFETY: `self` is an anchor.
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
        // SAFETY: an anchor has one hold.
        unsafe { PoolInner::release(self.0, 1) }
    }
}
