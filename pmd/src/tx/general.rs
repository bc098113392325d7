//! Sends packets of any kind, one at a time, sharing a descriptor between those that can.

use std::ops::Range;

use super::descriptor::{self, Draft, Ethernet, MAX_BLOCKS, MAX_UNITS, Operation};
use super::inspect;
use super::plan::{MAX_LEGACY_PACKETS, MAX_PACKETS, MIN_FRAME, is_sendable};
use super::recipe::Recipe;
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
pub(super) const TOO_LONG: Refusal =
    Refusal::Never("it is longer than the port's MTU allows; raise the MTU, or send less");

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
                let (packet, request) = self.held.buffers.describe(burst, row);
                let mut recipe = Recipe::new(&self.rules, &self.held.buffers.offload(&request));
                if let Ok(usual) = recipe
                    && (packet.chained || usual.tso_header > 0 || usual.in_tunnel)
                {
                    if !usual.in_tunnel {
                        self.close(&mut shared);
                        let next = self.series(burst, row..rows.end, &request, &usual);
                        if std::mem::replace(&mut row, next) != next {
                            continue;
                        }
                    }
                    if usual.tso_header > 0 || usual.in_tunnel {
                        let asked = self.held.buffers.offload(&request);
                        recipe = inspect::ethernet::<B>(&self.rules, packet, &asked)
                            .map(|ethernet| Recipe { ethernet, ..usual });
                    }
                }
                let (recipe, more) = (recipe.map_err(Refusal::Never), row + 1 < rows.end);
                match recipe.and_then(|recipe| self.post(packet, &recipe, &mut shared, more)) {
                    Ok(sent) => bytes += sent,
                    Err(Refusal::Never(reason)) => self.reject(packet, reason),
                    Err(Refusal::Full) => {
                        self.close(&mut shared);
                        if self.has_made_room() {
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

    /// Whether the card has finished with some buffers since this burst began.
    #[cold]
    fn has_made_room(&mut self) -> bool {
        let freed = self.held.freed();
        self.reap() && self.held.freed() != freed
    }

    /// Returns the bytes that will go on the wire.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        packet: Outgoing,
        recipe: &Recipe,
        shared: &mut Option<Shared>,
        more: bool,
    ) -> Result<u64, Refusal> {
        // SAFETY: the caller's promise.
        unsafe {
            if recipe.alone || packet.chained || (shared.is_none() && !more) {
                self.close(shared);
                return self.single(&packet, recipe);
            }
            let inline = packet.first.len <= self.rules.inline_multi && recipe.may_inline;
            self.share(packet.first, recipe.ethernet, inline, shared)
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
        if !is_sendable(packet.len, self.rules.longest) {
            return Err(if packet.len < MIN_FRAME {
                TOO_SHORT
            } else {
                TOO_LONG
            });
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
            self.held.stage(0, packet.buffer);
            if inline {
                self.held.free_staged(1);
            } else {
                self.held.take_staged(1, false);
            }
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
                    segment_size: (first_len as u16).to_be(),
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
    unsafe fn reject(&mut self, packet: Outgoing, reason: &str) {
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
