//! TIRs, which steering rules deliver to. One picks an RQ from its RQT by hash, and describes the frame.

use super::cqe::PacketInfo;
use super::lro::Lro;
use crate::frame::{Headers, L3, L4, Parsed, Toeplitz};

/// The fields to hash. Those of another protocol than the frame's are left out.
#[derive(Clone, Copy)]
pub(crate) struct Selector {
    /// Or else IPv4.
    pub ipv6: bool,
    /// Or else TCP.
    pub udp: bool,
    /// Bit 0 is the source's, and bit 1 the destination's.
    pub addresses: u8,
    pub ports: u8,
    pub spi: bool,
}

pub(crate) struct Hash {
    /// Or else the inverted XOR of all bytes.
    pub toeplitz: Option<Toeplitz>,
    pub outer: Selector,
    /// For a frame in a tunnel, if its inner headers are to be hashed.
    pub inner: Option<Selector>,
    /// Whether both directions of a flow get one hash.
    pub symmetric: bool,
}

impl Hash {
    /// Each of `pairs` is the source's bytes and then the destination's, with the halves to take.
    #[inline(never)]
    fn of_any(&self, pairs: [(&[u8], u8); 2], is_spi: bool) -> u32 {
        let (mut input, mut length) = ([0; 36], 0);
        for (index, (pair, chosen)) in pairs.into_iter().enumerate() {
            let part = halves(pair, chosen);
            let place = &mut input[length..][..part.len()];
            place.copy_from_slice(part);
            // The card takes the OR of the two and then their XOR.
            if self.symmetric && chosen == 3 && !(is_spi && index == 1) {
                let (source, destination) = place.split_at_mut(part.len() / 2);
                for (a, b) in source.iter_mut().zip(destination) {
                    (*a, *b) = (*a | *b, *a ^ *b);
                }
            }
            length += part.len();
        }
        match &self.toeplitz {
            Some(key) => key.hash(&input[..length]),
            None => input.iter().fold(0xff, |sum, &byte| sum ^ u32::from(byte)),
        }
    }
}

/// A power of two of RQs.
#[derive(Clone)]
pub(crate) struct Rqt {
    /// Only one, if all are the same.
    rqs: Vec<usize>,
    /// Whether those are in the card's table of hairpin RQs.
    pub is_hairpin: bool,
}

impl Rqt {
    pub fn new(mut rqs: Vec<usize>, is_hairpin: bool) -> Self {
        if rqs.iter().all(|&rq| rq == rqs[0]) {
            rqs.truncate(1);
        }
        Self { rqs, is_hairpin }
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
    pub hash: Option<Hash>,
    pub lro: Option<Lro>,
    /// Whether completions describe the inner headers of tunnels.
    pub tunnels: bool,
    /// Its transport domain, or 0 for none.
    pub domain: u32,
    /// Whether it takes the unicast frames that its own domain sends, and the multicast ones.
    pub loopback: [bool; 2],
    pub function: usize,
}

impl Tir {
    /// Whether it takes any frame that this transport domain sends to the port itself.
    #[inline]
    pub fn is_outside(&self, sender: u32) -> bool {
        self.domain != 0 && self.domain != sender
    }

    /// The hash, and the completion's account of what went into it.
    #[inline(always)]
    pub fn hash(&self, frame: &[u8], parsed: &Parsed) -> (u32, u8) {
        let Some(hash) = &self.hash else {
            return (0, 0);
        };
        let (headers, selector) = match (&parsed.inner, &hash.inner) {
            (Some(headers), Some(selector)) => (headers, selector),
            _ => (&parsed.outer, &hash.outer),
        };
        let (addresses, l3_type) = match headers.l3 {
            L3::Ipv4 => (flag(!selector.ipv6, selector.addresses), 1),
            L3::Ipv6 => (flag(selector.ipv6, selector.addresses), 2),
            L3::None => return (0, 0),
        };
        let (ports, bytes, l4_type) = match headers.l4 {
            L4::Tcp => (flag(!selector.udp, selector.ports), headers.ports(frame), 1),
            L4::Udp => (flag(selector.udp, selector.ports), headers.ports(frame), 2),
            L4::Esp if selector.spi => (3, headers.spi(frame), 3),
            _ => (0, None, 0),
        };
        let hash_type = flag(addresses != 0, l3_type << 2) | flag(ports != 0, l4_type << 6);
        let pair = headers.addresses(frame);
        let bytes = bytes.map_or(&[][..], |bytes| bytes);
        let value = match &hash.toeplitz {
            // Whole pairs are the rule, and their known lengths unroll the hash.
            Some(key) if (addresses, ports) == (3, 3) && !hash.symmetric => {
                key.hash(pair) ^ key.hash_at(pair.len(), bytes)
            }
            Some(key) if (addresses, ports) == (3, 0) && !hash.symmetric => key.hash(pair),
            _ => hash.of_any([(pair, addresses), (bytes, ports)], headers.l4 == L4::Esp),
        };
        (value, hash_type)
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
fn halves(pair: &[u8], chosen: u8) -> &[u8] {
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
