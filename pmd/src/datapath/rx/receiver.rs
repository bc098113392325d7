//! A receive queue's two halves, and the choice of its burst routine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::Result;
use pollux_ethdev::driver::{Counter, RxCounters};

use super::burst::{Inbox, Receive, RxLocal, RxState};
use super::mprq::{Mprq, Slab};
use super::reader::{Reader, Reading};
use super::rq::Rq;
use super::wq::{Upkeep, WorkQueue};
use crate::datapath::buffers::{Quiet, Rows, RxBuffers};
use crate::datapath::cq::Cq;
use crate::datapath::recovery::{Datapath, Fault, Watcher};
use crate::datapath::report::Reporter;
use crate::datapath::simd::Isa;
use crate::memory::{Placed, Rings, Site};
use crate::prm::CQE_SIZE;

/// Shorter bursts do not repay the setting up of vectors.
const FEWEST_FOR_VECTORS: usize = 4;

/// How a queue receives.
#[derive(Clone, Copy)]
pub(crate) struct RxSettings {
    pub(crate) reading: Reading,
    /// The buffers that one frame may take.
    pub(crate) segments: u32,
    pub(crate) isa: Isa,
}

/// Whether a queue's thread may sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// No: a burst would find completions.
    Work,
    /// Until the card interrupts.
    Sleep,
    /// For a moment: it waits for something that raises no interrupt, such as buffers.
    Retry,
}

enum State {
    Rq(Placed<RxState<Rq>>),
    Mprq(Placed<RxState<Mprq>>),
}

/// The burst of a receive queue that fills buffers of one kind.
pub struct Receiver<B> {
    state: State,
    local: RxLocal<B>,
    rings: Rings,
}

impl<B: RxBuffers> Receiver<B> {
    /// It has no buffers yet. With a slab, the work queue is an MPRQ.
    pub(crate) fn new(
        site: &mut Site,
        rings: Rings,
        settings: RxSettings,
        slab: Option<&Slab>,
        buffers: B,
        counters: Arc<RxCounters>,
        reporter: Reporter,
    ) -> Result<Self> {
        let RxSettings {
            reading,
            segments,
            isa,
        } = settings;
        let inbox = Inbox {
            fault: None,
            isa,
            general: rings.cq.entry_size as usize > CQE_SIZE
                || segments > 1
                || reading.trim > 0
                || reading.timestamps,
            reader: Reader::new(Cq::new(rings.cq), reading),
        };
        let local = RxLocal {
            buffers,
            counters,
            reporter,
        };
        inbox.reader.show_position(&local.counters);
        let shape = local.buffers.shape();
        let state = match slab {
            Some(slab) => {
                let wq = Mprq::new(site, rings.wq, shape, slab, segments)?;
                State::Mprq(site.place(RxState { wq, inbox })?)
            }
            None => {
                let wq = Rq::new(site, rings.wq, shape)?;
                State::Rq(site.place(RxState { wq, inbox })?)
            }
        };
        Ok(Self {
            state,
            local,
            rings,
        })
    }

    /// Fills rows from the first. Returns false, and does nothing, if the queue has a fault.
    #[inline(always)]
    pub(crate) fn receive(&mut self, rows: &mut Rows<B::Burst>) -> bool {
        #[inline(always)]
        fn run<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool>(
            state: &mut RxState<W>,
            local: &mut RxLocal<B>,
            rows: &mut Rows<B::Burst>,
        ) -> bool {
            let sound = state.inbox.fault.is_none();
            if sound && (state.inbox.reader.has_more() || state.wq.is_hungry()) {
                let isa = if rows.left() < FEWEST_FOR_VECTORS {
                    Isa::SCALAR
                } else {
                    state.inbox.isa
                };
                match GENERAL || state.inbox.general {
                    true => isa.run::<Receive<B, W, true>>(state, local, rows),
                    false => isa.run::<Receive<B, W, GENERAL>>(state, local, rows),
                }
            }
            sound
        }
        match &mut self.state {
            State::Rq(state) => run::<B, _, false>(state, &mut self.local, rows),
            State::Mprq(state) => run::<B, _, true>(state, &mut self.local, rows),
        }
    }

    fn parts(&mut self) -> (&mut Inbox, &mut dyn Upkeep<B>, &mut RxLocal<B>) {
        fn split<B: RxBuffers>(
            state: &mut RxState<impl Upkeep<B>>,
        ) -> (&mut Inbox, &mut dyn Upkeep<B>) {
            (&mut state.inbox, &mut state.wq)
        }
        let (inbox, wq) = match &mut self.state {
            State::Rq(state) => split(state),
            State::Mprq(state) => split(state),
        };
        (inbox, wq, &mut self.local)
    }

    /// What a thread that wants to sleep should do.
    pub(crate) fn outlook(&mut self) -> Outlook {
        let copies = matches!(self.state, State::Mprq(_));
        let (inbox, wq, local) = self.parts();
        match (inbox.reader.has_more(), wq.is_starved(&mut local.buffers)) {
            (true, true) if copies => Outlook::Retry,
            (true, _) => Outlook::Work,
            (false, true) => Outlook::Retry,
            (false, false) => Outlook::Sleep,
        }
    }

    /// Asks for an interrupt at the next CQE. `sequence` counts the CQ's interrupts so far.
    pub(crate) fn arm(&mut self, sequence: u32) {
        let cq = self.parts().0.reader.cq;
        cq.arm(&self.rings, sequence);
    }

    /// Has the CQ start at this index, as if it had been in use.
    #[cfg(test)]
    pub(super) fn start_at(&mut self, index: u32) {
        let (inbox, _, local) = self.parts();
        inbox.reader.cq.index = index;
        inbox.reader.cq.publish();
        inbox.reader.show_position(&local.counters);
    }
}

impl<B: RxBuffers> Datapath for Receiver<B> {
    fn fault(&mut self) -> &mut Option<Fault> {
        &mut self.parts().0.fault
    }

    fn voice(&mut self) -> (&Counter, &mut Reporter) {
        (&self.local.counters.recoveries, &mut self.local.reporter)
    }

    /// Counts the completions that wait.
    fn watcher(&self) -> Watcher {
        let (ring, counters) = (self.rings.cq, self.local.counters.clone());
        Box::new(move || {
            let position = counters.position.load(Relaxed);
            let index = position as u32;
            Cq { ring, index }.waiting((position >> 32) as usize)
        })
    }

    fn acquire(&mut self) -> bool {
        let (_, wq, local) = self.parts();
        wq.acquire(&mut local.buffers)
    }

    fn restart(&mut self, quiet: Quiet) {
        let (_, wq, local) = self.parts();
        wq.restart(&mut local.buffers, quiet);
    }

    fn drain(&mut self, _: Quiet) {
        let (inbox, wq, local) = self.parts();
        let counters = &local.counters;
        let drained = inbox.reader.drain(|completion| match completion.error {
            None if wq.is_frame(completion) => counters.discarded.add(1),
            Some(error) if error.is_too_long() => counters.oversize.add(1),
            Some(error) if !error.is_flush() => counters.errors.add(1),
            _ => {}
        });
        inbox.fault = drained.err().map(Fault::Corrupt).or(inbox.fault);
        inbox.reader.show_position(&local.counters);
        wq.ring().record.publish(0);
    }

    fn replace_rings(&mut self, rings: Rings) {
        let (inbox, wq, local) = self.parts();
        assert_eq!(
            (wq.ring().entries, wq.ring().entry_size),
            (rings.wq.entries, rings.wq.entry_size)
        );
        *wq.ring() = rings.wq;
        inbox.reader = Reader::new(Cq::new(rings.cq), inbox.reader.reading);
        inbox.reader.show_position(&local.counters);
        self.rings = rings;
    }

    fn release(&mut self, quiet: Quiet) {
        let (_, wq, local) = self.parts();
        wq.release(&mut local.buffers, quiet);
    }
}
