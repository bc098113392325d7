//! Functions that take a path.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;

use super::{Failure, either, enter, finish};
use crate::front::host::{Entry, Outcome, descriptors, node, sysfs};

/// A path argument: null, or a C string that lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Path(*const c_char);

impl Path {
    fn bytes(&self) -> &[u8] {
        // SAFETY: a `Path` that is not null is a C string.
        let text = || unsafe { CStr::from_ptr(self.0) }.to_bytes();
        if self.0.is_null() { &[] } else { text() }
    }

    /// Its bytes, if it may be ours.
    fn suspect(&self) -> Option<&[u8]> {
        Some(self.bytes()).filter(|bytes| sysfs::may_redirect(bytes))
    }
}

/// Makes the call with the simulator's path in place of `path`, if it has one.
fn redirected<T: Failure>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    let redirect = |path| CString::new(sysfs::redirect(path)?.into_os_string().into_vec()).ok();
    match path.suspect().and_then(|it| enter(|| redirect(it).map(Ok))) {
        Some(Ok(ours)) => call(Path(ours.as_ptr())),
        Some(Err(errno)) => finish(Err(errno)),
        None => call(path),
    }
}

/// As [`redirected`], but a device node is answered by `on_node`.
fn node_or_file(
    path: Path,
    on_node: impl FnOnce(&Entry) -> Outcome<c_int>,
    call: impl FnOnce(Path) -> c_int,
) -> c_int {
    let bytes = path.suspect();
    let ours = || Some(on_node(&*node::find(bytes?)?));
    redirected(path, |path| either(bytes.is_some(), ours, || call(path)))
}

fn opening(path: Path, flags: c_int, call: impl FnOnce(Path) -> c_int) -> c_int {
    node_or_file(path, |entry| node::open(entry, flags), call)
}

fn accessing(path: Path, mode: c_int, call: impl FnOnce(Path) -> c_int) -> c_int {
    let check = |entry: &Entry| match mode {
        libc::F_OK => Ok(0),
        _ => node::check_access(&entry.device).map(|()| 0),
    };
    node_or_file(path, check, call)
}

/// A result of the `stat` family.
trait Status {
    fn describe(&mut self, node: node::Status);
}

impl Status for libc::stat {
    fn describe(&mut self, node: node::Status) {
        (self.st_mode, self.st_size) = (node.mode, 0);
        self.st_rdev = libc::makedev(node::MAJOR, node.minor);
    }
}

impl Status for libc::statx {
    fn describe(&mut self, node: node::Status) {
        (self.stx_mode, self.stx_size) = (node.mode as u16, 0);
        (self.stx_rdev_major, self.stx_rdev_minor) = (node::MAJOR, node.minor);
    }
}

/// Makes a call of the `stat` family, on `path` or, if that is empty, on `fd`.
unsafe fn examining(
    fd: c_int,
    path: Path,
    status: *mut impl Status,
    call: impl FnOnce(Path) -> c_int,
) -> c_int {
    let (result, bytes) = (redirected(path, call), path.suspect());
    let describe = || {
        let node = match bytes {
            Some(path) => node::status(&node::find(path)?.device),
            None => descriptors::get_as::<node::Opened>(fd)?.status,
        };
        // SAFETY: the call has succeeded, so it has filled `status`.
        unsafe { &mut *status }.describe(node);
        Some(Ok(0))
    };
    let by_descriptor = descriptors::is_marked(fd) && path.bytes().is_empty();
    let is_suspect = result == 0 && (by_descriptor || bytes.is_some());
    either(is_suspect, describe, || result)
}

/// Makes a call of the `realpath` family, and takes our directory off the front of its result.
unsafe fn resolving(path: Path, call: impl FnOnce(Path) -> *mut c_char) -> *mut c_char {
    // SAFETY: a result that is not null is a writable C string, and it only gets shorter.
    unsafe {
        let resolved = redirected(path, call);
        if !resolved.is_null() && path.suspect().is_some() {
            let whole = CStr::from_ptr(resolved).to_bytes();
            let (length, kept) = (whole.len(), sysfs::conceal(whole).len());
            resolved.copy_from(resolved.add(length - kept), kept + 1);
        }
        resolved
    }
}

hooks! {
    open | open64 (path: Path, flags: c_int, mode: c_uint) -> c_int, |next| {
        opening(path, flags, |path| next(path, flags, mode))
    }
    __open_2 | __open64_2 (path: Path, flags: c_int) -> c_int, |next| {
        opening(path, flags, |path| next(path, flags))
    }
    openat | openat64 (at: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int, |next| {
        opening(path, flags, |path| next(at, path, flags, mode))
    }
    __openat_2 | __openat64_2 (at: c_int, path: Path, flags: c_int) -> c_int, |next| {
        opening(path, flags, |path| next(at, path, flags))
    }
    fopen | fopen64 (path: Path, mode: Path) -> *mut libc::FILE, |next| {
        redirected(path, |path| next(path, mode))
    }
    opendir(path: Path) -> *mut libc::DIR, |next| {
        redirected(path, |path| next(path))
    }
    scandir | scandir64 (path: Path, list: *mut c_void, keep: *mut c_void, order: *mut c_void) -> c_int, |next| {
        redirected(path, |path| next(path, list, keep, order))
    }
    access | eaccess | euidaccess (path: Path, mode: c_int) -> c_int, |next| {
        accessing(path, mode, |path| next(path, mode))
    }
    faccessat(at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int, |next| {
        accessing(path, mode, |path| next(at, path, mode, flags))
    }
    stat | stat64 | lstat | lstat64 (path: Path, status: *mut libc::stat) -> c_int, |next| {
        examining(-1, path, status, |path| next(path, status))
    }
    fstat | fstat64 (fd: c_int, status: *mut libc::stat) -> c_int, |next| {
        examining(fd, Path(std::ptr::null()), status, |_| next(fd, status))
    }
    fstatat | fstatat64 (at: c_int, path: Path, status: *mut libc::stat, flags: c_int) -> c_int, |next| {
        examining(at, path, status, |path| next(at, path, status, flags))
    }
    statx(at: c_int, path: Path, flags: c_int, mask: c_uint, status: *mut libc::statx) -> c_int, |next| {
        examining(at, path, status, |path| next(at, path, flags, mask, status))
    }
    getxattr | lgetxattr (path: Path, name: Path, value: *mut c_void, size: usize) -> isize, |next| {
        redirected(path, |path| next(path, name, value, size))
    }
    readlink(path: Path, target: *mut c_char, size: usize) -> isize, |next| {
        redirected(path, |path| next(path, target, size))
    }
    __readlink_chk(path: Path, target: *mut c_char, size: usize, room: usize) -> isize, |next| {
        redirected(path, |path| next(path, target, size, room))
    }
    readlinkat(at: c_int, path: Path, target: *mut c_char, size: usize) -> isize, |next| {
        redirected(path, |path| next(at, path, target, size))
    }
    __readlinkat_chk(at: c_int, path: Path, target: *mut c_char, size: usize, room: usize) -> isize, |next| {
        redirected(path, |path| next(at, path, target, size, room))
    }
    realpath(path: Path, resolved: *mut c_char) -> *mut c_char, |next| {
        resolving(path, |path| next(path, resolved))
    }
    __realpath_chk(path: Path, resolved: *mut c_char, room: usize) -> *mut c_char, |next| {
        resolving(path, |path| next(path, resolved, room))
    }
    canonicalize_file_name(path: Path) -> *mut c_char, |next| {
        resolving(path, |path| next(path))
    }
}
