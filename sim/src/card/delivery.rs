//! Delivering a steered frame: choosing its queue, writing it, and completing it.

use super::PortState;
use super::cable::Patience;
use super::cq::Cq;
use super::cqe::{Common, Kind, Received, Syndrome};
use super::journal::Journal;
use super::keys::Keys;
use super::receiver::Receiver;
use super::recoveries::Recoveries;
use super::rq::Rq;
use super::slab::Slab;
use super::steering::{Action, Tally};
use crate::frame::{self, FCS_LEN, Parsed, VLAN_LEN};
use crate::{Fault, Loss};

/// How far a source that loses nothing runs ahead of the driver. Any further, and a forwarder
/// could find its send queue full.
const WINDOW: u32 = 96;
const TAG_AT: usize = 12;
const CUSTOMER_TAG: [u8; 2] = [0x81, 0x00];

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
pub(super) struct Queues<'a> {
    pub receivers: &'a Slab<Receiver>,
    pub rqs: &'a mut Slab<Rq>,
    pub cqs: &'a mut Slab<Cq>,
    pub tallies: &'a mut Slab<Tally>,
    pub keys: &'a Keys,
    pub journal: &'a mut Journal,
    pub scratch: &'a mut Vec<u8>,
    pub recoveries: &'a Recoveries,
    pub timestamp: u64,
    pub patience: Patience,
    pub looped: bool,
}

impl Queues<'_> {
    pub fn act(
        &mut self,
        port: &mut PortState,
        frame: &[u8],
        parsed: &Parsed,
        action: &Action,
        patience: Patience,
    ) -> Result<(), Setback> {
        let receiver = action
            .receiver
            .map(|receiver| &self.receivers[receiver])
            .ok_or(Loss::DropRule.into());
        let outcome = receiver
            .and_then(|receiver| self.deliver(port, frame, parsed, receiver, action.tag, patience));
        if let Some(counter) = action.counter
            && !matches!(outcome, Err(Setback::Wait))
        {
            self.tallies[counter].packets += 1;
            self.tallies[counter].bytes += (frame.len() + FCS_LEN) as u64;
        }
        outcome
    }

    #[inline(always)]
    pub fn deliver(
        &mut self,
        port: &mut PortState,
        frame: &[u8],
        parsed: &Parsed,
        receiver: &Receiver,
        tag: u32,
        patience: Patience,
    ) -> Result<(), Setback> {
        if self.looped && !receiver.loopback[usize::from(frame[0] & 1)] {
            return Err(Loss::NoRule.into());
        }
        let (hash, hash_type) = receiver.hash(frame, parsed);
        let rq = &mut self.rqs[receiver.queue(hash)];
        let cq = &mut self.cqs[rq.shape.cq];
        if patience == Patience::Everything
            && !cq.backlog_below(WINDOW)
            && self.recoveries.is_worth_waiting_for(rq, cq)
        {
            return Err(Setback::Wait);
        }

        let strips = rq.shape.strip_vlan
            && parsed.outer.vlans > 0
            && frame[TAG_AT..].starts_with(&CUSTOMER_TAG);
        let removed = if strips { VLAN_LEN } else { 0 };
        let length = frame.len() - removed + if rq.shape.keep_fcs { FCS_LEN } else { 0 };
        match (rq.prepare(length, cq, self.journal), patience) {
            (Ok(()), _) => {}
            (Err(Loss::OutOfBuffer), Patience::Buffers) => return Err(Setback::Wait),
            (Err(_), Patience::Everything) if self.recoveries.is_worth_waiting_for(rq, cq) => {
                return Err(Setback::Wait);
            }
            (Err(cause), _) => return Err(cause.into()),
        }
        if let Some(fault) = port.faults.for_frame() {
            port.counters.faults += 1;
            return Err(strike(fault, length, rq, cq).into());
        }

        let kind = Kind {
            tag,
            hash_type,
            ..receiver.describe(frame, parsed)
        };
        let mut common = Common {
            kind,
            ..Common::default()
        };
        if strips {
            common.kind.headers |= Kind::VLAN_STRIPPED;
            common.vlan = parsed.outer.vlan_tci(frame).unwrap_or_default();
        }
        let mut completion = Received {
            common,
            hash,
            timestamp: self.timestamp,
            ..Received::default()
        };
        if strips || rq.shape.keep_fcs {
            let bytes = as_stored(frame, removed, rq.shape.keep_fcs, self.scratch);
            rq.receive(bytes, &mut completion, self.keys, cq, self.journal)?;
        } else {
            rq.receive(frame, &mut completion, self.keys, cq, self.journal)?;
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
fn strike(fault: Fault, length: usize, rq: &mut Rq, cq: &mut Cq) -> Loss {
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
fn as_stored<'a>(
    frame: &[u8],
    removed: usize,
    keep_fcs: bool,
    scratch: &'a mut Vec<u8>,
) -> &'a [u8] {
    scratch.clear();
    scratch.extend_from_slice(&frame[..TAG_AT]);
    scratch.extend_from_slice(&frame[TAG_AT + removed..]);
    if keep_fcs {
        scratch.extend(frame::fcs(frame));
    }
    scratch
}
