//! Plugging devices and cables in and out, and telling the program.

use std::io;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::device::Device;
use super::interface::Interface;
use super::netdev::Netdev;
use super::netlink::announce;
use super::registry::{self, ENTRIES, Entry, Hardware};
use super::{lock, process, sysfs};

/// A device that the process can see, until this is dropped.
pub(crate) struct Plugged(Arc<Entry>);

impl Plugged {
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Hot removal: the device leaves sysfs and netlink. Files that are open stay open.
    pub fn remove(&self) {
        if !process::is_forked() && self.0.present.swap(false, SeqCst) {
            sysfs::remove(&self.0);
            Interface::of(&self.0).for_each(|gone| announce(libc::RTM_DELLINK, &gone));
        }
    }
}

impl Drop for Plugged {
    fn drop(&mut self) {
        self.remove();
        if !process::is_forked() {
            lock(&ENTRIES).retain(|entry| !Arc::ptr_eq(entry, &self.0));
        }
    }
}

/// Makes a device visible.
pub(crate) fn plug(device: Device, hardware: Arc<dyn Hardware>) -> io::Result<Plugged> {
    switch_on()?;
    let present = AtomicBool::new(true);
    let plugged = Plugged(Arc::new(Entry {
        device,
        hardware,
        present,
    }));
    sysfs::add(&plugged.0)?;
    lock(&ENTRIES).push(Arc::clone(&plugged.0));
    Interface::of(&plugged.0).for_each(|new| announce(libc::RTM_NEWLINK, &new));
    Ok(plugged)
}

/// Plugs or pulls the cable, and tells netlink's listeners.
pub(crate) fn set_carrier(netdev: &Netdev, carrier: bool) {
    let [before, after] = netdev.change(|state| state.carrier = carrier);
    if let Some(interface) = Interface::by_index(netdev.index).filter(|_| before != after) {
        announce(libc::RTM_NEWLINK, &interface);
    }
}

/// Switches the hooks on for the rest of the process's life.
pub(crate) fn switch_on() -> io::Result<()> {
    if process::make_root()? {
        // SAFETY: `clean_up` takes no arguments and does not unwind.
        unsafe { libc::atexit(clean_up) };
    }
    Ok(())
}

pub(crate) extern "C" fn clean_up() {
    if let Some(root) = process::root().filter(|_| !process::is_forked()) {
        _ = catch_unwind(|| registry::all().iter().for_each(|it| it.hardware.flush()));
        _ = std::fs::remove_dir_all(root);
    }
}
