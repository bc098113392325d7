//! All that differs between DPDK's releases, from 22.11 on.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use dpdk_sys::*;
use pollux_ethdev::{PortStats, Result};

use crate::boundary::status;
use crate::flags::PACKET_TYPES;

// 24.03: the list of packet types has a length, in place of an end mark.

#[cfg(not(since_dpdk_24_03))]
pub extern "C" fn packet_types(_: *mut rte_eth_dev) -> *const u32 {
    PACKET_TYPES.as_ptr()
}

#[cfg(since_dpdk_24_03)]
pub unsafe extern "C" fn packet_types(_: *mut rte_eth_dev, count: *mut usize) -> *const u32 {
    // SAFETY: DPDK passes a variable of its own.
    unsafe { *count = PACKET_TYPES.len() - 1 };
    PACKET_TYPES.as_ptr()
}

// 25.11: a queue's count is signed.

#[cfg(not(since_dpdk_25_11))]
pub type QueueCount = u32;
#[cfg(since_dpdk_25_11)]
pub type QueueCount = c_int;

// 25.11: the queues' counts leave the basic statistics. DPDK reads their new structure only to make
// extended statistics for a driver that has none of its own.

pub trait StatsSource {
    /// Fills in a port's totals.
    fn read(dev: *mut rte_eth_dev, out: &mut rte_eth_stats) -> Result<PortStats>;
}

pub unsafe extern "C" fn stats_get<S: StatsSource>(
    dev: *mut rte_eth_dev,
    out: *mut rte_eth_stats,
    #[cfg(since_dpdk_25_11)] _: *mut eth_queue_stats,
) -> c_int {
    // SAFETY: the ethdev layer refuses a null pointer, and has cleared the structure.
    let out = unsafe { &mut *out };
    status(|| read_stats::<S>(dev, out))
}

pub fn read_stats<S: StatsSource>(dev: *mut rte_eth_dev, out: &mut rte_eth_stats) -> Result<()> {
    S::read(dev, out).map(|stats| add_queue_stats(&stats, out))
}

#[cfg(not(since_dpdk_25_11))]
fn add_queue_stats(stats: &PortStats, out: &mut rte_eth_stats) {
    let shown = 0..RTE_ETHDEV_QUEUE_STAT_CNTRS as usize;
    for (index, rx) in shown.clone().zip(&stats.rx_queues) {
        (out.q_ipackets[index], out.q_ibytes[index]) = (rx.packets, rx.bytes);
        out.q_errors[index] = rx.errors + rx.oversize + rx.no_buffer;
    }
    for (index, tx) in shown.zip(&stats.tx_queues) {
        (out.q_opackets[index], out.q_obytes[index]) = (tx.packets, tx.bytes);
    }
}

#[cfg(since_dpdk_25_11)]
fn add_queue_stats(_: &PortStats, _: &mut rte_eth_stats) {}

// 26.07: a mempool's cache holds no more than its size. The threshold is to go in 26.11.

/// The most objects that a cache may hold.
#[inline(always)]
pub fn cache_capacity(cache: &rte_mempool_cache) -> usize {
    #[cfg(not(since_dpdk_26_07))]
    let capacity = cache.flushthresh;
    #[cfg(since_dpdk_26_07)]
    let capacity = cache.size;
    capacity as usize
}

// 26.07: a bus's drivers are linked through their generic part, and its callbacks are told the bus.

/// Where a PCI driver and an auxiliary one have the link of their bus's list, which points to the next link.
#[cfg(not(since_dpdk_26_07))]
pub const DRIVER_LINKS: [usize; 2] = [
    offset_of!(rte_pci_driver, next),
    offset_of!(rte_auxiliary_driver, next),
];
#[cfg(since_dpdk_26_07)]
pub const DRIVER_LINKS: [usize; 2] = [
    offset_of!(rte_pci_driver, driver.next),
    offset_of!(rte_auxiliary_driver, driver.next),
];

pub trait DeviceSearch {
    /// `otherwise` runs the bus's own function, which it is given, on the same arguments.
    ///
    /// # Safety
    ///
    /// `compare` may be called on any PCI device, with `wanted`.
    unsafe fn find(
        start: *const rte_device,
        compare: rte_dev_cmp_t,
        wanted: *const c_void,
        otherwise: impl FnOnce(rte_bus_find_device_t) -> *mut rte_device,
    ) -> *mut rte_device;
}

/// A `find_device` for the PCI bus.
pub unsafe extern "C" fn find_pci_device<S: DeviceSearch>(
    #[cfg(since_dpdk_26_07)] bus: *const rte_bus,
    start: *const rte_device,
    compare: rte_dev_cmp_t,
    wanted: *const c_void,
) -> *mut rte_device {
    // SAFETY: these are the arguments that the bus's own function was to get.
    unsafe {
        S::find(start, compare, wanted, |original| {
            original.map_or(std::ptr::null_mut(), |find| {
                #[cfg(not(since_dpdk_26_07))]
                let found = find(start, compare, wanted);
                #[cfg(since_dpdk_26_07)]
                let found = find(bus, start, compare, wanted);
                found
            })
        })
    }
}
