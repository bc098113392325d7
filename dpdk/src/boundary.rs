//! What every call from DPDK passes through: no panic leaves, and a failure becomes an errno.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dpdk_sys::{rte_eth_dev, rte_eth_devices};
use pollux_ethdev::{Error, ErrorKind, Result};

/// What a call returns to DPDK when it succeeds.
pub trait Success {
    fn code(self) -> c_int;
}

impl Success for () {
    fn code(self) -> c_int {
        0
    }
}

impl Success for usize {
    fn code(self) -> c_int {
        self.try_into().unwrap_or(c_int::MAX)
    }
}

/// Turns a panic into an error.
pub fn contain<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
        let message = "the driver has a bug; please report the panic on standard error";
        Err(Error::new(ErrorKind::System, message))
    })
}

/// Locks even after a panic that was contained, so that the application can still close its ports.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The call's result as DPDK wants it. A failure is logged, and sets `rte_errno`.
pub fn status<T: Success>(call: impl FnOnce() -> Result<T>) -> c_int {
    contain(call).map_or_else(
        |error| {
            log::error!("{error}");
            fail(error.errno())
        },
        T::code,
    )
}

/// Sets `rte_errno`, and returns its negative.
pub fn fail(errno: c_int) -> c_int {
    // SAFETY: it only writes a thread-local variable.
    unsafe { dpdk_sys::shim_set_errno(errno) };
    -errno
}

/// An error for the call into DPDK that returned `code`, if that is negative.
pub fn check(action: &str, code: c_int) -> Result<()> {
    if code >= 0 {
        return Ok(());
    }
    let cause = std::io::Error::from_raw_os_error(-code);
    Err(Error::system(action, &cause))
}

/// A C array, which is empty if the pointer is null.
///
/// # Safety
///
/// `first` is null, or points to `len` elements that nothing changes during `'a`.
pub unsafe fn array<'a, T>(first: *const T, len: usize) -> &'a [T] {
    if first.is_null() {
        return &[];
    }
    // SAFETY: it is not null, so it points to `len` elements that stay as they are.
    unsafe { slice::from_raw_parts(first, len) }
}

/// A C array to fill, which is empty if the pointer is null.
///
/// # Safety
///
/// `first` is null, or points to `len` elements that nothing else uses during `'a`.
pub unsafe fn array_mut<'a, T>(first: *mut T, len: usize) -> &'a mut [T] {
    if first.is_null() {
        return &mut [];
    }
    // SAFETY: it is not null, so it points to `len` elements that are ours alone.
    unsafe { slice::from_raw_parts_mut(first, len) }
}

/// Writes as much of `text` as fits before a final NUL.
pub fn copy_text(text: &str, out: &mut [c_char]) {
    let bytes = text.bytes().take(out.len().saturating_sub(1)).chain([0]);
    for (slot, byte) in out.iter_mut().zip(bytes) {
        *slot = byte as c_char;
    }
}

/// The entry of DPDK's table for a port's id.
pub fn dev_of(port: u16) -> *mut rte_eth_dev {
    (&raw mut rte_eth_devices)
        .cast::<rte_eth_dev>()
        .wrapping_add(port.into())
}

/// The reverse. A secondary cannot trust the id in the port's data, which the primary clears on closing.
pub fn id_of(dev: *mut rte_eth_dev) -> u16 {
    ((dev.addr() - dev_of(0).addr()) / size_of::<rte_eth_dev>()) as u16
}
