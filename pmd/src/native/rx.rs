//! Receives into a burst's arrays, touching no buffer's header.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use pollux_ethdev::driver::{RxCounters, RxDriver};
use pollux_ethdev::{Error, Result, RxConfig};
use pollux_mempool::driver::{Buffer, Columns, PoolInner, status};
use pollux_mempool::{Burst, Pool};

use super::region::PoolRegion;
use crate::datapath::{
    BufferPtr, Extras, KeepAlive, Lanes, PoolShape, Rows, RxBuffers, RxMeta, Split, Uniform, words,
};
use crate::device::QueueSetup;
use crate::queue::Rx;

/// Makes a receive queue on a pool.
pub(crate) fn rx_queue(
    setup: QueueSetup<RxCounters>,
    pool: &Pool,
    split: &[(&Pool, usize)],
    config: &RxConfig,
) -> Result<Box<dyn RxDriver>> {
    let region = PoolRegion::of(&setup.device, pool.inner())?;
    let uniform = Uniform {
        offset: pool.inner().data_offset() as u32,
        lkey: region.lkey,
    };
    let whole = split
        .last()
        .map(|&(last, _)| (last, last.headroom() + last.data_room()));
    let rest = split.iter().copied().skip(1).chain(whole);
    let shape = PoolShape {
        headroom: pool.headroom() as u32,
        data_room: split.first().map_or(pool.data_room(), |it| it.1) as u32,
        count: pool.capacity(),
        uniform: Some(uniform),
        counts_fcs: true,
        counts_frames: true,
        split: Split::new(rest.clone().map(|it| it.1 as u16)),
    };
    let part =
        |(pool, _): (&Pool, _)| Ok((PoolRegion::of(&setup.device, pool.inner())?, pool.clone()));
    let buffers = PoolBuffers {
        pool: pool.clone(),
        region,
        uniform,
        shape,
        parts: rest.map(part).collect::<Result<_>>()?,
    };
    Ok(Box::new(Rx::new(setup, buffers, config)?))
}

pub(crate) fn join_rx_queue(
    mut setup: QueueSetup<RxCounters>,
    queue: &mut dyn RxDriver,
    member: u8,
) -> Result<()> {
    setup.label = member.into();
    let queue = (queue as &mut dyn Any).downcast_mut::<Rx<PoolBuffers>>();
    queue
        .ok_or_else(|| Error::invalid("the queue is another driver's"))?
        .join(&setup)
}

struct PoolBuffers {
    pool: Pool,
    region: Arc<PoolRegion>,
    uniform: Uniform,
    shape: PoolShape,
    /// Those of a split, after the first.
    parts: Vec<(Arc<PoolRegion>, Pool)>,
}

/// The address of one cell. Rows are bounded by the burst's capacity, not checked again.
macro_rules! cell {
    ($columns:expr, $column:ident, $row:expr) => {
        (*$columns).$column.as_mut_ptr().add($row)
    };
}

// SAFETY: the pool gives each buffer once, and the region holds its memory.
unsafe impl RxBuffers for PoolBuffers {
    type Burst = *mut Columns;
    type Stamp = u32;

    fn shape(&self) -> PoolShape {
        self.shape
    }

    fn keep_alive(&self) -> KeepAlive {
        let parts = Vec::from_iter(self.parts.iter().map(|it| it.0.clone()));
        Arc::new((self.region.clone(), parts))
    }

    #[inline(always)]
    fn take(&mut self, into: &mut [BufferPtr]) -> bool {
        // SAFETY: a `Buffer` is a pointer.
        unsafe { self.region.pool.take(into.as_mut_ptr().cast(), into.len()) }
    }

    unsafe fn give(&mut self, buffers: &[BufferPtr]) {
        // SAFETY: they are of this pool, and nobody else has them.
        unsafe { PoolInner::give(self.region.pool.as_ptr(), Buffer::slice_from_raw(buffers)) }
    }

    #[inline(always)]
    unsafe fn locate(&mut self, buffer: BufferPtr) -> (*mut u8, u32) {
        (
            buffer.wrapping_add(self.uniform.offset as usize),
            self.uniform.lkey,
        )
    }

    fn take_part(&mut self, part: usize) -> Option<BufferPtr> {
        let mut buffer: BufferPtr = std::ptr::null_mut();
        // SAFETY: a `Buffer` is a pointer.
        unsafe { self.parts[part].0.pool.take((&raw mut buffer).cast(), 1) }.then_some(buffer)
    }

    unsafe fn give_part(&mut self, part: usize, buffer: BufferPtr) {
        // SAFETY: it is of that part's pool, and nobody else has it.
        unsafe {
            PoolInner::give(
                self.parts[part].0.pool.as_ptr(),
                Buffer::slice_from_raw(&[buffer]),
            )
        }
    }

    unsafe fn locate_tail(&mut self, part: usize, buffer: BufferPtr) -> (*mut u8, u32) {
        let lkey = self
            .parts
            .get(part)
            .map_or(self.uniform.lkey, |it| it.0.lkey);
        (buffer.wrapping_add(Buffer::HEADER_SIZE), lkey)
    }

    #[inline(always)]
    unsafe fn deliver(
        &self,
        columns: *mut Columns,
        row: usize,
        buffer: BufferPtr,
        frame: RxMeta<u32>,
    ) {
        // SAFETY: the row is in the arrays, and is free.
        unsafe {
            *cell!(columns, buffers, row) = Buffer::from_raw(buffer);
            *cell!(columns, heads, row) = self.uniform.offset;
            *cell!(columns, lengths, row) = frame.len;
            *cell!(columns, status, row) = frame.status;
            *cell!(columns, hashes, row) = frame.hash;
        }
    }

    #[inline(always)]
    fn stamp(&self, _: Option<u32>) -> u32 {
        self.uniform.offset
    }

    #[inline(always)]
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        head: u32,
        columns: *mut Columns,
        row: usize,
        buffers: &[BufferPtr],
        frames: RxMeta<V>,
        _: usize,
    ) {
        // SAFETY: the rows are free, and the arrays have a vector to spare past the last.
        unsafe {
            cell!(columns, buffers, row)
                .copy_from_nonoverlapping(buffers[..V::WORDS].as_ptr().cast(), V::WORDS);
            let to = |cell: *mut u32| words::<16>(cell.cast());
            V::splat(head).store(to(cell!(columns, heads, row)));
            frames.len.store(to(cell!(columns, lengths, row)));
            frames.status.store(to(cell!(columns, status, row)));
            frames.hash.store(to(cell!(columns, hashes, row)));
        }
    }

    #[inline(always)]
    unsafe fn annotate(&self, columns: *mut Columns, rows: Range<usize>, extras: Extras) {
        // SAFETY: the rows are in the arrays, which nothing else borrows.
        unsafe {
            let (columns, mut bits) = (&mut *columns, 0);
            if let Some(mark) = extras.mark {
                columns.marks.get_unchecked_mut(rows.clone()).fill(mark);
                bits |= status::MARK;
            }
            if extras.metadata != 0 {
                (columns.metadata.get_unchecked_mut(rows.clone())).fill(extras.metadata);
                bits |= status::METADATA;
            }
            if let Some(timestamp) = extras.timestamp {
                (columns.timestamps.get_unchecked_mut(rows.clone())).fill(timestamp);
                bits |= status::TIMESTAMP;
            }
            (columns.status.get_unchecked_mut(rows).iter_mut()).for_each(|it| *it |= bits);
        }
    }

    #[inline(always)]
    unsafe fn mark_merged(
        &self,
        columns: *mut Columns,
        row: usize,
        segments: u8,
    ) -> (*mut [u8], u32) {
        // SAFETY: the row is in the arrays, and its frame starts at the end of the headroom.
        unsafe {
            let (mark, len) = (cell!(columns, marks, row), *cell!(columns, lengths, row));
            *mark = *mark & 0xff_ffff | u32::from(segments) << 24;
            *cell!(columns, status, row) |= status::MERGED;
            let data = (*cell!(columns, buffers, row)).at(self.uniform.offset as usize);
            (
                std::ptr::slice_from_raw_parts_mut(data, len.min(self.shape.data_room) as usize),
                len,
            )
        }
    }

    unsafe fn label(&self, columns: *mut Columns, row: usize, member: u16) {
        // SAFETY: the row is in the arrays.
        unsafe {
            let mark = cell!(columns, marks, row);
            *mark = *mark & 0xff_ffff | u32::from(member) << 24;
            *cell!(columns, status, row) |= status::SHARED;
        }
    }

    unsafe fn chain(&self, columns: *mut Columns, row: usize, tails: &[BufferPtr]) {
        let (first, room) = (self.shape.data_room, |tail| self.shape.room_of_tail(tail));
        // SAFETY: the row was just delivered, and the tails are as the shape says.
        unsafe { (*columns).chain(row, first, Buffer::slice_from_raw(tails), room) }
    }
}

impl RxDriver for Rx<PoolBuffers> {
    fn receive(&mut self, burst: &mut Burst) -> usize {
        // SAFETY: the rows past the count are free, and those filled are counted and of this pool.
        unsafe {
            let columns = burst.columns();
            let free = columns.count..columns.capacity;
            let received = self.burst(Rows::new(columns, free));
            // An empty poll of another pool's queue must not make strangers of the burst's packets.
            if received > 0 {
                columns.admit(self.buffers().pool.inner().as_ptr());
                columns.count += received;
            }
            received
        }
    }
}
