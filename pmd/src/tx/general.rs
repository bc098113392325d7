//! Sends packets of any kind, one at a time, sharing a descriptor between those that can.

use std::ops::Range;

use pollux_mempool::TxFlags;

use super::descriptor::{self, Draft, Ethernet, MAX_BLOCKS, MAX_UNITS, Operation};
use super::offload;
use super::plan::{MAX_LEGACY_PACKETS, MAX_PACKETS, MIN_FRAME};
use super::sender::Sender;
use crate::buffers::{Outgoing, Segment, TxBuffers};
use crate::caps::MultiPacket;

/// Why a packet was not posted.
pub(super) enum Refusal {
    /// It stays the caller's.
    Full,
    /// It can never be sent.
    Never(&'static str),
}

pub(super) const NO_KEY: Refusal = Refusal::Never("its memory cannot be registered");
pub(super) const TOO_SHORT: Refusal = Refusal::Never("it is shorter than an Ethernet header");

/// A multi-packet descriptor that may take more.
struct Shared {
    draft: Draft,
    ethernet: Ethernet,
    packets: usize,
    first_len: u32,
    inlined: bool,
}

impl<B: TxBuffers> Sender<B> {
    /// Takes rows until the ring is full, and returns the first that it did not take.
    ///
    /// # Safety
    /// The rows hold packets, which are the caller's to give.
    #[inline(never)]
    pub(super) unsafe fn general(&mut self, burst: B::Burst, rows: Range<usize>) -> usize {
        let (mut row, mut shared, mut bytes) = (rows.start, None, 0);
        // SAFETY: the caller's promise; a packet is held, freed or left, and only one of them.
        unsafe {
            while row < rows.end {
                let packet = self.held.buffers.describe(burst, row);
                match self.post(&packet, &mut shared, row + 1 < rows.end) {
                    Ok(sent) => bytes += sent,
                    Err(Refusal::Never(reason)) => self.reject(&packet, reason),
                    Err(Refusal::Full) => {
                        self.close(&mut shared);
                        // The card may have made room since this burst began.
                        let freed = self.held.freed();
                        if self.reap() && self.held.freed() != freed {
                            continue;
                        }
                        break;
                    }
                }
                row += 1;
            }
            self.close(&mut shared);
        }
        self.counters.bytes.add(bytes);
        row
    }

    /// Returns the bytes that will go on the wire.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        packet: &Outgoing,
        shared: &mut Option<Shared>,
        more: bool,
    ) -> Result<u64, Refusal> {
        let flags = packet.offload.flags;
        if !self.rules.permit(&packet.offload) {
            return Err(Refusal::Never(
                "it asks for an offload that the port's settings lack",
            ));
        }
        let ethernet = offload::ethernet(&packet.offload)
            .ok_or(Refusal::Never("its tunnel headers end past byte 510"))?;
        let alone = self.rules.multi == MultiPacket::None
            || packet.chained
            || flags.intersects(TxFlags::SEGMENT | TxFlags::VLAN)
            || (shared.is_none() && !more);
        // SAFETY: the caller's promise.
        unsafe {
            if alone {
                self.close(shared);
                return self.single(packet, ethernet);
            }
            let inline =
                packet.first.len <= self.rules.inline_multi && !flags.contains(TxFlags::NO_INLINE);
            self.share(packet.first, ethernet, inline, shared)
        }
    }

    #[inline(always)]
    unsafe fn share(
        &mut self,
        packet: Segment,
        ethernet: Ethernet,
        inline: bool,
        shared: &mut Option<Shared>,
    ) -> Result<u64, Refusal> {
        if packet.len < MIN_FRAME {
            return Err(TOO_SHORT);
        }
        let units = if inline {
            descriptor::packet_units(packet.len)
        } else {
            1
        };
        let takes = |open: &Shared| {
            let alike = match self.rules.multi {
                MultiPacket::Legacy => {
                    open.packets < MAX_LEGACY_PACKETS && open.first_len == packet.len
                }
                _ => open.packets < MAX_PACKETS,
            };
            alike && open.ethernet == ethernet && open.draft.units + units <= MAX_UNITS
        };
        // SAFETY: the caller's promise; an open descriptor has room for the largest.
        unsafe {
            if !shared.as_ref().is_some_and(takes) {
                self.close(shared);
            }
            if self.held.room() == 0 || !self.ring.has_room(MAX_BLOCKS) {
                return Err(Refusal::Full);
            }
            let key = if inline {
                0
            } else {
                self.held.buffers.key(packet).ok_or(NO_KEY)?
            };
            let open = shared.get_or_insert_with(|| {
                let draft = Draft::new(self.ring.next(), ethernet);
                Shared {
                    draft,
                    ethernet,
                    packets: 0,
                    first_len: packet.len,
                    inlined: inline,
                }
            });
            if inline {
                open.draft.inline_packet(packet.data, packet.len);
            } else {
                open.draft.point_to(packet.data, packet.len, key);
            }
            open.packets += 1;
            self.held.push(packet.buffer);
        }
        Ok(packet.len.into())
    }

    #[inline(always)]
    unsafe fn close(&mut self, shared: &mut Option<Shared>) {
        let Some(Shared {
            draft,
            ethernet,
            packets,
            first_len,
            inlined,
        }) = shared.take()
        else {
            return;
        };
        // SAFETY: it was opened at the ring's next place, with room.
        unsafe {
            let operation = if packets == 1 && !inlined {
                Operation::Send
            } else if self.rules.multi == MultiPacket::Legacy {
                draft.set_ethernet(Ethernet {
                    segment_size: (first_len as u16).to_be_bytes(),
                    ..ethernet
                });
                Operation::LegacyMulti
            } else {
                Operation::EnhancedMulti
            };
            self.ring
                .commit(draft, operation, packets as u16, self.held.added());
        }
    }

    #[cold]
    unsafe fn reject(&mut self, packet: &Outgoing, reason: &str) {
        self.counters.rejected.add(1);
        self.reporter
            .warn(format_args!("dropped a packet: {reason}"));
        // SAFETY: the packet is ours, and each segment's successor is read before it is freed.
        unsafe {
            for segment in packet.segments::<B>() {
                self.held.buffers.free(&[segment.buffer]);
            }
        }
    }
}
