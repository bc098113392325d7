//! Registers the cryptodev's driver with the virtual bus.

use std::ffi::c_int;

use dpdk_sys::*;

use super::device::card_in_arguments;
use crate::boundary::status;
use crate::cryptodev;

pub fn register() {
    let driver = Box::into_raw(Box::new(rte_vdev_driver {
        driver: rte_driver {
            name: c"crypto_pollux".as_ptr(),
            ..Default::default()
        },
        probe: Some(probe),
        remove: Some(remove),
        ..Default::default()
    }));
    // SAFETY: it is leaked, since DPDK keeps it on its lists for good.
    unsafe {
        cryptodev::register(&raw const (*driver).driver);
        rte_vdev_register(driver);
    }
}

unsafe extern "C" fn probe(vdev: *mut rte_vdev_device) -> c_int {
    // SAFETY: the bus keeps the device until it has called `remove`.
    status(|| unsafe {
        let device = &raw mut (*vdev).device;
        let (card, arguments) = card_in_arguments(device)?;
        cryptodev::attach(device, &card, &arguments)
    })
}

unsafe extern "C" fn remove(vdev: *mut rte_vdev_device) -> c_int {
    // SAFETY: the bus passes one of its devices.
    status(|| unsafe { cryptodev::detach(&raw mut (*vdev).device) })
}
