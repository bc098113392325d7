//! SQs: hearing doorbells and fetching WQEs.

use super::bus::Memory;
use super::journal::Journal;
use super::rq::QueueState;
use super::wqe::{CtrlSeg, Opcode, Wqe, WqeError};

/// How much lateness a limited queue may make up for, in nanoseconds.
const CATCH_UP: u64 = 2_000_000;

/// How a driver asked for its SQ.
#[derive(Default)]
pub(crate) struct SqContext<M> {
    pub number: u32,
    pub pd: u32,
    pub user_index: u32,
    pub cq: usize,
    pub uar: usize,
    pub ring: M,
    pub record: M,
    pub wqebbs: u32,
    /// Whether the WQEs of a queue in error get CQEs.
    pub flushes: bool,
    /// The legacy multi-packet send. The enhanced one needs no leave.
    pub allows_mpw: bool,
    pub allows_swp: bool,
    pub real_time: bool,
    /// A cross-channel master. Its ring is written once, so no WQE has its own index.
    pub enables_others: bool,
    /// It belongs to a QP that is connected to itself, and sends no frames.
    pub is_of_qp: bool,
}

/// An SQ of one NOP, which the card repeats at a rate, as far as another SQ has enabled it.
#[derive(Default)]
pub(crate) struct ClockQueue {
    /// The timer when it began to run, and the WQEs since.
    pub since: Option<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct Sq<M> {
    pub context: SqContext<M>,
    pub state: QueueState,
    pub port: usize,
    /// Its TIS's transport domain.
    pub domain: u32,
    /// In kilobits a second, or 0 for none.
    rate_limit: u32,
    /// When the rate limit lets the next WQE go, in the card's nanoseconds.
    pub not_before: u64,
    pub clock: Option<ClockQueue>,
    /// Whether the WQE that a QP executed last was a UMR.
    pub follows_umr: bool,
    pub consumed: u16,
    /// The producer index at the last doorbell.
    announced: u16,
    /// Which of its page's registers the program rings for this queue, once that has been seen.
    register: Option<usize>,
    /// The WQE that was fetched last.
    pub wqe: Vec<u8>,
    /// Whether a BlueFlame copy of that WQE may still be on its way.
    awaits_copy: bool,
    /// The pending WQE whose whole BlueFlame copy has come.
    copied: Option<u16>,
}

impl<M: Memory> Sq<M> {
    pub fn new(context: SqContext<M>, port: usize) -> Self {
        Self {
            context,
            port,
            ..Self::default()
        }
    }

    pub fn enter(&mut self, state: QueueState) {
        self.state = state;
        if state == QueueState::Reset {
            (self.consumed, self.announced, self.copied) = (0, 0, None);
        }
    }

    /// WQEBBs that were announced and are not yet done.
    #[inline]
    pub fn pending(&self) -> u16 {
        self.announced.wrapping_sub(self.consumed)
    }

    pub fn forget_pending(&mut self) {
        self.consumed = self.announced;
    }

    /// Whether it only makes the CQEs that other SQs wait for.
    pub fn keeps_time(&self) -> bool {
        self.clock.is_some() || self.context.enables_others
    }

    pub fn rate(&self) -> u32 {
        self.rate_limit
    }

    /// In place of a doorbell.
    pub fn enable(&mut self, up_to: u16) {
        self.announced = up_to;
    }

    /// A clock queue's rate is in WQEs.
    pub fn limit_rate(&mut self, kilobits: u32) {
        (self.rate_limit, self.not_before) = (kilobits, 0);
    }

    /// Refuses a WQE that the card could execute, but that this queue was not made for.
    #[inline]
    pub fn admit(&self, wqe: Wqe) -> Result<Wqe, WqeError> {
        if wqe.opcode == Opcode::Mpw && !self.context.allows_mpw {
            Err(WqeError::Rule(
                "its queue was not made for multi-packet sends",
            ))
        } else if wqe.parser_offsets != [0; 4] && !self.context.allows_swp {
            Err(WqeError::Rule(
                "its queue was not made for the software parser",
            ))
        } else {
            Ok(wqe)
        }
    }

    /// Holds the next WQE back for the time that `bytes` take at the limited rate.
    #[inline]
    pub fn charge(&mut self, bytes: usize, now: u64) {
        if let Some(time) = (bytes as u64 * 8_000_000).checked_div(self.rate_limit.into()) {
            self.not_before = self.not_before.max(now.saturating_sub(CATCH_UP)) + time;
        }
    }

    fn offset(&self, index: u16) -> usize {
        (u32::from(index) & (self.context.wqebbs - 1)) as usize * 64
    }

    /// A register of this queue's page was written with `value`. A write for this queue may lie
    /// beneath one for another, so all that may share the register look at their records.
    pub fn hear(&mut self, register: usize, value: u64, journal: &mut Journal) {
        let named = (value >> 8) as u32 & 0xff_ffff == self.context.number;
        if self.clock.is_some() {
            return;
        } else if named {
            self.register = Some(register);
        } else if self.state == QueueState::Reset || self.register.is_some_and(|r| r != register) {
            return;
        }
        let mut announced = self.context.record.load_be32(4) as u16;
        if self.context.enables_others {
            // DPDK writes this queue's record in the RQ's word, so a card must go by the register.
            announced = if named {
                ((value >> 40) as u16).wrapping_add(1)
            } else {
                self.announced
            };
        }
        if let Err(words) = self.check_doorbell(announced, named.then_some(value)) {
            journal.breach(format!("send queue {:#x}: {words}", self.context.number));
        } else {
            self.announced = announced;
        }
    }

    fn check_doorbell(&self, announced: u16, value: Option<u64>) -> Result<(), String> {
        let (consumed, blocks) = (self.consumed, self.context.wqebbs);
        let pending = announced.wrapping_sub(consumed);
        if self.state == QueueState::Reset {
            return Err("its doorbell was rung before it was ready to send".into());
        }
        if self.context.enables_others {
            return Ok(());
        }
        if u32::from(pending) > blocks {
            return Err(format!(
                "it holds {blocks} blocks and the card is at {consumed}, but the doorbell record \
                 says {announced}"
            ));
        }
        let Some(value) = value else { return Ok(()) };
        let index = (value >> 40) as u16;
        if index.wrapping_sub(consumed) < pending {
            let in_ring = u64::from_be_bytes(self.context.ring.read(self.offset(index)));
            if in_ring != value {
                return Err(format!(
                    "the doorbell register got {value:#018x}, but descriptor {index} begins with \
                     {in_ring:#018x}"
                ));
            }
        } else if index.wrapping_sub(announced) < 0x4000 {
            return Err(format!(
                "the doorbell register names descriptor {index}, which the doorbell record \
                 ({announced}) does not yet cover"
            ));
        }
        Ok(())
    }

    /// Copies a WQE, which may wrap round the ring's end.
    #[inline]
    fn read(&self, index: u16, ds: u8, wqe: &mut Vec<u8>) {
        let (ring, start, length) = (&self.context.ring, self.offset(index), usize::from(ds) * 16);
        let before_end = length.min(ring.len() - start);
        ring.append(start, before_end, wqe);
        if before_end < length {
            ring.append(0, length - before_end, wqe);
        }
    }

    /// The WQEs of which the BlueFlame buffers may hold some part. A driver writes each copy after its
    /// doorbell record and before the next, so only the last one that was fetched can be late.
    pub fn recent_wqes(&self) -> Vec<Vec<u8>> {
        let mut wqes = Vec::from_iter(self.awaits_copy.then(|| self.wqe.clone()));
        let (mut index, end) = (self.consumed, self.context.record.load_be32(4) as u16);
        while (1..=self.context.wqebbs).contains(&end.wrapping_sub(index).into()) {
            let (control, mut wqe) = (self.control(index), Vec::new());
            if control.wqebbs() > end.wrapping_sub(index) {
                break;
            }
            self.read(index, control.ds.max(1), &mut wqe);
            wqes.push(wqe);
            index = index.wrapping_add(control.wqebbs());
        }
        wqes
    }

    /// The whole BlueFlame copy of this WQE has come.
    pub fn note_copy(&mut self, index: u16) {
        if index.wrapping_sub(self.consumed) < self.pending() {
            self.copied = Some(index);
        }
    }

    fn control(&self, index: u16) -> CtrlSeg {
        CtrlSeg::parse(self.context.ring.read(self.offset(index)))
    }

    /// Copies the next WQE into `self.wqe`.
    pub fn fetch(&mut self) -> (CtrlSeg, Result<(), WqeError>) {
        let control = self.control(self.consumed);
        let checked = if control.index != self.consumed && !self.context.enables_others {
            Err(WqeError::WrongIndex(control.index))
        } else if control.queue != self.context.number {
            Err(WqeError::WrongQueue(control.queue))
        } else if !(1..=63).contains(&control.ds) {
            Err(WqeError::Size(control.ds, 1))
        } else if control.wqebbs() > self.pending() {
            Err(WqeError::Unannounced(control.wqebbs(), self.pending()))
        } else {
            let mut wqe = std::mem::take(&mut self.wqe);
            wqe.clear();
            self.read(self.consumed, control.ds, &mut wqe);
            self.wqe = wqe;
            self.awaits_copy = self.copied.take_if(|it| *it == control.index).is_none();
            Ok(())
        };
        (control, checked)
    }

    /// Whether the next WQE is a WAIT or a SEND_EN.
    #[inline]
    pub fn has_order(&self) -> bool {
        matches!(self.control(self.consumed).opcode, 0x0f | 0x17)
    }

    pub fn advance(&mut self, control: CtrlSeg) {
        let wqebbs = control.wqebbs().min(self.pending());
        self.consumed = self.consumed.wrapping_add(wqebbs);
    }
}
