//! What the burst routines need of a packet buffer.
//!
//! They are compiled once for the native buffer and once for DPDK's, so every method here that a
//! burst calls must be `#[inline(always)]`.

use std::any::Any;
use std::sync::Arc;

use pollux_mempool::{TxFlags, TxOffload};

use crate::simd::Lanes;

/// The address of a buffer's header, whatever its kind.
pub type Handle = *mut u8;

/// Something that must outlive the card's use of a queue.
pub type KeepAlive = Arc<dyn Any + Send + Sync>;

/// The dimensions of a pool's buffers.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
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
}

impl Shape {
    /// The bytes in a buffer that continues a packet, and so needs no headroom.
    #[inline(always)]
    pub fn tail_room(self) -> u32 {
        self.headroom + self.data_room
    }

    /// The bytes in a packet of so many buffers.
    #[inline(always)]
    pub(crate) fn room(self, segments: u32) -> u32 {
        self.data_room + (segments - 1) * self.tail_room()
    }

    /// The buffers after the first that a frame needs.
    #[inline(always)]
    pub(crate) fn tails_for(self, len: u32) -> usize {
        match len.saturating_sub(self.data_room) {
            0 => 0,
            rest => rest.div_ceil(self.tail_room().max(1)) as usize,
        }
    }
}

/// Buffers with one key, whose data is at one distance from the header.
#[derive(Debug, Clone, Copy)]
pub struct Uniform {
    /// From the handle to the end of the headroom.
    pub offset: u32,
    /// The memory key.
    pub key: u32,
}

/// What the card said of one frame, or in a vector of several.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival<T> {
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
    /// The card's clock.
    pub timestamp: Option<u64>,
}

/// A pool that fills a receive ring, and the way its buffers become packets.
///
/// # Safety
/// Buffers that `take` gives are the caller's alone, are as `shape` says, and stay mapped and
/// registered while the keepsake lives.
pub unsafe trait RxBuffers: Send + 'static {
    /// The rows that a burst fills.
    type Burst: Copy;

    /// The pool's dimensions.
    fn shape(&self) -> Shape;
    /// Keeps the pool's memory registered.
    fn keep_alive(&self) -> KeepAlive;

    /// Takes `count` buffers, or none.
    ///
    /// # Safety
    /// `into` has `count` initialised entries.
    unsafe fn take(&mut self, into: *mut Handle, count: usize) -> bool;
    /// Gives back buffers that never became packets.
    ///
    /// # Safety
    /// They came from `take`, and are not used again.
    unsafe fn give(&mut self, buffers: &[Handle]);
    /// The end of a buffer's headroom, and its memory key.
    ///
    /// # Safety
    /// It came from `take`.
    unsafe fn locate(&mut self, buffer: Handle) -> (*mut u8, u32);

    /// Makes a buffer the packet of `row`.
    ///
    /// # Safety
    /// The burst has that row, and the buffer came from `take` and is not used again. If the
    /// length is over the data room, `chain` follows.
    unsafe fn deliver(&self, burst: Self::Burst, row: usize, buffer: Handle, frame: Arrival<u32>);
    /// As `deliver`, for `V::WORDS` rows and buffers.
    ///
    /// # Safety
    /// As for `deliver`.
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        burst: Self::Burst,
        row: usize,
        buffers: *const Handle,
        frames: Arrival<V>,
    );
    /// Adds to a delivered packet.
    ///
    /// # Safety
    /// The row was delivered in this burst.
    unsafe fn annotate(&self, burst: Self::Burst, row: usize, extras: Extras);
    /// Continues a delivered packet in further buffers, which have no headroom.
    ///
    /// # Safety
    /// The row was delivered in this burst, and `tails` are as for `deliver`, and just enough.
    unsafe fn chain(&self, burst: Self::Burst, row: usize, tails: &[Handle]);
}

/// One buffer of a packet to send.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    /// The buffer.
    pub buffer: Handle,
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
}

impl Outgoing {
    /// Its segments. Each one's successor is read before it is yielded, so it may be freed.
    ///
    /// # Safety
    /// The packet is the caller's.
    #[inline(always)]
    pub(crate) unsafe fn segments<B: TxBuffers>(&self) -> impl Iterator<Item = Segment> + use<B> {
        let chained = self.chained;
        std::iter::successors(Some(self.first), move |it| {
            if chained {
                // SAFETY: the caller's promise.
                unsafe { B::next(it.buffer) }
            } else {
                None
            }
        })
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

/// What plain packets in a row have in common. A plain packet is one buffer with no other owner,
/// and asks for checksums at most.
#[derive(Debug, Clone, Copy)]
pub struct Likeness<T> {
    /// Their memory key.
    pub key: u32,
    /// What they ask for. With more than checksums, they are not plain after all.
    pub flags: TxFlags,
    /// Whether `recycle` has just turned to another pool, theirs.
    pub new_pool: bool,
    /// What `plain` compares.
    pub pattern: T,
}

/// Plain packets, one in each lane.
#[derive(Debug, Clone, Copy)]
pub struct Spans<V> {
    /// The first byte, in the lane's low half.
    pub data: V,
    /// The length, in the lane's first word. It is under 65,536.
    pub len: V,
    /// Not zero if any of them is unlike the pattern.
    pub unlike: V,
}

/// The packets of a transmit ring.
///
/// # Safety
/// Segments are readable until they are freed, and keys cover them.
pub unsafe trait TxBuffers: Send + 'static {
    /// The rows that a burst sends.
    type Burst: Copy;
    /// How plain packets are recognised.
    type Pattern: Copy;
    /// What a packet asks of the card, in a form that is quick to read and to compare.
    type Request: Copy + PartialEq;

    /// Each row's first buffer.
    ///
    /// # Safety
    /// Here and below: the rows named hold packets, and the buffers named are the caller's.
    unsafe fn handles(burst: Self::Burst) -> *const Handle;
    /// What packets must share with `row`, if that is plain.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn likeness(
        &mut self,
        burst: Self::Burst,
        row: usize,
    ) -> Option<Likeness<Self::Pattern>>;
    /// The data of `row`, if it is like the pattern.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn plain(pattern: &Self::Pattern, burst: Self::Burst, row: usize) -> Option<Segment>;
    /// As `plain`, for `V::LANES` rows.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn plain_lanes<V: Lanes>(
        pattern: &Self::Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Spans<V>;
    /// Frees packets that were plain when they were sent, of the pool that `likeness` last saw.
    ///
    /// # Safety
    /// As for `handles`; there is at least one, and they are not used again.
    unsafe fn recycle(&mut self, buffers: &[Handle]);

    /// Whether `recycle` could free this unchained packet, whatever it asks of the card.
    ///
    /// # Safety
    /// As for `handles`.
    #[inline(always)]
    unsafe fn is_recyclable(&self, _buffer: Handle) -> bool {
        false
    }

    /// Describes any packet, and what it asks of the card.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn describe(&self, burst: Self::Burst, row: usize) -> (Outgoing, Self::Request);
    /// Spells a request out.
    fn offload(&self, request: &Self::Request) -> TxOffload;
    /// The segment after this buffer, in a chained packet.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn next(buffer: Handle) -> Option<Segment>;
    /// The memory key of a segment. Without one, it has logged why.
    ///
    /// # Safety
    /// As for `handles`.
    unsafe fn key(&mut self, segment: Segment) -> Option<u32>;
    /// Frees single segments, whatever follows them.
    ///
    /// # Safety
    /// As for `handles`, and they are not used again.
    unsafe fn free(&mut self, buffers: &[Handle]);
}
