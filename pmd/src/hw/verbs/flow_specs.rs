//! A flow's pattern and actions, as the kernel takes them.

use rdma_core_sys::*;
use zerocopy::IntoBytes;

use crate::hw::options::FlowOptions;
use crate::hw::pattern::{GRE, Pattern, SIDES, Side};
use crate::prm::cmd::match_param::{INNER, MISC};
use crate::prm::cmd::{Field, headers, misc};

/// A header's values and masks, in the order and byte order of its `ibv_flow_*_filter`.
struct Filter<'a> {
    pattern: &'a Pattern,
    sides: [Vec<u8>; 2],
}

impl<'a> Filter<'a> {
    fn of(pattern: &'a Pattern) -> Self {
        Self {
            pattern,
            sides: Default::default(),
        }
    }

    /// The last `size` bytes of a field, with zeros before it if it is shorter.
    fn with(mut self, field: Field, size: usize) -> Self {
        for (side, all) in self
            .sides
            .iter_mut()
            .zip([&self.pattern.value, &self.pattern.mask])
        {
            let bytes = &all[field.bytes()];
            side.resize(side.len() + size.saturating_sub(bytes.len()), 0);
            side.extend(&bytes[bytes.len().saturating_sub(size)..]);
        }
        self
    }

    fn skip(mut self, size: usize) -> Self {
        self.sides
            .iter_mut()
            .for_each(|it| it.resize(it.len() + size, 0));
        self
    }
}

/// `ibv_flow_spec_*` structures, back to back.
#[derive(Default)]
pub(super) struct Specs {
    pub words: Vec<u32>,
    pub count: u8,
}

impl Specs {
    /// The pattern has nothing beyond verbs.
    pub fn of(options: &FlowOptions, drops: bool, counter: Option<*mut ibv_counters>) -> Self {
        let (pattern, mut specs) = (options.pattern, Self::default());
        specs.actions(options, drops, counter);
        specs.ethernet(pattern, &SIDES[0], 0);
        specs.above_ethernet(pattern, &SIDES[0], 0);
        let tests = |field: Field| pattern.mask[field.bytes()].iter().any(|&byte| byte != 0);
        let (is_gre, vni) = (
            pattern.get(headers::IP_PROTOCOL)[0] == GRE.into(),
            misc::VXLAN_VNI.of(MISC),
        );
        if is_gre {
            let filter = Filter::of(pattern)
                .skip(2)
                .with(misc::GRE_PROTOCOL.of(MISC), 2);
            specs.header::<ibv_flow_spec_gre>(
                IBV_FLOW_SPEC_GRE,
                filter.with(misc::GRE_KEY.of(MISC), 4),
            );
        } else if tests(vni) || tests(INNER) {
            let filter = Filter::of(pattern).with(vni, 4);
            specs.header::<ibv_flow_spec_tunnel>(IBV_FLOW_SPEC_VXLAN_TUNNEL, filter);
        }
        let link = [
            headers::DMAC,
            headers::SMAC,
            headers::ETHERTYPE,
            headers::FIRST_TCI,
        ];
        if (tests(INNER) && !is_gre) || link.iter().any(|it| tests(it.of(INNER))) {
            specs.ethernet(pattern, &SIDES[1], IBV_FLOW_SPEC_INNER);
        }
        specs.above_ethernet(pattern, &SIDES[1], IBV_FLOW_SPEC_INNER);
        specs
    }

    /// They come before the headers, as in DPDK's mlx5 driver. The kernel takes a flow for a
    /// multicast one only if its first specification is such a header. So any action keeps the
    /// level, and the tag 0 is one that changes nothing: every frame without a tag has it.
    fn actions(&mut self, options: &FlowOptions, drops: bool, counter: Option<*mut ibv_counters>) {
        let needs_action =
            options.keep_level && options.pattern.loses_its_level() && !drops && counter.is_none();
        if let Some(tag) = options.tag.or(needs_action.then_some(0)) {
            self.action::<ibv_flow_spec_action_tag>(IBV_FLOW_SPEC_ACTION_TAG, tag.as_bytes());
        }
        if drops {
            self.action::<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP, &[]);
        }
        if let Some(counter) = counter {
            let address = counter.expose_provenance().to_ne_bytes();
            self.action::<ibv_flow_spec_counter_action>(IBV_FLOW_SPEC_ACTION_COUNT, &address);
        }
    }

    fn ethernet(&mut self, pattern: &Pattern, side: &Side, inner: u32) {
        let at = |field: Field| field.of(side.headers);
        let filter = Filter::of(pattern)
            .with(at(headers::DMAC), 6)
            .with(at(headers::SMAC), 6)
            .with(at(headers::ETHERTYPE), 2)
            .with(at(headers::FIRST_TCI), 2);
        self.header::<ibv_flow_spec_eth>(IBV_FLOW_SPEC_ETH | inner, filter);
    }

    fn above_ethernet(&mut self, pattern: &Pattern, side: &Side, inner: u32) {
        let at = |field: Field| field.of(side.headers);
        let addresses = |size| {
            let filter = Filter::of(pattern).with(at(headers::SRC_IP), size);
            filter.with(at(headers::DST_IP), size)
        };
        let (protocol, class) = (at(headers::IP_PROTOCOL), at(headers::IP_DSCP_AND_ECN));
        // A card that cannot match the version has the type in its place.
        match (
            pattern.get(at(headers::IP_VERSION))[0],
            pattern.get(at(headers::ETHERTYPE)),
        ) {
            (4, _) | (_, [0x0800, 0xffff]) => self.header::<ibv_flow_spec_ipv4_ext>(
                IBV_FLOW_SPEC_IPV4_EXT | inner,
                addresses(4).with(protocol, 1).with(class, 1).skip(2),
            ),
            (6, _) | (_, [0x86dd, 0xffff]) => self.header::<ibv_flow_spec_ipv6>(
                IBV_FLOW_SPEC_IPV6 | inner,
                addresses(16)
                    .with(side.flow_label, 4)
                    .with(protocol, 1)
                    .with(class, 1)
                    .skip(2),
            ),
            _ => {}
        }
        let (kind, destination, source) = match pattern.get(protocol)[0] {
            6 => (IBV_FLOW_SPEC_TCP, headers::TCP_DPORT, headers::TCP_SPORT),
            17 => (IBV_FLOW_SPEC_UDP, headers::UDP_DPORT, headers::UDP_SPORT),
            _ => return,
        };
        let ports = Filter::of(pattern)
            .with(at(destination), 2)
            .with(at(source), 2);
        self.header::<ibv_flow_spec_tcp_udp>(kind | inner, ports);
    }

    fn header<Spec>(&mut self, kind: u32, filter: Filter) {
        let body = filter.sides.concat();
        // Filters of 16-bit fields follow the size at once, and the others are aligned to words.
        let packed = [IBV_FLOW_SPEC_ETH, IBV_FLOW_SPEC_TCP, IBV_FLOW_SPEC_UDP];
        let is_packed = packed.contains(&(kind & !IBV_FLOW_SPEC_INNER));
        self.push::<Spec>(kind, if is_packed { 6 } else { 8 }, &body);
    }

    fn action<Spec>(&mut self, kind: u32, body: &[u8]) {
        self.push::<Spec>(kind, 8, body);
    }

    fn push<Spec>(&mut self, kind: u32, offset: usize, body: &[u8]) {
        let size = size_of::<Spec>();
        assert_eq!((offset + body.len()).next_multiple_of(4), size);
        let mut words = vec![0; size / 4];
        words[0] = kind;
        let bytes = words.as_mut_bytes();
        bytes[4..6].copy_from_slice(&(size as u16).to_ne_bytes());
        bytes[offset..][..body.len()].copy_from_slice(body);
        self.words.extend(words);
        self.count += 1;
    }
}
