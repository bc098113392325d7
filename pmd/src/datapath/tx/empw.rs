//! Multi-packet WQEs, which take unchained packets that have one Ethernet segment.

use std::ops::Range;

use super::in_flight::InFlight;
use super::pointers;
use super::rules::MIN_FRAME;
use super::sq::Sq;
use super::wqe::{EthWords, WqeBuilder};
use crate::datapath::buffers::{Origin, TxBuffers};
use crate::datapath::simd::Level;
use crate::prm::{HEADER_DS, Opcode, inline_packet_ds};

// These trade the card's time against the CPU's, which no simulator can judge. Both are DPDK's.
pub(super) const MAX_PACKETS: usize = 32;
pub(super) const MAX_LEGACY_PACKETS: usize = 6;

/// What the packets of one WQE share. In an MPW, their one length takes the place of the MSS.
type EmpwKey = EthWords;

/// The DSes of a packet that is copied, or else pointed to.
#[inline(always)]
pub(super) fn packet_ds(len: u32, copy: bool) -> usize {
    if copy { inline_packet_ds(len) } else { 1 }
}

/// Writes the Ethernet segment of a WQE that has all its packets, and gives its opcode.
#[inline(always)]
pub(super) fn write_header(wqe: &WqeBuilder, key: EmpwKey) -> Opcode {
    // No packet is short enough to be inlined in one DS, so that is a lone pointer.
    let (opcode, eth) = match wqe.ds - HEADER_DS {
        1 => (Opcode::Send, key.with_mss(0)),
        _ if key.has_mss() => (Opcode::Mpw, key),
        _ => (Opcode::Empw, key),
    };
    wqe.set_eth(eth, 0);
    opcode
}

/// The multi-packet WQE that is open, if it has any packets.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Empw {
    wqe: WqeBuilder,
    key: EmpwKey,
    packets: usize,
    /// The most DSes that it may have, or zero while it is closed.
    room: usize,
}

impl Empw {
    #[inline(always)]
    pub(super) fn closed(sq: &Sq) -> Self {
        Self {
            wqe: sq.begin(),
            key: EmpwKey::default(),
            packets: 0,
            room: 0,
        }
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.packets > 0
    }

    /// How many more packets it takes, if each takes one DS.
    #[inline(always)]
    pub(super) fn vacancies(&self) -> usize {
        (MAX_PACKETS - self.packets).min(self.room - self.wqe.ds)
    }

    #[inline(always)]
    pub(super) fn has_room(&self, ds: usize) -> bool {
        self.wqe.ds + ds <= self.room
    }

    /// Has the next packets go in a WQE with this key.
    #[inline(always)]
    pub(super) fn set_key(&mut self, sq: &mut Sq, in_flight: &InFlight, key: EmpwKey) {
        if self.key != key {
            self.close(sq, in_flight);
            self.key = key;
        }
    }

    /// Has a WQE open that takes a packet of so many DSes, and has at most `most` packets with it.
    /// Returns false if the SQ is full.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        sq: &mut Sq,
        in_flight: &InFlight,
        ds: usize,
        most: usize,
    ) -> bool {
        if !self.has_room(ds) || self.packets == most {
            self.close(sq, in_flight);
            let room = sq.room();
            if HEADER_DS + ds > room {
                return false;
            }
            (self.wqe, self.room) = (sq.begin(), room);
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

    /// Points to the first rows, for as long as they are like the origin's narrowed pattern and of a
    /// length that the port sends. Adds to `bytes`, and returns the row that is next.
    ///
    /// # Safety
    /// The rows hold packets, and there are vacancies for them all.
    #[inline(always)]
    pub(super) unsafe fn point_to_alike<B: TxBuffers, L: Level>(
        &mut self,
        &Origin { pattern, lkey, .. }: &Origin<B::Pattern>,
        longest: u32,
        burst: B::Burst,
        Range { start, end }: Range<usize>,
        bytes: &mut u64,
    ) -> usize {
        let mut row = start;
        // SAFETY: only those rows are read.
        unsafe {
            if L::VECTOR {
                let (taken, their_bytes) = pointers::in_groups::<L::Wide>(
                    end - start,
                    MIN_FRAME..=longest,
                    lkey,
                    #[inline(always)]
                    |ahead| B::alike_lanes(&pattern, burst, start + ahead),
                    #[inline(always)]
                    |ahead, segments| self.wqe.stage_lanes(ahead, segments),
                );
                self.packets += taken;
                self.wqe.ds += taken;
                (row, *bytes) = (row + taken, *bytes + u64::from(their_bytes));
            }
            while row < end
                && let Some(packet) = B::alike(&pattern, burst, row)
                && (MIN_FRAME..=longest).contains(&packet.len)
            {
                self.push(packet.bytes(), Some(lkey));
                (row, *bytes) = (row + 1, *bytes + u64::from(packet.len));
            }
        }
        row
    }

    /// Commits the WQE, if it has any packets.
    #[inline(always)]
    pub(super) fn close(&mut self, sq: &mut Sq, in_flight: &InFlight) {
        if self.is_open() {
            let opcode = write_header(&self.wqe, self.key);
            sq.commit(self.wqe, opcode, self.packets as u16, in_flight.end());
        }
        (self.packets, self.room) = (0, 0);
    }
}
