//! The devices that are plugged in, and what the host asks of the card behind each.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::device::Device;
use super::netdev::Netdev;
use super::{Outcome, lock, process};
use crate::card::PortCounters;

pub(super) static ENTRIES: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());

/// The card behind a device. Calls come from any thread, with no lock of the host held.
pub(crate) trait Hardware: Send + Sync {
    /// The program opened `/dev/infiniband/uverbsN`. Its descriptor refers to `memory`, an empty
    /// memfd: size it, and the program's `mmap` at an offset shares those pages with the card.
    fn open(self: Arc<Self>, function: usize, memory: &File) -> io::Result<Box<dyn DeviceFile>>;

    fn counters(&self, port: usize) -> PortCounters;

    /// The program changed this interface.
    fn configure(&self, _: &Netdev) {}

    /// The process is ending: write out whatever is buffered.
    fn flush(&self) {}
}

/// An open device file. It is dropped when its last descriptor closes.
pub(crate) trait DeviceFile: Send + Sync {
    /// # Safety
    /// `argument` must be valid for the `ioctl` of this number.
    unsafe fn ioctl(&self, number: u32, argument: *mut c_void) -> Outcome;
}

/// A device, and the card behind it.
pub(crate) struct Entry {
    pub device: Device,
    pub(super) hardware: Arc<dyn Hardware>,
    pub(super) present: AtomicBool,
}

/// The devices now plugged in. A forked child has none, as the cards stay with its parent.
pub(super) fn present() -> Vec<Arc<Entry>> {
    let mut entries = all();
    entries.retain(|entry| entry.present.load(SeqCst));
    entries
}

/// As [`present`], with those that were hot-removed.
pub(super) fn all() -> Vec<Arc<Entry>> {
    if process::is_forked() {
        Vec::new()
    } else {
        lock(&ENTRIES).clone()
    }
}
