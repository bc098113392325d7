//! Reading a flow's specifications into a mask, a value and actions.

use std::ops::Range;

use libc::{EINVAL, EOPNOTSUPP};

use super::request::zero_extended;
use crate::card::steering::fields::{self, Field, MatchParam};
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
const HANDLE: u32 = 0x1002;
const COUNT: u32 = 0x1003;
const HEADER_BYTES: usize = 8;

#[derive(Default)]
pub(super) struct Specs {
    pub mask: MatchParam,
    pub value: MatchParam,
    pub tag: Option<u32>,
    pub drops: bool,
    /// The handle of a set of counters.
    pub counters: Option<u32>,
    /// The handles of flow actions.
    pub actions: Vec<u32>,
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
    /// The mask and the value that lie big-endian at `range`.
    fn at(&self, range: Range<usize>) -> (u64, u64) {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |all, &it| all << 8 | u64::from(it));
        (
            number(&self.mask[range.clone()]),
            number(&self.value[range]),
        )
    }

    /// The same, if both fit in `bits`.
    fn narrow(&self, range: Range<usize>, bits: u32) -> Outcome<(u64, u64)> {
        let (mask, value) = self.at(range);
        require((mask | value) >> bits == 0, EINVAL)?;
        Ok((mask, value))
    }

    fn header(&self, field: Field) -> Field {
        if self.inner { field.inner() } else { field }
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
            (HANDLE, 8) => self.actions.push(number),
            (COUNT, 8) if self.counters.is_none() => self.counters = Some(number),
            _ => return Err(EINVAL),
        }
        Ok(["tag", "drop", "action", "count"][(kind - TAG) as usize])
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
        self.translate(kind & !INNER, &filter)
    }

    fn translate(&mut self, kind: u32, filter: &Filter) -> Outcome<&'static str> {
        use fields::*;
        let mut copy = |places: &[(Field, Range<usize>)]| {
            for (field, range) in places {
                self.set(filter.header(*field), filter.at(range.clone()));
            }
        };
        Ok(match kind {
            ETHERNET => {
                copy(&[(DMAC, 0..6), (SMAC, 6..12), (ETHERTYPE, 12..14)]);
                if filter.at(14..16).0 != 0 {
                    self.set(filter.header(FIRST_TCI), filter.at(14..16));
                    self.set(filter.header(CVLAN_TAG), (1, 1));
                }
                "eth"
            }
            IPV4 => {
                copy(&[(SOURCE_IPV4, 0..4), (DESTINATION_IPV4, 4..8)]);
                self.set_ip(filter, 4, 8)?;
                "ipv4"
            }
            IPV6 => {
                copy(&[(SOURCE_HIGH, 0..8), (SOURCE_LOW, 8..16)]);
                copy(&[(DESTINATION_HIGH, 16..24), (DESTINATION_LOW, 24..32)]);
                let label = [OUTER_FLOW_LABEL, INNER_FLOW_LABEL][usize::from(filter.inner)];
                self.set(label, filter.narrow(32..36, 20)?);
                self.set_ip(filter, 6, 36)?;
                "ipv6"
            }
            TCP => {
                copy(&[(TCP_DPORT, 0..2), (TCP_SPORT, 2..4)]);
                self.set_protocol(filter, (0xff, 6))?;
                "tcp"
            }
            UDP => {
                copy(&[(UDP_DPORT, 0..2), (UDP_SPORT, 2..4)]);
                self.set_protocol(filter, (0xff, 17))?;
                "udp"
            }
            VXLAN => {
                self.set(VXLAN_VNI, filter.narrow(0..4, 24)?);
                "vxlan"
            }
            GRE => {
                require(filter.mask[..2] == [0; 2], EOPNOTSUPP)?;
                self.set_protocol(filter, (0xff, 47))?;
                self.set(GRE_PROTOCOL, filter.at(2..4));
                self.set(GRE_KEY, filter.at(4..8));
                "gre"
            }
            MPLS => {
                match self.names.last().map(String::as_str) {
                    Some("udp") => self.set(MPLS_OVER_UDP, filter.at(0..4)),
                    Some("gre") => self.set(MPLS_OVER_GRE, filter.at(0..4)),
                    _ => require(filter.at(0..4).0 == 0, EOPNOTSUPP)?,
                }
                "mpls"
            }
            ESP => return Err(EOPNOTSUPP),
            _ => return Err(EINVAL),
        })
    }

    pub fn set(&mut self, field: Field, (mask, value): (u64, u64)) {
        self.mask.set(field, mask);
        self.value.set(field, value);
    }

    fn get(&self, field: Field) -> (u64, u64) {
        (self.mask.get(field), self.value.get(field))
    }

    /// The protocol and the traffic class lie at `at`. The driver cannot match the fields after those.
    fn set_ip(&mut self, filter: &Filter, version: u64, at: usize) -> Outcome {
        require(filter.mask[at + 2..].iter().all(|&it| it == 0), EOPNOTSUPP)?;
        self.set(filter.header(fields::IP_VERSION), (0xf, version));
        let class = filter.at(at + 1..at + 2);
        self.set(filter.header(fields::TRAFFIC_CLASS), class);
        self.set_protocol(filter, filter.at(at..at + 1))
    }

    fn set_protocol(&mut self, filter: &Filter, protocol: (u64, u64)) -> Outcome {
        let field = filter.header(fields::IP_PROTOCOL);
        if protocol.0 != 0 {
            require(
                self.mask.get(field) == 0 || self.get(field) == protocol,
                EINVAL,
            )?;
            self.set(field, protocol);
        }
        Ok(())
    }

    fn check_ethertypes(&self) -> Outcome {
        let outer = [fields::ETHERTYPE, fields::IP_VERSION];
        for [ethertype, version] in [outer, outer.map(Field::inner)] {
            let ((mask, ethertype), version) = (self.get(ethertype), self.value.get(version));
            let pair = (ethertype, version);
            let agree = matches!(pair, (0x0800, 4) | (0x86dd, 6) | (0x8847 | 0x8848, _));
            require(mask == 0 || version == 0 || mask == 0xffff && agree, EINVAL)?;
        }
        Ok(())
    }
}
