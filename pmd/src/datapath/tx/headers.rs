//! Finds a frame's headers, to hold a request against them.

use super::rules::VLAN_TAG;

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
const GRE: u8 = 47;
pub(super) const ESP: u8 = 50;

const ETHERNET_HEADER: usize = 14;
const IPV4_TYPE: u16 = 0x0800;
const IPV6_TYPE: u16 = 0x86dd;
/// The tags that the card's parser looks past.
const MOST_TAGS: usize = 2;
/// The kernel may give the card more ports, but verbs cannot list them.
const VXLAN_PORT: u16 = 4789;

fn word(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

/// What the card's own parser finds after a link header.
pub(super) enum Network {
    Ip(Ip),
    /// Something with no checksum to fill in, such as ARP.
    Other,
}

impl Network {
    /// Nothing if the card cannot tell. `tag` is the bytes of a tag that is still to be inserted.
    pub(super) fn after_ethernet(frame: &[u8], start: usize, tag: usize) -> Option<Self> {
        let mut end = start + ETHERNET_HEADER;
        for _ in tag / VLAN_TAG..MOST_TAGS {
            if let 0x8100 | 0x88a8 = word(frame, end - 2)? {
                end += VLAN_TAG;
            }
        }
        match word(frame, end - 2)? {
            // Linux has the card segment beneath MPLS labels, but not in a tunnel.
            0x8847 | 0x8848 if start == 0 => Ip::at(frame, l2_headers(frame)).map(Self::Ip),
            ethertype => Self::of_type(frame, end, ethertype),
        }
    }

    fn of_type(frame: &[u8], start: usize, ethertype: u16) -> Option<Self> {
        match ethertype {
            IPV4_TYPE | IPV6_TYPE => Ip::at(frame, start)
                .filter(|ip| ip.v6 == (ethertype == IPV6_TYPE))
                .map(Self::Ip),
            // Tags, labels and PPPoE may hide an IP packet.
            0x8100 | 0x88a8 | 0x9100 | 0x8847 | 0x8848 | 0x8864 => None,
            _ => Some(Self::Other),
        }
    }
}

/// An IP header, with its options or extension headers.
#[derive(Clone, Copy)]
pub(super) struct Ip {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) v6: bool,
    /// What follows it, or nothing in a fragment.
    pub(super) protocol: Option<u8>,
}

impl Ip {
    pub(super) fn at(frame: &[u8], start: usize) -> Option<Self> {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const FRAGMENT: u8 = 44;
        const DESTINATION: u8 = 60;

        let fixed = frame.get(start..)?.first_chunk::<20>()?;
        let (end, v6, protocol) = match fixed[0] {
            0x45..=0x4f => {
                let whole = word(fixed, 6)? & 0x3fff == 0;
                let end = start + usize::from(fixed[0] & 0xf) * 4;
                (end, false, whole.then_some(fixed[9]))
            }
            0x60..=0x6f => {
                let (mut end, mut next) = (start + 40, fixed[6]);
                while let HOP_BY_HOP | ROUTING | DESTINATION = next {
                    let [following, units] = word(frame, end)?.to_be_bytes();
                    (end, next) = (end + 8 + usize::from(units) * 8, following);
                }
                (end, true, (next != FRAGMENT).then_some(next))
            }
            _ => return None,
        };
        (end <= frame.len()).then_some(Self {
            start,
            end,
            v6,
            protocol,
        })
    }

    /// Where the TCP header after it ends, if there is a whole one.
    pub(super) fn tcp_end(&self, frame: &[u8]) -> Option<usize> {
        let len = usize::from(frame.get(self.end + 12)? >> 4) * 4;
        (self.protocol == Some(TCP) && len >= 20 && self.end + len <= frame.len())
            .then_some(self.end + len)
    }

    /// What is inside, if this carries a tunnel that the card parses.
    pub(super) fn tunnelled(&self, frame: &[u8]) -> Option<Network> {
        const ROUTING_OR_VERSION: u16 = 0x4007;
        const OPTIONAL_FIELDS: u16 = 0xb000;
        const BRIDGED_ETHERNET: u16 = 0x6558;

        // Nothing shows that it looks for one beneath MPLS labels.
        if !matches!(word(frame, self.start - 2)?, IPV4_TYPE | IPV6_TYPE) {
            return None;
        }
        let (first, second) = (word(frame, self.end)?, word(frame, self.end + 2)?);
        match self.protocol? {
            UDP if second == VXLAN_PORT => Network::after_ethernet(frame, self.end + 16, 0),
            GRE if first & ROUTING_OR_VERSION == 0 => {
                let inside = self.end + 4 + 4 * (first & OPTIONAL_FIELDS).count_ones() as usize;
                match second {
                    BRIDGED_ETHERNET => Network::after_ethernet(frame, inside, 0),
                    IPV4_TYPE | IPV6_TYPE => Network::of_type(frame, inside, second),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether its tunnel's header has a checksum or a number, which the card would only repeat.
    pub(super) fn tunnel_varies(&self, frame: &[u8]) -> bool {
        const CHECKSUM_OR_SEQUENCE: u16 = 0x9000;

        match self.protocol {
            Some(UDP) => word(frame, self.end + 6) != Some(0),
            Some(GRE) => word(frame, self.end).is_none_or(|it| it & CHECKSUM_OR_SEQUENCE != 0),
            _ => false,
        }
    }
}

/// Whether these are exactly the headers of untagged TCP, over IP with no options. It is a short
/// cut for most packets to segment, and others may be right too.
#[inline(always)]
pub(super) fn is_usual_tcp(headers: &[u8]) -> bool {
    let Some(fixed) = headers.first_chunk::<54>() else {
        return false;
    };
    let long = |at: usize| u32::from_le_bytes(*fixed[at..].first_chunk().unwrap());
    let ends_here = |tcp: usize, offset: u8| tcp + usize::from(offset >> 4) * 4 == headers.len();
    // The type and the IP version, then the fragment's fields and the protocol.
    if long(12) & 0x00ff_ffff == 0x0045_0008 {
        long(20) & 0xff00_ff3f == u32::from(TCP) << 24 && ends_here(34, fixed[46])
    } else {
        long(12) & 0x00f0_ffff == 0x0060_dd86
            && fixed[20] == TCP
            && headers.len() >= 74
            && ends_here(54, headers[66])
    }
}

/// The length of the Ethernet header with its VLAN tags and MPLS labels, as far as `head` goes.
pub(super) fn l2_headers(head: &[u8]) -> usize {
    let mut end = 14;
    while let Some(&[high, low]) = head.get(end - 2..end) {
        match u16::from_be_bytes([high, low]) {
            0x8100 | 0x88a8 | 0x9100 => end += VLAN_TAG,
            0x8847 | 0x8848 => {
                let above_bottom = head[end..]
                    .chunks_exact(4)
                    .take_while(|label| label[2] & 1 == 0);
                return end + 4 * (above_bottom.count() + 1);
            }
            _ => break,
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l2_headers_cover_every_tag_and_label() {
        let frame = |after_addresses: &[u8]| [&[0; 12], after_addresses, &[0x45; 20]].concat();
        assert_eq!(l2_headers(&frame(&[0x08, 0])), 14);
        assert_eq!(
            l2_headers(&frame(&[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2, 0x08, 0])),
            22
        );
        assert_eq!(
            l2_headers(&frame(&[0x81, 0, 0, 2, 0x88, 0x47, 0, 1, 0, 9, 0, 2, 1, 9])),
            26
        );
    }
}
