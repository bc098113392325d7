//! What a queue gets from its port.

use std::sync::Arc;

use pollux_ethdev::{PortConfig, Result, Simd};

use super::{Device, Signal};
use crate::hw::Rq;

/// Everything that a queue's constructor needs. `C` is its kind of counters.
#[derive(Debug)]
pub struct QueueSetup<C> {
    /// The port.
    pub(crate) device: Arc<Device>,
    /// The queue's index.
    pub index: u16,
    /// The counters that this queue alone raises.
    pub counters: Arc<C>,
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

/// A receive queue's place in the port's steering.
///
/// A started port holds the [`Rq`] until it is replaced or the port stops, so reset the queue
/// before dropping this.
#[derive(Debug)]
pub(crate) struct RxAttachment {
    pub(super) device: Arc<Device>,
    pub(super) index: u16,
}

impl RxAttachment {
    /// Steers the queue's traffic to a new ring, which is ready. On failure the old one stays.
    pub fn replace(&self, wq: &Arc<Rq>) -> Result<()> {
        self.device.place_rx(self.index, wq)
    }
}

impl Drop for RxAttachment {
    fn drop(&mut self) {
        self.device.detach_rx(self.index);
    }
}
