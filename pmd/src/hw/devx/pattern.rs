//! A flow's pattern, as a matcher takes it. It has the bits that the kernel sets for a flow of
//! verbs, so that the two match the same frames.

use pollux_ethdev::flow::{self, Layers, Masked, Network, Stack, Transport, Tunnel};

use crate::prm::cmd::{Field, MATCH_SIZE, headers, match_param, misc};

const GRE: u8 = 47;

/// Whether the kernel would put a matcher's flow behind all levels, as one for multicast. It looks
/// at the Ethernet address, and at where an IPv4 address would be, in both value and mask.
pub(in crate::hw) fn loses_its_level(layers: &Layers) -> bool {
    let ethernet = layers.outer.ethernet.unwrap_or_default().destination;
    let first_bytes = match layers.outer.network {
        Some(Network::V4(ip)) => sides(ip.destination).map(|it| it.octets()[0]),
        Some(Network::V6(ip)) => sides(ip.destination).map(|it| it.octets()[12]),
        None => [0; 2],
    };
    sides(ethernet).iter().all(|it| it.is_multicast())
        || first_bytes.iter().all(|it| it >> 4 == 0xe)
}

fn sides<T: flow::Field>(field: Masked<T>) -> [T; 2] {
    [field.value(), field.mask()]
}

/// Two of `fte_match_param`.
pub(super) struct Pattern {
    pub value: [u8; MATCH_SIZE],
    pub mask: [u8; MATCH_SIZE],
}

impl Pattern {
    /// `by_version` says whether the card can match the IP version, outside a tunnel and inside.
    pub fn of(layers: &Layers, by_version: [bool; 2]) -> Self {
        let mut pattern = Self {
            value: [0; MATCH_SIZE],
            mask: [0; MATCH_SIZE],
        };
        let (outer, inner) = (match_param::OUTER, match_param::INNER);
        pattern.stack(
            &layers.outer,
            outer,
            misc::OUTER_IPV6_FLOW_LABEL,
            by_version[0],
        );
        pattern.stack(
            &layers.inner,
            inner,
            misc::INNER_IPV6_FLOW_LABEL,
            by_version[1],
        );
        match layers.tunnel {
            Some(Tunnel::Vxlan(it)) => {
                pattern.number(misc::VXLAN_VNI.of(match_param::MISC), it.vni)
            }
            Some(Tunnel::Gre(it)) => {
                pattern.exactly(headers::IP_PROTOCOL.of(outer), GRE.into());
                pattern.number(misc::GRE_PROTOCOL.of(match_param::MISC), it.protocol);
                pattern.number(misc::GRE_KEY.of(match_param::MISC), it.key);
            }
            None => {}
        }
        pattern
    }

    /// A bit for each part that matches anything.
    pub fn criteria(&self) -> u8 {
        let parts = [match_param::OUTER, match_param::MISC, match_param::INNER];
        let is_used = |part: &Field| self.mask[part.bytes()].iter().any(|&byte| byte != 0);
        (parts.iter().rev()).fold(0, |bits, part| bits << 1 | u8::from(is_used(part)))
    }

    fn stack(&mut self, stack: &Stack, part: Field, flow_label: Field, by_version: bool) {
        let at = |field: Field| field.of(part);
        let ethernet = stack.ethernet.unwrap_or_default();
        self.address(
            at(headers::DMAC),
            sides(ethernet.destination).map(|it| it.0),
        );
        self.address(at(headers::SMAC), sides(ethernet.source).map(|it| it.0));
        self.number(at(headers::ETHERTYPE), ethernet.ethertype);
        if let Some(vlan) = stack.vlan {
            self.exactly(at(headers::CVLAN_TAG), 1);
            self.number(at(headers::FIRST_TCI), vlan.tci);
        }
        let Some(network) = stack.network else {
            return;
        };
        let (version, protocol, class) = match network {
            Network::V4(ip) => {
                self.address(at(headers::SRC_IP), sides(ip.source).map(|it| it.octets()));
                self.address(
                    at(headers::DST_IP),
                    sides(ip.destination).map(|it| it.octets()),
                );
                (4, ip.protocol, ip.tos)
            }
            Network::V6(ip) => {
                self.address(at(headers::SRC_IP), sides(ip.source).map(|it| it.octets()));
                self.address(
                    at(headers::DST_IP),
                    sides(ip.destination).map(|it| it.octets()),
                );
                self.number(flow_label.of(match_param::MISC), ip.flow_label);
                (6, ip.protocol, ip.traffic_class)
            }
        };
        match by_version {
            true => self.exactly(at(headers::IP_VERSION), version),
            false => self.exactly(at(headers::ETHERTYPE), network.ethertype().into()),
        }
        self.number(at(headers::IP_PROTOCOL), protocol);
        self.number(at(headers::IP_DSCP_AND_ECN), class);
        let Some(transport) = stack.transport else {
            return;
        };
        self.exactly(at(headers::IP_PROTOCOL), transport.protocol().into());
        let ports = match transport {
            Transport::Tcp(it) => [
                (headers::TCP_SPORT, it.source),
                (headers::TCP_DPORT, it.destination),
            ],
            Transport::Udp(it) => [
                (headers::UDP_SPORT, it.source),
                (headers::UDP_DPORT, it.destination),
            ],
        };
        for (field, port) in ports {
            self.number(at(field), port);
        }
    }

    fn number<T: flow::Field + Into<u64>>(&mut self, field: Field, wanted: Masked<T>) {
        field.set(&mut self.value, wanted.value().into());
        field.set(&mut self.mask, wanted.mask().into());
    }

    fn exactly(&mut self, field: Field, value: u64) {
        field.set(&mut self.value, value);
        field.set(&mut self.mask, u64::MAX);
    }

    /// An address that is shorter than its field goes at the end.
    fn address<const N: usize>(&mut self, field: Field, [value, mask]: [[u8; N]; 2]) {
        let start = field.bytes().end - N;
        self.value[start..][..N].copy_from_slice(&value);
        self.mask[start..][..N].copy_from_slice(&mask);
    }
}
