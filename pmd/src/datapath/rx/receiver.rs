//! A receive queue's two halves, and the choice of its burst routine.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::driver::{Counter, RxCounters};
use pollux_ethdev::{Result, WakeAddress};
use pollux_mempool::driver::SharedRef;

use super::burst::{Inbox, RxLocal, RxState};
use super::mprq::Mprq;
use super::reader::{Reader, Reading};
use super::rmp::{Rmp, Source};
use super::rq::Rq;
use super::slab::Slab;
use super::wq::Upkeep;
use crate::datapath::buffers::{Quiet, Rows, RxBuffers};
use crate::datapath::cq::Cq;
use crate::datapath::local::{Local, Reporter};
use crate::datapath::recovery::{Datapath, Fault, Watcher};
use crate::datapath::simd::Isa;
use crate::memory::{Placed, Rings, Site};
use crate::prm::CqLayout;

/// How a queue receives.
pub(crate) struct RxSettings {
    pub(crate) reading: Reading,
    /// The buffers that one frame may take.
    pub(crate) segments: u32,
    pub(crate) isa: Isa,
    /// With this, the work queue is an MPRQ.
    pub(crate) slab: Option<Slab>,
    /// With this, it is an RMP.
    pub(crate) shared: bool,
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
    Rmp(Box<(RxState<Rmp>, Vec<Source>)>),
}

/// The burst of a receive queue that fills buffers of one kind.
pub struct Receiver<B> {
    state: State,
    pub(crate) local: Local<B, RxCounters>,
}

impl<B: RxBuffers> Receiver<B> {
    /// It has no buffers yet.
    pub(crate) fn new(site: &mut Site, settings: &RxSettings, local: RxLocal<B>) -> Result<Self> {
        let (reading, segments, rings) = (settings.reading, settings.segments, local.rings);
        let reader = Reader::new(Cq::new(rings.cq), reading);
        let inbox = Inbox {
            fault: None,
            isa: settings.isa,
            general: segments > 1 || reading.trim > 0 || !reader.is_simple(),
            reader,
        };
        inbox.reader.show_position(&local.counters);
        let state = match &settings.slab {
            Some(slab) => {
                let wq = Mprq::new(site, rings.wq, &local.buffers, slab, segments)?;
                State::Mprq(site.place(RxState { wq, inbox })?)
            }
            None if settings.shared => {
                let rq = Rq::new(site, rings.wq, local.buffers.shape())?;
                let wq = Rmp::new(site, rq, rings.wq.entries)?;
                State::Rmp(Box::new((RxState { wq, inbox }, Vec::new())))
            }
            None => {
                let wq = Rq::new(site, rings.wq, local.buffers.shape())?;
                State::Rq(site.place(RxState { wq, inbox })?)
            }
        };
        Ok(Self { state, local })
    }

    /// Its state and its own half. Only this process has a striding queue's buffers, or a shared one's ports.
    pub(crate) fn halves(&self) -> Option<(NonNull<u8>, &RxLocal<B>)> {
        match &self.state {
            State::Rq(state) => Some((state.as_ptr().cast(), &self.local)),
            State::Mprq(_) | State::Rmp(_) => None,
        }
    }

    /// # Safety
    /// The state is from `halves`, and is used through one burst at a time.
    pub(crate) unsafe fn from_halves(state: NonNull<u8>, local: RxLocal<B>) -> Self {
        // SAFETY: `halves` gives only the state of an RQ.
        let state = State::Rq(unsafe { Placed::from_ptr(state.cast()) });
        Self { state, local }
    }

    fn parts(&mut self) -> (&mut Inbox, &mut dyn Upkeep<B>, &mut RxLocal<B>) {
        let (inbox, wq): (_, &mut dyn Upkeep<B>) = match &mut self.state {
            State::Rq(state) => state.split(),
            State::Mprq(state) => state.split(),
            State::Rmp(shared) => shared.0.split(),
        };
        (inbox, wq, &mut self.local)
    }

    /// Gives a shared queue the counters of its ring, and its RQs in the order of their user indices.
    pub(crate) fn set_sources(&mut self, counters: SharedRef<RxCounters>, sources: Vec<Source>) {
        if let State::Rmp(shared) = &mut self.state {
            shared.0.inbox.reader.show_position(&counters);
            (self.local.counters, shared.1) = (counters, sources);
        }
    }

    /// What a thread that wants to sleep should do.
    pub(crate) fn outlook(&mut self) -> Outlook {
        let copies = matches!(self.state, State::Mprq(_));
        let (inbox, wq, local) = self.parts();
        match (
            inbox.reader.has_more::<true>(),
            wq.is_starved(&mut local.buffers),
        ) {
            (true, true) if copies => Outlook::Retry,
            (true, _) => Outlook::Work,
            (false, true) => Outlook::Retry,
            (false, false) => Outlook::Sleep,
        }
    }

    /// The byte that shows the next CQE to be new, unless there is work already.
    pub(crate) fn wake_address(&mut self) -> Option<WakeAddress> {
        let reader = &self.parts().0.reader;
        // The byte is read first, so that a CQE which comes meanwhile is seen one way or the other.
        let watched = reader.cq.owner_byte(reader.reading.layout);
        (self.outlook() == Outlook::Sleep).then_some(watched)
    }

    /// Asks for an interrupt at the next CQE. `sequence` counts the CQ's interrupts so far.
    pub(crate) fn arm(&mut self, sequence: u32) {
        let cq = self.parts().0.reader.cq;
        cq.arm(&self.local.rings, sequence);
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
    type Burst = B::Burst;

    #[inline(always)]
    fn burst(&mut self, rows: &mut Rows<B::Burst>) -> bool {
        match &mut self.state {
            State::Rq(state) => state.receive::<B, false>(&mut self.local, rows),
            State::Mprq(state) => state.receive::<B, true>(&mut self.local, rows),
            State::Rmp(shared) => shared.0.receive_shared(&shared.1, &mut self.local, rows),
        }
    }

    fn fault(&mut self) -> &mut Option<Fault> {
        &mut self.parts().0.fault
    }

    fn voice(&mut self) -> (&Counter, &mut Reporter) {
        (&self.local.counters.recoveries, &mut self.local.reporter)
    }

    /// Counts the completions that wait.
    fn watcher(&self) -> Watcher {
        let (ring, counters) = (self.local.rings.cq, self.local.counters.clone());
        let layout = match &self.state {
            State::Rq(state) => state.inbox.reader.reading.layout,
            State::Mprq(state) => state.inbox.reader.reading.layout,
            State::Rmp(_) => CqLayout::Basic,
        };
        Box::new(move || {
            let position = counters.position.load(Relaxed);
            let index = position as u32;
            Cq { ring, index }.waiting(layout, (position >> 32) as usize)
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
        assert_eq!(wq.ring().size(), rings.wq.size());
        *wq.ring() = rings.wq;
        inbox.reader = Reader::new(Cq::new(rings.cq), inbox.reader.reading);
        inbox.reader.show_position(&local.counters);
        local.rings = rings;
    }

    fn release(&mut self, quiet: Quiet) {
        let (_, wq, local) = self.parts();
        wq.release(&mut local.buffers, quiet);
    }
}
