//! The header at a buffer's start, which makes the buffer a segment of a chain, and counts its
//! owners. An ordinary packet lives and dies without touching it.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::Cell;
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::buffer::Buffer;
use crate::error::Error;
use crate::pool_inner::{PoolInner, PoolLayout, PoolRef};
use crate::tx_offload::TxOffload;

/// The size of each pool that stands in for an empty one.
const OVERFLOW_BYTES: usize = 2 << 20;

/// One segment of a packet, as a driver sees it.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    /// What to free once the card has read it.
    pub buffer: Buffer,
    /// Its first byte, which may lie in another buffer.
    pub data: *const u8,
    /// Its bytes.
    pub len: u32,
    /// The pool in whose memory the bytes lie.
    pub pool: NonNull<PoolInner>,
}

/// A buffer may have many owners, but its cells serve at most one: the packet that has it as a
/// later segment, or as its first with `head::IN_HEADER`. Another owner that needs a header takes a
/// second buffer, whose `bytes` names this one.
///
/// In a free buffer `other_owners` is zero, `bytes` is `buffer`, and the other cells mean nothing.
#[repr(C, align(64))]
pub(crate) struct Header {
    pub(crate) pool: NonNull<PoolInner>,
    pub(crate) buffer: Buffer,
    other_owners: AtomicUsize,
    /// The buffer that holds the bytes. If it is another, this one is among its owners, has no
    /// other owner itself, and is of the same layout.
    pub(crate) bytes: Cell<Buffer>,
    pub(crate) next: Cell<Option<Buffer>>,
    pub(crate) offset: Cell<u16>,
    pub(crate) len: Cell<u16>,
    /// First segment only.
    pub(crate) tx: Cell<TxOffload>,
}

const _: () = assert!(size_of::<Header>() == Buffer::HEADER_SIZE);

/// Makes a pool, and gives each buffer its header.
pub(crate) fn new_pool(layout: PoolLayout, node: Option<u32>) -> Result<PoolRef, Error> {
    PoolInner::create(layout, node, |buffer, pool| {
        let header = Header {
            pool,
            buffer,
            other_owners: AtomicUsize::new(0),
            bytes: Cell::new(buffer),
            next: Cell::new(None),
            offset: Cell::new(0),
            len: Cell::new(0),
            tx: Cell::default(),
        };
        // SAFETY: the buffer is new, and starts with a whole cache line for this.
        unsafe { buffer.0.cast().write(header) }
    })
}

impl Header {
    /// Makes this the last segment of its packet.
    #[inline]
    pub(crate) fn describe(&self, offset: u16, len: u16) {
        self.offset.set(offset);
        self.len.set(len);
        self.next.set(None);
    }

    #[inline]
    pub(crate) fn data(&self) -> *mut [u8] {
        let start = self.bytes.get().at(self.offset.get().into());
        ptr::slice_from_raw_parts_mut(start, self.len.get().into())
    }

    #[inline]
    pub(crate) fn following(&self) -> Option<&Self> {
        // SAFETY: whoever owns a segment owns those after it.
        self.next.get().map(|next| unsafe { next.header() })
    }

    /// The header of the buffer that holds the bytes.
    #[inline]
    pub(crate) fn holder(&self) -> &Self {
        // SAFETY: that is this buffer, or one that it owns a share of.
        unsafe { self.bytes.get().header() }
    }

    #[inline]
    pub(crate) fn pool(&self) -> &PoolInner {
        // SAFETY: a buffer that is outside the store holds its pool.
        unsafe { self.pool.as_ref() }
    }

    #[inline]
    pub(crate) fn segment(&self) -> Segment {
        Segment {
            buffer: self.buffer,
            data: self.data().cast(),
            len: self.len.get().into(),
            pool: self.holder().pool,
        }
    }

    #[inline]
    pub(crate) fn is_indirect(&self) -> bool {
        self.bytes.get() != self.buffer
    }

    /// If not, all that the former owners did with the buffer has happened before now.
    #[inline]
    pub(crate) fn has_other_owners(&self) -> bool {
        self.other_owners.load(Acquire) != 0
    }

    /// Whether the segment must be copied before it is written.
    pub(crate) fn is_shared(&self) -> bool {
        self.is_indirect() || self.has_other_owners()
    }

    /// Counts one more owner. A caller that is `alone` is spared the locked instruction.
    #[inline]
    pub(crate) fn add_owner(&self, alone: bool) {
        if alone {
            self.other_owners.store(1, Relaxed);
        } else {
            self.other_owners.fetch_add(1, Relaxed);
        }
    }

    /// A buffer of the same layout, for a change that has no way to fail. An empty pool is backed
    /// by a small one of its own, and that by the next.
    pub(crate) fn spare(&self) -> Buffer {
        // SAFETY: this buffer holds its pool.
        let mut pool = &unsafe { PoolRef::new(self.pool) };
        loop {
            if let Some(buffer) = pool.take_one() {
                return buffer;
            }
            let layout = PoolLayout {
                buffers: OVERFLOW_BYTES / pool.layout.stride(),
                cache: 0,
                ..pool.layout
            };
            pool = pool.overflow.get_or_init(|| {
                log::warn!("mapping memory to copy a shared packet; give its pool more buffers");
                let no_memory = |_| handle_alloc_error(Layout::new::<[u8; OVERFLOW_BYTES]>());
                new_pool(layout, None).unwrap_or_else(no_memory)
            });
        }
    }
}

impl Buffer {
    /// # Safety
    /// The caller is an owner of the buffer during `'a`, and uses the cells only if they are its.
    #[inline(always)]
    pub(crate) unsafe fn header<'a>(self) -> &'a Header {
        // SAFETY: `new_pool` wrote the header, and the pool lives while a buffer is out.
        unsafe { self.0.cast().as_ref() }
    }

    /// The segment after this one.
    ///
    /// # Safety
    /// The buffer is a segment of a chained packet of the caller's, which has freed none from here on.
    #[inline(always)]
    pub unsafe fn next_segment(self) -> Option<Segment> {
        // SAFETY: each segment of a chain has its header to itself.
        unsafe { self.header() }.following().map(Header::segment)
    }

    /// The pool in whose memory this segment's bytes lie.
    ///
    /// # Safety
    /// The buffer is a segment of a packet of the caller's.
    #[inline(always)]
    pub unsafe fn pool_of_bytes(self) -> NonNull<PoolInner> {
        // SAFETY: `bytes` changes only in a buffer with one owner.
        unsafe { self.header() }.holder().pool
    }

    /// Drops one reference to each single segment, whatever follows it. This may end their pools.
    ///
    /// # Safety
    /// The caller owns a reference for each entry, and does not use it again.
    pub unsafe fn free_segments(segments: &[Self]) {
        let mut run = Run {
            pool: NonNull::dangling(),
            buffers: [const { MaybeUninit::uninit() }; Run::MOST],
            len: 0,
        };
        for &segment in segments {
            // SAFETY: a buffer is read, and joins the run, only once we are its last owner. An
            // indirect one owns a reference to the holder of its bytes.
            unsafe {
                if segment.leave() {
                    let holder = segment.header().bytes.replace(segment);
                    if holder != segment && holder.leave() {
                        run.push(holder);
                    }
                    run.push(segment);
                }
            }
        }
        run.flush();
    }

    /// Gives up a reference, unless it is the last. Returns whether it is.
    ///
    /// # Safety
    /// The caller owns that reference.
    #[inline(always)]
    unsafe fn leave(self) -> bool {
        // SAFETY: our reference keeps the buffer up to the subtraction.
        let others = &unsafe { self.header() }.other_owners;
        if others.load(Acquire) == 0 {
            return true;
        }
        // The others may all have left since the load.
        let last = others.fetch_sub(1, AcqRel) == 0;
        if last {
            others.store(0, Relaxed);
        }
        last
    }

    /// Makes a segment's bytes its own, and returns the buffer that then stands for it.
    ///
    /// # Safety
    /// The header's cells are the caller's, which puts the result in this buffer's place.
    pub(crate) unsafe fn unshare(self) -> Self {
        // SAFETY: the copy goes to a buffer of the same layout that nobody else has, and nobody
        // writes shared bytes. The reference freed is the one by which we reached those.
        unsafe {
            let old = self.header();
            if !old.is_shared() {
                return self;
            }
            let (from, holder) = (old.data(), old.bytes.get());
            let new = if holder == self { old.spare() } else { self }.header();
            new.bytes.set(new.buffer);
            new.next.set(old.next.get());
            new.offset.set(old.offset.get());
            new.len.set(old.len.get());
            new.tx.set(old.tx.get());
            ptr::copy_nonoverlapping(from.cast::<u8>(), new.data().cast(), from.len());
            Self::free_segments(&[holder]);
            new.buffer
        }
    }
}

/// Buffers of one pool, on their way back to it.
struct Run {
    pool: NonNull<PoolInner>,
    buffers: [MaybeUninit<Buffer>; Self::MOST],
    len: usize,
}

impl Run {
    const MOST: usize = 32;

    /// # Safety
    /// The caller is the buffer's last owner, and does not use it again.
    #[inline(always)]
    unsafe fn push(&mut self, buffer: Buffer) {
        // SAFETY: the buffer is not yet given back.
        let pool = unsafe { buffer.header() }.pool;
        if pool != self.pool || self.len >= Self::MOST {
            self.flush();
            self.pool = pool;
        }
        self.buffers[self.len].write(buffer);
        self.len += 1;
    }

    #[inline(always)]
    fn flush(&mut self) {
        let len = mem::take(&mut self.len);
        if len > 0 {
            // SAFETY: `push` wrote that many, all of this pool and ours to free.
            unsafe {
                let buffers = std::slice::from_raw_parts(self.buffers.as_ptr().cast(), len);
                PoolInner::give(self.pool, buffers);
            }
        }
    }
}
