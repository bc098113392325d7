//! TIRs, which steering rules deliver to. One picks an RQ from its RQT by hash, and describes the frame.

use super::cqe::PacketInfo;
use crate::frame::{Headers, L3, L4, Parsed, Toeplitz};

/// `enum mlx5_rx_hash_fields`. Each pair is the source's bit, then the destination's.
pub(crate) mod hash_fields {
    pub const IPV4: u64 = 0b11;
    pub const IPV6: u64 = 0b11 << 2;
    pub const TCP: u64 = 0b11 << 4;
    pub const UDP: u64 = 0b11 << 6;
    pub const SPI: u64 = 1 << 8;
    pub const INNER: u64 = 1 << 31;
    pub const ALL: u64 = IPV4 | IPV6 | TCP | UDP | SPI | INNER;
}

/// A power of two of RQs.
#[derive(Clone)]
pub(crate) struct Rqt {
    pub size: usize,
    /// Only one, if all are the same.
    rqs: Vec<usize>,
}

impl Rqt {
    pub fn new(mut rqs: Vec<usize>) -> Self {
        let size = rqs.len();
        if rqs.iter().all(|&rq| rq == rqs[0]) {
            rqs.truncate(1);
        }
        Self { size, rqs }
    }

    #[inline(always)]
    pub fn rq(&self, hash: u32) -> usize {
        match self.rqs[..] {
            // Then the work on the RQ need not wait for the hash.
            [only] => only,
            _ => self.rqs[hash as usize & (self.rqs.len() - 1)],
        }
    }
}

pub(crate) struct Tir {
    pub rqt: Rqt,
    pub hash: Option<(Toeplitz, u64)>,
    /// Whether completions describe the inner headers of tunnels.
    pub tunnels: bool,
    /// Whether it takes the port's own unicast frames, and its own multicast ones.
    pub loopback: [bool; 2],
    pub function: usize,
}

impl Tir {
    /// The hash, and the completion's account of what went into it.
    #[inline(always)]
    pub fn hash(&self, frame: &[u8], parsed: &Parsed) -> (u32, u8) {
        let Some((key, fields)) = &self.hash else {
            return (0, 0);
        };
        let headers = if fields & hash_fields::INNER == 0 {
            &parsed.outer
        } else {
            parsed.innermost()
        };
        let (addresses, l3_type) = match headers.l3 {
            L3::Ipv4 => (fields & 3, 1),
            L3::Ipv6 => (fields >> 2 & 3, 2),
            L3::None => return (0, 0),
        };
        let (ports, bytes, l4_type) = match headers.l4 {
            L4::Tcp => (fields >> 4 & 3, headers.ports(frame), 1),
            L4::Udp => (fields >> 6 & 3, headers.ports(frame), 2),
            L4::Esp if fields & hash_fields::SPI != 0 => (3, headers.spi(frame), 3),
            _ => (0, None, 0),
        };
        let used = |chosen: u64, kind: u8| if chosen == 0 { 0 } else { kind };
        let hash_type = used(addresses, l3_type << 2) | used(ports, l4_type << 6);
        let pair = headers.addresses(frame);
        let bytes = bytes.map_or(&[][..], |bytes| bytes);
        // Whole pairs are the rule, and their known lengths unroll the hash.
        if (addresses, ports) == (3, 3) {
            return (key.hash(pair) ^ key.hash_at(pair.len(), bytes), hash_type);
        }
        let (pair, bytes) = (halves(pair, addresses), halves(bytes, ports));
        (key.hash(pair) ^ key.hash_at(pair.len(), bytes), hash_type)
    }

    /// The frame's header types and checksum results.
    #[inline(always)]
    pub fn describe(&self, frame: &[u8], parsed: &Parsed) -> PacketInfo {
        let outer = &parsed.outer;
        // A card takes a frame for a tunnel only if the outer checksums are right, says DPDK's
        // commit 6ba07449ed. UDP may have none.
        let outer_is_sound = || {
            let checked =
                outer.l4 == L4::Udp && frame[usize::from(outer.l4_at) + 6..][..2] != [0, 0];
            outer.l3_ok(frame) && (!checked || outer.l4_ok(frame))
        };
        let is_reported =
            |inner: &&Headers| self.tunnels && inner.l3 != L3::None && outer_is_sound();
        match parsed.inner.as_ref().filter(is_reported) {
            None => PacketInfo {
                headers: header_bits(frame, outer),
                ..PacketInfo::default()
            },
            Some(inner) => PacketInfo {
                headers: header_bits(frame, inner),
                tunnel: PacketInfo::TUNNELLED | flag(outer.l3 == L3::Ipv6, PacketInfo::OUTER_IPV6),
                ..PacketInfo::default()
            },
        }
    }
}

#[inline]
fn flag<T: Default>(set: bool, bits: T) -> T {
    if set { bits } else { T::default() }
}

/// The first half of `pair` if bit 0 of `chosen` is set, and the second if bit 1 is.
#[inline(always)]
fn halves(pair: &[u8], chosen: u64) -> &[u8] {
    let middle = pair.len() / 2;
    let start = if chosen & 1 == 0 { middle } else { 0 };
    &pair[start..if chosen & 2 == 0 { middle } else { pair.len() }]
}

#[inline(always)]
fn header_bits(frame: &[u8], headers: &Headers) -> u16 {
    const ACK: u8 = 0x10;
    let (l3, plain_length) = match headers.l3 {
        L3::None => return PacketInfo::L2_GOOD,
        L3::Ipv4 => (PacketInfo::IPV4, 20),
        L3::Ipv6 => (PacketInfo::IPV6, 40),
    };
    let l4 = match headers.l4 {
        L4::Udp => PacketInfo::UDP,
        L4::Tcp if frame[usize::from(headers.l4_at) + 13] & ACK == 0 => PacketInfo::TCP,
        L4::Tcp if headers.ip_end(frame) == Some(headers.headers_end(frame)) => {
            PacketInfo::TCP_EMPTY_ACK
        }
        L4::Tcp => PacketInfo::TCP_DATA_ACK,
        _ => 0,
    };
    let has_options = headers.l4_at - headers.l3_at > plain_length;
    PacketInfo::L2_GOOD
        | l3
        | l4
        | flag(has_options, PacketInfo::IP_OPTIONS)
        | flag(headers.fragment, PacketInfo::FRAGMENT)
        | flag(headers.l3_ok(frame), PacketInfo::L3_GOOD)
        | flag(headers.l4_ok(frame), PacketInfo::L4_GOOD)
}
