//! Multi-packet WQEs, which take unchained packets that have one Ethernet segment.

use super::in_flight::InFlight;
use super::pointers;
use super::rules::MIN_FRAME;
use super::sq::Sq;
use super::wqe::{EthWords, WqeBuilder};
use crate::datapath::buffers::{Segment, Spans};
use crate::datapath::simd::Lanes;
use crate::prm::{DataSeg, HEADER_DS, Opcode, inline_packet_ds};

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

    /// Points to whole groups of at most `most` packets, for which there are vacancies.
    #[inline(always)]
    pub(super) fn push_lanes<V: Lanes>(
        &mut self,
        most: usize,
        longest: u32,
        lkey: u32,
        spans: impl Fn(usize) -> Spans<V>,
    ) -> (usize, u32) {
        let (taken, bytes) = pointers::in_groups(
            most,
            MIN_FRAME..=longest,
            lkey,
            spans,
            #[inline(always)]
            |ahead, segments| self.wqe.stage_lanes(ahead, segments),
        );
        self.packets += taken;
        self.wqe.ds += taken;
        (taken, bytes)
    }

    /// The same a packet at a time, for as long as `packet` gives one and there are vacancies.
    #[inline(always)]
    pub(super) fn push_each(
        &mut self,
        most: usize,
        longest: u32,
        lkey: u32,
        packet: impl Fn(usize) -> Option<Segment>,
    ) -> (usize, u32) {
        let (most, mut taken, mut bytes) = (most.min(self.vacancies()), 0, 0);
        while taken < most
            && let Some(Segment { data, len, .. }) = packet(taken)
            && len.wrapping_sub(MIN_FRAME) <= longest - MIN_FRAME
        {
            self.wqe.stage(taken, DataSeg::new(data, len, lkey));
            (taken, bytes) = (taken + 1, bytes + len);
        }
        self.packets += taken;
        self.wqe.ds += taken;
        (taken, bytes)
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
