//! A send queue's two halves, and what its CQEs do to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::driver::TxCounters;

use super::completions::{self, Membership, TxCompletions};
use super::in_flight::InFlight;
use super::rules::Rules;
use super::sq::Sq;
use crate::datapath::buffers::TxBuffers;
use crate::datapath::cq::Cq;
use crate::datapath::recovery::{CorruptCq, Fault};
use crate::datapath::report::Reporter;
use crate::datapath::simd::Isa;
use crate::memory::Register;

#[repr(C)]
pub(super) struct TxState {
    pub(super) fault: Option<Fault>,
    pub(super) isa: Isa,
    /// The WQE at which the card stopped.
    pub(super) failed_wqe: u16,
    pub(super) cq: Cq,
    pub(super) in_flight: InFlight,
    pub(super) sq: Sq,
    pub(super) rules: Rules,
}

/// What differs by process.
#[repr(C)]
pub(super) struct TxLocal<B> {
    pub(super) register: Register,
    pub(super) counters: Arc<TxCounters>,
    /// If queues share the CQ, the group reads it in their place.
    pub(super) group: Option<Membership>,
    pub(super) buffers: B,
    pub(super) reporter: Reporter,
}

impl TxState {
    /// Tells watchers how many buffers have been accepted, and how many of them are in flight.
    #[inline(always)]
    pub(super) fn show_position(&self, counters: &TxCounters) {
        let position =
            u64::from(self.in_flight.end().accepted) | (self.in_flight.len() as u64) << 16;
        counters.position.store(position, Relaxed);
    }

    /// Frees what the card has sent. Returns false on finding a fault.
    #[inline(always)]
    pub(super) fn reap<B: TxBuffers>(&mut self, local: &mut TxLocal<B>) -> bool {
        let completions = match &local.group {
            None => completions::poll(&mut self.cq),
            Some(member) => member.poll(),
        };
        self.heed(local, completions)
    }

    #[inline(always)]
    pub(super) fn heed<B: TxBuffers>(
        &mut self,
        local: &mut TxLocal<B>,
        completions: TxCompletions,
    ) -> bool {
        let TxCompletions { sent, mut failed } = completions;
        if let Some(index) = sent
            && !self
                .sq
                .complete(index)
                .is_some_and(|mark| self.in_flight.free_until(&mut local.buffers, mark))
        {
            failed = Some((index, Fault::Corrupt(CorruptCq::NoWqe)));
        }
        failed
            .map(|(index, fault)| self.stop_at(index, fault, &local.counters))
            .is_none()
    }

    #[cold]
    fn stop_at(&mut self, index: u16, fault: Fault, counters: &TxCounters) {
        self.show_position(counters);
        self.failed_wqe = index;
        self.fault = Some(match fault {
            Fault::Stopped(_) if !self.sq.fail(index) => Fault::Corrupt(CorruptCq::NoWqe),
            _ => fault,
        });
    }
}
