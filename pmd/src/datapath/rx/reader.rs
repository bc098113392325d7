//! Reads a receive queue's CQEs one at a time, whether plain or compressed.
//!
//! A run of N packets takes N slots, and each slot is passed as its packet is. So the CQ's index
//! always counts packets, and no state but the title and one mini array is kept. A block of the
//! enhanced layout is read as a run, whose title is the last ordinary CQE.

use std::sync::atomic::Ordering::Relaxed;

use pollux_ethdev::driver::RxCounters;

use super::status::{self, StatusRule};
use crate::datapath::buffers::{Extras, RxMeta};
use crate::datapath::cq::{self, Cq};
use crate::datapath::recovery::CorruptCq;
use crate::memory::{Window, Word};
use crate::prm::{
    BLOCK_MINI_CQES, CQE_SIZE, CqError, CqLayout, Cqe, CqeTail, MINI_CQES, MiniFormat, cqe_opcode,
    nanoseconds,
};

/// What a queue's CQEs say, and what it passes on.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Reading {
    pub(crate) rule: StatusRule,
    /// The bytes at a frame's end that do not count in its length.
    pub(crate) trim: u32,
    pub(crate) format: MiniFormat,
    pub(crate) layout: CqLayout,
    pub(crate) timestamps: bool,
    pub(crate) real_time: bool,
    pub(crate) metadata: bool,
    /// A merged frame has a CQE of its own, as a mini CQE has no room for its fields.
    pub(crate) lro: bool,
    /// On an MPRQ.
    pub(crate) log_stride_size: Option<u8>,
}

impl Reading {
    #[inline(always)]
    fn completion(&self, cqe: &Cqe) -> Result<Completion, CorruptCq> {
        Ok(Completion {
            frame: RxMeta {
                len: cqe.byte_count.get(),
                status: self.rule.status(cqe),
                hash: cqe.hash.get(),
            },
            extras: self.extras(cqe),
            stride: Some(cqe.wqe_counter.get()),
            error: error(cqe)?,
        })
    }

    #[inline(always)]
    pub(super) fn extras(&self, cqe: &Cqe) -> Option<Extras> {
        let metadata = if self.metadata { cqe.metadata.get() } else { 0 };
        status::extras(
            cqe.flow_tag(),
            metadata,
            self.timestamps
                .then(|| nanoseconds(cqe.timestamp.get(), self.real_time)),
        )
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
#[derive(Default)]
#[repr(C)]
pub(super) struct Run {
    /// Zero outside a run.
    pub(super) left: usize,
    pub(super) position: usize,
    /// From here on, its title's.
    pub(super) status: u32,
    tag: u32,
    metadata: u32,
    timestamp: u64,
    pub(super) error: Option<CqError>,
    /// Whether there has been a title.
    titled: bool,
    /// The current mini array, whose slot may have been released already, and room to load past it.
    minis: [Word; 4 * MINI_CQES],
}

impl Run {
    #[inline(always)]
    fn keep_title(&mut self, reading: &Reading, title: &Cqe) -> Result<(), CorruptCq> {
        self.error = error(title)?;
        (self.status, self.tag) = (reading.shared_status(title), title.flow_tag());
        if reading.timestamps {
            self.timestamp = nanoseconds(title.timestamp.get(), reading.real_time);
        }
        if reading.metadata {
            self.metadata = title.metadata.get();
        }
        Ok(())
    }

    /// Holds the next packet's mini array, if it is the first in it.
    #[inline(always)]
    pub(super) fn hold_new_array(&mut self, cq: &Cq, layout: CqLayout) {
        if self.position.is_multiple_of(MINI_CQES) {
            self.hold(mini_array(cq, layout, self.position, 0));
        }
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, array: Window) {
        let words: [u32; 2 * MINI_CQES] = array.read(0);
        *self.minis.first_chunk_mut().expect("it is longer") = words.map(Word::new);
    }

    /// The extras of the packet at this position. If each has its own tag, its array is held.
    #[inline(always)]
    pub(super) fn extras(&self, reading: &Reading, position: usize) -> Option<Extras> {
        let tag = reading.mini_tag(self.minis(position)).unwrap_or(self.tag);
        let metadata = if reading.metadata { self.metadata } else { 0 };
        status::extras(tag, metadata, reading.timestamps.then_some(self.timestamp))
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
        let run = Run::default();
        Self { cq, run, reading }
    }

    /// Whether it has 64-byte CQEs, the usual compression and no timestamps, metadata or LRO.
    pub(super) fn is_simple(&self) -> bool {
        let Reading { format, layout, .. } = self.reading;
        (self.cq.ring.entry_size as usize, format, layout)
            == (CQE_SIZE, MiniFormat::Hash, CqLayout::Basic)
            && !(self.reading.timestamps || self.reading.metadata || self.reading.lro)
    }

    /// Copies that stay in registers. Here and below, a reader must be simple unless `GENERAL`, and
    /// what makes it so is then constant.
    #[inline(always)]
    pub(super) fn view<const GENERAL: bool>(&self) -> (Cq, Reading) {
        let (mut cq, mut reading) = (self.cq, self.reading);
        if !GENERAL {
            cq.ring.entry_size = CQE_SIZE as u32;
            (reading.timestamps, reading.metadata, reading.lro) = (false, false, false);
            (reading.format, reading.layout) = (MiniFormat::Hash, CqLayout::Basic);
        }
        (cq, reading)
    }

    #[inline(always)]
    pub(super) fn poll<const GENERAL: bool>(&self) -> Option<CqeTail> {
        let (cq, reading) = self.view::<GENERAL>();
        cq.poll(reading.layout, 0)
    }

    #[inline(always)]
    pub(super) fn has_more<const GENERAL: bool>(&self) -> bool {
        self.run.left != 0 || self.poll::<GENERAL>().is_some()
    }

    /// Tells watchers the CQ's index, and what is left there of a compressed run.
    #[inline(always)]
    pub(super) fn show_position(&self, counters: &RxCounters) {
        let position = (self.run.left as u64) << 32 | u64::from(self.cq.index);
        counters.position.store(position, Relaxed);
    }

    /// Starts on the run or block that is next, and ends in `tail`. It may have `most` packets.
    #[inline(always)]
    pub(super) fn open_run<const GENERAL: bool>(
        &mut self,
        tail: CqeTail,
        most: u32,
    ) -> Result<(), CorruptCq> {
        let (cq, reading) = self.view::<GENERAL>();
        let (count, possible) = match reading.layout {
            CqLayout::Basic => (cq.read(0).byte_count.get(), 2..=cq.ring.entries),
            CqLayout::Enhanced => (tail.block_len(), 1..=BLOCK_MINI_CQES as u32),
        };
        if !possible.contains(&count) || count > most {
            return Err(CorruptCq::RunLength);
        }
        match reading.layout {
            CqLayout::Basic => self.run.keep_title(&reading, &cq.read(0))?,
            CqLayout::Enhanced if self.run.titled => {}
            CqLayout::Enhanced => return Err(CorruptCq::Opcode),
        }
        (self.run.left, self.run.position) = (count as usize, 0);
        Ok(())
    }

    /// Passes so many ordinary CQEs. Blocks may follow the last, even after its slot is released.
    #[inline(always)]
    pub(super) fn pass_plain<const GENERAL: bool>(&mut self, count: usize) {
        let (cq, reading) = self.view::<GENERAL>();
        if reading.layout == CqLayout::Enhanced && count > 0 {
            self.run.titled = self.run.keep_title(&reading, &cq.read(count - 1)).is_ok();
        }
        self.cq.advance(count);
    }

    /// Passes so many packets of the run, whose slots need no more repair.
    #[inline(always)]
    pub(super) fn pass_in_run(&mut self, count: usize) {
        (self.run.left, self.run.position) = (self.run.left - count, self.run.position + count);
        self.cq.advance(count);
    }

    /// The next completion, without passing it. The card can have completed `most` packets.
    #[inline(always)]
    pub(super) fn peek<const GENERAL: bool>(
        &mut self,
        most: u32,
    ) -> Result<Option<Completion>, CorruptCq> {
        let (cq, reading) = self.view::<GENERAL>();
        if self.run.left == 0 {
            match cq.poll(reading.layout, 0) {
                None => return Ok(None),
                Some(tail) if tail.is_compressed() => self.open_run::<GENERAL>(tail, most)?,
                Some(_) => return reading.completion(&cq.read(0)).map(Some),
            }
        }
        let run = &mut self.run;
        run.hold_new_array(&cq, reading.layout);
        let mini = run.minis(run.position);
        Ok(Some(Completion {
            frame: reading.mini_frame(mini, run.status),
            extras: run.extras(&reading, run.position),
            stride: reading.mini_stride(mini),
            error: run.error,
        }))
    }

    /// Passes the completion that `peek` gave.
    #[inline(always)]
    pub(super) fn pass<const GENERAL: bool>(&mut self) {
        let (cq, reading) = self.view::<GENERAL>();
        if self.run.left == 0 {
            return self.pass_plain::<GENERAL>(1);
        }
        if reading.layout == CqLayout::Basic {
            cq::invalidate(cq.slot(0), 0);
        }
        self.pass_in_run(1);
    }

    /// Empties the CQ of a queue that has been reset, showing `each` its completions.
    pub(super) fn drain(&mut self, mut each: impl FnMut(&Completion)) -> Result<(), CorruptCq> {
        for _ in 0..=self.cq.ring.entries {
            let Some(completion) = self.peek::<true>(u32::MAX)? else {
                self.cq.publish();
                return Ok(());
            };
            each(&completion);
            self.pass::<true>();
        }
        Err(CorruptCq::Endless)
    }
}

/// The mini array that starts at this position of a run, whose packet is `ahead` places on. It is in
/// that packet's slot, or if the title is there, in the next.
#[inline(always)]
pub(super) fn mini_array(cq: &Cq, layout: CqLayout, position: usize, ahead: usize) -> Window {
    cq.slot(ahead + usize::from(position == 0 && layout == CqLayout::Basic))
}

#[inline(always)]
fn error(cqe: &Cqe) -> Result<Option<CqError>, CorruptCq> {
    match cqe.opcode() {
        cqe_opcode::RECEIVED => Ok(None),
        cqe_opcode::RECEIVE_ERROR => Ok(Some(cqe.error())),
        _ => Err(CorruptCq::Opcode),
    }
}
