//! Multi-packet WQEs, which take unchained packets that have one Ethernet segment.

use zerocopy::transmute;

use super::rules::MIN_FRAME;
use super::state::TxState;
use super::wqe::WqeBuilder;
use crate::datapath::buffers::Spans;
use crate::datapath::simd::Lanes;
use crate::prm::{self, EthSeg, HEADER_DS, MultiPacket, Opcode};

// These trade the card's time against the CPU's, which no simulator can judge. Both are DPDK's.
pub(super) const MAX_PACKETS: usize = 32;
const MAX_LEGACY_PACKETS: usize = 6;

/// The packets that vectors take or leave together.
pub(super) const GROUP: usize = 4;

/// The Ethernet segment, in a form that is quick to compare.
type EmpwKey = [u64; 2];

/// The multi-packet WQE that is open, if it has any packets.
#[derive(Clone, Copy)]
pub(super) struct Empw {
    wqe: WqeBuilder,
    key: EmpwKey,
    packets: usize,
    /// The most DSes that it may have, or zero while it is closed.
    room: usize,
}

impl Empw {
    #[inline(always)]
    pub(super) fn closed(state: &TxState) -> Self {
        Self {
            wqe: state.sq.begin(),
            key: [0; 2],
            packets: 0,
            room: 0,
        }
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.packets > 0
    }

    /// Has a WQE open that takes a packet of this length. Returns false if the SQ is full.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        state: &mut TxState,
        kind: MultiPacket,
        mut eth: EthSeg,
        len: u32,
        inline: bool,
    ) -> bool {
        let mut most = MAX_PACKETS;
        if kind == MultiPacket::Legacy {
            (most, eth.mss) = (MAX_LEGACY_PACKETS, (len as u16).to_be());
        }
        let (key, ds): (EmpwKey, _) = (
            transmute!(eth),
            if inline {
                prm::inline_packet_ds(len)
            } else {
                1
            },
        );
        if self.wqe.ds + ds > self.room || self.packets == most || self.key != key {
            self.close(state);
            let room = state.sq.room();
            if HEADER_DS + ds > room {
                return false;
            }
            (self.wqe, self.key, self.room) = (state.sq.begin(), key, room);
        }
        true
    }

    /// Adds a packet that was admitted: a copy of it, or with its key a pointer to it.
    #[inline(always)]
    pub(super) fn push(&mut self, bytes: &[u8], lkey: Option<u32>) {
        match lkey {
            Some(lkey) => self.wqe.point_to(bytes, lkey),
            None => self.wqe.inline_packet(bytes),
        }
        self.packets += 1;
    }

    /// Points to whole groups of at most `most` packets, up to the first group with one that is
    /// unlike the rest, too short or too long. Returns how many packets, and their bytes.
    #[inline(always)]
    pub(super) fn push_lanes<V: Lanes>(
        &mut self,
        most: usize,
        longest: u32,
        lkey: u32,
        spans: impl Fn(usize) -> Spans<V>,
    ) -> (usize, u32) {
        let most = most
            .min(MAX_PACKETS - self.packets)
            .min(self.room - self.wqe.ds);
        // With the bias, the longest frame is `u32::MAX`. One that is longer wraps round, so one
        // minimum finds both those and the short. A lane's other words are held to zero.
        let bias = V::repeat((!longest).into());
        let floor = V::repeat(MIN_FRAME.wrapping_add(!longest).into());
        let (mut taken, mut bytes) = (0, V::splat(0));
        while taken + GROUP <= most {
            let (mut wrong, mut more) = (V::splat(0), bytes);
            for i in 0..GROUP / V::LANES {
                let at = taken + i * V::LANES;
                let Spans { data, len, unlike } = spans(at);
                self.wqe.stage_lanes(at, data, len, lkey);
                wrong = wrong | unlike | floor.min(len.add32(bias)) ^ floor;
                more = more.add32(len);
            }
            if wrong.any(wrong) {
                break;
            }
            (taken, bytes) = (taken + GROUP, more);
        }
        self.packets += taken;
        self.wqe.ds += taken;
        (taken, bytes.sum_lanes())
    }

    /// Commits the WQE, if it has any packets.
    #[inline(always)]
    pub(super) fn close(&mut self, state: &mut TxState) {
        if self.is_open() {
            let eth: EthSeg = transmute!(self.key);
            // No packet is short enough to be inlined in one DS, so that is a lone pointer.
            let (opcode, mss) = match self.wqe.ds {
                3 => (Opcode::Send, 0),
                _ if eth.mss != 0 => (Opcode::Mpw, eth.mss),
                _ => (Opcode::Empw, 0),
            };
            self.wqe.set_eth(EthSeg { mss, ..eth });
            state
                .sq
                .commit(self.wqe, opcode, self.packets as u16, state.in_flight.end());
        }
        (self.packets, self.room) = (0, 0);
    }
}
