//! The owners of what is made on an open device.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::{any, fmt, io, mem, ptr};

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::context::Context;
use crate::lock;
use crate::memory::KeepAlive;

type Destroy<T> = unsafe fn(*mut T) -> c_int;

/// Destroys its object, and only then lets go of what the object uses.
pub(super) struct Object<T> {
    pub raw: *mut T,
    destroy: Destroy<T>,
    kept: Mutex<Vec<KeepAlive>>,
    pub context: Arc<Context>,
}

// SAFETY: libibverbs lets any thread use or destroy an object.
unsafe impl<T> Send for Object<T> {}
// SAFETY: its calls lock what they change.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// `call` has just returned `raw`: null, or a new object of `context` that `destroy` destroys.
    pub unsafe fn new(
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

    /// Holds something until the object is destroyed.
    pub fn keep(&self, used: KeepAlive) {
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
        if !is_gone::<T>(&self.context, status) {
            mem::forget(mem::take(&mut *lock(&self.kept)));
        }
    }
}

/// Judges the status of a call that destroys. What is left needs its context for good.
fn is_gone<T>(context: &Arc<Context>, status: c_int) -> bool {
    if status == 0 || context.check_removed() {
        return true;
    }
    let (cause, kind) = (
        io::Error::from_raw_os_error(status.abs()),
        any::type_name::<T>(),
    );
    log::error!("cannot destroy a {kind}: {cause}; the memory that it uses is leaked");
    mem::forget(context.clone());
    false
}

/// The kinds of object of which each flow rule has its own.
pub(super) trait LeafKind {
    const DESTROY: unsafe extern "C" fn(*mut Self) -> c_int;
}

impl LeafKind for ibv_flow {
    const DESTROY: unsafe extern "C" fn(*mut Self) -> c_int = ibv_destroy_flow;
}

impl LeafKind for mlx5dv_devx_obj {
    const DESTROY: unsafe extern "C" fn(*mut Self) -> c_int = mlx5dv_devx_obj_destroy;
}

/// An object in two words. It names no memory and keeps nothing: the kernel and the firmware refuse to
/// destroy what it uses, so its owner drops that afterwards.
#[derive(Debug)]
pub(super) struct Leaf<T: LeafKind> {
    /// Null once it is destroyed.
    pub raw: *mut T,
    pub context: Arc<Context>,
}

// SAFETY: libibverbs lets any thread use or destroy an object.
unsafe impl<T: LeafKind> Send for Leaf<T> {}
// SAFETY: its calls lock what they change.
unsafe impl<T: LeafKind> Sync for Leaf<T> {}

impl<T: LeafKind> Leaf<T> {
    /// # Safety
    /// `call` has just returned `raw`: null, or a new object of `context`.
    pub unsafe fn new(context: &Arc<Context>, call: &str, raw: *mut T) -> Result<Self> {
        let (raw, context) = (context.created(call, raw)?, Arc::clone(context));
        Ok(Self { raw, context })
    }

    /// Says whether the card is rid of it.
    pub fn destroy(&mut self) -> bool {
        let raw = mem::replace(&mut self.raw, ptr::null_mut());
        // SAFETY: the object is ours, and is not named again.
        let destroy = || is_gone::<T>(&self.context, unsafe { T::DESTROY(raw) });
        !raw.is_null() && !self.context.is_inherited() && destroy()
    }
}

impl<T: LeafKind> Drop for Leaf<T> {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// Makes a call that returns an errno.
macro_rules! call {
    ($object:expr, $call:ident $arguments:tt) => {
        $object.context.check(stringify!($call), $call $arguments)
    };
}

/// Makes a call that returns a new object, which `$destroy` destroys.
macro_rules! create {
    ($context:expr, $call:ident $arguments:tt, $destroy:expr) => {
        Object::new($context, stringify!($call), $call $arguments.cast(), |it| $destroy(it))
    };
}

pub(super) use {call, create};
