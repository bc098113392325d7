//! The regions that one queue has used, so that it asks the port's registry for each only once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dpdk_sys::rte_mempool;

use crate::memory::{GENERATION, KeySource, Region};

const RECENT: usize = 8;

pub struct Keys {
    generation: u32,
    /// The last one used that has no terms.
    last: Region,
    /// The last one used comes first.
    recent: [Region; RECENT],
    /// By start and end.
    known: BTreeMap<(usize, usize), Region>,
    pub source: Arc<dyn KeySource>,
}

impl Keys {
    pub fn new(source: Arc<dyn KeySource>) -> Self {
        Self {
            generation: GENERATION.load(Ordering::Acquire),
            last: Region::default(),
            recent: Default::default(),
            known: BTreeMap::new(),
            source,
        }
    }

    /// The key for `len` bytes at `data`.
    ///
    /// # Safety
    ///
    /// Here and below: `pool` is a live pool of mbufs.
    #[inline(always)]
    pub unsafe fn key(&mut self, data: *const u8, len: u32, pool: *mut rte_mempool) -> Option<u32> {
        if self.generation == GENERATION.load(Ordering::Acquire)
            && self.last.holds(data.addr(), len as usize)
        {
            return Some(self.last.lkey);
        }
        // SAFETY: the pool is live.
        unsafe { self.region(data, len, pool) }.map(|region| region.lkey)
    }

    /// The whole region, which then comes first.
    #[cold]
    pub unsafe fn region(
        &mut self,
        data: *const u8,
        len: u32,
        pool: *mut rte_mempool,
    ) -> Option<Region> {
        let (address, len) = (data.addr(), len as usize);
        let generation = GENERATION.load(Ordering::Acquire);
        if self.generation != generation {
            self.generation = generation;
            (self.last, self.recent, self.known) = Default::default();
        }
        let serves = |region: &Region| region.serves(address, len);
        let found = self.recent.iter().position(serves);
        let place = found.unwrap_or(RECENT - 1);
        if found.is_none() {
            let earlier = self.known.range(..=(address, usize::MAX)).rev();
            self.recent[place] = match earlier.map(|(_, it)| *it).find(serves) {
                Some(region) => region,
                None => {
                    // SAFETY: the pool is live.
                    let region = unsafe { self.source.region(address, len, pool) }?;
                    self.known.insert((region.start, region.end), region);
                    region
                }
            };
        }
        if place > 0 {
            self.recent[..=place].rotate_right(1);
        }
        if self.recent[0].is_unconditional() {
            self.last = self.recent[0];
        }
        Some(self.recent[0])
    }
}
