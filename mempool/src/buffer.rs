//! One buffer of a pool, as a raw handle.

use std::ptr::NonNull;

use crate::home::PoolInner;
use crate::{RxInfo, TxOffload};

/// The first cache line of a buffer. The card never writes it.
///
/// `home` is constant, and `next` is `None` in a free buffer. The rest is meaningful only in a
/// `Packet`, or for a burst's entry that is marked `status::IN_HEADER`.
#[repr(C, align(64))]
pub struct Header {
    /// The pool.
    pub home: NonNull<PoolInner>,
    /// The next segment.
    pub next: Option<Buffer>,
    /// From the header's address to the segment's first byte.
    pub offset: u16,
    /// The bytes in this segment.
    pub len: u16,
    /// The bytes in the whole chain; first segment only.
    pub total: u32,
    /// First segment only.
    pub rx: RxInfo,
    /// First segment only.
    pub tx: TxOffload,
}

const _: () = assert!(size_of::<Header>() == 64);

/// The address of a buffer. It frees nothing: whoever took it from the pool must give it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Buffer(pub(crate) NonNull<Header>);

// SAFETY: it is only an address; every access is unsafe and asks for ownership.
unsafe impl Send for Buffer {}

impl Buffer {
    /// # Safety
    /// `address` is that of a buffer.
    #[inline(always)]
    pub unsafe fn from_raw(address: *mut u8) -> Self {
        // SAFETY: a buffer's address is not null.
        Self(unsafe { NonNull::new_unchecked(address.cast()) })
    }

    /// # Safety
    /// Each address is that of a buffer.
    #[inline(always)]
    pub unsafe fn slice_from_raw(addresses: &[*mut u8]) -> &[Self] {
        // SAFETY: a `Buffer` is a pointer that is not null.
        unsafe { std::slice::from_raw_parts(addresses.as_ptr().cast(), addresses.len()) }
    }

    /// The address `offset` bytes past the start of the header.
    #[inline(always)]
    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.as_ptr().cast::<u8>().wrapping_add(offset)
    }

    /// # Safety
    /// The caller owns the buffer, and nothing changes the header during `'a`.
    #[inline(always)]
    pub unsafe fn header<'a>(self) -> &'a Header {
        // SAFETY: the pool initialised the header, and lives while a buffer is out.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// The caller owns the buffer, and nothing else uses the header during `'a`.
    #[inline(always)]
    pub unsafe fn header_mut<'a>(mut self) -> &'a mut Header {
        // SAFETY: as for `header`.
        unsafe { self.0.as_mut() }
    }

    /// Gives back this one segment, whatever follows it.
    ///
    /// # Safety
    /// The caller owns the buffer, and does not use it again.
    #[inline]
    pub unsafe fn free_segment(self) {
        // SAFETY: the caller's promise.
        unsafe {
            let header = self.header_mut();
            header.next = None;
            PoolInner::give(header.home, &[self]);
        }
    }
}
