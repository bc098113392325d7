//! The receive burst for a striding queue, where one descriptor takes many frames.
//!
//! Every frame is copied out to an ordinary buffer. So the application can hold packets for ever
//! without holding the ring, and no packet's headroom is its neighbour's data.

mod run;

use std::ptr::null_mut;

use pollux_mempool::driver::copy_frame;

use super::inbox::{Inbox, Posted};
use super::reader::{Completion, Fault};
use super::ring::RqMemory;
use crate::buffers::{Arrival, Handle, RxBuffers, Shape};
use crate::prm::Striding;
use crate::wqe::DataSegment;

/// In a byte count: strides that hold no frame.
const FILLER: u32 = 1 << 31;
/// The buffers taken from the pool at once. No frame needs more.
const STASH: usize = 32;

/// The registered memory that a striding ring's descriptors point into, one after another.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slab {
    pub(super) start: *mut u8,
    pub(super) key: u32,
    pub(super) striding: Striding,
}

pub(super) struct Strides<B: RxBuffers> {
    buffers: B,
    shape: Shape,
    /// The longest frame that can be delivered.
    room: u32,
    memory: RqMemory,
    slab: Slab,
    /// The descriptors that the card has filled.
    finished: u32,
    /// The strides used of the current one.
    used: u32,
    stash: [Handle; 2 * STASH],
    stashed: usize,
    /// The buffers that the next frame lacks, after the pool has failed to give them.
    lacking: usize,
}

// SAFETY: it owns the buffers that it points to, and is the only user of its ring on our side.
unsafe impl<B: RxBuffers> Send for Strides<B> {}

impl<B: RxBuffers> Strides<B> {
    /// Nothing is posted until `restart`. A frame may take `segments` buffers, at most 32.
    ///
    /// # Safety
    /// The slab has room for every descriptor of the ring, has no other user and outlives this.
    pub(super) unsafe fn new(memory: RqMemory, slab: Slab, buffers: B, segments: u32) -> Self {
        let shape = buffers.shape();
        let room = shape.room(segments.min(STASH as u32));
        let stash = [null_mut(); 2 * STASH];
        Self {
            buffers,
            shape,
            room,
            memory,
            slab,
            finished: 0,
            used: 0,
            stash,
            stashed: 0,
            lacking: 0,
        }
    }

    /// # Safety
    /// The burst has `limit` rows.
    #[inline(never)]
    pub(super) unsafe fn receive(
        &mut self,
        inbox: &mut Inbox,
        burst: B::Burst,
        limit: usize,
    ) -> usize {
        let (mut rows, mut bytes, finished) = (0, 0, self.finished);
        while rows < limit {
            // SAFETY: the caller's promise.
            let (taken, their_bytes) =
                unsafe { self.part_of_run(inbox, burst, rows, limit - rows) };
            if taken > 0 {
                (rows, bytes) = (rows + taken, bytes + their_bytes);
                continue;
            }
            let Some(completion) = inbox.peek(u32::MAX) else {
                break;
            };
            if let Some(failure) = completion
                .failure
                .filter(|failure| failure.stops_receiving())
            {
                inbox.reader.pass();
                inbox.fail(failure);
                break;
            }
            let Some((data, strides)) = self.locate(&completion) else {
                inbox.fault = Some(Fault::Nonsense(
                    "a completion's strides are outside its buffer",
                ));
                break;
            };
            let len = (completion.frame.len & 0xffff).wrapping_sub(inbox.trim);
            if let Some(failure) = completion.failure {
                inbox.fail(failure);
            } else if !self.is_frame(&completion) {
            } else if len > strides << self.slab.striding.log_stride_size {
                inbox.error("its length is impossible");
            } else if len > self.room {
                inbox.oversize();
            } else {
                // SAFETY: the row is free, and the frame lies in the slab and fits.
                unsafe {
                    if !self.copy_out(
                        burst,
                        rows,
                        data,
                        Arrival {
                            len,
                            ..completion.frame
                        },
                    ) {
                        inbox.counters.no_buffer.add(1);
                        break;
                    }
                    if let Some(extras) = completion.extras {
                        self.buffers.annotate(burst, rows, extras);
                    }
                }
                (rows, bytes) = (rows + 1, bytes + u64::from(len));
            }
            inbox.reader.pass();
            self.use_strides(strides);
        }
        inbox.finish(rows, bytes);
        if self.finished != finished {
            // SAFETY: the ring is alive, and its descriptors never change.
            unsafe {
                self.memory
                    .publish(self.finished.wrapping_add(self.memory.count))
            };
        }
        rows
    }

    #[inline(always)]
    fn use_strides(&mut self, strides: u32) {
        self.used += strides;
        if self.used == 1 << self.slab.striding.log_strides {
            (self.used, self.finished) = (0, self.finished.wrapping_add(1));
        }
    }

    #[inline(always)]
    fn buffer(&self, descriptor: u32) -> *mut u8 {
        let slot = descriptor & (self.memory.count - 1);
        self.slab
            .start
            .wrapping_add(slot as usize * self.slab.striding.buffer_size() as usize)
    }

    /// A completion's first stride and how many it takes, if they are in the current buffer.
    #[inline(always)]
    fn locate(&self, completion: &Completion) -> Option<(*const u8, u32)> {
        let Striding {
            log_strides,
            log_stride_size,
        } = self.slab.striding;
        let strides = completion.frame.len >> 16 & 0x3fff;
        let told = completion
            .stride
            .filter(|_| completion.failure.is_none() && self.is_frame(completion));
        let first = told.map_or(self.used, u32::from);
        let data = self
            .buffer(self.finished)
            .wrapping_add((first as usize) << log_stride_size);
        (strides > 0 && first.max(self.used) + strides <= 1 << log_strides)
            .then_some((data.cast_const(), strides))
    }

    /// Returns false if the pool is short.
    ///
    /// # Safety
    /// The row is free, the frame is readable, and its length is at most `room`.
    #[inline(always)]
    unsafe fn copy_out(
        &mut self,
        burst: B::Burst,
        row: usize,
        data: *const u8,
        frame: Arrival<u32>,
    ) -> bool {
        let needed = 1 + self.shape.tails_for(frame.len);
        if self.stashed < needed && !self.restock(needed - self.stashed) {
            return false;
        }
        self.stashed -= needed;
        let (&head, tails) = self.stash[self.stashed..][..needed]
            .split_first()
            .expect("one at least");
        let mut copied = frame.len.min(self.shape.data_room);
        // SAFETY: the buffers are ours and leave the stash, and no copy passes a buffer's end.
        unsafe {
            copy_frame(data, self.buffers.locate(head).0, copied as usize);
            self.buffers.deliver(burst, row, head, frame);
            if !tails.is_empty() {
                for &tail in tails {
                    let len = (frame.len - copied).min(self.shape.tail_room());
                    let to = self
                        .buffers
                        .locate(tail)
                        .0
                        .sub(self.shape.headroom as usize);
                    to.copy_from_nonoverlapping(data.add(copied as usize), len as usize);
                    copied += len;
                }
                self.buffers.chain(burst, row, tails);
            }
        }
        true
    }

    fn restock(&mut self, least: usize) -> bool {
        let to = self.stash[self.stashed..][..STASH].as_mut_ptr();
        // SAFETY: there is room for `STASH`, which is no less than `least`.
        let taken = [STASH, least]
            .into_iter()
            .find(|&count| unsafe { self.buffers.take(to, count) });
        self.stashed += taken.unwrap_or(0);
        self.lacking = if taken.is_some() { 0 } else { least };
        taken.is_some()
    }
}

impl<B: RxBuffers> Posted for Strides<B> {
    fn fill(&mut self) -> bool {
        true
    }

    fn is_starved(&mut self) -> bool {
        self.lacking > 0 && !self.restock(self.lacking)
    }

    unsafe fn restart(&mut self, memory: RqMemory) {
        self.lacking = 0;
        (self.memory, self.finished, self.used) = (memory, 0, 0);
        // SAFETY: the caller's promise. A descriptor is an unused header and one segment.
        unsafe {
            for slot in 0..memory.count {
                let segment = DataSegment::new(
                    self.buffer(slot),
                    self.slab.striding.buffer_size(),
                    self.slab.key,
                );
                let descriptor = memory
                    .descriptors
                    .add((slot * memory.size) as usize)
                    .cast::<DataSegment>();
                descriptor.write_bytes(0, 1);
                descriptor.add(1).write(segment);
            }
            memory.publish(memory.count);
        }
    }

    unsafe fn release(&mut self) {
        let stashed = std::mem::take(&mut self.stashed);
        if stashed > 0 {
            // SAFETY: they were ours.
            unsafe { self.buffers.give(&self.stash[..stashed]) };
        }
    }

    #[inline(always)]
    fn is_frame(&self, completion: &Completion) -> bool {
        completion.frame.len & FILLER == 0
    }
}

impl<B: RxBuffers> Drop for Strides<B> {
    fn drop(&mut self) {
        // SAFETY: the card never has the stash.
        unsafe { self.release() };
    }
}
