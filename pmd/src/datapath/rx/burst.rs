//! The receive burst. `one` deals with any CQE, and `vector` takes the ordinary ones ahead of it.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use pollux_ethdev::driver::RxCounters;

use super::reader::{Completion, Reader};
use super::vector::Batch;
use super::wq::{Miss, WorkQueue};
use crate::datapath::buffers::{Rows, RxBuffers};
use crate::datapath::recovery::Fault;
use crate::datapath::report::Reporter;
use crate::datapath::simd::{Isa, Level, Routine};
use crate::memory::barrier;

/// What a queue's state is without its work queue.
#[repr(C)]
pub(super) struct Inbox {
    pub(super) fault: Option<Fault>,
    pub(super) isa: Isa,
    /// Whether it has wide CQEs, scatter, trimming or timestamps.
    pub(super) general: bool,
    pub(super) reader: Reader,
}

#[repr(C)]
pub(super) struct RxState<W> {
    pub(super) wq: W,
    pub(super) inbox: Inbox,
}

/// What differs by process.
pub(super) struct RxLocal<B> {
    pub(super) buffers: B,
    pub(super) counters: Arc<RxCounters>,
    pub(super) reporter: Reporter,
}

impl<B> RxLocal<B> {
    fn count_error(&mut self, index: u32, cause: impl Display) {
        self.counters.errors.add(1);
        self.reporter.warn(format_args!(
            "dropped the frame of completion {index}: {cause}"
        ));
    }

    fn count_oversize(&mut self) {
        self.counters.oversize.add(1);
        self.reporter
            .warn("dropped a frame too long for its buffers; use larger ones, or scatter");
    }
}

pub(super) struct Receive<B, W, const GENERAL: bool>(PhantomData<(B, W)>);

impl<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool> Routine for Receive<B, W, GENERAL> {
    type State = RxState<W>;
    type Local = RxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut RxState<W>, local: &mut RxLocal<B>, rows: &mut Rows<B::Burst>) {
        barrier::prefetch_to_write(Arc::as_ptr(&local.counters).cast());
        let (first, mut bytes) = (rows.next, 0);
        while rows.left() > 0 {
            if L::VECTOR {
                let RxState { wq, inbox } = state;
                let reader = &mut inbox.reader;
                if reader.run.left == 0 {
                    let Some(tail) = reader.cq.poll(0) else { break };
                    if tail.is_title()
                        && let Err(corrupt) = reader.open_run(wq.outstanding())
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
            if !Self::one(state, local, rows, &mut bytes) {
                break;
            }
        }
        let counters = &*local.counters;
        counters.packets.add((rows.next - first) as u64);
        counters.bytes.add(bytes);
        state.inbox.reader.show_position(counters);
        // First the CQEs, so that there is one free for each WQE posted.
        state.inbox.reader.cq.publish();
        if !state.wq.refill::<L, GENERAL>(&mut local.buffers) {
            local.counters.no_buffer.add(1);
        }
    }
}

impl<B: RxBuffers, W: WorkQueue<B>, const GENERAL: bool> Receive<B, W, GENERAL> {
    /// Takes one completion. Returns false if the burst must end.
    #[inline(always)]
    fn one(
        state: &mut RxState<W>,
        local: &mut RxLocal<B>,
        rows: &mut Rows<B::Burst>,
        bytes: &mut u64,
    ) -> bool {
        let RxState { wq, inbox } = state;
        let completion = match inbox.reader.peek(wq.outstanding()) {
            Ok(Some(completion)) => completion,
            Ok(None) => return false,
            Err(corrupt) => {
                inbox.fault = Some(Fault::Corrupt(corrupt));
                return false;
            }
        };
        let trim = if GENERAL {
            inbox.reader.reading.trim
        } else {
            0
        };
        let taken = match completion.error {
            None => wq.take::<GENERAL>(&mut local.buffers, rows, &completion, trim),
            Some(_) => Err(Miss::NoFrame),
        };
        match taken {
            Ok(len) => *bytes += u64::from(len),
            Err(miss) => return Self::lose(state, local, miss),
        }
        if let Some(extras) = completion.extras {
            rows.annotate(&local.buffers, 1, extras);
        }
        inbox.reader.pass();
        true
    }

    /// Accounts for the next completion, which makes no packet. Returns false if the burst must end.
    #[cold]
    fn lose(RxState { wq, inbox }: &mut RxState<W>, local: &mut RxLocal<B>, miss: Miss) -> bool {
        // Read again, so that the ordinary course need not keep it in memory.
        let Ok(Some(completion @ Completion { error, .. })) = inbox.reader.peek(0) else {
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
        inbox.reader.pass();
        let index = inbox.reader.cq.index;
        match (miss, error) {
            (_, Some(error)) if error.is_too_long() => local.count_oversize(),
            (_, Some(error)) if !error.is_flush() => local.count_error(index, error),
            (Miss::Oversize, _) => local.count_oversize(),
            (Miss::ImpossibleLength, _) => local.count_error(index, "its length is impossible"),
            _ => {}
        }
        inbox.fault.is_none()
    }
}
