//! What the burst routines need of a packet buffer.
//!
//! They are compiled once for the native buffer and once for DPDK's, so every method here that a
//! burst calls must be `#[inline(always)]`.

mod rx;
mod tx;

use std::ops::Range;

pub use rx::*;
pub use tx::*;

use crate::memory::Word;

/// The address of a buffer's header, whatever its kind.
pub type BufferPtr = *mut u8;

/// Memory for a vector to load or store.
///
/// # Safety
/// It is aligned to a word, and is valid, and borrowed by nothing else, while the result is used.
#[inline(always)]
pub unsafe fn words<'a, const N: usize>(start: *const u8) -> &'a [Word; N] {
    // SAFETY: the memory is valid, and any bytes make words.
    unsafe { &*start.cast() }
}

/// Shows that the card has let go of a queue's buffers.
#[derive(Clone, Copy)]
pub struct Quiet(());

impl Quiet {
    /// # Safety
    /// The queue has posted nothing since it was made or reset, or it or its card has gone.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

/// The rows of a burst that a queue has yet to fill, or to send.
pub struct Rows<Burst> {
    pub(super) burst: Burst,
    pub(super) next: usize,
    pub(super) end: usize,
}

impl<Burst: Copy> Rows<Burst> {
    /// # Safety
    /// The burst has these rows for as long as this is used, and it is given to one queue, once.
    /// To receive, they are free, and any rows before them hold packets. To send, they hold packets,
    /// and those that the queue takes are its own.
    #[inline(always)]
    pub unsafe fn new(burst: Burst, rows: Range<usize>) -> Self {
        let (next, end) = (rows.start, rows.end);
        Self { burst, next, end }
    }

    #[inline(always)]
    pub(crate) fn left(&self) -> usize {
        self.end - self.next
    }

    /// A copy that ends after `count` rows, whose progress the caller takes back.
    #[inline(always)]
    pub(super) fn first(&self, count: usize) -> Self {
        let end = self.next + count;
        Self { end, ..*self }
    }
}
