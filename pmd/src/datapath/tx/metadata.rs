//! Packets that are plain but for their metadata, which names the association of a protected one.
//! Each run with one value goes in an eMPW.

use std::marker::PhantomData;
use std::ops::Range;

use pollux_mempool::{TxFlags, TxOffload};

use super::empw::MAX_PACKETS;
use super::offload::OffloadPlan;
use super::plain;
use super::rules::Rules;
use super::runs::{self, Runs};
use super::state::{TxLocal, TxState};
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, Segment, TxBuffers};
use crate::datapath::simd::{Level, Routine};

/// Takes the rows that are like this request but for their metadata and that fit, and returns their bytes.
/// The origin's pattern is narrowed to the request, whose plan is `in_runs`. The last eMPW stays open.
#[inline(always)]
pub(super) fn send<B: TxBuffers>(
    state: &mut TxState,
    buffers: &mut B,
    origin: Origin<B::Pattern>,
    request: B::Request,
    plan: &OffloadPlan,
    rows: &mut Rows<B::Burst>,
) -> u64 {
    let runs = WithMetadata {
        origin: Origin {
            pattern: B::loosen(&origin.pattern),
            ..origin
        },
        flags: buffers.offload(&request).flags,
        request,
        eth: plan.eth,
    };
    let bytes = if plan.may_inline && state.rules.inline_multi > 0 {
        runs.copy(state, buffers, rows)
    } else {
        let mut local = (&runs, &*buffers, 0);
        state.isa.run::<Point<B>>(state, &mut local, rows);
        local.2
    };
    if !origin.recyclable {
        state.in_flight.mark_mixed();
    }
    bytes
}

/// Goes straight to `send` if the next row repeats the last request planned, whose plan is `in_runs`.
/// There is a row.
#[inline(never)]
pub(super) fn send_as_before<B: TxBuffers>(
    state: &mut TxState,
    local: &mut TxLocal<B>,
    rows: &mut Rows<B::Burst>,
) {
    let (buffers, burst, row) = (&mut local.own.buffers, rows.burst, rows.next);
    // SAFETY: the row holds a packet.
    unsafe {
        if let Some((request, plan)) = local.planned.as_ref().filter(|it| it.1.in_runs)
            && let (packet, asked) = buffers.describe(burst, row)
            && asked == *request
            && buffers.send_time(request, packet.first.buffer).is_none()
            && let Some(origin) = plain::origin(state, buffers, rows)
        {
            let pattern = B::narrow(&origin.pattern, B::asked(&origin.pattern, burst, row));
            let bytes = send(
                state,
                buffers,
                Origin { pattern, ..origin },
                asked,
                plan,
                rows,
            );
            local.own.counters.bytes.add(bytes);
        }
    }
}

/// The origin's packets that have the flags of one request, and any metadata but zero.
struct WithMetadata<B: TxBuffers> {
    /// With its pattern loosened.
    origin: Origin<B::Pattern>,
    request: B::Request,
    flags: TxFlags,
    eth: EthWords,
}

impl<B: TxBuffers> WithMetadata<B> {
    #[inline(never)]
    fn copy(&self, state: &mut TxState, buffers: &mut B, rows: &mut Rows<B::Burst>) -> u64 {
        let mut empw = state.empw;
        let bytes = runs::copy(state, buffers, self, rows, &mut empw);
        state.empw = empw;
        bytes
    }
}

impl<B: TxBuffers> Runs<B> for WithMetadata<B> {
    type Run = u32;

    #[inline(always)]
    fn origin(&self) -> &Origin<B::Pattern> {
        &self.origin
    }

    #[inline(always)]
    unsafe fn start(
        &self,
        buffers: &B,
        rules: &Rules,
        burst: B::Burst,
        row: usize,
    ) -> Option<(EthWords, u32)> {
        // SAFETY: the row holds a packet.
        let own = unsafe { buffers.metadata(&self.request, burst, row) }?;
        let asked = TxOffload::new().with(self.flags).metadata(own);
        (own != 0).then(|| (self.eth.with_metadata(rules.metadata_of(&asked)), own))
    }

    #[inline(always)]
    unsafe fn member(
        &self,
        buffers: &B,
        &run: &u32,
        burst: B::Burst,
        row: usize,
    ) -> Option<Segment> {
        // SAFETY: the row holds a packet.
        unsafe {
            buffers
                .metadata(&self.request, burst, row)
                .filter(|&it| it == run)?;
            B::alike(&self.origin.pattern, burst, row)
        }
    }
}

/// The first row that lacks this metadata. Out of line, it has registers enough.
///
/// # Safety
/// The rows hold packets.
#[inline(never)]
unsafe fn end_of_run<B: TxBuffers>(
    buffers: &B,
    request: &B::Request,
    run: u32,
    burst: B::Burst,
    mut rows: Range<usize>,
) -> usize {
    // SAFETY: the row holds a packet.
    let differs = |&row: &usize| unsafe { buffers.metadata(request, burst, row) } != Some(run);
    rows.find(differs).unwrap_or(rows.end)
}

/// Finds where each run ends, and then gives its packets pointers.
struct Point<'a, B>(PhantomData<&'a B>);

impl<'a, B: TxBuffers> Routine for Point<'a, B> {
    type State = TxState;
    /// With the bytes that have been taken.
    type Local = (&'a WithMetadata<B>, &'a B, u64);
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut TxState, local: &mut Self::Local, rows: &mut Self::Rows) {
        let (runs, buffers, mut empw) = (local.0, local.1, state.empw);
        let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
        let (burst, mut row, mut bytes) = (rows.burst, rows.next, 0);
        let end = row + rows.left().min(in_flight.room());
        // SAFETY: the rows hold packets, and there is room in flight for those before `end`. They are all
        // staged, and each that is passed is held.
        unsafe {
            in_flight.stage_all(B::buffers(burst).add(row), end - row);
            while row < end
                && let Some((key, run)) = runs.start(buffers, rules, burst, row)
            {
                empw.set_key(sq, in_flight, key);
                if !empw.admit(sq, in_flight, 1, MAX_PACKETS) {
                    break;
                }
                let (start, most, mut stop) = (row, end.min(row + empw.vacancies()), row + 1);
                if stop < most && buffers.metadata(&runs.request, burst, stop) == Some(run) {
                    stop = end_of_run(buffers, &runs.request, run, burst, stop + 1..most);
                }
                row = empw.point_to_alike::<B, L>(
                    &runs.origin,
                    rules.longest,
                    burst,
                    row..stop,
                    &mut bytes,
                );
                in_flight.hold_staged(row - start);
                if row < stop {
                    break;
                }
            }
        }
        (state.empw, local.2, rows.next) = (empw, bytes, row);
    }
}
