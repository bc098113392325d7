//! The calls that a polling thread makes on its queue. They take no lock.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use dpdk_sys::*;
use pollux_pmd::datapath::{Rx, Tx};

use crate::mbuf::{RxMbufs, TxMbufs};

pub type RxQueue = Rx<RxMbufs>;
pub type TxQueue = Tx<TxMbufs>;

/// What DPDK's table of queues points to. It holds a queue while the port is started.
#[repr(align(128))]
pub struct Seat<Q>(UnsafeCell<Option<Q>>);

// SAFETY: DPDK's contract gives a queue to one thread at a time.
unsafe impl<Q: Send> Sync for Seat<Q> {}

impl<Q> Seat<Q> {
    pub fn empty() -> Self {
        Self(UnsafeCell::new(None))
    }

    /// # Safety
    ///
    /// No other thread uses the queue meanwhile.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn occupant(&self) -> &mut Option<Q> {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.get() }
    }
}

/// Runs `call`, or gives `otherwise` if the port is stopped or the call panics.
///
/// # Safety
///
/// Here and below: `seat` is an entry of DPDK's table, and this thread alone is using it.
#[inline(always)]
unsafe fn on_queue<Q, T: Copy>(
    seat: *mut c_void,
    otherwise: T,
    call: impl FnOnce(&mut Q) -> T,
) -> T {
    // SAFETY: the caller's promise.
    match unsafe { (*seat.cast::<Seat<Q>>()).occupant() } {
        Some(queue) => catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || call(queue),
        ))
        .unwrap_or(otherwise),
        None => otherwise,
    }
}

pub unsafe extern "C" fn receive(seat: *mut c_void, packets: *mut *mut rte_mbuf, room: u16) -> u16 {
    // SAFETY: the application gives that much room.
    unsafe {
        on_queue(
            seat,
            0,
            #[inline(always)]
            |rx: &mut RxQueue| rx.receive(packets, room.into()) as u16,
        )
    }
}

pub unsafe extern "C" fn send(seat: *mut c_void, packets: *mut *mut rte_mbuf, count: u16) -> u16 {
    // SAFETY: the application gives that many packets.
    unsafe {
        if (*seat.cast::<Seat<TxQueue>>()).occupant().is_none() {
            return 0;
        }
        // After a panic all count as taken: a leak is better than a double free.
        on_queue(
            seat,
            count,
            #[inline(always)]
            |tx: &mut TxQueue| tx.send(packets, count.into()) as u16,
        )
    }
}

pub unsafe extern "C" fn waiting(seat: *mut c_void) -> u32 {
    // SAFETY: DPDK passes an entry of its table.
    unsafe { on_queue(seat, 0, |rx: &mut RxQueue| rx.pending() as u32) }
}

pub unsafe extern "C" fn rx_descriptor(seat: *mut c_void, offset: u16) -> c_int {
    let status = |rx: &mut RxQueue| match usize::from(offset) {
        offset if offset >= rx.descriptors() => -libc::EINVAL,
        offset if offset < rx.pending() => RTE_ETH_RX_DESC_DONE,
        _ => RTE_ETH_RX_DESC_AVAIL,
    };
    // SAFETY: DPDK passes an entry of its table.
    unsafe { on_queue(seat, RTE_ETH_RX_DESC_UNAVAIL, status) }
}

pub unsafe extern "C" fn tx_descriptor(seat: *mut c_void, offset: u16) -> c_int {
    let status = |tx: &mut TxQueue| {
        tx.reclaim();
        match usize::from(offset) {
            offset if offset >= tx.descriptors() => -libc::EINVAL,
            offset if offset < tx.in_flight() => RTE_ETH_TX_DESC_FULL,
            _ => RTE_ETH_TX_DESC_DONE,
        }
    };
    // SAFETY: DPDK passes an entry of its table.
    unsafe { on_queue(seat, RTE_ETH_TX_DESC_UNAVAIL, status) }
}

/// One completion stands for many packets, so it frees all that are sent, whatever the limit.
pub unsafe extern "C" fn reclaim(seat: *mut c_void, _limit: u32) -> c_int {
    if seat.is_null() {
        return -libc::EINVAL;
    }
    // SAFETY: DPDK passes an entry of its table.
    unsafe { on_queue(seat, 0, |tx: &mut TxQueue| tx.reclaim() as c_int) }
}
