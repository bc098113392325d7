//! The devices that are plugged in.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::interface::Interface;
use super::netdev::NAME_PREFIX;
use super::process::{self, lock};
use super::{Device, Hardware, Problem, netlink, sysfs};

static ENTRIES: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());
static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// A place on the PCI bus, free again when dropped.
#[derive(Debug)]
pub(crate) struct Slot(usize);

impl Slot {
    /// Takes the lowest free slot.
    pub(crate) fn reserve() -> Self {
        let mut taken = lock(&TAKEN);
        let number = (0..taken.len())
            .find(|n| !taken.contains(n))
            .unwrap_or(taken.len());
        taken.push(number);
        Self(number)
    }

    pub(crate) fn number(&self) -> usize {
        self.0
    }

    /// `0000:7f:00.N` for the first eight.
    pub(crate) fn pci_address(&self) -> String {
        let n = self.0;
        format!("0000:{:02x}:{:02x}.{}", 0x7f + n / 256, n / 8 % 32, n % 8)
    }

    pub(crate) fn verbs_name(&self) -> String {
        format!("mlx5_{}", self.0)
    }

    /// The interface name of the port with this index, from 0.
    pub(crate) fn interface_name(&self, port: usize) -> String {
        match port {
            0 => format!("{NAME_PREFIX}{}", self.0),
            _ => format!("{NAME_PREFIX}{}d{port}", self.0),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&TAKEN).retain(|&n| n != self.0);
    }
}

/// A device, and the card behind it.
pub(super) struct Entry {
    pub device: Device,
    pub hardware: Arc<dyn Hardware>,
    present: AtomicBool,
}

/// A device that the process can see, until this is dropped.
pub(crate) struct Plugged(Arc<Entry>);

impl Plugged {
    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    /// Hot removal: the device leaves sysfs and netlink. Files that are open stay open.
    pub(crate) fn remove(&self) {
        if !process::is_forked() && self.0.present.swap(false, SeqCst) {
            sysfs::remove(&self.0);
            Interface::of(&self.0).for_each(|gone| netlink::announce(libc::RTM_DELLINK, &gone));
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

/// Makes a device visible, and switches the hooks on for the rest of the process's life.
pub(crate) fn plug(device: Device, hardware: Arc<dyn Hardware>) -> io::Result<Plugged> {
    process::switch_on()?;
    for port in &device.ports {
        port.set_pause(device.has(Problem::Pause), device.has(Problem::Pause));
        port.set_carrier(!device.has(Problem::LinkDown));
        if device.has(Problem::InterfaceDown) {
            port.set_flags(0, libc::IFF_UP as u32);
        }
    }
    let plugged = Plugged(Arc::new(Entry {
        device,
        hardware,
        present: AtomicBool::new(true),
    }));
    sysfs::add(&plugged.0)?;
    lock(&ENTRIES).push(Arc::clone(&plugged.0));
    Interface::of(&plugged.0).for_each(|new| netlink::announce(libc::RTM_NEWLINK, &new));
    Ok(plugged)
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
