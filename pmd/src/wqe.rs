//! The data segment, which points a descriptor of either direction at a buffer.

use crate::simd::{Lanes, ZERO};

/// Length, key and address, all big-endian.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct DataSegment {
    len: u32,
    key: u32,
    address: u64,
}

impl DataSegment {
    #[inline(always)]
    pub(crate) fn new(data: *const u8, len: u32, key: u32) -> Self {
        let address = (data.expose_provenance() as u64).to_be();
        Self {
            len: len.to_be(),
            key: key.to_be(),
            address,
        }
    }
}

/// A segment in each lane, from an address in the lane's low half and a length in its first word.
#[inline(always)]
pub(crate) fn data_segments<V: Lanes>(data: V, len: V, key: u32) -> V {
    const Z: u8 = ZERO;
    len.arrange([3, 2, 1, 0, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z])
        | V::repeat(u128::from(key.to_be()) << 32)
        | data.arrange([Z, Z, Z, Z, Z, Z, Z, Z, 7, 6, 5, 4, 3, 2, 1, 0])
}
