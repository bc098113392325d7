//! Reading a flow's specifications into tests of header fields, and actions.

use std::ops::Range;

use libc::{EINVAL, EOPNOTSUPP};

use super::request::zero_extended;
use crate::card::steering::{Field, Test};
use crate::front::host::{Outcome, require};

const ETHERNET: u32 = 0x20;
const IPV4: u32 = 0x30;
const IPV6: u32 = 0x31;
const ESP: u32 = 0x34;
const TCP: u32 = 0x40;
const UDP: u32 = 0x41;
const VXLAN: u32 = 0x50;
const GRE: u32 = 0x51;
const MPLS: u32 = 0x60;
const INNER: u32 = 0x100;
const TAG: u32 = 0x1000;
const DROP: u32 = 0x1001;
const COUNT: u32 = 0x1003;
const HEADER_BYTES: usize = 8;

#[derive(Default)]
pub(super) struct Specs {
    pub tests: Vec<Test>,
    pub tag: Option<u32>,
    pub drops: bool,
    /// The handle of a set of counters.
    pub counters: Option<u32>,
    /// Whether the first specification matches only multicast.
    pub multicast: bool,
    pub names: Vec<String>,
}

/// A specification's value and mask, padded to the longest that there is.
struct Filter {
    inner: bool,
    value: [u8; 40],
    mask: [u8; 40],
}

impl Filter {
    /// The test of `field`, which lies big-endian at `range`.
    fn test(&self, field: Field, range: Range<usize>) -> Test {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |all, &it| all << 8 | u64::from(it));
        Test {
            inner: self.inner,
            field,
            mask: number(&self.mask[range.clone()]),
            value: number(&self.value[range]),
        }
    }

    fn exactly(&self, field: Field, value: u64) -> Test {
        Test {
            inner: self.inner,
            field,
            mask: 0xff,
            value,
        }
    }

    /// An IP header: `words` of addresses, and at `at` the protocol and the traffic class. The driver
    /// cannot match the fields after those.
    fn ip(&self, version: u64, words: usize, at: usize) -> Outcome<Vec<Test>> {
        require(self.mask[at + 2..].iter().all(|&it| it == 0), EOPNOTSUPP)?;
        let address = |n| self.test(Field::AddressWord(n as u8), n * 4..n * 4 + 4);
        let fields = [
            self.exactly(Field::IpVersion, version),
            self.test(Field::Protocol, at..at + 1),
            self.test(Field::TrafficClass, at + 1..at + 2),
        ];
        Ok((0..words).map(address).chain(fields).collect())
    }

    fn transport(&self, protocol: u64) -> Vec<Test> {
        vec![
            self.exactly(Field::Protocol, protocol),
            self.test(Field::DestinationPort, 0..2),
            self.test(Field::SourcePort, 2..4),
        ]
    }
}

impl Specs {
    pub fn parse(mut bytes: &[u8], count: u8) -> Outcome<Self> {
        let mut specs = Self::default();
        for _ in 0..count {
            let [a, b, c, d, e, f, _, _] = *bytes.first_chunk::<HEADER_BYTES>().ok_or(EINVAL)?;
            let kind = u32::from_ne_bytes([a, b, c, d]);
            let size = u16::from_ne_bytes([e, f]).into();
            let body = bytes.get(HEADER_BYTES..size).ok_or(EINVAL)?;
            let name = if kind >= TAG {
                specs.add_action(kind, body)?
            } else {
                specs.add_filter(kind, body)?
            };
            let place = if kind & INNER == 0 { "" } else { "inner-" };
            specs.names.push(format!("{place}{name}"));
            bytes = &bytes[size..];
        }
        require(bytes.is_empty(), EINVAL)?;
        specs.check_ethertypes()?;
        Ok(specs)
    }

    fn add_action(&mut self, kind: u32, body: &[u8]) -> Outcome<&'static str> {
        let number = zero_extended::<u32>(body)?;
        match (kind, body.len()) {
            (TAG, 8) if number < 1 << 24 => self.tag = Some(number),
            (DROP, 0) => self.drops = true,
            (COUNT, 8) if self.counters.is_none() => self.counters = Some(number),
            _ => return Err(EINVAL),
        }
        Ok(["tag", "drop", "", "count"][(kind - TAG) as usize])
    }

    fn add_filter(&mut self, kind: u32, body: &[u8]) -> Outcome<&'static str> {
        require(!body.is_empty() && body.len().is_multiple_of(8), EINVAL)?;
        let (value, mask) = body.split_at(body.len() / 2);
        let (value, mask) = (zero_extended(value)?, zero_extended(mask)?);
        let filter = Filter {
            inner: kind & INNER != 0,
            value,
            mask,
        };
        if self.names.is_empty() {
            self.multicast = match kind {
                ETHERNET => value[0] & mask[0] & 1 == 1,
                IPV4 => value[4] >> 4 == 0xe,
                _ => false,
            };
        }
        let (name, tests) = tests_of(kind, &filter)?;
        tests.into_iter().try_for_each(|test| self.add_test(test))?;
        Ok(name)
    }

    fn add_test(&mut self, test: Test) -> Outcome {
        // The driver passes over these two when their mask is empty, whatever their value.
        let is_idle = test.mask == 0 && matches!(test.field, Field::Vlan | Field::Protocol);
        require(is_idle || test.value & !test.mask == 0, EINVAL)?;
        if test.mask != 0 {
            let earlier = self.find(test.inner, test.field);
            let agrees = earlier.is_none_or(|it| it == test);
            require(test.field != Field::Protocol || agrees, EINVAL)?;
            self.tests.retain(|&other| Some(other) != earlier);
            self.tests.push(test);
        }
        Ok(())
    }

    fn find(&self, inner: bool, field: Field) -> Option<Test> {
        let mut tests = self.tests.iter().copied();
        tests.find(|test| (test.inner, test.field) == (inner, field))
    }

    fn check_ethertypes(&self) -> Outcome {
        for inner in [false, true] {
            if let Some(ethertype) = self.find(inner, Field::Ethertype)
                && let Some(ip) = self.find(inner, Field::IpVersion)
            {
                let pair = (ethertype.value, ip.value);
                let agree = matches!(pair, (0x0800, 4) | (0x86dd, 6) | (0x8847 | 0x8848, _));
                require(ethertype.mask == 0xffff && agree, EINVAL)?;
            }
        }
        Ok(())
    }
}

fn tests_of(kind: u32, filter: &Filter) -> Outcome<(&'static str, Vec<Test>)> {
    Ok(match kind & !INNER {
        ETHERNET => {
            let tests = vec![
                filter.test(Field::DestinationMac, 0..6),
                filter.test(Field::SourceMac, 6..12),
                filter.test(Field::Ethertype, 12..14),
                filter.test(Field::Vlan, 14..16),
            ];
            ("eth", tests)
        }
        IPV4 => ("ipv4", filter.ip(4, 2, 8)?),
        IPV6 => {
            let label = filter.test(Field::FlowLabel, 32..36);
            require(label.mask < 1 << 20, EINVAL)?;
            ("ipv6", [filter.ip(6, 8, 36)?, vec![label]].concat())
        }
        TCP => ("tcp", filter.transport(6)),
        UDP => ("udp", filter.transport(17)),
        VXLAN => {
            let vni = filter.test(Field::Vni, 0..4);
            require(vni.mask < 1 << 24 && !filter.inner, EINVAL)?;
            ("vxlan", vec![vni])
        }
        GRE => {
            require(filter.mask[..2] == [0; 2], EOPNOTSUPP)?;
            let gre = filter.exactly(Field::Protocol, 47);
            let protocol = filter.test(Field::GreProtocol, 2..4);
            ("gre", vec![gre, protocol, filter.test(Field::GreKey, 4..8)])
        }
        ESP | MPLS => return Err(EOPNOTSUPP),
        _ => return Err(EINVAL),
    })
}
