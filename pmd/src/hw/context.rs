//! An open device with its protection domain.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, process, slice};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, ErrorKind, Result};
use rdma_core_sys::*;
use zerocopy::IntoBytes;

use super::events::{AsyncEvent, AsyncEvents, Mailbox};
use crate::memory::{Arena, SharedHeap};

thread_local! {
    /// The allocator hook has no argument for the node, but runs inside the call that makes the ring.
    static NODE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Runs `create` so that the rings it makes lie on `node`.
pub(super) fn on_node<T>(node: Option<u32>, create: impl FnOnce() -> T) -> T {
    NODE.set(node);
    create()
}

/// Has libmlx5 take its rings and doorbell records from `arena`.
fn allocator_hook(arena: &Arena) -> mlx5dv_ctx_allocators {
    unsafe extern "C" fn allocate(size: usize, arena: *mut c_void) -> *mut c_void {
        // SAFETY: the context holds the arena until it is closed.
        let ring = unsafe { &*arena.cast::<Arena>() }.allocate_ring(size, NODE.get());
        if ring.is_none() {
            nix::errno::Errno::ENOMEM.set();
        }
        ring.map_or(ptr::null_mut(), |it| it.as_ptr().cast())
    }
    unsafe extern "C" fn free(block: *mut c_void, arena: *mut c_void) {
        // SAFETY: the context holds the arena until it is closed, and the library has done with the block.
        unsafe { (*arena.cast::<Arena>()).free(block.cast()) };
    }
    mlx5dv_ctx_allocators {
        alloc: Some(allocate),
        free: Some(free),
        data: ptr::from_ref(arena).cast_mut().cast(),
    }
}

/// Adds the likely cause to the error of a call.
type Explain = fn(Error) -> Error;

/// A device context and its one protection domain.
#[derive(Debug)]
pub struct Context {
    raw: NonNull<ibv_context>,
    explain: Explain,
    domain: *mut ibv_pd,
    name: String,
    process: u32,
    has_devx: bool,
    events: AsyncEvents,
    arena: Arc<Arena>,
}

// SAFETY: libibverbs lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: its calls lock what they change.
unsafe impl Sync for Context {}

impl Context {
    /// Opens a function's verbs device.
    pub(crate) fn open(
        pci: &PciDevice,
        explain: Explain,
        heap: Option<SharedHeap>,
    ) -> Result<Arc<Self>> {
        let failed = |call: &str| {
            let cause = io::Error::last_os_error();
            explain(Error::system(format_args!("{call} failed"), &cause)).about(pci.name())
        };
        let (raw, name, has_devx) = open_device(pci, failed)?;
        let mut context = Self {
            raw,
            explain,
            domain: ptr::null_mut(),
            name,
            process: process::id(),
            has_devx,
            events: AsyncEvents::default(),
            arena: Arc::new(Arena::new(heap)),
        };
        let mut hook = allocator_hook(&context.arena);
        let kind = MLX5DV_CTX_ATTR_BUF_ALLOCATORS;
        // SAFETY: the library copies the hook, and the arena is dropped after the context is closed.
        let status =
            unsafe { mlx5dv_set_context_attr(context.raw(), kind, (&raw mut hook).cast()) };
        context.check("mlx5dv_set_context_attr", status)?;
        context.set_nonblocking(context.event_source())?;
        // SAFETY: the context is open.
        let domain = unsafe { ibv_alloc_pd(context.raw()) };
        context.domain = context.created("ibv_alloc_pd", domain)?;
        Ok(Arc::new(context))
    }

    /// The memory of the device's rings.
    pub(crate) fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// A descriptor of the device, by which another process can map a doorbell.
    ///
    /// # Errors
    /// If the process has too many.
    pub fn duplicate(&self) -> Result<OwnedFd> {
        // SAFETY: the descriptor is open for as long as the context.
        let own = unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().cmd_fd) };
        (own.try_clone_to_owned()).map_err(|cause| Error::system("cannot share the device", &cause))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the kernel lets this context give the firmware commands of its own.
    pub(super) fn has_devx(&self) -> bool {
        self.has_devx
    }

    /// What libibverbs and libmlx5 say of the device.
    pub(super) fn attributes(&self) -> Result<(ibv_device_attr_ex, mlx5dv_context)> {
        let (status, general) = self.query_device();
        self.check("ibv_query_device_ex", status)?;
        let wanted = MLX5DV_CONTEXT_MASK_CQE_COMPRESION
            | MLX5DV_CONTEXT_MASK_SWP
            | MLX5DV_CONTEXT_MASK_STRIDING_RQ
            | MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS;
        let mut own = mlx5dv_context {
            comp_mask: wanted.into(),
            ..Default::default()
        };
        // SAFETY: the context is open, and the call fills the struct.
        let status = unsafe { mlx5dv_query_device(self.raw(), &mut own) };
        self.check("mlx5dv_query_device", status)?;
        Ok((general, own))
    }

    fn query_device(&self) -> (c_int, ibv_device_attr_ex) {
        let mut general = ibv_device_attr_ex::default();
        // SAFETY: the context is open, and the call fills the struct.
        let status = unsafe { ibv_query_device_ex(self.raw(), ptr::null(), &mut general) };
        (status, general)
    }

    /// Whether a port, counted from 1, is in Ethernet mode.
    pub(crate) fn is_ethernet(&self, port: u8) -> Result<bool> {
        let mut state = ibv_port_attr::default();
        // SAFETY: the context is open, and the call fills the struct.
        let status = unsafe { ___ibv_query_port(self.raw(), port, &mut state) };
        self.check("ibv_query_port", status)?;
        Ok(u32::from(state.link_layer) == IBV_LINK_LAYER_ETHERNET)
    }

    /// The card's clock, in ticks.
    pub(crate) fn clock(&self) -> Result<u64> {
        let mut values = ibv_values_ex {
            comp_mask: IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        // SAFETY: the context is open, and the call fills the struct.
        let status = unsafe { ibv_query_rt_values_ex(self.raw(), &mut values) };
        self.check("ibv_query_rt_values_ex", status)?;
        Ok(values.raw_clock.tv_nsec as u64)
    }

    /// The real-time clock, which only root can map. The kernel keeps its own count in step with it.
    pub(super) fn real_time(&self) -> Result<u64> {
        let mut info = mlx5dv_clock_info::default();
        // SAFETY: the context is open, and the call fills the struct.
        let status = unsafe { mlx5dv_get_clock_info(self.raw(), &mut info) };
        self.check("mlx5dv_get_clock_info", status)?;
        let passed = self.clock()?.wrapping_sub(info.last_cycles) & info.mask;
        let scaled = u128::from(passed) * u128::from(info.mult) + u128::from(info.frac);
        Ok(info.nsec.wrapping_add((scaled >> info.shift) as u64))
    }

    /// Whether the kernel has said that the card is gone, and so touches no memory any more.
    pub fn is_removed(&self) -> bool {
        self.events.is_fatal()
    }

    /// As `is_removed`, after a call has failed, which can happen before the event is read.
    pub(crate) fn check_removed(&self) -> bool {
        // A live card gives EIO too, and so does one whose queues the kernel is still destroying.
        let next = || self.next_event();
        self.events.read_fatal(next)
            || (self.query_device().0 == libc::EIO && self.events.await_fatal(next))
    }

    /// Readable while the kernel has an event.
    pub(super) fn event_source(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().async_fd) }
    }

    /// Gets every event from now on.
    pub(super) fn mailbox(&self) -> Result<Arc<Mailbox>> {
        self.events
            .mailbox()
            .map_err(|errno| self.failure(Error::system("eventfd failed", &errno.into())))
    }

    /// Takes the events so far, oldest first.
    pub(super) fn take_events(&self, mailbox: &Mailbox) -> VecDeque<AsyncEvent> {
        self.events.read_fatal(|| self.next_event());
        mailbox.take()
    }

    fn next_event(&self) -> Option<AsyncEvent> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open. A CQ is not destroyed until its event is acknowledged, and
        // its context pointer is its `broken` flag, which outlives it.
        unsafe {
            while ibv_get_async_event(self.raw(), &mut event) == 0 {
                let kind = event.event_type;
                if kind == IBV_EVENT_CQ_ERR {
                    (*(*event.element.cq).cq_context.cast::<AtomicBool>()).store(true, Relaxed);
                }
                ibv_ack_async_event(&mut event);
                return Some(match kind {
                    IBV_EVENT_DEVICE_FATAL => AsyncEvent::Removed,
                    IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR => AsyncEvent::Port,
                    IBV_EVENT_CQ_ERR | IBV_EVENT_WQ_FATAL | IBV_EVENT_QP_FATAL => {
                        let words = CStr::from_ptr(ibv_event_type_str(kind));
                        AsyncEvent::QueueFailed(words.to_string_lossy().into_owned())
                    }
                    // The rest concern only RDMA.
                    _ => continue,
                });
            }
        }
        None
    }

    /// Whether this is a forked child's copy. The objects are the parent's, and must be left alone.
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    pub(super) fn raw(&self) -> *mut ibv_context {
        self.raw.as_ptr()
    }

    pub(super) fn domain(&self) -> *mut ibv_pd {
        self.domain
    }

    /// Judges a call that returns an errno.
    pub(super) fn check(&self, call: &str, status: c_int) -> Result<()> {
        let cause = match status {
            0 => return Ok(()),
            -1 => io::Error::last_os_error(),
            _ => io::Error::from_raw_os_error(status.abs()),
        };
        Err(self.failure(Error::system(format_args!("{call} failed"), &cause)))
    }

    /// Completes the error of a call, unless a removal is behind it.
    pub(super) fn failure(&self, error: Error) -> Error {
        match self.check_removed() {
            true => Error::removed(&self.name),
            false => (self.explain)(error).about(&self.name),
        }
    }

    /// Judges a call that has just returned an object, or null and an errno.
    pub(super) fn created<T>(&self, call: &str, object: *mut T) -> Result<*mut T> {
        self.check(call, -c_int::from(object.is_null()))
            .map(|()| object)
    }

    pub(super) fn set_nonblocking(&self, descriptor: BorrowedFd) -> Result<()> {
        let outcome = fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        self.check("fcntl", outcome.unwrap_or_else(|errno| errno as c_int))
    }

    /// Checks a ring that the library describes, by its entries and their size, since the data
    /// path trusts that.
    pub(super) fn ring(
        &self,
        start: *mut c_void,
        made: (u32, u32),
        asked: (u32, u32),
    ) -> Result<usize> {
        let (ring, (entries, size)) = (self.address(start)?, made);
        let is_ours = self.arena.holds(ring, entries as usize * size as usize);
        match is_ours && entries.is_power_of_two() && made == asked {
            true => Ok(ring),
            false => {
                Err(self.surprise(&format!("a ring of {entries} by {size} bytes at {ring:#x}")))
            }
        }
    }

    pub(super) fn address<T>(&self, given: *mut T) -> Result<usize> {
        let address = Some(given.expose_provenance()).filter(|&it| it != 0);
        address.ok_or_else(|| self.surprise("a queue that lacks some of its memory"))
    }

    fn surprise(&self, what: &str) -> Error {
        let message = format!("libmlx5 made {what}, which is not what was asked for");
        Error::new(ErrorKind::System, message).about(&self.name)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: every object held this context, so none is left. Closing destroys the domain
        // even if the first call fails.
        unsafe {
            if !self.domain.is_null() {
                ibv_dealloc_pd(self.domain);
            }
            ibv_close_device(self.raw());
        }
    }
}

/// The text in one of the library's arrays.
pub(super) fn text(array: &[c_char]) -> String {
    let bytes = array.as_bytes().split(|&byte| byte == 0).next();
    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
}

/// Returns the context, its name, and whether it has DevX.
fn open_device(
    pci: &PciDevice,
    failed: impl Fn(&str) -> Error,
) -> Result<(NonNull<ibv_context>, String, bool)> {
    let mut count = 0;
    // SAFETY: the list has `count` devices until it is freed. An open context keeps its own.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return Err(failed("ibv_get_device_list"));
        }
        let mut devices = slice::from_raw_parts(list, count as usize).iter();
        let opened =
            match devices.find(|&&device| pci.verbs_devices.contains(&text(&(*device).name))) {
                Some(&device) => {
                    // A plain open asks for DevX too, but does not tell whether it got it.
                    let with_devx = &mut mlx5dv_context_attr {
                        flags: MLX5DV_CONTEXT_FLAGS_DEVX,
                        comp_mask: 0,
                    };
                    let devx = NonNull::new(mlx5dv_open_device(device, with_devx));
                    devx.or_else(|| NonNull::new(ibv_open_device(device)))
                        .ok_or_else(|| failed("ibv_open_device"))
                        .map(|context| (context, text(&(*device).name), devx.is_some()))
                }
                None => Err(Error::new(
                    ErrorKind::NotFound,
                    "libibverbs lists no device for it; check that ibverbs-providers is installed",
                )
                .about(pci.name())),
            };
        ibv_free_device_list(list);
        opened
    }
}
