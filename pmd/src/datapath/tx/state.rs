//! A send queue's two halves, and what its CQEs do to them.

use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::driver::TxCounters;

use super::completions::{self, Membership, Stop, TxCompletions};
use super::empw::Empw;
use super::in_flight::InFlight;
use super::offload::OffloadPlan;
use super::rules::Rules;
use super::sq::Sq;
use super::timeline::Schedule;
use crate::datapath::buffers::TxBuffers;
use crate::datapath::cq::Cq;
use crate::datapath::local::Local;
use crate::datapath::recovery::{CorruptCq, Fault};
use crate::datapath::simd::Isa;
use crate::prm::cqe_opcode;

#[repr(C)]
pub(super) struct TxState {
    pub(super) fault: Option<Fault>,
    pub(super) isa: Isa,
    /// The WQE at which the card stopped.
    pub(super) failed_wqe: u16,
    /// Whether the checksums asked for changed often in the last burst.
    pub(super) varied: bool,
    pub(super) cq: Cq,
    pub(super) in_flight: InFlight,
    pub(super) sq: Sq,
    pub(super) rules: Rules,
    /// Closed between bursts.
    pub(super) empw: Empw,
    pub(super) first_packet: FirstPacket,
    pub(super) schedule: Option<Schedule>,
    /// Whether CQEs are stamped in real time.
    pub(super) real_time: bool,
}

/// On a low-latency queue: the first packet since it last started, and the index of its CQE.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct FirstPacket {
    pub(super) number: u64,
    pub(super) cqe: u32,
}

#[repr(C)]
pub(super) struct TxLocal<B: TxBuffers> {
    /// If queues share the CQ, the group reads it in their place.
    pub(super) group: Option<Membership>,
    pub(super) own: Local<B, TxCounters>,
    /// The last request that was not plain, which the next burst is likely to make too.
    pub(super) planned: Option<(B::Request, OffloadPlan)>,
}

impl<B: TxBuffers> TxLocal<B> {
    pub(super) fn new(own: Local<B, TxCounters>) -> Self {
        let (group, planned) = (None, None);
        Self {
            group,
            own,
            planned,
        }
    }
}

impl TxState {
    /// Tells watchers how many buffers have been accepted, and how many of them are in flight.
    #[inline(always)]
    pub(super) fn show_position(&self, counters: &TxCounters) {
        let position =
            u64::from(self.in_flight.end().accepted) | (self.in_flight.len() as u64) << 32;
        counters.position.store(position, Relaxed);
    }

    /// Frees what the card has sent. Returns false on finding a fault.
    #[inline(always)]
    pub(super) fn reap<B: TxBuffers>(&mut self, local: &mut TxLocal<B>) -> bool {
        if local.group.is_some() {
            return self.reap_shared(local);
        }
        let completions = completions::poll(&mut self.cq);
        self.heed(local, completions)
    }

    #[inline(never)]
    fn reap_shared<B: TxBuffers>(&mut self, local: &mut TxLocal<B>) -> bool {
        let completions = local.group.as_ref().map(Membership::poll);
        self.heed(local, completions.unwrap_or_default())
    }

    #[inline(always)]
    pub(super) fn heed<B: TxBuffers>(
        &mut self,
        local: &mut TxLocal<B>,
        completions: TxCompletions,
    ) -> bool {
        let TxCompletions { sent, stop } = completions;
        if let Some(index) = sent {
            let mark = self.sq.complete(index);
            if mark.is_none()
                || !self
                    .in_flight
                    .free_until(&mut local.own.buffers, mark.unwrap_or_default())
            {
                return self.stop(None, &local.own.counters);
            }
        }
        stop.is_none() || self.stop(stop, &local.own.counters)
    }

    /// Notes the fault of a CQE that is not for a sent WQE, or else of one for no WQE at all.
    #[cold]
    fn stop(&mut self, stop: Option<Stop>, counters: &TxCounters) -> bool {
        self.show_position(counters);
        self.fault = Some(match stop {
            Some(stop) if stop.opcode != cqe_opcode::SEND_ERROR => {
                Fault::Corrupt(CorruptCq::Opcode)
            }
            Some(Stop { wqe, error, .. }) if self.sq.fail(wqe) => {
                self.failed_wqe = wqe;
                Fault::Stopped(error)
            }
            _ => Fault::Corrupt(CorruptCq::NoWqe),
        });
        false
    }
}
