//! Memory that WQEs may name. Both back ends register it through verbs.

use std::sync::{Arc, LazyLock};

use pollux_ethdev::Result;
use procfs::{CpuInfo, Current};
use rdma_core_sys::{IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_RELAXED_ORDERING, ibv_mr};

use super::calls;
use crate::hw::context::Context;
use crate::hw::object::Object;
use crate::hw::options::flag;
use crate::memory::KeepAlive;

/// PCIe's relaxed ordering speeds the card's writes up, except on Intel's Haswell and Broadwell.
pub(super) static RELAXED_ORDERING_IS_SLOW: LazyLock<bool> = LazyLock::new(|| {
    const MODELS: [u32; 8] = [0x3c, 0x3d, 0x3f, 0x45, 0x46, 0x47, 0x4f, 0x56];
    CpuInfo::current().is_ok_and(|cpus| {
        let number = |field| cpus.get_field(0, field)?.parse().ok();
        (cpus.vendor_id(0), number("cpu family")) == (Some("GenuineIntel"), Some(6))
            && number("model").is_some_and(|model| MODELS.contains(&model))
    })
});

/// Pinned memory that WQEs may name with its key.
#[derive(Debug)]
pub struct MemoryRegion {
    object: Object<ibv_mr>,
    lkey: u32,
}

impl MemoryRegion {
    /// Pins `size` bytes at `start`. That alone lets the card touch nothing: only a WQE does.
    ///
    /// # Errors
    /// `Exhausted` beyond the limit on locked memory, and `System` if the range is not mapped.
    pub fn register(context: &Arc<Context>, start: usize, size: usize) -> Result<Self> {
        let ordering = flag(!*RELAXED_ORDERING_IS_SLOW, IBV_ACCESS_RELAXED_ORDERING);
        let access = IBV_ACCESS_LOCAL_WRITE | ordering;
        let (object, lkey) = calls::register(context, start, size, access)?;
        Ok(Self { object, lkey })
    }

    /// The key, in the host's byte order.
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Holds the memory's owner until the region is deregistered.
    pub fn keep_until_destroyed(&self, owner: KeepAlive) {
        self.object.keep(owner);
    }
}
