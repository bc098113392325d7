//! A descriptor for one packet: chains, inline headers, VLAN tags and segmentation.

use pollux_mempool::TxFlags;

use super::descriptor::{Draft, Ethernet, MAX_BLOCKS, MAX_UNITS, Operation, header_units};
use super::general::{NO_KEY, Refusal, TOO_SHORT};
use super::offload::{self, MAX_TSO_HEADER, TAGGED_HEADER, VLAN_TAG};
use super::plan::{MAX_SEGMENTS, MIN_FRAME};
use super::sender::Sender;
use crate::buffers::{Outgoing, Segment, TxBuffers};

/// The two MAC addresses, which a tag follows.
const ADDRESSES: usize = 12;

/// How a packet goes out.
struct Layout {
    operation: Operation,
    /// The packet's bytes that go inline. A tag adds to them.
    inline: usize,
    frames: usize,
    wire_bytes: usize,
}

impl<B: TxBuffers> Sender<B> {
    /// Returns the bytes that will go on the wire.
    ///
    /// # Safety
    /// The packet is the caller's to give, and no descriptor is open.
    #[inline(always)]
    pub(super) unsafe fn single(
        &mut self,
        packet: &Outgoing,
        ethernet: Ethernet,
    ) -> Result<u64, Refusal> {
        // SAFETY: the caller's promise. The ring has room for the largest descriptor, and the
        // layout is no larger and inlines no more than the packet has.
        unsafe {
            let segments = packet.segments::<B>().take(MAX_SEGMENTS + 1);
            let (count, len) = segments.fold((0, 0), |(count, len), it| {
                (count + 1, len + it.len as usize)
            });
            let layout = self.layout(packet, count, len)?;
            if self.held.room() < count || !self.ring.has_room(MAX_BLOCKS) {
                return Err(Refusal::Full);
            }
            let mut draft = Draft::new(self.ring.next(), ethernet);
            let tag = offload::inserted(packet.offload.flags);
            let header = draft.inline_header(layout.inline + tag);
            let mut to_copy = layout.inline;
            for segment in packet.segments::<B>() {
                let copied = to_copy.min(segment.len as usize);
                if copied > 0 {
                    crate::copy::frame(
                        segment.data,
                        header.add(tag + layout.inline - to_copy),
                        copied,
                    );
                    to_copy -= copied;
                }
                // A length of zero would mean 2 GiB to the card.
                let rest = Segment {
                    data: segment.data.add(copied),
                    len: segment.len - copied as u32,
                    ..segment
                };
                if rest.len > 0 {
                    draft.point_to(
                        rest.data,
                        rest.len,
                        self.held.buffers.key(rest).ok_or(NO_KEY)?,
                    );
                }
            }
            if tag > 0 {
                header.copy_from(header.add(VLAN_TAG), ADDRESSES);
                let [high, low] = packet.offload.vlan_tci.to_be_bytes();
                header
                    .add(ADDRESSES)
                    .cast::<[u8; VLAN_TAG]>()
                    .write([0x81, 0x00, high, low]);
            }
            packet
                .segments::<B>()
                .for_each(|segment| self.held.push(segment.buffer));
            self.ring.commit(
                draft,
                layout.operation,
                layout.frames as u16,
                self.held.added(),
            );
            Ok(layout.wire_bytes as u64)
        }
    }

    #[inline(always)]
    unsafe fn layout(
        &self,
        packet: &Outgoing,
        segments: usize,
        len: usize,
    ) -> Result<Layout, Refusal> {
        let (asked, rules) = (&packet.offload, &self.rules);
        let tag = offload::inserted(asked.flags);
        if segments > MAX_SEGMENTS {
            return Err(Refusal::Never("it has over 40 segments"));
        }
        if len < MIN_FRAME as usize {
            return Err(TOO_SHORT);
        }
        if asked.flags.contains(TxFlags::SEGMENT) {
            let header = offload::tso_header(asked);
            if asked.l4_len == 0
                || header > len
                || !(TAGGED_HEADER + 1..=MAX_TSO_HEADER).contains(&(header + tag))
            {
                return Err(Refusal::Never(
                    "its header lengths do not suit segmentation, which takes up to 192 bytes",
                ));
            }
            let payload = (len - header) as u32;
            let frames = payload.div_ceil(asked.segment_size.max(1).into()).max(1) as usize;
            if asked.segment_size == 0 || payload > rules.max_tso || frames > u16::MAX.into() {
                return Err(Refusal::Never(
                    "its payload or segment size is beyond the card's segmentation",
                ));
            }
            let wire_bytes = payload as usize + frames * (header + tag);
            return Ok(Layout {
                operation: Operation::Segment,
                inline: header,
                frames,
                wire_bytes,
            });
        }
        let inline = if len + tag <= rules.inline_whole && !asked.flags.contains(TxFlags::NO_INLINE)
        {
            len
        } else {
            // SAFETY: the caller's promise.
            let inline = unsafe { self.least_inline(packet, tag) }.min(len);
            if inline < len && header_units(inline + tag) + segments > MAX_UNITS {
                return Err(Refusal::Never(
                    "it has too many segments for txq_inline_min",
                ));
            }
            inline
        };
        Ok(Layout {
            operation: Operation::Send,
            inline,
            frames: 1,
            wire_bytes: len + tag,
        })
    }

    /// A card that wants a header inline silently drops a frame with less than all of L2 there.
    #[inline(always)]
    unsafe fn least_inline(&self, packet: &Outgoing, tag: usize) -> usize {
        if self.rules.inline_least == 0 {
            return if tag > 0 { TAGGED_HEADER - tag } else { 0 };
        }
        let (mut head, mut len) = ([0; 64], 0);
        // SAFETY: the caller's promise, and the copy stays inside both.
        unsafe {
            for segment in packet.segments::<B>() {
                let part = (head.len() - len).min(segment.len as usize);
                head.as_mut_ptr()
                    .add(len)
                    .copy_from_nonoverlapping(segment.data, part);
                len += part;
            }
        }
        offload::l2_headers(&head[..len]).max(self.rules.inline_least - tag)
    }
}
