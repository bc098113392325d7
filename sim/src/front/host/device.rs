//! A PCI function as the host shows it: its place on the bus, and what the kernel has made of it.

use std::sync::{Arc, Mutex};

use super::lock;
use super::netdev::{FIRST_INDEX, NAME_PREFIX, Netdev};
use crate::card::PortState;
use crate::card::caps::Caps;
use crate::{Problem, Spec};

static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// A place on the PCI bus, free again when dropped.
pub(crate) struct Slot {
    pub number: usize,
}

impl Slot {
    /// Takes the lowest free slot.
    pub fn reserve() -> Self {
        let mut taken = lock(&TAKEN);
        let number = (0..).find(|n| !taken.contains(n)).unwrap_or_default();
        taken.push(number);
        Self { number }
    }

    /// `0000:7f:00.N` for the first eight.
    pub fn pci_address(&self) -> String {
        let n = self.number;
        format!("0000:{:02x}:{:02x}.{}", 0x7f + n / 256, n / 8 % 32, n % 8)
    }

    pub fn verbs_name(&self) -> String {
        format!("mlx5_{}", self.number)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&TAKEN).retain(|&n| n != self.number);
    }
}

/// A PCI function with its verbs device and interfaces.
pub(crate) struct Device {
    pub slot: Slot,
    pub spec: Spec,
    pub caps: Caps,
    /// In switchdev mode the first is the uplink, and the others are representors.
    pub ports: Vec<Arc<Netdev>>,
}

impl Device {
    /// Makes an interface for each of the card's `ports` that is this function's.
    pub fn new(slot: Slot, spec: &Spec, function: usize, ports: &[PortState]) -> Self {
        let own = (0..ports.len()).filter(|&port| ports[port].function == function);
        let netdev = |(port, index): (usize, u8)| {
            let name = match index {
                0 => format!("{NAME_PREFIX}{}", slot.number),
                _ => format!("{NAME_PREFIX}{}d{index}", slot.number),
            };
            // An uplink comes after all the representors.
            let number = match (spec.switchdev, index) {
                (false, _) => index + 1,
                (true, 0) => spec.ports,
                (true, _) => index,
            };
            Arc::new(Netdev::new(name, number, spec, port, &ports[port]))
        };
        Self {
            ports: own.zip(0..).map(netdev).collect(),
            spec: spec.clone(),
            caps: spec.caps(),
            slot,
        }
    }

    /// Its name on its bus: PCI, or for a sub-function the auxiliary one.
    pub fn name(&self) -> String {
        match self.spec.sf {
            true => format!("mlx5_core.sf.{}", self.slot.number + 2),
            false => self.slot.pci_address(),
        }
    }

    /// Linux uses none twice, and by that libibverbs knows a new device from one that it has listed.
    pub(super) fn rdma_index(&self) -> u32 {
        self.ports[0].index - FIRST_INDEX
    }

    pub fn node_guid(&self) -> u64 {
        crate::card::guid_of(self.ports[0].permanent_mac)
    }

    pub fn firmware(&self) -> String {
        let [major, minor, patch] = self.caps.firmware;
        format!("{major}.{minor}.{patch:04}")
    }

    pub fn has(&self, problem: Problem) -> bool {
        self.spec.has(problem)
    }

    /// `staged` if the device has this problem, and otherwise `usual`.
    pub fn if_has<T>(&self, problem: Problem, staged: T, usual: T) -> T {
        if self.has(problem) { staged } else { usual }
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
