//! Completion queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pollux_ethdev::Result;

use super::verbs::{self, CompChannel, Context};
use crate::prm::MiniFormat;

/// How to make a CQ.
#[derive(Debug, Clone, Default)]
pub struct CqOptions {
    /// The size of the ring, which is rounded up to a power of two, and to at least 2.
    pub entries: u32,
    /// CQEs of 128 bytes instead of 64, whatever `MLX5_CQE_SIZE` says.
    pub wide_entries: bool,
    /// Has the card write the whole of a wide CQE.
    pub pad_entries: bool,
    /// Lets the card compress.
    pub compression: Option<MiniFormat>,
    /// Where interrupts go.
    pub channel: Option<Arc<CompChannel>>,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

/// A CQ, which only the data path reads.
#[derive(Debug)]
pub struct Cq {
    pub(super) object: Arc<verbs::Cq>,
    broken: Arc<AtomicBool>,
}

impl Cq {
    pub(crate) fn new(context: &Arc<Context>, options: &CqOptions) -> Result<Arc<Self>> {
        let entries = options.entries.clamp(2, 1 << 30).next_power_of_two();
        let size = (entries, if options.wide_entries { 128 } else { 64 });
        let (channel, broken) = (options.channel.as_ref(), Arc::default());
        let (compression, pad) = (options.compression, options.pad_entries);
        let create = || verbs::Cq::new(context, size, compression, pad, channel, &broken);
        let object = verbs::on_node(options.numa_node, create)?;
        Ok(Arc::new(Self { object, broken }))
    }

    /// Whether the queue has overrun. It then stays unusable, and must be replaced.
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }
}
