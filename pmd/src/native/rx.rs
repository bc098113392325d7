//! Receives into a burst's arrays, touching no buffer's header.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use pollux_ethdev::driver::{RxCounters, RxDriver};
use pollux_ethdev::{QueueInfo, Result, RxConfig};
use pollux_mempool::driver::{Buffer, Columns, PoolInner, status};
use pollux_mempool::{Burst, Pool};

use super::region::PoolRegion;
use crate::buffers::{Arrival, Extras, Handle, KeepAlive, RxBuffers, Shape, Uniform};
use crate::device::QueueSetup;
use crate::rx::Rx;
use crate::simd::Lanes;

/// Makes a receive queue on a pool.
pub(crate) fn rx_queue(
    setup: QueueSetup<RxCounters>,
    pool: &Pool,
    config: &RxConfig,
) -> Result<Box<dyn RxDriver>> {
    let region = PoolRegion::of(&setup.device, pool.inner())?;
    let uniform = Uniform {
        offset: pool.inner().data_offset() as u32,
        key: region.key,
    };
    let buffers = PoolBuffers {
        pool: pool.clone(),
        region,
        uniform,
    };
    Ok(Box::new(Queue {
        rx: Rx::new(setup, buffers, config)?,
        pool: pool.clone(),
    }))
}

struct PoolBuffers {
    pool: Pool,
    region: Arc<PoolRegion>,
    uniform: Uniform,
}

/// The free rows of a burst.
#[derive(Clone, Copy)]
struct Rows {
    columns: *mut Columns,
    first: usize,
}

/// The address of one cell. Rows are bounded by the burst's capacity, not checked again.
macro_rules! cell {
    ($rows:expr, $column:ident, $row:expr) => {
        (*$rows.columns)
            .$column
            .as_mut_ptr()
            .add($rows.first + $row)
    };
}

// SAFETY: the pool gives each buffer once, and the region holds its memory.
unsafe impl RxBuffers for PoolBuffers {
    type Burst = Rows;

    fn shape(&self) -> Shape {
        Shape {
            headroom: self.pool.headroom() as u32,
            data_room: self.pool.data_room() as u32,
            count: self.pool.capacity(),
            uniform: Some(self.uniform),
            counts_fcs: true,
        }
    }

    fn keep_alive(&self) -> KeepAlive {
        self.region.clone()
    }

    #[inline(always)]
    unsafe fn take(&mut self, into: *mut Handle, count: usize) -> bool {
        // SAFETY: the caller's promise; a `Buffer` is a pointer.
        unsafe { self.region.pool.take(into.cast(), count) }
    }

    unsafe fn give(&mut self, buffers: &[Handle]) {
        // SAFETY: the caller's promise.
        unsafe { PoolInner::give(self.region.pool.as_ptr(), Buffer::slice_from_raw(buffers)) }
    }

    #[inline(always)]
    unsafe fn locate(&mut self, buffer: Handle) -> (*mut u8, u32) {
        (
            buffer.wrapping_add(self.uniform.offset as usize),
            self.uniform.key,
        )
    }

    #[inline(always)]
    unsafe fn deliver(&self, rows: Rows, row: usize, buffer: Handle, frame: Arrival<u32>) {
        // SAFETY: the caller's promise.
        unsafe {
            *cell!(rows, buffers, row) = Buffer::from_raw(buffer);
            *cell!(rows, heads, row) = self.uniform.offset;
            *cell!(rows, lengths, row) = frame.len;
            *cell!(rows, status, row) = frame.status;
            *cell!(rows, hashes, row) = frame.hash;
        }
    }

    #[inline(always)]
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        rows: Rows,
        row: usize,
        buffers: *const Handle,
        frames: Arrival<V>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            cell!(rows, buffers, row).copy_from_nonoverlapping(buffers.cast(), V::WORDS);
            V::splat(self.uniform.offset).store(cell!(rows, heads, row).cast());
            frames.len.store(cell!(rows, lengths, row).cast());
            frames.status.store(cell!(rows, status, row).cast());
            frames.hash.store(cell!(rows, hashes, row).cast());
        }
    }

    #[inline(always)]
    unsafe fn annotate(&self, rows: Rows, row: usize, extras: Extras) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(mark) = extras.mark {
                *cell!(rows, marks, row) = mark;
                *cell!(rows, status, row) |= status::MARK;
            }
            if let Some(timestamp) = extras.timestamp {
                *cell!(rows, timestamps, row) = timestamp;
                *cell!(rows, status, row) |= status::TIMESTAMP;
            }
        }
    }

    unsafe fn chain(&self, rows: Rows, row: usize, tails: &[Handle]) {
        // SAFETY: the row was just delivered, and the tails came from the same pool.
        unsafe { (*rows.columns).chain(rows.first + row, Buffer::slice_from_raw(tails)) }
    }
}

struct Queue {
    rx: Rx<PoolBuffers>,
    pool: Pool,
}

impl RxDriver for Queue {
    fn receive(&mut self, burst: &mut Burst) -> usize {
        // SAFETY: the rows past the count are free, and those filled are counted and of this pool.
        unsafe {
            let columns = burst.columns();
            let first = columns.count;
            columns.admit(self.pool.inner().as_ptr());
            let limit = columns.capacity - first;
            let received = self.rx.receive(Rows { columns, first }, limit);
            columns.count = first + received;
            received
        }
    }

    fn stop(&mut self) -> Result<()> {
        self.rx.stop()
    }

    fn start(&mut self) -> Result<()> {
        self.rx.start()
    }

    fn info(&self) -> QueueInfo {
        self.rx.info()
    }

    fn pending(&mut self) -> usize {
        self.rx.pending()
    }

    fn arm(&mut self) -> Result<bool> {
        self.rx.arm()
    }

    fn acknowledge(&mut self) {
        self.rx.acknowledge();
    }

    fn interrupt_fd(&self) -> Option<BorrowedFd<'_>> {
        self.rx.interrupt_fd()
    }
}
