//! Reading a chain as one run of bytes.

use std::{fmt, io};

use super::frame::Frame;
use crate::segment::Header;

/// A cursor over all of a [`Packet`](crate::Packet)'s segments. It is an [`io::BufRead`], and with
/// the `bytes` feature a `bytes::Buf`.
#[derive(Clone)]
pub struct Cursor<'a> {
    /// What is left of the present segment. It is empty only at the end.
    chunk: &'a [u8],
    next: Option<&'a Header>,
    remaining: usize,
}

// SAFETY: it only reads, and the packet that it borrows cannot change its headers meanwhile.
unsafe impl Send for Cursor<'_> {}
// SAFETY: a shared reference to it allows no more than that.
unsafe impl Sync for Cursor<'_> {}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(super) fn new(frame: &'a Frame) -> Self {
        let mut cursor = Self {
            chunk: frame.first(),
            next: frame.own_header().and_then(Header::following),
            remaining: frame.len as usize,
        };
        cursor.skip(0);
        cursor
    }

    /// Moves on by `count` bytes, or to the end.
    #[inline]
    pub(super) fn skip(&mut self, mut count: usize) {
        self.remaining = self.remaining.saturating_sub(count);
        while let Some(next) = self.next.filter(|_| count >= self.chunk.len()) {
            count -= self.chunk.len();
            // SAFETY: the borrowed packet owns the segment, so nobody writes its bytes.
            (self.chunk, self.next) = (unsafe { &*next.data() }, next.following());
        }
        self.chunk = self.chunk.get(count..).unwrap_or(&[]);
    }

    /// Reads as much as there is, and returns how much.
    pub(super) fn copy_to(&mut self, into: &mut [u8]) -> usize {
        let (total, mut done) = (into.len().min(self.remaining), 0);
        while done < total {
            let part = self.chunk.len().min(total - done);
            into[done..][..part].copy_from_slice(&self.chunk[..part]);
            self.skip(part);
            done += part;
        }
        total
    }

    #[cfg(feature = "bytes")]
    pub(super) fn vectored(mut self, slices: &mut [io::IoSlice<'a>]) -> usize {
        let mut count = 0;
        while count < slices.len() && self.remaining > 0 {
            slices[count] = io::IoSlice::new(self.chunk);
            self.skip(self.chunk.len());
            count += 1;
        }
        count
    }
}

impl io::Read for Cursor<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(self.copy_to(into))
    }
}

impl io::BufRead for Cursor<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.skip(count);
    }
}

#[cfg(feature = "bytes")]
impl bytes::Buf for Cursor<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.remaining
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.chunk
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [io::IoSlice<'a>]) -> usize {
        self.clone().vectored(slices)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        let left = self.remaining;
        assert!(count <= left, "cannot advance by {count} of {left} bytes");
        self.skip(count);
    }
}

impl fmt::Debug for Cursor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor")
            .field("remaining", &self.remaining)
            .finish()
    }
}
