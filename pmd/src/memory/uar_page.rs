//! A page of doorbells that another process has allocated, mapped into this one.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use pollux_ethdev::{Error, Result};

use super::arena::page_size;

pub(crate) struct UarPage(pub(super) NonNull<c_void>);

// SAFETY: any thread may use or end a mapping.
unsafe impl Send for UarPage {}

impl UarPage {
    pub(crate) fn map(device: BorrowedFd, offset: i64) -> Result<Self> {
        let size = NonZeroUsize::new(page_size()).expect("a page has bytes");
        // SAFETY: it is a new mapping, at an address of the kernel's choice.
        let start = unsafe {
            mmap(
                None,
                size,
                ProtFlags::PROT_WRITE,
                MapFlags::MAP_SHARED,
                device,
                offset,
            )
        };
        start
            .map(Self)
            .map_err(|cause| Error::system("cannot map the queue's doorbell", &cause.into()))
    }
}

impl Drop for UarPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and outlived the register that was moved to it.
        _ = unsafe { munmap(self.0, page_size()) };
    }
}
