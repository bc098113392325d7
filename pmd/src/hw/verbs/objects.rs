//! The calls that make, change and destroy objects.
//!
//! Each takes what it depends on by a typed reference, and keeps it until it is destroyed.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{any, fmt, io, mem, ptr};

use pollux_ethdev::Result;
use pollux_ethdev::flow::Count;
use rdma_core_sys::*;

use super::caps::{RELAXED_ORDERING_IS_SLOW, format_bit};
use super::context::Context;
use super::flow_specs::Specs;
use crate::hw::{FlowOptions, HashFields, RqOptions, SqOptions, TirOptions};
use crate::lock;
use crate::memory::{KeepAlive, RingLayout, page_size};
use crate::prm::{CQ_ARM_REGISTER, DS_SIZE, MiniFormat, WQEBB_SIZE};

/// The command, in a UAR's `mmap` offset, that asks for a non-cached mapping.
const MAP_NON_CACHED: u8 = 3;
/// From here up the command only names a UAR that was allocated on request.
const MAP_DYNAMIC: u8 = 9;

/// Makes a call that returns an errno.
macro_rules! call {
    ($object:expr, $call:ident $arguments:tt) => {
        $object.context.check(stringify!($call), $call $arguments)
    };
}

/// Makes a call that returns a new object, which `$destroy` destroys.
macro_rules! create {
    ($context:expr, $call:ident $arguments:tt, $destroy:ident) => {
        Object::new($context, stringify!($call), $call $arguments.cast(), $destroy)
    };
}

/// Has the library describe an object's memory, through the member of its query for that kind.
macro_rules! describe {
    ($object:expr, $member:ident, $kind:ident, $made:expr) => {{
        let (mut query, mut made) = (mlx5dv_obj::default(), $made);
        (query.$member.in_, query.$member.out) = ($object.raw, &mut made);
        // SAFETY: the query names a live object of its kind, and room for the description.
        unsafe { call!($object, mlx5dv_init_obj(&mut query, $kind.into())) }.map(|()| made)
    }};
}

fn flag(wanted: bool, flag: u32) -> u32 {
    if wanted { flag } else { 0 }
}

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// Destroys its object, and only then lets go of what the object uses.
struct Object<T> {
    raw: *mut T,
    destroy: Destroy<T>,
    kept: Mutex<Vec<KeepAlive>>,
    context: Arc<Context>,
}

// SAFETY: libibverbs lets any thread use or destroy an object.
unsafe impl<T> Send for Object<T> {}
// SAFETY: its calls lock what they change.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `call` has just returned `raw`: null, or a new object of `context` that `destroy` destroys.
    unsafe fn new(
        context: &Arc<Context>,
        call: &str,
        raw: *mut T,
        destroy: Destroy<T>,
    ) -> Result<Self> {
        Ok(Self {
            raw: context.created(call, raw)?,
            destroy,
            kept: Mutex::default(),
            context: Arc::clone(context),
        })
    }

    fn keep(&self, used: KeepAlive) {
        let mut kept = lock(&self.kept);
        // Repeats come from a queue that is restarted, so they are among the last.
        if !kept.iter().rev().take(8).any(|it| Arc::ptr_eq(it, &used)) {
            kept.push(used);
        }
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.raw.fmt(f)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if self.context.is_inherited() {
            return;
        }
        // SAFETY: the object is ours, and everything that used it kept it.
        let status = unsafe { (self.destroy)(self.raw) };
        if status != 0 && !self.context.check_removed() {
            let cause = io::Error::from_raw_os_error(status.abs());
            let kind = any::type_name::<T>();
            log::error!("cannot destroy a {kind}: {cause}; the memory that it uses is leaked");
            mem::forget((mem::take(&mut *lock(&self.kept)), self.context.clone()));
        }
    }
}

/// Pinned memory that WQEs may name with its key.
#[derive(Debug)]
pub struct MemoryRegion(Object<ibv_mr>);

impl MemoryRegion {
    /// Pins `size` bytes at `start`. That alone lets the card touch nothing: only a WQE does.
    ///
    /// # Errors
    /// `Exhausted` beyond the limit on locked memory, and `System` if the range is not mapped.
    pub fn register(context: &Arc<Context>, start: usize, size: usize) -> Result<Self> {
        let ordering = flag(!*RELAXED_ORDERING_IS_SLOW, IBV_ACCESS_RELAXED_ORDERING);
        let access = IBV_ACCESS_LOCAL_WRITE | ordering;
        let address = ptr::without_provenance_mut(start);
        let call = format!("ibv_reg_mr of {} KiB", size >> 10);
        // SAFETY: the kernel checks the range, and the library does not touch it.
        unsafe {
            let region = ibv_reg_mr_iova2(context.domain(), address, size, start as u64, access);
            Object::new(context, &call, region, ibv_dereg_mr).map(Self)
        }
    }

    /// The key, in the host's byte order.
    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is alive, and its key never changes.
        unsafe { (*self.0.raw).lkey }
    }

    /// Holds the memory's owner until the region is deregistered.
    pub fn keep_until_destroyed(&self, owner: KeepAlive) {
        self.0.keep(owner);
    }
}

/// A descriptor that an armed CQ makes readable. It can serve one CQ after another.
#[derive(Debug)]
pub struct CompChannel(Object<ibv_comp_channel>);

impl CompChannel {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let raw = context.raw();
        // SAFETY: the context is open.
        let channel = Self(unsafe {
            create!(
                context,
                ibv_create_comp_channel(raw),
                ibv_destroy_comp_channel
            )
        }?);
        context.set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// Consumes the interrupts that wait, and counts them. Each advances the arming sequence number.
    pub(crate) fn take_events(&self) -> u32 {
        let (mut cq, mut unused, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the channel is alive, and a CQ is not destroyed until its event is acknowledged.
        unsafe {
            while ibv_get_cq_event(self.0.raw, &mut cq, &mut unused) == 0 {
                ibv_ack_cq_events(cq, 1);
                count += 1;
            }
        }
        count
    }
}

impl AsFd for CompChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw).fd) }
    }
}

/// An object with a ring, which is as large as was asked and lies in the context's arena.
pub(crate) struct Queue<T>(Object<T>, RingLayout);

pub(crate) type Cq = Queue<ibv_cq>;
pub(crate) type Rq = Queue<ibv_wq>;
pub(crate) type Sq = Queue<ibv_qp>;

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl<T> Queue<T> {
    pub fn layout(&self) -> RingLayout {
        self.1
    }

    pub fn keep(&self, used: KeepAlive) {
        self.0.keep(used);
    }
}

impl Cq {
    /// The context's events set `broken` when the CQ overruns.
    pub fn new(
        context: &Arc<Context>,
        (entries, entry_size): (u32, u32),
        compression: Option<MiniFormat>,
        pad: bool,
        channel: Option<&Arc<CompChannel>>,
        broken: &Arc<AtomicBool>,
    ) -> Result<Arc<Self>> {
        let general = &mut ibv_cq_init_attr_ex {
            // The library takes the next power of two above this.
            cqe: entries - 1,
            cq_context: Arc::as_ptr(broken).cast_mut().cast(),
            channel: channel.map_or(ptr::null_mut(), |it| it.0.raw),
            ..Default::default()
        };
        let given = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE
            | compression.map_or(0, |_| MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)
            | flag(pad, MLX5DV_CQ_INIT_ATTR_MASK_FLAGS);
        let own = &mut mlx5dv_cq_init_attr {
            comp_mask: given.into(),
            cqe_size: entry_size as u16,
            cqe_comp_res_format: compression.map_or(0, format_bit) as u8,
            flags: flag(pad, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD),
        };
        let raw = context.raw();
        // SAFETY: the flag and the channel are kept below. An `ibv_cq_ex` starts as an `ibv_cq`.
        let cq = unsafe { create!(context, mlx5dv_create_cq(raw, general, own), ibv_destroy_cq) }?;
        cq.keep(Arc::new((broken.clone(), channel.cloned())));
        let made = describe!(cq, cq, MLX5DV_OBJ_CQ, mlx5dv_cq::default())?;
        let size = (made.cqe_cnt, made.cqe_size);
        let ring = RingLayout {
            start: context.ring(made.buf, size, (entries, entry_size))?,
            entries,
            entry_size,
            record: context.address(made.dbrec)?,
            register: context.address(made.cq_uar)? + CQ_ARM_REGISTER,
            write_combining: false,
            blue_flame: 0,
            number: made.cqn,
        };
        Ok(Arc::new(Self(cq, ring)))
    }
}

impl Rq {
    pub fn new(cq: &Arc<Cq>, options: &RqOptions) -> Result<Arc<Self>> {
        let (context, segments) = (&cq.0.context, options.segments.max(1));
        let general = &mut ibv_wq_init_attr {
            wq_type: IBV_WQT_RQ,
            max_wr: options.entries,
            max_sge: segments,
            pd: context.domain(),
            cq: cq.0.raw,
            comp_mask: IBV_WQ_INIT_ATTR_FLAGS,
            create_flags: flag(options.vlan_strip, IBV_WQ_FLAGS_CVLAN_STRIPPING)
                | flag(options.keep_fcs, IBV_WQ_FLAGS_SCATTER_FCS)
                | flag(options.end_padding, IBV_WQ_FLAGS_PCI_WRITE_END_PADDING),
            ..Default::default()
        };
        let own = &mut mlx5dv_wq_init_attr::default();
        if let Some(striding) = options.striding {
            own.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ.into();
            own.striding_rq_attrs.single_stride_log_num_of_bytes = striding.log_stride_size;
            own.striding_rq_attrs.single_wqe_log_num_of_strides = striding.log_strides;
        }
        let raw = context.raw();
        // SAFETY: the attributes name the context's domain, and the CQ that is kept below.
        let wq = unsafe { create!(context, mlx5dv_create_wq(raw, general, own), ibv_destroy_wq) }?;
        wq.keep(cq.clone());
        let made = describe!(wq, rwq, MLX5DV_OBJ_RWQ, mlx5dv_rwq::default())?;
        let header = u32::from(options.striding.is_some());
        let entry_size = (segments + header).next_power_of_two() * DS_SIZE as u32;
        let fewest = WQEBB_SIZE as u32 / entry_size;
        let entries = options.entries.next_power_of_two().max(fewest);
        let ring = RingLayout {
            start: context.ring(made.buf, (made.wqe_cnt, made.stride), (entries, entry_size))?,
            entries,
            entry_size,
            record: context.address(made.dbrec)?,
            ..cq.1
        };
        Ok(Arc::new(Self(wq, ring)))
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
        let mut change = ibv_wq_attr {
            attr_mask,
            wq_state,
            curr_wq_state: IBV_WQS_ERR,
            flags,
            flags_mask: IBV_WQ_FLAGS_CVLAN_STRIPPING,
        };
        // SAFETY: the queue is alive.
        unsafe { call!(self.0, ibv_modify_wq(self.0.raw, &mut change)) }
    }
}

/// A domain whose queue gets a BlueFlame register of its own, if the machine allows BlueFlame. The
/// library shares other registers among queues, under a lock that only it can take.
fn blue_flame_domain(context: &Arc<Context>) -> Result<Option<Object<ibv_pd>>> {
    if std::env::var_os("MLX5_SHUT_UP_BF").is_some_and(|it| it != "0") {
        return Ok(None);
    }
    let (raw, plain) = (context.raw(), &mut Default::default());
    // SAFETY: the context is open.
    let thread = match unsafe { create!(context, ibv_alloc_td(raw, plain), ibv_dealloc_td) } {
        Err(error) if error.errno() == libc::EOPNOTSUPP => return Ok(None),
        outcome => outcome?,
    };
    let both = &mut ibv_parent_domain_init_attr {
        pd: context.domain(),
        td: thread.raw,
        ..Default::default()
    };
    // SAFETY: the attributes name the context's domain, and the thread domain that is kept below.
    let domain = unsafe { create!(context, ibv_alloc_parent_domain(raw, both), ibv_dealloc_pd) }?;
    domain.keep(Arc::new(thread));
    Ok(Some(domain))
}

impl Sq {
    pub fn new(cq: &Arc<Cq>, options: &SqOptions) -> Result<Self> {
        let context = &cq.0.context;
        let own_domain = options.blue_flame.then(|| blue_flame_domain(context));
        let own_domain = own_domain.transpose()?.flatten();
        let general = &mut ibv_qp_init_attr_ex {
            qp_type: IBV_QPT_RAW_PACKET,
            send_cq: cq.0.raw,
            recv_cq: cq.0.raw,
            cap: ibv_qp_cap {
                max_send_wr: options.entries,
                // This only sizes the ring.
                max_send_sge: 1,
                ..Default::default()
            },
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd: own_domain.as_ref().map_or(context.domain(), |it| it.raw),
            ..Default::default()
        };
        let raw = context.raw();
        // SAFETY: the attributes name a domain of the context, and the CQ. Both are kept below.
        let qp = unsafe { create!(context, ibv_create_qp_ex(raw, general), ibv_destroy_qp) }?;
        let has_own_register = own_domain.is_some();
        qp.keep(Arc::new((cq.clone(), own_domain)));
        let wanted = mlx5dv_qp {
            comp_mask: MLX5DV_QP_MASK_UAR_MMAP_OFFSET.into(),
            ..Default::default()
        };
        let made = describe!(qp, qp, MLX5DV_OBJ_QP, wanted)?;
        let (sq, page) = (made.sq, made.uar_mmap_offset as usize / page_size());
        let mapping = (page >> 8) as u8;
        let asked = (sq.wqe_cnt.max(options.entries), WQEBB_SIZE as u32);
        // A UAR allocated on request has no BlueFlame buffer exactly when it is non-cached.
        let non_cached = mapping == MAP_NON_CACHED || (mapping >= MAP_DYNAMIC && made.bf.size == 0);
        let ring = RingLayout {
            start: context.ring(sq.buf, (sq.wqe_cnt, sq.stride), asked)?,
            entries: sq.wqe_cnt,
            entry_size: sq.stride,
            // The first word is for a queue pair's RQ.
            record: context.address(made.dbrec)? + size_of::<u32>(),
            register: context.address(made.bf.reg)?,
            write_combining: !non_cached,
            blue_flame: flag(has_own_register && !non_cached, made.bf.size) as u16,
            // SAFETY: the queue is alive.
            number: unsafe { (*qp.raw).qp_num },
        };
        Ok(Self(qp, ring))
    }

    pub fn rst_to_rdy(&self, options: &SqOptions) -> Result<()> {
        self.enter(IBV_QPS_INIT, Some(options.port))?;
        self.enter(IBV_QPS_RTR, None)?;
        self.enter(IBV_QPS_RTS, None)?;
        let Some(rate_limit) = options.rate_limit_kbps else {
            return Ok(());
        };
        let mut limit = ibv_qp_rate_limit_attr {
            rate_limit,
            ..Default::default()
        };
        // SAFETY: the queue is alive.
        unsafe { call!(self.0, ibv_modify_qp_rate_limit(self.0.raw, &mut limit)) }
    }

    pub fn to_rst(&self) -> Result<()> {
        // The kernel tells the card which state to leave, and learns of an error only by a query.
        let ((mut state, mut made), mask) = (Default::default(), IBV_QP_STATE as c_int);
        // SAFETY: the queue is alive, and the call fills both structs.
        unsafe {
            call!(
                self.0,
                ibv_query_qp(self.0.raw, &mut state, mask, &mut made)
            )
        }?;
        self.enter(IBV_QPS_RESET, None)
    }

    fn enter(&self, qp_state: ibv_qp_state, port: Option<u8>) -> Result<()> {
        let mut change = ibv_qp_attr {
            qp_state,
            port_num: port.unwrap_or(0),
            ..Default::default()
        };
        let mask = (IBV_QP_STATE | flag(port.is_some(), IBV_QP_PORT)) as c_int;
        // SAFETY: the queue is alive.
        unsafe { call!(self.0, ibv_modify_qp(self.0.raw, &mut change, mask)) }
    }
}

#[derive(Debug)]
pub(crate) struct Rqt(Object<ibv_rwq_ind_table>);

impl Rqt {
    pub fn new(context: &Arc<Context>, rqs: Vec<Arc<Rq>>) -> Result<Arc<Self>> {
        assert!(rqs.len().is_power_of_two());
        let mut entries: Vec<_> = rqs.iter().map(|rq| rq.0.raw).collect();
        let (raw, table) = (context.raw(), &mut ibv_rwq_ind_table_init_attr::default());
        (table.log_ind_tbl_size, table.ind_tbl) = (entries.len().ilog2(), entries.as_mut_ptr());
        // SAFETY: the array has that many live queues, which are kept below.
        let rqt = unsafe {
            create!(
                context,
                ibv_create_rwq_ind_table(raw, table),
                ibv_destroy_rwq_ind_table
            )
        }?;
        rqt.keep(Arc::new(rqs));
        Ok(Arc::new(Self(rqt)))
    }
}

#[derive(Debug)]
pub(crate) struct Tir(Object<ibv_qp>);

impl Tir {
    pub fn new(rqt: &Arc<Rqt>, options: &TirOptions, loopback: bool) -> Result<Arc<Self>> {
        let (context, raw) = (&rqt.0.context, rqt.0.context.raw());
        let general = &mut ibv_qp_init_attr_ex {
            qp_type: IBV_QPT_RAW_PACKET,
            comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
            pd: context.domain(),
            rwq_ind_tbl: rqt.0.raw,
            rx_hash_conf: ibv_rx_hash_conf {
                rx_hash_function: IBV_RX_HASH_FUNC_TOEPLITZ as u8,
                rx_hash_key_len: options.key.len() as u8,
                rx_hash_key: options.key.as_ptr().cast_mut(),
                rx_hash_fields_mask: hash_mask(options.fields).into(),
            },
            ..Default::default()
        };
        let create_flags = flag(options.tunnels, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS)
            | flag(loopback, MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC);
        let own = &mut mlx5dv_qp_init_attr {
            comp_mask: flag(create_flags != 0, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS).into(),
            create_flags,
            ..Default::default()
        };
        // SAFETY: the key is only read, and the table is kept below.
        let qp = unsafe { create!(context, mlx5dv_create_qp(raw, general, own), ibv_destroy_qp) }?;
        qp.keep(rqt.clone());
        Ok(Arc::new(Self(qp)))
    }
}

fn hash_mask(fields: HashFields) -> u32 {
    let [source_ip, destination_ip] = match fields.contains(HashFields::IPV6) {
        true => [IBV_RX_HASH_SRC_IPV6, IBV_RX_HASH_DST_IPV6],
        false => [IBV_RX_HASH_SRC_IPV4, IBV_RX_HASH_DST_IPV4],
    };
    let [source_port, destination_port] = match fields.contains(HashFields::UDP) {
        true => [IBV_RX_HASH_SRC_PORT_UDP, IBV_RX_HASH_DST_PORT_UDP],
        false => [IBV_RX_HASH_SRC_PORT_TCP, IBV_RX_HASH_DST_PORT_TCP],
    };
    let bit = |field, bit| flag(fields.contains(field), bit);
    bit(HashFields::SOURCE_IP, source_ip)
        | bit(HashFields::DESTINATION_IP, destination_ip)
        | bit(HashFields::SOURCE_PORT, source_port)
        | bit(HashFields::DESTINATION_PORT, destination_port)
        | bit(HashFields::INNER, IBV_RX_HASH_INNER)
}

/// The packets and bytes that some flows have matched. It can be read only while one exists.
#[derive(Debug)]
pub(crate) struct FlowCounter(Object<ibv_counters>);

impl FlowCounter {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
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
        Ok(Arc::new(Self(set)))
    }

    pub fn read(&self) -> Result<Count> {
        let (mut values, mut count) = ([0; 2], Count::default());
        // SAFETY: the counters are alive, and there is room for both.
        unsafe {
            call!(
                self.0,
                ibv_read_counters(self.0.raw, values.as_mut_ptr(), 2, 0)
            )
        }?;
        [count.packets, count.bytes] = values;
        Ok(count)
    }
}

/// One rule in the card.
#[derive(Debug)]
pub(crate) struct Flow {
    _object: Object<ibv_flow>,
}

impl Flow {
    pub fn new(
        tir: &Arc<Tir>,
        options: &FlowOptions,
        counter: Option<&Arc<FlowCounter>>,
    ) -> Result<Self> {
        let specs = Specs::of(options, counter.map(|it| it.0.raw));
        let mut request = [vec![0; size_of::<ibv_flow_attr>() / 4], specs.words].concat();
        let header = ibv_flow_attr {
            type_: IBV_FLOW_ATTR_NORMAL,
            size: size_of_val(&request[..]) as u16,
            priority: options.level,
            num_of_specs: specs.count,
            port: options.port,
            ..Default::default()
        };
        let (qp, start) = (&tir.0, request.as_mut_ptr().cast::<ibv_flow_attr>());
        // SAFETY: the request has aligned room for the header, and as many specifications follow
        // it as it says. The TIR and the counter are kept below.
        let flow = unsafe {
            start.write(header);
            create!(
                &qp.context,
                ibv_create_flow(qp.raw, start),
                ibv_destroy_flow
            )
        };
        let flow = flow.map_err(|error| match error.errno() {
            libc::ENOSPC => error.with_remedy(
                "the table of this priority is full, so remove rules, give some another priority, \
                 or use fewer different masks: those after the sixth share 9,364 entries",
            ),
            _ => error,
        })?;
        flow.keep(Arc::new((tir.clone(), counter.cloned())));
        Ok(Self { _object: flow })
    }
}
