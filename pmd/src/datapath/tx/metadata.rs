//! Packets that are plain but for their metadata, which names the association of a protected one.
//! Each run with one value goes in an eMPW.

use pollux_mempool::TxOffload;

use super::rules::Rules;
use super::runs::{self, Runs};
use super::state::TxState;
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, Segment, TxBuffers};

/// The origin's packets that ask for what one did, with any metadata but zero.
pub(super) struct WithMetadata<B: TxBuffers> {
    /// With its pattern narrowed to that one.
    pub(super) origin: Origin<B::Pattern>,
    /// What it asked for, which has metadata, and which the port allows.
    pub(super) asked: TxOffload,
    pub(super) eth: EthWords,
}

impl<B: TxBuffers> WithMetadata<B> {
    /// Takes rows that are such and fit, and returns their bytes. With `COPY`, the short ones are
    /// copied. The last eMPW stays open.
    #[inline(never)]
    pub(super) fn send<const COPY: bool>(
        self,
        state: &mut TxState,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
    ) -> u64 {
        let mut empw = state.empw;
        let bytes = match COPY {
            true => runs::copy(state, buffers, &self, rows, &mut empw),
            false => runs::point(state, buffers, &self, rows, &mut empw),
        };
        state.empw = empw;
        if !self.origin.recyclable {
            state.in_flight.mark_mixed();
        }
        bytes
    }
}

impl<B: TxBuffers> Runs<B> for WithMetadata<B> {
    type Run = B::Request;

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
    ) -> Option<(EthWords, B::Request)> {
        // SAFETY: the row holds a packet.
        let (_, request) = unsafe { buffers.single(&self.origin.pattern, burst, row) }?;
        let asked = buffers.offload(&request);
        (asked.metadata != 0 && asked.metadata(self.asked.metadata) == self.asked)
            .then(|| (self.eth.with_metadata(rules.metadata_of(&asked)), request))
    }

    #[inline(always)]
    unsafe fn member(
        &self,
        buffers: &B,
        run: &B::Request,
        burst: B::Burst,
        row: usize,
    ) -> Option<Segment> {
        // SAFETY: the row holds a packet.
        let (packet, request) = unsafe { buffers.single(&self.origin.pattern, burst, row) }?;
        (request == *run).then_some(packet.first)
    }
}
