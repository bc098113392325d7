//! A receive queue's burst routine, together with the state that it works on.

use std::sync::Arc;

use pollux_ethdev::{Result, Simd};
use pollux_mempool::DmaMemory;

use super::inbox::{Inbox, Posted};
use super::plan::Plan;
use super::receiver::{Receive, Receiver};
use super::ring::{Ring, RqMemory};
use super::striding::{Slab, Strides};
use crate::buffers::{KeepAlive, RxBuffers};
use crate::hw::{Context, MemoryRegion};
use crate::simd::{self, Compiled};

/// Shorter bursts do not repay the setting up of vectors.
const FEWEST_FOR_VECTORS: usize = 4;

pub(super) enum Engine<B: RxBuffers> {
    /// With a routine for short bursts, and one for the rest.
    Ordinary(Receiver<B>, [Compiled<Receiver<B>, B::Burst>; 2]),
    Striding(Inbox, Box<Strides<B>>),
}

/// Whether a queue's thread may sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    /// No: a burst would find completions.
    Work,
    /// Until the card interrupts.
    Sleep,
    /// For a moment: it waits for something that raises no interrupt, such as buffers.
    Retry,
}

/// Registered memory for a striding queue, if the plan is for one.
pub(super) fn slab(context: &Arc<Context>, plan: &Plan) -> Result<Option<(Slab, KeepAlive)>> {
    let Some(striding) = plan.wq.striding else {
        return Ok(None);
    };
    let size = plan.wq.entries as usize * striding.buffer_size() as usize;
    let memory = Arc::new(DmaMemory::new(size, plan.wq.numa_node)?);
    let start = memory.start().as_ptr();
    let region = MemoryRegion::register(context, start.addr(), size)?;
    region.keep_until_destroyed(memory);
    Ok(Some((
        Slab {
            start,
            key: region.lkey(),
            striding,
        },
        Arc::new(region),
    )))
}

impl<B: RxBuffers> Engine<B> {
    /// # Safety
    /// As for `Ring::new` and `Strides::new`.
    pub(super) unsafe fn new(
        plan: &Plan,
        inbox: Inbox,
        memory: RqMemory,
        slab: Option<Slab>,
        buffers: B,
    ) -> Self {
        if let Some(slab) = slab {
            // SAFETY: the caller's promise.
            return Self::Striding(
                inbox,
                Box::new(unsafe { Strides::new(memory, slab, buffers, plan.segments) }),
            );
        }
        let routines = [Simd::Scalar, plan.simd].map(|level| match plan.is_general() {
            true => simd::compile::<Receive<B, true>>(level),
            false => simd::compile::<Receive<B, false>>(level),
        });
        Self::Ordinary(
            Receiver {
                inbox,
                // SAFETY: the caller's promise.
                ring: unsafe { Ring::new(memory, buffers) },
            },
            routines,
        )
    }

    #[inline(always)]
    pub(super) fn inbox(&self) -> &Inbox {
        match self {
            Self::Ordinary(Receiver { inbox, .. }, _) | Self::Striding(inbox, _) => inbox,
        }
    }

    pub(super) fn parts(&mut self) -> (&mut Inbox, &mut dyn Posted) {
        match self {
            Self::Ordinary(Receiver { inbox, ring }, _) => (inbox, ring),
            Self::Striding(inbox, strides) => (inbox, &mut **strides),
        }
    }

    /// What a thread that wants to sleep should do.
    pub(super) fn outlook(&mut self) -> Outlook {
        let copies = matches!(self, Self::Striding(..));
        let (inbox, posted) = self.parts();
        match (inbox.reader.has_more(), posted.is_starved()) {
            (true, true) if copies => Outlook::Retry,
            (true, _) => Outlook::Work,
            (false, true) => Outlook::Retry,
            (false, false) => Outlook::Sleep,
        }
    }

    /// Whether a burst would find nothing to do.
    #[inline(always)]
    fn is_idle(&self) -> bool {
        match self {
            Self::Ordinary(receiver, _) => receiver.is_idle(),
            Self::Striding(inbox, _) => !inbox.reader.has_more(),
        }
    }

    /// # Safety
    /// The burst has `limit` rows, and the rings are live.
    #[inline(always)]
    pub(super) unsafe fn receive(&mut self, burst: B::Burst, limit: usize) -> usize {
        if self.is_idle() {
            return 0;
        }
        // SAFETY: the caller's promise; `compile` has checked the CPU.
        unsafe {
            match self {
                Self::Ordinary(receiver, routines) => {
                    routines[usize::from(limit >= FEWEST_FOR_VECTORS)](receiver, burst, limit)
                }
                Self::Striding(inbox, strides) => strides.receive(inbox, burst, limit),
            }
        }
    }
}
