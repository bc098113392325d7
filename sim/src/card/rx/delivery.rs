//! Delivering a steered frame: choosing its queue, writing it, and completing it.

use slab::Slab;

use super::recoveries::Recoveries;
use crate::card::PortState;
use crate::card::bus::Memory;
use crate::card::cable::Patience;
use crate::card::cq::Cq;
use crate::card::cqe::{PacketInfo, RxCqe, Syndrome};
use crate::card::journal::Journal;
use crate::card::mkey::Mkeys;
use crate::card::rq::Rq;
use crate::card::tir::Tir;
use crate::frame::{self, CUSTOMER_TAG, FCS_LEN, MACS_LEN, Parsed, VLAN_LEN};
use crate::{Fault, Loss};

/// How far a source that loses nothing runs ahead of the driver. Any further, and a forwarder
/// could find its send queue full.
const WINDOW: u32 = 96;

/// Why a frame did not reach a queue.
pub(super) enum Setback {
    /// It has not arrived yet, and nothing has changed.
    Wait,
    Lost(Loss),
}

impl From<Loss> for Setback {
    fn from(cause: Loss) -> Self {
        Self::Lost(cause)
    }
}

/// What a frame meets once the rules have chosen for it.
pub(super) struct Queues<'a, M> {
    pub tirs: &'a Slab<Tir>,
    pub rqs: &'a mut Slab<Rq<M>>,
    pub cqs: &'a mut Slab<Cq<M>>,
    pub mkeys: &'a Mkeys<M>,
    pub journal: &'a mut Journal,
    pub scratch: &'a mut Vec<u8>,
    pub recoveries: &'a Recoveries,
    pub timestamp: u64,
    pub patience: Patience,
    pub looped: bool,
    /// The transport domain that sent a looped frame.
    pub sender: u32,
}

impl<M: Memory> Queues<'_, M> {
    #[inline(always)]
    pub fn deliver(
        &mut self,
        port: &mut PortState,
        frame: &[u8],
        parsed: &Parsed,
        tir: &Tir,
        (tag, metadata): (u32, u32),
        patience: Patience,
    ) -> Result<(), Setback> {
        if self.looped && !tir.loopback[usize::from(frame[0] & 1)] && !tir.is_outside(self.sender) {
            return Err(Loss::NoRule.into());
        }
        let (hash, hash_type) = tir.hash(frame, parsed);
        let rq = &mut self.rqs[tir.rqt.rq(hash)];
        let cq = &mut self.cqs[rq.context.cq];
        if patience == Patience::Everything
            && !cq.backlog_below(WINDOW)
            && self.recoveries.is_worth_waiting_for(rq, cq)
        {
            return Err(Setback::Wait);
        }

        let strips = rq.context.strip_vlan
            && parsed.outer.vlans > 0
            && frame[MACS_LEN..].starts_with(&CUSTOMER_TAG.to_be_bytes());
        let removed = if strips { VLAN_LEN } else { 0 };
        let length = frame.len() - removed + if rq.context.keep_fcs { FCS_LEN } else { 0 };
        match (rq.prepare(length, cq, self.journal), patience) {
            (Ok(()), _) => {}
            (Err(Loss::OutOfBuffer), Patience::Buffers) => return Err(Setback::Wait),
            (Err(_), Patience::Everything) if self.recoveries.is_worth_waiting_for(rq, cq) => {
                return Err(Setback::Wait);
            }
            (Err(cause), _) => return Err(rq.lose(cause).into()),
        }
        if let Some(fault) = port.faults.for_frame() {
            port.counters.faults += 1;
            return Err(strike(fault, length, rq, cq).into());
        }

        let mut completion = RxCqe {
            hash,
            timestamp: self.timestamp,
            ..RxCqe::default()
        };
        let common = &mut completion.common;
        common.kind = tir.describe(frame, parsed);
        (common.kind.tag, common.kind.hash_type) = (tag, hash_type);
        common.metadata = metadata;
        if strips {
            common.kind.headers |= PacketInfo::VLAN_STRIPPED;
            common.vlan = parsed.outer.vlan_tci(frame).unwrap_or_default();
        }
        if strips || rq.context.keep_fcs {
            let bytes = as_stored(frame, removed, rq.context.keep_fcs, self.scratch);
            rq.receive(bytes, &mut completion, self.mkeys, cq, self.journal)?;
        } else {
            rq.receive(frame, &mut completion, self.mkeys, cq, self.journal)?;
        }
        let summed = frame.get(parsed.outer.l3_at.into()..).unwrap_or_default();
        cq.push_received(completion, summed)
            .or(Err(Loss::RxCqOverrun))?;
        port.counters.delivered += 1;
        port.counters.compressed += u64::from(cq.is_compressing());
        Ok(())
    }
}

#[cold]
fn strike<M: Memory>(fault: Fault, length: usize, rq: &mut Rq<M>, cq: &mut Cq<M>) -> Loss {
    let (syndrome, cause) = match fault {
        Fault::RxLength => (Syndrome::Length, Loss::LongerThanBuffer),
        Fault::RxFatal => (Syndrome::Protection, Loss::RxFatalError),
        _ => {
            cq.fail();
            return Loss::RxCqOverrun;
        }
    };
    rq.fail(length, syndrome, cq);
    cause
}

/// The bytes that go into the buffer. A kept FCS is that of the frame as it was on the wire.
fn as_stored<'a>(frame: &[u8], removed: usize, fcs: bool, bytes: &'a mut Vec<u8>) -> &'a [u8] {
    bytes.clear();
    bytes.extend_from_slice(&frame[..MACS_LEN]);
    bytes.extend_from_slice(&frame[MACS_LEN + removed..]);
    if fcs {
        bytes.extend(frame::fcs(frame));
    }
    bytes
}
