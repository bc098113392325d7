//! A bus offers a card to its drivers in the order in which they registered. A program that links
//! DPDK's own mlx5 driver, as testpmd does, has registered that before it loads any plugin.

use std::ffi::CStr;
use std::iter::successors;
use std::mem::offset_of;

use dpdk_sys::*;

use crate::release::DRIVER_LINKS;

const _: () = assert!(
    matches!(DRIVER_LINKS, [0, 0]),
    "a driver starts with its link"
);

/// A bus's own record of a driver.
pub trait Listed: Sized {
    const STOCK: &CStr;
    /// Where its `rte_driver` is.
    const GENERIC: usize;
    const REGISTER: unsafe extern "C" fn(*mut Self);
    const UNREGISTER: unsafe extern "C" fn(*mut Self);
}

impl Listed for rte_pci_driver {
    const STOCK: &CStr = c"mlx5_pci";
    const GENERIC: usize = offset_of!(Self, driver);
    const REGISTER: unsafe extern "C" fn(*mut Self) = rte_pci_register;
    const UNREGISTER: unsafe extern "C" fn(*mut Self) = rte_pci_unregister;
}

impl Listed for rte_auxiliary_driver {
    const STOCK: &CStr = c"mlx5_auxiliary";
    const GENERIC: usize = offset_of!(Self, driver);
    const REGISTER: unsafe extern "C" fn(*mut Self) = rte_auxiliary_register;
    const UNREGISTER: unsafe extern "C" fn(*mut Self) = rte_auxiliary_unregister;
}

/// An entry or the head of a `sys/queue.h` tail queue. The head's `back` is the last entry.
#[repr(C)]
struct Link {
    forward: *mut Link,
    back: *mut Link,
}

/// Registers the driver, and has stock register again behind it.
///
/// # Safety
///
/// The driver is never freed, and no other thread uses the bus meanwhile.
pub unsafe fn register_ahead_of_stock<D: Listed>(ours: *mut D) {
    // SAFETY: every driver on the list is static, and has a name. The walk is `TAILQ_PREV`, which
    // gives null at the first entry.
    unsafe {
        D::REGISTER(ours);
        let previous =
            |link: &*mut Link| Some((*(*(**link).back).back).forward).filter(|it| !it.is_null());
        let is_stock = |link: &*mut Link| {
            CStr::from_ptr((*link.byte_add(D::GENERIC).cast::<rte_driver>()).name) == D::STOCK
        };
        if let Some(stock) = successors(Some(ours.cast()), previous).find(is_stock) {
            D::UNREGISTER(stock.cast());
            D::REGISTER(stock.cast());
        }
    }
}
