//! A pool's registration with a port, which that port's queues share.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_mempool::driver::PoolRef;

use crate::device::Device;
use crate::hw::MemoryRegion;

pub(super) struct PoolRegion {
    pub(super) pool: PoolRef,
    pub(super) lkey: u32,
    _region: MemoryRegion,
}

impl PoolRegion {
    pub(super) fn of(device: &Device, pool: &PoolRef) -> Result<Arc<Self>> {
        device.shared(pool.as_ptr().addr().get() as u64, || {
            let memory = pool.memory();
            let region = MemoryRegion::register(
                &device.context,
                memory.start().addr().get(),
                memory.size(),
            )?;
            region.keep_until_destroyed(Arc::new(pool.clone()));
            Ok(Arc::new(Self {
                pool: pool.clone(),
                lkey: region.lkey(),
                _region: region,
            }))
        })
    }
}
