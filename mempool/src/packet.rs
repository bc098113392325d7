//! One owned packet.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, iter};

use crate::buffer::{Buffer, Header};
use crate::home::PoolRef;
use crate::{Error, RxInfo, TxOffload};

/// A frame in one buffer, or in a chain of them. Dropping it frees them, on any thread.
pub struct Packet(Buffer);

// SAFETY: a packet is the only owner of its buffers, and changes them only through `&mut self`.
unsafe impl Sync for Packet {}

impl Packet {
    #[inline]
    pub(crate) fn alloc(pool: &PoolRef) -> Result<Self, Error> {
        let mut buffer = Buffer(NonNull::dangling());
        // SAFETY: there is room for the one buffer.
        if !unsafe { pool.take(&raw mut buffer, 1) } {
            return Err(Error::Exhausted);
        }
        let mut packet = Self(buffer);
        let head = packet.head_mut();
        (head.offset, head.len, head.total) = (pool.data_offset() as u16, 0, 0);
        (head.rx, head.tx) = (RxInfo::default(), TxOffload::new());
        Ok(packet)
    }

    /// # Safety
    /// The caller owns the chain, and every header in it is filled in.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn from_raw(buffer: Buffer) -> Self {
        Self(buffer)
    }

    #[doc(hidden)]
    #[inline]
    pub fn into_raw(self) -> Buffer {
        ManuallyDrop::new(self).0
    }

    /// The bytes in all segments.
    #[inline]
    pub fn len(&self) -> usize {
        self.head().total as usize
    }

    /// Whether the packet has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first segment, which is the whole frame unless the packet is chained.
    #[inline]
    pub fn data(&self) -> &[u8] {
        // SAFETY: the buffer is ours, and borrowed with `self`.
        unsafe { &*bytes(self.0) }
    }

    /// The first segment, to change.
    #[inline]
    pub fn data_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is ours, and borrowed with `self`.
        unsafe { &mut *bytes(self.0) }
    }

    /// Every segment, in order.
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the buffers are ours, and borrowed with `self`.
        self.buffers().map(|buffer| unsafe { &*bytes(buffer) })
    }

    /// Every segment, to change.
    pub fn segments_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: the buffers are ours and distinct, and borrowed with `self`.
        self.buffers().map(|buffer| unsafe { &mut *bytes(buffer) })
    }

    /// A copy of the whole frame.
    pub fn to_vec(&self) -> Vec<u8> {
        self.segments().collect::<Vec<_>>().concat()
    }

    /// What the card said of the frame.
    #[inline]
    pub fn rx_info(&self) -> RxInfo {
        self.head().rx
    }

    /// What the card will do to the frame as it sends it.
    #[inline]
    pub fn tx_offload(&self) -> TxOffload {
        self.head().tx
    }

    /// Asks the card for work on this frame. The port must have those offloads on.
    #[inline]
    pub fn set_tx_offload(&mut self, offload: TxOffload) {
        self.head_mut().tx = offload;
    }

    /// The bytes free before the frame.
    #[inline]
    pub fn headroom(&self) -> usize {
        usize::from(self.head().offset) - size_of::<Header>()
    }

    /// The bytes free after the frame, in its last segment.
    #[inline]
    pub fn tailroom(&self) -> usize {
        // SAFETY: the buffer is ours, and holds its pool.
        let (last, pool) = unsafe { (self.last().header(), self.last().header().home.as_ref()) };
        pool.end_offset() - usize::from(last.offset) - usize::from(last.len)
    }

    /// Grows the frame at the front, and returns the new bytes, which hold old data.
    #[inline]
    pub fn prepend(&mut self, count: usize) -> Result<&mut [u8], Error> {
        Error::check_room("headroom", count, self.headroom())?;
        self.add_to_total(count)?;
        let head = self.head_mut();
        head.offset -= count as u16;
        head.len += count as u16;
        Ok(&mut self.data_mut()[..count])
    }

    /// Grows the last segment, and returns the new bytes, which hold old data.
    #[inline]
    pub fn append(&mut self, count: usize) -> Result<&mut [u8], Error> {
        Error::check_room("tailroom", count, self.tailroom())?;
        self.add_to_total(count)?;
        let last = self.last();
        // SAFETY: the buffer is ours, and the room was checked.
        let segment = unsafe {
            last.header_mut().len += count as u16;
            &mut *bytes(last)
        };
        let start = segment.len() - count;
        Ok(&mut segment[start..])
    }

    /// Appends a copy of `data`, chaining more buffers from the packet's pool as needed. On an
    /// error the packet is unchanged.
    pub fn extend_from_slice(&mut self, data: &[u8]) -> Result<(), Error> {
        self.check_growth(data.len())?;
        let (fits, rest) = data.split_at(self.tailroom().min(data.len()));
        let mut tail: Option<Self> = None;
        if !rest.is_empty() {
            // SAFETY: we own a buffer of that pool.
            let pool = unsafe { PoolRef::new(self.head().home) };
            // Back to front, so that no step walks the chain.
            for chunk in rest.chunks(pool.shape.data_room).rev() {
                let mut segment = Self::alloc(&pool)?;
                segment.append(chunk.len())?.copy_from_slice(chunk);
                tail.take().into_iter().for_each(|tail| segment.chain(tail));
                tail = Some(segment);
            }
        }
        self.append(fits.len())?.copy_from_slice(fits);
        tail.into_iter().for_each(|tail| self.chain(tail));
        Ok(())
    }

    /// Adds the segments of `tail`, which may be of another pool, to the end.
    ///
    /// # Panics
    /// If the packet would reach 4 GiB.
    pub fn chain(&mut self, tail: Self) {
        self.add_to_total(tail.len())
            .expect("a packet is under 4 GiB");
        // SAFETY: the buffer is ours.
        unsafe { self.last().header_mut().next = Some(tail.into_raw()) };
    }

    /// Removes bytes from the front of the first segment.
    #[inline]
    pub fn trim_front(&mut self, count: usize) -> Result<(), Error> {
        Error::check_room("first segment", count, self.data().len())?;
        let head = self.head_mut();
        head.offset += count as u16;
        head.len -= count as u16;
        head.total -= count as u32;
        Ok(())
    }

    /// Shortens the frame to `len` bytes, freeing the segments past that.
    pub fn truncate(&mut self, len: usize) {
        if len >= self.len() {
            return;
        }
        self.head_mut().total = len as u32;
        let mut left = len;
        let mut next = Some(self.0);
        while let Some(buffer) = next {
            // SAFETY: the buffer is ours.
            let header = unsafe { buffer.header_mut() };
            if left <= usize::from(header.len) {
                header.len = left as u16;
                drop(header.next.take().map(Self));
            }
            left -= usize::from(header.len);
            next = header.next;
        }
    }

    fn check_growth(&self, count: usize) -> Result<(), Error> {
        Error::check_room("length limit", count, u32::MAX as usize - self.len())
    }

    #[inline]
    fn add_to_total(&mut self, count: usize) -> Result<(), Error> {
        self.check_growth(count)?;
        self.head_mut().total += count as u32;
        Ok(())
    }

    #[inline]
    fn head(&self) -> &Header {
        // SAFETY: the buffer is ours, and borrowed with `self`.
        unsafe { self.0.header() }
    }

    #[inline]
    fn head_mut(&mut self) -> &mut Header {
        // SAFETY: the buffer is ours, and borrowed with `self`.
        unsafe { self.0.header_mut() }
    }

    /// Reads each link before it yields the buffer that holds it.
    #[inline]
    fn buffers(&self) -> impl Iterator<Item = Buffer> {
        // SAFETY: every buffer of the chain is ours.
        iter::successors(Some(self.0), |buffer| unsafe { buffer.header().next })
    }

    #[inline]
    fn last(&self) -> Buffer {
        self.buffers().last().unwrap_or(self.0)
    }
}

/// # Safety
/// The caller owns the buffer, and its header is filled in.
#[inline]
unsafe fn bytes(buffer: Buffer) -> *mut [u8] {
    // SAFETY: the caller's promise; the pool's memory is all initialised.
    unsafe {
        let Header { offset, len, .. } = *buffer.header();
        std::ptr::slice_from_raw_parts_mut(buffer.at(offset.into()), len.into())
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        for buffer in self.buffers() {
            // SAFETY: the buffer is ours, and the iterator has already read its link.
            unsafe { buffer.free_segment() };
        }
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self.segments().map(<[u8]>::len).collect();
        f.debug_struct("Packet")
            .field("segments", &segments)
            .field("rx_info", &self.rx_info())
            .finish()
    }
}
