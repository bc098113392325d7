//! Reads a receive queue's CQEs one at a time, whether plain or compressed.
//!
//! A run of N packets takes N slots, and each slot is invalidated and passed as its packet is. So
//! the CQ's index always counts packets, and no state but the title and one mini array is kept.

use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::driver::RxCounters;
use pollux_mempool::driver::status::HASH;

use super::status::{self, StatusRule};
use crate::datapath::buffers::{Extras, RxMeta};
use crate::datapath::cq::{self, Cq};
use crate::datapath::recovery::CorruptCq;
use crate::memory::{Window, Word};
use crate::prm::{CqError, Cqe, MINI_CQES, MiniFormat, cqe_opcode};

/// What a queue's CQEs say, and what it passes on.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Reading {
    pub(crate) rule: StatusRule,
    /// The bytes at a frame's end that do not count in its length.
    pub(crate) trim: u32,
    pub(crate) format: MiniFormat,
    pub(crate) timestamps: bool,
}

impl Reading {
    /// The stride index in a mini CQE whose first word is this.
    #[inline(always)]
    pub(super) fn mini_stride(&self, word: &Word) -> Option<u16> {
        (self.format == MiniFormat::StrideIndex).then(|| u32::from_be(word.get()) as u16)
    }
}

/// One packet's completion.
pub(super) struct Completion {
    /// The length is the CQE's byte count.
    pub(super) frame: RxMeta<u32>,
    pub(super) extras: Option<Extras>,
    /// The frame's first stride, where the card tells.
    pub(super) stride: Option<u16>,
    pub(super) error: Option<CqError>,
}

/// The compressed run being read.
#[repr(C)]
pub(super) struct Run {
    /// Zero outside a run.
    pub(super) left: usize,
    pub(super) position: usize,
    pub(super) status: u32,
    pub(super) error: Option<CqError>,
    pub(super) extras: Option<Extras>,
    /// The current mini array, whose slot may have been released already, and room to load past it.
    minis: [Word; 4 * MINI_CQES],
}

impl Run {
    #[inline(always)]
    pub(super) fn hold(&mut self, array: Window) {
        let words: [u32; 2 * MINI_CQES] = array.read(0);
        *self.minis.first_chunk_mut().expect("it is longer") = words.map(Word::new);
    }

    /// The held array, from one mini CQE on.
    #[inline(always)]
    pub(super) fn minis(&self, entry: usize) -> &[Word; 16] {
        let rest = &self.minis[2 * (entry % MINI_CQES)..];
        rest.first_chunk().expect("there is room past the array")
    }
}

#[repr(C)]
pub(super) struct Reader {
    pub(super) cq: Cq,
    pub(super) reading: Reading,
    pub(super) run: Run,
}

impl Reader {
    pub(super) fn new(cq: Cq, reading: Reading) -> Self {
        let run = Run {
            left: 0,
            position: 0,
            status: 0,
            extras: None,
            error: None,
            minis: Default::default(),
        };
        Self { cq, run, reading }
    }

    #[inline(always)]
    pub(super) fn has_more(&self) -> bool {
        self.run.left != 0 || self.cq.poll(0).is_some()
    }

    /// Tells watchers the CQ's index, and what is left there of a compressed run.
    #[inline(always)]
    pub(super) fn show_position(&self, counters: &RxCounters) {
        let position = (self.run.left as u64) << 32 | u64::from(self.cq.index);
        counters.position.store(position, Relaxed);
    }

    /// Starts on the run whose title is next. It may have `most` packets.
    #[inline(always)]
    pub(super) fn open_run(&mut self, most: u32) -> Result<(), CorruptCq> {
        let title = self.cq.read(0);
        let count = title.byte_count.get();
        if count < 2 || count > most.min(self.cq.ring.entries) {
            return Err(CorruptCq::RunLength);
        }
        let no_hash = u32::from(self.reading.format != MiniFormat::Hash) * HASH;
        let run = &mut self.run;
        run.error = error(&title)?;
        run.status = self.reading.rule.status(&title) & !no_hash;
        run.extras = status::extras(&title, self.reading.timestamps);
        (run.left, run.position) = (count as usize, 0);
        Ok(())
    }

    /// The next completion, without passing it. The card can have completed `most` packets.
    #[inline(always)]
    pub(super) fn peek(&mut self, most: u32) -> Result<Option<Completion>, CorruptCq> {
        if self.run.left == 0 {
            match self.cq.poll(0) {
                None => return Ok(None),
                Some(tail) if tail.is_title() => self.open_run(most)?,
                Some(_) => return self.peek_plain().map(Some),
            }
        }
        Ok(Some(self.peek_in_run()))
    }

    #[inline(always)]
    fn peek_plain(&self) -> Result<Completion, CorruptCq> {
        let cqe = self.cq.read(0);
        Ok(Completion {
            frame: RxMeta {
                len: cqe.byte_count.get(),
                status: self.reading.rule.status(&cqe),
                hash: cqe.hash.get(),
            },
            extras: status::extras(&cqe, self.reading.timestamps),
            stride: Some(cqe.wqe_counter.get()),
            error: error(&cqe)?,
        })
    }

    #[inline(always)]
    fn peek_in_run(&mut self) -> Completion {
        if self.run.position.is_multiple_of(MINI_CQES) {
            self.run.hold(mini_array(&self.cq, self.run.position, 0));
        }
        let [hash, len, ..] = self.run.minis(self.run.position);
        Completion {
            frame: RxMeta {
                len: u32::from_be(len.get()),
                status: self.run.status,
                hash: u32::from_be(hash.get()),
            },
            extras: self.run.extras,
            stride: self.reading.mini_stride(hash),
            error: self.run.error,
        }
    }

    /// Passes the completion that `peek` gave.
    #[inline(always)]
    pub(super) fn pass(&mut self) {
        if self.run.left != 0 {
            cq::invalidate(self.cq.slot(0), 0);
            self.run.left -= 1;
            self.run.position += 1;
        }
        self.cq.advance(1);
    }

    /// Empties the CQ of a queue that has been reset, showing `each` its completions.
    pub(super) fn drain(&mut self, mut each: impl FnMut(&Completion)) -> Result<(), CorruptCq> {
        for _ in 0..=self.cq.ring.entries {
            let Some(completion) = self.peek(u32::MAX)? else {
                self.cq.publish();
                return Ok(());
            };
            each(&completion);
            self.pass();
        }
        Err(CorruptCq::Endless)
    }
}

/// The mini array that starts at this position of a run, whose packet is `ahead` places on. The
/// first follows the title, and each later one is in its first packet's slot.
#[inline(always)]
pub(super) fn mini_array(cq: &Cq, position: usize, ahead: usize) -> Window {
    cq.slot(ahead + usize::from(position == 0))
}

#[inline(always)]
fn error(cqe: &Cqe) -> Result<Option<CqError>, CorruptCq> {
    match cqe.opcode() {
        cqe_opcode::RECEIVED => Ok(None),
        cqe_opcode::RECEIVE_ERROR => Ok(Some(cqe.error())),
        _ => Err(CorruptCq::Opcode),
    }
}
