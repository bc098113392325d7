//! Packets that are plain but for their metadata, which names the association of a protected one.
//! Each run with one value goes in an eMPW.

use std::marker::PhantomData;
use std::ops::Range;

use pollux_mempool::{TxFlags, TxOffload};

use super::empw::MAX_PACKETS;
use super::rules::Rules;
use super::runs::{self, Runs};
use super::state::TxState;
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, Segment, TxBuffers};
use crate::datapath::simd::{Level, Routine};

/// The origin's packets that have the flags of one request, and any metadata but zero.
pub(super) struct WithMetadata<B: TxBuffers> {
    /// With its pattern narrowed to the request, and loosened.
    pub(super) origin: Origin<B::Pattern>,
    /// The port allows it. It has metadata, and asks for nothing that needs the headers' lengths.
    pub(super) request: B::Request,
    pub(super) flags: TxFlags,
    pub(super) eth: EthWords,
}

impl<B: TxBuffers> WithMetadata<B> {
    /// Takes rows that are such and fit, and returns their bytes. With `copy`, the short ones are
    /// copied. The last eMPW stays open.
    #[inline(always)]
    pub(super) fn send(
        &self,
        state: &mut TxState,
        buffers: &mut B,
        copy: bool,
        rows: &mut Rows<B::Burst>,
    ) -> u64 {
        let mut local = (self, &*buffers, 0);
        let bytes = if copy {
            self.copy(state, buffers, rows)
        } else {
            state.isa.run::<Point<B>>(state, &mut local, rows);
            local.2
        };
        if !self.origin.recyclable {
            state.in_flight.mark_mixed();
        }
        bytes
    }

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
