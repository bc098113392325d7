//! Receives into a burst's arrays, touching no buffer's header.

use std::sync::Arc;

use pollux_ethdev::driver::{RxCounters, RxDriver};
use pollux_ethdev::{Result, RxConfig};
use pollux_mempool::driver::{Buffer, Columns, PoolInner, status};
use pollux_mempool::{Burst, Pool};

use super::region::PoolRegion;
use crate::datapath::{
    BufferPtr, Extras, KeepAlive, Lanes, PoolShape, Rows, RxBuffers, RxMeta, Uniform, words,
};
use crate::device::QueueSetup;
use crate::queue::Rx;

/// Makes a receive queue on a pool.
pub(crate) fn rx_queue(
    setup: QueueSetup<RxCounters>,
    pool: &Pool,
    config: &RxConfig,
) -> Result<Box<dyn RxDriver>> {
    let region = PoolRegion::of(&setup.device, pool.inner())?;
    let uniform = Uniform {
        offset: pool.inner().data_offset() as u32,
        lkey: region.lkey,
    };
    let buffers = PoolBuffers {
        pool: pool.clone(),
        region,
        uniform,
    };
    Ok(Box::new(Rx::new(setup, buffers, config)?))
}

struct PoolBuffers {
    pool: Pool,
    region: Arc<PoolRegion>,
    uniform: Uniform,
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
        PoolShape {
            headroom: self.pool.headroom() as u32,
            data_room: self.pool.data_room() as u32,
            count: self.pool.capacity(),
            uniform: Some(self.uniform),
            counts_fcs: true,
            counts_frames: true,
        }
    }

    fn keep_alive(&self) -> KeepAlive {
        self.region.clone()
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
    unsafe fn annotate(&self, columns: *mut Columns, row: usize, extras: Extras) {
        // SAFETY: the row is in the arrays.
        unsafe {
            if let Some(mark) = extras.mark {
                *cell!(columns, marks, row) = mark;
                *cell!(columns, status, row) |= status::MARK;
            }
            if extras.metadata != 0 {
                *cell!(columns, metadata, row) = extras.metadata;
                *cell!(columns, status, row) |= status::METADATA;
            }
            if let Some(timestamp) = extras.timestamp {
                *cell!(columns, timestamps, row) = timestamp;
                *cell!(columns, status, row) |= status::TIMESTAMP;
            }
        }
    }

    unsafe fn chain(&self, columns: *mut Columns, row: usize, tails: &[BufferPtr]) {
        // SAFETY: the row was just delivered, and the tails came from the same pool.
        unsafe { (*columns).chain(row, Buffer::slice_from_raw(tails)) }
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
