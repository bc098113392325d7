//! CQs: ownership, compressed runs, overrun and arming.

use std::mem;

use super::bus::{Event, Interrupts, Memory};
use super::caps::LONGEST_RUN;
use super::cqe::{Common, Cqe, MiniFormat, RxCqe};
use super::journal::Journal;
use super::random::Random;
use crate::Runs;
use crate::frame::raw_sum;

/// The mini entries in a block of the enhanced layout.
const BLOCK: usize = 7;

/// How a driver asked for its CQ.
#[derive(Default)]
pub(crate) struct CqContext<M> {
    pub number: u32,
    pub function: usize,
    pub ring: M,
    pub record: M,
    pub entries: u32,
    pub entry_bytes: usize,
    pub padded: bool,
    pub compression: Option<MiniFormat>,
    /// The enhanced layout: blocks of mini entries follow an ordinary one, and laps are counted.
    pub enhanced: bool,
    pub ignore_overrun: bool,
    /// Every CQE goes in the first slot.
    pub collapsed: bool,
    pub uar: usize,
    /// Whether it can be armed.
    pub has_eq: bool,
}

/// The freedoms that a card has in writing completions.
#[derive(Clone, Copy, Default)]
pub(crate) struct CqQuirks {
    pub runs: Runs,
    pub cross_ring_end: bool,
    pub garbage: bool,
    pub pause_before_title: bool,
    pub out_of_order: bool,
}

/// The queue cannot take completions any more.
pub(crate) struct Broken;

#[derive(Default)]
pub(crate) struct Cq<M> {
    pub context: CqContext<M>,
    pub quirks: CqQuirks,
    pub broken: bool,
    random: Random,
    /// Slots taken so far, the open run's included.
    produced: u32,
    /// The consumer index when its record was last read.
    consumed: u32,
    run_first: RxCqe,
    run_key: (u64, u64, u32),
    run: Vec<[u8; 8]>,
    run_limit: usize,
    /// In the enhanced layout: whether `run_first` is the last ordinary entry, which blocks may follow.
    titled: bool,
    /// A title and its slot, held back although its mini arrays are written.
    withheld: Option<(u32, Cqe)>,
    /// The consumer index past which a completion raises an event.
    armed: Option<u32>,
    arm_sequence: u32,
    fired_sequence: Option<u32>,
    /// A breach that the next `finish_step` reports.
    complaint: Option<String>,
    /// Whether the next `finish_step` raises an error event.
    has_failed: bool,
}

impl<M: Memory> Cq<M> {
    pub fn new(context: CqContext<M>, quirks: CqQuirks, seed: u64) -> Self {
        Self {
            context,
            quirks,
            random: Random::new(seed),
            run: Vec::with_capacity(LONGEST_RUN as usize),
            ..Self::default()
        }
    }

    /// How far `index`, from a doorbell, is behind the card. The record has 24 bits, but DPDK
    /// sometimes fills only 16 and works on cards, so no more are compared than are needed.
    fn behind(&self, index: u32) -> u32 {
        let is_small = self.context.entries < 1 << 16;
        let mask = if is_small { 0xffff } else { 0xff_ffff };
        self.produced.wrapping_sub(index) & mask
    }

    /// The slots that the program has not yet given back.
    pub fn backlog(&mut self) -> u32 {
        let backlog = self.behind(self.context.record.load_be32(0));
        self.consumed = self.produced.wrapping_sub(backlog);
        backlog
    }

    /// Whether fewer than `limit` slots are in the program's hands.
    #[inline]
    pub fn backlog_below(&mut self, limit: u32) -> bool {
        self.produced.wrapping_sub(self.consumed) < limit || self.backlog() < limit
    }

    #[inline(always)]
    fn check_room(&mut self) -> Result<(), Broken> {
        if self.broken {
            return Err(Broken);
        }
        if self.backlog_below(self.context.entries) || self.context.ignore_overrun {
            return Ok(());
        }
        self.overrun();
        Err(Broken)
    }

    #[cold]
    fn overrun(&mut self) {
        let (number, entries) = (self.context.number, self.context.entries);
        let (produced, consumed) = (self.produced & 0xff_ffff, self.context.record.load_be32(0));
        self.complaint = Some(format!(
            "completion queue {number:#x} overran its {entries} entries: the card is at index \
             {produced} and the doorbell record says {consumed}"
        ));
        self.fail();
    }

    /// Makes the queue unusable, as an overrun does.
    pub fn fail(&mut self) {
        self.close_run();
        (self.broken, self.has_failed) = (true, true);
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Cqe) -> Result<(), Broken> {
        self.close_run();
        self.check_room()?;
        self.release_title();
        self.publish(self.produced, entry);
        self.titled = false;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    pub fn produced(&self) -> u32 {
        self.produced
    }

    /// Counts so many CQEs of a clock queue, and writes the last.
    pub fn collapse(&mut self, last: Cqe, count: u32) {
        self.produced = self.produced.wrapping_add(count);
        self.publish(self.produced.wrapping_sub(1) & self.context.entries, last);
    }

    /// The completion's checksum is the sum of `summed`, worked out only if it will be seen.
    #[inline(always)]
    pub fn push_received(&mut self, mut completion: RxCqe, summed: &[u8]) -> Result<(), Broken> {
        let Some(format) = self.context.compression.filter(|&it| completion.fits(it)) else {
            completion.checksum = raw_sum(summed);
            return self.push(completion.entry());
        };
        let key = completion.common.key(format);
        let joins = self.run.len() < self.run_limit && self.run_key == key;
        if !joins || !matches!(format, MiniFormat::Hash) {
            completion.checksum = raw_sum(summed);
        }
        self.check_room()?;
        if !joins {
            self.open_run();
            if self.run_limit == 1 {
                self.run_limit = 0;
                return self.push(completion.entry());
            }
            if self.context.enhanced && !self.keeps_title(key) {
                return self.push_title(completion, key);
            }
            (self.run_first, self.run_key) = (completion, key);
        }
        self.run.push(completion.mini(format));
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// Whether a new run goes on under the last title, however long ago that was.
    #[inline(never)]
    fn keeps_title(&mut self, key: (u64, u64, u32)) -> bool {
        self.titled && self.run_key == key && !self.random.one_in(2)
    }

    /// Starts a run of the enhanced layout with an ordinary entry.
    #[inline(never)]
    fn push_title(&mut self, completion: RxCqe, key: (u64, u64, u32)) -> Result<(), Broken> {
        let others = self.run_limit - 1;
        self.push(completion.entry())?;
        (self.run_first, self.run_key) = (completion, key);
        (self.run_limit, self.titled) = (others, true);
        Ok(())
    }

    /// What the open run shares, if it is about the same descriptor as `own`; else `own`.
    pub fn joinable(&self, own: Common) -> Common {
        let open = self.run_first.common;
        let same = (open.queue, open.wqe_id, open.error) == (own.queue, own.wqe_id, own.error);
        if same && self.run.len() < self.run_limit {
            open
        } else {
            own
        }
    }

    /// Whether the last completion joined the one before it.
    #[inline]
    pub fn is_compressing(&self) -> bool {
        self.run.len() > usize::from(!self.context.enhanced)
    }

    #[inline(never)]
    fn open_run(&mut self) {
        self.close_run();
        let wanted = match self.quirks.runs {
            Runs::None => 1,
            Runs::Short => self.random.between(2, 8),
            Runs::Long => LONGEST_RUN,
            Runs::Of(packets) => u32::from(packets).clamp(1, LONGEST_RUN),
            Runs::Random => {
                let longest = [1, 4, 18, LONGEST_RUN][self.random.between(0, 3) as usize];
                self.random.between(1, longest)
            }
        };
        let to_end = self.context.entries - (self.produced & (self.context.entries - 1));
        let crosses = self.quirks.cross_ring_end;
        self.run_limit = if crosses { wanted } else { wanted.min(to_end) } as usize;
    }

    /// Writes out the open run: the mini arrays, then the title. The other slots are holes.
    #[inline(always)]
    pub fn close_run(&mut self) {
        self.run_limit = 0;
        if !self.run.is_empty() {
            self.write_run();
        }
    }

    fn write_run(&mut self) {
        let packets = self.run.len() as u32;
        self.release_title();
        let title_slot = self.produced.wrapping_sub(packets);
        if self.context.enhanced {
            return self.write_blocks(title_slot);
        }
        if packets == 1 {
            self.run.clear();
            return self.publish(title_slot, self.run_first.entry());
        }
        let garbage = self.leaves_garbage();
        if garbage {
            for hole in 1..packets {
                let offset = self.offset(title_slot.wrapping_add(hole));
                self.context.ring.write(offset, &self.random.line());
            }
        }
        // Last to first, so that the array beside the title is visible without it only briefly.
        for (number, minis) in self.run.chunks(8).enumerate().rev() {
            let mut array = if garbage { self.random.line() } else { [0; 64] };
            array[..minis.len() * 8].copy_from_slice(minis.as_flattened());
            let slot = title_slot.wrapping_add((number as u32 * 8).max(1));
            self.context.ring.write(self.offset(slot), &array);
        }
        self.run.clear();
        self.withheld = Some((title_slot, self.run_first.title(packets)));
        if !self.quirks.pause_before_title {
            self.release_title();
        }
    }

    fn leaves_garbage(&mut self) -> bool {
        self.quirks.garbage || (self.quirks.runs == Runs::Random && self.random.one_in(4))
    }

    /// Writes out a run of the enhanced layout. Each block has a hole for each further mini entry.
    fn write_blocks(&mut self, mut slot: u32) {
        let (run, garbage) = (mem::take(&mut self.run), self.leaves_garbage());
        for minis in run.chunks(BLOCK) {
            for hole in (1..minis.len() as u32).map(|it| slot.wrapping_add(it)) {
                // No driver repairs a hole, so the card must, before its count of laps comes round.
                let lap = self.lap(hole);
                if garbage || lap % 128 == 127 {
                    let mut line = self.random.line();
                    line[62] = lap;
                    self.context.ring.write(self.offset(hole), &line);
                }
            }
            self.publish(slot, Cqe::block(minis));
            slot = slot.wrapping_add(minis.len() as u32);
        }
        self.run = run;
        self.run.clear();
    }

    fn lap(&self, slot: u32) -> u8 {
        (slot >> self.context.entries.trailing_zeros()) as u8
    }

    /// Publishes a withheld title, and says whether there was one.
    #[inline]
    pub fn release_title(&mut self) -> bool {
        let Some((slot, title)) = self.withheld else {
            return false;
        };
        self.withheld = None;
        self.publish(slot, title);
        true
    }

    /// In a 128-byte entry the completion is the second half.
    #[inline]
    fn offset(&self, slot: u32) -> usize {
        ((slot & (self.context.entries - 1)) as usize + 1) * self.context.entry_bytes - 64
    }

    #[inline(always)]
    fn publish(&mut self, slot: u32, entry: Cqe) {
        let offset = self.offset(slot);
        if self.context.padded {
            self.pad(offset - 64);
        }
        let line = match self.context.enhanced {
            true => entry.with_lap(self.lap(slot)),
            false => entry.with_owner(u8::from(slot & self.context.entries != 0)),
        };
        self.context.ring.publish_line(offset, line);
    }

    #[inline(never)]
    fn pad(&mut self, offset: usize) {
        self.context.ring.write(offset, &self.random.line());
    }

    /// The arm register of this queue's page was written with `value`. An earlier write, for
    /// another queue, may lie beneath it, so each queue on the page looks at its own record.
    pub fn hear_arm(&mut self, value: u64, journal: &mut Journal) {
        let record = self.context.record.load_be32(4);
        let named = value as u32 & 0xff_ffff == self.context.number;
        if named && record == 0 && value >> 32 != 0 && self.fired_sequence.is_none() {
            let number = self.context.number;
            journal.breach(format!(
                "completion queue {number:#x} was armed without its record"
            ));
        }
        let sequence = record >> 28 & 3;
        if self.context.has_eq && self.fired_sequence != Some(sequence) {
            self.armed = Some(record & 0xff_ffff);
            self.arm_sequence = sequence;
        }
    }

    /// Makes everything so far visible, and raises the event if the queue is armed.
    #[inline]
    pub fn finish_step(&mut self, cq: usize, journal: &mut Journal, host: &mut impl Interrupts) {
        self.close_run();
        if mem::take(&mut self.has_failed) {
            host.raise(Event::CqError { cq });
        }
        if let Some(index) = self.armed
            && self.withheld.is_none()
            && self.behind(index) != 0
        {
            self.armed = None;
            self.fired_sequence = Some(self.arm_sequence);
            host.raise(Event::Completion { cq });
        }
        if self.complaint.is_some() {
            journal.breach(self.complaint.take().unwrap_or_default());
        }
    }
}
