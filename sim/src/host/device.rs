//! What a card tells the host about itself, and what the host asks of it.

use std::ffi::{c_int, c_ulong, c_void};
use std::fs::File;
use std::sync::Arc;

use super::{Netdev, Problem, Slot};

/// A positive error number, such as `libc::EINVAL`.
pub(crate) type Errno = c_int;

/// The card behind a device. Calls come from any thread, with no lock of the host held.
pub(crate) trait Hardware: Send + Sync {
    /// The program opened `/dev/infiniband/uverbsN`. Its descriptor refers to `memory`, an empty
    /// memfd: size it, and the program's `mmap` at an offset shares those pages with the card.
    fn open(&self, memory: File) -> Result<Arc<dyn UverbsFile>, Errno>;

    /// A counter of the port with this index in the order of verbs, from 0.
    fn counter(&self, port: usize, counter: Counter) -> u64;

    /// The program changed the flags, MTU or address of this port's interface.
    fn netdev_changed(&self, _port: usize) {}

    /// The process is ending: write out whatever is buffered.
    fn flush(&self) {}
}

/// An open uverbs file. It is dropped when its last descriptor closes.
pub(crate) trait UverbsFile: Send + Sync {
    /// Runs an `ioctl`.
    ///
    /// # Safety
    /// `argument` is what the program passed, and must be valid for `request`.
    unsafe fn ioctl(&self, request: c_ulong, argument: *mut c_void) -> Result<(), Errno>;

    /// Runs a `write`, and returns the bytes consumed.
    ///
    /// # Safety
    /// Addresses inside `command` must be valid for it.
    unsafe fn write(&self, command: &[u8]) -> Result<usize, Errno>;
}

/// The counters that a card has. Bytes include the FCS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    RxPackets,
    RxBytes,
    TxPackets,
    TxBytes,
    /// Dropped for want of a posted buffer. The host cuts it to 32 bits.
    OutOfBuffer,
    /// Dropped at the port, by congestion.
    RxDiscards,
    /// Longer than the MTU.
    RxOversize,
    RxCrcErrors,
    RxPause,
    TxPause,
}

/// What the simulated kernel lets the process do with a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Privilege {
    /// CAP_NET_RAW, which the card enforces.
    pub net_raw: bool,
    /// CAP_NET_ADMIN, which the host enforces.
    pub net_admin: bool,
    /// RLIMIT_MEMLOCK without CAP_IPC_LOCK, which the card enforces.
    pub memlock: Option<u64>,
}

impl Default for Privilege {
    fn default() -> Self {
        Self {
            net_raw: true,
            net_admin: true,
            memlock: None,
        }
    }
}

/// A PCI function with its verbs device and interfaces.
#[derive(Debug)]
pub(crate) struct Device {
    /// Gives the PCI address and the verbs name.
    pub slot: Slot,
    /// The PCI device id, such as 0x1017. It also tells a virtual function from a physical one.
    pub pci_id: u16,
    pub firmware: String,
    pub node_guid: u64,
    pub ports: Vec<Arc<Netdev>>,
    /// Port 0 is the uplink, and the others are representors.
    pub switchdev: bool,
    pub privilege: Privilege,
    pub problems: Vec<Problem>,
}

impl Device {
    pub(crate) fn has(&self, problem: Problem) -> bool {
        self.problems.contains(&problem)
    }

    /// The number that verbs has for the port with this index. An uplink comes after all the
    /// representors.
    pub(crate) fn port_number(&self, port: usize) -> u8 {
        match (self.switchdev, port) {
            (false, _) => port as u8 + 1,
            (true, 0) => self.ports.len() as u8,
            (true, _) => port as u8,
        }
    }

    /// The index of the port with this number.
    pub(super) fn port_numbered(&self, number: u32) -> Option<usize> {
        (0..self.ports.len()).find(|&port| u32::from(self.port_number(port)) == number)
    }

    /// Each physical function's id is odd, and its virtual function's is the next.
    pub(super) fn is_vf(&self) -> bool {
        self.pci_id.is_multiple_of(2)
    }

    pub(super) fn net_admin(&self) -> bool {
        self.privilege.net_admin && !self.has(Problem::NoNetAdmin)
    }

    /// Whether `mlx5_core` drives the function. Everything else needs that.
    pub(super) fn has_driver(&self) -> bool {
        !self.has(Problem::Vfio) && !self.has(Problem::Unbound)
    }

    pub(super) fn has_interfaces(&self) -> bool {
        self.has_driver() && !self.has(Problem::NoInterface)
    }

    pub(super) fn has_verbs(&self) -> bool {
        self.has_driver() && !self.has(Problem::NoMlx5Ib) && !self.has(Problem::NoVerbsDevice)
    }

    pub(super) fn has_uverbs(&self) -> bool {
        self.has_verbs() && !self.has(Problem::NoUverbs)
    }
}
