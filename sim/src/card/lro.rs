//! LRO: merging the TCP segments that come in a row to an RQ.
//!
//! An RQ has one session at a time, which lasts at most to the end of the step. The card leaves the
//! first segment's headers as they were, and tells the driver in the CQE what they should be.

use crate::card::caps::LRO_MIN_MSS;
use crate::card::cqe::{Merged, PacketInfo, RxCqe};
use crate::frame::{L3, L4, Parsed, Tunnel, raw_sum};

const PSH: u8 = 0x08;
const ACK: u8 = 0x10;

/// What a TIR merges.
#[derive(Clone, Copy)]
pub(crate) struct Lro {
    /// IPv4, and IPv6.
    pub families: [bool; 2],
    /// The most bytes, from the TCP header on.
    pub bytes: usize,
}

/// A frame that could be merged, as it would be stored.
pub(super) struct Segment<'a> {
    bytes: &'a [u8],
    is_ipv6: bool,
    l3_at: usize,
    l4_at: usize,
    payload_at: usize,
}

impl<'a> Segment<'a> {
    /// `bytes` is the frame of `parsed`, less so many bytes of a stripped tag.
    pub fn of(
        lro: Lro,
        bytes: &'a [u8],
        removed: usize,
        (frame, parsed): (&[u8], &Parsed),
        kind: PacketInfo,
    ) -> Option<Self> {
        const GOOD: u16 = PacketInfo::L3_GOOD | PacketInfo::L4_GOOD;
        let (headers, is_ipv6) = (&parsed.outer, parsed.outer.l3 == L3::Ipv6);
        let is_plain = (headers.l4, parsed.tunnel) == (L4::Tcp, Tunnel::None)
            && kind.headers & (GOOD | PacketInfo::IP_OPTIONS) == GOOD
            && headers.ip_end(frame) == Some(frame.len())
            && lro.families[usize::from(is_ipv6)];
        let segment = is_plain.then(|| Self {
            bytes,
            is_ipv6,
            l3_at: usize::from(headers.l3_at) - removed,
            l4_at: usize::from(headers.l4_at) - removed,
            payload_at: headers.headers_end(frame) - removed,
        })?;
        (segment.tcp()[13] & !PSH == ACK && segment.payload().len() > LRO_MIN_MSS)
            .then_some(segment)
    }

    fn tcp(&self) -> &'a [u8] {
        &self.bytes[self.l4_at..self.payload_at]
    }

    fn payload(&self) -> &'a [u8] {
        &self.bytes[self.payload_at..]
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|i| self.tcp()[at + i]))
    }

    fn ttl(&self) -> u8 {
        self.bytes[self.l3_at + if self.is_ipv6 { 7 } else { 8 }]
    }

    /// Its headers, with zeros for what may differ within a session.
    fn flow(&self) -> Vec<u8> {
        let mut headers = self.bytes[..self.payload_at].to_vec();
        let (ip, tcp) = headers[self.l3_at..].split_at_mut(self.l4_at - self.l3_at);
        let varying = if self.is_ipv6 {
            &[4, 5, 7][..]
        } else {
            &[2, 3, 4, 5, 8, 10, 11]
        };
        varying.iter().for_each(|&at| ip[at] = 0);
        tcp[4..12].fill(0);
        tcp[13..18].fill(0);
        headers
    }
}

/// Segments that will have one CQE.
pub(crate) struct Session {
    pub port: usize,
    pub bytes: Vec<u8>,
    pub l3_at: usize,
    completion: RxCqe,
    merged: Merged,
    flow: Vec<u8>,
    next_sequence: u32,
    /// The most that `bytes` may grow to.
    room: usize,
}

impl Session {
    /// `room` is what the rest of a striding WQE holds.
    pub(super) fn open(
        lro: Lro,
        first: &Segment,
        completion: RxCqe,
        port: usize,
        room: usize,
    ) -> Self {
        let mut session = Self {
            port,
            bytes: first.bytes[..first.payload_at].to_vec(),
            l3_at: first.l3_at,
            completion,
            merged: Merged {
                ttl: u8::MAX,
                ..Merged::default()
            },
            flow: first.flow(),
            next_sequence: first.word(4),
            room: room.min(first.l4_at + lro.bytes),
        };
        session.add(first);
        session
    }

    pub(super) fn takes(&self, segment: &Segment, completion: &RxCqe) -> bool {
        !self.merged.push
            && self.merged.segments < u8::MAX
            && self.bytes.len() + segment.payload().len() <= self.room
            && self.next_sequence == segment.word(4)
            && self.completion.common == completion.common
            && self.flow == segment.flow()
    }

    pub(super) fn add(&mut self, segment: &Segment) {
        self.bytes.extend_from_slice(segment.payload());
        self.next_sequence = self
            .next_sequence
            .wrapping_add(segment.payload().len() as u32);
        self.merged = Merged {
            segments: self.merged.segments + 1,
            push: segment.tcp()[13] & PSH != 0,
            ttl: self.merged.ttl.min(segment.ttl()),
            window: segment.word(12) as u16,
            acknowledgement: segment.word(8),
        };
    }

    /// The CQE, and what more it says if there were several segments.
    pub(super) fn completion(&self) -> (RxCqe, Option<Merged>) {
        let mut completion = self.completion;
        completion.checksum = raw_sum(&self.bytes[self.flow.len()..]);
        (completion, Some(self.merged).filter(|it| it.segments > 1))
    }
}
