//! Every call that makes, changes or reads an object of verbs.
//!
//! Each takes what it depends on by a typed reference, and keeps it until it is destroyed. It fills
//! in every pointer of the attributes that it is given, so callers choose only numbers.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::flow_specs::Specs;
use crate::hw::context::Context;
use crate::hw::object::{Leaf, Object, call, create};
use crate::hw::options::FlowOptions;

pub(in crate::hw) type Shared<T> = Arc<Object<T>>;

/// Has the library describe an object's memory, through the member of its query for that kind.
macro_rules! describe {
    ($object:expr, $member:ident, $kind:ident, $made:expr) => {{
        let (mut query, mut made) = (mlx5dv_obj::default(), $made);
        (query.$member.in_, query.$member.out) = ($object.raw, &mut made);
        // SAFETY: the query names a live object of its kind, and room for the description.
        unsafe { call!($object, mlx5dv_init_obj(&mut query, $kind.into())) }.map(|()| made)
    }};
}

/// Returns the region and its key.
pub(super) fn register(
    context: &Arc<Context>,
    start: usize,
    size: usize,
    access: u32,
) -> Result<(Object<ibv_mr>, u32)> {
    let address = ptr::without_provenance_mut(start);
    let call = format!("ibv_reg_mr of {} KiB", size >> 10);
    // SAFETY: the kernel checks the range, and the library does not touch it.
    unsafe {
        let raw = ibv_reg_mr_iova2(context.domain(), address, size, start as u64, access);
        let region = Object::new(context, &call, raw, |it| ibv_dereg_mr(it))?;
        Ok((region, (*raw).lkey))
    }
}

impl Object<ibv_comp_channel> {
    pub fn comp_channel(context: &Arc<Context>) -> Result<Arc<Self>> {
        let raw = context.raw();
        // SAFETY: the context is open.
        let channel = unsafe {
            create!(
                context,
                ibv_create_comp_channel(raw),
                ibv_destroy_comp_channel
            )
        }?;
        context.set_nonblocking(channel.descriptor())?;
        Ok(Arc::new(channel))
    }

    /// Consumes an interrupt, if one waits.
    pub fn take_event(&self) -> bool {
        let (mut cq, mut unused) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and a CQ is not destroyed until its event is acknowledged.
        unsafe {
            let taken = ibv_get_cq_event(self.raw, &mut cq, &mut unused) == 0;
            if taken {
                ibv_ack_cq_events(cq, 1);
            }
            taken
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw).fd) }
    }
}

/// The context's events set `broken` when the CQ overruns.
pub(super) fn create_cq(
    context: &Arc<Context>,
    cqe: u32,
    own: &mut mlx5dv_cq_init_attr,
    channel: Option<&Shared<ibv_comp_channel>>,
    broken: &Arc<AtomicBool>,
) -> Result<(Shared<ibv_cq>, mlx5dv_cq)> {
    let general = &mut ibv_cq_init_attr_ex {
        cqe,
        cq_context: Arc::as_ptr(broken).cast_mut().cast(),
        channel: channel.map_or(ptr::null_mut(), |it| it.raw),
        ..Default::default()
    };
    let raw = context.raw();
    // SAFETY: the flag and the channel are kept below. An `ibv_cq_ex` starts as an `ibv_cq`.
    let cq = unsafe { create!(context, mlx5dv_create_cq(raw, general, own), ibv_destroy_cq) }?;
    cq.keep(Arc::new((broken.clone(), channel.cloned())));
    let made = describe!(cq, cq, MLX5DV_OBJ_CQ, mlx5dv_cq::default())?;
    Ok((Arc::new(cq), made))
}

/// Returns the RQ, its ring and its number.
pub(super) fn create_wq(
    cq: &Shared<ibv_cq>,
    general: &mut ibv_wq_init_attr,
    own: &mut mlx5dv_wq_init_attr,
) -> Result<(Shared<ibv_wq>, mlx5dv_rwq, u32)> {
    let (context, raw) = (&cq.context, cq.context.raw());
    (general.pd, general.cq) = (context.domain(), cq.raw);
    // SAFETY: the attributes name the context's domain, and the CQ that is kept below.
    let wq = unsafe { create!(context, mlx5dv_create_wq(raw, general, own), ibv_destroy_wq) }?;
    wq.keep(cq.clone());
    let made = describe!(wq, rwq, MLX5DV_OBJ_RWQ, mlx5dv_rwq::default())?;
    // SAFETY: the queue is alive.
    let number = unsafe { (*wq.raw).wq_num };
    Ok((Arc::new(wq), made, number))
}

impl Object<ibv_wq> {
    pub fn modify(&self, change: &mut ibv_wq_attr) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self, ibv_modify_wq(self.raw, change)) }
    }
}

/// A domain for the queues of one thread, which the library gives a register of their own.
pub(super) fn thread_domain(context: &Arc<Context>) -> Result<Object<ibv_pd>> {
    let (raw, plain) = (context.raw(), &mut Default::default());
    // SAFETY: the context is open.
    let thread = unsafe { create!(context, ibv_alloc_td(raw, plain), ibv_dealloc_td) }?;
    let both = &mut ibv_parent_domain_init_attr {
        pd: context.domain(),
        td: thread.raw,
        ..Default::default()
    };
    // SAFETY: the attributes name the context's domain, and the thread domain that is kept below.
    let domain = unsafe { create!(context, ibv_alloc_parent_domain(raw, both), ibv_dealloc_pd) }?;
    domain.keep(Arc::new(thread));
    Ok(domain)
}

/// A raw queue pair that has only an SQ, of at least so many WQEBBs. With `send_ops` the library
/// can write such WQEs itself.
fn create_send_qp(
    cq: &Shared<ibv_cq>,
    max_send_wr: u32,
    domain: Option<Object<ibv_pd>>,
    send_ops: Option<u32>,
) -> Result<(Object<ibv_qp>, mlx5dv_qp)> {
    let (context, raw) = (&cq.context, cq.context.raw());
    let general = &mut ibv_qp_init_attr_ex {
        qp_type: IBV_QPT_RAW_PACKET,
        send_cq: cq.raw,
        recv_cq: cq.raw,
        cap: ibv_qp_cap {
            max_send_wr,
            // This only sizes the ring.
            max_send_sge: 1,
            ..Default::default()
        },
        comp_mask: IBV_QP_INIT_ATTR_PD | send_ops.map_or(0, |_| IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
        pd: domain.as_ref().map_or(context.domain(), |it| it.raw),
        send_ops_flags: send_ops.unwrap_or(0).into(),
        ..Default::default()
    };
    // SAFETY: the attributes name a domain of the context, and the CQ. Both are kept below.
    let qp = unsafe { create!(context, ibv_create_qp_ex(raw, general), ibv_destroy_qp) }?;
    qp.keep(Arc::new((cq.clone(), domain)));
    let wanted = mlx5dv_qp {
        comp_mask: (MLX5DV_QP_MASK_UAR_MMAP_OFFSET | MLX5DV_QP_MASK_RAW_QP_HANDLES).into(),
        ..Default::default()
    };
    let made = describe!(qp, qp, MLX5DV_OBJ_QP, wanted)?;
    Ok((qp, made))
}

/// Returns the SQ, its ring and its number.
pub(super) fn create_sq(
    cq: &Shared<ibv_cq>,
    entries: u32,
    domain: Option<Object<ibv_pd>>,
) -> Result<(Object<ibv_qp>, mlx5dv_qp, u32)> {
    let (qp, made) = create_send_qp(cq, entries, domain, None)?;
    // SAFETY: the queue is alive.
    let number = unsafe { (*qp.raw).qp_num };
    Ok((qp, made, number))
}

/// The first WQEBB that the library would post to send a frame. The card never sees it.
pub(super) fn draft_wqe(cq: &Shared<ibv_cq>, frame: &[u8]) -> Result<[u8; 64]> {
    let (qp, made) = create_send_qp(cq, 4, None, Some(IBV_QP_EX_WITH_SEND))?;
    // SAFETY: the queue was made for these calls, which read only the frame and write only the
    // ring. That starts with a whole WQEBB.
    unsafe {
        let writer = ibv_qp_to_qp_ex(qp.raw);
        ibv_wr_start(writer);
        ibv_wr_send(writer);
        let address = frame.as_ptr().expose_provenance();
        ibv_wr_set_sge(writer, 0, address as u64, frame.len() as u32);
        let wqe = made.sq.buf.cast::<[u8; 64]>().read();
        ibv_wr_abort(writer);
        Ok(wqe)
    }
}

impl Object<ibv_qp> {
    pub fn modify(&self, change: &mut ibv_qp_attr, mask: u32) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self, ibv_modify_qp(self.raw, change, mask as c_int)) }
    }

    pub fn limit_rate(&self, limit: &mut ibv_qp_rate_limit_attr) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self, ibv_modify_qp_rate_limit(self.raw, limit)) }
    }

    /// Has the kernel read the state from the card.
    pub fn query_state(&self) -> Result<()> {
        let ((mut state, mut made), mask) = (Default::default(), IBV_QP_STATE as c_int);
        // SAFETY: the queue is alive, and the call fills both structs.
        unsafe { call!(self, ibv_query_qp(self.raw, &mut state, mask, &mut made)) }
    }
}

/// Returns the table and its number.
pub(super) fn create_table(
    context: &Arc<Context>,
    rqs: Vec<Shared<ibv_wq>>,
) -> Result<(Shared<ibv_rwq_ind_table>, u32)> {
    let mut entries: Vec<_> = rqs.iter().map(|rq| rq.raw).collect();
    let (raw, list) = (context.raw(), &mut ibv_rwq_ind_table_init_attr::default());
    (list.log_ind_tbl_size, list.ind_tbl) = (entries.len().ilog2(), entries.as_mut_ptr());
    // SAFETY: the array has that many live queues, which are kept below.
    let table = unsafe {
        create!(
            context,
            ibv_create_rwq_ind_table(raw, list),
            ibv_destroy_rwq_ind_table
        )
    }?;
    table.keep(Arc::new(rqs));
    // SAFETY: the table is alive.
    let number = unsafe { (*table.raw).ind_tbl_num };
    Ok((Arc::new(table), number as u32))
}

pub(super) fn create_hash_qp(
    table: &Shared<ibv_rwq_ind_table>,
    key: &[u8],
    fields: u32,
    own: &mut mlx5dv_qp_init_attr,
) -> Result<Shared<ibv_qp>> {
    let (context, raw) = (&table.context, table.context.raw());
    let general = &mut ibv_qp_init_attr_ex {
        qp_type: IBV_QPT_RAW_PACKET,
        comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        pd: context.domain(),
        rwq_ind_tbl: table.raw,
        rx_hash_conf: ibv_rx_hash_conf {
            rx_hash_function: IBV_RX_HASH_FUNC_TOEPLITZ as u8,
            rx_hash_key_len: key.len() as u8,
            rx_hash_key: key.as_ptr().cast_mut(),
            rx_hash_fields_mask: fields.into(),
        },
        ..Default::default()
    };
    // SAFETY: the key is only read, and the table is kept below.
    let qp = unsafe { create!(context, mlx5dv_create_qp(raw, general, own), ibv_destroy_qp) }?;
    qp.keep(table.clone());
    Ok(Arc::new(qp))
}

/// Counters of packets and of bytes.
pub(super) fn create_counters(context: &Arc<Context>) -> Result<Shared<ibv_counters>> {
    let (raw, plain) = (context.raw(), &mut Default::default());
    // SAFETY: the context is open.
    let set = unsafe {
        create!(
            context,
            ibv_create_counters(raw, plain),
            ibv_destroy_counters
        )
    }?;
    let (point, no_flow) = (&mut ibv_counter_attach_attr::default(), ptr::null_mut());
    for counted in [(0, IBV_COUNTER_PACKETS), (1, IBV_COUNTER_BYTES)] {
        (point.index, point.counter_desc) = counted;
        // SAFETY: the counters are alive.
        unsafe { call!(set, ibv_attach_counters_point_flow(set.raw, point, no_flow)) }?;
    }
    Ok(Arc::new(set))
}

impl Object<ibv_counters> {
    pub fn read(&self) -> Result<[u64; 2]> {
        let mut values = [0; 2];
        // SAFETY: the counters are alive, and there is room for both.
        unsafe { call!(self, ibv_read_counters(self.raw, values.as_mut_ptr(), 2, 0)) }?;
        Ok(values)
    }
}

pub(super) fn create_flow(
    qp: &Shared<ibv_qp>,
    port: u8,
    options: &FlowOptions,
    drops: bool,
    counter: Option<&Shared<ibv_counters>>,
) -> Result<Leaf<ibv_flow>> {
    let specs = Specs::of(options, drops, counter.map(|it| it.raw));
    let mut request = [vec![0; size_of::<ibv_flow_attr>() / 4], specs.words].concat();
    let header = ibv_flow_attr {
        type_: IBV_FLOW_ATTR_NORMAL,
        size: size_of_val(&request[..]) as u16,
        priority: options.level,
        num_of_specs: specs.count,
        port,
        ..Default::default()
    };
    let (context, start) = (&qp.context, request.as_mut_ptr().cast::<ibv_flow_attr>());
    // SAFETY: the request has aligned room for the header, and as many specifications follow it as
    // it says. The library frees no queue pair or counter that a flow has.
    unsafe {
        start.write(header);
        Leaf::new(context, "ibv_create_flow", ibv_create_flow(qp.raw, start))
    }
}
