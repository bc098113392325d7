//! The calls that an application's threads make on a queue. None takes the port's lock.

mod slot;

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use dpdk_sys::*;
use pollux_ethdev::driver::{RxControl, TxControl};
use pollux_ethdev::{Error, ErrorKind, Result};
use pollux_pmd::adapter::{Rx, Tx};
use pollux_pmd::datapath::Rows;
pub use slot::{QueueSlot, Watched};

use crate::boundary::status;
use crate::mbuf::{RxMbufs, TxMbufs};

pub type RxQueue = Rx<RxMbufs>;
pub type TxQueue = Tx<TxMbufs>;

/// Runs `call`. It gives `stopped` if the queue is out of use, and `broken` if the call panics.
///
/// # Safety
///
/// Here and below: `slot` is an entry of DPDK's table, and no other thread polls it.
#[inline(always)]
unsafe fn on_queue<Q: Watched, T>(
    slot: *mut c_void,
    (stopped, broken): (T, T),
    call: impl FnOnce(&mut Q) -> T,
) -> T {
    // SAFETY: slots are never freed, and this thread is the poller.
    let outcome = unsafe {
        (*slot.cast::<QueueSlot<Q>>()).poll(
            #[inline(always)]
            |queue| {
                catch_unwind(AssertUnwindSafe(
                    #[inline(always)]
                    || call(queue),
                ))
                .unwrap_or(broken)
            },
        )
    };
    outcome.unwrap_or(stopped)
}

/// The size of a queue that is in use, and how much of it is, on any thread.
///
/// # Safety
///
/// `slot` is an entry of DPDK's table, which is null for a queue that is not set up.
unsafe fn gauge<Q: Watched>(slot: *mut c_void) -> Option<[usize; 2]> {
    // SAFETY: slots are never freed.
    let slot = unsafe { slot.cast::<QueueSlot<Q>>().as_ref() }?;
    catch_unwind(AssertUnwindSafe(|| slot.gauge())).ok()?
}

pub fn rx_status(gauge: Option<[usize; 2]>, offset: u16) -> c_int {
    match gauge.map(|it| it.map(|count| usize::from(offset) < count)) {
        None => RTE_ETH_RX_DESC_UNAVAIL,
        Some([false, _]) => -libc::EINVAL,
        Some([true, true]) => RTE_ETH_RX_DESC_DONE,
        Some([true, false]) => RTE_ETH_RX_DESC_AVAIL,
    }
}

pub fn tx_status(gauge: Option<[usize; 2]>, offset: u16) -> c_int {
    match gauge.map(|it| it.map(|count| usize::from(offset) < count)) {
        None => RTE_ETH_TX_DESC_UNAVAIL,
        Some([false, _]) => -libc::EINVAL,
        Some([true, true]) => RTE_ETH_TX_DESC_FULL,
        Some([true, false]) => RTE_ETH_TX_DESC_DONE,
    }
}

pub unsafe extern "C" fn receive(slot: *mut c_void, packets: *mut *mut rte_mbuf, room: u16) -> u16 {
    // SAFETY: the application gives that much room.
    unsafe {
        on_queue(
            slot,
            (0, 0),
            #[inline(always)]
            |rx: &mut RxQueue| rx.burst(Rows::new(packets, 0..room.into())) as u16,
        )
    }
}

pub unsafe extern "C" fn send(slot: *mut c_void, packets: *mut *mut rte_mbuf, count: u16) -> u16 {
    // SAFETY: the application gives that many packets.
    unsafe {
        // After a panic all count as taken: a leak is better than a double free.
        on_queue(
            slot,
            (0, count),
            #[inline(always)]
            |tx: &mut TxQueue| tx.burst(Rows::new(packets, 0..count.into())) as u16,
        )
    }
}

pub unsafe extern "C" fn waiting(slot: *mut c_void) -> u32 {
    // SAFETY: DPDK passes an entry of its table.
    unsafe { gauge::<RxQueue>(slot) }.map_or(0, |[_, used]| used as u32)
}

pub unsafe extern "C" fn rx_descriptor(slot: *mut c_void, offset: u16) -> c_int {
    // SAFETY: DPDK passes an entry of its table.
    rx_status(unsafe { gauge::<RxQueue>(slot) }, offset)
}

pub unsafe extern "C" fn tx_descriptor(slot: *mut c_void, offset: u16) -> c_int {
    // SAFETY: DPDK passes an entry of its table.
    tx_status(unsafe { gauge::<TxQueue>(slot) }, offset)
}

/// One completion stands for many packets, so it frees all that are sent, whatever the limit.
pub unsafe extern "C" fn reclaim(slot: *mut c_void, _limit: u32) -> c_int {
    if slot.is_null() {
        return -libc::EINVAL;
    }
    // SAFETY: DPDK passes an entry of its table.
    unsafe { on_queue(slot, (0, 0), |tx: &mut TxQueue| tx.reclaim() as c_int) }
}

/// What a polling thread may wait on with `rte_power_monitor`. With work to do, its wait ends at once.
pub unsafe extern "C" fn monitor_address(
    slot: *mut c_void,
    out: *mut rte_power_monitor_cond,
) -> c_int {
    /// Its second word is zero if there is work.
    unsafe extern "C" fn has_changed(value: u64, opaque: *const u64) -> c_int {
        // SAFETY: DPDK passes the condition's array.
        let [idle, may_sleep] = unsafe { opaque.cast::<[u64; 2]>().read() };
        -c_int::from(may_sleep == 0 || value != idle)
    }
    static NOTHING: u8 = 0;
    if slot.is_null() {
        return -libc::EINVAL;
    }
    // SAFETY: DPDK passes an entry of its table, and a condition to fill.
    unsafe {
        let watched = on_queue(slot, (None, None), |rx: &mut RxQueue| rx.wake_address());
        let (address, idle) = watched.map_or((&raw const NOTHING, 0), |it| (it.address, it.idle));
        ((*out).addr, (*out).size) = (address.cast_mut().cast(), 1);
        (*out).fn_ = Some(has_changed);
        (*out).opaque = [idle.into(), watched.is_some().into(), 0, 0];
    }
    0
}

/// A frame that came before this call raises the interrupt too.
pub unsafe extern "C" fn arm(dev: *mut rte_eth_dev, index: u16) -> c_int {
    let arm = |rx: &mut RxQueue| {
        if !rx.arm()? {
            rx.wake();
        }
        Ok(())
    };
    // SAFETY: DPDK has checked both arguments, and a queue's poller is the one that sleeps.
    unsafe { on_rx_queue(dev, index, arm) }
}

pub unsafe extern "C" fn acknowledge(dev: *mut rte_eth_dev, index: u16) -> c_int {
    let acknowledge = |rx: &mut RxQueue| {
        rx.acknowledge();
        Ok(())
    };
    // SAFETY: DPDK has checked both arguments, and a queue's poller is the one that sleeps.
    unsafe { on_rx_queue(dev, index, acknowledge) }
}

/// # Safety
///
/// The port is ours and is configured with that queue, which no other thread polls.
unsafe fn on_rx_queue(
    dev: *mut rte_eth_dev,
    index: u16,
    call: impl FnOnce(&mut RxQueue) -> Result<()>,
) -> c_int {
    let remedy = "set the queue up and start the port first";
    let stopped = || status::<()>(|| Err(Error::new(ErrorKind::WrongState, remedy)));
    // SAFETY: the table has that entry, which is null or a slot, and slots are never freed.
    let outcome = unsafe {
        let slot = *(*(*dev).data).rx_queues.add(index.into());
        let slot = slot.cast::<QueueSlot<RxQueue>>().as_ref();
        slot.and_then(|slot| slot.poll_in_turn(|rx| status(|| call(rx))))
    };
    outcome.unwrap_or_else(stopped)
}
