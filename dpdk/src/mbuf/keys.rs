//! The regions that one queue has used lately, so that it seldom asks the port's registry.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use dpdk_sys::rte_mempool;

use crate::memory::{GENERATION, Region, Registry};

const REMEMBERED: usize = 8;

pub struct Keys {
    generation: u32,
    /// The last one used comes first.
    recent: [Region; REMEMBERED],
    pub registry: Arc<Registry>,
}

impl Keys {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self {
            generation: GENERATION.load(Ordering::Acquire),
            recent: Default::default(),
            registry,
        }
    }

    /// The region that holds `len` bytes at `data`.
    ///
    /// # Safety
    ///
    /// `pool` is a live mempool.
    #[inline(always)]
    pub unsafe fn region(
        &mut self,
        data: *const u8,
        len: u32,
        pool: *mut rte_mempool,
    ) -> Option<Region> {
        let (address, len) = (data.addr(), len as usize);
        let current = self.generation == GENERATION.load(Ordering::Acquire);
        if !(current && self.recent[0].holds(address, len)) {
            // SAFETY: the caller's promise.
            unsafe { self.bring_forward(address, len, pool) }?;
        }
        Some(self.recent[0])
    }

    #[cold]
    unsafe fn bring_forward(
        &mut self,
        address: usize,
        len: usize,
        pool: *mut rte_mempool,
    ) -> Option<()> {
        let generation = GENERATION.load(Ordering::Acquire);
        if self.generation != generation {
            (self.generation, self.recent) = (generation, Default::default());
        }
        let known = self.recent.iter().position(|it| it.holds(address, len));
        let place = known.unwrap_or(REMEMBERED - 1);
        if known.is_none() {
            // SAFETY: the caller's promise.
            self.recent[place] = unsafe { self.registry.region(address, len, pool) }?;
        }
        self.recent[..=place].rotate_right(1);
        Some(())
    }
}
