//! Each thread's stacks of free buffers, one for each pool that it uses.

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};

use crate::buffer::Buffer;
use crate::copy::copy_handles;
use crate::pool_inner::{PoolInner, PoolRef};

/// The most buffers that one thread keeps of one pool.
pub(crate) const MAX_CACHE: usize = 1024;

#[repr(C, align(128))]
struct Cache {
    pool: PoolRef,
    len: usize,
    /// What it has leased of the pool's allowance.
    limit: usize,
    buffers: Stack,
}

#[repr(align(64))]
struct Stack([Buffer; MAX_CACHE]);

/// Owns a `Cache` by raw pointer, so that `RECENT` may point at it too.
struct Owned(NonNull<Cache>);

thread_local! {
    static ALL: RefCell<Vec<Owned>> = const { RefCell::new(Vec::new()) };
    /// The cache used last. With no destructor, it is reached in one load.
    static RECENT: Cell<*mut Cache> = const { Cell::new(ptr::null_mut()) };
}

impl Owned {
    fn pool(&self) -> &PoolRef {
        // SAFETY: we own the cache, and its pool never changes.
        unsafe { &(*self.0.as_ptr()).pool }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        RECENT.set(ptr::null_mut());
        // SAFETY: it came from a box, and the only other pointer to it has just been cleared.
        let mut cache = unsafe { Box::from_raw(self.0.as_ptr()) };
        cache.keep(0);
        cache.pool.allowance.leave(cache.limit);
    }
}

impl Cache {
    /// Moves the limit towards this thread's share, which changes as threads come and go.
    fn renew_lease(&mut self) {
        let share = self.pool.allowance.fair_share();
        if self.limit < share {
            self.limit += self.pool.allowance.lease(share - self.limit);
        } else if self.limit > share {
            self.keep(share);
            self.pool.allowance.give_back(self.limit - share);
            self.limit = share;
        }
    }

    /// Returns the coldest buffers to the store, keeping `count`.
    fn keep(&mut self, count: usize) {
        let surplus = self.len.saturating_sub(count);
        // SAFETY: the cache owns its first `len` buffers, and forgets these below.
        unsafe { PoolInner::deposit(self.pool.as_ptr(), &self.buffers.0[..surplus]) };
        self.buffers.0.copy_within(surplus..self.len, 0);
        self.len -= surplus;
    }

    /// # Safety
    /// `count <= self.len`, and `out` has room for that many.
    #[inline(always)]
    unsafe fn pop(&mut self, out: *mut Buffer, count: usize) {
        self.len -= count;
        // SAFETY: the stack had that many above its new top, and `out` has room for them.
        unsafe {
            copy_handles::<u8>(
                self.buffers.0.as_ptr().add(self.len).cast(),
                out.cast(),
                count,
            )
        };
    }

    /// # Safety
    /// They fit under the limit.
    #[inline(always)]
    unsafe fn push(&mut self, buffers: &[Buffer]) {
        let top = self.buffers.0.as_mut_ptr().wrapping_add(self.len);
        // SAFETY: the limit is at most the stack's size, and a `Buffer` is a pointer.
        unsafe { copy_handles::<u8>(buffers.as_ptr().cast(), top.cast(), buffers.len()) };
        self.len += buffers.len();
    }
}

/// # Safety
/// The result is dropped before any other call into this module.
#[inline(always)]
unsafe fn recent<'a>(pool: NonNull<PoolInner>) -> Option<&'a mut Cache> {
    // SAFETY: `RECENT` is null or one of this thread's caches.
    unsafe { RECENT.get().as_mut() }.filter(|cache| cache.pool.as_ptr() == pool)
}

/// Finds or makes this thread's cache. There is none for a closed pool, or as the thread exits.
///
/// # Safety
/// As for `recent`, and the caller holds the pool.
unsafe fn find<'a>(pool: NonNull<PoolInner>) -> Option<&'a mut Cache> {
    // SAFETY: the caller holds the pool.
    let inner = unsafe { pool.as_ref() };
    let found = ALL.try_with(|all| {
        let mut all = all.borrow_mut();
        all.retain(|cache| !cache.pool().is_closed());
        if let Some(cache) = all.iter().find(|cache| cache.pool().as_ptr() == pool) {
            return Some(cache.0);
        }
        if inner.is_closed() || inner.layout.cache == 0 {
            return None;
        }
        // SAFETY: the caller holds the pool.
        let held = unsafe { PoolRef::new(pool) };
        inner.allowance.join();
        let buffers = Stack([Buffer::NONE; MAX_CACHE]);
        let cache = NonNull::from(Box::leak(Box::new(Cache {
            pool: held,
            len: 0,
            limit: 0,
            buffers,
        })));
        all.push(Owned(cache));
        Some(cache)
    });
    RECENT.set(found.ok()??.as_ptr());
    // SAFETY: this is the only borrow of the cache, until the next call into this module.
    let cache = unsafe { recent(pool) }?;
    cache.renew_lease();
    Some(cache)
}

impl PoolRef {
    /// Takes exactly `count` buffers through this thread's cache, or none.
    ///
    /// # Safety
    /// `out` points to `count` initialised pointers (null will do), which nothing else uses.
    #[inline(always)]
    pub unsafe fn take(&self, out: *mut Buffer, count: usize) -> bool {
        // SAFETY: `out` has room, the cache's length is checked, and its borrow ends here.
        unsafe {
            match recent(self.as_ptr()) {
                Some(cache) if cache.len >= count => {
                    cache.pop(out, count);
                    true
                }
                _ => take_slowly(self, out, count),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn take_one(&self) -> Option<Buffer> {
        let mut buffer = Buffer::NONE;
        // SAFETY: there is room for the one buffer.
        unsafe { self.take(&raw mut buffer, 1) }.then_some(buffer)
    }
}

#[cold]
unsafe fn take_slowly(pool: &PoolRef, out: *mut Buffer, count: usize) -> bool {
    // SAFETY: `out` has room for `count`, and the cache is filled no further than its limit.
    unsafe {
        let Some(cache) = find(pool.as_ptr()) else {
            return pool.withdraw(count, count, out) == count;
        };
        let cached = cache.len.min(count);
        let missing = count - cached;
        if missing > 0 && pool.withdraw(missing, missing, out.add(cached)) == 0 {
            return false;
        }
        cache.pop(out, cached);
        if cache.len == 0 {
            cache.len = pool.withdraw(1, cache.limit / 2, cache.buffers.0.as_mut_ptr());
        }
        true
    }
}

impl PoolInner {
    /// Frees buffers through this thread's cache, unread. This may end the pool.
    ///
    /// # Safety
    /// The caller is the only owner of the buffers, and does not use them again. There is at least
    /// one. Each is of this pool, and is fresh from it or a row that was neither odd nor shared.
    #[inline(always)]
    pub unsafe fn give(pool: NonNull<Self>, buffers: &[Buffer]) {
        // SAFETY: the buffers hold the pool, the cache's room is checked, and its borrow ends here.
        unsafe {
            match recent(pool) {
                Some(cache)
                    if cache.len + buffers.len() <= cache.limit && !cache.pool.is_closed() =>
                {
                    cache.push(buffers)
                }
                _ => give_slowly(pool, buffers),
            }
        }
    }
}

#[cold]
unsafe fn give_slowly(pool: NonNull<PoolInner>, buffers: &[Buffer]) {
    // SAFETY: the buffers hold the pool, and room is made before the push.
    unsafe {
        match find(pool) {
            Some(cache) if buffers.len() <= cache.limit => {
                if cache.len + buffers.len() > cache.limit {
                    cache.keep((cache.limit / 2).saturating_sub(buffers.len()));
                }
                cache.push(buffers);
            }
            _ => PoolInner::deposit(pool, buffers),
        }
    }
}

/// Returns this thread's cached buffers to the pool.
pub(crate) fn flush(pool: &PoolRef) {
    // An exiting thread has flushed already.
    let _ = ALL.try_with(|all| {
        all.borrow_mut()
            .retain(|cache| cache.pool().as_ptr() != pool.as_ptr())
    });
}

/// How many of the pool's buffers this thread has cached.
pub(crate) fn len(pool: &PoolRef) -> usize {
    // SAFETY: the `PoolRef` holds the pool, and the cache is only read.
    unsafe { find(pool.as_ptr()) }.map_or(0, |cache| cache.len)
}
