//! An SQ: its WQEs, its doorbell, and the requests for completions.
//!
//! A WQE is written straight on past the ring's end, into slack that the card never reads, and the
//! excess is then copied to the start. So nothing that writes one knows of the wrap.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pollux_ethdev::{Completions, Result};
use zerocopy::FromZeros;

use super::in_flight::Mark;
use super::wqe::WqeBuilder;
use crate::memory::{CardRing, Rings, SharedArray, Site, Window};
use crate::prm::{self, CtrlSeg, DS_SIZE, HEADER_DS, MAX_DS, Opcode, WQEBB_SIZE};

/// Batched completions come at least this often in one lap of the ring.
pub(crate) const REQUESTS_PER_LAP: u32 = 8;

/// What we remember of the WQE that starts in a WQEBB. A watcher may read it meanwhile.
#[derive(FromZeros)]
#[repr(C)]
pub(super) struct WqeInfo {
    /// The counts of WQEBBs, of frames, and those of `Mark`, at its end.
    produced: AtomicU32,
    frames: AtomicU32,
    pub(super) accepted: AtomicU32,
    held: AtomicU32,
}

/// Counts since the last reset.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Progress {
    /// In WQEBBs.
    produced: u32,
    completed: u32,
    /// Where the last WQE starts, and where the last that the doorbell has rung for ends.
    last: u32,
    rung: u32,
    /// The frames committed, and those that the card has reported.
    frames: u32,
    confirmed: u32,
    /// `produced`, and the buffers accepted, at the last request for a CQE.
    requested_wqebb: u32,
    requested_buffer: u32,
}

/// What is done as a burst ends, besides the doorbell record.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Ending {
    Doorbell,
    /// The last WQE asks for a CQE first.
    CqeAndDoorbell,
    /// The WQEs are numbered, and a lone one goes by BlueFlame.
    LowLatency,
}

#[repr(C)]
pub(super) struct Sq {
    at: Progress,
    ring: CardRing,
    pub(super) infos: SharedArray<WqeInfo>,
    /// The number, as a control segment has it.
    sqn_field: u64,
    /// So many more WQEBBs or buffers call for another CQE.
    wqebb_interval: u32,
    buffer_interval: u32,
    ending: Ending,
    /// The rest is for a low-latency queue: which BlueFlame buffer is next, and the WQEs ever posted.
    second_buffer: bool,
    pub(super) posted: u64,
}

/// WQEs in a row that the SQ has yet to count. A loop keeps this in registers.
pub(super) struct Train {
    ring: CardRing,
    infos: SharedArray<WqeInfo>,
    sqn_field: u64,
    produced: u32,
    frames: u32,
}

impl Train {
    #[inline(always)]
    pub(super) fn begin(&self) -> WqeBuilder {
        WqeBuilder::new(self.ring.at(self.produced as usize * WQEBB_SIZE))
    }

    /// The DS so far past the start of the next WQE, round the ring's end if need be.
    #[inline(always)]
    pub(super) fn ds(&self, ahead: usize) -> Window {
        self.ring
            .at(self.produced as usize * WQEBB_SIZE + ahead * DS_SIZE)
    }

    /// Completes the WQE from `begin`, with these flags in its control segment.
    #[inline(always)]
    pub(super) fn stamp(
        &mut self,
        wqe: WqeBuilder,
        opcode: Opcode,
        flags: u32,
        frames: u16,
        mark: Mark,
    ) {
        let index = self.produced;
        self.produced = index.wrapping_add(prm::wqebbs(wqe.ds));
        self.frames = self.frames.wrapping_add(frames.into());
        // Each part is swapped alone, so that the constant ones cost nothing.
        let doorbell = u64::from((opcode as u32).to_be())
            | u64::from((index as u16).to_be()) << 8
            | self.sqn_field
            | (wqe.ds as u64) << 56;
        let control = CtrlSeg {
            doorbell,
            flags: flags.to_be(),
            immediate: 0,
        };
        wqe.start.write(0, control);
        let info = self.infos.get(index as usize);
        info.produced.store(self.produced, Relaxed);
        info.frames.store(self.frames, Relaxed);
        info.accepted.store(mark.accepted, Relaxed);
        info.held.store(mark.held, Relaxed);
    }
}

impl Sq {
    pub(super) fn new(
        site: &mut Site,
        rings: &Rings,
        policy: Completions,
        batch: u32,
        low_latency: bool,
    ) -> Result<Self> {
        let (wqebb_interval, buffer_interval) = match policy {
            Completions::EveryDescriptor => (0, 0),
            Completions::LastOfBurst => (u32::MAX, u32::MAX),
            _ => (rings.wq.entries / REQUESTS_PER_LAP, batch),
        };
        Ok(Self {
            at: Progress::default(),
            ring: rings.wq,
            infos: site.array(rings.wq.entries as usize)?.share(),
            sqn_field: u64::from(rings.number << 8).to_be(),
            wqebb_interval,
            buffer_interval,
            ending: match policy {
                _ if low_latency => Ending::LowLatency,
                Completions::LastOfBurst => Ending::CqeAndDoorbell,
                _ => Ending::Doorbell,
            },
            second_buffer: false,
            posted: 0,
        })
    }

    pub(super) fn replace_ring(&mut self, rings: &Rings) {
        assert_eq!(self.ring.entries, rings.wq.entries);
        self.ring = rings.wq;
        self.sqn_field = u64::from(rings.number << 8).to_be();
    }

    /// The most DSes that the next WQE may have.
    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        (self.free() * (WQEBB_SIZE / DS_SIZE)).min(MAX_DS)
    }

    #[inline(always)]
    fn wqebb(&self, index: u32) -> Window {
        self.ring.at(index as usize * WQEBB_SIZE)
    }

    /// Starts the next WQE, which must stay within `room`.
    #[inline(always)]
    pub(super) fn begin(&self) -> WqeBuilder {
        WqeBuilder::new(self.wqebb(self.at.produced))
    }

    /// Starts to fetch the WQEBBs of the next burst, if this one and that have so many packets.
    /// The doorbell's barrier waits for every store to them.
    #[inline(always)]
    pub(super) fn look_ahead(&self, packets: usize) {
        let wqebbs = prm::wqebbs((HEADER_DS + packets).min(MAX_DS));
        for ahead in wqebbs..2 * wqebbs {
            self.wqebb(self.at.produced.wrapping_add(ahead))
                .prefetch_to_write(0);
        }
    }

    /// The frames committed since the last reset, modulo 2^32.
    #[inline(always)]
    pub(super) fn frames(&self) -> u32 {
        self.at.frames
    }

    /// Completes the WQE from `begin`, which makes so many frames. `mark` counts its buffers too.
    #[inline(always)]
    pub(super) fn commit(&mut self, wqe: WqeBuilder, opcode: Opcode, frames: u16, mark: Mark) {
        let (index, wqebbs) = (self.at.produced, prm::wqebbs(wqe.ds));
        self.commit_in_place(wqe, opcode, frames, mark);
        self.wrap_if_needed(index, wqebbs);
    }

    #[inline(always)]
    fn wrap_if_needed(&self, index: u32, wqebbs: u32) {
        if wqebbs > 1 && (index & (self.ring.entries - 1)) + wqebbs > self.ring.entries {
            Self::wrap(self.ring, index, wqebbs);
        }
    }

    /// As `commit`, for a queue that chooses all of its control segments itself.
    #[inline(always)]
    pub(super) fn commit_as(
        &mut self,
        wqe: WqeBuilder,
        opcode: Opcode,
        flags: u32,
        immediate: u32,
        frames: u16,
    ) {
        let (index, mut train) = (self.at.produced, self.train());
        train.stamp(wqe, opcode, flags, frames, Mark::default());
        wqe.start
            .write(offset_of!(CtrlSeg, immediate), immediate.to_be());
        (self.at.last, self.at.produced, self.at.frames) = (index, train.produced, train.frames);
        self.wrap_if_needed(index, prm::wqebbs(wqe.ds));
    }

    #[inline(always)]
    pub(super) fn set_last_flags(&self, flags: u32) {
        self.wqebb(self.at.last)
            .write(offset_of!(CtrlSeg, flags), flags.to_be());
    }

    /// The frames that the card has not reported as sent.
    #[inline(always)]
    pub(super) fn unconfirmed(&self) -> u32 {
        self.at.frames.wrapping_sub(self.at.confirmed)
    }

    /// As `commit`, for a WQE that has nothing in the slack.
    #[inline(always)]
    pub(super) fn commit_in_place(
        &mut self,
        wqe: WqeBuilder,
        opcode: Opcode,
        frames: u16,
        mark: Mark,
    ) {
        let mut train = self.train();
        let produced = train.produced.wrapping_add(prm::wqebbs(wqe.ds));
        let flags = match opcode == Opcode::Nop || self.is_due(produced, mark) {
            true => self.request(produced, mark),
            false => CtrlSeg::CQE_ON_FIRST_ERROR,
        };
        train.stamp(wqe, opcode, flags, frames, mark);
        (self.at.last, self.at.produced, self.at.frames) =
            (self.at.produced, train.produced, train.frames);
    }

    /// Completes a WQE of one WQEBB that sends nothing, and leaves any CQE that is due to the next.
    pub(super) fn commit_silently(&mut self, wqe: WqeBuilder, opcode: Opcode, mark: Mark) {
        let mut train = self.train();
        train.stamp(wqe, opcode, CtrlSeg::CQE_ON_FIRST_ERROR, 0, mark);
        (self.at.last, self.at.produced) = (self.at.produced, train.produced);
    }

    /// Whether a WQE that ends here must ask for a CQE.
    #[inline(always)]
    fn is_due(&self, produced: u32, mark: Mark) -> bool {
        mark.accepted.wrapping_sub(self.at.requested_buffer) >= self.buffer_interval
            || produced.wrapping_sub(self.at.requested_wqebb) >= self.wqebb_interval
    }

    /// Notes that it does, and gives its flags.
    #[inline(always)]
    fn request(&mut self, produced: u32, mark: Mark) -> u32 {
        (self.at.requested_wqebb, self.at.requested_buffer) = (produced, mark.accepted);
        CtrlSeg::CQE_ALWAYS
    }

    /// The free WQEBBs.
    #[inline(always)]
    pub(super) fn free(&self) -> usize {
        (self.ring.entries - self.at.produced.wrapping_sub(self.at.completed)) as usize
    }

    /// How many WQEs of one buffer and so many DSes a train may have: none wraps, and only the last
    /// may have to ask for a CQE.
    #[inline(always)]
    pub(super) fn train_room(&self, ds: usize, mark: Mark) -> usize {
        let (at, entries, wqebbs) = (&self.at, self.ring.entries, prm::wqebbs(ds));
        let room = (self.free() as u32).min(entries - (at.produced & (entries - 1)));
        let buffers = self
            .buffer_interval
            .saturating_sub(mark.accepted.wrapping_sub(at.requested_buffer));
        let blocks = self
            .wqebb_interval
            .saturating_sub(at.produced.wrapping_sub(at.requested_wqebb));
        (room / wqebbs).min(buffers.min(blocks.div_ceil(wqebbs)).max(1)) as usize
    }

    #[inline(always)]
    pub(super) fn train(&self) -> Train {
        Train {
            ring: self.ring,
            infos: self.infos.view(),
            sqn_field: self.sqn_field,
            produced: self.at.produced,
            frames: self.at.frames,
        }
    }

    /// Commits a train of one WQE at least, whose last has so many DSes and ends at `mark`.
    #[inline(always)]
    pub(super) fn commit_train(&mut self, train: Train, ds: usize, mark: Mark) {
        let last = train.produced.wrapping_sub(prm::wqebbs(ds));
        (self.at.last, self.at.produced, self.at.frames) = (last, train.produced, train.frames);
        if self.is_due(train.produced, mark) {
            let flags = self.request(train.produced, mark);
            self.set_last_flags(flags);
        }
    }

    #[cold]
    fn wrap(ring: CardRing, index: u32, wqebbs: u32) {
        let start = index as usize * WQEBB_SIZE;
        for offset in (0..wqebbs as usize).map(|n| n * WQEBB_SIZE) {
            let wqebb: [u8; WQEBB_SIZE] = ring.at(start).read(offset);
            ring.at(start + offset).write(0, wqebb);
        }
    }

    /// Tells the card of whatever has been committed since the doorbell last rang.
    #[inline(always)]
    pub(super) fn ring_doorbell(&mut self, rings: &Rings, mark: Mark) {
        let produced = self.at.produced;
        let first = std::mem::replace(&mut self.at.rung, produced);
        if first == produced {
            return;
        }
        let last = self.wqebb(self.at.last);
        if self.ending != Ending::Doorbell {
            if self.ending == Ending::LowLatency {
                return self.ring_for_latency(rings, first);
            }
            let flags = self.request(produced, mark);
            last.write(offset_of!(CtrlSeg, flags), flags.to_be());
        }
        let doorbell = last.read(offset_of!(CtrlSeg, doorbell));
        self.ring.record.publish(produced & 0xffff);
        rings.register.write(doorbell);
    }

    /// As libmlx5 does, it takes the BlueFlame buffers in turn, even for a plain doorbell.
    #[inline(never)]
    fn ring_for_latency(&mut self, rings: &Rings, first: u32) {
        let Progress { last, produced, .. } = self.at;
        let lone = if first == last {
            produced.wrapping_sub(last)
        } else {
            0
        };
        self.ring.record.publish(produced & 0xffff);
        let (register, wqe) = (rings.register, self.wqebb(last));
        register.write_wqe(self.second_buffer, wqe, lone as usize);
        self.second_buffer ^= true;
        let mut index = first;
        while index != produced {
            index = self.infos.get(index as usize).produced.load(Relaxed);
            self.posted += 1;
        }
    }

    pub(super) fn is_low_latency(&self) -> bool {
        self.ending == Ending::LowLatency
    }

    /// Whether a CQE is on its way that will report buffers past this mark.
    pub(super) fn awaits_more_than(&self, reported: Mark) -> bool {
        self.at.requested_buffer != reported.accepted
    }

    /// The WQE in flight that starts at this index, if one does. What an earlier lap left in a
    /// WQEBB ends before `completed`.
    #[inline(always)]
    fn in_flight(&self, index: u16) -> Option<&WqeInfo> {
        let (info, completed) = (self.infos.get(index.into()), self.at.completed);
        let start = u32::from(index.wrapping_sub(completed as u16));
        let end = info.produced.load(Relaxed).wrapping_sub(completed);
        (start < end && end <= self.at.produced.wrapping_sub(completed)).then_some(info)
    }

    /// Frees the WQEBBs up to the end of a WQE that has been sent, and says where its buffers end.
    #[inline(always)]
    pub(super) fn complete(&mut self, index: u16) -> Option<Mark> {
        let info = self.in_flight(index)?;
        let mark = Mark {
            accepted: info.accepted.load(Relaxed),
            held: info.held.load(Relaxed),
        };
        (self.at.confirmed, self.at.completed) =
            (info.frames.load(Relaxed), info.produced.load(Relaxed));
        Some(mark)
    }

    /// Notes that all WQEs before this one have been sent. Returns false if it is not in flight.
    pub(super) fn fail(&mut self, index: u16) -> bool {
        let found = self.in_flight(index).is_some();
        while found
            && self.at.completed as u16 != index
            && self.complete(self.at.completed as u16).is_some()
        {}
        found
    }

    /// A WQE as it was written, in one piece, and whatever follows it.
    pub(super) fn bytes(&self, index: u16) -> [u8; MAX_DS * DS_SIZE] {
        std::array::from_fn(|at| {
            self.ring
                .at(usize::from(index) * WQEBB_SIZE + at / DS_SIZE * DS_SIZE)
                .read(at % DS_SIZE)
        })
    }

    /// Forgets every WQE, and returns the frames that the card has not reported as sent.
    pub(super) fn abandon(&mut self) -> u32 {
        for index in 0..self.ring.entries as usize {
            self.infos.get(index).produced.store(0, Relaxed);
        }
        let unconfirmed = self.unconfirmed();
        self.at = Progress::default();
        unconfirmed
    }

    /// Has the doorbell record of a queue that has been reset count from zero.
    pub(super) fn rewind(&self) {
        self.ring.record.publish(0);
    }
}
