//! The PCI bus offers a card to its drivers in the order in which they registered. A program that
//! links DPDK's own mlx5 driver, as testpmd does, has registered that before it loads any plugin.

use std::ffi::CStr;
use std::iter::successors;

use dpdk_sys::*;

use crate::release::PCI_DRIVER_LINK;

const STOCK: &CStr = c"mlx5_pci";

const _: () = assert!(PCI_DRIVER_LINK == 0, "a driver starts with its link");

/// An entry or the head of a `sys/queue.h` tail queue. The head's `back` is the last entry.
#[repr(C)]
struct Link {
    forward: *mut rte_pci_driver,
    back: *mut Link,
}

/// Registers the driver, and has stock register again behind it.
///
/// # Safety
///
/// The driver is never freed, and no other thread uses the bus meanwhile.
pub unsafe fn register_ahead_of_stock(ours: *mut rte_pci_driver) {
    // SAFETY: every driver on the list is static, and has a name. The walk is `TAILQ_PREV`, which
    // gives null at the first entry.
    unsafe {
        rte_pci_register(ours);
        let previous = |driver: &*mut rte_pci_driver| {
            let previous = (*(*(*driver.cast::<Link>()).back).back).forward;
            (!previous.is_null()).then_some(previous)
        };
        let is_stock =
            |driver: &*mut rte_pci_driver| CStr::from_ptr((**driver).driver.name) == STOCK;
        if let Some(stock) = successors(Some(ours), previous).find(is_stock) {
            rte_pci_unregister(stock);
            rte_pci_register(stock);
        }
    }
}
