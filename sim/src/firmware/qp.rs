//! The two kinds of QP that the card has: the kernel's, whose UMR WQEs fill and free memory keys, and
//! one that is connected to itself, to write through crypto keys.

use std::ops::Range;

use crate::card::rq::QueueState;
use crate::card::sq::{Sq, SqContext};
use crate::firmware::Status::{BadParameter, BadResourceState};
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::memory::{PAGE_LIST, RingPlace};
use crate::firmware::{Command, Host, Kind, Verdict};

commands! {
    pub(super) fn find;
    CREATE_QP = 0x500, create_qp, PAGE_LIST;
    DESTROY_QP = 0x501, destroy_qp, 16;
    RST2INIT_QP = 0x502, reset_to_init_qp, PAGE_LIST;
    INIT2RTR_QP = 0x503, init_to_rtr_qp, PAGE_LIST;
    RTR2RTS_QP = 0x504, rtr_to_rts_qp, PAGE_LIST;
    TO_RST_QP = 0x50a, reset_qp, 16;
}

fields! {
    at 0xc0;
    STATE = 0x0:4, TRANSPORT = 0x8:8, pub PD = 0x28:24, REMOTE_QPN = 0xa8:24, LOOPBACK = 0xc0:1, PORT = 0x1e8:8,
    REMOTE_WRITE = 0x491:1, pub RECORD_UMEM_VALID = 0x683:1, RECORD_UMEM = 0x720:32,
    pub LOG_SQ_SIZE = 0x51:4, pub UAR = 0x68:24, pub USER_INDEX = 0x88:24, LOG_PAGE_SIZE = 0xa3:5,
    pub SEND_CQN = 0x3e8:24, PAGE_OFFSET = 0x494:6, pub RECORD = 0x500:64, pub RQ_TYPE = 0x565:3,
}

fields! { UMEM_OFFSET = 0x800:64, UMEM = 0x840:32, pub UMEM_VALID = 0x860:1 }

const RELIABLE: u32 = 0;
const REGISTERS_MEMORY: u32 = 0xc;
pub(crate) const NO_RQ: u32 = 3;
/// States.
const RESET: u32 = 0;
const INIT: u32 = 1;
const READY_TO_RECEIVE: u32 = 2;
const READY_TO_SEND: u32 = 3;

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
    fn create_qp(&mut self) -> Verdict {
        let is_for_crypto = self.get(TRANSPORT) == RELIABLE && self.caps().crypto;
        let is_known = is_for_crypto || self.get(TRANSPORT) == REGISTERS_MEMORY;
        BadParameter.unless(
            is_known && self.get(RQ_TYPE) == NO_RQ,
            "this card has no RDMA transport",
        )?;
        match is_for_crypto {
            true => _ = self.need(Kind::Pd, self.get(PD))?,
            false => self.kernel_only()?,
        }
        self.forbid(&[STATE], "a queue must be made in reset")?;
        let wqebbs = 1 << self.get(LOG_SQ_SIZE);
        let pages = self.ring_pages(&RING)?;
        let context = SqContext {
            cq: self.need(Kind::Cq, self.get(SEND_CQN))?,
            uar: self.need(Kind::Uar, self.get(UAR))?,
            ring: self.map_aligned(pages, u64::from(wqebbs) * 64, 64)?,
            record: self.record_at(&RING)?,
            number: self.vacant(Kind::Qp)?.1,
            user_index: self.get(USER_INDEX),
            pd: self.get(PD),
            wqebbs,
            flushes: true,
            is_of_qp: is_for_crypto,
            ..SqContext::default()
        };
        let id = (Kind::Qp, context.number);
        let sq = Sq::new(context, self.function);
        let index = match is_for_crypto {
            true => self.card.sqs.insert(sq),
            false => self.card.umr_queues.insert(sq),
        };
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    fn destroy_qp(&mut self) -> Verdict {
        let qp = self.remove(self.subject(Kind::Qp))?;
        match TRANSPORT.get(&qp.context) {
            RELIABLE => self.card.destroy_sq(qp.index),
            _ => _ = self.card.umr_queues.remove(qp.index),
        }
        Ok(())
    }

    /// Refuses a step of a reliable QP that does not lead to its writing to itself.
    fn check_connection(&mut self, is_sound: bool) -> Verdict {
        let is_reliable = TRANSPORT.get(&self.object(self.subject(Kind::Qp))?.context) == RELIABLE;
        let reason = "here a reliable QP is on port 1, takes writes, and is looped back to itself";
        BadParameter.unless(!is_reliable || is_sound && self.get(PORT) == 1, reason)
    }

    fn move_qp(&mut self, from: Range<u32>, to: u32) -> Verdict {
        let qp = self.object(self.subject(Kind::Qp))?;
        let is_current = from.contains(&STATE.get(&qp.context));
        BadResourceState.unless(is_current, "the queue is not in the state that it names")?;
        STATE.set(&mut qp.context, to);
        let state = if to == READY_TO_SEND {
            QueueState::Ready
        } else {
            QueueState::Reset
        };
        match (TRANSPORT.get(&qp.context), qp.index) {
            (RELIABLE, index) => self.card.sqs[index].enter(state),
            (_, index) => self.card.umr_queues[index].enter(state),
        }
        Ok(())
    }

    fn reset_to_init_qp(&mut self) -> Verdict {
        self.check_connection(self.is_set(REMOTE_WRITE))?;
        self.move_qp(RESET..INIT, INIT)
    }

    fn init_to_rtr_qp(&mut self) -> Verdict {
        let is_own = self.get(REMOTE_QPN) == self.subject(Kind::Qp).1;
        self.check_connection(is_own && self.is_set(LOOPBACK))?;
        self.move_qp(INIT..READY_TO_RECEIVE, READY_TO_RECEIVE)
    }

    fn rtr_to_rts_qp(&mut self) -> Verdict {
        self.move_qp(READY_TO_RECEIVE..READY_TO_SEND, READY_TO_SEND)
    }

    fn reset_qp(&mut self) -> Verdict {
        self.move_qp(RESET..READY_TO_SEND + 1, RESET)
    }
}
