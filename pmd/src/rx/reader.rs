//! Reads a receive queue's completions one at a time, whether plain or compressed.
//!
//! A run of N packets takes N slots, and each slot is repaired and passed as its packet is. So the
//! ring's index always counts packets, and no state but the title and one array is kept.

use std::fmt;

use pollux_mempool::driver::status::HASH;
use zerocopy::FromZeros;

use super::status::{self, StatusRule};
use crate::buffers::{Arrival, Extras};
use crate::cq::{Cqe, Cursor, Failure, opcode};
use crate::prm::MiniFormat;

/// The packets in one mini array.
pub(super) const GROUP: usize = 8;

/// What a queue's completions say, and what it passes on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reading {
    pub(super) rule: StatusRule,
    pub(super) format: MiniFormat,
    pub(super) timestamps: bool,
}

/// One packet's completion.
pub(super) struct Completion {
    /// On a striding queue the length has the stride count above it.
    pub(super) frame: Arrival<u32>,
    pub(super) extras: Option<Extras>,
    /// The frame's first stride, where the card tells.
    pub(super) stride: Option<u16>,
    pub(super) failure: Option<Failure>,
}

/// Why a queue cannot go on as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// The card stopped the queue, and the completion ring is sound.
    Stopped(Failure),
    /// The completion ring cannot be believed.
    Nonsense(&'static str),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(failure) => failure.fmt(f),
            Self::Nonsense(what) => f.write_str(what),
        }
    }
}

/// The compressed run being read.
pub(super) struct Run {
    /// Zero outside a run.
    pub(super) left: u32,
    pub(super) position: u32,
    pub(super) status: u32,
    pub(super) extras: Option<Extras>,
    pub(super) failure: Option<Failure>,
    /// The current array, whose slot may have been released already.
    minis: [[[u8; 4]; 2]; GROUP],
}

impl Run {
    /// Makes `array` the current one.
    ///
    /// # Safety
    /// It is a slot of a completion ring.
    #[inline(always)]
    pub(super) unsafe fn hold(&mut self, array: *const u8) {
        // SAFETY: the caller's promise.
        self.minis = unsafe { array.cast::<[[[u8; 4]; 2]; GROUP]>().read() };
    }

    /// One entry of the current array.
    #[inline(always)]
    pub(super) fn frame(&self, entry: usize) -> Arrival<u32> {
        let [hash, len] = self.minis[entry % GROUP];
        Arrival {
            len: u32::from_be_bytes(len),
            status: self.status,
            hash: u32::from_be_bytes(hash),
        }
    }
}

pub(super) struct Reader {
    pub(super) cursor: Cursor,
    pub(super) run: Run,
    pub(super) reading: Reading,
}

impl Reader {
    pub(super) fn new(cursor: Cursor, reading: Reading) -> Self {
        let minis = FromZeros::new_zeroed();
        let run = Run {
            left: 0,
            position: 0,
            status: 0,
            extras: None,
            failure: None,
            minis,
        };
        Self {
            cursor,
            run,
            reading,
        }
    }

    #[inline(always)]
    pub(super) fn has_more(&self) -> bool {
        self.run.left != 0 || self.cursor.poll(0).is_some()
    }

    /// Starts on the run whose title is at the cursor. It may have `most` packets.
    #[inline(always)]
    pub(super) fn open_run(&mut self, most: u32) -> Result<(), Fault> {
        let title = self.cursor.read(0);
        let count = title.byte_count.get();
        if count < 2 || count > most.min(self.cursor.count()) {
            return Err(Fault::Nonsense("a compressed run has an impossible length"));
        }
        let no_hash = if self.reading.format == MiniFormat::Hash {
            0
        } else {
            HASH
        };
        let run = &mut self.run;
        run.failure = failure(&title)?;
        run.status = self.reading.rule.status(&title) & !no_hash;
        run.extras = status::extras(&title, self.reading.timestamps);
        (run.left, run.position) = (count, 0);
        Ok(())
    }

    /// The next completion, without passing it. The card can have completed `most` packets.
    #[inline(always)]
    pub(super) fn peek(&mut self, most: u32) -> Result<Option<Completion>, Fault> {
        if self.run.left == 0 {
            match self.cursor.poll(0) {
                None => return Ok(None),
                Some(tail) if tail.is_title() => self.open_run(most)?,
                Some(_) => return self.peek_plain().map(Some),
            }
        }
        Ok(Some(self.peek_in_run()))
    }

    #[inline(always)]
    fn peek_plain(&self) -> Result<Completion, Fault> {
        let cqe = self.cursor.read(0);
        Ok(Completion {
            frame: Arrival {
                len: cqe.byte_count.get(),
                status: self.reading.rule.status(&cqe),
                hash: cqe.hash.get(),
            },
            extras: status::extras(&cqe, self.reading.timestamps),
            stride: Some(cqe.counter.get()),
            failure: failure(&cqe)?,
        })
    }

    #[inline(always)]
    fn peek_in_run(&mut self) -> Completion {
        let run = &mut self.run;
        let entry = run.position as usize % GROUP;
        if entry == 0 {
            // The first array follows the title; each later one is in its first packet's slot.
            // SAFETY: the cursor gives slots of its ring.
            unsafe { run.hold(self.cursor.slot((run.position == 0).into())) };
        }
        let frame = run.frame(entry);
        Completion {
            frame,
            extras: run.extras,
            stride: (self.reading.format == MiniFormat::StrideIndex).then_some(frame.hash as u16),
            failure: run.failure,
        }
    }

    /// Passes the completion that `peek` gave.
    #[inline(always)]
    pub(super) fn pass(&mut self) {
        if self.run.left != 0 {
            // SAFETY: the slot is part of the run, and the cursor has not passed it.
            unsafe { Cursor::repair(self.cursor.slot(0)) };
            self.run.left -= 1;
            self.run.position += 1;
        }
        self.cursor.advance(1);
    }

    /// Counts the completions that wait, up to the ring's size.
    pub(super) fn pending(&self) -> u32 {
        self.cursor.waiting(self.run.left)
    }

    /// Empties the ring of a queue that has been reset, showing `each` its completions.
    pub(super) fn drain(&mut self, mut each: impl FnMut(&Completion)) -> Result<(), Fault> {
        for _ in 0..=self.cursor.count() {
            let Some(completion) = self.peek(u32::MAX)? else {
                self.cursor.publish();
                return Ok(());
            };
            each(&completion);
            self.pass();
        }
        Err(Fault::Nonsense("completions keep coming after a reset"))
    }
}

#[inline(always)]
fn failure(cqe: &Cqe) -> Result<Option<Failure>, Fault> {
    match cqe.opcode() {
        opcode::RECEIVED => Ok(None),
        opcode::RECEIVE_ERROR => Ok(Some(cqe.failure())),
        _ => Err(Fault::Nonsense("a completion is not for a received frame")),
    }
}
