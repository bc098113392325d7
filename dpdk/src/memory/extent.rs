//! Asks DPDK what surrounds a buffer: a run of some pool's chunks, or pages of its own memory.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, without_provenance};

use dpdk_sys::*;

/// The chunks of a pool, joined where one ends exactly at the start of the next.
///
/// # Safety
///
/// `pool` is a live mempool.
pub unsafe fn runs(pool: *mut rte_mempool) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    // SAFETY: a pool's chunk list is complete before its objects are used, and lives as long.
    unsafe {
        let mut next = (*pool).mem_list.stqh_first;
        while let Some(chunk) = next.as_ref() {
            runs.push(chunk.addr.addr()..chunk.addr.addr() + chunk.len);
            next = chunk.next.stqe_next;
        }
    }
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let joins = run.end == next.start;
        if joins {
            run.end = next.end;
        }
        joins
    });
    runs
}

struct Search<'a> {
    bytes: &'a Range<usize>,
    found: Option<(Range<usize>, usize)>,
}

unsafe extern "C" fn search_pool(pool: *mut rte_mempool, search: *mut c_void) {
    // SAFETY: both callers pass a `Search` that nothing else borrows.
    let Search { bytes, found } = unsafe { &mut *search.cast() };
    if found.is_none() && !pool.is_null() {
        // SAFETY: the pool is the caller's, or is on DPDK's list, which is locked.
        let mut runs = unsafe { runs(pool) }.into_iter();
        let run = runs.find(|run| run.start <= bytes.start && bytes.end <= run.end);
        *found = run.map(|run| (run, pool.addr()));
    }
}

/// The run that holds `bytes`, and the address of its pool. An indirect mbuf's data lies in another
/// pool than its own, so every pool is tried after the `likely` one.
///
/// # Safety
///
/// `likely` is null or a live mempool.
pub unsafe fn run_of_any_pool(
    bytes: &Range<usize>,
    likely: *mut rte_mempool,
) -> Option<(Range<usize>, usize)> {
    let mut search = Search { bytes, found: None };
    // SAFETY: `search` outlives both calls.
    unsafe {
        search_pool(likely, (&raw mut search).cast());
        if search.found.is_none() {
            rte_mempool_walk(Some(search_pool), (&raw mut search).cast());
        }
    }
    search.found
}

/// DPDK's own and registered external memory, which cannot change while this lives.
pub struct MemoryMap(());

impl MemoryMap {
    pub fn lock() -> Self {
        // SAFETY: `drop` unlocks it.
        unsafe { rte_mcfg_mem_read_lock() };
        Self(())
    }

    /// The page at `address`, if it is allocated.
    fn page(&self, address: usize) -> Option<Range<usize>> {
        // SAFETY: the address is only compared, and the lock keeps the answer alive.
        let segment = unsafe { rte_mem_virt2memseg(without_provenance(address), null()).as_ref() }?;
        // SAFETY: the union holds one address, as a pointer or as a number.
        let start = unsafe { segment.__bindgen_anon_1.addr }.addr();
        // A freed page keeps its entry, zeroed.
        Some(start..start + segment.len).filter(|page| page.contains(&address))
    }

    /// The pages that hold `bytes`, if all are allocated.
    pub fn pages(&self, bytes: &Range<usize>) -> Option<Range<usize>> {
        let pages = self.widen(self.page(bytes.start)?, &(bytes.start..bytes.end));
        (bytes.end <= pages.end).then_some(pages)
    }

    /// Adds neighbouring pages up to `limits`, but none of another heap or external area, which
    /// would keep these pinned after they have gone.
    pub fn surroundings(&self, pages: Range<usize>, limits: Range<usize>) -> Range<usize> {
        // SAFETY: the address is only compared, and the lock keeps the answer alive.
        let list = unsafe { rte_mem_virt2memseg_list(without_provenance(pages.start)).as_ref() };
        let Some(list) = list else { return pages };
        // SAFETY: the union holds one address, as a pointer or as a number.
        let start = unsafe { list.__bindgen_anon_1.base_va }.addr();
        self.widen(
            pages,
            &(limits.start.max(start)..limits.end.min(start + list.len)),
        )
    }

    /// Adds the allocated pages on both sides, until `limits` are reached.
    fn widen(&self, mut pages: Range<usize>, limits: &Range<usize>) -> Range<usize> {
        while pages.start > limits.start
            && let Some(page) = self.page(pages.start - 1)
        {
            pages.start = page.start;
        }
        while pages.end < limits.end
            && let Some(page) = self.page(pages.end)
        {
            pages.end = page.end;
        }
        pages
    }
}

impl Drop for MemoryMap {
    fn drop(&mut self) {
        // SAFETY: `lock` took it.
        unsafe { rte_mcfg_mem_read_unlock() };
    }
}
