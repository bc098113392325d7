//! Fills a ring from a mempool, and makes packets of its mbufs with one 32-byte store each.

use std::mem::offset_of;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use dpdk_sys::*;
use pollux_ethdev::{Error, Result};
use pollux_mempool::driver::{copy_handles, status::VLAN_SHIFT};
use pollux_pmd::datapath::{
    BufferPtr, Extras, KeepAlive, Lanes, PoolShape, RxBuffers, RxMeta, SlabMemory, Uniform, words,
};

use super::keys::Keys;
use super::slab::Lender;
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
    /// The dimensions of a pool's mbufs.
    ///
    /// # Safety
    ///
    /// `pool` is a live pool of mbufs.
    pub unsafe fn shape_of(pool: *mut rte_mempool) -> PoolShape {
        // SAFETY: the pool is live, and was made for mbufs.
        let (size, count) = unsafe { (shim_pktmbuf_data_room_size(pool), (*pool).size) };
        PoolShape {
            headroom: RTE_PKTMBUF_HEADROOM.into(),
            data_room: size.saturating_sub(RTE_PKTMBUF_HEADROOM).into(),
            count: count as usize,
            uniform: None,
            counts_fcs: false,
            counts_frames: false,
        }
    }

    /// Registers the pool's memory.
    ///
    /// # Safety
    ///
    /// `pool` is a pool of mbufs that outlives the queue.
    pub unsafe fn new(
        pool: *mut rte_mempool,
        registry: Arc<Registry>,
        port: u16,
        flag_mark: u32,
        tunnel: &'static AtomicU32,
    ) -> Result<Self> {
        // SAFETY: the pool is live, and so are the mbufs on its list.
        unsafe {
            let pinned = shim_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF != 0;
            let settings = RxSettings {
                pool,
                rearm: u64::from(RTE_PKTMBUF_HEADROOM) | 1 << 16 | 1 << 32 | u64::from(port) << 48,
                lasting_flags: if pinned { RTE_MBUF_F_EXTERNAL } else { 0 },
                shape: Self::shape_of(pool),
                flag_mark,
                timestamp: (0, 0),
                tunnel,
                metadata: (
                    rte_flow_dynf_metadata_offs as usize,
                    rte_flow_dynf_metadata_mask,
                ),
            };
            let mut mbufs = Self::from_settings(settings, registry.clone(), "");
            if pinned {
                mbufs.register_pinned_buffers()?;
            } else {
                let key = registry.add_pool(pool)?;
                let offset = size_of::<rte_mbuf>() as u32 + u32::from(shim_pktmbuf_priv_size(pool));
                let usual = |first: *mut rte_mbuf| {
                    (*first).buf_addr == first.byte_add(offset as usize).cast()
                };
                let offset = offset + mbufs.shape.headroom;
                let key = key.filter(|_| mbufs.all().next().is_some_and(usual));
                mbufs.settings.shape.uniform = key.map(|lkey| Uniform { offset, lkey });
            }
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

    /// Every mbuf of the pool, free or not.
    fn all(&self) -> impl Iterator<Item = *mut rte_mbuf> + use<> {
        let present = |header: *mut rte_mempool_objhdr| (!header.is_null()).then_some(header);
        // SAFETY: the pool is live, its list never changes, and each object follows its header.
        unsafe {
            let first = present((*self.pool).elt_list.stqh_first);
            std::iter::successors(first, move |&header| present((*header).next.stqe_next))
                .map(|header| header.add(1).cast())
        }
    }

    fn register_pinned_buffers(&mut self) -> Result<()> {
        for mbuf in self.all() {
            // SAFETY: the pool is live, and a pinned buffer never moves.
            let region = unsafe {
                let (start, len) = ((*mbuf).buf_addr.cast(), (*mbuf).buf_len.into());
                self.keys.region(start, len, self.settings.pool)
            };
            region.ok_or_else(|| {
                Error::invalid("the pool's external buffers cannot be registered")
                    .with_remedy("the log gives the cause")
            })?;
        }
        Ok(())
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
    unsafe fn annotate(&self, burst: Self::Burst, row: usize, extras: Extras) {
        // SAFETY: the row holds an mbuf of ours. There are timestamps and metadata only once their fields exist.
        unsafe {
            let mbuf = *burst.add(row);
            if extras.flagged {
                (*mbuf).ol_flags |= RTE_MBUF_F_RX_FDIR;
            }
            if let Some(mark) = extras.mark.filter(|&mark| mark != self.flag_mark) {
                (*mbuf).ol_flags |= RTE_MBUF_F_RX_FDIR_ID;
                (*mbuf).hash[1] = mark;
            }
            if extras.metadata != 0 {
                let (offset, flag) = self.metadata;
                mbuf.byte_add(offset).cast::<u32>().write(extras.metadata);
                (*mbuf).ol_flags |= flag;
            }
            if let Some(timestamp) = extras.timestamp {
                let (offset, flag) = self.timestamp;
                mbuf.byte_add(offset).cast::<u64>().write(timestamp);
                (*mbuf).ol_flags |= flag;
            }
        }
    }

    #[inline(always)]
    unsafe fn chain(&self, burst: Self::Burst, row: usize, tails: &[BufferPtr]) {
        // SAFETY: the head and the tails are ours. A free mbuf has no successor.
        unsafe {
            let mut last = *burst.add(row);
            let mut left = (*last).pkt_len - self.shape.data_room;
            (*last).data_len = self.shape.data_room as u16;
            (*last).nb_segs = 1 + tails.len() as u16;
            for &tail in tails {
                let len = left.min(self.shape.tail_room());
                tail.add(RECEIVED).cast::<u64>().write(self.rearm & !0xffff);
                (*last).next = tail.cast();
                last = tail.cast();
                (*last).ol_flags = self.lasting_flags;
                ((*last).pkt_len, (*last).data_len) = (len, len as u16);
                left -= len;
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
