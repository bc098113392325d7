//! What the burst routines need of a packet buffer.
//!
//! They are compiled once for the native buffer and once for DPDK's, so every method here that a
//! burst calls must be `#[inline(always)]`.

use std::ops::Range;

use pollux_mempool::{TxFlags, TxOffload};

use super::simd::Lanes;
use crate::memory::{KeepAlive, Word};

/// The address of a buffer's header, whatever its kind.
pub type BufferPtr = *mut u8;

/// Memory for a vector to load or store.
///
/// # Safety
/// It is aligned to a word, and is valid, and borrowed by nothing else, while the result is used.
#[inline(always)]
pub unsafe fn words<'a, const N: usize>(start: *const u8) -> &'a [Word; N] {
    // SAFETY: the memory is valid, and any bytes make words.
    unsafe { &*start.cast() }
}

/// Shows that the card has let go of a queue's buffers.
#[derive(Clone, Copy)]
pub struct Quiet(());

impl Quiet {
    /// # Safety
    /// The queue has posted nothing since it was made or reset, or it or its card has gone.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

/// The rows of a burst that a queue has yet to fill, or to send.
pub struct Rows<Burst> {
    pub(super) burst: Burst,
    pub(super) next: usize,
    pub(super) end: usize,
}

impl<Burst: Copy> Rows<Burst> {
    /// # Safety
    /// The burst has these rows for as long as this is used, and it is given to one queue, once.
    /// To receive, they are free, and any rows before them hold packets. To send, they hold packets,
    /// and those that the queue takes are its own.
    #[inline(always)]
    pub unsafe fn new(burst: Burst, rows: Range<usize>) -> Self {
        let (next, end) = (rows.start, rows.end);
        Self { burst, next, end }
    }

    #[inline(always)]
    pub(crate) fn left(&self) -> usize {
        self.end - self.next
    }

    /// A copy that ends after `count` rows, whose progress the caller takes back.
    #[inline(always)]
    pub(super) fn first(&self, count: usize) -> Self {
        let end = self.next + count;
        Self { end, ..*self }
    }

    /// The data of the packet to send that is so many rows ahead, if it is like the pattern.
    #[inline(always)]
    pub(super) fn alike<B: TxBuffers<Burst = Burst>>(
        &self,
        pattern: &B::Pattern,
        ahead: usize,
    ) -> Option<Segment> {
        assert!(ahead < self.left());
        // SAFETY: the rows that a send has left hold packets.
        unsafe { B::alike(pattern, self.burst, self.next + ahead) }
    }

    /// As `alike`, for `V::LANES` packets.
    #[inline(always)]
    pub(super) fn alike_lanes<B: TxBuffers<Burst = Burst>, V: Lanes>(
        &self,
        pattern: &B::Pattern,
        ahead: usize,
    ) -> Spans<V> {
        assert!(ahead + V::LANES <= self.left());
        // SAFETY: the rows that a send has left hold packets.
        unsafe { B::alike_lanes(pattern, self.burst, self.next + ahead) }
    }

    /// Adds to the packet that was delivered `back` rows ago, counting from 1.
    #[inline(always)]
    pub(super) fn annotate<B: RxBuffers<Burst = Burst>>(
        &self,
        buffers: &B,
        back: usize,
        extras: Extras,
    ) {
        assert!((1..=self.next).contains(&back));
        // SAFETY: the rows before `next` hold packets.
        unsafe { buffers.annotate(self.burst, self.next - back, extras) }
    }
}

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
    /// Adds to a delivered packet.
    ///
    /// # Safety
    /// The row was delivered in this burst.
    unsafe fn annotate(&self, burst: Self::Burst, row: usize, extras: Extras);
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

/// One buffer of a packet to send.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    /// The buffer.
    pub buffer: BufferPtr,
    /// Its first byte.
    pub data: *const u8,
    /// Its bytes.
    pub len: u32,
}

impl Segment {
    /// # Safety
    /// The buffer is not freed or written while the bytes are in use.
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: `TxBuffers` makes a segment readable until it is freed.
        unsafe { std::slice::from_raw_parts(self.data, self.len as usize) }
    }
}

/// A packet to send, of any kind.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing {
    /// Its first buffer.
    pub first: Segment,
    /// Whether others follow.
    pub chained: bool,
    /// The tag to insert, if it asks for one.
    pub vlan_tci: u16,
}

impl Outgoing {
    /// Its segments. Each one's successor is read before it is yielded, so it may be freed.
    ///
    /// # Safety
    /// The packet is the caller's.
    #[inline(always)]
    pub(crate) unsafe fn segments<B: TxBuffers>(&self) -> impl Iterator<Item = Segment> + use<B> {
        let (chained, mut next) = (self.chained, Some(self.first));
        std::iter::from_fn(move || {
            let segment = next?;
            // SAFETY: the segment belongs to a chain that the caller owns.
            next = chained
                .then(|| unsafe { B::next(segment.buffer) })
                .flatten();
            Some(segment)
        })
    }

    /// # Safety
    /// The packet is the caller's, and is not used again.
    pub(crate) unsafe fn free<B: TxBuffers>(self, buffers: &mut B) {
        // SAFETY: each segment's successor is read before it is freed.
        unsafe {
            self.segments::<B>()
                .for_each(|it| buffers.free(&[it.buffer]))
        }
    }

    /// Gathers as many of its first bytes as there is room for.
    ///
    /// # Safety
    /// The packet is the caller's.
    #[inline(always)]
    pub(crate) unsafe fn head<'a, B: TxBuffers>(&self, room: &'a mut [u8]) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: no segment is freed meanwhile.
        for bytes in unsafe { self.segments::<B>().map(|it| it.bytes()) } {
            let part = bytes.len().min(room.len() - len);
            room[len..len + part].copy_from_slice(&bytes[..part]);
            len += part;
        }
        &room[..len]
    }
}

/// Where most of a burst's packets come from: those that are one buffer of that pool, under that key.
/// One that also asks for checksums at most is plain.
#[derive(Debug, Clone, Copy)]
pub struct Origin<Pattern> {
    /// Their pool.
    pub pool: *mut u8,
    /// Their memory key.
    pub lkey: u32,
    /// Whether `recycle` can free them.
    pub recyclable: bool,
    /// What tells them from other packets.
    pub pattern: Pattern,
}

/// Packets, one in each lane.
#[derive(Debug, Clone, Copy)]
pub struct Spans<V> {
    /// The first byte, in the lane's low half.
    pub data: V,
    /// The length, in the lane's first word. It is under 65,536 in a plain packet.
    pub len: V,
    /// Not zero if any of them is unlike the pattern.
    pub unlike: V,
}

/// The packets of a transmit ring.
///
/// # Safety
/// Segments are readable until they are freed, and keys cover them. Every method asks that the rows
/// it is given hold packets, and that its caller owns the buffers.
pub unsafe trait TxBuffers: Send + 'static {
    /// The rows that a burst sends.
    type Burst: Copy;
    /// How plain packets are recognised.
    type Pattern: Copy;
    /// What a packet asks of the card, but for its tag's value, in a form that is quick to compare.
    type Request: Copy + PartialEq;

    /// Each row's first buffer.
    unsafe fn buffers(burst: Self::Burst) -> *const BufferPtr;
    /// Where plain packets come from, as far as is known. There is at least one row.
    unsafe fn origin(
        &mut self,
        burst: Self::Burst,
        rows: Range<usize>,
    ) -> Option<Origin<Self::Pattern>>;
    /// Has `origin` suit these rows, which it may not have done.
    #[inline(always)]
    unsafe fn learn(&mut self, _burst: Self::Burst, _rows: Range<usize>) {}
    /// What `row` asks for, in a form that is quick to read and is zero for nothing. The card makes
    /// no difference between TCP's checksum and UDP's, so neither should this.
    unsafe fn asked(pattern: &Self::Pattern, burst: Self::Burst, row: usize) -> u64;
    /// The checksums that that stands for, unless it has more than checksums.
    fn checksums(asked: u64) -> Option<TxFlags>;
    /// The pattern of the origin's packets that ask for that.
    fn narrow(pattern: &Self::Pattern, asked: u64) -> Self::Pattern;
    /// As `narrow`, for those that ask for any checksums, or none.
    fn widen(pattern: &Self::Pattern) -> Self::Pattern;
    /// The data of `row`, if it is like a narrowed pattern.
    unsafe fn alike(pattern: &Self::Pattern, burst: Self::Burst, row: usize) -> Option<Segment>;
    /// Holds `V::LANES` rows against a narrowed pattern.
    unsafe fn alike_lanes<V: Lanes>(
        pattern: &Self::Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Spans<V>;
    /// Frees one or more packets of a pool that were recyclable when they were sent.
    unsafe fn recycle(&mut self, pool: *mut u8, buffers: &[BufferPtr]);

    /// Describes any packet, and what it asks of the card.
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, Self::Request);
    /// Whether packets that are like one narrowed pattern may yet differ from this request.
    #[inline(always)]
    fn has_fields(&self, _request: &Self::Request) -> bool {
        true
    }
    /// Spells a request out.
    fn offload(&self, request: &Self::Request) -> TxOffload;
    /// When a packet that makes this request is to leave, if it says.
    #[inline(always)]
    unsafe fn send_time(&self, _request: &Self::Request, _buffer: BufferPtr) -> Option<u64> {
        None
    }
    /// The segment after this buffer, in a chained packet.
    unsafe fn next(buffer: BufferPtr) -> Option<Segment>;
    /// The memory key of a segment. Without one, it has logged why.
    unsafe fn lkey(&mut self, segment: Segment) -> Option<u32>;
    /// Frees single segments, whatever follows them.
    unsafe fn free(&mut self, buffers: &[BufferPtr]);
}
