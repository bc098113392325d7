//! `/dev/infiniband/uverbsN`. A memfd stands in for it, so `mmap` needs no hook.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::sync::Arc;

use super::descriptors::{self, Open};
use super::process::errno;
use super::registry::{self, Entry};
use super::{Device, Errno, Problem, UverbsFile};

pub(super) const MAJOR: u32 = 231;
const FIRST_MINOR: u32 = 192;

/// What `stat` says of a device node.
#[derive(Clone, Copy)]
pub(super) struct Status {
    pub minor: u32,
    pub mode: libc::mode_t,
}

#[derive(Clone)]
pub(super) struct Opened {
    pub status: Status,
    pub file: Arc<dyn UverbsFile>,
}

pub(super) fn name(device: &Device) -> String {
    format!("uverbs{}", device.slot.number())
}

pub(super) fn exists(device: &Device) -> bool {
    device.has_uverbs() && !device.has(Problem::NoNode)
}

pub(super) fn status(device: &Device) -> Status {
    let permissions = if device.has(Problem::NodeMode) {
        0
    } else {
        0o666
    };
    Status {
        minor: FIRST_MINOR + device.slot.number() as u32,
        mode: libc::S_IFCHR | permissions,
    }
}

/// The device whose node is at `path`.
pub(super) fn find(path: &[u8]) -> Option<Arc<Entry>> {
    let wanted = path.strip_prefix(b"/dev/infiniband/")?;
    let is_it = |device: &Device| exists(device) && name(device).as_bytes() == wanted;
    registry::present()
        .into_iter()
        .find(|entry| is_it(&entry.device))
}

pub(super) fn check_access(device: &Device) -> Result<(), Errno> {
    if device.has(Problem::NodeMode) || device.has(Problem::SecurityPolicy) {
        Err(libc::EACCES)
    } else if device.has(Problem::DeviceCgroup) {
        Err(libc::EPERM)
    } else {
        Ok(())
    }
}

pub(super) fn open(entry: &Entry, flags: c_int) -> Result<RawFd, Errno> {
    check_access(&entry.device)?;
    let close_on_exec = if flags & libc::O_CLOEXEC == 0 {
        0
    } else {
        libc::MFD_CLOEXEC
    };
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"pollux-uverbs".as_ptr(), close_on_exec) };
    if fd < 0 {
        return Err(errno(std::io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let memory = unsafe { File::from_raw_fd(fd) };
    let file = entry.hardware.open(memory.try_clone().map_err(errno)?)?;
    let opened = Opened {
        status: status(&entry.device),
        file,
    };
    descriptors::insert(memory.as_raw_fd(), Open::Uverbs(opened))?;
    Ok(memory.into_raw_fd())
}
