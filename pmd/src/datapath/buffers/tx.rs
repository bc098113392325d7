//! What the send burst needs of its packets.

use std::ops::Range;

use pollux_mempool::{TxFlags, TxOffload};

use super::{BufferPtr, Rows};
use crate::datapath::simd::Lanes;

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
    type Request: Copy + PartialEq + Send;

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
    /// Describes `row`, if it is one buffer of the origin and makes this request. The pattern is narrowed
    /// to the request.
    unsafe fn repeats(
        &self,
        request: &Self::Request,
        pattern: &Self::Pattern,
        burst: Self::Burst,
        row: usize,
    ) -> Option<Outgoing>;
    /// Loosens the narrowed pattern of a request with metadata, for use together with `metadata`.
    #[inline(always)]
    fn loosen(pattern: &Self::Pattern) -> Self::Pattern {
        *pattern
    }
    /// The metadata of `row`. If there is any and the row is like the loosened pattern, it is one
    /// buffer of the origin and has the flags of the request, which the port allows.
    unsafe fn metadata(
        &self,
        request: &Self::Request,
        burst: Self::Burst,
        row: usize,
    ) -> Option<u32>;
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

impl<Burst: Copy> Rows<Burst> {
    /// The data of the packet to send that is so many rows ahead, if it is like the pattern.
    #[inline(always)]
    pub(in crate::datapath) fn alike<B: TxBuffers<Burst = Burst>>(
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
    pub(in crate::datapath) fn alike_lanes<B: TxBuffers<Burst = Burst>, V: Lanes>(
        &self,
        pattern: &B::Pattern,
        ahead: usize,
    ) -> Spans<V> {
        assert!(ahead + V::LANES <= self.left());
        // SAFETY: the rows that a send has left hold packets.
        unsafe { B::alike_lanes(pattern, self.burst, self.next + ahead) }
    }
}
