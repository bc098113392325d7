//! Memory keys: every buffer address in a descriptor is checked against one.

use super::dma::Memory;
use super::slab::Slab;

/// Low indices are the firmware's; key 0x100 ends a scatter list.
const FIRST_INDEX: usize = 0x1800;

struct Region {
    key: u32,
    domain: u32,
    /// The address by which descriptors name the region's first byte.
    start: u64,
    memory: Memory,
    writable: bool,
}

/// A buffer as a descriptor names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub length: u32,
    pub key: u32,
    pub address: u64,
}

impl Pointer {
    #[inline]
    pub fn parse(segment: [u8; 16]) -> Self {
        let all = u128::from_be_bytes(segment);
        Self {
            length: (all >> 96) as u32,
            key: (all >> 64) as u32,
            address: all as u64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} bytes at {:#x} with key {:#x}: {reason}", pointer.length, pointer.address, pointer.key)]
pub(crate) struct Violation {
    pointer: Pointer,
    reason: &'static str,
}

#[derive(Default)]
pub(crate) struct Keys {
    regions: Slab<Region>,
    /// The key's low byte, which tells a stale key from its index's next owner.
    variant: u8,
}

impl Keys {
    pub fn register(&mut self, domain: u32, start: u64, memory: Memory, writable: bool) -> u32 {
        self.variant = self.variant.wrapping_add(1);
        let variant = u32::from(self.variant);
        let index = self.regions.insert_with(|index| {
            let key = ((FIRST_INDEX + index) as u32) << 8 | variant;
            Region {
                key,
                domain,
                start,
                memory,
                writable,
            }
        });
        self.regions[index].key
    }

    pub fn deregister(&mut self, key: u32) {
        self.regions.remove(index_of(key));
    }

    #[inline(always)]
    pub fn resolve(&self, domain: u32, pointer: Pointer, write: bool) -> Result<Memory, Violation> {
        let refuse = |reason| Violation { pointer, reason };
        let region = self.regions.get(index_of(pointer.key));
        let region = region
            .filter(|region| region.key == pointer.key)
            .ok_or(refuse("no memory region has this key"))?;
        if region.domain != domain {
            return Err(refuse("the key belongs to another protection domain"));
        }
        if write && !region.writable {
            return Err(refuse(
                "the region was registered without local write access",
            ));
        }
        let offset = pointer.address.wrapping_sub(region.start) as usize;
        let part = region.memory.part(offset, pointer.length as usize);
        part.ok_or(refuse("outside the key's memory region"))
    }
}

fn index_of(key: u32) -> usize {
    ((key >> 8) as usize).wrapping_sub(FIRST_INDEX)
}
