//! Sends from a burst's arrays. Packets of one pool with no offloads need no header read.

use std::ptr::NonNull;
use std::sync::Arc;

use pollux_ethdev::driver::{TxCounters, TxDriver};
use pollux_ethdev::{QueueInfo, Result, TxConfig};
use pollux_mempool::driver::{Buffer, Columns, PoolInner, PoolRef, head};
use pollux_mempool::{Burst, TxFlags, TxOffload};

use super::region::PoolRegion;
use crate::buffers::{Handle, Likeness, Outgoing, Segment, Spans, TxBuffers};
use crate::device::{Device, QueueSetup};
use crate::report::Reporter;
use crate::simd::Lanes;
use crate::tx::Tx;

/// Makes a transmit queue, which registers pools as their packets come.
pub(crate) fn tx_queue(
    setup: QueueSetup<TxCounters>,
    config: &TxConfig,
) -> Result<Box<dyn TxDriver>> {
    let device = setup.device.clone();
    let reporter = Reporter::new(&device.info.name);
    Ok(Box::new(Tx::new(
        setup,
        Packets {
            current: None,
            regions: Vec::new(),
            device,
            reporter,
        },
        config,
    )?))
}

struct Packets {
    /// The pool of plain packets, and its key. It is one of `regions`.
    current: Option<(NonNull<PoolInner>, u32)>,
    regions: Vec<Arc<PoolRegion>>,
    device: Arc<Device>,
    reporter: Reporter,
}

// SAFETY: a pool may be used from any thread.
unsafe impl Send for Packets {}

impl Packets {
    /// # Safety
    /// The caller owns a buffer of this pool.
    #[inline(never)]
    unsafe fn key_of(&mut self, home: NonNull<PoolInner>) -> Option<u32> {
        if let Some(known) = self
            .regions
            .iter()
            .find(|region| region.pool.as_ptr() == home)
        {
            return Some(known.key);
        }
        let current = self.current.map(|(home, _)| home);
        self.regions
            .retain(|region| Some(region.pool.as_ptr()) == current || !region.pool.is_finished());
        // SAFETY: the caller's promise.
        let region = PoolRegion::of(&self.device, &unsafe { PoolRef::new(home) });
        let region = region.map_err(|error| self.reporter.warn(error)).ok()?;
        self.regions.push(region);
        self.regions.last().map(|region| region.key)
    }
}

/// The address of one cell of a row that holds a packet.
macro_rules! cell {
    ($columns:expr, $column:ident, $row:expr) => {
        (*$columns).$column.as_ptr().add($row)
    };
}

#[inline(always)]
fn segment(it: pollux_mempool::driver::Segment) -> Segment {
    Segment {
        buffer: it.buffer.at(0),
        data: it.data,
        len: it.len,
    }
}

// SAFETY: a region covers its whole pool, and is kept until no buffer of the pool is left.
unsafe impl TxBuffers for Packets {
    type Burst = *const Columns;
    /// A burst knows whether all its packets are alike.
    type Pattern = ();
    type Request = TxOffload;

    #[inline(always)]
    unsafe fn handles(burst: Self::Burst) -> *const Handle {
        // SAFETY: the caller's promise; a `Buffer` is a pointer.
        unsafe { cell!(burst, buffers, 0).cast() }
    }

    #[inline(always)]
    unsafe fn likeness(&mut self, burst: Self::Burst, _: usize) -> Option<Likeness<()>> {
        // SAFETY: the burst is alive. `send` marks it shared unless every row is plain.
        let home = unsafe { (*burst).pool.filter(|_| !(*burst).shared) }?;
        let (key, new_pool) = match self.current {
            Some((current, key)) if current == home => (key, false),
            _ => {
                // SAFETY: a row that is not odd holds that pool.
                let key = unsafe { self.key_of(home) }?;
                self.current = Some((home, key));
                (key, true)
            }
        };
        Some(Likeness {
            key,
            flags: TxFlags::empty(),
            new_pool,
            pattern: (),
        })
    }

    #[inline(always)]
    unsafe fn plain((): &(), burst: Self::Burst, row: usize) -> Option<Segment> {
        // SAFETY: the caller's promise.
        Some(segment(unsafe { (*burst).segment(row) }))
    }

    #[inline(always)]
    unsafe fn plain_lanes<V: Lanes>((): &(), burst: Self::Burst, row: usize) -> Spans<V> {
        // SAFETY: the caller's promise.
        unsafe {
            let data = V::spread64(cell!(burst, buffers, row).cast())
                .add64(V::spread32(cell!(burst, heads, row)));
            Spans {
                data,
                len: V::spread32(cell!(burst, lengths, row)),
                unlike: V::splat(0),
            }
        }
    }

    #[inline(always)]
    unsafe fn recycle(&mut self, buffers: &[Handle]) {
        if let Some((home, _)) = self.current {
            // SAFETY: the caller's promise.
            unsafe { PoolInner::give(home, Buffer::slice_from_raw(buffers)) }
        }
    }

    #[inline(always)]
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, TxOffload) {
        // SAFETY: the row holds a packet.
        unsafe {
            let (first, chained) = (segment((*burst).segment(row)), (*burst).is_chained(row));
            (Outgoing { first, chained }, (*burst).tx_offload(row))
        }
    }

    #[inline(always)]
    fn offload(&self, request: &TxOffload) -> TxOffload {
        *request
    }

    #[inline(always)]
    unsafe fn next(buffer: Handle) -> Option<Segment> {
        // SAFETY: the buffer is a segment of a chain that the queue owns.
        unsafe { Buffer::from_raw(buffer).next_segment() }.map(segment)
    }

    #[inline(always)]
    unsafe fn key(&mut self, segment: Segment) -> Option<u32> {
        // SAFETY: the caller's promise.
        unsafe {
            let home = Buffer::from_raw(segment.buffer).pool_of_bytes();
            match self.regions.first() {
                Some(first) if first.pool.as_ptr() == home => Some(first.key),
                _ => self.key_of(home),
            }
        }
    }

    unsafe fn free(&mut self, buffers: &[Handle]) {
        // SAFETY: the queue owns a reference to each, and forgets them.
        unsafe { Buffer::free_segments(Buffer::slice_from_raw(buffers)) }
    }
}

impl TxDriver for Tx<Packets> {
    fn send(&mut self, burst: &mut Burst) -> usize {
        // SAFETY: the rows hold packets, and those taken are forgotten.
        unsafe {
            let columns = burst.columns();
            // The burst owns nothing meanwhile, so that a panic can only leak.
            let count = std::mem::take(&mut columns.count);
            let (heads, shared) = (columns.heads[..count].iter(), columns.shared);
            columns.shared |= heads.fold(0, |all, head| all | head) > head::OFFSET;
            let taken = Tx::send(self, columns, count);
            columns.shared = shared;
            columns.count = count;
            columns.forget_front(taken);
            taken
        }
    }

    fn stop(&mut self) -> Result<()> {
        Tx::stop(self)
    }

    fn start(&mut self) -> Result<()> {
        Tx::start(self)
    }

    fn info(&self) -> QueueInfo {
        Tx::info(self)
    }

    fn reclaim(&mut self) -> usize {
        Tx::reclaim(self)
    }

    fn in_flight(&self) -> usize {
        Tx::in_flight(self)
    }
}
