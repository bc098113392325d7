//! Functions on descriptors, interface names and resource limits.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};

use super::either;
use crate::host::descriptors::{self, Open, is_marked};
use crate::host::interface::{self, Interface};
use crate::host::netdev::{FIRST_INDEX, NAME_PREFIX};
use crate::host::{Errno, process, sysfs};

/// Records that `copy`, unless the call failed, now refers to what `original` does.
fn duplicated(original: c_int, copy: c_int) -> c_int {
    let record = || {
        match descriptors::get(original) {
            Some(open) => descriptors::insert(copy, open).ok()?,
            None => descriptors::remove(copy),
        }
        None
    };
    either(
        copy >= 0 && (is_marked(original) || is_marked(copy)),
        record,
        || copy,
    )
}

unsafe fn control(fd: c_int, request: c_ulong, argument: *mut c_void) -> Option<Result<(), Errno>> {
    // The kernel reads 32 bits of the request, and some callers sign-extend it.
    let request = request as u32;
    // SAFETY: the caller passes on the arguments of an `ioctl`.
    unsafe {
        match descriptors::get(fd) {
            Some(Open::Uverbs(opened)) => Some(opened.file.ioctl(request.into(), argument)),
            _ if interface::takes_ifreq(request) => {
                interface::ioctl(request, argument.cast::<libc::ifreq>().as_mut()?)
            }
            _ => None,
        }
    }
}

/// Puts the simulated locked-memory limit into the result of a successful call.
unsafe fn limited(result: c_int, resource: c_uint, limit: *mut libc::rlimit) -> c_int {
    let lower = || {
        let bytes = sysfs::memlock()?;
        // SAFETY: the call has just written there.
        unsafe {
            *limit = libc::rlimit {
                rlim_cur: bytes,
                rlim_max: bytes,
            }
        };
        None
    };
    let asked = result == 0 && resource == libc::RLIMIT_MEMLOCK && !limit.is_null();
    either(asked && process::root().is_some(), lower, || result)
}

hooks! {
    close(fd: c_int) -> c_int, |next| {
        let forget = || {
            descriptors::remove(fd);
            None
        };
        either(is_marked(fd), forget, || next(fd))
    }
    dup(fd: c_int) -> c_int, |next| {
        duplicated(fd, next(fd))
    }
    dup2(fd: c_int, copy: c_int) -> c_int, |next| {
        duplicated(fd, next(fd, copy))
    }
    dup3(fd: c_int, copy: c_int, flags: c_int) -> c_int, |next| {
        duplicated(fd, next(fd, copy, flags))
    }
    fcntl | fcntl64 (fd: c_int, command: c_int, argument: usize) -> c_int, |next| {
        match (command, next(fd, command, argument)) {
            (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC, copy) => duplicated(fd, copy),
            (_, result) => result,
        }
    }
    ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int, |next| {
        either(
            is_marked(fd) || interface::takes_ifreq(request as u32),
            || Some(control(fd, request, argument)?.map(|()| 0)),
            || next(fd, request, argument),
        )
    }
    if_nametoindex(name: *const c_char) -> u32, |next| {
        let bytes = CStr::from_ptr(name).to_bytes();
        let index = || Interface::by_name(bytes).map(|found| found.netdev().index());
        either(
            bytes.starts_with(NAME_PREFIX.as_bytes()),
            || interface::owns_name(bytes).then(|| index().ok_or(libc::ENODEV)),
            || next(name),
        )
    }
    if_indextoname(index: u32, name: *mut c_char) -> *mut c_char, |next| {
        let copy = |found: Interface| {
            let text = found.netdev().name().as_bytes();
            name.cast::<[c_char; libc::IF_NAMESIZE]>().write(interface::padded(text));
            name
        };
        either(
            index >= FIRST_INDEX,
            || interface::owns_index(index).then(|| Interface::by_index(index).map(copy).ok_or(libc::ENXIO)),
            || next(index, name),
        )
    }
    getrlimit | getrlimit64 (resource: c_uint, limit: *mut libc::rlimit) -> c_int, |next| {
        limited(next(resource, limit), resource, limit)
    }
}
