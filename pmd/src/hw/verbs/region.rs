//! Memory that is registered with the card.

use std::sync::Arc;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::object::Object;
use super::{Context, KeepAlive};

/// Pinned memory that descriptors may name with its key.
#[derive(Debug)]
pub struct MemoryRegion(Object<ibv_mr>);

impl MemoryRegion {
    /// Pins `size` bytes at `start`. That alone lets the card touch nothing: only a descriptor does.
    pub fn register(context: &Arc<Context>, start: usize, size: usize) -> Result<Self> {
        let access = match relaxed_ordering_is_slow() {
            true => IBV_ACCESS_LOCAL_WRITE,
            false => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING,
        };
        let address = std::ptr::without_provenance_mut(start);
        let call = format!("ibv_reg_mr of {} KiB", size >> 10);
        // SAFETY: the kernel checks the range, and the library does not touch it.
        unsafe {
            let region = ibv_reg_mr_iova2(context.domain(), address, size, start as u64, access);
            Object::new(context, &call, region, ibv_dereg_mr).map(Self)
        }
    }

    /// The key, in the host's byte order.
    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is alive, and its key never changes.
        unsafe { (*self.0.raw()).lkey }
    }

    /// Holds the memory's owner until the region is deregistered.
    pub fn keep_until_destroyed(&self, owner: KeepAlive) {
        self.0.keep(owner);
    }
}

/// PCIe's relaxed ordering speeds the card's writes up, except on Intel's Haswell and Broadwell.
#[cfg(target_arch = "x86_64")]
fn relaxed_ordering_is_slow() -> bool {
    use std::arch::x86_64::__cpuid;

    const MODELS: [u32; 8] = [0x3c, 0x3d, 0x3f, 0x45, 0x46, 0x47, 0x4f, 0x56];
    // SAFETY: every x86-64 processor has these two leaves. Newer compilers know that.
    #[allow(unused_unsafe)]
    let (vendor, signature) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
    let (family, model) = (
        signature >> 8 & 0xf,
        signature >> 12 & 0xf0 | signature >> 4 & 0xf,
    );
    vendor.to_le_bytes() == *b"Genu" && family == 6 && MODELS.contains(&model)
}

#[cfg(not(target_arch = "x86_64"))]
fn relaxed_ordering_is_slow() -> bool {
    false
}
