//! Send queues.

use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::{Cq, SqOptions, SqRing, verbs};
use crate::lock;
use crate::memory::KeepAlive;

/// An SQ. It starts in RST.
#[derive(Debug)]
pub struct Sq {
    object: verbs::Sq,
    options: SqOptions,
    in_reset: Mutex<bool>,
}

impl Sq {
    pub(crate) fn new(cq: &Arc<Cq>, options: &SqOptions) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            object: verbs::on_node(options.numa_node, || verbs::Sq::new(&cq.object, options))?,
            options: options.clone(),
            in_reset: Mutex::new(true),
        }))
    }

    pub(crate) fn ring(&self) -> SqRing {
        self.object.ring()
    }

    /// To RDY, by way of RST. It takes several commands, so a failure may leave it in neither.
    pub(crate) fn ready(&self) -> Result<()> {
        self.reset()?;
        let mut in_reset = lock(&self.in_reset);
        *in_reset = false;
        self.object.rst_to_rdy(&self.options)
    }

    /// To RST, unless it is there. This zeroes the doorbell record, and the card reads no buffer.
    pub(crate) fn reset(&self) -> Result<()> {
        let mut in_reset = lock(&self.in_reset);
        if !*in_reset {
            self.object.to_rst()?;
            *in_reset = true;
        }
        Ok(())
    }

    /// Holds buffers or regions until the queue is destroyed.
    pub(crate) fn keep_until_destroyed(&self, used: KeepAlive) {
        self.object.keep(used);
    }
}
