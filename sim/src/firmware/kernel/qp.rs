//! The one kind of QP that the card has: the kernel's, whose UMR WQEs fill and free memory keys.

use std::ops::Range;

use crate::card::cqe::{Syndrome, TxCqe};
use crate::card::rq::QueueState;
use crate::card::sq::{Sq, SqContext};
use crate::firmware::Status::{BadParameter, BadResourceState};
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Card, Command, Host, Kind, Verdict};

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
    STATE = 0x0:4, TRANSPORT = 0x8:8, LOG_SQ_SIZE = 0x51:4, UAR = 0x68:24,
    USER_INDEX = 0x88:24, LOG_PAGE_SIZE = 0xa3:5, SEND_CQN = 0x3e8:24, PAGE_OFFSET = 0x494:6,
    RECORD = 0x500:64, RQ_TYPE = 0x565:3,
}

const REGISTERS_MEMORY: u32 = 0xc;
const NO_RQ: u32 = 3;
/// States.
const RESET: u32 = 0;
const INIT: u32 = 1;
const READY_TO_RECEIVE: u32 = 2;
const READY_TO_SEND: u32 = 3;

impl<H: Host> Command<'_, H> {
    fn create_qp(&mut self) -> Verdict {
        let is_known = (self.get(TRANSPORT), self.get(RQ_TYPE)) == (REGISTERS_MEMORY, NO_RQ);
        BadParameter.unless(is_known, "this card has no RDMA transport")?;
        self.kernel_only()?;
        self.forbid(&[STATE], "a queue must be made in reset")?;
        let wqebbs = 1 << self.get(LOG_SQ_SIZE);
        let pages = self.listed_pages(self.get(LOG_PAGE_SIZE), self.get(PAGE_OFFSET))?;
        let context = SqContext {
            cq: self.need(Kind::Cq, self.get(SEND_CQN))?,
            uar: self.need(Kind::Uar, self.get(UAR))?,
            ring: self.map_aligned(pages, u64::from(wqebbs) * 64, 64)?,
            record: self.record(None, self.get64(RECORD))?,
            number: self.vacant(Kind::Qp)?.1,
            user_index: self.get(USER_INDEX),
            wqebbs,
            ..SqContext::default()
        };
        let id = (Kind::Qp, context.number);
        let index = self.card.umr_queues.insert(Sq::new(context, self.function));
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    fn destroy_qp(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Qp)?;
        self.card.umr_queues.remove(index);
        Ok(())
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
        let index = qp.index;
        self.card.umr_queues[index].enter(state);
        Ok(())
    }

    fn reset_to_init_qp(&mut self) -> Verdict {
        self.move_qp(RESET..INIT, INIT)
    }

    fn init_to_rtr_qp(&mut self) -> Verdict {
        self.move_qp(INIT..READY_TO_RECEIVE, READY_TO_RECEIVE)
    }

    fn rtr_to_rts_qp(&mut self) -> Verdict {
        self.move_qp(READY_TO_RECEIVE..READY_TO_SEND, READY_TO_SEND)
    }

    fn reset_qp(&mut self) -> Verdict {
        self.move_qp(RESET..READY_TO_SEND + 1, RESET)
    }
}

/// Executes what a doorbell announces, if it is for a QP on this UAR, and says whether it is.
pub(crate) fn ring_qp<H: Host>(card: &mut Card<H>, uar: usize, doorbell: u64) -> bool {
    let name = (uar, (doorbell >> 8) as u32 & 0xff_ffff);
    let mut queues = card.umr_queues.iter_mut();
    let Some((index, sq)) = queues.find(|it| (it.1.context.uar, it.1.context.number) == name)
    else {
        return false;
    };
    sq.hear(0, doorbell, &mut card.journal);
    while card.umr_queues[index].pending() > 0 {
        execute(card, index);
    }
    true
}

fn execute<H: Host>(card: &mut Card<H>, index: usize) {
    let sq = &mut card.umr_queues[index];
    let (counter, function, number) = (sq.consumed, sq.port, sq.context.number);
    let (control, fetched) = sq.fetch();
    sq.advance(control);
    let (wqe, has_failed) = (sq.wqe.clone(), sq.state == QueueState::Error);
    let run = || {
        fetched.map_err(|it| it.to_string())?;
        super::umr::execute(card, function, &wqe)
    };
    let error = match (!has_failed).then(run) {
        None => Some(Syndrome::Flushed),
        Some(Ok(())) => None,
        Some(Err(why)) => {
            card.journal.breach(format!(
                "queue pair {number:#x}, descriptor {counter}: {why}"
            ));
            Some(Syndrome::Operation)
        }
    };
    let sq = &mut card.umr_queues[index];
    let done = TxCqe {
        queue: number,
        user_index: sq.context.user_index,
        opcode: control.opcode,
        counter,
        timestamp: card.clock.timers[function].cycles(),
        error,
    };
    let is_wanted = error.is_some() || control.completion >= 2;
    let is_lost = is_wanted && card.cqs[sq.context.cq].push(done.entry()).is_err();
    if is_lost || error.is_some() {
        sq.state = QueueState::Error;
    }
}
