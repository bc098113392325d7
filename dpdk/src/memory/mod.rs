//! Registers the application's memory with the card when a buffer in it is first seen, and forgets
//! it when DPDK says that it is gone.
//!
//! DPDK calls back with its memory lock held, so that lock is always taken before a registry's.

mod extent;
mod table;

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockWriteGuard, Weak};

use dpdk_sys::*;
use pollux_ethdev::Result;

use extent::MemoryMap;
use table::{Owner, Table};

/// Changes whenever a region or a mempool has gone. A queue then forgets what it has cached.
pub static GENERATION: AtomicU32 = AtomicU32::new(0);

static REGISTRIES: Mutex<Vec<Weak<Registry>>> = Mutex::new(Vec::new());

/// Memory that the card may use under one key: `start <= address < end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    /// In the host's byte order.
    pub lkey: u32,
    /// Whether it ends where a pool's chunk does, and so not within a buffer.
    pub ends_with_pool: bool,
}

impl Region {
    #[inline(always)]
    pub fn holds(&self, address: usize, len: usize) -> bool {
        self.start <= address && address < self.end && len <= self.end - address
    }
}

/// A key, and what keeps it valid until it is dropped.
pub type Registration = (u32, Box<dyn Send + Sync>);
type Register = Box<dyn Fn(Range<usize>) -> Result<Registration> + Send + Sync>;

/// The memory that one port has registered.
pub struct Registry {
    register: Register,
    table: RwLock<Table>,
}

impl Registry {
    /// A registry that asks the card for keys through `register`.
    pub fn new(register: Register) -> Arc<Self> {
        static SUBSCRIPTION: Once = Once::new();
        // SAFETY: the callbacks use no argument, and the driver is never unloaded before DPDK ends.
        SUBSCRIPTION.call_once(|| unsafe {
            // It is refused with --no-huge and --legacy-mem, which never give memory back.
            rte_mem_event_callback_register(c"net_pollux".as_ptr(), Some(on_memory), null_mut());
            rte_mempool_event_callback_register(Some(on_mempool), null_mut());
        });
        let table = RwLock::default();
        let registry = Arc::new(Self { register, table });
        let mut all = REGISTRIES.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&registry));
        registry
    }

    /// The region that holds all `len` bytes at `address`, registered now if need be. `pool` is
    /// where to look first. A refusal by the card is logged; memory unknown to DPDK is not.
    ///
    /// # Safety
    ///
    /// `pool` is null or a live mempool.
    pub unsafe fn region(
        &self,
        address: usize,
        len: usize,
        pool: *mut rte_mempool,
    ) -> Option<Region> {
        let bytes = address..address.checked_add(len.max(1))?;
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(region) = table.find(&bytes) {
            return Some(region);
        }
        drop(table);

        // SAFETY: the caller's promise.
        let outcome = match unsafe { extent::run_of_any_pool(&bytes, pool) } {
            Some((run, pool)) => self.add(&mut self.write(), run, Owner::Pool(pool)),
            None => self.add_surroundings(&bytes)?,
        };
        let report = |error: &_| log::error!("cannot register the buffer at {address:#x}: {error}");
        outcome.inspect_err(report).ok()
    }

    /// Registers all of a pool now, so that a failure comes at set-up and not in a burst.
    /// Returns its key, if it has only one.
    ///
    /// # Safety
    ///
    /// `pool` is a live mempool.
    pub unsafe fn add_pool(&self, pool: *mut rte_mempool) -> Result<Option<u32>> {
        // SAFETY: the caller's promise.
        let runs = unsafe { extent::runs(pool) }.into_iter();
        let add = |run| self.add(&mut self.write(), run, Owner::Pool(pool.addr()));
        let regions = runs.map(add).collect::<Result<Vec<_>>>()?;
        let first = regions.first().map(|region| region.lkey);
        Ok(first.filter(|&key| regions.iter().all(|region| region.lkey == key)))
    }

    /// `rte_dev_dma_map`.
    pub fn map(&self, bytes: Range<usize>) -> Result<()> {
        self.add(&mut self.write(), bytes, Owner::Nobody).map(drop)
    }

    /// Forgets memory that is about to be freed or unmapped. Returns whether any was registered.
    pub fn forget(&self, bytes: &Range<usize>) -> bool {
        let known = self.write().remove_range(bytes);
        if known {
            GENERATION.fetch_add(1, Ordering::Release);
        }
        known
    }

    /// Lets go of the freed pages that a partly freed region still pins. No queue may be running.
    pub fn release_remnants(&self) {
        self.write().remove_partial();
        GENERATION.fetch_add(1, Ordering::Release);
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, table: &mut Table, bytes: Range<usize>, owner: Owner) -> Result<Region> {
        if let Some(region) = table.find(&bytes) {
            return Ok(region);
        }
        let registration = (self.register)(bytes.clone())?;
        Ok(table.insert(bytes, owner, registration))
    }

    /// For a buffer outside any pool. Its neighbours are likely to be sent next, so it takes them
    /// too, unless that is more than the process may lock.
    fn add_surroundings(&self, bytes: &Range<usize>) -> Option<Result<Region>> {
        let map = MemoryMap::lock();
        let pages = map.pages(bytes)?;
        let mut table = self.write();
        let wide = map.surroundings(pages.clone(), table.gap_around(&pages));
        let region = self.add(&mut table, wide, Owner::Nobody);
        Some(region.or_else(|_| self.add(&mut table, pages, Owner::Nobody)))
    }
}

fn for_each_registry(action: impl Fn(&Registry)) {
    let all = REGISTRIES.lock().unwrap_or_else(PoisonError::into_inner);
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
        for_each_registry(|registry| registry.write().remove_pool(pool.addr()));
        GENERATION.fetch_add(1, Ordering::Release);
    }
}
