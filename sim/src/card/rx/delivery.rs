//! Delivering a steered frame: choosing its queue, writing it, and completing it.

use slab::Slab;

use super::recoveries::Recoveries;
use crate::card::PortState;
use crate::card::bus::Memory;
use crate::card::cable::Patience;
use crate::card::cq::Cq;
use crate::card::cqe::{PacketInfo, RxCqe, Syndrome};
use crate::card::hairpin::Hairpin;
use crate::card::journal::Journal;
use crate::card::lro::{Segment, Session};
use crate::card::mkey::Mkeys;
use crate::card::rmp::Rmp;
use crate::card::rq::{DelayDrop, Rq};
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

/// A frame, and what the rules and its TIR have made of it.
#[derive(Clone, Copy)]
struct Steered<'a> {
    frame: &'a [u8],
    parsed: &'a Parsed,
    tir: &'a Tir,
    tag: u32,
    metadata: u32,
    hash: u32,
    hash_type: u8,
    patience: Patience,
}

/// What a frame meets once the rules have chosen for it.
pub(super) struct Queues<'a, M> {
    pub tirs: &'a Slab<Tir>,
    pub rqs: &'a mut Slab<Rq<M>>,
    pub rmps: &'a mut Slab<Rmp<M>>,
    pub cqs: &'a mut Slab<Cq<M>>,
    pub mkeys: &'a Mkeys<M>,
    pub journal: &'a mut Journal,
    pub scratch: &'a mut Vec<u8>,
    pub recoveries: &'a Recoveries,
    pub hairpins: &'a mut Slab<Hairpin>,
    pub delay_drop: &'a mut DelayDrop,
    pub port: usize,
    /// By the free-running timer, and in real time.
    pub timestamps: [u64; 2],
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
        if tir.rqt.is_hairpin {
            return self.turn(port, frame, tir.rqt.rq(hash), patience);
        }
        let steered = Steered {
            frame,
            parsed,
            tir,
            tag,
            metadata,
            hash,
            hash_type,
            patience,
        };
        match self.rqs[tir.rqt.rq(hash)].context.rmp {
            None => self.write(port, steered, None),
            Some(rmp) => self.write_to_shared(port, steered, rmp),
        }
    }

    #[inline(never)]
    fn write_to_shared(
        &mut self,
        port: &mut PortState,
        steered: Steered,
        rmp: usize,
    ) -> Result<(), Setback> {
        let index = steered.tir.rqt.rq(steered.hash);
        self.rmps[rmp].swap(&mut self.rqs[index]);
        let outcome = self.write(port, steered, Some(rmp));
        self.rmps[rmp].swap(&mut self.rqs[index]);
        outcome
    }

    #[inline(always)]
    fn write(
        &mut self,
        port: &mut PortState,
        steered: Steered,
        rmp: Option<usize>,
    ) -> Result<(), Setback> {
        let Steered {
            frame,
            parsed,
            tir,
            tag,
            metadata,
            hash,
            hash_type,
            patience,
        } = steered;
        let index = tir.rqt.rq(hash);
        let rq = &mut self.rqs[index];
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
        let mut completion = RxCqe {
            hash,
            timestamp: self.timestamps[usize::from(rq.context.real_time)],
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
        let mut segment = None;
        if tir.lro.is_some() || rq.session.is_some() {
            segment = tir
                .lro
                .filter(|_| !rq.context.keep_fcs && rmp.is_none())
                .and_then(|lro| {
                    let stored = as_stored(frame, removed, false, self.scratch);
                    Segment::of(
                        lro,
                        stored,
                        removed,
                        (frame, parsed),
                        completion.common.kind,
                    )
                });
            match (rq.session.take(), &segment) {
                (Some(mut session), Some(segment)) if session.takes(segment, &completion) => {
                    session.add(segment);
                    rq.session = Some(session);
                    return Ok(());
                }
                (Some(session), _) => {
                    close_session(&session, rq, cq, port, self.mkeys, self.journal)
                }
                _ => {}
            }
        }
        match (rq.prepare(length, cq, self.journal), patience) {
            (Ok(()), _) => {}
            (Err(Loss::OutOfBuffer), Patience::Buffers) => return Err(Setback::Wait),
            (Err(_), Patience::Everything) if self.recoveries.is_worth_waiting_for(rq, cq) => {
                return Err(Setback::Wait);
            }
            (Err(Loss::OutOfBuffer), _) if rq.context.delay_drop && self.delay_drop.timeout > 0 => {
                self.delay_drop.is_waiting = true;
                return Err(Setback::Wait);
            }
            (Err(cause), _) => return Err(rq.lose(cause).into()),
        }
        if let Some(fault) = port.faults.for_frame() {
            port.counters.faults += 1;
            return Err(strike(fault, length, rq, cq).into());
        }

        if let Some((lro, first)) = tir.lro.zip(segment) {
            let session = Session::open(lro, &first, completion, self.port, rq.room_in_strides());
            rq.session = Some(Box::new(session));
            return Ok(());
        }
        if strips || rq.context.keep_fcs {
            let bytes = as_stored(frame, removed, rq.context.keep_fcs, self.scratch);
            rq.receive(bytes, &mut completion, self.mkeys, cq, self.journal)?;
        } else {
            rq.receive(frame, &mut completion, self.mkeys, cq, self.journal)?;
        }
        let summed = frame.get(parsed.outer.l3_at.into()..).unwrap_or_default();
        let ring = rmp
            .filter(|_| cq.quirks.out_of_order)
            .map(|it| &mut self.rmps[it]);
        if !ring.is_some_and(|it| it.delays((index, rq.context.cq), completion, summed)) {
            cq.push_received(completion, summed)
                .or(Err(Loss::RxCqOverrun))?;
        }
        port.counters.delivered += 1;
        port.counters.compressed += u64::from(cq.is_compressing());
        Ok(())
    }

    #[inline(never)]
    fn turn(
        &mut self,
        port: &mut PortState,
        frame: &[u8],
        index: usize,
        patience: Patience,
    ) -> Result<(), Setback> {
        let rq = &mut self.hairpins[index];
        match rq.take(frame) {
            Ok(()) => port.counters.delivered += 1,
            Err(Loss::OutOfBuffer) if patience != Patience::None => return Err(Setback::Wait),
            Err(cause) => {
                rq.out_of_buffer += u32::from(cause == Loss::OutOfBuffer);
                return Err(cause.into());
            }
        }
        Ok(())
    }
}

/// Writes the segments as one frame, to the WQE that was there for the first.
#[inline(never)]
pub(in crate::card) fn close_session<M: Memory>(
    session: &Session,
    rq: &mut Rq<M>,
    cq: &mut Cq<M>,
    port: &mut PortState,
    mkeys: &Mkeys<M>,
    journal: &mut Journal,
) {
    let (mut completion, merged) = session.completion();
    let outcome = rq.receive(&session.bytes, &mut completion, mkeys, cq, journal);
    let outcome = outcome.and_then(|()| {
        let pushed = match merged {
            Some(merged) => cq.push(merged.add_to(completion.entry())),
            None => cq.push_received(completion, &session.bytes[session.l3_at..]),
        };
        pushed.or(Err(Loss::RxCqOverrun))
    });
    for _ in 0..merged.map_or(1, |it| it.segments) {
        match outcome {
            Ok(()) => port.counters.delivered += 1,
            Err(cause) => port.lose(cause, &session.bytes),
        }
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
