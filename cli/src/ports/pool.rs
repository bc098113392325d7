//! How large a port's pool must be.

use pollux_ethdev::{Burst, Pool, PoolBuilder, Port};

/// What each thread may keep for itself.
const CACHE: usize = 256;

/// A pool beside the card that cannot run dry while `queues` threads each hold a full receive
/// ring, a full transmit ring and a burst of its buffers.
pub fn pool_for(port: &Port, queues: u16, rx_descriptors: u32, tx_descriptors: u32) -> PoolBuilder {
    let rings = rx_descriptors.next_power_of_two() + tx_descriptors.next_power_of_two();
    let each = rings as usize + Burst::MAX_CAPACITY + CACHE;
    let buffers = usize::from(queues.max(1)) * each + 2 * CACHE;
    Pool::builder()
        .buffers(buffers)
        .cache(CACHE)
        .numa_node(port.info().numa_node)
}
