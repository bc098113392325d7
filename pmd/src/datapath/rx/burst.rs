//! The receive burst. `one` deals with any CQE, and `vector` takes the ordinary ones ahead of it.

use std::fmt::Display;
use std::marker::PhantomData;

use pollux_ethdev::driver::RxCounters;

use super::reader::{Completion, Reader};
use super::vector::Batch;
use super::wq::{Miss, Output, Upkeep, WorkQueue};
use crate::datapath::buffers::{Rows, RxBuffers};
use crate::datapath::local::Local;
use crate::datapath::recovery::Fault;
use crate::datapath::simd::{Isa, Level, Routine};
use crate::memory::barrier;
use crate::prm::CqError;

/// Shorter bursts do not repay the setting up of vectors.
const FEWEST_FOR_VECTORS: usize = 4;

/// What a queue's state is without its work queue.
#[repr(C)]
pub(super) struct Inbox {
    pub(super) fault: Option<Fault>,
    pub(super) isa: Isa,
    /// Whether it has scatter, trimming, or a reader that is not simple.
    pub(super) general: bool,
    pub(super) reader: Reader,
}

#[repr(C)]
pub(super) struct RxState<W> {
    pub(super) wq: W,
    pub(super) inbox: Inbox,
}

impl<W> RxState<W> {
    pub(super) fn split<B: RxBuffers>(&mut self) -> (&mut Inbox, &mut dyn Upkeep<B>)
    where
        W: Upkeep<B>,
    {
        (&mut self.inbox, &mut self.wq)
    }

    /// With `GENERAL`, it has only the routine that does everything.
    #[inline(always)]
    pub(super) fn receive<B: RxBuffers, const GENERAL: bool>(
        &mut self,
        local: &mut RxLocal<B>,
        rows: &mut Rows<B::Burst>,
    ) -> bool
    where
        W: WorkQueue<B>,
    {
        let sound = self.inbox.fault.is_none();
        match GENERAL || self.inbox.general {
            _ if !sound => {}
            true => self.receive_if_due::<B, true>(local, rows),
            false => self.receive_if_due::<B, GENERAL>(local, rows),
        }
        sound
    }

    #[inline(always)]
    fn receive_if_due<B: RxBuffers, const GENERAL: bool>(
        &mut self,
        local: &mut RxLocal<B>,
        rows: &mut Rows<B::Burst>,
    ) where
        W: WorkQueue<B>,
    {
        if self.inbox.reader.has_more::<GENERAL>() || self.wq.is_hungry() {
            let short = rows.left() < FEWEST_FOR_VECTORS;
            let isa = if short { Isa::SCALAR } else { self.inbox.isa };
            isa.run::<Receive<B, W, GENERAL>>(self, local, rows);
        }
    }
}

pub(super) type RxLocal<B> = Local<B, RxCounters>;

pub(super) struct Receive<B, W, const GENERAL: bool>(PhantomData<(B, W)>);

impl<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool> Routine for Receive<B, W, GENERAL> {
    type State = RxState<W>;
    type Local = RxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut RxState<W>, local: &mut RxLocal<B>, rows: &mut Rows<B::Burst>) {
        barrier::prefetch_to_write(local.counters.as_ptr().as_ptr().cast());
        let (first, mut bytes) = (rows.next, 0);
        while rows.left() > 0 {
            if L::VECTOR {
                let RxState { wq, inbox } = state;
                let reader = &mut inbox.reader;
                if reader.run.left == 0 {
                    let Some(tail) = reader.poll::<GENERAL>() else {
                        break;
                    };
                    if tail.is_compressed()
                        && let Err(corrupt) = reader.open_run::<GENERAL>(tail, wq.outstanding())
                    {
                        inbox.fault = Some(Fault::Corrupt(corrupt));
                        break;
                    }
                }
                let batch = Batch::take::<B, L, GENERAL>(reader, wq, &mut local.buffers, rows);
                bytes += batch.bytes;
                if batch.frames > 0 {
                    continue;
                }
            }
            let Some(len) = Self::one(state, local, rows) else {
                break;
            };
            bytes += u64::from(len);
        }
        let counters = &*local.counters;
        counters.packets.add((rows.next - first) as u64);
        counters.bytes.add(bytes);
        Self::finish::<L>(state, local);
    }
}

impl<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool> Receive<B, W, GENERAL> {
    /// Gives the card back what a burst has used.
    #[inline(always)]
    pub(super) fn finish<L: Level>(state: &mut RxState<W>, local: &mut RxLocal<B>) {
        state.inbox.reader.show_position(&local.counters);
        // First the CQEs, so that there is one free for each WQE posted.
        state.inbox.reader.cq.publish();
        if !state.wq.refill::<L, GENERAL>(&mut local.buffers) {
            local.counters.no_buffer.add(1);
        }
    }

    /// Takes one completion. Returns the bytes delivered, or nothing if the burst must end.
    #[inline(always)]
    pub(super) fn one(
        state: &mut RxState<W>,
        local: &mut RxLocal<B>,
        rows: &mut Rows<B::Burst>,
    ) -> Option<u32> {
        let RxState { wq, inbox } = state;
        let peeked = inbox.reader.peek::<GENERAL>(wq.outstanding());
        let cqe = peeked
            .inspect_err(|&it| inbox.fault = Some(Fault::Corrupt(it)))
            .ok()??;
        let mut out = Output::new(&mut local.buffers, rows, &inbox.reader.reading, GENERAL);
        let taken = match cqe.error {
            None => wq.take::<GENERAL>(&mut out, &cqe),
            Some(_) => Err(Miss::NoFrame),
        };
        let Ok(len) = taken else {
            return Self::lose(state, local, taken.err()?).then_some(0);
        };
        if let Some(extras) = cqe.extras {
            rows.annotate(&local.buffers, 1, extras);
        }
        if GENERAL && inbox.reader.reading.lro && inbox.reader.run.left == 0 {
            rows.finish_merged(&local.buffers, 1, &inbox.reader.cq.read(0));
        }
        inbox.reader.pass::<GENERAL>();
        Some(len)
    }

    /// Accounts for the next completion, which makes no packet. Returns false if the burst must end.
    #[cold]
    fn lose(RxState { wq, inbox }: &mut RxState<W>, local: &mut RxLocal<B>, miss: Miss) -> bool {
        // Read again, so that the ordinary course need not keep it in memory.
        let Ok(Some(completion @ Completion { error, .. })) = inbox.reader.peek::<true>(0) else {
            return false;
        };
        inbox.fault = match (miss, error) {
            (Miss::NoBuffer, _) => {
                local.counters.no_buffer.add(1);
                return false;
            }
            (Miss::Corrupt(corrupt), _) => Some(Fault::Corrupt(corrupt)),
            (_, Some(error)) if error.stops_rq() => Some(Fault::Stopped(error)),
            _ => wq
                .skip(&mut local.buffers, &completion)
                .err()
                .map(Fault::Corrupt),
        };
        if let Some(Fault::Corrupt(_)) = inbox.fault {
            return false;
        }
        inbox.reader.pass::<true>();
        let (index, counters, reporter) =
            (inbox.reader.cq.index, &local.counters, &mut local.reporter);
        let cause: &dyn Display = match (miss, &error) {
            (Miss::ImpossibleLength, _) => &"its length is impossible",
            (_, Some(error)) if !error.is_flush() && !error.is_too_long() => error,
            _ => {
                if matches!(miss, Miss::Oversize) || error.is_some_and(CqError::is_too_long) {
                    counters.oversize.add(1);
                    reporter.warn(
                        "dropped a frame too long for its buffers; use larger ones, or scatter",
                    );
                }
                return inbox.fault.is_none();
            }
        };
        counters.errors.add(1);
        reporter.warn(format_args!(
            "dropped the frame of completion {index}: {cause}"
        ));
        inbox.fault.is_none()
    }
}
