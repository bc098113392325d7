//! Tells DPDK which descriptor each receive queue's interrupt makes readable.

use std::os::fd::RawFd;
use std::ptr::{NonNull, null};

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind, Result};

use crate::boundary::check;

/// An `rte_intr_handle` for descriptors that DPDK waits on and never reads.
pub struct IntrHandle(NonNull<rte_intr_handle>);

impl IntrHandle {
    pub fn new() -> Result<Self> {
        // SAFETY: it takes no pointer.
        let handle = unsafe { rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE) };
        let no_memory = || Error::new(ErrorKind::Exhausted, "no memory for an interrupt handle");
        let handle = Self(NonNull::new(handle).ok_or_else(no_memory)?);
        // SAFETY: the handle is live.
        unsafe { rte_intr_type_set(handle.as_ptr(), RTE_INTR_HANDLE_EXT) };
        Ok(handle)
    }

    /// A handle with one descriptor for each queue, in order.
    pub fn for_queues(descriptors: &[RawFd]) -> Result<Self> {
        const ACTION: &str = "cannot give each receive queue an interrupt";
        let (handle, count) = (Self::new()?, descriptors.len() as i32);
        let raw = handle.as_ptr();
        // SAFETY: the handle is live, and DPDK checks each index.
        unsafe {
            check(ACTION, rte_intr_vec_list_alloc(raw, null(), count))?;
            for (queue, &descriptor) in (0..).zip(descriptors) {
                let vector = RTE_INTR_VEC_RXTX_OFFSET as i32 + queue;
                check(ACTION, rte_intr_vec_list_index_set(raw, queue, vector))?;
                check(ACTION, rte_intr_efds_index_set(raw, queue, descriptor))?;
            }
            check(ACTION, rte_intr_nb_efd_set(raw, count))?;
        }
        Ok(handle)
    }

    pub fn as_ptr(&self) -> *mut rte_intr_handle {
        self.0.as_ptr()
    }
}

impl Drop for IntrHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and nothing uses it afterwards.
        unsafe {
            rte_intr_free_epoll_fd(self.as_ptr());
            rte_intr_vec_list_free(self.as_ptr());
            rte_intr_instance_free(self.as_ptr());
        }
    }
}
