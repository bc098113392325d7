//! The verbs objects of a receive queue.

use std::sync::Arc;

use pollux_ethdev::Result;

use super::plan::Plan;
use super::reader::Reader;
use super::ring::RqMemory;
use crate::buffers::KeepAlive;
use crate::cq::Cursor;
use crate::hw::{Context, Cq, Rq};

pub(super) struct Rings {
    pub(super) cq: Arc<Cq>,
    pub(super) wq: Arc<Rq>,
    /// Whether the card may write to posted buffers.
    pub(super) live: bool,
    /// The interrupts so far.
    pub(super) interrupts: u32,
}

impl Rings {
    /// Ready rings with nothing posted, which hold `kept` for as long as the card has them.
    pub(super) fn new(context: &Arc<Context>, plan: &Plan, kept: &[KeepAlive]) -> Result<Self> {
        let cq = Cq::new(context, &plan.cq)?;
        let wq = Rq::new(&cq, &plan.wq)?;
        kept.iter()
            .for_each(|it| wq.keep_until_destroyed(it.clone()));
        wq.ready()?;
        Ok(Self {
            cq,
            wq,
            live: true,
            interrupts: 0,
        })
    }

    pub(super) fn memory(&self) -> RqMemory {
        let ring = self.wq.ring();
        RqMemory {
            descriptors: ring.buffer.as_ptr(),
            count: ring.entries,
            size: ring.entry_size,
            record: ring.doorbell_record.as_ptr(),
        }
    }

    /// # Safety
    /// It is called once, and the reader is not used after these rings are dropped.
    pub(super) unsafe fn reader(&self, plan: &Plan) -> Reader {
        // SAFETY: the caller's promise.
        Reader::new(unsafe { Cursor::new(self.cq.ring().into()) }, plan.reading)
    }

    pub(super) fn arm(&self, cursor: &Cursor) {
        let ring = self.cq.ring();
        // SAFETY: the arming register is at this offset in the queue's page.
        unsafe {
            cursor.arm(
                self.interrupts,
                ring.cqn,
                ring.uar.as_ptr().add(0x20).cast(),
            )
        }
    }
}
