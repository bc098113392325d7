//! Functions on descriptors, interface names and resource limits.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};

use super::either;
use crate::front::host::descriptors::{self, is_marked};
use crate::front::host::interface::{self, Interface};
use crate::front::host::netdev::{FIRST_INDEX, NAME_PREFIX};
use crate::front::host::{Outcome, ifreq, node, process, sysfs};

/// Records that `copy`, unless the call failed, now refers to what `original` does.
fn duplicated(original: c_int, copy: c_int) -> c_int {
    let record = || {
        match descriptors::get(original) {
            Some(open) => descriptors::insert(copy, open).ok()?,
            None => descriptors::remove(copy),
        }
        None
    };
    let is_suspect = copy >= 0 && (is_marked(original) || is_marked(copy));
    either(is_suspect, record, || copy)
}

/// The kernel reads 32 bits of an `ioctl`'s request, and some callers sign-extend it.
unsafe fn control(fd: c_int, request: u32, argument: *mut c_void) -> Option<Outcome> {
    // SAFETY: an `ioctl`'s argument is what its request takes, which here is known to be an `ifreq`
    // or left to the device file.
    unsafe {
        match descriptors::get_as::<node::Opened>(fd) {
            Some(opened) => Some(opened.file.ioctl(request, argument)),
            None if ifreq::takes_ifreq(request) => {
                ifreq::ioctl(request, argument.cast::<libc::ifreq>().as_mut()?)
            }
            None => None,
        }
    }
}

/// Puts the simulated locked-memory limit into the result of a successful call.
unsafe fn limited(result: c_int, resource: c_uint, limit: *mut libc::rlimit) -> c_int {
    let lower = || {
        let bytes = sysfs::memlock()?;
        // SAFETY: the call has just written there.
        let limit = unsafe { &mut *limit };
        (limit.rlim_cur, limit.rlim_max) = (bytes, bytes);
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
        let ours = || Some(control(fd, request as u32, argument)?.map(|()| 0));
        either(is_marked(fd) || ifreq::takes_ifreq(request as u32), ours, || next(fd, request, argument))
    }
    if_nametoindex(name: *const c_char) -> u32, |next| {
        let bytes = CStr::from_ptr(name).to_bytes();
        let ours = || Some(interface::named(bytes)?.map(|found| found.netdev().index));
        either(bytes.starts_with(NAME_PREFIX.as_bytes()), ours, || next(name))
    }
    if_indextoname(index: u32, name: *mut c_char) -> *mut c_char, |next| {
        let copy = |found: Interface| {
            let text = found.netdev().name.as_bytes();
            name.cast::<[c_char; libc::IF_NAMESIZE]>().write(ifreq::padded(text));
            name
        };
        let ours = || Some(interface::indexed(index)?.map(copy).or(Err(libc::ENXIO)));
        either(index >= FIRST_INDEX, ours, || next(index, name))
    }
    getrlimit | getrlimit64 (resource: c_uint, limit: *mut libc::rlimit) -> c_int, |next| {
        limited(next(resource, limit), resource, limit)
    }
}
