//! Sends mbufs. Whether one can go straight back to its pool is decided as it is sent, from the
//! cache line that holds its length, so with fast free, freeing it reads nothing. Without, it may
//! have gained an owner since, and its count is read again.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use dpdk_sys::*;
use pollux_mempool::{TxFlags, TxOffload};
use pollux_pmd::datapath::{
    BufferPtr, Lanes, Origin, Outgoing, Reporter, Segment, Spans, TxBuffers, ZERO, words,
};

use super::keys::Keys;
use super::requests::{CHECKSUMS, Request, Requests, checksums};
use super::{Portable, cache};
use crate::memory::{GENERATION, KeySource};

const ATTACHED: u64 = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
/// `refcnt` and `nb_segs` in the eight bytes from `data_off`, and both at 1.
const COUNTS: u64 = 0xffff_ffff << 16;
const BOTH_ONE: u64 = 1 << 16 | 1 << 32;

/// What the first cache line of a plain mbuf holds.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// Which flags matter, and their values: whether they have an external buffer, and in a narrowed
    /// pattern what they ask for.
    mask: u64,
    flags: u64,
    pool: *mut rte_mempool,
    /// The first and the last address at which their data may start and lie wholly in one region.
    first: usize,
    last: usize,
}

pub struct TxMbufs {
    /// Kept from burst to burst, while the memory's generation lasts.
    pattern: Pattern,
    lkey: u32,
    generation: u32,
    /// `MBUF_FAST_FREE`.
    fast_free: bool,
    requests: Requests,
    keys: Keys,
    reporter: Reporter,
}

// SAFETY: a mempool may be used from any thread.
unsafe impl Send for TxMbufs {}

impl Portable for TxMbufs {
    /// With whether it has fast free.
    type Settings = (Requests, bool);
    const SENDS: bool = true;

    fn settings(&self) -> Self::Settings {
        (self.requests, self.fast_free)
    }

    fn from_settings(
        (requests, fast_free): Self::Settings,
        keys: Arc<dyn KeySource>,
        name: &str,
    ) -> Self {
        let pattern = Pattern {
            mask: requests.heeded | ATTACHED,
            flags: 0,
            pool: null_mut(),
            first: 0,
            last: 0,
        };
        Self {
            pattern,
            lkey: 0,
            generation: 0,
            fast_free,
            requests,
            keys: Keys::new(keys),
            reporter: Reporter::new(name),
        }
    }
}

impl TxMbufs {
    #[inline(always)]
    fn is_current(&self) -> bool {
        self.generation == GENERATION.load(Ordering::Acquire)
    }

    /// Makes the pattern that of this packet's pool, unless it is an indirect mbuf.
    #[inline(never)]
    unsafe fn learn_from(&mut self, mbuf: *mut rte_mbuf) -> bool {
        let generation = GENERATION.load(Ordering::Acquire);
        // SAFETY: the caller owns the packet, so its pool is live.
        unsafe {
            let (Segment { data, len, .. }, pool) = (segment(mbuf), (*mbuf).pool);
            let flags = (*mbuf).ol_flags & ATTACHED;
            let region =
                (flags & RTE_MBUF_F_INDIRECT == 0).then(|| self.keys.region(data, len, pool));
            // Other external buffers need not last as long as this one's region does.
            let Some(region) = region
                .flatten()
                .filter(|it| flags == 0 || it.is_unconditional())
            else {
                return false;
            };
            let margin = match (flags, region.ends_with_pool) {
                (0, true) => 1,
                (0, false) => (*mbuf).buf_len.max(1).into(),
                _ => u16::MAX.into(),
            };
            let (first, last) = (region.start, region.end.saturating_sub(margin));
            if data.addr() > last {
                return false;
            }
            self.pattern = Pattern {
                flags,
                pool,
                first,
                last,
                ..self.pattern
            };
            (self.lkey, self.generation) = (region.lkey, generation);
        }
        true
    }
}

impl Pattern {
    /// Whether the mbuf is of the pool, and its data in the region.
    #[inline(always)]
    unsafe fn covers(&self, mbuf: *mut rte_mbuf) -> bool {
        // SAFETY: the caller owns a reference to the mbuf.
        let (pool, data) = unsafe { ((*mbuf).pool, segment(mbuf).data) };
        (pool == self.pool) & (data.addr().wrapping_sub(self.first) <= self.last - self.first)
    }
}

/// # Safety
///
/// Here and below: the caller owns a reference to the mbuf.
#[inline(always)]
unsafe fn segment(mbuf: *mut rte_mbuf) -> Segment {
    // SAFETY: our reference keeps the mbuf live.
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
    // SAFETY: our reference keeps the mbuf live. Another owner may be lowering the count, which is then over 1.
    unsafe { (&raw const (*mbuf).data_off).cast::<u64>().read_volatile() & COUNTS }
}

/// UDP's flag is TCP's and one more bit. This is that bit, where it makes no other difference.
#[inline(always)]
fn udp_bit(flags: u64) -> u64 {
    const { assert!(RTE_MBUF_F_TX_UDP_CKSUM == 3 * RTE_MBUF_F_TX_TCP_CKSUM) };
    (flags & RTE_MBUF_F_TX_TCP_CKSUM) << 1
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
unsafe fn have_one_owner(buffers: &[BufferPtr]) -> bool {
    // SAFETY: we hold a reference to each, so none has gone back to its pool.
    let add = |all, &buffer: &BufferPtr| all | unsafe { counts(buffer.cast()) };
    let (eights, rest) = buffers.as_chunks::<8>();
    let most = eights.iter().fold(0, |all, it| it.iter().fold(all, add));
    rest.iter().fold(most, add) == BOTH_ONE
}

/// Drops one reference, and says whether the mbuf is now to go back to its pool.
#[inline(always)]
unsafe fn let_go(mbuf: *mut rte_mbuf) -> bool {
    // SAFETY: our reference keeps the mbuf live, and the only owner may write the mbuf.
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
    unsafe fn buffers(burst: Self::Burst) -> *const BufferPtr {
        burst.cast()
    }

    #[inline(always)]
    unsafe fn origin(&mut self, _: Self::Burst, _: Range<usize>) -> Option<Origin<Pattern>> {
        self.is_current().then_some(Origin {
            pool: self.pattern.pool.cast(),
            lkey: self.lkey,
            recyclable: self.pattern.flags == 0,
            pattern: self.pattern,
        })
    }

    #[inline(always)]
    unsafe fn learn(&mut self, burst: Self::Burst, rows: Range<usize>) {
        // SAFETY: both rows hold packets. Either may be the odd one out.
        unsafe {
            let (first, last) = (*burst.add(rows.start), *burst.add(rows.end - 1));
            let suits = |mbuf: *mut rte_mbuf| {
                self.pattern.covers(mbuf) && (*mbuf).ol_flags & ATTACHED == self.pattern.flags
            };
            let known = self.is_current() && (suits(first) || suits(last));
            _ = known || self.learn_from(last) || self.learn_from(first);
        }
    }

    #[inline(always)]
    unsafe fn asked(pattern: &Pattern, burst: Self::Burst, row: usize) -> u64 {
        // SAFETY: the row holds a packet.
        let asked = unsafe { (**burst.add(row)).ol_flags } & pattern.mask & !ATTACHED;
        asked & !udp_bit(asked)
    }

    #[inline(always)]
    fn checksums(asked: u64) -> Option<TxFlags> {
        (asked & !CHECKSUMS == 0).then(|| checksums(asked))
    }

    #[inline(always)]
    fn narrow(pattern: &Pattern, flags: u64) -> Pattern {
        let mask = pattern.mask & !udp_bit(flags);
        Pattern {
            mask,
            flags: flags | pattern.flags,
            ..*pattern
        }
    }

    #[inline(always)]
    fn widen(pattern: &Pattern) -> Pattern {
        let mask = pattern.mask & !CHECKSUMS;
        Pattern { mask, ..*pattern }
    }

    #[inline(always)]
    unsafe fn alike(pattern: &Pattern, burst: Self::Burst, row: usize) -> Option<Segment> {
        // SAFETY: the row holds a packet.
        unsafe {
            let mbuf = *burst.add(row);
            let alike =
                counts(mbuf) == BOTH_ONE && (*mbuf).ol_flags & pattern.mask == pattern.flags;
            (alike && pattern.covers(mbuf)).then(|| segment(mbuf))
        }
    }

    #[inline(always)]
    unsafe fn alike_lanes<V: Lanes>(pattern: &Pattern, burst: Self::Burst, row: usize) -> Spans<V> {
        let halves = |low: u64, high: u64| V::repeat(u128::from(high) << 64 | u128::from(low));
        // SAFETY: the rows hold packets, and an mbuf starts a cache line.
        let [address, state, lengths, pool] =
            unsafe { V::load_quarters(|lane| words(burst.add(row + lane).read().cast())) };
        // The pool rides beside the data's address, with a range of one.
        let place = address & halves(!0, 0) | pool & halves(0, !0);
        let data = place.add64(state & halves(0xffff, 0));
        let bound = |address: usize| halves(address as u64, pattern.pool.addr() as u64);
        let outside = data.sub64(bound(pattern.first)) | bound(pattern.last).sub64(data);
        let mut data_len = [ZERO; 16];
        (data_len[0], data_len[1]) = (8, 9);
        Spans {
            data,
            len: lengths.arrange(data_len),
            unlike: (state ^ halves(BOTH_ONE, pattern.flags)) & halves(COUNTS, pattern.mask)
                | outside & halves(1 << 63, 1 << 63),
        }
    }

    #[inline(always)]
    unsafe fn recycle(&mut self, pool: *mut u8, buffers: &[BufferPtr]) {
        // SAFETY: a plain mbuf with one owner is as its pool expects a free one to be.
        unsafe {
            if self.fast_free || have_one_owner(buffers) {
                cache::put(pool.cast(), buffers)
            } else {
                self.free(buffers)
            }
        }
    }

    #[inline(always)]
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, Request) {
        // SAFETY: our reference keeps the mbuf live.
        unsafe {
            let mbuf = *burst.add(row);
            let (first, chained, vlan_tci) = (segment(mbuf), (*mbuf).nb_segs > 1, (*mbuf).vlan_tci);
            (
                Outgoing {
                    first,
                    chained,
                    vlan_tci,
                },
                self.requests.read(mbuf),
            )
        }
    }

    #[inline(always)]
    unsafe fn repeats(
        &self,
        request: &Request,
        pattern: &Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Option<Outgoing> {
        // SAFETY: the row holds a packet. If it is like the pattern, it has the request's flags.
        unsafe {
            let (first, mbuf) = (Self::alike(pattern, burst, row)?, *burst.add(row));
            let (chained, vlan_tci) = (false, (*mbuf).vlan_tci);
            self.requests
                .has_fields_of(request, mbuf)
                .then_some(Outgoing {
                    first,
                    chained,
                    vlan_tci,
                })
        }
    }

    #[inline(always)]
    unsafe fn metadata(&self, request: &Request, burst: Self::Burst, row: usize) -> Option<u32> {
        // SAFETY: the row holds a packet.
        Some(unsafe { self.requests.metadata_of(request, *burst.add(row)) })
    }

    #[inline(always)]
    fn has_fields(&self, request: &Request) -> bool {
        self.requests.has_fields(request)
    }

    #[inline(always)]
    fn offload(&self, request: &Request) -> TxOffload {
        self.requests.spell_out(request)
    }

    #[inline(always)]
    unsafe fn send_time(&self, request: &Request, buffer: BufferPtr) -> Option<u64> {
        // SAFETY: our reference keeps the mbuf live.
        unsafe { self.requests.send_time(request, buffer.cast()) }
    }

    #[inline(always)]
    unsafe fn next(buffer: BufferPtr) -> Option<Segment> {
        // SAFETY: our reference keeps the mbuf live.
        unsafe {
            let next = (*buffer.cast::<rte_mbuf>()).next;
            (!next.is_null()).then(|| segment(next))
        }
    }

    #[inline(always)]
    unsafe fn lkey(&mut self, Segment { buffer, data, len }: Segment) -> Option<u32> {
        // SAFETY: our reference keeps the mbuf live.
        let key = unsafe { self.keys.key(data, len, (*buffer.cast::<rte_mbuf>()).pool) };
        if key.is_none() {
            warn_of_unknown(&mut self.reporter, data);
        }
        key
    }

    #[inline(never)]
    unsafe fn free(&mut self, buffers: &[BufferPtr]) {
        let mut batch = [MaybeUninit::<BufferPtr>::uninit(); 64];
        let (mut len, mut pool) = (0, null_mut());
        // SAFETY: we hold a reference to each. The first `len` of the batch are free mbufs of `pool`.
        unsafe {
            let flush = |pool, batch: &[MaybeUninit<BufferPtr>]| {
                if !batch.is_empty() {
                    cache::put(
                        pool,
                        std::slice::from_raw_parts(batch.as_ptr().cast(), batch.len()),
                    );
                }
            };
            let mut rest = buffers;
            while let [buffer, later @ ..] = rest {
                let mbuf = buffer.cast::<rte_mbuf>();
                if (*mbuf).ol_flags & RTE_MBUF_F_EXTERNAL != 0
                    && let run @ 1.. = shim_pktmbuf_detach_run(rest.as_ptr().cast(), rest.len())
                {
                    cache::put((*mbuf).pool, &rest[..run]);
                    rest = &rest[run..];
                    continue;
                }
                rest = later;
                if let_go(mbuf) {
                    if (*mbuf).pool != pool || len == batch.len() {
                        flush(pool, &batch[..len]);
                        (len, pool) = (0, (*mbuf).pool);
                    }
                    batch[len].write(*buffer);
                    len += 1;
                }
            }
            flush(pool, &batch[..len]);
        }
    }
}
