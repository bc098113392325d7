//! The rings that give a ConnectX-6 Dx something to wait for.
//!
//! The clock SQ repeats one NOP at a fixed rate, and each CQE overwrites the last. It has no doorbell.
//! The rearm SQ enables it a stretch at a time, and waits for the middle of each before the next.

use std::mem::offset_of;

use super::timeline::Moment;
use crate::datapath::cq::Cq;
use crate::memory::{Rings, barrier};
use crate::prm::{
    CQ_INDEX, CqLayout, Cqe, CqeTail, CtrlSeg, DS_SIZE, Opcode, QueueSeg, WQEBB_SIZE, cqe_opcode,
    nanoseconds,
};

/// The NOPs that one SEND_EN enables: a quarter of what a WQE's index can count.
const STRETCH: u32 = 1 << 14;
/// With a SEND_EN and a WAIT for each stretch of a CQ's whole count, the ring is written only once.
pub(crate) const REARM_WQES: u32 = 2 * (CQ_INDEX + 1) / STRETCH;

pub(crate) struct ClockQueue {
    clock: Cq,
    rearm: Rings,
    /// A CQE for each stretch that has been enabled.
    stretches: Cq,
    real_time: bool,
}

/// One of the two SQs is in error.
pub(crate) struct ClockStopped;

impl ClockQueue {
    /// Writes the WQEs, before either SQ is ready.
    pub(crate) fn new(clock: Rings, cqn: u32, rearm: Rings, real_time: bool) -> Self {
        clock.wq.at(0).write(
            0,
            CtrlSeg::new(Opcode::Nop, 0, clock.number, 1, CtrlSeg::CQE_ALWAYS),
        );
        for index in 0..REARM_WQES {
            let start = index / 2 * STRETCH;
            let (opcode, flags, order) = match index % 2 {
                0 => (
                    Opcode::SendEnable,
                    CtrlSeg::CQE_ALWAYS,
                    QueueSeg::new(clock.number, (start + STRETCH) & 0xffff),
                ),
                _ => (
                    Opcode::WaitForCqe,
                    0,
                    QueueSeg::new(cqn, start + STRETCH / 2),
                ),
            };
            let wqe = rearm.wq.at(index as usize * WQEBB_SIZE);
            wqe.write(0, CtrlSeg::new(opcode, 0, rearm.number, 2, flags));
            wqe.write(DS_SIZE, order);
        }
        Self {
            clock: Cq::new(clock.cq),
            rearm,
            stretches: Cq::new(rearm.cq),
            real_time,
        }
    }

    /// Gives the rearm SQ a whole ring of WQEs past those that it has done.
    pub(crate) fn ring_doorbell(&self) {
        let produced =
            REARM_WQES.wrapping_add(self.stretches.index.saturating_sub(1).wrapping_mul(2));
        let last = CtrlSeg::new(
            Opcode::WaitForCqe,
            produced.wrapping_sub(1) as u16,
            self.rearm.number,
            2,
            0,
        );
        self.rearm.wq.record.publish(produced & 0xffff);
        self.rearm.register.write(last.doorbell);
    }

    /// Keeps the clock going, and reads its last CQE, once there is one.
    pub(crate) fn tend(&mut self) -> Result<Option<Moment>, ClockStopped> {
        let (cqe, before) = (self.clock.slot(0), self.stretches.index);
        let (tail, stamp) = loop {
            let tail = cqe.poll(CqeTail::OFFSET);
            barrier::after_owner();
            let stamp = cqe.poll(offset_of!(Cqe, timestamp)).swap_bytes();
            barrier::after_owner();
            let is_whole = cqe.poll(CqeTail::OFFSET) == tail;
            match self.stretches.poll(CqLayout::Basic, 0).map(CqeTail::opcode) {
                Some(cqe_opcode::SENT) => self.stretches.advance(1),
                Some(_) => return Err(ClockStopped),
                None if is_whole => break (CqeTail(tail), stamp),
                None => {}
            }
        };
        if self.stretches.index != before {
            self.stretches.publish();
            self.ring_doorbell();
        }
        // The last stretch began within half its length of this CQE, which has only an index's low half.
        let near = self.stretches.index.wrapping_sub(1).wrapping_mul(STRETCH);
        let index = near.wrapping_add(tail.wqe_counter().wrapping_sub(near as u16) as i16 as u32);
        match tail.opcode() {
            cqe_opcode::INVALID => Ok(None),
            cqe_opcode::SENT => Ok(Some(Moment {
                time: nanoseconds(stamp, self.real_time),
                index,
            })),
            _ => Err(ClockStopped),
        }
    }
}
