//! A packet's bytes and requests, and every change of their shape.
//!
//! An ordinary frame is described by its own four fields, which stay in registers. Anything else
//! goes out of line, moves the description into the headers, and changes it there.

use std::iter;
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};

use crate::buffer::Buffer;
use crate::error::Error;
use crate::head::{self, IN_HEADER, ODD, OFFSET, REQUEST, SHARED};
use crate::hint::rare;
use crate::pool_inner::{PoolInner, PoolRef};
use crate::segment::Header;
use crate::tx_offload::TxOffload;

/// Owns a reference to each of its segments. Whoever makes one makes its fields true.
pub(crate) struct Frame {
    pub(crate) buffer: Buffer,
    /// The pool of `buffer`.
    pub(crate) pool: NonNull<PoolInner>,
    pub(crate) head: u32,
    /// The bytes in all segments.
    pub(crate) len: u32,
}

// SAFETY: pools are thread-safe, owners are counted atomically, and nobody writes shared bytes.
unsafe impl Send for Frame {}
// SAFETY: bytes and headers change only through `&mut self`.
unsafe impl Sync for Frame {}

/// Which segments are about to be written.
#[derive(Clone, Copy, PartialEq)]
enum Written {
    First,
    Last,
    All,
}

impl Frame {
    #[inline]
    pub(super) fn alloc(pool: &PoolRef) -> Result<Self, Error> {
        match pool.take_one() {
            None => Err(Error::Exhausted),
            Some(buffer) => Ok(Self {
                buffer,
                pool: pool.as_ptr(),
                head: pool.data_offset() as u32,
                len: 0,
            }),
        }
    }

    pub(super) fn pool(&self) -> PoolRef {
        // SAFETY: our buffer holds its pool.
        unsafe { PoolRef::new(self.pool) }
    }

    #[inline(always)]
    pub(super) fn first(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and no owner writes them while we are one.
        unsafe { &*self.first_raw() }
    }

    #[inline(always)]
    pub(crate) fn first_mut(&mut self) -> &mut [u8] {
        self.unshare(Written::First);
        // SAFETY: the segment has no other owner now, and is borrowed with `self`.
        unsafe { &mut *self.first_raw() }
    }

    #[inline]
    pub(super) fn segments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        // SAFETY: the bytes are initialised, and no owner writes them while we are one.
        self.raw_segments().map(|bytes| unsafe { &*bytes })
    }

    #[inline]
    pub(super) fn segments_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.unshare(Written::All);
        // SAFETY: the segments have one owner each now, so are distinct, and borrowed with `self`.
        self.raw_segments().map(|bytes| unsafe { &mut *bytes })
    }

    /// As `segments_mut`, with the pool that has each one's bytes.
    pub(super) fn segments_with_pools(&mut self) -> impl Iterator<Item = (*mut [u8], PoolRef)> {
        self.unshare(Written::All);
        let first = self.own_header().map_or(self.pool, |it| it.holder().pool);
        let pools = iter::once(first).chain(self.headers().skip(1).map(|it| it.holder().pool));
        // SAFETY: each segment holds the pool of its bytes.
        self.raw_segments()
            .zip(pools.map(|it| unsafe { PoolRef::new(it) }))
    }

    #[inline(always)]
    pub(crate) fn is_chained(&self) -> bool {
        self.own_header().is_some_and(|it| it.next.get().is_some())
    }

    #[inline(always)]
    pub(crate) fn tx_offload(&self) -> TxOffload {
        match self.own_header() {
            None => head::decode(self.head),
            Some(header) => header.tx.get(),
        }
    }

    #[inline(always)]
    pub(super) fn set_tx_offload(&mut self, request: TxOffload) {
        let bits = head::encode(request);
        if (self.head | bits) & IN_HEADER == 0 {
            self.head = self.head & !REQUEST | bits;
        } else if self.head & (IN_HEADER | SHARED) == 0 {
            self.header().describe(self.head as u16, self.len as u16);
            self.header().tx.set(request);
            self.head = self.head & !REQUEST | bits;
        } else {
            self.in_headers(move |frame| frame.header().tx.set(request));
        }
    }

    #[inline(always)]
    pub(super) fn headroom(&self) -> usize {
        self.offset() - Buffer::HEADER_SIZE
    }

    #[inline(always)]
    pub(super) fn tailroom(&self) -> usize {
        match self.headers().last() {
            // SAFETY: our buffer holds its pool.
            None => unsafe { self.pool.as_ref() }.end_offset() - self.offset() - self.len as usize,
            Some(last) => {
                last.pool().end_offset() - usize::from(last.offset.get() + last.len.get())
            }
        }
    }

    #[inline(always)]
    pub(super) fn prepend(&mut self, count: usize) -> Result<&mut [u8], Error> {
        Error::check_room("headroom", count, self.headroom())?;
        self.check_growth(count)?;
        // Another owner's frame may start before ours.
        self.unshare(Written::First);
        if let Some(header) = self.own_header() {
            header.offset.update(|offset| offset - count as u16);
            header.len.update(|len| len + count as u16);
        }
        self.head = self.head & !OFFSET | (self.head - count as u32) & OFFSET;
        self.len += count as u32;
        // SAFETY: the segment has no other owner, and has grown by that much within its buffer.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.first_raw().cast(), count) })
    }

    #[inline(always)]
    pub(super) fn append(&mut self, count: usize) -> Result<&mut [u8], Error> {
        Error::check_room("tailroom", count, self.tailroom())?;
        self.check_growth(count)?;
        self.unshare(Written::Last);
        let old = self.headers().last().map_or(self.first_raw(), |last| {
            let old = last.data();
            last.len.update(|len| len + count as u16);
            old
        });
        self.len += count as u32;
        // SAFETY: the segment has no other owner, and has grown by that much within its buffer.
        Ok(unsafe { std::slice::from_raw_parts_mut(old.cast::<u8>().add(old.len()), count) })
    }

    pub(super) fn chain(&mut self, mut tail: Self) {
        self.check_growth(tail.len as usize)
            .expect("a packet is under 4 GiB");
        self.in_headers(|frame| {
            tail.claim_header();
            let tail = ManuallyDrop::new(tail);
            let last = frame.headers().last().unwrap_or(frame.header());
            last.next.set(Some(tail.buffer));
            frame.head |= tail.head & SHARED;
            frame.len += tail.len;
        });
    }

    #[inline(always)]
    pub(super) fn trim_front(&mut self, count: usize) -> Result<(), Error> {
        Error::check_room("frame", count, self.len as usize)?;
        if self.head & IN_HEADER == 0 {
            self.head = self.head & !OFFSET | (self.head + count as u32) & OFFSET;
        } else {
            self.in_headers(move |frame| frame.trim_headers(count));
        }
        self.len -= count as u32;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn pull_header<const N: usize>(&mut self) -> Result<&[u8; N], Error> {
        let first = self.first_raw();
        Error::check_room("first segment", N, first.len())?;
        self.trim_front(N)?;
        // SAFETY: a cut within the first segment, or at its end, neither frees it nor moves its bytes.
        Ok(unsafe { &*first.cast() })
    }

    fn trim_headers(&mut self, mut count: usize) {
        // A segment that is only just emptied stays, for its headroom.
        while let Some(next) = self.header().following()
            && count > self.first().len()
        {
            count -= self.first().len();
            next.tx.set(self.header().tx.get());
            let (buffer, pool) = (next.buffer, next.pool);
            // SAFETY: the frame now starts after that segment, so nothing names it.
            unsafe { Buffer::free_segments(&[mem::replace(&mut self.buffer, buffer)]) };
            self.pool = pool;
        }
        self.header().offset.update(|offset| offset + count as u16);
        self.header().len.update(|len| len - count as u16);
    }

    #[inline(always)]
    pub(super) fn truncate(&mut self, len: usize) {
        if len < self.len as usize {
            self.len = len as u32;
            if self.head & IN_HEADER != 0 {
                self.in_headers(Self::truncate_headers);
            }
        }
    }

    fn truncate_headers(&mut self) {
        let (mut last, mut left) = (self.header(), self.len as usize);
        while let Some(next) = last.following()
            && left > last.data().len()
        {
            (last, left) = (next, left - last.data().len());
        }
        last.len.set(left as u16);
        // SAFETY: taking the link leaves nothing that names those segments.
        unsafe { free_chain(last.next.take()) };
    }

    /// A second owner of the same bytes.
    #[inline(always)]
    pub(super) fn share(&mut self) -> Result<Self, Error> {
        if self.head & IN_HEADER != 0 {
            let clone = out_of_line(self, Self::share_headers);
            return clone.ok_or(Error::Exhausted);
        }
        self.header().add_owner(self.head & SHARED == 0);
        self.head |= SHARED;
        Ok(Self { ..*self })
    }

    /// The headers are taken, so each segment of the clone needs a buffer for its own.
    fn share_headers(&mut self) -> Option<Self> {
        self.head |= SHARED;
        let indirect = |segment: &Header| {
            let holder = segment.holder();
            // SAFETY: the holder is ours, and holds its pool.
            let mut clone = Self::alloc(&unsafe { PoolRef::new(holder.pool) }).ok()?;
            holder.add_owner(false);
            let header = clone.header();
            header.bytes.set(holder.buffer);
            header.describe(segment.offset.get(), segment.len.get());
            header.tx.set(self.tx_offload());
            (clone.head, clone.len) = (self.head | ODD, segment.len.get().into());
            Some(clone)
        };
        let mut segments = self.headers().map(indirect);
        let mut clone = segments.next()??;
        for segment in segments {
            clone.chain(segment?);
        }
        Some(clone)
    }

    #[inline(always)]
    pub(super) fn check_growth(&self, count: usize) -> Result<(), Error> {
        Error::check_room("length limit", count, (u32::MAX - self.len) as usize)
    }

    /// Copies those segments, if they have other owners.
    #[inline(always)]
    fn unshare(&mut self, written: Written) {
        if self.head & SHARED != 0 {
            self.in_headers(move |frame| frame.unshare_headers(written));
        }
    }

    fn unshare_headers(&mut self, written: Written) {
        // SAFETY: the headers are ours, and each result takes its segment's place.
        unsafe {
            if written != Written::Last || !self.is_chained() {
                self.buffer = self.buffer.unshare();
                self.pool = self.header().pool;
            }
            let mut before = self.header();
            while let Some(next) = before.next.get()
                && written != Written::First
            {
                let wanted = written == Written::All || next.header().next.get().is_none();
                let next = if wanted { next.unshare() } else { next };
                before.next.set(Some(next));
                before = next.header();
            }
        }
    }

    /// Has the headers describe the frame during a change, and then makes `head` agree with them.
    #[inline(always)]
    fn in_headers(&mut self, change: impl FnOnce(&mut Self)) {
        out_of_line(self, move |frame| {
            frame.claim_header();
            change(frame);
            frame.head = frame.summary();
        });
    }

    fn claim_header(&mut self) {
        if self.head & IN_HEADER != 0 {
            return;
        }
        if self.head & SHARED != 0 && self.header().has_other_owners() {
            let spare = self.header().spare();
            let holder = mem::replace(&mut self.buffer, spare);
            self.header().bytes.set(holder);
            self.pool = self.header().pool;
        }
        self.header().describe(self.head as u16, self.len as u16);
        self.header().tx.set(head::decode(self.head));
        self.head |= IN_HEADER;
    }

    fn summary(&self) -> u32 {
        let header = self.header();
        let mut head = u32::from(header.offset.get()) | head::encode(header.tx.get());
        if self.is_chained() || header.is_indirect() {
            head |= IN_HEADER | ODD;
        }
        if self.head & SHARED != 0 && self.headers().any(Header::is_shared) {
            head |= SHARED;
        }
        head
    }

    #[inline(always)]
    fn offset(&self) -> usize {
        (self.head & OFFSET) as usize
    }

    #[inline(always)]
    pub(crate) fn first_raw(&self) -> *mut [u8] {
        match self.own_header() {
            None => ptr::slice_from_raw_parts_mut(self.buffer.at(self.offset()), self.len as usize),
            Some(header) => header.data(),
        }
    }

    #[inline(always)]
    fn raw_segments(&self) -> impl Iterator<Item = *mut [u8]> + Clone {
        iter::once(self.first_raw()).chain(self.headers().skip(1).map(Header::data))
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: we own the buffer, and this file uses the cells only under `IN_HEADER`.
        unsafe { self.buffer.header() }
    }

    #[inline(always)]
    pub(crate) fn own_header(&self) -> Option<&Header> {
        if self.head & IN_HEADER == 0 {
            return None;
        }
        rare();
        Some(self.header())
    }

    /// Each segment's header, or none if the fields describe the frame.
    #[inline(always)]
    fn headers(&self) -> impl Iterator<Item = &Header> + Clone {
        iter::successors(self.own_header(), |header| header.following())
    }
}

/// Makes a rare change to a copy, so that the frame's own address is never taken and it can stay
/// in registers.
#[inline(always)]
fn out_of_line<T>(frame: &mut Frame, change: impl FnOnce(&mut Frame) -> T) -> T {
    /// A panic, which only a logger can raise here, must not unwind past a frame that is stale.
    #[cold]
    #[inline(never)]
    extern "C" fn call<T, F: FnOnce(&mut Frame) -> T>(frame: &mut Frame, change: F) -> T {
        change(frame)
    }
    let mut copy = ManuallyDrop::new(Frame { ..*frame });
    let result = call(&mut copy, change);
    (frame.buffer, frame.pool) = (copy.buffer, copy.pool);
    (frame.head, frame.len) = (copy.head, copy.len);
    result
}

/// # Safety
/// The caller owns the chain and its headers, and does not use them again.
unsafe fn free_chain(mut next: Option<Buffer>) {
    while let Some(segment) = next {
        // SAFETY: each link is read before the segment that holds it is freed.
        unsafe {
            next = segment.header().next.get();
            Buffer::free_segments(&[segment]);
        }
    }
}

impl Drop for Frame {
    /// One call by value, which is small enough to inline even where a panic unwinds.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn free(buffer: Buffer, pool: NonNull<PoolInner>, head: u32) {
            // SAFETY: the head says whether the frame has the header, and whether it is alone.
            unsafe {
                match head & (IN_HEADER | SHARED) {
                    0 => PoolInner::give(pool, &[buffer]),
                    SHARED => Buffer::free_segments(&[buffer]),
                    _ => free_chain(Some(buffer)),
                }
            }
        }
        // SAFETY: these are the fields of a frame, at its end.
        unsafe { free(self.buffer, self.pool, self.head) }
    }
}
