//! Registers the driver with DPDK's buses: PCI, auxiliary and virtual.

#[cfg(dpdk_has_crypto)]
mod crypto;
mod device;
mod lookup;
mod order;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;

use dpdk_sys::*;
use pollux_pmd::adapter::Model;

use crate::boundary::{contain, status};
use crate::logging;
use lookup::Naming;

const NAME: &CStr = c"net_pollux";
/// How the name of one starts.
const SUB_FUNCTION: &str = "mlx5_core.sf.";

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = net_pollux_init;

/// Runs when the library is loaded. A static link names it, to take the driver in.
#[unsafe(no_mangle)]
pub extern "C" fn net_pollux_init() {
    static REGISTRATION: Once = Once::new();
    _ = contain(|| {
        REGISTRATION.call_once(register);
        Ok(())
    });
}

fn register() {
    logging::init();
    let id = |model: &Model| rte_pci_id {
        class_id: RTE_CLASS_ANY_ID,
        vendor_id: Model::VENDOR_ID,
        device_id: model.device_id,
        subsystem_vendor_id: RTE_PCI_ANY_ID,
        subsystem_device_id: RTE_PCI_ANY_ID,
    };
    let ids: Vec<_> = Model::ALL
        .iter()
        .map(id)
        .chain([rte_pci_id::default()])
        .collect();
    let driver = || rte_driver {
        name: NAME.as_ptr(),
        ..Default::default()
    };
    let pci = rte_pci_driver {
        driver: driver(),
        id_table: ids.leak().as_ptr(),
        probe: Some(probe_pci),
        remove: Some(remove::<rte_pci_device>),
        dma_map: Some(map::<rte_pci_device>),
        dma_unmap: Some(unmap::<rte_pci_device>),
        // Unless the first driver probes again, the bus lets no other do so.
        drv_flags: RTE_PCI_DRV_INTR_LSC | RTE_PCI_DRV_INTR_RMV | RTE_PCI_DRV_PROBE_AGAIN,
        ..Default::default()
    };
    let virtual_device = rte_vdev_driver {
        driver: driver(),
        probe: Some(probe_virtual),
        remove: Some(remove::<rte_vdev_device>),
        dma_map: Some(map::<rte_vdev_device>),
        dma_unmap: Some(unmap::<rte_vdev_device>),
        ..Default::default()
    };
    let auxiliary = rte_auxiliary_driver {
        driver: driver(),
        match_: Some(is_sub_function),
        probe: Some(probe_auxiliary),
        remove: Some(remove::<rte_auxiliary_device>),
        dma_map: Some(map::<rte_auxiliary_device>),
        dma_unmap: Some(unmap::<rte_auxiliary_device>),
        ..Default::default()
    };
    // SAFETY: all are leaked, since DPDK keeps them on its lists for good.
    unsafe {
        order::register_ahead_of_stock(Box::into_raw(Box::new(pci)));
        order::register_ahead_of_stock(Box::into_raw(Box::new(auxiliary)));
        rte_vdev_register(Box::leak(Box::new(virtual_device)));
    }
    #[cfg(dpdk_has_crypto)]
    crypto::register();
}

/// A bus's own record of a device.
trait OnBus {
    const GENERIC: usize;

    fn generic(device: *mut Self) -> *mut rte_device {
        device.cast::<rte_device>().wrapping_byte_add(Self::GENERIC)
    }
}

impl OnBus for rte_pci_device {
    const GENERIC: usize = std::mem::offset_of!(Self, device);
}

impl OnBus for rte_vdev_device {
    const GENERIC: usize = std::mem::offset_of!(Self, device);
}

impl OnBus for rte_auxiliary_device {
    const GENERIC: usize = std::mem::offset_of!(Self, device);
}

unsafe extern "C" fn is_sub_function(name: *const c_char) -> bool {
    // SAFETY: the bus passes a device's name.
    unsafe { CStr::from_ptr(name) }
        .to_bytes()
        .starts_with(SUB_FUNCTION.as_bytes())
}

unsafe extern "C" fn probe_auxiliary(
    _: *mut rte_auxiliary_driver,
    auxiliary: *mut rte_auxiliary_device,
) -> c_int {
    // SAFETY: the bus keeps the device until it has called `remove`.
    status(|| unsafe { device::attach(OnBus::generic(auxiliary), Naming::ByAddress) })
}

unsafe extern "C" fn probe_pci(_: *mut rte_pci_driver, pci: *mut rte_pci_device) -> c_int {
    // SAFETY: the bus keeps the device until it has called `remove`.
    status(|| unsafe { device::attach(OnBus::generic(pci), Naming::ByAddress) })
}

unsafe extern "C" fn probe_virtual(vdev: *mut rte_vdev_device) -> c_int {
    // SAFETY: the bus keeps the device until it has called `remove`.
    status(|| unsafe { device::attach(OnBus::generic(vdev), Naming::InArguments) })
}

extern "C" fn remove<D: OnBus>(device: *mut D) -> c_int {
    status(|| device::detach(D::generic(device)))
}

extern "C" fn map<D: OnBus>(device: *mut D, start: *mut c_void, _iova: u64, len: usize) -> c_int {
    status(|| device::map(D::generic(device), start.addr()..start.addr() + len)).max(-1)
}

extern "C" fn unmap<D: OnBus>(device: *mut D, start: *mut c_void, _iova: u64, len: usize) -> c_int {
    status(|| device::unmap(D::generic(device), start.addr()..start.addr() + len)).max(-1)
}
