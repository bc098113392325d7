//! A key's memory, and the buffers for which the key may be used.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Memory that the card may use under one key: `start <= address < end`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    /// In the host's byte order.
    pub lkey: u32,
    /// Whether it ends where a pool's chunk does, and so not within a buffer.
    pub ends_with_pool: bool,
    pub terms: Terms,
}

/// What a buffer must meet, besides lying in the region.
#[derive(Clone, Copy, Debug, Default)]
pub enum Terms {
    #[default]
    None,
    /// The external area is still the one that was registered.
    While(Stamp),
    /// The buffer has bytes in the region's first page and in its last. Once any of its pages is
    /// freed, then, no packet can be using the key.
    Spanning { page_size: usize },
}

impl Region {
    #[inline(always)]
    pub fn holds(&self, address: usize, len: usize) -> bool {
        self.start <= address && address < self.end && len <= self.end - address
    }

    /// Whether it holds the buffer, and its terms are met.
    #[inline]
    pub fn serves(&self, address: usize, len: usize) -> bool {
        self.holds(address, len)
            && match self.terms {
                Terms::None => true,
                Terms::While(stamp) => stamp.is_intact(),
                Terms::Spanning { page_size } => {
                    address - self.start < page_size && self.end - (address + len) < page_size
                }
            }
    }

    pub fn is_unconditional(&self) -> bool {
        matches!(self.terms, Terms::None)
    }
}

/// A number of our own in DPDK's record of an external area. DPDK tells no driver of
/// `rte_extmem_unregister`, but it clears the record, so other pages that come to the same address
/// are told apart.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    word: &'static AtomicU32,
    value: u32,
}

impl Stamp {
    /// The stamp in `word`, which is put there now if the word is zero.
    pub fn on(word: &'static AtomicU32) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let fresh = NEXT.fetch_add(1, Relaxed).max(1);
        let earlier = word.compare_exchange(0, fresh, Relaxed, Relaxed).err();
        let value = earlier.unwrap_or(fresh);
        Self { word, value }
    }

    pub fn is_intact(self) -> bool {
        self.word.load(Relaxed) == self.value
    }
}
