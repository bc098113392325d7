//! A descriptor for one packet: chains, inline headers, VLAN tags and segmentation.

use pollux_mempool::driver::copy_frame;

use super::descriptor::{self, Draft, MAX_BLOCKS, Operation};
use super::general::{NO_KEY, Refusal, TOO_LONG, TOO_SHORT};
use super::offload::{self, TAGGED_HEADER, VLAN_TAG};
use super::plan::{MAX_SEGMENTS, MIN_FRAME};
use super::recipe::{BAD_TSO_HEADER, Recipe};
use super::sender::Sender;
use crate::buffers::{Outgoing, TxBuffers};

/// The two MAC addresses, which a tag follows.
const ADDRESSES: usize = 12;

const TOO_MANY: Refusal = Refusal::Never("it has over 40 segments");

/// A packet's length, or some length over `limit`. Most often its first segment decides.
///
/// # Safety
/// The packet is the caller's.
#[inline(always)]
unsafe fn len_up_to<B: TxBuffers>(packet: &Outgoing, limit: usize) -> usize {
    let first = packet.first.len as usize;
    if first > limit {
        return first;
    }
    // SAFETY: the caller's promise.
    let segments = unsafe { packet.segments::<B>() }.take(MAX_SEGMENTS);
    segments.map(|segment| segment.len as usize).sum()
}

impl<B: TxBuffers> Sender<B> {
    /// Returns the bytes that will go on the wire. It walks the chain once: a refusal on the way
    /// costs nothing, since neither the descriptor nor the buffers count until the end.
    ///
    /// # Safety
    /// The packet is the caller's to give, and no descriptor is open.
    #[inline(always)]
    pub(super) unsafe fn single(
        &mut self,
        packet: &Outgoing,
        recipe: &Recipe,
    ) -> Result<u64, Refusal> {
        let (tag, room) = (recipe.tag, self.held.room());
        // SAFETY: the caller's promise. The ring has room for the largest descriptor, and this one
        // inlines no more than the packet has, or than leaves room for its pointers.
        unsafe {
            let inline = self.inline_len(packet, recipe)?;
            if !self.ring.has_room(MAX_BLOCKS) {
                return Err(Refusal::Full);
            }
            let mut draft = Draft::new(self.ring.next(), recipe.ethernet);
            let header = draft.inline_header(inline + tag);
            let (mut count, mut len) = (0, 0);
            for mut segment in packet.segments::<B>() {
                if count == room.min(MAX_SEGMENTS) {
                    return Err(if count == MAX_SEGMENTS {
                        TOO_MANY
                    } else {
                        Refusal::Full
                    });
                }
                self.held.stage(count, segment.buffer);
                let before = len;
                (count, len) = (count + 1, len + segment.len as usize);
                if before < inline {
                    let copied = inline.min(len) - before;
                    copy_frame(segment.data, header.add(tag + before), copied);
                    (segment.data, segment.len) =
                        (segment.data.add(copied), segment.len - copied as u32);
                }
                // A length of zero would mean 2 GiB to the card.
                if segment.len > 0 {
                    let key = self.held.buffers.key(segment).ok_or(NO_KEY)?;
                    draft.point_to(segment.data, segment.len, key);
                }
            }
            if len < MIN_FRAME as usize {
                return Err(TOO_SHORT);
            }
            let (operation, frames) = match recipe.tso_header > 0 {
                true => (Operation::Segment, self.frames(len - inline, recipe)?),
                false if len + tag > self.rules.longest as usize => return Err(TOO_LONG),
                false => (Operation::Send, 1),
            };
            if tag > 0 {
                header.copy_from(header.add(VLAN_TAG), ADDRESSES);
                let [high, low] = recipe.vlan_tci.to_be_bytes();
                let place = header.add(ADDRESSES).cast::<[u8; VLAN_TAG]>();
                place.write([0x81, 0x00, high, low]);
            }
            if len == inline {
                self.held.free_staged(count);
            } else {
                self.held.take_staged(count, false);
            }
            self.ring
                .commit(draft, operation, frames, self.held.added());
            Ok((len - inline + usize::from(frames) * (inline + tag)) as u64)
        }
    }

    /// The frames that the card cuts a payload into.
    #[inline(always)]
    pub(super) fn frames(&self, payload: usize, recipe: &Recipe) -> Result<u16, Refusal> {
        let segment_size = recipe.segment_size;
        let first = recipe.tso_header + recipe.tag + payload.min(segment_size as usize);
        if first > self.rules.longest as usize {
            return Err(Refusal::Never(
                "its segments are longer than the port's MTU allows; lower the segment size",
            ));
        }
        let possible = payload <= self.rules.max_tso as usize;
        let frames = possible.then(|| (payload as u32).div_ceil(segment_size).max(1));
        frames
            .and_then(|frames| frames.try_into().ok())
            .ok_or(Refusal::Never(
                "its payload or segment size is beyond the card's segmentation",
            ))
    }

    /// The packet's bytes that go inline. A tag adds to them.
    #[inline(always)]
    unsafe fn inline_len(&self, packet: &Outgoing, recipe: &Recipe) -> Result<usize, Refusal> {
        let (header, whole) = (recipe.tso_header, self.rules.inline_whole);
        // SAFETY: the caller's promise.
        unsafe {
            if header > 0 {
                let present = header <= len_up_to::<B>(packet, header);
                return present
                    .then_some(header)
                    .ok_or(Refusal::Never(BAD_TSO_HEADER));
            }
            let least = self.least_inline(packet, recipe.tag);
            let len = len_up_to::<B>(packet, whole.max(least));
            let fits = len + recipe.tag <= whole && recipe.may_inline;
            Ok(if fits { len } else { least.min(len) })
        }
    }

    /// A card that wants a header inline silently drops a frame with less than all of L2 there.
    #[inline(always)]
    unsafe fn least_inline(&self, packet: &Outgoing, tag: usize) -> usize {
        if self.rules.inline_least == 0 {
            return if tag > 0 { TAGGED_HEADER - tag } else { 0 };
        }
        let (mut room, mut least) = ([0; 64], self.rules.inline_least);
        // SAFETY: no segment is freed meanwhile.
        unsafe {
            // No card needs this much, so the excess gives way to the pointers.
            if least > descriptor::header_room(MAX_SEGMENTS) {
                let pointers = packet.segments::<B>().take(MAX_SEGMENTS).count();
                least = least.min(descriptor::header_room(pointers));
            }
            offload::l2_headers(packet.head::<B>(&mut room)).max(least - tag)
        }
    }
}
