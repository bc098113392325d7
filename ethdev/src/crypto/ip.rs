//! The IP headers around ESP.

use std::net::IpAddr;
use std::ops::Range;

pub(super) const ETHERNET_LEN: usize = 14;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const HOP_LIMIT: u8 = 64;

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline(always)]
fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn sum(header: &[u8]) -> u32 {
    header
        .as_chunks()
        .0
        .iter()
        .map(|&it| u32::from(u16::from_be_bytes(it)))
        .sum()
}

#[inline(always)]
fn checksum(sum: u32) -> u16 {
    !((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16)
}

/// For the IP header at `start`.
#[inline(always)]
pub(super) fn set_ethertype(frame: &mut [u8], start: usize, is_v6: bool) {
    put(frame, start - 2, if is_v6 { 0x86dd } else { 0x0800 });
}

/// Where a frame's IP packet lies.
pub(super) struct Ip {
    pub start: usize,
    /// After IPv4's options, or IPv6's fixed header.
    pub payload: usize,
    /// As the header has it.
    pub end: usize,
    pub is_v6: bool,
    pub protocol: u8,
}

impl Ip {
    /// Finds a whole header, behind any VLAN tags.
    pub fn of(frame: &[u8]) -> Option<Self> {
        let mut start = ETHERNET_LEN;
        while let 0x8100 | 0x88a8 = word(frame, start - 2)? {
            start += 4;
        }
        Self::at(frame, start)
    }

    #[inline(always)]
    pub fn untagged(frame: &[u8]) -> Option<Self> {
        Self::at(frame, ETHERNET_LEN)
    }

    #[inline(always)]
    fn at(frame: &[u8], start: usize) -> Option<Self> {
        let header = frame.get(start..)?.first_chunk::<IPV4_LEN>()?;
        let (is_v6, length, total, protocol) = match (word(frame, start - 2)?, header[0]) {
            (0x0800, 0x45..=0x4f) => (
                false,
                usize::from(header[0] & 0xf) * 4,
                usize::from(word(header, 2)?),
                header[9],
            ),
            (0x86dd, 0x60..=0x6f) => (
                true,
                IPV6_LEN,
                IPV6_LEN + usize::from(word(header, 4)?),
                header[6],
            ),
            _ => return None,
        };
        (start + length <= frame.len()).then_some(Self {
            start,
            payload: start + length,
            end: start + total,
            is_v6,
            protocol,
        })
    }

    /// Has the header say that it carries this protocol, up to the frame's byte `end`.
    pub fn set_payload(&self, frame: &mut [u8], protocol: u8, end: usize) {
        let header = &mut frame[self.start..self.payload];
        if self.is_v6 {
            header[6] = protocol;
            return put(header, 4, (end - self.payload) as u16);
        }
        header[9] = protocol;
        put(header, 2, (end - self.start) as u16);
        put(header, 10, 0);
        put(header, 10, checksum(sum(header)));
    }
}

/// An association's own IP header, but for what differs between packets.
pub(super) struct Outer {
    bytes: [u8; IPV6_LEN],
    is_v6: bool,
    sum: u32,
}

impl Outer {
    /// The addresses are of one version.
    pub fn new(source: IpAddr, destination: IpAddr, protocol: u8) -> Self {
        let octets = |address| match address {
            IpAddr::V4(it) => it.octets().to_vec(),
            IpAddr::V6(it) => it.octets().to_vec(),
        };
        let start: &[u8] = match source {
            IpAddr::V4(_) => &[0x45, 0, 0, 0, 0, 0, 0, 0, HOP_LIMIT, protocol, 0, 0],
            IpAddr::V6(_) => &[0x60, 0, 0, 0, 0, 0, protocol, HOP_LIMIT],
        };
        let (header, mut bytes) = (
            [start, &octets(source), &octets(destination)].concat(),
            [0; IPV6_LEN],
        );
        bytes[..header.len()].copy_from_slice(&header);
        Self {
            bytes,
            is_v6: source.is_ipv6(),
            sum: sum(&header),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        if self.is_v6 { IPV6_LEN } else { IPV4_LEN }
    }

    /// Whether a packet has these addresses, and is neither a fragment nor has extension headers.
    pub fn is_like(&self, frame: &[u8], ip: &Ip) -> bool {
        let header = &frame[ip.start..ip.payload];
        let (addresses, is_whole): (Range<usize>, _) = match ip.is_v6 {
            true => (8..IPV6_LEN, ![0, 43, 44, 60].contains(&ip.protocol)),
            false => (
                12..IPV4_LEN,
                word(header, 6).is_some_and(|it| it & 0x3fff == 0),
            ),
        };
        is_whole && ip.is_v6 == self.is_v6 && header[addresses.clone()] == self.bytes[addresses]
    }

    /// Writes it at `start`, for a packet that goes on to the frame's byte `end`.
    #[inline(always)]
    pub fn write(&self, frame: &mut [u8], start: usize, end: usize, id: u16) {
        set_ethertype(frame, start, self.is_v6);
        if self.is_v6 {
            frame[start..start + IPV6_LEN].copy_from_slice(&self.bytes);
            return put(frame, start + 4, (end - start - IPV6_LEN) as u16);
        }
        let (header, length) = (&mut frame[start..start + IPV4_LEN], (end - start) as u16);
        header.copy_from_slice(&self.bytes[..IPV4_LEN]);
        put(header, 2, length);
        put(header, 4, id);
        put(
            header,
            10,
            checksum(self.sum + u32::from(length) + u32::from(id)),
        );
    }
}
