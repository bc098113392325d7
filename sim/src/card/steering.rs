//! Steering rules: what they match, and in which order.

use crate::frame::{Headers, L3, Parsed, Tunnel, be16, be32};

/// A header field, as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Field {
    IpVersion,
    Protocol,
    DestinationMac,
    SourceMac,
    Ethertype,
    /// An untagged frame has none, and so matches no test of it.
    Vlan,
    TrafficClass,
    FlowLabel,
    /// Four bytes of the source and destination addresses, which lie back to back.
    AddressWord(u8),
    SourcePort,
    DestinationPort,
    Vni,
    GreProtocol,
    GreKey,
}

impl Field {
    #[inline]
    fn read(self, frame: &[u8], headers: &Headers, tunnel: Tunnel) -> Option<u64> {
        let (l2, l3) = (usize::from(headers.l2), usize::from(headers.l3_at));
        let mac = |at| Some(u64::from(be16(frame, at)?) << 32 | u64::from(be32(frame, at + 2)?));
        let value = match (self, headers.l3, tunnel) {
            (Self::DestinationMac, ..) if l2 != l3 => return mac(l2),
            (Self::SourceMac, ..) if l2 != l3 => return mac(l2 + 6),
            (Self::Ethertype, ..) => headers.ethertype.into(),
            (Self::Vlan, ..) => headers.vlan_tci(frame)?.into(),
            (Self::IpVersion, L3::Ipv4, _) => 4,
            (Self::IpVersion, L3::Ipv6, _) => 6,
            (Self::Protocol, L3::Ipv4 | L3::Ipv6, _) => headers.protocol.into(),
            (Self::TrafficClass, L3::Ipv4, _) => be32(frame, l3)? >> 16 & 0xff,
            (Self::TrafficClass, L3::Ipv6, _) => be32(frame, l3)? >> 20 & 0xff,
            (Self::FlowLabel, L3::Ipv6, _) => be32(frame, l3)? & 0xf_ffff,
            (Self::AddressWord(word), ..) => be32(headers.addresses(frame), usize::from(word) * 4)?,
            (Self::SourcePort, ..) => u32::from_be_bytes(*headers.ports(frame)?) >> 16,
            (Self::DestinationPort, ..) => u32::from_be_bytes(*headers.ports(frame)?) & 0xffff,
            (Self::Vni, _, Tunnel::Vxlan { vni }) => vni,
            (Self::GreProtocol, _, Tunnel::Gre { protocol, .. }) => protocol.into(),
            (Self::GreKey, _, Tunnel::Gre { key, .. }) => key?,
            _ => return None,
        };
        Some(value.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Test {
    pub inner: bool,
    pub field: Field,
    pub mask: u64,
    pub value: u64,
}

/// The tables that a frame passes through, in order. The kernel's interface comes just before
/// the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Normal(u32),
    Multicast,
    Leftovers,
}

#[derive(Clone, Copy)]
pub(crate) struct Action {
    /// None drops the frame.
    pub receiver: Option<usize>,
    pub tag: u32,
    pub counter: Option<usize>,
    /// The frame goes on to later levels too.
    pub passes_on: bool,
}

impl Action {
    pub fn same_target(&self, other: &Self) -> bool {
        (self.receiver, self.counter) == (other.receiver, other.counter)
    }
}

/// One match. The kernel joins rules with the same level and tests, so each gets the frame.
pub(crate) struct Rule {
    pub level: Level,
    /// Sorted, so that equal matches compare equal and the commonest misses come first.
    pub tests: Vec<Test>,
    /// Each with the number of the flow that asked for it.
    pub actions: Vec<(u32, Action)>,
}

impl Rule {
    #[inline]
    pub fn matches(&self, frame: &[u8], parsed: &Parsed) -> bool {
        self.tests.iter().all(|test| {
            let headers = if test.inner {
                parsed.inner.as_ref()
            } else {
                Some(&parsed.outer)
            };
            let value = headers.and_then(|headers| test.field.read(frame, headers, parsed.tunnel));
            value.is_some_and(|value| value & test.mask == test.value)
        })
    }
}

/// What a counting rule has matched. Bytes include the FCS.
#[derive(Default)]
pub(crate) struct Tally {
    pub packets: u64,
    pub bytes: u64,
    /// For each place in the program's array, whether it takes bytes or packets.
    pub layout: Vec<(usize, bool)>,
}
