//! RQs: taking WQEs and scattering frames into their buffers.

use super::bus::Memory;
use super::cq::Cq;
use super::cqe::{RxCqe, Syndrome};
use super::journal::Journal;
use super::lro::Session;
use super::mkey::{DataSeg, Mkeys, Violation};
use super::random::Random;
use crate::Loss;

const END_OF_LIST_KEY: u32 = 0x100;
const FILLER: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum QueueState {
    #[default]
    Reset,
    Ready,
    Error,
}

impl QueueState {
    /// The only way out of an error is through reset.
    pub fn may_become(self, next: Self) -> bool {
        ![(Self::Error, Self::Ready), (Self::Reset, Self::Error)].contains(&(self, next))
    }
}

/// The layout of a striding RQ's buffers.
#[derive(Clone, Copy)]
pub(crate) struct Mprq {
    pub log_bytes: u32,
    pub strides: u32,
    /// Two bytes before each frame, to align its IP header, or none.
    pub shift: usize,
}

/// How a driver asked for its RQ.
#[derive(Default)]
pub(crate) struct RqContext<M> {
    pub number: u32,
    pub pd: u32,
    pub user_index: u32,
    pub cq: usize,
    pub ring: M,
    pub record: M,
    pub depth: u32,
    pub log_wqe_bytes: u32,
    pub mprq: Option<Mprq>,
    /// The place in the card's `rmps` of a ring that it shares. It has that only while it takes a frame.
    pub rmp: Option<usize>,
    pub strip_vlan: bool,
    pub keep_fcs: bool,
    pub pad_end: bool,
    pub real_time: bool,
    /// Whether a frame may wait for a buffer.
    pub delay_drop: bool,
    /// Whether the WQEs of a queue in error get CQEs.
    pub flushes: bool,
    /// Its place in the card's `queue_counters`.
    pub counter: Option<usize>,
}

impl<M> RqContext<M> {
    /// For a recording.
    pub fn layout(&self) -> String {
        match self.mprq {
            Some(Mprq { shift, .. }) => format!("striding shift={shift}"),
            None if self.rmp.is_some() => "shared".into(),
            None if self.log_wqe_bytes > 4 => "scatter".into(),
            None => "plain".into(),
        }
    }
}

/// How long a function's frames may wait for a buffer. The wait holds up all of the port's frames.
#[derive(Default)]
pub(crate) struct DelayDrop {
    /// In nanoseconds. It is 0 until the kernel sets it, and after it has run out.
    pub timeout: u64,
    /// The time at which a frame began to wait, and whether it did so in this step.
    since: Option<u64>,
    pub is_waiting: bool,
    pub has_run_out: bool,
}

impl DelayDrop {
    /// Ends a step, and says whether to report a wait that was too long. That comes a step late, as no
    /// kernel answers before the frames that waited are dropped.
    pub fn expires(&mut self, now: u64) -> bool {
        let is_waiting = std::mem::take(&mut self.is_waiting);
        self.since = is_waiting.then(|| self.since.unwrap_or(now));
        let is_over = self.since.take_if(|it| now - *it >= self.timeout).is_some();
        if is_over {
            self.timeout = 0;
        }
        std::mem::replace(&mut self.has_run_out, is_over)
    }
}

/// What the RQs that name it have lost.
pub(crate) struct QueueCounter {
    pub function: usize,
    pub out_of_buffer: u32,
}

#[derive(Default)]
pub(crate) struct Rq<M> {
    pub context: RqContext<M>,
    pub state: QueueState,
    /// Frames that found no buffer, and that its queue counter does not yet hold.
    pub out_of_buffer: u32,
    /// With fewer WQEs than this, it raises one event.
    pub limit: u16,
    pub session: Option<Box<Session>>,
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

impl<M: Memory> Rq<M> {
    pub fn new(context: RqContext<M>, seed: u64) -> Self {
        Self {
            context,
            random: Random::new(seed),
            ..Self::default()
        }
    }

    pub fn enter(&mut self, state: QueueState) {
        self.state = state;
        if state == QueueState::Reset {
            (self.consumed, self.posted, self.stride) = (0, 0, 0);
        }
    }

    /// Whether it is ready and has been given buffers. Stock drops frames with one that gets none.
    pub fn is_in_service(&self) -> bool {
        self.state == QueueState::Ready
            && (self.context.rmp.is_some() || self.context.record.load_be32(0) != 0)
    }

    /// How many WQEs the card has used, and how many it knows to be posted.
    pub fn progress(&self) -> [u16; 2] {
        [self.consumed, self.posted]
    }

    pub fn replace_progress(&mut self, next: [u16; 2]) -> [u16; 2] {
        let last = self.progress();
        [self.consumed, self.posted] = next;
        last
    }

    pub fn reaches_limit(&mut self, journal: &mut Journal) -> bool {
        if self.limit == 0 || !self.is_in_service() {
            return false;
        }
        self.read_record(journal);
        let is_low = self.posted.wrapping_sub(self.consumed) < self.limit;
        if is_low {
            self.limit = 0;
        }
        is_low
    }

    /// The most bytes that the next frame can have without leaving its striding WQE.
    pub fn room_in_strides(&self) -> usize {
        let room = |it: Mprq| (((it.strides - self.stride) as usize) << it.log_bytes) - it.shift;
        self.context.mprq.map_or(usize::MAX, room)
    }

    /// Notes that a frame is lost for the cause that `prepare` gave.
    #[cold]
    pub fn lose(&mut self, cause: Loss) -> Loss {
        let lacked_buffer = cause == Loss::OutOfBuffer;
        self.out_of_buffer = self.out_of_buffer.wrapping_add(lacked_buffer.into());
        cause
    }

    #[inline]
    fn has_wqe(&mut self, journal: &mut Journal) -> bool {
        self.posted != self.consumed || self.read_record(journal)
    }

    fn read_record(&mut self, journal: &mut Journal) -> bool {
        let posted = self.context.record.load_be32(0) as u16;
        let RqContext { number, depth, .. } = self.context;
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
        cq: &mut Cq<M>,
        journal: &mut Journal,
    ) -> Result<(), Loss> {
        if self.state != QueueState::Ready {
            return Err(Loss::RxQueueNotReady);
        }
        if cq.broken {
            return Err(Loss::RxCqOverrun);
        }
        if let Some(mprq) = self.context.mprq
            && self.stride > 0
            && self.stride + strides_for(mprq, length) > mprq.strides
        {
            self.close_wqe(mprq, cq)?;
        }
        self.has_wqe(journal).then_some(()).ok_or(Loss::OutOfBuffer)
    }

    #[inline(never)]
    fn close_wqe(&mut self, mprq: Mprq, cq: &mut Cq<M>) -> Result<(), Loss> {
        let mut filler = RxCqe::default();
        self.advance(&mut filler, mprq.strides - self.stride);
        filler.byte_count |= FILLER;
        // DPDK's vector Rx knows a filler by its length of 0, so that is what cards must give.
        if cq.quirks.garbage {
            filler.byte_count |= self.random.between(0, 0xffff);
        }
        // A filler can join the run before it, and then shares its title.
        filler.common = cq.joinable(filler.common);
        cq.push_received(filler, &[]).or(Err(Loss::RxCqOverrun))
    }

    /// Names the current descriptor or strides in `completion`, and moves past them.
    #[inline(always)]
    fn advance(&mut self, completion: &mut RxCqe, strides: u32) {
        completion.common.queue = self.context.number;
        completion.common.user_index = self.context.user_index;
        completion.counter = self.consumed;
        if let Some(mprq) = self.context.mprq {
            completion.common.wqe_id = self.consumed;
            completion.counter = self.stride as u16;
            completion.byte_count |= (strides & 0x7fff) << 16;
            self.stride += strides;
            if self.stride < mprq.strides {
                return;
            }
            self.stride = 0;
        }
        self.consumed = self.consumed.wrapping_add(1);
    }

    #[inline(always)]
    fn strides(&self, length: usize) -> u32 {
        let needed = |mprq| strides_for(mprq, length).min(mprq.strides - self.stride);
        self.context.mprq.map_or(0, needed)
    }

    /// Writes a frame, after `prepare`, and says where in its completion.
    #[inline(always)]
    pub fn receive(
        &mut self,
        frame: &[u8],
        completion: &mut RxCqe,
        mkeys: &Mkeys<M>,
        cq: &mut Cq<M>,
        journal: &mut Journal,
    ) -> Result<(), Loss> {
        let written = match self.context.mprq {
            None if self.context.log_wqe_bytes == 4 => self.scatter(frame, 1, mkeys),
            None => self.scatter(frame, 1 << (self.context.log_wqe_bytes - 4), mkeys),
            Some(mprq) => self.fill_strides(frame, mprq, mkeys),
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
        cq: &mut Cq<M>,
        journal: &mut Journal,
    ) -> Loss {
        let Refusal::Violation(violation) = refusal else {
            self.fail(length, Syndrome::Length, cq);
            return Loss::LongerThanBuffer;
        };
        let (number, index) = (self.context.number, self.consumed);
        journal.breach(format!(
            "receive queue {number:#x}, descriptor {index}: {violation}"
        ));
        self.fail(length, Syndrome::Protection, cq);
        Loss::RxFatalError
    }

    /// Spends the current descriptor on an error. Only a wrong length leaves the queue ready.
    #[cold]
    pub fn fail(&mut self, length: usize, syndrome: Syndrome, cq: &mut Cq<M>) {
        let mut completion = RxCqe::default();
        completion.common.error = Some(syndrome);
        self.advance(&mut completion, self.strides(length));
        // An overrun is reported by the completion queue itself.
        let _ = cq.push_received(completion, &[]);
        if syndrome != Syndrome::Length {
            self.state = QueueState::Error;
        }
    }

    /// Completes whatever is posted to a queue in error, and says how many that was.
    pub fn flush(&mut self, cq: &mut Cq<M>, journal: &mut Journal) -> usize {
        let mut flushed = 0;
        while self.context.flushes && !cq.broken && self.has_wqe(journal) {
            self.fail(u32::MAX as usize >> 1, Syndrome::Flushed, cq);
            flushed += 1;
        }
        flushed
    }

    #[inline(always)]
    fn pointer(&self, segment: usize) -> DataSeg {
        let slot = (u32::from(self.consumed) & (self.context.depth - 1)) as usize;
        let offset = (slot << self.context.log_wqe_bytes) + segment * 16;
        let mut pointer = DataSeg::parse(self.context.ring.read(offset));
        // The top bit asks for start padding, and a length of zero means 2 GiB.
        pointer.length = (pointer.length.wrapping_sub(1) & 0x7fff_ffff) + 1;
        pointer
    }

    #[inline(always)]
    fn scatter(&mut self, frame: &[u8], segments: usize, mkeys: &Mkeys<M>) -> Result<(), Refusal> {
        let mut rest = frame;
        for segment in 0..segments {
            let pointer = self.pointer(segment);
            if pointer.key == END_OF_LIST_KEY {
                break;
            }
            let found = mkeys.resolve(self.context.pd, pointer, true);
            let (memory, offset) = found.map_err(Refusal::Violation)?;
            if rest.len() <= pointer.length as usize {
                self.finish_frame(memory, offset, pointer, rest);
                return Ok(());
            }
            let (part, after) = rest.split_at(pointer.length as usize);
            memory.write(offset, part);
            rest = after;
        }
        Err(Refusal::TooLong)
    }

    fn fill_strides(&mut self, frame: &[u8], mprq: Mprq, mkeys: &Mkeys<M>) -> Result<(), Refusal> {
        let mut pointer = self.pointer(1);
        let found = mkeys.resolve(self.context.pd, pointer, true);
        let (memory, offset) = found.map_err(Refusal::Violation)?;
        let start = ((self.stride as usize) << mprq.log_bytes) + mprq.shift;
        let room = ((self.strides(frame.len()) as usize) << mprq.log_bytes) - mprq.shift;
        if start + room > pointer.length as usize || frame.len() > room {
            return Err(Refusal::TooLong);
        }
        (pointer.address, pointer.length) = (pointer.address + start as u64, room as u32);
        self.finish_frame(memory, offset + start, pointer, frame);
        Ok(())
    }

    /// Writes a frame's last bytes to `buffer`, which lies at `offset`.
    #[inline(always)]
    fn finish_frame(&mut self, memory: &M, offset: usize, buffer: DataSeg, bytes: &[u8]) {
        memory.write(offset, bytes);
        if self.context.pad_end {
            let to_line_end = (buffer.address as usize + bytes.len()).wrapping_neg() % 64;
            let padding = to_line_end.min(buffer.length as usize - bytes.len());
            self.pad(memory, offset + bytes.len(), padding);
        }
    }

    #[inline(never)]
    fn pad(&mut self, memory: &M, offset: usize, length: usize) {
        memory.write(offset, &self.random.line()[..length]);
    }
}

fn strides_for(mprq: Mprq, length: usize) -> u32 {
    (length + mprq.shift).div_ceil(1 << mprq.log_bytes) as u32
}
