//! The events of a port, which DPDK's interrupt thread waits for.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};

use dpdk_sys::*;
use pollux_ethdev::{Event, Result};

use super::Adapter;
use super::interrupts::IntrHandle;
use crate::boundary::{check, contain};

/// Dropping it waits for a callback on another thread, so the port must not be locked then.
pub struct Subscription {
    handle: IntrHandle,
    dev: *mut c_void,
}

impl Subscription {
    pub fn new(dev: *mut rte_eth_dev, events: BorrowedFd) -> Result<Self> {
        let (handle, dev) = (IntrHandle::new()?, dev.cast());
        // SAFETY: DPDK copies the handle, and its table of ports is static.
        check("cannot wait for the port's events", unsafe {
            rte_intr_fd_set(handle.as_ptr(), events.as_raw_fd());
            rte_intr_callback_register(handle.as_ptr(), Some(on_events), dev)
        })?;
        Ok(Self { handle, dev })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (handle, dev) = (self.handle.as_ptr(), self.dev);
        // SAFETY: these are the arguments that were registered.
        unsafe {
            if rte_thread_is_intr() == 0 {
                rte_intr_callback_unregister_sync(handle, Some(on_events), dev);
            } else if rte_intr_callback_unregister(handle, Some(on_events), dev) == -libc::EAGAIN {
                // The application is closing the port from its callback for this very event.
                rte_intr_callback_unregister_pending(handle, Some(on_events), dev, None);
            }
        }
    }
}

impl Adapter {
    /// The next event that the application asked to hear of.
    fn next_event(&mut self) -> Option<rte_eth_event_type> {
        let wanted = self.conf().intr_conf;
        loop {
            match self.port.next_event()? {
                Event::Link(link) => {
                    self.publish_link(link);
                    if wanted.lsc() != 0 && self.port.is_started() {
                        return Some(RTE_ETH_EVENT_INTR_LSC);
                    }
                }
                Event::FlowsAged => return Some(RTE_ETH_EVENT_FLOW_AGED),
                Event::RxThreshold(queue) => {
                    self.note_threshold(queue);
                    return Some(RTE_ETH_EVENT_RX_AVAIL_THRESH);
                }
                Event::Removed if wanted.rmv() != 0 => return Some(RTE_ETH_EVENT_INTR_RMV),
                _ => {}
            }
        }
    }
}

extern "C" fn on_events(dev: *mut c_void) {
    let dev = dev.cast();
    // The port is unlocked while the application runs, since it will call back.
    while let Ok(Some(event)) = contain(|| super::with(dev, |adapter| Ok(adapter.next_event()))) {
        // SAFETY: another thread that closes the port first waits for this function to return.
        unsafe { rte_eth_dev_callback_process(dev, event, std::ptr::null_mut()) };
    }
}
