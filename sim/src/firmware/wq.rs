//! What SQs and RQs have in common: a ring of WQEs, a CQ, and three states.

use super::Status::{BadParameter, BadResourceState};
use super::field::fields;
use super::memory::RingPlace;
use super::objects::KERNEL;
use super::{Command, Host, Kind, Verdict};
use crate::card::caps::MAX_QUEUE_DEPTH;
use crate::card::rq::QueueState::{self, Error, Ready, Reset};

fields! { pub CURRENT_STATE = 0x40:4, pub CHANGES = 0x80:64 }
fields! {
    at 0x100;
    pub(super) CONTEXT = 0x0:1920, pub STATE = 0x8:4, pub HAIRPIN = 0xe:1, TIMESTAMPS = 0x1a:2,
    pub USER_INDEX = 0x28:24, pub CQN = 0x48:24,
}
fields! {
    at 0x280;
    pub TYPE = 0x0:4, SIGNATURE = 0x4:1, pub SLAVE = 0x7:1, pub LIMIT = 0x30:16, pub PAGE_OFFSET = 0x2b:5,
    pub PD = 0x48:24, pub UAR = 0x68:24, pub RECORD = 0x80:64, pub(super) CONSUMED = 0xc0:32,
    pub(super) POSTED = 0xe0:32, pub LOG_WQE_BYTES = 0x10c:4, pub LOG_PAGE_SIZE = 0x113:5,
    pub LOG_DEPTH = 0x11b:5, pub RECORD_UMEM_VALID = 0x120:1, pub UMEM_VALID = 0x121:1,
    pub RECORD_UMEM = 0x140:32, pub UMEM = 0x160:32, pub UMEM_OFFSET = 0x180:64,
}

/// Types of ring.
pub(crate) const CYCLIC: u32 = 1;
pub(crate) const CYCLIC_STRIDING: u32 = 3;

pub(crate) fn code_of(state: QueueState) -> u32 {
    match state {
        Reset => 0,
        Ready => 1,
        Error => 3,
    }
}

pub(crate) fn state_of(code: u32) -> Option<QueueState> {
    [Reset, Ready, Error]
        .into_iter()
        .find(|&it| code_of(it) == code)
}

pub(super) struct Ring<M> {
    pub pd: u32,
    pub cq: usize,
    pub depth: u32,
    pub real_time: bool,
    pub ring: M,
    pub record: M,
}

pub(crate) const RING: RingPlace = RingPlace {
    umem_valid: UMEM_VALID,
    umem: UMEM,
    umem_offset: UMEM_OFFSET,
    log_page_size: LOG_PAGE_SIZE,
    page_offset: PAGE_OFFSET,
    record_umem_valid: RECORD_UMEM_VALID,
    record_umem: RECORD_UMEM,
    record: RECORD,
};

impl<H: Host> Command<'_, H> {
    pub(super) fn ring(&mut self) -> Verdict<Ring<H::Memory>> {
        let ((cq, real_time), (ring, record)) = (self.completions()?, self.ring_memory()?);
        let (pd, depth) = (self.get(PD), 1 << self.get(LOG_DEPTH));
        Ok(Ring {
            pd,
            depth,
            real_time,
            cq,
            ring,
            record,
        })
    }

    /// A new queue's CQ, and whether its timestamps are in real time.
    pub(super) fn completions(&mut self) -> Verdict<(usize, bool)> {
        self.forbid(&[STATE], "a queue must be made in reset")?;
        // Free-running, the card's default, or real time.
        let real_time = match (self.get(TIMESTAMPS), self.caps().real_time) {
            (0, _) | (1, false) => false,
            (1 | 2, true) => true,
            _ => return Err(BadParameter.because("this card has no real-time clock")),
        };
        let cq = self.need(Kind::Cq, self.get(CQN))?;
        let suits = self.card.cqs[cq].context.collapsed == self.is_set(SLAVE);
        BadParameter.unless(
            suits,
            "a cross-channel slave has a collapsed CQ, and no other queue does",
        )?;
        Ok((cq, real_time))
    }

    /// A new ring, and its doorbell record.
    pub(super) fn ring_memory(&mut self) -> Verdict<(H::Memory, H::Memory)> {
        self.forbid(&[SIGNATURE], "this card has no signed queues")?;
        let (depth, wqe_bytes) = (1 << self.get(LOG_DEPTH), 1 << self.get(LOG_WQE_BYTES));
        BadParameter.unless(depth <= MAX_QUEUE_DEPTH, "the ring is too deep")?;
        // Linux gives no PD to the RQ that drops frames.
        let pd = self.get(PD);
        if (self.uid, pd) != (KERNEL, 0) {
            self.need(Kind::Pd, pd)?;
        }
        let pages = self.ring_pages(&RING)?;
        let ring = self.map_aligned(pages, u64::from(depth) * wqe_bytes, 64)?;
        Ok((ring, self.record_at(&RING)?))
    }

    /// The state to which a modify command takes a queue that is in `actual`.
    pub(super) fn next_state(&mut self, actual: QueueState) -> Verdict<QueueState> {
        let states = state_of(self.get(CURRENT_STATE)).zip(state_of(self.get(STATE)));
        let (named, next) = states.ok_or(BadParameter.because("a queue has no such state"))?;
        // The kernel is not told when a queue fails, and stock on verbs recovers through it.
        let is_unaware = (named, actual) == (Ready, Error) && next != Ready;
        let is_current = named == actual || is_unaware;
        BadResourceState.unless(is_current, "the queue is not in the state that it names")?;
        BadParameter.unless(actual.may_become(next), "the queue cannot go to that state")?;
        self.note(format!("from={named:?} state={next:?}").to_lowercase());
        Ok(next)
    }
}
