//! Sends plain packets, which are alike in all but address and length, many to a descriptor.

use pollux_mempool::TxFlags;

use super::descriptor::{self, Draft, HEADER_UNITS, MAX_BLOCKS, MAX_UNITS, Operation};
use super::offload;
use super::plan::{MAX_PACKETS, MIN_FRAME, is_sendable};
use super::sender::Sender;
use crate::buffers::{Likeness, TxBuffers};
use crate::caps::MultiPacket;
use crate::simd::{Lanes, Level};
use crate::wqe::data_segments;

/// All that a plain packet may ask for. A tunnel's headers must be read.
const CHECKSUMS: TxFlags = TxFlags::IP_CHECKSUM
    .union(TxFlags::TCP_CHECKSUM)
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::OUTER_IP_CHECKSUM);

/// The rows that are to share a descriptor.
struct Batch<'a, B: TxBuffers> {
    burst: B::Burst,
    row: usize,
    end: usize,
    like: &'a Likeness<B::Pattern>,
    longest: u32,
    draft: Draft,
    /// Where some are inlined, a bit for each of the others.
    pointed: u32,
    bytes: u64,
}

impl<B: TxBuffers> Sender<B> {
    /// Takes rows from the first, for as long as they are alike and fit. Returns how many.
    ///
    /// # Safety
    /// The burst has `count` packets, which are the caller's to give.
    #[inline(always)]
    pub(super) unsafe fn plain<L: Level>(
        &mut self,
        burst: B::Burst,
        count: usize,
        bytes: &mut u64,
    ) -> usize {
        let (room, inline) = (self.held.room(), self.rules.inline_multi);
        // Apart from the test below, so that a constant count of 1 stays constant.
        if room == 0 {
            return 0;
        }
        let count = count.min(room);
        // A lone packet is inlined in an ordinary descriptor.
        if self.rules.multi != MultiPacket::Enhanced || count <= usize::from(inline > 0) {
            return 0;
        }
        // SAFETY: the caller's promise; each descriptor has room before it is written.
        unsafe {
            let Some(like) = self.held.buffers.likeness(burst, 0) else {
                return 0;
            };
            if like.new_pool {
                self.held.mark_mixed();
            }
            if !(self.rules.allowed & CHECKSUMS).contains(like.flags) {
                return 0;
            }
            let (ethernet, mut row) = (offload::checksums(like.flags), 0);
            // The first rows, while all are inlined. They are freed at once, in one piece.
            let mut inlined = 0;
            while row < count {
                let end = count.min(row + MAX_PACKETS);
                let blocks = if inline > 0 {
                    MAX_BLOCKS
                } else {
                    descriptor::blocks(HEADER_UNITS + end - row)
                };
                if !self.ring.has_room(blocks) {
                    break;
                }
                let draft = Draft::new(self.ring.next(), ethernet);
                let mut batch = Batch::<B> {
                    burst,
                    row,
                    end,
                    like: &like,
                    longest: self.rules.longest,
                    draft,
                    pointed: 0,
                    bytes: 0,
                };
                let alike = if inline > 0 {
                    batch.copy(inline)
                } else {
                    batch.point::<L>()
                };
                let taken = batch.row - row;
                if taken > 0 {
                    let lone = taken == 1 && inline == 0;
                    let operation = if lone {
                        Operation::Send
                    } else {
                        Operation::EnhancedMulti
                    };
                    let handles = B::handles(burst).add(row);
                    if inline == 0 {
                        self.held.extend(handles, taken);
                    } else if batch.pointed == 0 && inlined == row {
                        self.held.extend_holes(taken);
                        inlined += taken;
                    } else {
                        self.held.extend_some(handles, taken, batch.pointed);
                    }
                    self.ring
                        .commit(batch.draft, operation, taken as u16, self.held.added());
                    *bytes += batch.bytes;
                    row = batch.row;
                }
                if !alike {
                    break;
                }
            }
            if inlined > 0 {
                let copied = std::slice::from_raw_parts(B::handles(burst), inlined);
                self.held.buffers.recycle(copied);
            }
            row
        }
    }
}

impl<B: TxBuffers> Batch<'_, B> {
    /// Points to each packet. Returns false at one that is unlike the rest.
    ///
    /// # Safety
    /// Here and below: the rows hold packets, and the descriptor has room.
    #[inline(always)]
    unsafe fn point<L: Level>(&mut self) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if L::VECTOR {
                self.point_lanes::<L::Wide>();
            }
            while self.row < self.end {
                match B::plain(&self.like.pattern, self.burst, self.row) {
                    Some(packet) if is_sendable(packet.len, self.longest) => {
                        self.draft.point_to(packet.data, packet.len, self.like.key);
                        self.bytes += u64::from(packet.len);
                    }
                    _ => return false,
                }
                self.row += 1;
            }
        }
        true
    }

    /// Takes all the whole vectors, or none if any packet in them is unlike the rest.
    #[inline(always)]
    unsafe fn point_lanes<V: Lanes>(&mut self) {
        let count = (self.end - self.row) / V::LANES * V::LANES;
        if count == 0 {
            return;
        }
        // With the bias, the longest frame is `u32::MAX`. One that is longer wraps round, so one
        // minimum finds both those and the short.
        let (bias, floor) = (!self.longest, MIN_FRAME.wrapping_add(!self.longest));
        let (mut unlike, mut bytes, mut lowest) = (V::splat(0), V::splat(0), V::splat(floor));
        for i in (0..count).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let spans = B::plain_lanes::<V>(&self.like.pattern, self.burst, self.row + i);
                data_segments(spans.data, spans.len, self.like.key)
                    .store(self.draft.end().add(i * descriptor::UNIT));
                (unlike, bytes, lowest) = (
                    unlike | spans.unlike,
                    bytes.add32(spans.len),
                    lowest.min(spans.len.add32(V::splat(bias))),
                );
            }
        }
        let wrong = unlike | (lowest ^ V::splat(floor)) & V::repeat(u32::MAX.into());
        if !wrong.any(wrong) {
            self.row += count;
            self.draft.units += count;
            self.bytes += u64::from(bytes.sum_lanes());
        }
    }

    /// Copies packets of at most `inline` bytes in and points to the others, until it is full.
    #[inline(always)]
    unsafe fn copy(&mut self, inline: u32) -> bool {
        let first = self.row;
        while self.row < self.end {
            // SAFETY: the caller's promise, and the size is checked.
            unsafe {
                let Some(packet) = B::plain(&self.like.pattern, self.burst, self.row)
                    .filter(|it| is_sendable(it.len, self.longest))
                else {
                    return false;
                };
                let units = if packet.len <= inline {
                    descriptor::packet_units(packet.len)
                } else {
                    1
                };
                if self.draft.units + units > MAX_UNITS {
                    break;
                }
                if packet.len <= inline {
                    self.draft.inline_packet(packet.data, packet.len);
                } else {
                    self.draft.point_to(packet.data, packet.len, self.like.key);
                    self.pointed |= 1 << (self.row - first);
                }
                self.bytes += u64::from(packet.len);
            }
            self.row += 1;
        }
        true
    }
}
