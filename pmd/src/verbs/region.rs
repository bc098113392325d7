//! Memory that is registered with the card.

use std::sync::Arc;

use pollux_ethdev::Result;
use rdma_core_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_dereg_mr, ibv_mr, ibv_reg_mr};

use super::handle::Handle;
use super::{Context, Kept};

/// Pinned memory that descriptors may name with its key.
#[derive(Debug)]
pub struct MemoryRegion(Handle<ibv_mr>);

impl MemoryRegion {
    /// Pins `size` bytes at `start`. That alone lets the card touch nothing: only a descriptor does.
    pub fn register(context: &Arc<Context>, start: usize, size: usize) -> Result<Self> {
        let (start, access) = (
            std::ptr::without_provenance_mut(start),
            IBV_ACCESS_LOCAL_WRITE,
        );
        let call = format!("ibv_reg_mr of {} KiB", size >> 10);
        // SAFETY: the kernel checks the range, and the library does not touch it.
        unsafe {
            let region = ibv_reg_mr(context.domain(), start, size, access as i32);
            Handle::new(context, &call, region, ibv_dereg_mr).map(Self)
        }
    }

    /// The key, in the host's byte order.
    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is alive, and its key never changes.
        unsafe { (*self.0.raw()).lkey }
    }

    /// Holds the memory's owner until the region is deregistered.
    pub fn keep_until_destroyed(&self, owner: Kept) {
        self.0.keep(owner);
    }
}
