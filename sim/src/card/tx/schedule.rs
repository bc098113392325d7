//! WQEs that hold their SQ until a time or another queue's CQE, and the clock queues that make such CQEs.

use crate::card::Card;
use crate::card::bus::{Interrupts, Memory};
use crate::card::cqe::TxCqe;
use crate::card::rq::QueueState;
use crate::card::wqe::{Order, WqeError};

/// A CQ's index has 24 bits.
const CQ_INDEX: u64 = 0xff_ffff;

/// Whether `value` is at or past `mark`, on a circle of `mask`.
fn has_reached(value: u64, mark: u64, mask: u64) -> bool {
    value.wrapping_sub(mark) & mask <= mask / 2
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Carries out the order of an SQ's WQE. Returns false if the SQ must wait.
    pub(super) fn obey(&mut self, index: usize, order: Order) -> Result<bool, WqeError> {
        let sq = &self.sqs[index];
        let function = self.ports[sq.port].function;
        match order {
            Order::WaitForTime { time, mask } => {
                let now = self.clock.timers[function].stamp(sq.context.real_time);
                Ok(has_reached(now, time, mask))
            }
            Order::WaitForCqe { cq, index } => {
                let mut cqs = self.cqs.iter().map(|(_, it)| it);
                let cq = cqs.find(|it| (it.context.function, it.context.number) == (function, cq));
                let cq = cq.ok_or(WqeError::Rule("it waits for a CQ that does not exist"))?;
                Ok(has_reached(
                    cq.produced().into(),
                    u64::from(index) + 1,
                    CQ_INDEX,
                ))
            }
            Order::Enable { sq: number, index } => {
                let (port, may) = (sq.port, sq.context.enables_others);
                let mut all = self.sqs.iter_mut().map(|(_, it)| it);
                let other = all.find(|it| (it.port, it.context.number) == (port, number));
                let other = other.filter(|it| may && it.clock.is_some());
                let rule = "only a cross-channel master can enable an SQ, and only a slave";
                other.ok_or(WqeError::Rule(rule))?.enable(index as u16);
                Ok(true)
            }
        }
    }

    /// Does the NOPs that are due, and writes the last one's CQE. Says whether there were any.
    pub(super) fn run_clock_queue(&mut self, index: usize) -> bool {
        let sq = &mut self.sqs[index];
        let (timer, enabled) = (
            &self.clock.timers[self.ports[sq.port].function],
            sq.pending(),
        );
        let (hertz, rate) = (u128::from(timer.hertz()), u128::from(sq.rate()));
        let Some(clock) = sq.clock.as_mut().filter(|_| sq.state == QueueState::Ready) else {
            return false;
        };
        let (start, done) = clock.since.get_or_insert((timer.cycles(), 0));
        let passed = u128::from(timer.cycles().saturating_sub(*start));
        let count = ((passed * rate / hertz) as u64)
            .saturating_sub(*done)
            .min(enabled.into());
        if count == 0 {
            return false;
        }
        *done += count;
        let last = *start + (u128::from(*done) * hertz / rate) as u64;
        sq.consumed = sq.consumed.wrapping_add(count as u16);
        let nop = TxCqe {
            queue: sq.context.number,
            user_index: sq.context.user_index,
            opcode: 0,
            counter: sq.consumed.wrapping_sub(1),
            timestamp: timer.stamp_at(last, sq.context.real_time),
            error: None,
        };
        self.cqs[sq.context.cq].collapse(nop.entry(), count as u32);
        true
    }

    /// A clock queue that has run out of enabled WQEs makes none of that time up.
    pub(super) fn note_stalled_clocks(&mut self) {
        for (_, sq) in &mut self.sqs {
            if sq.pending() == 0
                && let Some(clock) = &mut sq.clock
            {
                clock.since = None;
            }
        }
    }
}
