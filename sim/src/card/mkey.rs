//! Memory keys: every buffer address in a WQE is checked against one.

use slab::Slab;

use super::bus::Memory;

/// Low indices are the firmware's; key 0x100 ends a scatter list.
const FIRST_INDEX: usize = 0x1800;

struct Mkey<M> {
    key: u32,
    pd: u32,
    /// The address by which WQEs name the first byte.
    start: u64,
    memory: M,
    writable: bool,
}

/// A buffer as a WQE names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DataSeg {
    pub length: u32,
    pub key: u32,
    pub address: u64,
}

impl DataSeg {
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
    pointer: DataSeg,
    reason: &'static str,
}

#[derive(Default)]
pub(crate) struct Mkeys<M> {
    table: Slab<Mkey<M>>,
}

impl<M: Memory> Mkeys<M> {
    /// `variant` is the key's low byte, which tells a stale key from its index's next owner.
    pub fn create(&mut self, variant: u8, pd: u32, start: u64, memory: M, writable: bool) -> u32 {
        let key = ((FIRST_INDEX + self.table.vacant_key()) as u32) << 8 | u32::from(variant);
        self.table.insert(Mkey {
            key,
            pd,
            start,
            memory,
            writable,
        });
        key
    }

    /// Gives a key new contents and a new variant, and returns it.
    pub fn remake(
        &mut self,
        key: u32,
        variant: u8,
        pd: u32,
        start: u64,
        memory: M,
        writable: bool,
    ) -> u32 {
        let key = key & !0xff | u32::from(variant);
        self.table[index_of(key)] = Mkey {
            key,
            pd,
            start,
            memory,
            writable,
        };
        key
    }

    pub fn destroy(&mut self, key: u32) {
        self.table.remove(index_of(key));
    }

    /// The memory that holds all of a buffer, and the buffer's offset in it.
    #[inline(always)]
    pub fn resolve(
        &self,
        pd: u32,
        pointer: DataSeg,
        write: bool,
    ) -> Result<(&M, usize), Violation> {
        let refuse = |reason| Err(Violation { pointer, reason });
        let found = self.table.get(index_of(pointer.key));
        let Some(mkey) = found.filter(|mkey| mkey.key == pointer.key) else {
            return refuse("no memory region has this key");
        };
        if mkey.pd != pd {
            return refuse("the key belongs to another protection domain");
        }
        if write && !mkey.writable {
            return refuse("the region was registered without local write access");
        }
        let offset = pointer.address.wrapping_sub(mkey.start) as usize;
        match mkey.memory.len().checked_sub(offset) {
            Some(room) if pointer.length as usize <= room => Ok((&mkey.memory, offset)),
            _ => refuse("outside the key's memory region"),
        }
    }
}

fn index_of(key: u32) -> usize {
    ((key >> 8) as usize).wrapping_sub(FIRST_INDEX)
}
