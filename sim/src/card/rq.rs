//! Receive queues: taking descriptors and scattering frames into their buffers.

use super::cq::Cq;
use super::cqe::{Common, Received, Syndrome};
use super::dma::Memory;
use super::journal::Journal;
use super::keys::{Keys, Pointer, Violation};
use super::random::Random;
use crate::Loss;

const END_OF_LIST_KEY: u32 = 0x100;
const FILLER: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueState {
    Reset,
    Ready,
    Error,
}

impl QueueState {
    /// The only way out of an error is through reset.
    pub fn may_become(self, next: Self) -> bool {
        !matches!(
            (self, next),
            (Self::Error, Self::Ready) | (Self::Reset, Self::Error)
        )
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Striding {
    pub log_bytes: u32,
    pub strides: u32,
    /// Two bytes before each frame, to align its IP header, or none.
    pub shift: usize,
}

/// How a program asked for its queue.
pub(crate) struct RqShape {
    pub number: u32,
    pub domain: u32,
    pub user_index: u32,
    pub cq: usize,
    pub ring: Memory,
    pub record: Memory,
    pub depth: u32,
    pub log_wqe_bytes: u32,
    pub striding: Option<Striding>,
    pub strip_vlan: bool,
    pub keep_fcs: bool,
    pub pad_end: bool,
}

pub(crate) struct Rq {
    pub shape: RqShape,
    pub state: QueueState,
    consumed: u16,
    /// The producer index when its record was last read.
    posted: u16,
    /// The next free stride of the current descriptor.
    stride: u32,
    random: Random,
}

enum Refusal {
    TooLong,
    Violation(Violation),
}

impl Rq {
    pub fn new(shape: RqShape, seed: u64) -> Self {
        let random = Random::new(seed);
        Self {
            shape,
            state: QueueState::Reset,
            consumed: 0,
            posted: 0,
            stride: 0,
            random,
        }
    }

    pub fn enter(&mut self, state: QueueState) {
        self.state = state;
        if state == QueueState::Reset {
            (self.consumed, self.posted, self.stride) = (0, 0, 0);
        }
    }

    #[inline]
    fn has_descriptor(&mut self, journal: &mut Journal) -> bool {
        self.posted != self.consumed || self.read_record(journal)
    }

    fn read_record(&mut self, journal: &mut Journal) -> bool {
        let posted = self.shape.record.load_be32(0) as u16;
        let RqShape { number, depth, .. } = self.shape;
        if u32::from(posted.wrapping_sub(self.consumed)) <= depth {
            self.posted = posted;
        } else if self.state == QueueState::Ready {
            journal.breach(format!(
                "receive queue {number:#x} holds {depth} descriptors and the card is at {}, but \
                 the doorbell record says {posted}",
                self.consumed
            ));
            self.state = QueueState::Error;
        }
        self.posted != self.consumed
    }

    /// Finds room for `length` bytes, closing a striding descriptor whose tail is too short.
    #[inline(always)]
    pub fn prepare(
        &mut self,
        length: usize,
        cq: &mut Cq,
        journal: &mut Journal,
    ) -> Result<(), Loss> {
        if self.state != QueueState::Ready {
            return Err(Loss::RxQueueNotReady);
        }
        if cq.broken {
            return Err(Loss::RxCqOverrun);
        }
        if let Some(striding) = self.shape.striding
            && self.stride > 0
            && self.stride + strides_for(striding, length) > striding.strides
        {
            self.close_descriptor(striding, cq)?;
        }
        if self.has_descriptor(journal) {
            Ok(())
        } else {
            Err(Loss::OutOfBuffer)
        }
    }

    #[inline(never)]
    fn close_descriptor(&mut self, striding: Striding, cq: &mut Cq) -> Result<(), Loss> {
        let mut filler = Received::default();
        self.advance(&mut filler, striding.strides - self.stride);
        filler.byte_count |= FILLER;
        // DPDK's vector Rx knows a filler by its length of 0, so that is what cards must give.
        if cq.habits.garbage {
            filler.byte_count |= self.random.between(0, 0xffff);
        }
        // A filler can join the run before it, and then shares its title.
        filler.common = cq.joinable(filler.common);
        cq.push_received(filler, &[]).or(Err(Loss::RxCqOverrun))
    }

    /// Names the current descriptor or strides in `completion`, and moves past them.
    #[inline(always)]
    fn advance(&mut self, completion: &mut Received, strides: u32) {
        completion.common.queue = self.shape.number;
        completion.common.user_index = self.shape.user_index;
        completion.counter = self.consumed;
        if let Some(striding) = self.shape.striding {
            completion.common.wqe_id = self.consumed;
            completion.counter = self.stride as u16;
            completion.byte_count |= (strides & 0x7fff) << 16;
            self.stride += strides;
            if self.stride < striding.strides {
                return;
            }
            self.stride = 0;
        }
        self.consumed = self.consumed.wrapping_add(1);
    }

    #[inline(always)]
    fn strides(&self, length: usize) -> u32 {
        let needed = |striding| strides_for(striding, length).min(striding.strides - self.stride);
        self.shape.striding.map_or(0, needed)
    }

    /// Writes a frame, after `prepare`, and says where in its completion.
    #[inline(always)]
    pub fn receive(
        &mut self,
        frame: &[u8],
        completion: &mut Received,
        keys: &Keys,
        cq: &mut Cq,
        journal: &mut Journal,
    ) -> Result<(), Loss> {
        let written = match self.shape.striding {
            None if self.shape.log_wqe_bytes == 4 => self.scatter(frame, 1, keys),
            None => self.scatter(frame, 1 << (self.shape.log_wqe_bytes - 4), keys),
            Some(striding) => self.fill_strides(frame, striding, keys),
        };
        written.map_err(|refusal| self.refuse(refusal, frame.len(), cq, journal))?;
        completion.byte_count = frame.len() as u32;
        self.advance(completion, self.strides(frame.len()));
        Ok(())
    }

    #[cold]
    fn refuse(
        &mut self,
        refusal: Refusal,
        length: usize,
        cq: &mut Cq,
        journal: &mut Journal,
    ) -> Loss {
        let Refusal::Violation(violation) = refusal else {
            self.fail(length, Syndrome::Length, cq);
            return Loss::LongerThanBuffer;
        };
        let (number, index) = (self.shape.number, self.consumed);
        journal.breach(format!(
            "receive queue {number:#x}, descriptor {index}: {violation}"
        ));
        self.fail(length, Syndrome::Protection, cq);
        Loss::RxFatalError
    }

    /// Spends the current descriptor on an error. Only a wrong length leaves the queue ready.
    #[cold]
    pub fn fail(&mut self, length: usize, syndrome: Syndrome, cq: &mut Cq) {
        let common = Common {
            error: Some(syndrome),
            ..Common::default()
        };
        let mut completion = Received {
            common,
            ..Received::default()
        };
        self.advance(&mut completion, self.strides(length));
        // An overrun is reported by the completion queue itself.
        let _ = cq.push_received(completion, &[]);
        if syndrome != Syndrome::Length {
            self.state = QueueState::Error;
        }
    }

    /// Completes whatever is posted to a queue in error, and says how many that was.
    pub fn flush(&mut self, cq: &mut Cq, journal: &mut Journal) -> usize {
        let mut flushed = 0;
        while !cq.broken && self.has_descriptor(journal) {
            self.fail(u32::MAX as usize >> 1, Syndrome::Flushed, cq);
            flushed += 1;
        }
        flushed
    }

    #[inline(always)]
    fn pointer(&self, segment: usize) -> Pointer {
        let slot = (u32::from(self.consumed) & (self.shape.depth - 1)) as usize;
        let mut pointer = Pointer::parse(
            self.shape
                .ring
                .read((slot << self.shape.log_wqe_bytes) + segment * 16),
        );
        // The top bit asks for start padding, and a length of zero means 2 GiB.
        pointer.length = (pointer.length.wrapping_sub(1) & 0x7fff_ffff) + 1;
        pointer
    }

    #[inline(always)]
    fn scatter(&mut self, frame: &[u8], segments: usize, keys: &Keys) -> Result<(), Refusal> {
        let mut rest = frame;
        for segment in 0..segments {
            let pointer = self.pointer(segment);
            if pointer.key == END_OF_LIST_KEY {
                break;
            }
            let buffer = keys
                .resolve(self.shape.domain, pointer, true)
                .map_err(Refusal::Violation)?;
            if rest.len() <= buffer.len() {
                self.finish_frame(buffer, rest);
                return Ok(());
            }
            let (part, after) = rest.split_at(buffer.len());
            buffer.write(0, part);
            rest = after;
        }
        Err(Refusal::TooLong)
    }

    fn fill_strides(
        &mut self,
        frame: &[u8],
        striding: Striding,
        keys: &Keys,
    ) -> Result<(), Refusal> {
        let whole = keys.resolve(self.shape.domain, self.pointer(1), true);
        let start = ((self.stride as usize) << striding.log_bytes) + striding.shift;
        let room = ((self.strides(frame.len()) as usize) << striding.log_bytes) - striding.shift;
        let buffer = whole.map_err(Refusal::Violation)?.part(start, room);
        let buffer = buffer
            .filter(|_| frame.len() <= room)
            .ok_or(Refusal::TooLong)?;
        self.finish_frame(buffer, frame);
        Ok(())
    }

    #[inline(always)]
    fn finish_frame(&mut self, buffer: Memory, bytes: &[u8]) {
        buffer.write(0, bytes);
        if self.shape.pad_end {
            self.pad(buffer, bytes);
        }
    }

    #[inline(never)]
    fn pad(&mut self, buffer: Memory, bytes: &[u8]) {
        let to_line_end = (buffer.address() + bytes.len()).wrapping_neg() % 64;
        let padding = to_line_end.min(buffer.len() - bytes.len());
        buffer.write(bytes.len(), &self.random.line()[..padding]);
    }
}

fn strides_for(striding: Striding, length: usize) -> u32 {
    (length + striding.shift).div_ceil(1 << striding.log_bytes) as u32
}
