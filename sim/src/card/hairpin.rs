//! Hairpin queues: an RQ whose frames stay in the card, and leave by an SQ.

use std::mem;

use super::Card;
use super::bus::{Interrupts, Memory};
use super::frames::Frames;
use super::rq::QueueState;
use super::tx::Sender;
use super::wqe::Wqe;
use crate::Loss;

/// An RQ or an SQ.
#[derive(Default)]
pub(crate) struct Hairpin {
    pub state: QueueState,
    /// Its function and its number, and those of the other end.
    pub name: (usize, u32),
    pub peer: (usize, u32),
    /// The frames, and their bytes, that it holds.
    pub room: (usize, usize),
    /// Of an SQ's TIS.
    pub domain: u32,
    /// What an RQ has taken.
    pub frames: Frames,
    pub counter: Option<usize>,
    pub out_of_buffer: u32,
}

impl Hairpin {
    pub fn take(&mut self, frame: &[u8]) -> Result<(), Loss> {
        if self.state != QueueState::Ready {
            return Err(Loss::RxQueueNotReady);
        }
        if self.frames.len() == self.room.0 || self.frames.bytes.len() + frame.len() > self.room.1 {
            return Err(Loss::OutOfBuffer);
        }
        self.frames.push(frame);
        Ok(())
    }
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Sends what the hairpin RQs hold, and says how many frames that was.
    pub(super) fn turn_hairpins(&mut self) -> usize {
        let mut turned = 0;
        for index in 0..self.hairpin_rqs.capacity() {
            let Some(rq) = self.hairpin_rqs.get_mut(index) else {
                continue;
            };
            let (mut frames, (name, peer)) = (mem::take(&mut rq.frames), (rq.name, rq.peer));
            let mut sqs = self.hairpin_sqs.iter().map(|(_, sq)| sq);
            let sq = sqs.find(|sq| (sq.name, sq.peer, sq.state) == (peer, name, QueueState::Ready));
            turned += frames.len();
            match sq.map(|sq| sq.domain) {
                Some(domain) => {
                    let (port, number) = peer;
                    // The card has all of each frame, as if it were inline.
                    let request = Wqe {
                        inline_header: usize::MAX,
                        ..Wqe::default()
                    };
                    self.transmit(
                        Sender {
                            port,
                            domain,
                            number,
                        },
                        &request,
                        &mut frames,
                    );
                }
                None => frames
                    .iter()
                    .for_each(|it| self.ports[name.0].lose(Loss::TxFlushed, it)),
            }
        }
        turned
    }
}
