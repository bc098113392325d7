//! Where a frame's headers lie. Every offset given is inside the frame.

use std::ops::Range;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
const BRIDGED: u16 = 0x6558;
const TAGS: [u16; 2] = [0x8100, 0x88a8];

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const GRE: u8 = 47;

const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;

#[inline]
pub fn word(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

#[inline]
pub fn set_word(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Exchanges the two halves of `bytes`.
#[inline]
pub fn swap_halves(bytes: &mut [u8]) {
    let (first, second) = bytes.split_at_mut(bytes.len() / 2);
    first.swap_with_slice(second);
}

/// The type and the start of what follows the Ethernet header at `start`, and its tags.
#[inline]
pub fn past_ethernet(frame: &[u8], start: usize) -> Option<(u16, usize)> {
    let mut at = start + 12;
    while TAGS.contains(&word(frame, at)?) {
        at += 4;
    }
    Some((word(frame, at)?, at + 2))
}

/// An IP header, and the TCP or UDP header after it.
#[derive(Clone, Copy, Debug)]
pub struct Ip {
    pub v6: bool,
    pub start: usize,
    pub payload: usize,
    /// Where the header says that the packet ends, which a cut-off frame does not reach.
    pub end: usize,
    pub protocol: u8,
    pub is_fragment: bool,
    /// The length of the TCP or UDP header, if one is there.
    pub transport: Option<usize>,
}

impl Ip {
    #[inline]
    pub fn of(frame: &[u8]) -> Option<Self> {
        let (ethertype, start) = past_ethernet(frame, 0)?;
        Self::at(frame, ethertype, start)
    }

    #[inline]
    fn at(frame: &[u8], ethertype: u16, start: usize) -> Option<Self> {
        let header = frame.get(start..)?;
        let (length, total, protocol, fragment) = match ethertype {
            IPV4 if header.len() >= 20 && header[0] & 0xf >= 5 => {
                let (length, total) = (usize::from(header[0] & 0xf) * 4, word(header, 2)?);
                (length, total.into(), header[9], word(header, 6)? & 0x3fff)
            }
            IPV6 if header.len() >= 40 => (40, 40 + usize::from(word(header, 4)?), header[6], 0),
            _ => return None,
        };
        let payload = header.get(length..)?;
        let transport = match protocol {
            _ if fragment & 0x1fff != 0 => None,
            UDP => Some(8),
            TCP => (payload.get(12).map(|byte| usize::from(byte >> 4) * 4)).filter(|&it| it >= 20),
            _ => None,
        };
        Some(Self {
            v6: ethertype == IPV6,
            start,
            payload: start + length,
            end: start + total,
            protocol,
            is_fragment: fragment != 0,
            transport: transport.filter(|&length| length <= payload.len()),
        })
    }

    /// The source address and the destination address.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        if self.v6 {
            self.start + 8..self.start + 40
        } else {
            self.start + 12..self.start + 20
        }
    }

    pub fn is_geneve(&self, frame: &[u8]) -> bool {
        self.protocol == UDP && word(frame, self.payload + 2) == Some(GENEVE_PORT)
    }

    /// The IP header inside, if this packet is VXLAN, Geneve or GRE.
    pub fn inner(&self, frame: &[u8]) -> Option<Self> {
        let at = self.payload;
        let (ethertype, start) = match (self.protocol, word(frame, at + 2)?) {
            _ if self.is_fragment => return None,
            (UDP, VXLAN_PORT) => (BRIDGED, at + 16),
            (UDP, GENEVE_PORT) => {
                let options = usize::from(frame.get(at + 8)? & 0x3f) * 4;
                (word(frame, at + 10)?, at + 16 + options)
            }
            (GRE, ethertype) => {
                let optional_words = (frame[at] & 0xb0).count_ones() as usize;
                (ethertype, at + 4 + 4 * optional_words)
            }
            _ => return None,
        };
        let (ethertype, start) = match ethertype {
            BRIDGED => past_ethernet(frame, start)?,
            _ => (ethertype, start),
        };
        Self::at(frame, ethertype, start)
    }
}
