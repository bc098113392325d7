//! The kernel around the card: sysfs, the device file, network interfaces and netlink.
//!
//! A card implements [`Hardware`] and is made visible with [`plug()`]. Everything else here
//! answers the C library's calls on its behalf.

pub(super) mod descriptors;
mod device;
mod ethtool;
pub(super) mod ifreq;
pub(super) mod interface;
pub(super) mod multicast;
pub(super) mod netdev;
pub(super) mod netlink;
pub(super) mod node;
mod plug;
pub(super) mod process;
mod registry;
pub(super) mod root;
pub(super) mod sysfs;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) use device::{Device, Slot};
pub(super) use netdev::Netdev;
pub(super) use plug::{Plugged, clean_up, plug, set_carrier, switch_on};
pub(super) use registry::{DeviceFile, Entry, Hardware};

/// A system call's result, or its error number.
pub(super) type Outcome<T = ()> = Result<T, i32>;

pub(super) fn require(condition: bool, errno: i32) -> Outcome {
    if condition { Ok(()) } else { Err(errno) }
}

pub(super) fn errno(error: impl Into<std::io::Error>) -> i32 {
    error.into().raw_os_error().unwrap_or(libc::EIO)
}

/// A caught panic must not make every later call of the C library fail.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
