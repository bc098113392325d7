//! Buffer split: the pools and places of the parts of a frame.

use dpdk_sys::*;
use pollux_ethdev::{Error, Result};
use pollux_pmd::datapath::{MAX_PARTS, PoolShape, Split};

/// Where one segment goes.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub pool: *mut rte_mempool,
    pub offset: u16,
    pub length: u16,
}

/// What a receive queue fills: the first mbuf of each frame, and with a split, the others.
#[derive(Clone, Copy)]
pub struct Pools {
    pub(super) first: Part,
    /// The last in use takes whole buffers, as many as a frame needs.
    pub(super) rest: [Part; MAX_PARTS],
    parts: usize,
}

impl Pools {
    /// # Safety
    ///
    /// Here and below: the pools are live pools of mbufs.
    pub unsafe fn whole(pool: *mut rte_mempool) -> Self {
        // SAFETY: the pool is live.
        let size = unsafe { shim_pktmbuf_data_room_size(pool) };
        let (offset, length) = (
            RTE_PKTMBUF_HEADROOM,
            size.saturating_sub(RTE_PKTMBUF_HEADROOM),
        );
        let first = Part {
            pool,
            offset,
            length,
        };
        Self {
            first,
            rest: [first; MAX_PARTS],
            parts: 0,
        }
    }

    /// DPDK has checked that each segment fits its pool's buffers.
    pub unsafe fn split(segments: &[rte_eth_rxseg]) -> Result<Self> {
        if !(1..=MAX_PARTS).contains(&segments.len()) {
            return Err(Error::unsupported(format!(
                "a receive queue takes one pool, or a split into 1 to {MAX_PARTS} parts"
            )));
        }
        // SAFETY: a split is the only kind of segment.
        let mut all = Vec::from_iter(segments.iter().map(|it| unsafe { it.split }));
        all.push(rte_eth_rxseg_split {
            length: 0,
            offset: 0,
            ..all[all.len() - 1]
        });
        all[0].offset += RTE_PKTMBUF_HEADROOM;
        let mut parts = Vec::new();
        for rte_eth_rxseg_split {
            mp: pool,
            length,
            offset,
            proto_hdr,
        } in all
        {
            // SAFETY: the pool is live.
            let room = unsafe { shim_pktmbuf_data_room_size(pool) }.saturating_sub(offset);
            if proto_hdr != 0 || room == 0 {
                return Err(Error::unsupported(
                    "the card splits only by length, and each part needs room",
                ));
            }
            parts.push(Part {
                pool,
                offset,
                length: if length == 0 { room } else { length.min(room) },
            });
        }
        let rest = std::array::from_fn(|index| parts[(index + 1).min(segments.len())]);
        Ok(Self {
            first: parts[0],
            rest,
            parts: segments.len(),
        })
    }

    pub fn first(&self) -> *mut rte_mempool {
        self.first.pool
    }

    pub(super) fn others(&self) -> &[Part] {
        &self.rest[..self.parts]
    }

    pub unsafe fn shape(&self) -> PoolShape {
        PoolShape {
            headroom: self.first.offset.into(),
            data_room: self.first.length.into(),
            // SAFETY: the pool is live.
            count: unsafe { (*self.first.pool).size } as usize,
            uniform: None,
            counts_fcs: false,
            counts_frames: false,
            split: Split::new(self.others().iter().map(|it| it.length)),
        }
    }
}

impl Part {
    /// The flags that its mbufs never lose.
    pub(super) unsafe fn lasting_flags(self) -> u64 {
        // SAFETY: the pool is live.
        let pinned =
            unsafe { shim_pktmbuf_priv_flags(self.pool) } & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF;
        if pinned != 0 { RTE_MBUF_F_EXTERNAL } else { 0 }
    }
}
