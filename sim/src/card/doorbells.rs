//! The pages of doorbell registers. They are shared memory, so the card polls them.

use super::Card;

const ARM_REGISTER: usize = 0x20;
/// Two send registers, each with two halves that libmlx5 takes in turn.
const SEND_REGISTERS: [usize; 4] = [0x800, 0x900, 0xa00, 0xb00];
pub(crate) const SEND_REGISTER_BYTES: u32 = 512;

impl Card {
    /// Notes every register write since the last call. Nothing is sent yet.
    pub fn hear_doorbells(&mut self) {
        for uar in 0..self.uars.end() {
            let Some(&page) = self.uars.get(uar) else {
                continue;
            };
            for (half, offset) in SEND_REGISTERS.into_iter().enumerate() {
                if let Some(value) = page.take_be64(offset) {
                    self.hear_send(uar, half / 2, value);
                }
            }
            if let Some(value) = page.take_be64(ARM_REGISTER) {
                for cq in self.cqs.values_mut().filter(|cq| cq.shape.uar == uar) {
                    cq.hear_arm(value, &mut self.journal);
                }
            }
        }
    }

    fn hear_send(&mut self, uar: usize, register: usize, value: u64) {
        let number = (value >> 8) as u32 & 0xff_ffff;
        let on_page = |sq: &super::sq::Sq| sq.shape.uar == uar;
        if !self
            .sqs
            .values()
            .any(|sq| on_page(sq) && sq.shape.number == number)
        {
            return self.journal.breach(format!(
                "a doorbell register got {value:#018x}, but no send queue {number:#x} uses its page"
            ));
        }
        for sq in self.sqs.values_mut().filter(|sq| on_page(sq)) {
            sq.hear(register, value, &mut self.journal);
        }
    }
}
