//! Steering rules: what they match, and in which order.

use crate::frame::{CUSTOMER_TAG, Headers, L3, Parsed, Tunnel, be16, be32};

/// A header field, as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Field {
    IpVersion,
    Protocol,
    DestinationMac,
    SourceMac,
    Ethertype,
    /// The first tag, if it is an 802.1Q one. Any other frame matches no test of it.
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
    #[inline(always)]
    fn read(self, frame: &[u8], headers: &Headers, tunnel: Tunnel) -> Option<u64> {
        let (l2, l3) = (usize::from(headers.l2), usize::from(headers.l3_at));
        let mac = |at| Some(u64::from(be16(frame, at)?) << 32 | u64::from(be32(frame, at + 2)?));
        let value = match (self, headers.l3, tunnel) {
            (Self::DestinationMac, ..) if l2 != l3 => return mac(l2),
            (Self::SourceMac, ..) if l2 != l3 => return mac(l2 + 6),
            (Self::Ethertype, ..) => headers.ethertype.into(),
            (Self::Vlan, ..) => {
                let is_customers = be16(frame, l2 + 12)? == CUSTOMER_TAG;
                headers.vlan_tci(frame).filter(|_| is_customers)?.into()
            }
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Normal(u32),
    Multicast,
    #[default]
    Leftovers,
}

#[derive(Clone, Copy)]
pub(crate) struct Action {
    /// None drops the frame.
    pub tir: Option<usize>,
    pub tag: u32,
    pub counter: Option<usize>,
    /// The frame goes on to later levels too.
    pub passes_on: bool,
}

/// The outer fields that most rules test, packed for one comparison.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Summary(u128);

impl Summary {
    /// No frame has this summary.
    pub const MAX: Self = Self(u128::MAX);
    /// Each field with its lowest bit, and its width. The bit above it says that it is present.
    const FIELDS: [(Field, u32, u32); 5] = [
        (Field::DestinationMac, 0, 48),
        (Field::IpVersion, 49, 8),
        (Field::Ethertype, 64, 16),
        (Field::Vlan, 81, 16),
        (Field::Protocol, 98, 8),
    ];

    #[inline(always)]
    pub fn of(frame: &[u8], outer: &Headers) -> Self {
        let mut summary = 0;
        for (field, shift, width) in Self::FIELDS {
            if let Some(value) = field.read(frame, outer, Tunnel::None) {
                summary |= u128::from(value | 1 << width) << shift;
            }
        }
        Self(summary)
    }
}

/// One match. The kernel joins rules with the same level and tests, so each gets the frame.
#[derive(Default)]
pub(crate) struct Rule {
    pub level: Level,
    /// Where its group starts in the level's table.
    pub group: usize,
    /// Each with the number of the flow that asked for it.
    pub actions: Vec<(u32, Action)>,
    mask: u128,
    value: u128,
    /// The tests that a summary cannot answer, sorted so that equal matches compare equal.
    others: Vec<Test>,
}

impl Rule {
    pub fn new(level: Level, tests: &[Test]) -> Self {
        let mut rule = Self {
            level,
            ..Self::default()
        };
        for test in tests {
            let mut places = Summary::FIELDS.iter();
            match places.find(|place| place.0 == test.field && !test.inner) {
                Some((_, shift, width)) => {
                    rule.mask |= u128::from(test.mask | 1 << width) << shift;
                    rule.value |= u128::from(test.value | 1 << width) << shift;
                }
                None => rule.others.push(*test),
            }
        }
        rule.others.sort();
        rule
    }

    pub fn has_same_match(&self, other: &Self) -> bool {
        (self.mask, self.value, &self.others) == (other.mask, other.value, &other.others)
    }

    #[inline]
    pub fn fits(&self, summary: Summary) -> bool {
        summary.0 & self.mask == self.value
    }

    #[inline]
    pub fn matches(&self, summary: Summary, frame: &[u8], parsed: &Parsed) -> bool {
        let passes = |test: &Test| {
            let headers = if test.inner {
                parsed.inner?
            } else {
                parsed.outer
            };
            Some(test.field.read(frame, &headers, parsed.tunnel)? & test.mask == test.value)
        };
        self.fits(summary) && self.others.iter().all(|test| passes(test) == Some(true))
    }

    /// The action, if that is all that happens to any frame that fits.
    #[inline(always)]
    pub fn sole_action(&self) -> Option<&Action> {
        let [(_, action)] = &self.actions[..] else {
            return None;
        };
        (self.others.is_empty() && !action.passes_on && self.level != Level::Leftovers)
            .then_some(action)
    }

    /// Flows that are alike in every way give one copy of the frame.
    pub fn distinct_actions(&self) -> impl Iterator<Item = &Action> {
        let target = |(_, action): &(u32, Action)| (action.tir, action.counter);
        let is_first = move |&(index, flow): &(usize, &_)| {
            let mut earlier = self.actions[..index].iter();
            earlier.all(|other| target(other) != target(flow))
        };
        let flows = self.actions.iter().enumerate();
        flows.filter(is_first).map(|(_, flow)| &flow.1)
    }
}

/// What a counting rule has matched. Bytes include the FCS.
#[derive(Default)]
pub(crate) struct FlowCounter {
    pub packets: u64,
    pub bytes: u64,
}
