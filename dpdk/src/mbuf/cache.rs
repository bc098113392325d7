//! Gets and puts in bulk. Only what the calling thread's cache cannot serve is a call into DPDK.

use dpdk_sys::*;
use pollux_mempool::driver::copy_handles;
use pollux_pmd::datapath::{BufferPtr, prefetch_to_write};

use crate::release::cache_capacity;

/// # Safety
///
/// Here and below: `pool` is a live mempool.
#[inline(always)]
unsafe fn own_cache<'a>(pool: *mut rte_mempool) -> Option<&'a mut rte_mempool_cache> {
    let lcore = lcore_id();
    // SAFETY: a pool with a cache size has one cache for each lcore, which only that thread uses.
    unsafe {
        let cached = (*pool).cache_size != 0 && lcore < RTE_MAX_LCORE;
        cached.then(|| &mut *(*pool).local_cache.add(lcore as usize))
    }
}

/// Starts to fetch this thread's cache.
#[inline(always)]
pub unsafe fn prefetch(pool: *mut rte_mempool) {
    // SAFETY: the pool is live.
    if let Some(cache) = unsafe { own_cache(pool) } {
        prefetch_to_write(std::ptr::from_mut(cache).cast());
    }
}

/// Fills `into` with objects, or takes none.
#[inline(always)]
pub unsafe fn get(pool: *mut rte_mempool, into: &mut [BufferPtr]) -> bool {
    let (count, into) = (into.len(), into.as_mut_ptr());
    // SAFETY: a cache holds `len` objects from its first entry.
    unsafe {
        if let Some(cache) = own_cache(pool)
            && let Some(left) = (cache.len as usize).checked_sub(count)
        {
            cache.len = left as u32;
            copy_handles(cache.objs.as_ptr().add(left), into.cast(), count);
            return true;
        }
        shim_mempool_get_bulk(pool, into.cast(), count as u32) == 0
    }
}

/// # Safety
///
/// The objects are the pool's, are as it expects free ones to be, and are not used again.
#[inline(always)]
pub unsafe fn put(pool: *mut rte_mempool, objects: &[BufferPtr]) {
    let (from, count) = (objects.as_ptr().cast(), objects.len());
    // SAFETY: a cache has at least as many entries as its capacity.
    unsafe {
        match own_cache(pool) {
            Some(cache) if cache.len as usize + count <= cache_capacity(cache) => {
                let len = cache.len as usize;
                cache.len += count as u32;
                copy_handles(from, cache.objs.as_mut_ptr().add(len), count);
            }
            _ => shim_mempool_put_bulk(pool, from, count as u32),
        }
    }
}
