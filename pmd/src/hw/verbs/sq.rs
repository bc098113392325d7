//! Send queues, which verbs wraps in raw-packet queue pairs.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::object::Object;
use super::{Cq, KeepAlive, page_size};

const BLOCK_SIZE: u32 = 64;
/// The command, in a register page's `mmap` offset, that asks for a non-cached mapping.
const MAP_NON_CACHED: u8 = 3;
/// From here up the command only names a page that was allocated on request.
const MAP_DYNAMIC: u8 = 9;

/// How to make a send queue. The ring holds `entries` of the largest descriptor.
#[derive(Debug, Clone, Default)]
pub struct SqOptions {
    /// The port's number on its device.
    pub port: u8,
    /// The descriptors.
    pub entries: u32,
    /// The most inline bytes in one.
    pub max_inline: u32,
    /// The longest TSO header, or zero.
    pub max_tso_header: u16,
    /// Has the card pace the queue.
    pub rate_limit_kbps: Option<u32>,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

/// The memory of a send queue, valid while its [`Sq`] lives.
#[derive(Debug, Clone, Copy)]
pub struct SqRing {
    /// The first block, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of 64-byte blocks, a power of two.
    pub blocks: u32,
    /// The big-endian count of blocks posted: the record's second word.
    pub doorbell_record: NonNull<u32>,
    /// The doorbell register, which other queues may share.
    pub register: NonNull<u64>,
    /// Whether a write to the register needs a barrier after it.
    pub write_combining: bool,
    /// The queue's number.
    pub qpn: u32,
}

// SAFETY: these are only addresses; whoever uses them answers for that.
unsafe impl Send for SqRing {}
// SAFETY: as above.
unsafe impl Sync for SqRing {}

/// A send queue. It starts in the reset state.
#[derive(Debug)]
pub struct Sq {
    handle: Object<ibv_qp>,
    ring: SqRing,
    port: u8,
    /// Zero for none.
    rate_limit_kbps: AtomicU32,
}

impl Sq {
    /// Makes the queue, and checks its shape.
    pub fn new(cq: &Arc<Cq>, options: &SqOptions) -> Result<Arc<Self>> {
        let context = cq.handle().context();
        let mut attributes = ibv_qp_init_attr_ex {
            qp_type: IBV_QPT_RAW_PACKET,
            send_cq: cq.handle().raw(),
            recv_cq: cq.handle().raw(),
            cap: ibv_qp_cap {
                max_send_wr: options.entries,
                // This only sizes the ring.
                max_send_sge: 1,
                max_inline_data: options.max_inline,
                ..Default::default()
            },
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd: context.domain(),
            max_tso_header: options.max_tso_header,
            ..Default::default()
        };
        if options.max_tso_header > 0 {
            attributes.comp_mask |= IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
        }
        // SAFETY: the attributes name live objects, and the CQ is kept below.
        let handle = super::context::on_node(options.numa_node, || unsafe {
            let qp = ibv_create_qp_ex(context.raw(), &mut attributes);
            Object::new(context, "ibv_create_qp_ex", qp, ibv_destroy_qp)
        })?;
        handle.keep(cq.clone());

        let comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET.into();
        let mut shape = mlx5dv_qp {
            comp_mask,
            ..Default::default()
        };
        let mut query = mlx5dv_obj::default();
        (query.qp.in_, query.qp.out) = (handle.raw(), &mut shape);
        context.expose(&mut query, MLX5DV_OBJ_QP)?;
        let (blocks, size) = (shape.sq.wqe_cnt, shape.sq.stride);
        let surprise = || context.surprise(format_args!("an SQ of {blocks} by {size} bytes"));
        if blocks < options.entries || size != BLOCK_SIZE {
            return Err(surprise());
        }
        let record = NonNull::new(shape.dbrec).ok_or_else(surprise)?;
        let mapping = ((shape.uar_mmap_offset as usize / page_size()) >> 8) as u8;
        // Such a page has no BlueFlame buffer exactly when it is non-cached.
        let non_cached =
            mapping == MAP_NON_CACHED || (mapping >= MAP_DYNAMIC && shape.bf.size == 0);
        let ring = SqRing {
            buffer: context.ring(shape.sq.buf.cast(), blocks, size)?,
            blocks,
            // SAFETY: a record has two words.
            doorbell_record: unsafe { record.add(1) },
            register: NonNull::new(shape.bf.reg.cast()).ok_or_else(surprise)?,
            write_combining: !non_cached,
            // SAFETY: the queue is alive.
            qpn: unsafe { (*handle.raw()).qp_num },
        };
        let port = options.port;
        let rate_limit_kbps = options.rate_limit_kbps.unwrap_or(0).into();
        Ok(Arc::new(Self {
            handle,
            ring,
            port,
            rate_limit_kbps,
        }))
    }

    /// The ring.
    pub fn ring(&self) -> SqRing {
        self.ring
    }

    /// From reset to ready, with the rate limit. After a failure, reset before trying again.
    pub fn ready(&self) -> Result<()> {
        self.enter(IBV_QPS_INIT, IBV_QP_PORT)?;
        self.enter(IBV_QPS_RTR, 0)?;
        self.enter(IBV_QPS_RTS, 0)?;
        match self.rate_limit_kbps.load(Relaxed) {
            0 => Ok(()),
            rate => self.set_rate_limit(Some(rate)),
        }
    }

    /// Changes the rate limit of a ready queue, from any thread. It outlasts a reset.
    pub fn set_rate_limit(&self, kbps: Option<u32>) -> Result<()> {
        let rate_limit = kbps.unwrap_or(0);
        let mut limit = ibv_qp_rate_limit_attr {
            rate_limit,
            ..Default::default()
        };
        // SAFETY: the queue is alive.
        let status = unsafe { ibv_modify_qp_rate_limit(self.handle.raw(), &mut limit) };
        self.handle
            .context()
            .check("ibv_modify_qp_rate_limit", status)?;
        self.rate_limit_kbps.store(rate_limit, Relaxed);
        Ok(())
    }

    /// From any state to reset, which zeroes the doorbell record. The card then reads no buffer.
    pub fn reset(&self) -> Result<()> {
        // The kernel tells the card which state to leave, and learns of an error only by a query.
        let (mut state, mut shape) = Default::default();
        let mask = IBV_QP_STATE as i32;
        // SAFETY: the queue is alive.
        let status = unsafe { ibv_query_qp(self.handle.raw(), &mut state, mask, &mut shape) };
        self.handle.context().check("ibv_query_qp", status)?;
        self.enter(IBV_QPS_RESET, 0)
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub fn keep_until_destroyed(&self, used: KeepAlive) {
        self.handle.keep(used);
    }

    fn enter(&self, qp_state: ibv_qp_state, also: ibv_qp_attr_mask) -> Result<()> {
        let mut change = ibv_qp_attr {
            qp_state,
            port_num: self.port,
            ..Default::default()
        };
        let mask = (IBV_QP_STATE | also) as i32;
        // SAFETY: the queue is alive.
        let status = unsafe { ibv_modify_qp(self.handle.raw(), &mut change, mask) };
        self.handle.context().check("ibv_modify_qp", status)
    }
}
