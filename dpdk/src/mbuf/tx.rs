//! Sends mbufs. Whether one can go straight back to its pool is decided as it is sent, from the
//! cache line that holds its length, so with fast free, freeing it reads nothing. Without, it may
//! have gained an owner since, and its count is read again.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use dpdk_sys::*;
use pollux_mempool::{TxFlags, TxOffload};
use pollux_pmd::datapath::{
    Handle, Lanes, Likeness, Outgoing, Reporter, Segment, Spans, TxBuffers, ZERO,
};

use super::cache;
use super::keys::Keys;
use super::requests::{Request, Requests};
use crate::memory::{GENERATION, Registry};

const ATTACHED: u64 = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
/// `refcnt` and `nb_segs` in the eight bytes from `data_off`, and both at 1.
const COUNTS: u64 = 0xffff_ffff << 16;
const BOTH_ONE: u64 = 1 << 16 | 1 << 32;

/// What the first cache line of a plain mbuf holds.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// Which flags matter, and their values.
    mask: u64,
    flags: u64,
    pool: *mut rte_mempool,
    /// The first and the last address at which their data may start and lie wholly in one region.
    first: usize,
    last: usize,
}

pub struct TxMbufs {
    /// Kept from burst to burst. Its pool is the one that `recycle` serves.
    like: Likeness<Pattern>,
    generation: u32,
    /// `MBUF_FAST_FREE`.
    fast_free: bool,
    requests: Requests,
    keys: Keys,
    reporter: Reporter,
}

// SAFETY: a mempool may be used from any thread.
unsafe impl Send for TxMbufs {}

impl TxMbufs {
    pub fn new(registry: Arc<Registry>, requests: Requests, fast_free: bool, name: &str) -> Self {
        let pattern = Pattern {
            mask: requests.heeded | ATTACHED,
            flags: 0,
            pool: null_mut(),
            first: 0,
            last: 0,
        };
        Self {
            like: Likeness {
                key: 0,
                flags: TxFlags::empty(),
                new_pool: false,
                pattern,
            },
            generation: 0,
            fast_free,
            requests,
            keys: Keys::new(registry),
            reporter: Reporter::new(name),
        }
    }

    /// Makes the pattern that of this packet, if it is one direct mbuf with one owner.
    /// Returns whether the pool changed.
    #[inline(never)]
    unsafe fn learn(&mut self, mbuf: *mut rte_mbuf) -> Option<bool> {
        let generation = GENERATION.load(Ordering::Acquire);
        // SAFETY: the caller owns the packet, so its pool is live.
        unsafe {
            let offload = self.requests.spell_out(&self.requests.read(mbuf));
            let flags = (*mbuf).ol_flags & self.like.pattern.mask;
            if counts(mbuf) != BOTH_ONE || flags & (ATTACHED | rte_flow_dynf_metadata_mask) != 0 {
                return None;
            }
            let (Segment { data, len, .. }, pool) = (segment(mbuf), (*mbuf).pool);
            let region = self.keys.region(data, len, pool)?;
            let margin = match region.ends_with_pool {
                true => 1,
                false => (*mbuf).buf_len.max(1).into(),
            };
            let last = region.end.saturating_sub(margin);
            if data.addr() > last {
                return None;
            }
            let pattern = &mut self.like.pattern;
            (pattern.flags, pattern.first, pattern.last) = (flags, region.start, last);
            let new_pool = std::mem::replace(&mut pattern.pool, pool) != pool;
            (self.like.key, self.like.flags) = (region.lkey, offload.flags);
            self.generation = generation;
            Some(new_pool)
        }
    }
}

/// # Safety
///
/// Here and below: the caller owns a reference to the mbuf.
#[inline(always)]
unsafe fn segment(mbuf: *mut rte_mbuf) -> Segment {
    // SAFETY: the caller's promise.
    unsafe {
        Segment {
            buffer: mbuf.cast(),
            data: (*mbuf).buf_addr.byte_add((*mbuf).data_off.into()).cast(),
            len: (*mbuf).data_len.into(),
        }
    }
}

#[inline(always)]
unsafe fn counts(mbuf: *mut rte_mbuf) -> u64 {
    // SAFETY: the caller's promise. Another owner may be lowering the count, which is then over 1.
    unsafe { (&raw const (*mbuf).data_off).cast::<u64>().read_volatile() & COUNTS }
}

#[cold]
fn warn_of_unknown(reporter: &mut Reporter, data: *const u8) {
    reporter.warn(format_args!(
        "the card cannot read the buffer at {data:p}; if it is outside DPDK's memory, call \
         rte_extmem_register on it"
    ));
}

/// Whether each still has one owner and one segment. No count is zero, so one test serves for all.
#[inline(always)]
unsafe fn have_one_owner(buffers: &[Handle]) -> bool {
    // SAFETY: we hold a reference to each, so none has gone back to its pool.
    let add = |all, &buffer: &Handle| all | unsafe { counts(buffer.cast()) };
    let (eights, rest) = buffers.as_chunks::<8>();
    let most = eights.iter().fold(0, |all, it| it.iter().fold(all, add));
    rest.iter().fold(most, add) == BOTH_ONE
}

/// Drops one reference, and says whether the mbuf is now to go back to its pool.
#[inline(always)]
unsafe fn let_go(mbuf: *mut rte_mbuf) -> bool {
    // SAFETY: the caller's promise; the only owner may write the mbuf.
    unsafe {
        let alone = AtomicU16::from_ptr(&raw mut (*mbuf).refcnt).load(Ordering::Relaxed) == 1;
        if !alone || (*mbuf).ol_flags & ATTACHED != 0 {
            return !shim_pktmbuf_prefree_seg(mbuf).is_null();
        }
        if !(*mbuf).next.is_null() || (*mbuf).nb_segs != 1 {
            ((*mbuf).next, (*mbuf).nb_segs) = (null_mut(), 1);
        }
        true
    }
}

// SAFETY: an mbuf is readable until it is freed, and the registry gives keys that cover its data.
unsafe impl TxBuffers for TxMbufs {
    type Burst = *const *mut rte_mbuf;
    type Pattern = Pattern;
    type Request = Request;

    #[inline(always)]
    unsafe fn handles(burst: Self::Burst) -> *const Handle {
        burst.cast()
    }

    #[inline(always)]
    unsafe fn likeness(&mut self, burst: Self::Burst, row: usize) -> Option<Likeness<Pattern>> {
        // SAFETY: the caller's promise.
        let new_pool = unsafe {
            let holds = self.generation == GENERATION.load(Ordering::Acquire)
                && Self::plain(&self.like.pattern, burst, row).is_some();
            !holds && self.learn(*burst.add(row))?
        };
        Some(Likeness {
            new_pool,
            ..self.like
        })
    }

    #[inline(always)]
    unsafe fn plain(pattern: &Pattern, burst: Self::Burst, row: usize) -> Option<Segment> {
        // SAFETY: the caller's promise.
        unsafe {
            let mbuf = *burst.add(row);
            let packet = segment(mbuf);
            let unlike = counts(mbuf) ^ BOTH_ONE
                | ((*mbuf).ol_flags ^ pattern.flags) & pattern.mask
                | ((*mbuf).pool.addr() ^ pattern.pool.addr()) as u64;
            let inside =
                packet.data.addr().wrapping_sub(pattern.first) <= pattern.last - pattern.first;
            (unlike == 0 && inside).then_some(packet)
        }
    }

    #[inline(always)]
    unsafe fn plain_lanes<V: Lanes>(pattern: &Pattern, burst: Self::Burst, row: usize) -> Spans<V> {
        let halves = |low: u64, high: u64| V::repeat(u128::from(high) << 64 | u128::from(low));
        // SAFETY: the caller's promise.
        let [address, state, lengths, pool] =
            unsafe { V::load_quarters(|lane| burst.add(row + lane).read().cast()) };
        let data = address.add64(state & halves(0xffff, 0));
        let outside = data.sub64(halves(pattern.first as u64, 0))
            | halves(pattern.last as u64, 0).sub64(data);
        let mut data_len = [ZERO; 16];
        (data_len[0], data_len[1]) = (8, 9);
        Spans {
            data,
            len: lengths.arrange(data_len),
            unlike: (state ^ halves(BOTH_ONE, pattern.flags)) & halves(COUNTS, pattern.mask)
                | (pool ^ halves(0, pattern.pool.addr() as u64)) & halves(0, !0)
                | outside & halves(1 << 63, 0),
        }
    }

    #[inline(always)]
    unsafe fn recycle(&mut self, buffers: &[Handle]) {
        // SAFETY: a plain mbuf with one owner is as its pool expects a free one to be.
        unsafe {
            if self.fast_free || have_one_owner(buffers) {
                cache::put(self.like.pattern.pool, buffers)
            } else {
                self.free(buffers)
            }
        }
    }

    #[inline(always)]
    unsafe fn is_recyclable(&self, buffer: Handle) -> bool {
        let mbuf = buffer.cast::<rte_mbuf>();
        // SAFETY: the caller's promise.
        unsafe {
            counts(mbuf) == BOTH_ONE
                && (*mbuf).ol_flags & ATTACHED == 0
                && (*mbuf).pool == self.like.pattern.pool
        }
    }

    #[inline(always)]
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, Request) {
        // SAFETY: the caller's promise.
        unsafe {
            let mbuf = *burst.add(row);
            let (first, chained) = (segment(mbuf), (*mbuf).nb_segs > 1);
            (Outgoing { first, chained }, self.requests.read(mbuf))
        }
    }

    #[inline(always)]
    fn offload(&self, request: &Request) -> TxOffload {
        self.requests.spell_out(request)
    }

    #[inline(always)]
    unsafe fn next(buffer: Handle) -> Option<Segment> {
        // SAFETY: the caller's promise.
        unsafe {
            let next = (*buffer.cast::<rte_mbuf>()).next;
            (!next.is_null()).then(|| segment(next))
        }
    }

    #[inline(always)]
    unsafe fn key(&mut self, Segment { buffer, data, len }: Segment) -> Option<u32> {
        // SAFETY: the caller's promise.
        let key = unsafe { self.keys.key(data, len, (*buffer.cast::<rte_mbuf>()).pool) };
        if key.is_none() {
            warn_of_unknown(&mut self.reporter, data);
        }
        key
    }

    #[inline(never)]
    unsafe fn free(&mut self, buffers: &[Handle]) {
        let mut batch = [MaybeUninit::<Handle>::uninit(); 64];
        let (mut len, mut pool) = (0, null_mut());
        // SAFETY: the caller's promise. The first `len` of the batch are free mbufs of `pool`.
        unsafe {
            let flush = |pool, batch: &[MaybeUninit<Handle>]| {
                if !batch.is_empty() {
                    cache::put(
                        pool,
                        std::slice::from_raw_parts(batch.as_ptr().cast(), batch.len()),
                    );
                }
            };
            for &buffer in buffers {
                let mbuf = buffer.cast::<rte_mbuf>();
                if let_go(mbuf) {
                    if (*mbuf).pool != pool || len == batch.len() {
                        flush(pool, &batch[..len]);
                        (len, pool) = (0, (*mbuf).pool);
                    }
                    batch[len].write(buffer);
                    len += 1;
                }
            }
            flush(pool, &batch[..len]);
        }
    }
}
