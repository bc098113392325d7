//! The C library's functions that we stand in front of.
//!
//! A call that passes through takes no lock and allocates nothing. Its frame holds nothing to
//! drop, and the ABI is `C-unwind`, because `pthread_cancel` unwinds through blocking calls; our
//! own panics stop in [`enter`](super::process::enter). Variadic functions are declared with
//! their one optional argument, which the x86-64 and AArch64 Linux ABIs pass in the same register.
//!
//! Every hook has the safety contract of the function that it replaces.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::Errno;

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
            static NEXT: super::Next = super::Next::new(concat!(stringify!($name), "\0"));
            let address = NEXT.address();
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

/// A function of the next library in the search order, looked up on first use.
struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name_with_nul: &'static str) -> Self {
        Self {
            name: name_with_nul,
            address: AtomicPtr::new(std::ptr::null_mut()),
        }
    }

    fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: the name ends in a NUL.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast::<c_char>()) };
            self.address.store(address, Relaxed);
        }
        address
    }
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

fn finish<T: Failure>(result: Result<T, Errno>) -> T {
    result.unwrap_or_else(|errno| {
        // SAFETY: the C library returns this thread's own `errno`.
        unsafe { *libc::__errno_location() = errno };
        T::FAILED
    })
}

/// Answers by `simulated` if `suspect` and it has an answer, and otherwise by `real`.
#[inline]
fn either<T: Failure>(
    suspect: bool,
    simulated: impl FnOnce() -> Option<Result<T, Errno>>,
    real: impl FnOnce() -> T,
) -> T {
    match suspect.then(|| super::process::enter(simulated)).flatten() {
        Some(result) => finish(result),
        None => real(),
    }
}
