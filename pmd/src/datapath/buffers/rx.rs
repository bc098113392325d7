//! What the receive burst needs of a pool and its buffers.

use std::ops::Range;

use super::{BufferPtr, Rows};
use crate::datapath::simd::Lanes;
use crate::memory::KeepAlive;

/// The dimensions of a pool's buffers.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct PoolShape {
    /// The bytes left free before a packet.
    pub headroom: u32,
    /// The bytes after the headroom.
    pub data_room: u32,
    /// The buffers in the pool.
    pub count: usize,
    /// Where every buffer's data is, if that needs no look-up.
    pub uniform: Option<Uniform>,
    /// Whether a kept FCS counts in a packet's length.
    pub counts_fcs: bool,
    /// Whether a ring's size counts frames. If not, it counts buffers, of which a frame may take several.
    pub counts_frames: bool,
    /// How the buffers after a frame's first differ from it, if they do.
    pub split: Split,
}

/// The most parts into which a frame can be split, before the whole buffers that take its rest.
pub const MAX_PARTS: usize = 8;

/// The bytes in each part after a frame's first buffer. The last part repeats.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Split {
    parts: u8,
    rooms: [u16; MAX_PARTS],
}

impl Split {
    /// # Panics
    /// With over [`MAX_PARTS`], or one of no bytes.
    pub fn new(rooms: impl IntoIterator<Item = u16>) -> Self {
        rooms.into_iter().fold(Self::default(), |mut split, room| {
            assert!(room > 0);
            split.rooms[usize::from(split.parts)] = room;
            Self {
                parts: split.parts + 1,
                ..split
            }
        })
    }

    /// Whether there is a split.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.parts > 0
    }

    /// The part that a frame's tail is of.
    #[inline(always)]
    pub fn part(&self, tail: usize) -> usize {
        tail.min(usize::from(self.parts).wrapping_sub(1)) % MAX_PARTS
    }
}

impl PoolShape {
    /// The bytes in a buffer that continues a packet, and so needs no headroom.
    #[inline(always)]
    pub fn tail_room(self) -> u32 {
        self.headroom + self.data_room
    }

    /// The bytes that go to one tail of a frame, counting from 0.
    #[inline(always)]
    pub fn room_of_tail(&self, tail: usize) -> u32 {
        match self.split.is_on() {
            true => self.split.rooms[self.split.part(tail)].into(),
            false => self.tail_room(),
        }
    }

    /// The bytes in a packet of so many buffers.
    pub(crate) fn room(self, segments: u32) -> u32 {
        (1..segments as usize).fold(self.data_room, |room, it| room + self.room_of_tail(it - 1))
    }

    /// The buffers after the first that a frame needs.
    #[inline(always)]
    pub(crate) fn tails_for(&self, len: u32) -> usize {
        let (mut rest, mut tails) = (len.saturating_sub(self.data_room), 0);
        while rest > 0 && tails < self.split.parts.into() {
            (rest, tails) = (rest.saturating_sub(self.room_of_tail(tails)), tails + 1);
        }
        match rest {
            0 => tails,
            _ => tails + rest.div_ceil(self.room_of_tail(tails).max(1)) as usize,
        }
    }
}

/// Buffers with one key, whose data is at one distance from the header.
#[derive(Debug, Clone, Copy)]
pub struct Uniform {
    /// From the header to the end of the headroom.
    pub offset: u32,
    /// The memory key.
    pub lkey: u32,
}

/// What the card said of one frame, or in a vector of several.
#[derive(Debug, Clone, Copy, Default)]
pub struct RxMeta<T> {
    /// Its length.
    pub len: T,
    /// Bits of `pollux_mempool::driver::status`.
    pub status: T,
    /// Its RSS hash.
    pub hash: T,
}

/// What few frames have.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras {
    /// Whether a flow rule flagged or marked it.
    pub flagged: bool,
    /// That rule's mark.
    pub mark: Option<u32>,
    /// What flow rules set, or zero.
    pub metadata: u32,
    /// The card's clock.
    pub timestamp: Option<u64>,
}

/// Log2 of the most packets that are attached to one large buffer.
pub const MAX_LOG_ATTACHED: u32 = 13;

/// Memory for the large buffers of an MPRQ, one after another.
pub struct SlabMemory {
    /// Its address.
    pub start: usize,
    /// Keeps it mapped.
    pub owner: KeepAlive,
}

/// A pool that fills a receive ring, and the way its buffers become packets.
///
/// # Safety
/// Buffers that `take` gives are the caller's alone, are as `shape` says, and stay mapped and
/// registered while what `keep_alive` gives lives.
pub unsafe trait RxBuffers: Send + 'static {
    /// The rows that a burst fills.
    type Burst: Copy;
    /// What `deliver_lanes` writes into every packet. A copy lets a loop keep it in registers.
    type Stamp: Copy;
    /// Whether its packets can point into an MPRQ's slab. Only then are the last five methods used.
    const ATTACHES: bool = false;

    /// The pool's dimensions.
    fn shape(&self) -> PoolShape;
    /// Keeps the pool's memory registered.
    fn keep_alive(&self) -> KeepAlive;

    /// Starts to fetch what `take` will need.
    #[inline(always)]
    fn prepare_take(&self) {}
    /// Fills `into` with buffers, or takes none.
    fn take(&mut self, into: &mut [BufferPtr]) -> bool;
    /// Gives back buffers that never became packets.
    ///
    /// # Safety
    /// They came from `take`, and are not used again.
    unsafe fn give(&mut self, buffers: &[BufferPtr]);
    /// The end of a buffer's headroom, and its memory key.
    ///
    /// # Safety
    /// It came from `take`.
    unsafe fn locate(&mut self, buffer: BufferPtr) -> (*mut u8, u32);

    /// With a split: a buffer for one of its parts.
    fn take_part(&mut self, _part: usize) -> Option<BufferPtr> {
        None
    }
    /// Gives one back.
    ///
    /// # Safety
    /// It came from `take_part`, for this part, and is not used again.
    unsafe fn give_part(&mut self, _part: usize, _buffer: BufferPtr) {}
    /// Where the bytes go in a buffer that continues a packet, and its memory key.
    ///
    /// # Safety
    /// It came from `take`, or with a split from `take_part`, for this part.
    #[inline(always)]
    unsafe fn locate_tail(&mut self, _part: usize, buffer: BufferPtr) -> (*mut u8, u32) {
        // SAFETY: without a split it came from `take`.
        let (data, lkey) = unsafe { self.locate(buffer) };
        (data.wrapping_sub(self.shape().headroom as usize), lkey)
    }

    /// Makes a buffer the packet of `row`.
    ///
    /// # Safety
    /// The burst has that row, and the buffer came from `take` and is not used again. If the
    /// length is over the data room, `chain` follows.
    unsafe fn deliver(&self, burst: Self::Burst, row: usize, buffer: BufferPtr, frame: RxMeta<u32>);
    /// For any frames, or for those with this status.
    fn stamp(&self, status: Option<u32>) -> Self::Stamp;
    /// As `deliver`, for the first `count` of `V::WORDS` buffers. It may write the others' headers.
    ///
    /// # Safety
    /// The first `count` are as for `deliver`, and the others came from `take` too.
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        stamp: Self::Stamp,
        burst: Self::Burst,
        row: usize,
        buffers: &[BufferPtr],
        frames: RxMeta<V>,
        count: usize,
    );
    /// Adds the same to each of some delivered packets.
    ///
    /// # Safety
    /// The rows were delivered in this burst.
    unsafe fn annotate(&self, burst: Self::Burst, rows: Range<usize>, extras: Extras);
    /// Notes that a packet is of merged TCP segments. Returns the bytes of its first buffer, and its length.
    ///
    /// # Safety
    /// The row was delivered in this burst, and has been chained and annotated.
    unsafe fn mark_merged(&self, burst: Self::Burst, row: usize, segments: u8) -> (*mut [u8], u32);
    /// Notes which member of a shared queue a packet came by.
    ///
    /// # Safety
    /// The row was delivered in this burst, and has been annotated.
    unsafe fn label(&self, burst: Self::Burst, row: usize, member: u16);
    /// Continues a delivered packet in further buffers, which have no headroom.
    ///
    /// # Safety
    /// The row was delivered in this burst, and `tails` are as for `deliver`, and just enough.
    unsafe fn chain(&self, burst: Self::Burst, row: usize, tails: &[BufferPtr]);

    /// Makes a slab of so many large buffers, `pitch` bytes each, that can be lent to packets.
    fn make_slab(&mut self, _buffers: u32, _pitch: usize) -> Option<SlabMemory> {
        None
    }
    /// Whether any packet may still point into this large buffer, or none ever can.
    fn is_lent(&self, _buffer: u32) -> bool {
        false
    }
    /// Has `attach` use a large buffer that is not lent, unless that one cannot be.
    fn begin_loan(&mut self, _buffer: u32) -> bool {
        false
    }
    /// Has a delivered packet use `room` bytes of the large buffer in place of its own.
    ///
    /// # Safety
    /// A loan is open. Those bytes start with the headroom, hold the frame, and are nobody else's.
    unsafe fn attach(&mut self, _packet: BufferPtr, _start: *mut u8, _room: u16) {}
    /// No more packets will be attached. The large buffer stays lent until the last is freed.
    fn end_loan(&mut self) {}
}

impl<Burst: Copy> Rows<Burst> {
    /// Adds to the packet that was delivered `back` rows ago, counting from 1.
    #[inline(always)]
    pub(in crate::datapath) fn annotate<B: RxBuffers<Burst = Burst>>(
        &self,
        buffers: &B,
        back: usize,
        extras: Extras,
    ) {
        assert!((1..=self.next).contains(&back));
        let row = self.next - back;
        // SAFETY: the rows before `next` hold packets.
        unsafe { buffers.annotate(self.burst, row..row + 1, extras) }
    }

    /// Adds the same to each of the last `count` packets.
    #[inline(always)]
    pub(in crate::datapath) fn annotate_last<B: RxBuffers<Burst = Burst>>(
        &self,
        buffers: &B,
        count: usize,
        extras: Extras,
    ) {
        assert!(count <= self.next);
        // SAFETY: the rows before `next` hold packets.
        unsafe { buffers.annotate(self.burst, self.next - count..self.next, extras) }
    }
}
