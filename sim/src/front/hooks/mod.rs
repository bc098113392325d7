//! The C library's functions that we stand in front of.
//!
//! A call that passes through takes no lock and allocates nothing. Its frame holds nothing to
//! drop, and the ABI is `C-unwind`, because `pthread_cancel` unwinds through blocking calls; our
//! own panics stop in [`enter`]. Variadic functions are declared with
//! their one optional argument, which the x86-64 and AArch64 Linux ABIs pass in the same register.
//!
//! Every hook has the safety contract of the function that it replaces.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::host::{Outcome, process};
use super::preload;

/// Defines hooks. In each body, `$next` is the function that the hook hides.
macro_rules! hooks {
    ($($($name:ident)|+ ($($arguments:tt)*) -> $result:ty, |$next:ident| $body:block)*) => {
        $(hooks!(@each [$($name)+] ($($arguments)*) -> $result, |$next| $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt -> $result:ty, |$next:ident| $body:block) => {
        $(hooks!(@one $name $arguments -> $result, |$next| $body);)+
    };
    (@one $name:ident($($argument:ident: $type:ty),*) -> $result:ty, |$next:ident| $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            static NEXT: super::Next = super::Next::new(std::ptr::null_mut());
            let address = super::look_up(&NEXT, concat!(stringify!($name), "\0"));
            if address.is_null() {
                return super::finish(Err(libc::ENOSYS));
            }
            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
            // SAFETY: the symbol of this name has this signature, and the body uses the arguments
            // only as that function's contract allows.
            unsafe {
                let $next = std::mem::transmute::<*mut std::ffi::c_void, Function>(address);
                $body
            }
        }
    };
}

mod files;
mod paths;
mod sockets;

type Next = AtomicPtr<c_void>;

/// A function of the next library in the search order, looked up on first use.
fn look_up(known: &Next, name_with_nul: &str) -> *mut c_void {
    if known.load(Relaxed).is_null() {
        // SAFETY: the name ends in a NUL.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name_with_nul.as_ptr().cast()) };
        known.store(address, Relaxed);
    }
    known.load(Relaxed)
}

/// The value by which a C function reports an error.
trait Failure {
    const FAILED: Self;
}

impl Failure for c_int {
    const FAILED: Self = -1;
}

impl Failure for isize {
    const FAILED: Self = -1;
}

impl Failure for u32 {
    const FAILED: Self = 0;
}

impl<T> Failure for *mut T {
    const FAILED: Self = std::ptr::null_mut();
}

fn finish<T: Failure>(result: Outcome<T>) -> T {
    result.unwrap_or_else(|errno| {
        // SAFETY: the C library returns this thread's own `errno`.
        unsafe { *libc::__errno_location() = errno };
        T::FAILED
    })
}

fn enter<T>(work: impl FnOnce() -> Option<Outcome<T>>) -> Option<Outcome<T>> {
    process::STARTER.get_or_init(|| preload::start_once);
    process::enter(work)
}

/// Answers by `simulated` if `suspect` and it has an answer, and otherwise by `real`.
#[inline]
fn either<T: Failure>(
    suspect: bool,
    simulated: impl FnOnce() -> Option<Outcome<T>>,
    real: impl FnOnce() -> T,
) -> T {
    match suspect.then(|| enter(simulated)).flatten() {
        Some(result) => finish(result),
        None => real(),
    }
}
