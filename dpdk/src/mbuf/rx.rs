//! Fills a ring from a mempool, and makes packets of its mbufs with one 32-byte store each.

use std::mem::offset_of;
use std::ops::Deref;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use dpdk_sys::*;
use pollux_ethdev::driver::verdict;
use pollux_ethdev::{Error, Result};
use pollux_mempool::driver::{copy_handles, status::VLAN_SHIFT};
use pollux_pmd::datapath::{
    BufferPtr, Extras, KeepAlive, Lanes, MAX_PARTS, PoolShape, RxBuffers, RxMeta, SlabMemory,
    Uniform, prefetch_to_write, words,
};

use super::keys::Keys;
use super::slab::Lender;
use super::split::{Part, Pools};
use super::{Portable, cache, marks};
use crate::boundary::check;
use crate::memory::{KeySource, Registry};

/// From `data_off` to the RSS hash: all that reception writes.
const RECEIVED: usize = offset_of!(rte_mbuf, data_off);

/// What the mbufs of one vector loop share.
#[derive(Clone, Copy)]
pub struct Stamp {
    rearm: u64,
    lasting_flags: u64,
    /// Their flags and packet type, if they have one status.
    marks: Option<[u32; 2]>,
}

#[derive(Clone, Copy)]
pub struct RxSettings {
    pool: *mut rte_mempool,
    /// A new packet's `data_off`, `refcnt`, `nb_segs` and `port`.
    rearm: u64,
    /// The flags that the pool's mbufs never lose, which are in the upper half.
    lasting_flags: u64,
    shape: PoolShape,
    /// The mark that stands for a rule that only flags.
    flag_mark: u32,
    /// The dynamic field's offset, and its flag.
    timestamp: (usize, u64),
    /// The packet type of the tunnel that flow rules send to this queue.
    tunnel: &'static AtomicU32,
    /// As `timestamp`.
    metadata: (usize, u64),
    /// If the metadata is a crypto engine's verdict, the offset of DPDK's field for a session's data.
    session: Option<usize>,
    /// Those of a split, after the first, each with its lasting flags.
    parts: [(Part, u64); MAX_PARTS],
}

pub struct RxMbufs {
    settings: RxSettings,
    keys: Keys,
    lender: Option<Lender>,
}

impl Deref for RxMbufs {
    type Target = RxSettings;

    #[inline(always)]
    fn deref(&self) -> &RxSettings {
        &self.settings
    }
}

impl Portable for RxMbufs {
    type Settings = RxSettings;
    const SENDS: bool = false;

    fn settings(&self) -> RxSettings {
        self.settings
    }

    fn from_settings(settings: RxSettings, keys: Arc<dyn KeySource>, _: &str) -> Self {
        Self {
            settings,
            keys: Keys::new(keys),
            lender: None,
        }
    }
}

// SAFETY: a mempool may be used from any thread.
unsafe impl Send for RxMbufs {}

impl RxMbufs {
    pub fn pool(&self) -> *mut rte_mempool {
        self.settings.pool
    }

    /// Registers the pools' memory.
    ///
    /// # Safety
    ///
    /// They are pools of mbufs that outlive the queue.
    pub unsafe fn new(
        pools: Pools,
        registry: Arc<Registry>,
        port: u16,
        flag_mark: u32,
        tunnel: &'static AtomicU32,
    ) -> Result<Self> {
        // SAFETY: the pool is live, and so are the mbufs on its list.
        unsafe {
            let (pool, lasting_flags) = (pools.first.pool, pools.first.lasting_flags());
            let settings = RxSettings {
                pool,
                rearm: u64::from(pools.first.offset) | 1 << 16 | 1 << 32 | u64::from(port) << 48,
                lasting_flags,
                shape: pools.shape(),
                parts: pools.rest.map(|it| (it, it.lasting_flags())),
                flag_mark,
                timestamp: (0, 0),
                tunnel,
                session: None,
                metadata: (
                    rte_flow_dynf_metadata_offs as usize,
                    rte_flow_dynf_metadata_mask,
                ),
            };
            let mut mbufs = Self::from_settings(settings, registry.clone(), "");
            let mut register = |part: Part| match part.lasting_flags() {
                0 => registry.add_pool(part.pool),
                _ => mbufs.register_pinned_buffers(part.pool).map(|()| None),
            };
            let key = register(pools.first)?;
            pools
                .others()
                .iter()
                .try_for_each(|&part| register(part).map(drop))?;
            let offset = size_of::<rte_mbuf>() as u32 + u32::from(shim_pktmbuf_priv_size(pool));
            let usual =
                |first: *mut rte_mbuf| (*first).buf_addr == first.byte_add(offset as usize).cast();
            let key = key.filter(|_| Self::all(pool).next().is_some_and(usual));
            let offset = offset + mbufs.shape.headroom;
            mbufs.settings.shape.uniform = key.map(|lkey| Uniform { offset, lkey });
            Ok(mbufs)
        }
    }

    /// Finds DPDK's field for timestamps.
    pub fn with_timestamps(mut self) -> Result<Self> {
        let (mut offset, mut flag) = (0, 0);
        // SAFETY: it writes only through its two arguments.
        let code = unsafe { rte_mbuf_dyn_rx_timestamp_register(&mut offset, &mut flag) };
        check("mbufs have no room for a timestamp", code * libc::ENOSPC)?;
        self.settings.timestamp = (offset as usize, flag);
        Ok(self)
    }

    pub fn with_verdicts(mut self) -> Self {
        self.settings.session = super::Requests::session_field();
        self
    }

    /// Where a tail's bytes start, and its flags.
    #[inline(always)]
    fn place_of_tail(&self, part: usize) -> (u16, u64) {
        match self.shape.split.is_on() {
            true => (self.parts[part].0.offset, self.parts[part].1),
            false => (0, self.lasting_flags),
        }
    }

    /// Every mbuf of one of its pools, free or not.
    fn all(pool: *mut rte_mempool) -> impl Iterator<Item = *mut rte_mbuf> {
        let present = |header: *mut rte_mempool_objhdr| (!header.is_null()).then_some(header);
        // SAFETY: the pool is live, its list never changes, and each object follows its header.
        unsafe {
            let first = present((*pool).elt_list.stqh_first);
            std::iter::successors(first, move |&header| present((*header).next.stqe_next))
                .map(|header| header.add(1).cast())
        }
    }

    fn register_pinned_buffers(&mut self, pool: *mut rte_mempool) -> Result<()> {
        for mbuf in Self::all(pool) {
            // SAFETY: the pool is live, and a pinned buffer never moves.
            let region = unsafe {
                let (start, len) = ((*mbuf).buf_addr.cast(), (*mbuf).buf_len.into());
                self.keys.region(start, len, pool)
            };
            region.ok_or_else(|| {
                Error::invalid("the pool's external buffers cannot be registered")
                    .with_remedy("the log gives the cause")
            })?;
        }
        Ok(())
    }
}

/// Gives each mbuf a value, and the flags that say so.
///
/// # Safety
/// The mbufs are the caller's, and have a field of that type at that offset.
#[inline(always)]
unsafe fn fill_field<T: Copy>(mbufs: &[*mut rte_mbuf], (offset, flags): (usize, u64), value: T) {
    // A dynamic field is in the second cache line, and stores would wait for those one at a time.
    if mbufs.len() > 1 {
        mbufs
            .iter()
            .for_each(|mbuf| prefetch_to_write(mbuf.wrapping_byte_add(offset).cast()));
    }
    for &mbuf in mbufs {
        // SAFETY: the field lies within the mbuf.
        unsafe {
            mbuf.byte_add(offset).cast::<T>().write(value);
            (*mbuf).ol_flags |= flags;
        }
    }
}

// SAFETY: the pool gives each mbuf once, and the registry keeps its memory registered.
unsafe impl RxBuffers for RxMbufs {
    type Burst = *mut *mut rte_mbuf;
    type Stamp = Stamp;
    const ATTACHES: bool = true;

    fn shape(&self) -> PoolShape {
        self.shape
    }

    fn keep_alive(&self) -> KeepAlive {
        self.keys.source.clone()
    }

    #[inline(always)]
    fn prepare_take(&self) {
        // SAFETY: the pool outlives the queue.
        unsafe { cache::prefetch(self.pool) }
    }

    #[inline(always)]
    fn take(&mut self, into: &mut [BufferPtr]) -> bool {
        // SAFETY: the pool outlives the queue.
        unsafe { cache::get(self.pool, into) }
    }

    unsafe fn give(&mut self, buffers: &[BufferPtr]) {
        // SAFETY: the pool outlives the queue, and they are as it gave them.
        unsafe { cache::put(self.pool, buffers) }
    }

    #[inline(always)]
    unsafe fn locate(&mut self, buffer: BufferPtr) -> (*mut u8, u32) {
        if let Some(Uniform { offset, lkey }) = self.shape.uniform {
            return (buffer.wrapping_add(offset as usize), lkey);
        }
        // SAFETY: the mbuf is ours, and its pool outlives the queue.
        unsafe {
            let start = (*buffer.cast::<rte_mbuf>()).buf_addr.cast::<u8>();
            let key = self
                .keys
                .key(start, self.settings.shape.tail_room(), self.settings.pool);
            // Only if the application has unmapped the pool. The card then refuses the key.
            (start.add(self.shape.headroom as usize), key.unwrap_or(0))
        }
    }

    fn take_part(&mut self, part: usize) -> Option<BufferPtr> {
        let mut buffer = [std::ptr::null_mut()];
        // SAFETY: the pool outlives the queue.
        unsafe { cache::get(self.parts[part].0.pool, &mut buffer) }.then_some(buffer[0])
    }

    unsafe fn give_part(&mut self, part: usize, buffer: BufferPtr) {
        // SAFETY: the pool outlives the queue, and the mbuf is as it gave it.
        unsafe { cache::put(self.parts[part].0.pool, &[buffer]) }
    }

    unsafe fn locate_tail(&mut self, part: usize, buffer: BufferPtr) -> (*mut u8, u32) {
        let (offset, _) = self.place_of_tail(part);
        // SAFETY: the mbuf is ours, and its pool outlives the queue.
        unsafe {
            let rte_mbuf {
                buf_addr,
                buf_len,
                pool,
                ..
            } = *buffer.cast();
            let key = self.keys.key(buf_addr.cast(), buf_len.into(), pool);
            (buf_addr.cast::<u8>().add(offset.into()), key.unwrap_or(0))
        }
    }

    #[inline(always)]
    unsafe fn deliver(
        &self,
        burst: Self::Burst,
        row: usize,
        buffer: BufferPtr,
        frame: RxMeta<u32>,
    ) {
        let mbuf = buffer.cast::<rte_mbuf>();
        // SAFETY: the row is free, and the mbuf is ours.
        unsafe {
            *burst.add(row) = mbuf;
            buffer.add(RECEIVED).cast::<u64>().write(self.rearm);
            (*mbuf).ol_flags = self.lasting_flags | u64::from(marks::flags(frame.status));
            (*mbuf).packet_type = marks::packet_type(frame.status, self.tunnel);
            ((*mbuf).pkt_len, (*mbuf).data_len) = (frame.len, frame.len as u16);
            (*mbuf).vlan_tci = (frame.status >> VLAN_SHIFT) as u16;
            (*mbuf).hash[0] = frame.hash;
        }
    }

    #[inline(always)]
    fn stamp(&self, status: Option<u32>) -> Stamp {
        Stamp {
            rearm: self.rearm,
            lasting_flags: self.lasting_flags,
            marks: status.map(|it| [marks::flags(it), marks::packet_type(it, self.tunnel)]),
        }
    }

    #[inline(always)]
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        Stamp {
            rearm,
            lasting_flags,
            marks,
        }: Stamp,
        burst: Self::Burst,
        row: usize,
        buffers: &[BufferPtr],
        RxMeta { len, status, hash }: RxMeta<V>,
        count: usize,
    ) {
        let rearm = V::repeat(u128::from(rearm) << 64 | u128::from(rearm));
        let upper_flags = V::splat((lasting_flags >> 32) as u32);
        let [flags, types] = match marks {
            Some([flags, packet_type]) => [V::splat(flags), V::splat(packet_type)],
            None => [
                marks::all_flags(status),
                marks::packet_types(status, self.tunnel),
            ],
        };
        let [low, high] = flags.zip32(upper_flags);
        let ([a, b], [c, d]) = (rearm.zip64(low), rearm.zip64(high));
        let len_and_tag = len.mask(0xffff) | status.mask(!0 << VLAN_SHIFT);
        let [e, f, g, h] = V::transpose([types, len, len_and_tag, hash]);
        // SAFETY: the rows are free, and every mbuf is ours. Those not delivered keep one owner and one
        // segment, as their pool expects.
        unsafe {
            let to =
                |column: usize| move |lane: usize| words(buffers[4 * lane + column].add(RECEIVED));
            a.store_pairs(e, to(0));
            b.store_pairs(f, to(1));
            c.store_pairs(g, to(2));
            d.store_pairs(h, to(3));
            copy_handles(buffers.as_ptr(), burst.add(row).cast(), count);
        }
    }

    #[inline(always)]
    unsafe fn annotate(&self, burst: Self::Burst, rows: Range<usize>, extras: Extras) {
        // SAFETY: the rows hold mbufs of ours. There are timestamps and metadata only once their fields exist.
        unsafe {
            let mbufs = std::slice::from_raw_parts(burst.add(rows.start), rows.len());
            if let Some(mark) = extras.mark.filter(|&mark| mark != self.flag_mark) {
                let field = offset_of!(rte_mbuf, hash) + size_of::<u32>();
                fill_field(
                    mbufs,
                    (field, RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID),
                    mark,
                );
            } else if extras.flagged {
                mbufs
                    .iter()
                    .for_each(|&mbuf| (*mbuf).ol_flags |= RTE_MBUF_F_RX_FDIR);
            }
            if let Some(offset) = self.session {
                if extras.metadata & verdict::PRESENT != 0 {
                    let has_failed = u64::from(extras.metadata & verdict::FAILURE != 0);
                    let flags =
                        RTE_MBUF_F_RX_SEC_OFFLOAD | (has_failed * RTE_MBUF_F_RX_SEC_OFFLOAD_FAILED);
                    // Applications follow it as a pointer, and the mbuf may have been sent before.
                    fill_field(mbufs, (offset, flags), 0u64);
                }
            } else if extras.metadata != 0 {
                fill_field(mbufs, self.metadata, extras.metadata);
            }
            if let Some(timestamp) = extras.timestamp {
                fill_field(mbufs, self.timestamp, timestamp);
            }
        }
    }

    #[inline(always)]
    unsafe fn mark_merged(&self, burst: Self::Burst, row: usize, segments: u8) -> (*mut [u8], u32) {
        const SEGMENT_SIZE: u32 = 24;
        // SAFETY: the row holds an mbuf of ours.
        unsafe {
            let mbuf = &mut **burst.add(row);
            mbuf.ol_flags |= RTE_MBUF_F_RX_LRO;
            // The headers count too, as in DPDK's own driver.
            mbuf.tx_offload = u64::from(mbuf.pkt_len / u32::from(segments)) << SEGMENT_SIZE;
            let data = mbuf.buf_addr.cast::<u8>().add(mbuf.data_off.into());
            (
                std::ptr::slice_from_raw_parts_mut(data, mbuf.data_len.into()),
                mbuf.pkt_len,
            )
        }
    }

    unsafe fn label(&self, burst: Self::Burst, row: usize, member: u16) {
        // SAFETY: the row holds an mbuf of ours.
        unsafe { (**burst.add(row)).port = member };
    }

    #[inline(always)]
    unsafe fn chain(&self, burst: Self::Burst, row: usize, tails: &[BufferPtr]) {
        // SAFETY: the head and the tails are ours. A free mbuf has no successor.
        unsafe {
            let mut last = *burst.add(row);
            let mut left = (*last).pkt_len - self.shape.data_room;
            (*last).data_len = self.shape.data_room as u16;
            (*last).nb_segs = 1 + tails.len() as u16;
            let mut append = |tail: BufferPtr, room: u32, rearm: u64, flags: u64| {
                let len = left.min(room);
                tail.add(RECEIVED).cast::<[u64; 2]>().write([rearm, flags]);
                (*last).next = tail.cast();
                last = tail.cast();
                ((*last).pkt_len, (*last).data_len) = (len, len as u16);
                left -= len;
            };
            let (rearm, room, flags) = (
                self.rearm & !0xffff,
                self.shape.tail_room(),
                self.lasting_flags,
            );
            if !self.shape.split.is_on() {
                return tails
                    .iter()
                    .for_each(|&tail| append(tail, room, rearm, flags));
            }
            for (index, &tail) in tails.iter().enumerate() {
                let (offset, flags) = self.place_of_tail(self.shape.split.part(index));
                append(
                    tail,
                    self.shape.room_of_tail(index),
                    rearm | u64::from(offset),
                    flags,
                );
            }
        }
    }

    fn make_slab(&mut self, buffers: u32, pitch: usize) -> Option<SlabMemory> {
        // An mbuf never leaves a pinned buffer.
        if self.lasting_flags != 0 {
            return None;
        }
        // SAFETY: the pool outlives the queue.
        let Some((lender, memory)) = Lender::new(buffers, pitch, unsafe { (*self.pool).socket_id })
        else {
            let size = buffers as usize * pitch;
            log::warn!(
                "a striding queue will copy every frame: DPDK's heap lacks {size} bytes for it"
            );
            return None;
        };
        self.lender = Some(lender);
        Some(memory)
    }

    fn is_lent(&self, buffer: u32) -> bool {
        self.lender.as_ref().is_some_and(|it| it.is_lent(buffer))
    }

    fn begin_loan(&mut self, buffer: u32) -> bool {
        self.lender.as_mut().is_some_and(|it| it.begin(buffer))
    }

    #[inline(always)]
    unsafe fn attach(&mut self, packet: BufferPtr, start: *mut u8, room: u16) {
        if let Some(lender) = &mut self.lender {
            // SAFETY: the packet is an mbuf of our pool, and a buffer has no more strides than a loan takes.
            unsafe { lender.attach(packet.cast(), start, room) }
        }
    }

    fn end_loan(&mut self) {
        if let Some(lender) = &mut self.lender {
            lender.end();
        }
    }
}
