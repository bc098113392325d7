//! Asks DPDK what surrounds a buffer: a run of some pool's chunks, or pages of its own memory.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null, without_provenance};
use std::sync::atomic::AtomicU32;

use dpdk_sys::*;

use super::region::Stamp;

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
    joined(runs)
}

/// The same for the external buffers that are pinned to a pool's mbufs, if it has such.
///
/// # Safety
///
/// `pool` is a live pool of mbufs.
unsafe fn pinned_runs(pool: *mut rte_mempool) -> Vec<Range<usize>> {
    let mut buffers = Vec::new();
    // SAFETY: the list of objects never changes, each follows its header, and a pinned buffer
    // never moves.
    unsafe {
        if shim_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF == 0 {
            return buffers;
        }
        let mut header = (*pool).elt_list.stqh_first;
        while !header.is_null() {
            let mbuf = header.add(1).cast::<rte_mbuf>();
            let start = (*mbuf).buf_addr.addr();
            buffers.push(start..start + usize::from((*mbuf).buf_len));
            header = (*header).next.stqe_next;
        }
    }
    joined(buffers)
}

fn joined(mut runs: Vec<Range<usize>>) -> Vec<Range<usize>> {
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
        *found = holding(unsafe { runs(pool) }, bytes).map(|run| (run, pool.addr()));
    }
}

fn holding(runs: Vec<Range<usize>>, bytes: &Range<usize>) -> Option<Range<usize>> {
    let holds = |run: &Range<usize>| run.start <= bytes.start && bytes.end <= run.end;
    runs.into_iter().find(holds)
}

/// The run that holds `bytes`, and the address of its pool. An indirect mbuf's data lies in another
/// pool than its own, so every pool is tried after the `likely` one.
///
/// # Safety
///
/// `likely` is null or a live pool of mbufs.
pub unsafe fn run_of_any_pool(
    bytes: &Range<usize>,
    likely: *mut rte_mempool,
) -> Option<(Range<usize>, usize)> {
    let mut search = Search { bytes, found: None };
    // SAFETY: `search` outlives both calls.
    unsafe {
        search_pool(likely, (&raw mut search).cast());
        if search.found.is_none() && !likely.is_null() {
            search.found = holding(pinned_runs(likely), bytes).map(|run| (run, likely.addr()));
        }
        if search.found.is_none() {
            rte_mempool_walk(Some(search_pool), (&raw mut search).cast());
        }
    }
    search.found
}

/// How some pages will go.
pub enum Fate {
    Stays,
    /// With all of an external area, and perhaps unannounced.
    GoesWithArea(Stamp),
    /// Each by itself. This is their size.
    GoesByPage(usize),
}

/// DPDK's own and registered external memory, which cannot change while this lives.
pub struct MemoryMap {
    frees_pages: bool,
}

impl MemoryMap {
    pub fn lock(frees_pages: bool) -> Self {
        // SAFETY: `drop` unlocks it.
        unsafe { rte_mcfg_mem_read_lock() };
        Self { frees_pages }
    }

    /// The page at `address` if it is allocated, and whether `--socket-mem` keeps it so.
    fn page(&self, address: usize) -> Option<(Range<usize>, bool)> {
        // SAFETY: the address is only compared, and the lock keeps the answer alive.
        let segment = unsafe { rte_mem_virt2memseg(without_provenance(address), null()).as_ref() }?;
        // SAFETY: the union holds one address, as a pointer or as a number.
        let start = unsafe { segment.__bindgen_anon_1.addr }.addr();
        // A freed page keeps its entry, zeroed.
        let page = Some(start..start + segment.len).filter(|page| page.contains(&address))?;
        Some((page, segment.flags & RTE_MEMSEG_FLAG_DO_NOT_FREE != 0))
    }

    /// DPDK's record of the heap or the external area that has this address.
    fn list(&self, address: usize) -> Option<NonNull<rte_memseg_list>> {
        // SAFETY: the address is only compared.
        NonNull::new(unsafe { rte_mem_virt2memseg_list(without_provenance(address)) })
    }

    /// Whether DPDK may free the page at `address` by itself.
    fn may_go_alone(&self, address: usize) -> bool {
        // SAFETY: the lock keeps the record as it is.
        let is_own = |list: NonNull<rte_memseg_list>| unsafe { (*list.as_ptr()).external == 0 };
        self.frees_pages
            && self.list(address).is_some_and(is_own)
            && self.page(address).is_some_and(|(_, kept)| !kept)
    }

    pub fn fate(&self, pages: &Range<usize>) -> Option<Fate> {
        let list = self.list(pages.start)?.as_ptr();
        // SAFETY: the records are an array that lasts as long as DPDK. Of an external area it only
        // ever clears `version`, which it counts in for its own heaps alone.
        unsafe {
            if (*list).external != 0 {
                let word = AtomicU32::from_ptr(&raw mut (*list).version);
                return Some(Fate::GoesWithArea(Stamp::on(word)));
            }
            let size = (*list).page_sz as usize;
            Some(
                match pages.clone().step_by(size).any(|it| self.may_go_alone(it)) {
                    true => Fate::GoesByPage(size),
                    false => Fate::Stays,
                },
            )
        }
    }

    /// The pages that hold `bytes`, if all are allocated.
    pub fn pages(&self, bytes: &Range<usize>) -> Option<Range<usize>> {
        let pages = self.widen(self.page(bytes.start)?.0, bytes, |_| true);
        (bytes.end <= pages.end).then_some(pages)
    }

    /// Adds neighbouring pages up to `limits`, but none that may go at another time.
    pub fn surroundings(&self, pages: Range<usize>, limits: Range<usize>) -> Range<usize> {
        let list = self.list(pages.start);
        self.widen(pages, &limits, |address| {
            self.list(address) == list && !self.may_go_alone(address)
        })
    }

    /// Adds the allocated pages on both sides while they are `wanted`, until `limits` are reached.
    fn widen(
        &self,
        mut pages: Range<usize>,
        limits: &Range<usize>,
        wanted: impl Fn(usize) -> bool,
    ) -> Range<usize> {
        let next = |address| self.page(address).filter(|_| wanted(address));
        while pages.start > limits.start
            && let Some((page, _)) = next(pages.start - 1)
        {
            pages.start = page.start;
        }
        while pages.end < limits.end
            && let Some((page, _)) = next(pages.end)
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
