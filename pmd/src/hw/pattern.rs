//! A flow's pattern, as the card takes it. Patterns that mean the same have the same bits, which are
//! those that the kernel sets for a flow of verbs.

use pollux_ethdev::flow::{self, Gre, Layers, Masked, Network, Stack, Transport, Tunnel, Vlan};

use crate::caps::TableCaps;
use crate::prm::cmd::match_param::{INNER, MISC, MISC_2, MISC_3, OUTER, SECTAG_SCI, SECTAG_TCI};
use crate::prm::cmd::{
    ASO_VERDICT_REGISTER, Field, MATCH_PART, MATCH_SIZE, MATCHER_SIZE, MISC_5, headers, misc,
    misc_2, misc_3,
};

pub(crate) const GRE: u8 = 47;
/// The flags C, K and S.
pub(crate) const GRE_FLAGS: u16 = 0xb000;

/// What the registers C hold. The tags have those that are left.
pub(crate) const MARK_REGISTER: u8 = 0;
pub(crate) const METADATA_REGISTER: u8 = 1;
pub(crate) const FIRST_TAG_REGISTER: u8 = 2;
/// Beside a mark in its register, to tell the mark 0 from none.
pub(super) const MARKED: u32 = 1 << 24;

/// The UDP port by which the card knows a tunnel.
pub(crate) fn udp_port(tunnel: &Tunnel) -> Option<u16> {
    match tunnel {
        Tunnel::Vxlan(_) => Some(4789),
        Tunnel::VxlanGpe(_) => Some(4790),
        Tunnel::Geneve(_) => Some(6081),
        Tunnel::Gtpu(_) => Some(2152),
        Tunnel::MplsOverUdp(_) => Some(6635),
        Tunnel::Gre(_) | Tunnel::Nvgre(_) | Tunnel::MplsOverGre(..) => None,
    }
}

/// Where the fields of the outer headers are, or those of the inner ones.
pub(super) struct Side {
    pub headers: Field,
    pub flow_label: Field,
    /// The second tag's TCI, and its bits for 802.1Q and 802.1ad.
    second_tag: [Field; 3],
}

pub(super) const SIDES: [Side; 2] = [
    Side {
        headers: OUTER,
        flow_label: misc::OUTER_IPV6_FLOW_LABEL.of(MISC),
        second_tag: [
            misc::OUTER_SECOND_TCI,
            misc::OUTER_SECOND_CVLAN_TAG,
            misc::OUTER_SECOND_SVLAN_TAG,
        ],
    },
    Side {
        headers: INNER,
        flow_label: misc::INNER_IPV6_FLOW_LABEL.of(MISC),
        second_tag: [
            misc::INNER_SECOND_TCI,
            misc::INNER_SECOND_CVLAN_TAG,
            misc::INNER_SECOND_SVLAN_TAG,
        ],
    },
];

/// A register C.
fn register(number: u8) -> Field {
    misc_2::METADATA_REG_C_7
        .later(7 - usize::from(number))
        .of(MISC_2)
}

/// Two of `fte_match_param`.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    pub value: [u8; MATCH_SIZE],
    pub mask: [u8; MATCH_SIZE],
}

impl Pattern {
    pub const ANY: Self = Self {
        value: [0; MATCH_SIZE],
        mask: [0; MATCH_SIZE],
    };

    /// The frames from one port of a switch: by their mark in register C0 if they have one, with its mask.
    pub(super) fn from_vport(number: u16, mark: Option<[u32; 2]>) -> Self {
        let (field, [value, mask]) = match mark {
            Some(mark) => (misc_2::METADATA_REG_C_0.of(MISC_2), mark),
            None => (misc::SOURCE_PORT.of(MISC), [number.into(), 0xffff]),
        };
        let mut pattern = Self::ANY;
        field.set(&mut pattern.value, (value & mask).into());
        field.set(&mut pattern.mask, mask.into());
        pattern
    }

    /// The frames that match both, which have no field in common.
    pub(super) fn and(&self, other: &Self) -> Self {
        Self {
            value: std::array::from_fn(|at| self.value[at] | other.value[at]),
            mask: std::array::from_fn(|at| self.mask[at] | other.mask[at]),
        }
    }

    /// The layers are valid for the card.
    pub fn of(layers: &Layers, egress: bool, caps: &TableCaps) -> Self {
        let mut pattern = Self::ANY;
        pattern.stack(&layers.outer, &SIDES[0], caps.lacks_ip_version[0]);
        if let Some(tunnel) = &layers.tunnel {
            pattern.tunnel(tunnel);
        }
        if layers.inner != Stack::default() {
            pattern.stack(&layers.inner, &SIDES[1], caps.lacks_ip_version[1]);
        }
        match layers.metadata {
            Some(it) if egress => pattern.number(misc_2::METADATA_REG_A.of(MISC_2), it),
            Some(it) => pattern.number(register(METADATA_REGISTER), it),
            None => {}
        }
        if let Some(mark) = layers.mark {
            let mask = (mark.mask() % MARKED) | MARKED;
            pattern.number(
                register(MARK_REGISTER),
                Masked::new(mark.value() | MARKED, mask),
            );
        }
        for (number, tag) in (FIRST_TAG_REGISTER..).zip(layers.tags) {
            tag.inspect(|&it| pattern.number(register(number), it));
        }
        pattern
    }

    /// A bit for each part that matches anything.
    pub(super) fn criteria(&self) -> u8 {
        let is_used = |part: &[u8]| u8::from(part != &[0; MATCH_PART][..part.len()]);
        let (parts, sectag) = self.mask.split_at(MATCHER_SIZE);
        is_used(sectag) << MISC_5
            | (parts.chunks(MATCH_PART)).rfold(0, |bits, part| bits << 1 | is_used(part))
    }

    fn with(mut self, field: Field, value: u64, mask: u64) -> Self {
        field.set(&mut self.value, value);
        field.set(&mut self.mask, mask);
        self
    }

    /// Matches a SecTAG too, by the value and mask of its TCI. Only a firmware table can.
    pub fn with_sectag(self, [value, mask]: [u8; 2], sci: Option<u64>) -> Self {
        let pattern = self.with(SECTAG_TCI, value.into(), mask.into());
        pattern.with(SECTAG_SCI, sci.unwrap_or(0), sci.map_or(0, |_| u64::MAX))
    }

    /// Only the frames to whose packet numbers MACsec has not objected.
    pub fn with_good_number(self) -> Self {
        self.with(register(ASO_VERDICT_REGISTER), 0, u64::MAX)
    }

    /// Only those that it has found authentic.
    pub fn with_good_icv(self) -> Self {
        self.with(misc_2::MACSEC_SYNDROME.of(MISC_2), 0, u64::MAX)
    }

    /// A field's value and its mask.
    pub(super) fn get(&self, field: Field) -> [u64; 2] {
        [field.get(&self.value), field.get(&self.mask)]
    }

    /// Whether the kernel would put a matcher's flow behind all levels, as one for multicast. It looks
    /// at the Ethernet address, and at where an IPv4 address would be, in both value and mask.
    pub fn loses_its_level(&self) -> bool {
        let (mac, ip) = (headers::DMAC.bytes().start, headers::DST_IP.bytes().end - 4);
        let both = [&self.value, &self.mask];
        both.iter().all(|it| it[mac] & 1 == 1) || both.iter().all(|it| it[ip] >> 4 == 0xe)
    }

    /// The first thing that it matches and a flow of verbs cannot.
    pub fn beyond_verbs(&self) -> Option<&'static str> {
        let tests = |field: Field| field.get(&self.mask) != 0;
        for side in &SIDES {
            let has = |field: Field| tests(field.of(side.headers));
            let needs = [
                (
                    has(headers::SVLAN_TAG),
                    "an 802.1ad tag, or the absence of a tag",
                ),
                (
                    has(headers::CVLAN_TAG) && !has(headers::FIRST_TCI),
                    "just any VLAN tag",
                ),
                (
                    side.second_tag.iter().any(|it| tests(it.of(MISC))),
                    "a second VLAN tag",
                ),
                (has(headers::FRAG), "fragments"),
                (has(headers::TTL_HOPLIMIT), "the TTL or the hop limit"),
                (has(headers::TCP_FLAGS), "TCP's flags"),
            ];
            if let Some((_, name)) = needs.into_iter().find(|it| it.0) {
                return Some(name);
            }
        }
        let geneve = [
            misc::GENEVE_VNI,
            misc::GENEVE_OAM,
            misc::GENEVE_OPT_LEN,
            misc::GENEVE_PROTOCOL_TYPE,
        ];
        let needs = [
            (tests(misc::GRE_FLAGS.of(MISC)), "NVGRE, or GRE's flags"),
            (tests(misc::OUTER_ESP_SPI.of(MISC)), "ESP's SPI"),
            (geneve.iter().any(|it| tests(it.of(MISC))), "Geneve"),
            (
                self.criteria() & 1 << 3 != 0,
                "MPLS, metadata, tags or marks",
            ),
            (self.criteria() & 1 << 4 != 0, "ICMP, GTP-U or VXLAN-GPE"),
        ];
        needs.into_iter().find(|it| it.0).map(|it| it.1)
    }

    fn stack(&mut self, stack: &Stack, side: &Side, lacks_version: bool) {
        let at = |field: Field| field.of(side.headers);
        let ethernet = stack.ethernet.unwrap_or_default();
        self.number(at(headers::DMAC), ethernet.destination);
        self.number(at(headers::SMAC), ethernet.source);
        let first = [headers::FIRST_TCI, headers::CVLAN_TAG, headers::SVLAN_TAG].map(at);
        self.tag(first, stack.vlan, ethernet.tagged);
        let followed = stack.vlan.unwrap_or_default().followed;
        self.tag(
            side.second_tag.map(|it| it.of(MISC)),
            stack.second_vlan,
            followed,
        );
        let Some(network) = stack.network else {
            return self.number(at(headers::ETHERTYPE), ethernet.ethertype);
        };
        let (version, addresses, [protocol, class, hops], fragment) = match network {
            Network::V4(ip) => {
                let addresses = [ip.source, ip.destination].map(Masked::to_bits);
                (4, addresses, [ip.protocol, ip.tos, ip.ttl], ip.fragment)
            }
            Network::V6(ip) => {
                self.number(side.flow_label, ip.flow_label);
                let addresses = [ip.source, ip.destination].map(Masked::to_bits);
                (
                    6,
                    addresses,
                    [ip.protocol, ip.traffic_class, ip.hop_limit],
                    ip.fragment,
                )
            }
        };
        for (field, [value, mask]) in [headers::SRC_IP, headers::DST_IP]
            .into_iter()
            .zip(addresses)
        {
            self.value[at(field).bytes()].copy_from_slice(&value.to_be_bytes());
            self.mask[at(field).bytes()].copy_from_slice(&mask.to_be_bytes());
        }
        match lacks_version {
            false => self.exactly(at(headers::IP_VERSION), version),
            true => self.exactly(at(headers::ETHERTYPE), network.ethertype().into()),
        }
        self.number(at(headers::IP_PROTOCOL), protocol);
        self.number(at(headers::IP_DSCP_AND_ECN), class);
        self.number(at(headers::TTL_HOPLIMIT), hops);
        self.number(at(headers::FRAG), fragment);
        if let Some(transport) = stack.transport {
            self.transport(transport, side);
        }
    }

    /// `present` says whether there is a tag, where the pattern has no header for it.
    fn tag(
        &mut self,
        [tci, customer, service]: [Field; 3],
        tag: Option<Vlan>,
        present: Masked<bool>,
    ) {
        match tag.or(present.value().then(Vlan::new)) {
            Some(tag) => {
                self.exactly(
                    if tag.service.value() {
                        service
                    } else {
                        customer
                    },
                    1,
                );
                self.number(tci, tag.tci);
            }
            None => [customer, service]
                .into_iter()
                .for_each(|it| self.number(it, present)),
        }
    }

    fn transport(&mut self, transport: Transport, side: &Side) {
        let at = |field: Field| field.of(side.headers);
        self.exactly(at(headers::IP_PROTOCOL), transport.protocol().into());
        match transport {
            Transport::Tcp(it) => {
                self.number(at(headers::TCP_SPORT), it.source);
                self.number(at(headers::TCP_DPORT), it.destination);
                self.number(at(headers::TCP_FLAGS), it.flags);
            }
            Transport::Udp(it) => {
                self.number(at(headers::UDP_SPORT), it.source);
                self.number(at(headers::UDP_DPORT), it.destination);
            }
            Transport::Icmp(it) => {
                self.number(misc_3::ICMP_TYPE.of(MISC_3), it.kind);
                self.number(misc_3::ICMP_CODE.of(MISC_3), it.code);
                self.number(misc_3::ICMP_IDENTIFIER.of(MISC_3), it.identifier);
                self.number(misc_3::ICMP_SEQUENCE.of(MISC_3), it.sequence);
            }
            Transport::Icmpv6(it) => {
                self.number(misc_3::ICMPV6_TYPE.of(MISC_3), it.kind);
                self.number(misc_3::ICMPV6_CODE.of(MISC_3), it.code);
            }
            Transport::Esp(it) => self.number(misc::OUTER_ESP_SPI.of(MISC), it.spi),
            Transport::Sctp => {}
        }
    }

    fn tunnel(&mut self, tunnel: &Tunnel) {
        // A tunnel's fields read as zero in other packets, so its port must be matched too.
        if let Some(port) = udp_port(tunnel) {
            let [value, mask] = self.get(headers::UDP_DPORT);
            if value == u64::from(port) & mask {
                self.exactly(headers::UDP_DPORT, port.into());
            }
        }
        match *tunnel {
            Tunnel::Vxlan(it) => self.number(misc::VXLAN_VNI.of(MISC), it.vni),
            Tunnel::Gre(it) => self.gre(it),
            Tunnel::Nvgre(it) => {
                let key = |subnet: u32, flow: u8| subnet << 8 | u32::from(flow);
                let (subnet, flow) = (it.subnet, it.flow);
                let key = Masked::new(
                    key(subnet.value(), flow.value()),
                    key(subnet.mask(), flow.mask()),
                );
                self.gre(Gre::new().flags(0x2000).protocol(0x6558).key(key));
            }
            Tunnel::VxlanGpe(it) => {
                self.number(misc_3::VXLAN_GPE_VNI.of(MISC_3), it.vni);
                self.number(misc_3::VXLAN_GPE_NEXT_PROTOCOL.of(MISC_3), it.protocol);
                self.number(misc_3::VXLAN_GPE_FLAGS.of(MISC_3), it.flags);
            }
            Tunnel::Geneve(it) => {
                self.number(misc::GENEVE_VNI.of(MISC), it.vni);
                self.number(misc::GENEVE_PROTOCOL_TYPE.of(MISC), it.protocol);
                self.number(misc::GENEVE_OAM.of(MISC), it.oam);
                self.number(misc::GENEVE_OPT_LEN.of(MISC), it.option_words);
            }
            Tunnel::Gtpu(it) => {
                self.number(misc_3::GTPU_TEID.of(MISC_3), it.teid);
                self.number(misc_3::GTPU_MSG_TYPE.of(MISC_3), it.kind);
                self.number(misc_3::GTPU_MSG_FLAGS.of(MISC_3), it.flags);
            }
            Tunnel::MplsOverUdp(it) => self.number(misc_2::MPLS_OVER_UDP.of(MISC_2), it.entry),
            Tunnel::MplsOverGre(gre, it) => {
                self.gre(gre.protocol(0x8847));
                self.number(misc_2::MPLS_OVER_GRE.of(MISC_2), it.entry);
            }
        }
    }

    fn gre(&mut self, gre: Gre) {
        let flags = Masked::new(
            gre.flags.value() >> 12,
            (gre.flags.mask() & GRE_FLAGS) >> 12,
        );
        self.exactly(headers::IP_PROTOCOL, GRE.into());
        self.number(misc::GRE_FLAGS.of(MISC), flags);
        self.number(misc::GRE_PROTOCOL.of(MISC), gre.protocol);
        self.number(misc::GRE_KEY.of(MISC), gre.key);
    }

    fn number<T: flow::Field>(&mut self, field: Field, wanted: Masked<T>) {
        if let [value, mask @ (1..)] = wanted.to_bits() {
            field.set(&mut self.value, value as u64);
            field.set(&mut self.mask, mask as u64);
        }
    }

    fn exactly(&mut self, field: Field, value: u64) {
        field.set(&mut self.value, value);
        field.set(&mut self.mask, u64::MAX);
    }
}
