//! CQs, RQs and SQs. Each has a ring that is as large as was asked, and lies in the context's arena.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::calls::{self, Shared};
use super::caps::format_bit;
use crate::hw::context::{Context, on_node};
use crate::hw::object::Object;
use crate::hw::options::{CqOptions, RqOptions, SqOptions, blue_flame_is_off, flag};
use crate::memory::{RingLayout, page_size};
use crate::prm::{CQ_ARM_REGISTER, DS_SIZE, WQEBB_SIZE};

/// The command, in a UAR's `mmap` offset, that asks for a non-cached mapping.
const MAP_NON_CACHED: u8 = 3;
/// From here up the command only names a UAR that was allocated on request.
const MAP_DYNAMIC: u8 = 9;

#[derive(Debug)]
pub(in crate::hw) struct Cq {
    object: Shared<ibv_cq>,
    pub layout: RingLayout,
}

impl Cq {
    /// The context's events set `broken` when the CQ overruns.
    pub fn new(
        context: &Arc<Context>,
        options: &CqOptions,
        channel: Option<&Shared<ibv_comp_channel>>,
        broken: &Arc<AtomicBool>,
    ) -> Result<Self> {
        let (entries, entry_size) = options.ring();
        let (compression, pad) = (options.compression, options.pad_entries);
        let given = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE
            | compression.map_or(0, |_| MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)
            | flag(pad, MLX5DV_CQ_INIT_ATTR_MASK_FLAGS);
        let own = &mut mlx5dv_cq_init_attr {
            comp_mask: given.into(),
            cqe_size: entry_size as u16,
            cqe_comp_res_format: compression.map_or(0, format_bit) as u8,
            flags: flag(pad, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD),
        };
        // The library takes the next power of two above the size that it is given.
        let create = || calls::create_cq(context, entries - 1, own, channel, broken);
        let (object, made) = on_node(options.numa_node, create)?;
        let layout = RingLayout {
            uar_offset: 0,
            start: context.ring(made.buf, (made.cqe_cnt, made.cqe_size), options.ring())?,
            entries,
            entry_size,
            record: context.address(made.dbrec)?,
            register: context.address(made.cq_uar)? + CQ_ARM_REGISTER,
            write_combining: false,
            blue_flame: 0,
            number: made.cqn,
        };
        Ok(Self { object, layout })
    }

    fn smallest(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, &CqOptions::default(), None, &Arc::default())
    }
}

#[derive(Debug)]
pub(in crate::hw) struct Rq {
    pub object: Shared<ibv_wq>,
    pub layout: RingLayout,
    pub number: u32,
}

impl Rq {
    pub fn new(cq: &Cq, options: &RqOptions) -> Result<Self> {
        let general = &mut ibv_wq_init_attr {
            wq_type: IBV_WQT_RQ,
            max_wr: options.entries.max(1),
            max_sge: options.segments.max(1),
            comp_mask: IBV_WQ_INIT_ATTR_FLAGS,
            create_flags: flag(options.vlan_strip, IBV_WQ_FLAGS_CVLAN_STRIPPING)
                | flag(options.keep_fcs, IBV_WQ_FLAGS_SCATTER_FCS)
                | flag(options.delay_drop, IBV_WQ_FLAGS_DELAY_DROP)
                | flag(options.end_padding, IBV_WQ_FLAGS_PCI_WRITE_END_PADDING),
            ..Default::default()
        };
        let own = &mut mlx5dv_wq_init_attr::default();
        if let Some(striding) = options.striding {
            own.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ.into();
            own.striding_rq_attrs.single_stride_log_num_of_bytes = striding.log_stride_size;
            own.striding_rq_attrs.single_wqe_log_num_of_strides = striding.log_strides;
        }
        let create = || calls::create_wq(&cq.object, general, own);
        let (object, made, number) = on_node(options.numa_node, create)?;
        let (context, (entries, entry_size)) = (&object.context, options.ring());
        let layout = RingLayout {
            start: context.ring(made.buf, (made.wqe_cnt, made.stride), options.ring())?,
            entries,
            entry_size,
            record: context.address(made.dbrec)?,
            ..cq.layout
        };
        Ok(Self {
            object,
            layout,
            number,
        })
    }

    /// One that is to take no frames, on a CQ of its own.
    pub fn smallest(context: &Arc<Context>) -> Result<Self> {
        Self::new(&Cq::smallest(context)?, &RqOptions::default())
    }

    /// As `smallest`, but it asks for delayed drops.
    pub fn delaying(context: &Arc<Context>) -> Result<Self> {
        Self::new(
            &Cq::smallest(context)?,
            &RqOptions {
                delay_drop: true,
                ..RqOptions::default()
            },
        )
    }

    pub fn rst_to_rdy(&self) -> Result<()> {
        self.modify(IBV_WQ_ATTR_STATE, IBV_WQS_RDY, 0)
    }

    pub fn to_rst(&self) -> Result<()> {
        match self.modify(IBV_WQ_ATTR_STATE, IBV_WQS_RESET, 0) {
            // The kernel names the state that it last set, which firmware may hold against it.
            Err(error) if error.errno() == libc::EINVAL => {
                self.modify(IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE, IBV_WQS_RESET, 0)
            }
            outcome => outcome,
        }
    }

    pub fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        let flags = flag(strip, IBV_WQ_FLAGS_CVLAN_STRIPPING);
        self.modify(IBV_WQ_ATTR_FLAGS, IBV_WQS_RDY, flags)
    }

    /// The mask says which fields count.
    fn modify(&self, attr_mask: u32, wq_state: ibv_wq_state, flags: u32) -> Result<()> {
        self.object.modify(&mut ibv_wq_attr {
            attr_mask,
            wq_state,
            curr_wq_state: IBV_WQS_ERR,
            flags,
            flags_mask: IBV_WQ_FLAGS_CVLAN_STRIPPING,
        })
    }
}

/// A domain whose queue gets a BlueFlame register of its own, if the machine allows BlueFlame. The
/// library shares other registers among queues, under a lock that only it can take.
fn blue_flame_domain(context: &Arc<Context>) -> Result<Option<Object<ibv_pd>>> {
    if blue_flame_is_off() {
        return Ok(None);
    }
    match calls::thread_domain(context) {
        Err(error) if error.errno() == libc::EOPNOTSUPP => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Debug)]
pub(in crate::hw) struct Sq {
    pub object: Object<ibv_qp>,
    pub layout: RingLayout,
    /// The number of the TIS that the kernel made for it.
    pub tis: u32,
    port: u8,
}

impl Sq {
    pub fn new(cq: &Cq, options: &SqOptions) -> Result<Self> {
        let (context, entries) = (&cq.object.context, options.entries.max(1));
        let own_domain = options.blue_flame.then(|| blue_flame_domain(context));
        let own_domain = own_domain.transpose()?.flatten();
        let has_own_register = own_domain.is_some();
        let create = || calls::create_sq(&cq.object, entries, own_domain);
        let (object, made, number) = on_node(options.numa_node, create)?;
        let (sq, page) = (made.sq, made.uar_mmap_offset as usize / page_size());
        let mapping = (page >> 8) as u8;
        let asked = (sq.wqe_cnt.max(entries), WQEBB_SIZE as u32);
        // A UAR allocated on request has no BlueFlame buffer exactly when it is non-cached.
        let non_cached = mapping == MAP_NON_CACHED || (mapping >= MAP_DYNAMIC && made.bf.size == 0);
        let layout = RingLayout {
            uar_offset: made.uar_mmap_offset,
            start: context.ring(sq.buf, (sq.wqe_cnt, sq.stride), asked)?,
            entries: sq.wqe_cnt,
            entry_size: sq.stride,
            // The first word is for a queue pair's RQ.
            record: context.address(made.dbrec)? + size_of::<u32>(),
            register: context.address(made.bf.reg)?,
            write_combining: !non_cached,
            blue_flame: flag(has_own_register && !non_cached, made.bf.size) as u16,
            number,
        };
        Ok(Self {
            object,
            layout,
            tis: made.tisn,
            port: options.port,
        })
    }

    /// One that is to send nothing, on a CQ of its own.
    pub fn smallest(context: &Arc<Context>) -> Result<Self> {
        Self::new(&Cq::smallest(context)?, &SqOptions::default())
    }

    pub fn rst_to_rdy(&self) -> Result<()> {
        self.enter(IBV_QPS_INIT, Some(self.port))?;
        self.enter(IBV_QPS_RTR, None)?;
        self.enter(IBV_QPS_RTS, None)
    }

    /// In kilobits a second, or 0 for none. The queue is ready.
    pub fn limit_rate(&self, rate_limit: u32) -> Result<()> {
        self.object.limit_rate(&mut ibv_qp_rate_limit_attr {
            rate_limit,
            ..Default::default()
        })
    }

    pub fn to_rst(&self) -> Result<()> {
        // The kernel tells the card which state to leave, and learns of an error only by a query.
        self.object.query_state()?;
        self.enter(IBV_QPS_RESET, None)
    }

    fn enter(&self, qp_state: ibv_qp_state, port: Option<u8>) -> Result<()> {
        let change = &mut ibv_qp_attr {
            qp_state,
            port_num: port.unwrap_or(0),
            ..Default::default()
        };
        let mask = IBV_QP_STATE | flag(port.is_some(), IBV_QP_PORT);
        self.object.modify(change, mask)
    }
}

/// Whether libmlx5 would put a frame's header in its WQE. It does unless the kernel has told it
/// that the card needs none, and shows that only in what it writes.
pub(in crate::hw) fn library_inlines(context: &Arc<Context>) -> Result<bool> {
    /// In the Ethernet segment, which follows the control segment.
    const INLINE_HEADER_SIZE: usize = DS_SIZE + 12;
    let wqe = calls::draft_wqe(&Cq::smallest(context)?.object, &[0; 60])?;
    Ok(wqe[INLINE_HEADER_SIZE..][..2] != [0, 0])
}
