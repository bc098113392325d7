//! `/dev/infiniband/uverbsN`. A memfd stands in for it, so `mmap` needs no hook.

use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::device::Device;
use super::registry::{self, DeviceFile, Entry};
use super::{Outcome, descriptors, errno, require};
use crate::Problem;

pub(crate) const MAJOR: u32 = 231;
const FIRST_MINOR: u32 = 192;

/// What `stat` says of a device node.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub minor: u32,
    pub mode: libc::mode_t,
}

pub(crate) struct Opened {
    pub status: Status,
    pub file: Box<dyn DeviceFile>,
}

pub(crate) fn name(device: &Device) -> String {
    format!("uverbs{}", device.slot.number)
}

pub(super) fn exists(device: &Device) -> bool {
    device.has_uverbs() && !device.has(Problem::NoNode)
}

pub(crate) fn status(device: &Device) -> Status {
    Status {
        minor: FIRST_MINOR + device.slot.number as u32,
        mode: libc::S_IFCHR | device.if_has(Problem::NodeMode, 0, 0o666),
    }
}

/// The device whose node is at `path`.
pub(crate) fn find(path: &[u8]) -> Option<Arc<Entry>> {
    let wanted = path.strip_prefix(b"/dev/infiniband/")?;
    let is_it = |device: &Device| exists(device) && name(device).as_bytes() == wanted;
    registry::present().into_iter().find(|it| is_it(&it.device))
}

pub(crate) fn check_access(device: &Device) -> Outcome {
    require(!device.has(Problem::NodeMode), libc::EACCES)?;
    require(!device.has(Problem::SecurityPolicy), libc::EACCES)?;
    require(!device.has(Problem::DeviceCgroup), libc::EPERM)
}

pub(crate) fn open(entry: &Entry, flags: i32) -> Outcome<RawFd> {
    check_access(&entry.device)?;
    let mut options = MFdFlags::empty();
    options.set(MFdFlags::MFD_CLOEXEC, flags & libc::O_CLOEXEC != 0);
    let memory = File::from(memfd_create(c"pollux-uverbs", options).map_err(errno)?);
    let (status, function) = (status(&entry.device), entry.device.ports[0].function);
    let hardware = Arc::clone(&entry.hardware);
    let file = hardware.open(function, &memory).map_err(errno)?;
    descriptors::insert(memory.as_raw_fd(), Arc::new(Opened { status, file }))?;
    Ok(memory.into_raw_fd())
}
