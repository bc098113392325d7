//! UAR pages, which hold the doorbell registers. They are shared memory, so the card polls them.

use super::Card;
use super::bus::{Interrupts, Memory};

const ARM_REGISTER: usize = 0x20;
/// Two send registers, each with two halves that libmlx5 takes in turn.
const SEND_REGISTERS: [usize; 4] = [0x800, 0x900, 0xa00, 0xb00];
pub(crate) const SEND_REGISTER_BYTES: u32 = 512;

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Notes every register write since the last call. Nothing is sent yet.
    pub(super) fn hear_doorbells(&mut self) {
        let journal = &mut self.journal;
        for (uar, page) in &self.uars {
            for (half, offset) in SEND_REGISTERS.into_iter().enumerate() {
                let Some(value) = page.take_be64(offset) else {
                    continue;
                };
                let number = (value >> 8) as u32 & 0xff_ffff;
                let mut contexts = self.sqs.iter().map(|(_, sq)| &sq.context);
                if !contexts.any(|sq| (sq.uar, sq.number) == (uar, number)) {
                    journal.breach(format!(
                        "a doorbell register got {value:#018x}, but no send queue {number:#x} \
                         uses its page"
                    ));
                    continue;
                }
                for (_, sq) in self.sqs.iter_mut().filter(|it| it.1.context.uar == uar) {
                    sq.hear(half / 2, value, journal);
                }
            }
            if let Some(value) = page.take_be64(ARM_REGISTER) {
                for (_, cq) in self.cqs.iter_mut().filter(|it| it.1.context.uar == uar) {
                    cq.hear_arm(value, journal);
                }
            }
        }
    }
}
