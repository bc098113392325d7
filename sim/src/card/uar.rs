//! UAR pages, which hold the doorbell registers. They are shared memory, so the card polls them.

use std::iter::repeat;
use std::sync::atomic::Ordering::Relaxed;

use super::Card;
use super::blue_flame::{self, BUFFERS, BlueFlame, WqeCopy};
use super::bus::{Interrupts, Memory};

const ARM_REGISTER: usize = 0x20;
pub(crate) const SEND_REGISTER_BYTES: u32 = 512;

#[derive(Default)]
pub(crate) struct Uar<M> {
    pub page: M,
    blue_flame: BlueFlame,
}

impl<M: Memory> Uar<M> {
    pub fn new(page: M) -> Self {
        page.write(0, &vec![0; page.len()]);
        blue_flame::wipe(&page);
        let blue_flame = BlueFlame::default();
        Self { page, blue_flame }
    }

    /// An SQ has gone. The next to get its register cannot know which half is due.
    pub(super) fn forget_copies(&mut self) {
        blue_flame::wipe(&self.page);
        self.blue_flame.in_a_row = Default::default();
    }
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Notes every register write since the last call. Nothing is sent yet.
    pub(super) fn hear_doorbells(&mut self) {
        for uar in 0..self.uars.capacity() {
            let Some(Uar { page, .. }) = self.uars.get(uar) else {
                continue;
            };
            if let Some(value) = page.take_be64(ARM_REGISTER) {
                for (_, cq) in self.cqs.iter_mut().filter(|it| it.1.context.uar == uar) {
                    cq.hear_arm(value, &mut self.journal);
                }
            }
            let is_rung = |&offset: &usize| page.register(offset).load(Relaxed) != 0;
            if BUFFERS.iter().any(is_rung) {
                self.hear_sends(uar);
            }
        }
    }

    fn hear_sends(&mut self, uar: usize) {
        let mut doorbells = [None; BUFFERS.len()];
        for (half, doorbell) in doorbells.iter_mut().enumerate() {
            *doorbell = self.uars[uar].page.take_be64(BUFFERS[half]);
            doorbell.inspect(|&value| self.hear_send(uar, half / 2, value));
        }
        // After the records: the copies of all but the last WQE that each announces are complete.
        let Uar { page, blue_flame } = &mut self.uars[uar];
        if !blue_flame.is_used(page) {
            return;
        }
        for (half, doorbell) in doorbells.into_iter().enumerate() {
            let copy = blue_flame::take(&self.uars[uar].page, BUFFERS[half]);
            let is_whole = copy.is_some_and(|copy| self.judge_copy(uar, doorbell, &copy));
            if doorbell.is_some() && self.uars[uar].blue_flame.repeats(half, is_whole) {
                let words =
                    "BlueFlame copies keep coming to one half of a register; take the two in turn";
                self.journal.breach(words.into());
            }
        }
    }

    fn hear_send(&mut self, uar: usize, register: usize, value: u64) {
        let number = (value >> 8) as u32 & 0xff_ffff;
        let mut contexts = self.sqs.iter().map(|(_, sq)| &sq.context);
        if !contexts.any(|sq| (sq.uar, sq.number) == (uar, number)) {
            return self.journal.breach(format!(
                "a doorbell register got {value:#018x}, but no send queue {number:#x} uses its page"
            ));
        }
        for (_, sq) in self.sqs.iter_mut().filter(|it| it.1.context.uar == uar) {
            sq.hear(register, value, &mut self.journal);
        }
    }

    /// Says whether `copy` is all of the WQE that `doorbell` names, and counts it if so.
    #[inline(never)]
    fn judge_copy(&mut self, uar: usize, doorbell: Option<u64>, copy: &WqeCopy) -> bool {
        let on_page = self.sqs.iter().filter(|it| it.1.context.uar == uar);
        let recent =
            on_page.flat_map(|(index, sq)| sq.recent_wqes().into_iter().zip(repeat(index)));
        let (wqes, owners): (Vec<_>, Vec<usize>) = recent.unzip();
        if let Some((offset, word)) = copy.stray_word(&wqes) {
            self.journal.breach(format!(
                "a BlueFlame copy differs from the ring: it has {word:#018x} at byte {offset}, \
                 and no descriptor that was just posted does"
            ));
        }
        let Some(first) = doorbell.map(u64::to_be_bytes) else {
            return false;
        };
        let Some(found) = wqes
            .iter()
            .position(|it| it.starts_with(&first) && copy.is_all_of(it))
        else {
            return false;
        };
        let sq = &mut self.sqs[owners[found]];
        sq.note_copy(u16::from_be_bytes([first[1], first[2]]));
        self.ports[sq.port].counters.blue_flame += 1;
        true
    }
}
