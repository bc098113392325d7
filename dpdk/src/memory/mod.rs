//! Registers the application's memory with the card when a buffer in it is first seen, and forgets
//! it when it is gone. A key pins all its pages, and cannot be ended while the card may use it, so
//! each covers only what goes at one time: a run of a pool, an external area, or one huge page.
//!
//! DPDK calls back with its memory lock held, so that lock is always taken before a registry's.

mod extent;
mod region;
mod table;

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};

use dpdk_sys::*;
use pollux_ethdev::Result;
use pollux_pmd::adapter::{Context, MemoryRegion};

use crate::boundary::lock;
use crate::processes::Directory;
use extent::{Fate, MemoryMap};
pub use region::Region;
use region::Terms;
use table::{Owner, Table};

/// Changes whenever a region or a mempool has gone. A queue then forgets what it has cached.
pub static GENERATION: AtomicU32 = AtomicU32::new(0);

pub fn forget_cached_keys() {
    GENERATION.fetch_add(1, Ordering::Release);
}

/// The same in every process.
fn revoke_keys() {
    forget_cached_keys();
    Directory::get().inspect(|it| _ = it.memory_generation.fetch_add(1, Ordering::Release));
}

/// Where a queue gets its keys.
pub trait KeySource: Any + Send + Sync {
    /// The region that holds all `len` bytes at `address`, registered now if need be. `pool` is
    /// where to look first. A refusal by the card is logged; memory unknown to DPDK is not.
    ///
    /// # Safety
    ///
    /// `pool` is null or a live pool of mbufs.
    unsafe fn region(&self, address: usize, len: usize, pool: *mut rte_mempool) -> Option<Region>;
}

static REGISTRIES: Mutex<Vec<Weak<Registry>>> = Mutex::new(Vec::new());

/// Subscribes to DPDK's events, and says whether it ever gives pages back. With `--no-huge` or
/// `--legacy-mem` it does not, and refuses the subscription.
// SAFETY: the callbacks use no argument, and the driver is never unloaded before DPDK ends.
static FREES_PAGES: LazyLock<bool> = LazyLock::new(|| unsafe {
    rte_mempool_event_callback_register(Some(on_mempool), null_mut());
    rte_mem_event_callback_register(c"net_pollux".as_ptr(), Some(on_memory), null_mut()) == 0
});

/// A key, and what keeps it valid until it is dropped.
pub type Registration = (u32, Box<dyn Send + Sync>);
type Register = Box<dyn Fn(Range<usize>) -> Result<Registration> + Send + Sync>;

/// The memory that one port has registered.
pub struct Registry {
    register: Register,
    table: RwLock<Table>,
}

impl Registry {
    /// One that registers with a card.
    pub fn of_card(context: Arc<Context>) -> Arc<Self> {
        Self::new(Box::new(move |bytes| {
            let region = MemoryRegion::register(&context, bytes.start, bytes.len())?;
            Ok((region.lkey(), Box::new(region)))
        }))
    }

    /// A registry that asks the card for keys through `register`.
    pub fn new(register: Register) -> Arc<Self> {
        LazyLock::force(&FREES_PAGES);
        let table = RwLock::default();
        let registry = Arc::new(Self { register, table });
        let mut all = lock(&REGISTRIES);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&registry));
        registry
    }

    /// Registers all of a pool now, so that a failure comes at set-up and not in a burst.
    /// Returns its key, if it has only one.
    ///
    /// # Safety
    ///
    /// `pool` is a live mempool.
    pub unsafe fn add_pool(&self, pool: *mut rte_mempool) -> Result<Option<u32>> {
        // SAFETY: an application may not free a pool while it sets a queue up with it.
        let runs = unsafe { extent::runs(pool) }.into_iter();
        let add = |run| self.add_lasting(run, Owner::Pool(pool.addr()));
        let regions = runs.map(add).collect::<Result<Vec<_>>>()?;
        let first = regions.first().map(|region| region.lkey);
        Ok(first.filter(|&key| regions.iter().all(|region| region.lkey == key)))
    }

    /// `rte_dev_dma_map`.
    pub fn map(&self, bytes: Range<usize>) -> Result<()> {
        self.add_lasting(bytes, Owner::Nobody).map(drop)
    }

    /// Forgets memory that is about to be freed or unmapped. Returns whether any was registered.
    pub fn forget(&self, bytes: &Range<usize>) -> bool {
        let known = self.write().remove_range(bytes);
        if known {
            revoke_keys();
        }
        known
    }

    /// Ends the keys of memory that was unmapped in part. No queue may be running.
    pub fn release_remnants(&self) {
        self.write().remove_partial();
        self.release_lapsed();
    }

    /// Ends the keys of external areas that have been unregistered.
    fn release_lapsed(&self) {
        self.write().remove_lapsed();
        revoke_keys();
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// For memory of whose end the driver is told, and whose key has no terms.
    fn add_lasting(&self, bytes: Range<usize>, owner: Owner) -> Result<Region> {
        let mut table = self.write();
        match table.find_unconditional(&bytes) {
            Some(region) => Ok(region),
            None => self.add(&mut table, bytes, owner, Terms::None),
        }
    }

    fn add(
        &self,
        table: &mut Table,
        bytes: Range<usize>,
        owner: Owner,
        terms: Terms,
    ) -> Result<Region> {
        let registration = (self.register)(bytes.clone())?;
        Ok(table.insert(bytes, owner, terms, registration))
    }

    /// For a buffer outside any pool. Its neighbours are likely to be sent next, so it takes those
    /// that go when it does, unless that is more than the process may lock.
    fn add_surroundings(&self, bytes: &Range<usize>) -> Option<Result<Region>> {
        let map = MemoryMap::lock(*FREES_PAGES);
        let pages = map.pages(bytes)?;
        let mut table = self.write();
        if let Some(region) = table.find(bytes) {
            return Some(Ok(region));
        }
        let gap = table.gap_around(&pages);
        let mut add = |bytes, terms| self.add(&mut table, bytes, Owner::Nobody, terms);
        let terms = match map.fate(&pages)? {
            Fate::Stays => Terms::None,
            Fate::GoesWithArea(stamp) => Terms::While(stamp),
            Fate::GoesByPage(size) if size == pages.len() => return Some(add(pages, Terms::None)),
            Fate::GoesByPage(page_size) => return Some(add(pages, Terms::Spanning { page_size })),
        };
        let wide = map.surroundings(pages.clone(), gap);
        Some(add(wide, terms).or_else(|_| add(pages, terms)))
    }
}

impl KeySource for Registry {
    unsafe fn region(&self, address: usize, len: usize, pool: *mut rte_mempool) -> Option<Region> {
        let bytes = address..address.checked_add(len.max(1))?;
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(region) = table.find(&bytes) {
            return Some(region);
        }
        let has_lapsed = table.has_lapsed();
        drop(table);
        if has_lapsed {
            self.release_lapsed();
        }

        // SAFETY: `pool` is null, or alive because an mbuf of it is being sent or posted.
        let outcome = match unsafe { extent::run_of_any_pool(&bytes, pool) } {
            Some((run, pool)) => self.add_lasting(run, Owner::Pool(pool)),
            None => self.add_surroundings(&bytes)?,
        };
        let report = |error: &_| log::error!("cannot register the buffer at {address:#x}: {error}");
        outcome.inspect_err(report).ok()
    }
}

fn for_each_registry(action: impl Fn(&Registry)) {
    let all = lock(&REGISTRIES);
    let live = all.iter().filter_map(Weak::upgrade);
    live.for_each(|registry| action(&registry));
}

extern "C" fn on_memory(event: rte_mem_event, start: *const c_void, len: usize, _: *mut c_void) {
    if event == RTE_MEM_EVENT_FREE {
        for_each_registry(|registry| _ = registry.forget(&(start.addr()..start.addr() + len)));
    }
}

extern "C" fn on_mempool(event: rte_mempool_event, pool: *mut rte_mempool, _: *mut c_void) {
    if event == RTE_MEMPOOL_EVENT_DESTROY {
        forget_pool(pool.addr());
    }
}

/// The pool at this address is being freed.
pub fn forget_pool(pool: usize) {
    for_each_registry(|registry| registry.write().remove_pool(pool));
    revoke_keys();
}
