//! The address of one buffer of a pool.

use std::ptr::NonNull;
use std::slice;

/// The address of a buffer. It frees nothing: whoever took it from the pool must give it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Buffer(pub(crate) NonNull<u8>);

// SAFETY: it is only an address; every access is unsafe and asks for ownership.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Stands in an array's unused places.
    pub(crate) const NONE: Self = Self(NonNull::dangling());
    /// The bytes at a buffer's start that only this crate uses. The card never writes them.
    pub const HEADER_SIZE: usize = 64;

    /// # Safety
    /// `address` is that of a buffer.
    #[inline(always)]
    pub unsafe fn from_raw(address: *mut u8) -> Self {
        // SAFETY: a buffer's address is not null.
        Self(unsafe { NonNull::new_unchecked(address) })
    }

    /// # Safety
    /// Each address is that of a buffer.
    #[inline(always)]
    pub unsafe fn slice_from_raw(addresses: &[*mut u8]) -> &[Self] {
        // SAFETY: a `Buffer` is a pointer that is not null.
        unsafe { slice::from_raw_parts(addresses.as_ptr().cast(), addresses.len()) }
    }

    /// The address `offset` bytes past the buffer's.
    #[inline(always)]
    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.as_ptr().wrapping_add(offset)
    }
}
