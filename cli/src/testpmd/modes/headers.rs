//! Where a frame's headers lie. Every offset given is inside the frame.

use std::ops::Range;

use etherparse::{
    EtherType, Ethernet2Header, Ethernet2HeaderSlice, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice,
    SingleVlanHeader, SingleVlanHeaderSlice, TcpHeaderSlice, UdpHeader,
};

/// A tunnel's payload is a whole Ethernet frame.
const BRIDGED: EtherType = EtherType(0x6558);
const TAGS: [EtherType; 2] = [EtherType::VLAN_TAGGED_FRAME, EtherType::PROVIDER_BRIDGING];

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
pub fn past_ethernet(frame: &[u8], start: usize) -> Option<(EtherType, usize)> {
    let ethernet = Ethernet2HeaderSlice::from_slice(frame.get(start..)?).ok()?;
    let (mut ethertype, mut at) = (ethernet.ether_type(), start + Ethernet2Header::LEN);
    while TAGS.contains(&ethertype) {
        let tag = SingleVlanHeaderSlice::from_slice(&frame[at..]).ok()?;
        (ethertype, at) = (tag.ether_type(), at + SingleVlanHeader::LEN);
    }
    Some((ethertype, at))
}

/// An IP header, and the TCP or UDP header after it.
#[derive(Clone, Copy, Debug)]
pub struct Ip {
    pub v6: bool,
    pub start: usize,
    pub payload: usize,
    /// Where the header says that the packet ends, which a cut-off frame does not reach.
    pub end: usize,
    pub protocol: IpNumber,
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
    fn at(frame: &[u8], ethertype: EtherType, start: usize) -> Option<Self> {
        let packet = frame.get(start..)?;
        let (length, total, protocol, is_fragment, is_first) = match ethertype {
            EtherType::IPV4 => {
                let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
                let (length, total) = (ip.slice().len(), ip.total_len().into());
                let is_first = ip.fragments_offset().value() == 0;
                (
                    length,
                    total,
                    ip.protocol(),
                    ip.is_fragmenting_payload(),
                    is_first,
                )
            }
            EtherType::IPV6 => {
                let ip = Ipv6HeaderSlice::from_slice(packet).ok()?;
                let total = ip.header_len() + usize::from(ip.payload_length());
                (ip.header_len(), total, ip.next_header(), false, true)
            }
            _ => return None,
        };
        let payload = &packet[length..];
        let transport = match protocol {
            IpNumber::UDP => payload.get(..UdpHeader::LEN),
            IpNumber::TCP => TcpHeaderSlice::from_slice(payload)
                .ok()
                .map(|it| it.slice()),
            _ => None,
        };
        Some(Self {
            v6: ethertype == EtherType::IPV6,
            start,
            payload: start + length,
            end: start + total,
            protocol,
            is_fragment,
            transport: transport.filter(|_| is_first).map(<[u8]>::len),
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
        self.protocol == IpNumber::UDP && word(frame, self.payload + 2) == Some(GENEVE_PORT)
    }

    /// The IP header inside, if this packet is VXLAN, Geneve or GRE.
    pub fn inner(&self, frame: &[u8]) -> Option<Self> {
        let at = self.payload;
        let (ethertype, start) = match (self.protocol, word(frame, at + 2)?) {
            _ if self.is_fragment => return None,
            (IpNumber::UDP, VXLAN_PORT) => (BRIDGED, at + 16),
            (IpNumber::UDP, GENEVE_PORT) => {
                let options = usize::from(frame.get(at + 8)? & 0x3f) * 4;
                (EtherType(word(frame, at + 10)?), at + 16 + options)
            }
            (IpNumber::GRE, ethertype) => {
                let optional_words = (frame[at] & 0xb0).count_ones() as usize;
                (EtherType(ethertype), at + 4 + 4 * optional_words)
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
