//! Receive queues, which verbs calls work queues.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::object::Object;
use super::{Cq, KeepAlive};
use crate::lock;
use crate::prm::Striding;

const SEGMENT_SIZE: u32 = 16;

/// How to make a receive queue.
#[derive(Debug, Clone, Default)]
pub struct RqOptions {
    /// The descriptors, at least.
    pub entries: u32,
    /// The buffers in each descriptor. Zero means one.
    pub segments: u32,
    /// Makes it a striding queue.
    pub striding: Option<Striding>,
    /// Strips the outer VLAN tag.
    pub vlan_strip: bool,
    /// Leaves the FCS in the frame.
    pub keep_fcs: bool,
    /// Lets the card write on to the end of the cache line.
    pub end_padding: bool,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

/// The memory of a receive queue, valid while its [`Rq`] lives.
#[derive(Debug, Clone, Copy)]
pub struct RqRing {
    /// The first descriptor, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of descriptors: the request rounded up to a power of two, and to 64 bytes.
    pub entries: u32,
    /// The bytes in each.
    pub entry_size: u32,
    /// The big-endian count of descriptors posted.
    pub doorbell_record: NonNull<u32>,
}

// SAFETY: these are only addresses; whoever uses them answers for that.
unsafe impl Send for RqRing {}
// SAFETY: as above.
unsafe impl Sync for RqRing {}

/// A receive queue. It starts in the reset state.
#[derive(Debug)]
pub struct Rq {
    handle: Object<ibv_wq>,
    ring: RqRing,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    ready: bool,
    strips_vlan: bool,
    /// Linux and DPDK change stripping only in a ready RQ, so a change may have to wait.
    wants_vlan_strip: bool,
}

impl Rq {
    /// Makes the queue, and checks its shape.
    pub fn new(cq: &Arc<Cq>, options: &RqOptions) -> Result<Arc<Self>> {
        let context = cq.handle().context();
        let flag = |wanted, flag| if wanted { flag } else { 0 };
        let create_flags = flag(options.vlan_strip, IBV_WQ_FLAGS_CVLAN_STRIPPING)
            | flag(options.keep_fcs, IBV_WQ_FLAGS_SCATTER_FCS)
            | flag(options.end_padding, IBV_WQ_FLAGS_PCI_WRITE_END_PADDING);
        let segments = options.segments.max(1);
        let mut general = ibv_wq_init_attr {
            wq_type: IBV_WQT_RQ,
            max_wr: options.entries,
            max_sge: segments,
            pd: context.domain(),
            cq: cq.handle().raw(),
            comp_mask: IBV_WQ_INIT_ATTR_FLAGS,
            create_flags,
            ..Default::default()
        };
        let mut own = mlx5dv_wq_init_attr::default();
        if let Some(striding) = options.striding {
            own.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ.into();
            own.striding_rq_attrs.single_stride_log_num_of_bytes = striding.log_stride_size;
            own.striding_rq_attrs.single_wqe_log_num_of_strides = striding.log_strides;
        }
        // SAFETY: the attributes name live objects, and the CQ is kept below.
        let handle = super::context::on_node(options.numa_node, || unsafe {
            let wq = mlx5dv_create_wq(context.raw(), &mut general, &mut own);
            Object::new(context, "mlx5dv_create_wq", wq, ibv_destroy_wq)
        })?;
        handle.keep(cq.clone());

        let mut shape = mlx5dv_rwq::default();
        let mut query = mlx5dv_obj::default();
        (query.rwq.in_, query.rwq.out) = (handle.raw(), &mut shape);
        context.expose(&mut query, MLX5DV_OBJ_RWQ)?;
        let header = u32::from(options.striding.is_some());
        let entry_size = (segments + header).next_power_of_two() * SEGMENT_SIZE;
        let entries = options.entries.next_power_of_two().max(64 / entry_size);
        let made = (shape.wqe_cnt, shape.stride);
        let surprise = || context.surprise(format_args!("a WQ of {} by {} bytes", made.0, made.1));
        if made != (entries, entry_size) {
            return Err(surprise());
        }
        let ring = RqRing {
            buffer: context.ring(shape.buf.cast(), entries, entry_size)?,
            entries,
            entry_size,
            doorbell_record: NonNull::new(shape.dbrec).ok_or_else(surprise)?,
        };
        Ok(Arc::new(Self {
            handle,
            ring,
            state: Mutex::new(State {
                ready: false,
                strips_vlan: options.vlan_strip,
                wants_vlan_strip: options.vlan_strip,
            }),
        }))
    }

    /// The ring.
    pub fn ring(&self) -> RqRing {
        self.ring
    }

    /// From reset to ready. This zeroes the doorbell record, so announce buffers afterwards.
    pub fn ready(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.ready {
            self.enter(IBV_WQS_RESET, None)?;
            state.ready = false;
        }
        self.enter(IBV_WQS_RDY, None)?;
        state.ready = true;
        let wanted = state.wants_vlan_strip;
        self.strip_vlan(&mut state, wanted).inspect_err(|_| {
            // No buffer is announced, so the card touches none even if this fails too.
            state.ready = self.enter(IBV_WQS_RESET, None).is_err();
        })
    }

    /// From ready, or from error, to reset. Once this succeeds the card writes to no buffer.
    pub fn reset(&self) -> Result<()> {
        let mut state = lock(&self.state);
        match self.enter(IBV_WQS_RESET, None) {
            // The kernel names the state that it last set, which firmware may hold against it.
            Err(error) if error.errno() == libc::EINVAL => {
                self.enter(IBV_WQS_RESET, Some(IBV_WQS_ERR))?;
            }
            outcome => outcome?,
        }
        state.ready = false;
        Ok(())
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub fn keep_until_destroyed(&self, used: KeepAlive) {
        self.handle.keep(used);
    }

    /// Turns VLAN stripping on or off, now or when the queue is next ready.
    pub fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if state.ready {
            self.strip_vlan(&mut state, strip)?;
        }
        state.wants_vlan_strip = strip;
        Ok(())
    }

    fn strip_vlan(&self, state: &mut State, strip: bool) -> Result<()> {
        if state.strips_vlan != strip {
            self.modify(ibv_wq_attr {
                attr_mask: IBV_WQ_ATTR_FLAGS,
                flags_mask: IBV_WQ_FLAGS_CVLAN_STRIPPING,
                flags: if strip {
                    IBV_WQ_FLAGS_CVLAN_STRIPPING
                } else {
                    0
                },
                ..Default::default()
            })?;
            state.strips_vlan = strip;
        }
        Ok(())
    }

    pub(super) fn handle(&self) -> &Object<ibv_wq> {
        &self.handle
    }

    fn enter(&self, wq_state: ibv_wq_state, from: Option<ibv_wq_state>) -> Result<()> {
        self.modify(ibv_wq_attr {
            attr_mask: IBV_WQ_ATTR_STATE | from.map_or(0, |_| IBV_WQ_ATTR_CURR_STATE),
            curr_wq_state: from.unwrap_or_default(),
            wq_state,
            ..Default::default()
        })
    }

    fn modify(&self, mut change: ibv_wq_attr) -> Result<()> {
        // SAFETY: the queue is alive.
        let status = unsafe { ibv_modify_wq(self.handle.raw(), &mut change) };
        self.handle.context().check("ibv_modify_wq", status)
    }
}
