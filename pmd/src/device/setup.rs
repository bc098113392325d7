//! What a queue gets from its port.

use std::sync::Arc;

use pollux_ethdev::{PortConfig, Simd};
use pollux_mempool::driver::SharedRef;

use super::{Device, Signal};

/// Everything that a queue's constructor needs. `C` is its kind of counters.
#[derive(Debug)]
pub struct QueueSetup<C> {
    /// The port.
    pub(crate) device: Arc<Device>,
    /// The queue's index.
    pub index: u16,
    /// What a shared receive queue labels this port's packets with.
    pub label: u16,
    /// The counters that this queue alone raises.
    pub counters: SharedRef<C>,
    /// The word to read in each burst.
    pub(crate) signal: Arc<Signal>,
    /// The port's settings when the queue was set up.
    pub config: PortConfig,
    /// The interface's MTU then.
    pub mtu: u16,
    /// Where the rings go: the queue's own choice, or else beside the card.
    pub numa_node: Option<u32>,
    /// The lower of the caps in the port's settings and its device arguments.
    pub simd: Option<Simd>,
}
