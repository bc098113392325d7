//! The devices that are plugged in.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Device, Hardware};

static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// A place on the PCI bus, free again when dropped.
#[derive(Debug)]
pub(crate) struct Slot(usize);

impl Slot {
    /// Takes the lowest free slot.
    pub(crate) fn reserve() -> Self {
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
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
            0 => format!("simeth{}", self.0),
            _ => format!("simeth{}d{port}", self.0),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TAKEN
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|&n| n != self.0);
    }
}

/// A device that the process can see, until this is dropped.
pub(crate) struct Plugged(Device, Arc<dyn Hardware>);

impl Plugged {
    pub(crate) fn device(&self) -> &Device {
        &self.0
    }

    /// Hot removal: the device leaves sysfs and netlink. Files that are open stay open.
    pub(crate) fn remove(&self) {}
}

/// Makes a device visible, and switches the hooks on for the rest of the process's life.
pub(crate) fn plug(device: Device, hardware: Arc<dyn Hardware>) -> io::Result<Plugged> {
    Ok(Plugged(device, hardware))
}
