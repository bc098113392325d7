//! Sends from a burst's arrays. Only an odd packet has its header read.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use pollux_ethdev::driver::{TxCounters, TxDriver};
use pollux_ethdev::{Departure, Result, TxConfig};
use pollux_mempool::driver::{Buffer, Columns, PoolInner, PoolRef, head};
use pollux_mempool::{Burst, TxFlags, TxOffload};

use super::region::PoolRegion;
use crate::datapath::{
    BufferPtr, Lanes, Origin, Outgoing, Reporter, Rows, Segment, Spans, TxBuffers,
};
use crate::device::{Device, QueueSetup};
use crate::queue::Tx;

const TCP: u32 = (TxFlags::TCP_CHECKSUM.bits() as u32) << head::CHECKSUM_SHIFT;
const UDP: u32 = (TxFlags::UDP_CHECKSUM.bits() as u32) << head::CHECKSUM_SHIFT;
const _: () = assert!(UDP == TCP << 1);
/// The bits of a head that tell packets apart, once TCP's stands for UDP's too.
const DISTINCT: u32 = (head::ODD | head::CHECKSUMS) & !UDP;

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

/// When narrowed, which of the `DISTINCT` bits of a head matter, and their values.
type Pattern = (u32, u32);
const ANY: Pattern = (0, 0);

/// Parts a packet's tag from the rest of what it asks for.
#[inline(always)]
fn outgoing(first: Segment, chained: bool, mut asked: TxOffload) -> (Outgoing, TxOffload) {
    let vlan_tci = std::mem::take(&mut asked.vlan_tci);
    (
        Outgoing {
            first,
            chained,
            vlan_tci,
        },
        asked,
    )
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
    /// Makes the burst's pool the current one, if one of these rows shows that it is alive.
    ///
    /// # Safety
    /// The rows hold packets, and there is one at least.
    #[cold]
    #[inline(never)]
    unsafe fn adopt(&mut self, columns: &Columns, first: usize, end: usize) -> Option<()> {
        let pool = columns.pool?;
        // SAFETY: a row that is single, or not odd, has a buffer of that pool.
        unsafe {
            if columns.request_of_single(first).is_none() {
                columns.heads[first..end]
                    .iter()
                    .find(|&head| head & head::ODD == 0)?;
            }
            self.current = Some((pool, self.key_of(pool)?));
        }
        Some(())
    }

    /// # Safety
    /// The caller owns a buffer of this pool.
    #[inline(never)]
    unsafe fn key_of(&mut self, pool: NonNull<PoolInner>) -> Option<u32> {
        if let Some(known) = self
            .regions
            .iter()
            .find(|region| region.pool.as_ptr() == pool)
        {
            return Some(known.lkey);
        }
        let current = self.current.map(|(pool, _)| pool);
        self.regions
            .retain(|region| Some(region.pool.as_ptr()) == current || !region.pool.is_finished());
        // SAFETY: the caller's buffer keeps the pool alive.
        let region = PoolRegion::of(&self.device, &unsafe { PoolRef::new(pool) });
        let region = region.map_err(|error| self.reporter.warn(error)).ok()?;
        self.regions.push(region);
        self.regions.last().map(|region| region.lkey)
    }
}

/// The address of one cell of a row that holds a packet.
macro_rules! cell {
    ($columns:expr, $column:ident, $row:expr) => {
        (*$columns).$column.as_ptr().add($row)
    };
}

#[inline(always)]
fn distinct(head: u32) -> u32 {
    (head | head >> 1 & TCP) & DISTINCT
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
    type Pattern = Pattern;
    type Request = TxOffload;

    #[inline(always)]
    unsafe fn buffers(burst: Self::Burst) -> *const BufferPtr {
        // SAFETY: the burst is alive, and a `Buffer` is a pointer.
        unsafe { cell!(burst, buffers, 0).cast() }
    }

    #[inline(always)]
    unsafe fn origin(&mut self, burst: Self::Burst, rows: Range<usize>) -> Option<Origin<Pattern>> {
        // SAFETY: the burst is alive.
        let columns = unsafe { &*burst };
        let pool = columns.pool?;
        if self.current.is_none_or(|(current, _)| current != pool) {
            // SAFETY: the rows hold packets.
            unsafe { self.adopt(columns, rows.start, rows.end) }?;
        }
        Some(Origin {
            pool: pool.as_ptr().cast(),
            lkey: self.current?.1,
            recyclable: !columns.shared,
            pattern: ANY,
        })
    }

    #[inline(always)]
    unsafe fn alike(&(mask, bits): &Pattern, burst: Self::Burst, row: usize) -> Option<Segment> {
        // SAFETY: the row holds a packet.
        let (buffer, head, len) = unsafe {
            (
                *cell!(burst, buffers, row),
                *cell!(burst, heads, row),
                *cell!(burst, lengths, row),
            )
        };
        let (data, buffer) = (buffer.at((head & head::OFFSET) as usize), buffer.at(0));
        (distinct(head) & mask == bits).then_some(Segment { buffer, data, len })
    }

    #[inline(always)]
    unsafe fn asked(_: &Pattern, burst: Self::Burst, row: usize) -> u64 {
        // SAFETY: the row holds a packet.
        let head = unsafe { *cell!(burst, heads, row) };
        (distinct(head) & !head::ODD).into()
    }

    #[inline(always)]
    fn checksums(asked: u64) -> Option<TxFlags> {
        Some(TxFlags::from_bits_retain(
            (asked >> head::CHECKSUM_SHIFT) as u16,
        ))
    }

    #[inline(always)]
    fn narrow(_: &Pattern, asked: u64) -> Pattern {
        (DISTINCT, asked as u32)
    }

    #[inline(always)]
    fn widen(_: &Pattern) -> Pattern {
        (head::ODD, 0)
    }

    #[inline(always)]
    unsafe fn alike_lanes<V: Lanes>(
        &(mask, bits): &Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Spans<V> {
        // SAFETY: the rows hold packets, and a `Buffer` is a pointer.
        let (buffers, heads, len) = unsafe {
            (
                V::spread64(slice::from_raw_parts(
                    cell!(burst, buffers, row).cast(),
                    V::LANES,
                )),
                V::spread32(slice::from_raw_parts(cell!(burst, heads, row), V::LANES)),
                V::spread32(slice::from_raw_parts(cell!(burst, lengths, row), V::LANES)),
            )
        };
        Spans {
            data: buffers.add64(heads.mask(head::OFFSET)),
            len,
            unlike: (heads | heads.shr(1).mask(TCP)).mask(mask) ^ V::repeat(bits.into()),
        }
    }

    #[inline(always)]
    unsafe fn recycle(&mut self, pool: *mut u8, buffers: &[BufferPtr]) {
        // SAFETY: they are of this pool, which they keep alive, and have no other owner.
        unsafe {
            PoolInner::give(
                NonNull::new_unchecked(pool.cast()),
                Buffer::slice_from_raw(buffers),
            )
        }
    }

    #[inline(always)]
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, TxOffload) {
        // SAFETY: the row holds a packet.
        unsafe {
            let first = segment((*burst).segment(row));
            outgoing(first, (*burst).is_chained(row), (*burst).tx_offload(row))
        }
    }

    #[inline(always)]
    unsafe fn repeats(
        &self,
        request: &TxOffload,
        _: &Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Option<Outgoing> {
        // SAFETY: the row holds a packet, which its columns locate if it is single.
        let (asked, first) = unsafe {
            (
                (*burst).request_of_single(row)?,
                Self::alike(&ANY, burst, row)?,
            )
        };
        let (packet, asked) = outgoing(first, false, asked);
        (asked == *request).then_some(packet)
    }

    #[inline(always)]
    fn loosen(_: &Pattern) -> Pattern {
        ANY
    }

    #[inline(always)]
    unsafe fn metadata(&self, request: &TxOffload, burst: Self::Burst, row: usize) -> Option<u32> {
        // SAFETY: the row holds a packet.
        let own = unsafe { (*burst).request_of_single(row) }?;
        (own.flags == request.flags).then_some(own.metadata)
    }

    #[inline(always)]
    fn offload(&self, request: &TxOffload) -> TxOffload {
        *request
    }

    #[inline(always)]
    unsafe fn next(buffer: BufferPtr) -> Option<Segment> {
        // SAFETY: the buffer is a segment of a chain that the queue owns.
        unsafe { Buffer::from_raw(buffer).next_segment() }.map(segment)
    }

    #[inline(always)]
    unsafe fn lkey(&mut self, segment: Segment) -> Option<u32> {
        // SAFETY: the queue owns the segment, which keeps its bytes' pool alive.
        unsafe {
            let pool = Buffer::from_raw(segment.buffer).pool_of_bytes();
            match self.regions.first() {
                Some(first) if first.pool.as_ptr() == pool => Some(first.lkey),
                _ => self.key_of(pool),
            }
        }
    }

    unsafe fn free(&mut self, buffers: &[BufferPtr]) {
        // SAFETY: the queue owns a reference to each, and forgets them.
        unsafe { Buffer::free_segments(Buffer::slice_from_raw(buffers)) }
    }
}

impl TxDriver for Tx<Packets> {
    fn send_now(&mut self, frame: &[u8]) -> Result<u64> {
        Tx::send_now(self, frame)
    }

    fn posted(&self) -> u64 {
        Tx::posted(self)
    }

    fn departure(&self, number: u64) -> Departure {
        Tx::departure(self, number)
    }

    fn send(&mut self, burst: &mut Burst) -> usize {
        take_front(
            burst,
            #[inline(always)]
            |rows| self.burst(rows),
        )
    }

    fn send_at(&mut self, time: u64, burst: &mut Burst) -> Result<usize> {
        let mut outcome = Ok(0);
        take_front(burst, |rows| {
            outcome = self.burst_at(time, rows);
            *outcome.as_ref().unwrap_or(&0)
        });
        outcome
    }
}

/// Gives a burst's rows to a queue's `send`, which says how many it has taken.
#[inline(always)]
fn take_front(burst: &mut Burst, send: impl FnOnce(Rows<*const Columns>) -> usize) -> usize {
    // SAFETY: the rows hold packets, and those taken are forgotten.
    unsafe {
        let columns = burst.columns();
        // The burst owns nothing meanwhile, so that a panic can only leak.
        let count = std::mem::take(&mut columns.count);
        let taken = send(Rows::new(columns, 0..count));
        columns.count = count;
        columns.forget_front(taken);
        taken
    }
}
