//! The ownership of one verbs object.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::{any, fmt, io, mem};

use pollux_ethdev::Result;

use super::{Context, KeepAlive};
use crate::lock;

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// Destroys its object, and only then lets go of what the object uses.
pub(super) struct Object<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
    kept: Mutex<Vec<KeepAlive>>,
    context: Arc<Context>,
}

// SAFETY: libibverbs lets any thread use or destroy an object.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above; its calls lock what they change.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes what `call` has just returned, or its errno.
    ///
    /// # Safety
    /// `object` is null, or a new object of `context` that `destroy` destroys.
    pub unsafe fn new(
        context: &Arc<Context>,
        call: &str,
        object: *mut T,
        destroy: Destroy<T>,
    ) -> Result<Self> {
        Ok(Self {
            object: context.created(call, object)?,
            destroy,
            kept: Mutex::default(),
            context: Arc::clone(context),
        })
    }

    pub fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn keep(&self, used: KeepAlive) {
        let mut kept = lock(&self.kept);
        // Repeats come from a queue that is restarted, so they are among the last.
        if !kept
            .iter()
            .rev()
            .take(8)
            .any(|other| Arc::ptr_eq(other, &used))
        {
            kept.push(used);
        }
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if self.context.is_inherited() {
            return;
        }
        // SAFETY: the object is ours, and everything that used it held this handle.
        let status = unsafe { (self.destroy)(self.raw()) };
        if status != 0 && !self.context.check_removed() {
            let cause = io::Error::from_raw_os_error(status.abs());
            let kind = any::type_name::<T>();
            log::error!("cannot destroy a {kind}: {cause}; the memory that it uses is leaked");
            mem::forget((mem::take(&mut *lock(&self.kept)), self.context.clone()));
        }
    }
}
