//! Scheduled sends: a WAIT WQE holds the whole SQ until a packet's time.
//!
//! A card compares times on a circle, so one that is long past would seem far ahead. The burst
//! must therefore know the time, and a read of the card's clock would cost it a microsecond. It reads a
//! [`Timeline`](super::Timeline) instead.

use pollux_ethdev::driver::TxCounters;

use super::rules::{MAX_SEGMENTS, Refusal};
use super::state::TxState;
use super::timeline::Waiting;
use crate::datapath::buffers::{Outgoing, TxBuffers};
use crate::prm::{self, CQ_INDEX, MAX_DS, Opcode, QueueSeg, SECOND, WaitSeg};

/// How far from now a WAIT for a time may be. Its circle has at least 8 seconds.
const HORIZON: u64 = 39 * SECOND / 10;
/// The same in CQEs of a clock queue.
const CQE_HORIZON: u64 = CQ_INDEX as u64 / 2 - (1 << 16);

impl TxState {
    /// Has the next WQE wait for a time. There is then room for the packet, which must come next.
    ///
    /// # Safety
    /// The packet is the caller's.
    #[inline(never)]
    pub(super) unsafe fn wait_until<B: TxBuffers>(
        &mut self,
        time: u64,
        packet: Outgoing,
        counters: &TxCounters,
    ) -> Result<(), Refusal> {
        let unscheduled = Refusal::Never("it has a time to leave, and its queue cannot schedule");
        let schedule = self.schedule.as_mut().ok_or(unscheduled)?;
        // SAFETY: no segment is freed meanwhile, and `Schedule::new` was promised the timeline.
        let (segments, (moment, now)) = unsafe {
            (
                packet.segments::<B>().take(MAX_SEGMENTS).count(),
                schedule.timeline.as_ref().read(),
            )
        };
        self.empw.close(&mut self.sq, &self.in_flight);
        if self.sq.free() <= prm::wqebbs(MAX_DS) as usize || self.in_flight.room() < segments {
            return Err(Refusal::Full);
        }
        let time = time.wrapping_sub(schedule.skew as u64);
        let is_late = (time.wrapping_sub(now) as i64) < 0;
        let mut wqe = self.sq.begin();
        wqe.ds = 1;
        let opcode = match schedule.waiting {
            Waiting::ForTime { real_time } => (time.abs_diff(now) < HORIZON).then(|| {
                WaitSeg::until(time, real_time)
                    .into_iter()
                    .for_each(|it| wqe.push(it));
                Opcode::WaitForTime
            }),
            Waiting::ForCqe { cqn, rate } => {
                let ahead = time.wrapping_sub(moment.time).checked_mul(rate.into());
                ahead
                    .map(|it| it.div_ceil(SECOND))
                    .filter(|&it| it < CQE_HORIZON)
                    .map(|ahead| {
                        wqe.push(QueueSeg::new(
                            cqn,
                            moment.index.wrapping_add(ahead as u32) & CQ_INDEX,
                        ));
                        Opcode::WaitForCqe
                    })
            }
        };
        counters.late.add(is_late.into());
        counters.too_far.add((!is_late && opcode.is_none()).into());
        if let Some(opcode) = opcode {
            counters
                .out_of_order
                .add((time < std::mem::replace(&mut schedule.last, time)).into());
            self.sq.commit_silently(wqe, opcode, self.in_flight.end());
        }
        Ok(())
    }
}
