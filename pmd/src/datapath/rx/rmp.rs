//! An RMP: a ring that the RQs of several ports fill, and may complete out of order.
//!
//! The card fetches WQEs in order, so a slot is posted again only once all before it are done.

use std::mem;

use pollux_ethdev::Result;
use pollux_ethdev::driver::RxCounters;
use pollux_mempool::driver::SharedRef;

use super::burst::{Receive, RxLocal, RxState};
use super::reader::Completion;
use super::rq::Rq;
use super::wq::{Frames, LaneSink, Miss, Output, Strides, Taken, Upkeep, WorkQueue};
use crate::datapath::buffers::{Quiet, Rows, RxBuffers};
use crate::datapath::recovery::CorruptCq;
use crate::datapath::simd::{Lanes, Level, Scalar};
use crate::memory::{Array, CardRing, Site};

/// What the frames of one RQ are called, and where they count. Its place is the RQ's user index.
pub(crate) type Source = (u16, SharedRef<RxCounters>);

pub(super) struct Rmp {
    rq: Rq,
    /// The slots that are done, behind one that is not.
    done: Array<bool>,
}

impl Rmp {
    pub(super) fn new(site: &mut Site, rq: Rq, entries: u32) -> Result<Self> {
        let mut done = site.array(entries as usize)?;
        done.fill(false);
        Ok(Self { rq, done })
    }

    /// Has `consume` find the completion's WQE as the RQ's next.
    fn out_of_turn<T, E>(
        &mut self,
        cqe: &Completion,
        consume: impl FnOnce(&mut Rq) -> Result<T, E>,
    ) -> Result<Result<T, E>, CorruptCq> {
        let (first, slot) = (
            self.rq.consumed,
            self.done.slot(cqe.stride.unwrap_or(0).into()),
        );
        let ahead = self.done.slot(slot.wrapping_sub(first as usize));
        if ahead >= self.rq.owned() || self.done[slot] {
            return Err(CorruptCq::NoWqe);
        }
        self.rq.consumed = first.wrapping_add(ahead as u32);
        let outcome = consume(&mut self.rq);
        (self.rq.consumed, self.done[slot]) = (first, outcome.is_ok());
        while self.take_done(self.rq.consumed) {
            self.rq.consumed = self.rq.consumed.wrapping_add(1);
        }
        Ok(outcome)
    }

    fn take_done(&mut self, index: u32) -> bool {
        let slot = self.done.slot(index as usize);
        mem::take(&mut self.done[slot])
    }

    /// Moves the buffers that are still ours together, as an RQ has them.
    fn close_gaps(&mut self, _: Quiet) {
        let first = self.rq.consumed;
        for index in (0..self.rq.owned() as u32).map(|it| first.wrapping_add(it)) {
            if self.take_done(index) {
                self.rq.swap(self.rq.consumed, index);
                self.rq.consumed = self.rq.consumed.wrapping_add(1);
            }
        }
    }
}

impl RxState<Rmp> {
    /// Its CQEs are never compressed. Returns false if it has a fault.
    #[cold]
    #[inline(never)]
    pub(super) fn receive_shared<B: RxBuffers>(
        &mut self,
        sources: &[Source],
        local: &mut RxLocal<B>,
        rows: &mut Rows<B::Burst>,
    ) -> bool {
        if self.inbox.fault.is_some() {
            return false;
        }
        while rows.left() > 0 && self.inbox.reader.has_more::<true>() {
            let (source, row) = (
                sources.get(self.inbox.reader.cq.read(0).user_index()),
                rows.next,
            );
            let Some(len) = Receive::<B, Rmp, true>::one(self, local, rows) else {
                break;
            };
            if let Some((label, counters)) = source.filter(|_| rows.next > row) {
                // SAFETY: the row has just been delivered.
                unsafe { local.buffers.label(rows.burst, row, *label) };
                counters.packets.add(1);
                counters.bytes.add(len.into());
            }
        }
        Receive::<B, Rmp, true>::finish::<Scalar>(self, local);
        true
    }
}

struct NoLanes;

impl LaneSink for NoLanes {
    fn take<V: Lanes>(&mut self, _: Frames<V, impl Strides>, _: &mut V) -> usize {
        0
    }
}

impl<B: RxBuffers> WorkQueue<B> for Rmp {
    fn outstanding(&self) -> u32 {
        self.rq.owned() as u32
    }

    fn take<const GENERAL: bool>(&mut self, out: &mut Output<B>, cqe: &Completion) -> Taken {
        self.out_of_turn(cqe, |rq| rq.take::<true>(out, cqe))
            .map_err(Miss::Corrupt)?
    }

    fn lanes<'a, const GENERAL: bool>(&'a mut self, _: Output<'a, B>) -> impl LaneSink {
        NoLanes
    }

    fn skip(&mut self, buffers: &mut B, cqe: &Completion) -> Result<(), CorruptCq> {
        self.out_of_turn(cqe, |rq| rq.skip(buffers, cqe))?
    }

    fn refill<L: Level, const GENERAL: bool>(&mut self, buffers: &mut B) -> bool {
        self.rq.refill::<L, true>(buffers)
    }
}

impl<B: RxBuffers> Upkeep<B> for Rmp {
    fn ring(&mut self) -> &mut CardRing {
        Upkeep::<B>::ring(&mut self.rq)
    }

    fn is_starved(&mut self, buffers: &mut B) -> bool {
        self.rq.is_starved(buffers)
    }

    fn acquire(&mut self, buffers: &mut B) -> bool {
        self.rq.acquire(buffers)
    }

    fn restart(&mut self, buffers: &mut B, quiet: Quiet) {
        self.close_gaps(quiet);
        self.rq.restart(buffers, quiet);
    }

    fn release(&mut self, buffers: &mut B, quiet: Quiet) {
        self.close_gaps(quiet);
        self.rq.release(buffers, quiet);
    }
}
