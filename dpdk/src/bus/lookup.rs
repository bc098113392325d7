//! The devices that this driver has taken, and their cards' addresses.
//!
//! The bonding driver, `rte_eal_hotplug_remove` and the iterators of ports find a card by asking
//! the PCI bus for its address. That bus knows nothing of a virtual device, and has no call to add
//! one. So from the first such device on, its search tries ours first.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::{Mutex, MutexGuard, OnceLock};

use dpdk_sys::*;
use pollux_ethdev::pci::PciAddress;

use crate::boundary::lock;
use crate::logging::c_string;
use crate::release::{DeviceSearch, find_pci_device};

/// Where a device's card is named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    ByAddress,
    /// As `pci=ADDRESS`.
    InArguments,
}

/// By the address of DPDK's device.
type Taken = BTreeMap<usize, (PciAddress, Naming)>;

/// The PCI bus's own callbacks.
static ORIGINAL: OnceLock<(rte_bus_find_device_t, rte_bus_hot_unplug_handler_t)> = OnceLock::new();

fn taken() -> MutexGuard<'static, Taken> {
    static TAKEN: Mutex<Taken> = Mutex::new(BTreeMap::new());
    lock(&TAKEN)
}

pub fn add(device: *mut rte_device, card: PciAddress, naming: Naming) {
    taken().insert(device.expose_provenance(), (card, naming));
    if naming == Naming::InArguments {
        // SAFETY: the plugin links the PCI bus, whose structure is static. DPDK allows no use of
        // a bus while a device is being probed.
        ORIGINAL.get_or_init(|| unsafe {
            let bus = &mut *rte_bus_find_by_name(c"pci".as_ptr());
            (
                bus.find_device.replace(find_pci_device::<VirtualFirst>),
                bus.hot_unplug_handler.replace(on_unplug),
            )
        });
    }
}

pub fn remove(device: *mut rte_device) {
    taken().remove(&device.addr());
}

pub fn is_ours(device: *const rte_device) -> bool {
    taken().contains_key(&device.addr())
}

fn is_virtual(device: *const rte_device) -> bool {
    matches!(taken().get(&device.addr()), Some((_, Naming::InArguments)))
}

/// Finds the virtual device whose card is asked for by its address, ahead of the bus's own.
struct VirtualFirst;

impl DeviceSearch for VirtualFirst {
    unsafe fn find(
        start: *const rte_device,
        compare: rte_dev_cmp_t,
        wanted: *const c_void,
        otherwise: impl FnOnce(rte_bus_find_device_t) -> *mut rte_device,
    ) -> *mut rte_device {
        // Only a search for one address finds a virtual device, so nothing comes after it.
        if is_virtual(start) {
            return null_mut();
        }
        let matches = |card: PciAddress| {
            let name = c_string(card);
            let mut pci = rte_pci_device::default();
            (pci.addr.domain, pci.addr.bus) = (card.domain, card.bus);
            (pci.addr.devid, pci.addr.function) = (card.device, card.function);
            pci.device.name = name.as_ptr();
            let device = super::OnBus::generic(&raw mut pci);
            // SAFETY: it is a whole PCI device with a name, and the bus is static.
            compare.is_some_and(|compare| unsafe {
                (*device).bus = rte_bus_find_by_name(c"pci".as_ptr());
                compare(device, wanted) == 0
            })
        };
        let no_card = PciAddress {
            domain: u32::MAX,
            ..Default::default()
        };
        if start.is_null() && !matches(no_card) {
            let all = taken().clone();
            for (device, (card, naming)) in all {
                if naming == Naming::InArguments && matches(card) {
                    return with_exposed_provenance_mut(device);
                }
            }
        }
        otherwise(ORIGINAL.wait().0)
    }
}

/// DPDK gives this what its search has found, so a virtual device must not reach the PCI bus's.
unsafe extern "C" fn on_unplug(device: *mut rte_device) -> c_int {
    match ORIGINAL.wait().1 {
        // SAFETY: any other device that the search finds is the bus's own.
        Some(handle) if !is_virtual(device) => unsafe { handle(device) },
        _ => 0,
    }
}
