//! Every call of DevX, and those for matchers.
//!
//! A command names memory only by a [`Umem`], so the kernel lets none reach any other.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pollux_ethdev::{Error, ErrorKind, Result};
use rdma_core_sys::*;
use zerocopy::IntoBytes;

use super::request::Request;
use crate::hw::context::Context;
use crate::hw::object::{Leaf, Object, call, create};
use crate::hw::pattern::Pattern;
use crate::memory::{KeepAlive, RING_SLACK};
use crate::prm::cmd::{MATCHER_SIZE, ReformatType, STATUSES, output};

pub(super) type DevxObject = Object<mlx5dv_devx_obj>;
pub(super) type DevxLeaf = Leaf<mlx5dv_devx_obj>;

/// The calls that give a command to the firmware on behalf of an object.
type Give<T> = unsafe extern "C" fn(*mut T, *const c_void, usize, *mut c_void, usize) -> c_int;

/// Makes a call that returns nothing into one that returns an errno.
macro_rules! infallible {
    ($destroy:ident) => {
        (|it| {
            $destroy(it);
            0
        })
    };
}

/// # Safety
/// `give` takes `target`, which is alive.
unsafe fn execute<T>(
    context: &Context,
    give: Give<T>,
    target: *mut T,
    request: &Request,
) -> Result<Vec<u8>> {
    let (input, mut output) = (&request.bytes, vec![0; request.command.output]);
    let (from, to) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
    // SAFETY: the caller vouches for the target, and both buffers have these lengths.
    match unsafe { give(target, from, input.len(), to, output.len()) } {
        0 => Ok(output),
        errno => Err(refusal(context, request, errno, &output)),
    }
}

/// Gives the firmware's own refusal the errno that the same one has through verbs.
fn refusal(context: &Context, request: &Request, errno: c_int, answer: &[u8]) -> Error {
    let (name, status) = (request.command.name, output::STATUS.get(answer) as u8);
    if errno != libc::EREMOTEIO {
        let cause = io::Error::from_raw_os_error(errno);
        return context.failure(Error::system(format_args!("{name} failed"), &cause));
    }
    let known = STATUSES.iter().find(|it| it.0 == status);
    let (_, words, errno) = known.unwrap_or(&(0, "a fault", libc::EIO));
    let syndrome = output::SYNDROME.get(answer) as u32;
    let action = format_args!(
        "the firmware refused {name} for {words} (status {status:#x}, syndrome {syndrome:#x})"
    );
    let error = Error::system(action, &io::Error::from_raw_os_error(*errno));
    context.failure(error.with_syndrome(syndrome))
}

/// A command that concerns no object.
pub(super) fn query(context: &Context, request: &Request) -> Result<Vec<u8>> {
    // SAFETY: the context is open.
    unsafe { execute(context, mlx5dv_devx_general_cmd, context.raw(), request) }
}

/// Returns a new object of the context, and the command's output.
fn create_raw(context: &Context, request: &Request) -> Result<(*mut mlx5dv_devx_obj, Vec<u8>)> {
    let (input, mut output) = (&request.bytes, vec![0; request.command.output]);
    let (from, to) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
    // SAFETY: the context is open, and both buffers have these lengths.
    let raw = unsafe { mlx5dv_devx_obj_create(context.raw(), from, input.len(), to, output.len()) };
    match raw.is_null() {
        true => Err(refusal(
            context,
            request,
            nix::errno::Errno::last_raw(),
            &output,
        )),
        false => Ok((raw, output)),
    }
}

/// Returns the object and the command's output. The object holds `used` until it is destroyed.
pub(super) fn create(
    context: &Arc<Context>,
    request: &Request,
    used: KeepAlive,
) -> Result<(Arc<DevxObject>, Vec<u8>)> {
    let ((raw, output), name) = (create_raw(context, request)?, request.command.name);
    // SAFETY: it was just made.
    let object = unsafe { Object::new(context, name, raw, |it| mlx5dv_devx_obj_destroy(it)) }?;
    object.keep(used);
    Ok((Arc::new(object), output))
}

/// The same, for a command that names no memory.
pub(super) fn create_leaf(
    context: &Arc<Context>,
    request: &Request,
) -> Result<(DevxLeaf, Vec<u8>)> {
    let (raw, output) = create_raw(context, request)?;
    // SAFETY: it was just made.
    Ok((
        unsafe { Leaf::new(context, request.command.name, raw) }?,
        output,
    ))
}

/// The commands that an object of each kind takes. Those of verbs take some too.
macro_rules! commands {
    ($($kind:ty: $name:ident by $give:ident;)*) => {$(
        impl $kind {
            pub(super) fn $name(&self, request: &Request) -> Result<Vec<u8>> {
                // SAFETY: the object is alive, and of the kind that the call takes.
                unsafe { execute(&self.context, $give, self.raw, request) }
            }
        }
    )*};
}

commands! {
    DevxObject: query by mlx5dv_devx_obj_query;
    DevxObject: modify by mlx5dv_devx_obj_modify;
    DevxLeaf: query by mlx5dv_devx_obj_query;
    DevxLeaf: modify by mlx5dv_devx_obj_modify;
    Object<ibv_qp>: query by mlx5dv_devx_qp_query;
    Object<ibv_wq>: query by mlx5dv_devx_wq_query;
    Object<ibv_rwq_ind_table>: modify by mlx5dv_devx_ind_tbl_modify;
}

/// The numbers of the context's protection domain, and of the EQ of its first interrupt vector.
pub(super) fn pdn_and_eqn(context: &Context) -> Result<(u32, u32)> {
    let (mut query, mut domain, mut eqn) = (mlx5dv_obj::default(), mlx5dv_pd::default(), 0);
    (query.pd.in_, query.pd.out) = (context.domain(), &mut domain);
    // SAFETY: the context and its domain are alive, and each call has room for its answer.
    unsafe {
        let status = mlx5dv_init_obj(&mut query, MLX5DV_OBJ_PD.into());
        context.check("mlx5dv_init_obj", status)?;
        let status = mlx5dv_devx_query_eqn(context.raw(), 0, &mut eqn);
        context.check("mlx5dv_devx_query_eqn", status)?;
    }
    Ok((domain.pdn, eqn))
}

/// The frames that come from a port of a switch, if the kernel tells.
pub(in crate::hw) fn source_of(context: &Context, port: u8) -> Option<Pattern> {
    let mut info = mlx5_ib_uapi_query_port::default();
    // SAFETY: the context is open, and the call is told the size of its answer.
    let status =
        unsafe { _mlx5dv_query_port(context.raw(), port.into(), &mut info, size_of_val(&info)) };
    let has = |flag: u32| status == 0 && info.flags & u64::from(flag) != 0;
    let mark =
        has(MLX5_IB_UAPI_QUERY_PORT_VPORT_REG_C0).then_some([info.reg_c0.value, info.reg_c0.mask]);
    has(MLX5_IB_UAPI_QUERY_PORT_VPORT).then(|| Pattern::from_vport(info.vport, mark))
}

/// A block of the context's arena.
struct Block(NonNull<u8>, Arc<Context>);

// SAFETY: it is only an address, which is freed under the arena's lock.
unsafe impl Send for Block {}
// SAFETY: nothing reads or writes through a shared one.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            // SAFETY: its umem held it, and the queue that the views are of held that.
            unsafe { self.1.arena().free(self.0.as_ptr()) };
        }
    }
}

/// Pinned memory for a ring and its doorbell record.
#[derive(Debug)]
pub(super) struct Umem {
    _object: Object<mlx5dv_devx_umem>,
    pub id: u32,
    pub start: usize,
}

impl Umem {
    /// So many zeroed bytes from the start of a page, which `fill` may write first.
    pub fn new(
        context: &Arc<Context>,
        size: usize,
        node: Option<u32>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Arc<Self>> {
        let full = || Error::new(ErrorKind::Exhausted, "there is no memory for a ring");
        let start = (context.arena()).allocate_ring(size.saturating_sub(RING_SLACK), node);
        let block = Block(start.ok_or_else(full)?, context.clone());
        let (raw, start, access) = (context.raw(), block.0.as_ptr(), IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: the block has that size with its slack, is initialised, and is ours alone. It is
        // kept below.
        let (object, id) = unsafe {
            fill(std::slice::from_raw_parts_mut(start, size));
            let umem: Object<mlx5dv_devx_umem> = create!(
                context,
                mlx5dv_devx_umem_reg(raw, start.cast(), size, access),
                mlx5dv_devx_umem_dereg
            )?;
            let id = (*umem.raw).umem_id;
            (umem, id)
        };
        object.keep(Arc::new(block));
        Ok(Arc::new(Self {
            _object: object,
            id,
            start: start.expose_provenance(),
        }))
    }
}

/// A doorbell register, and the page that it is in.
#[derive(Debug)]
pub(super) struct Uar {
    _object: Object<mlx5dv_devx_uar>,
    pub page_id: u32,
    pub register: usize,
    /// Of its page, in the device's file.
    pub offset: i64,
    pub write_combining: bool,
}

impl Uar {
    /// A write-combining register is the caller's own. There is only one that is non-cached.
    pub fn new(context: &Arc<Context>, write_combining: bool) -> Result<Arc<Self>> {
        let (raw, kind) = match write_combining {
            true => (context.raw(), MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF),
            false => (context.raw(), MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC),
        };
        // SAFETY: the context is open, and the library has filled in what it returns.
        let (made, object) = unsafe {
            let uar: Object<mlx5dv_devx_uar> = create!(
                context,
                mlx5dv_devx_alloc_uar(raw, kind),
                infallible!(mlx5dv_devx_free_uar)
            )?;
            (*uar.raw, uar)
        };
        Ok(Arc::new(Self {
            _object: object,
            page_id: made.page_id,
            offset: made.mmap_off,
            register: context.address(made.reg_addr)?,
            write_combining,
        }))
    }
}

/// Takes an entry of the card's table of rates, and returns it with its index.
pub(super) fn allocate_rate(
    context: &Arc<Context>,
    rate: &[u8],
    dedicated: bool,
) -> Result<(KeepAlive, u16)> {
    let (raw, start) = (context.raw(), rate.as_ptr().cast());
    // SAFETY: the context is open, and the rate is only read.
    unsafe {
        let entry: Object<mlx5dv_pp> = create!(
            context,
            mlx5dv_pp_alloc(raw, rate.len(), start, dedicated.into()),
            infallible!(mlx5dv_pp_free)
        )?;
        let index = (*entry.raw).index;
        Ok((Arc::new(entry), index))
    }
}

/// A descriptor that is readable while an event waits. Repeats of an unread one count once.
#[derive(Debug)]
pub(in crate::hw) struct EventChannel(Object<mlx5dv_devx_event_channel>);

impl EventChannel {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (raw, cookies_only) = (context.raw(), MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA);
        // SAFETY: the context is open.
        let channel = Self(unsafe {
            create!(
                context,
                mlx5dv_devx_create_event_channel(raw, cookies_only),
                infallible!(mlx5dv_devx_destroy_event_channel)
            )
        }?);
        context.set_nonblocking(channel.descriptor())?;
        Ok(Arc::new(channel))
    }

    /// Has an event of an object bring `cookie` here, for as long as the object lives.
    pub(super) fn subscribe(
        self: &Arc<Self>,
        object: &DevxObject,
        mut event: u16,
        cookie: u64,
    ) -> Result<()> {
        let (channel, size) = (self.0.raw, size_of_val(&event) as u16);
        object.keep(self.clone());
        // SAFETY: the channel and the object are alive, and the list has that size.
        unsafe {
            call!(
                object,
                mlx5dv_devx_subscribe_devx_event(channel, object.raw, size, &mut event, cookie)
            )
        }
    }

    /// Consumes an event, if one waits, and returns its cookie.
    pub fn take_event(&self) -> Option<u64> {
        let (mut cookie, size) = (0, size_of::<u64>());
        // SAFETY: the channel is alive. An event without data is only its cookie.
        let read = unsafe { mlx5dv_devx_get_event(self.0.raw, (&raw mut cookie).cast(), size) };
        (read > 0).then_some(cookie)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw).fd) }
    }
}

/// An `mlx5dv_flow_match_parameters`: the length, and then the bytes.
fn match_parameters(bytes: &[u8]) -> Vec<u64> {
    let mut words = vec![0; 1 + bytes.len().div_ceil(8)];
    words[0] = bytes.len() as u64;
    words[1..].as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    words
}

/// An edit, as the kernel keeps it for the flows of its root table.
#[derive(Debug)]
pub(super) struct RootEdit(Object<ibv_flow_action>);

impl RootEdit {
    fn table_type(egress: bool) -> u32 {
        match egress {
            true => MLX5_IB_UAPI_FLOW_TABLE_TYPE_NIC_TX,
            false => MLX5_IB_UAPI_FLOW_TABLE_TYPE_NIC_RX,
        }
    }

    pub fn rewrite(context: &Arc<Context>, egress: bool, actions: &[[u8; 8]]) -> Result<Self> {
        let mut words = Vec::from_iter(actions.iter().map(|&it| u64::from_ne_bytes(it)));
        let (raw, size, table) = (
            context.raw(),
            size_of_val(actions),
            Self::table_type(egress),
        );
        // SAFETY: the context is open, and the list has that size.
        let made = unsafe {
            create!(
                context,
                mlx5dv_create_flow_action_modify_header(raw, size, words.as_mut_ptr(), table),
                ibv_destroy_flow_action
            )
        };
        made.map(Self)
    }

    /// With no type and no headers, it leaves the Ethernet frame inside a tunnel.
    pub fn reformat(
        context: &Arc<Context>,
        egress: bool,
        kind: Option<ReformatType>,
        headers: &[u8],
    ) -> Result<Self> {
        let kind = match kind {
            None => MLX5_IB_UAPI_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TUNNEL_TO_L2,
            Some(ReformatType::AddMacsec | ReformatType::DelMacsec) => {
                return Err(Error::unsupported("the kernel's root table has no SecTAGs"));
            }
            Some(ReformatType::L2ToL2Tunnel) => {
                MLX5_IB_UAPI_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TO_L2_TUNNEL
            }
            Some(ReformatType::L3TunnelToL2) => {
                MLX5_IB_UAPI_FLOW_ACTION_PACKET_REFORMAT_TYPE_L3_TUNNEL_TO_L2
            }
            Some(ReformatType::L2ToL3Tunnel) => {
                MLX5_IB_UAPI_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TO_L3_TUNNEL
            }
        };
        let data = headers
            .first()
            .map_or(ptr::null(), |_| headers.as_ptr())
            .cast_mut();
        let (raw, table) = (context.raw(), Self::table_type(egress));
        // SAFETY: the context is open, and the headers, which have that size, are only read.
        let made = unsafe {
            create!(
                context,
                mlx5dv_create_flow_action_packet_reformat(
                    raw,
                    headers.len(),
                    data.cast(),
                    kind,
                    table
                ),
                ibv_destroy_flow_action
            )
        };
        made.map(Self)
    }
}

/// What a matcher's flow does.
#[derive(Clone, Copy)]
pub(super) enum FlowAction<'a> {
    /// To a TIR or a table.
    Forward(&'a DevxObject),
    Drop,
    Tag(u32),
    Count(&'a DevxLeaf),
    Edit(&'a RootEdit),
}

/// A mask at a level of the root table, which flows give values to.
#[derive(Debug)]
pub(in crate::hw) struct Matcher(Object<mlx5dv_flow_matcher>);

impl Matcher {
    pub fn new(
        context: &Arc<Context>,
        egress: bool,
        level: u16,
        pattern: &Pattern,
    ) -> Result<Arc<Self>> {
        let (raw, mut mask) = (
            context.raw(),
            match_parameters(&pattern.mask[..MATCHER_SIZE]),
        );
        let wanted = &mut mlx5dv_flow_matcher_attr {
            type_: IBV_FLOW_ATTR_NORMAL,
            flags: if egress {
                IBV_FLOW_ATTR_FLAGS_EGRESS
            } else {
                0
            },
            priority: level,
            match_criteria_enable: pattern.criteria(),
            match_mask: mask.as_mut_ptr().cast(),
            ..Default::default()
        };
        // SAFETY: the context is open, and the mask is as long as it says.
        let matcher = unsafe {
            create!(
                context,
                mlx5dv_create_flow_matcher(raw, wanted),
                mlx5dv_destroy_flow_matcher
            )
        };
        Ok(Arc::new(Self(matcher?)))
    }

    pub(super) fn flow<'a>(
        &self,
        value: &[u8],
        actions: impl Iterator<Item = FlowAction<'a>>,
    ) -> Result<Leaf<ibv_flow>> {
        let describe = |action: FlowAction| {
            let mut described = mlx5dv_flow_action_attr::default();
            let named = &mut described.__bindgen_anon_1;
            (described.type_, ()) = match action {
                FlowAction::Forward(it) => (MLX5DV_FLOW_ACTION_DEST_DEVX, named.obj = it.raw),
                FlowAction::Count(it) => (MLX5DV_FLOW_ACTION_COUNTERS_DEVX, named.obj = it.raw),
                FlowAction::Edit(it) => {
                    (MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, named.action = it.0.raw)
                }
                FlowAction::Tag(tag) => (MLX5DV_FLOW_ACTION_TAG, named.tag_value = tag),
                FlowAction::Drop => (MLX5DV_FLOW_ACTION_DROP, ()),
            };
            described
        };
        let (mut value, mut list) = (
            match_parameters(&value[..MATCHER_SIZE]),
            Vec::from_iter(actions.map(describe)),
        );
        let (matcher, value) = (&self.0, value.as_mut_ptr().cast());
        // SAFETY: the value is as long as it says, and so is the list, whose objects are alive. The
        // library's flow keeps no pointer to them.
        unsafe {
            let raw = mlx5dv_create_flow(matcher.raw, value, list.len(), list.as_mut_ptr());
            Leaf::new(&matcher.context, "mlx5dv_create_flow", raw)
        }
    }
}
