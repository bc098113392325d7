//! A flow's pattern and actions, as the kernel takes them.

use pollux_ethdev::flow::{Field, Masked, Network, Stack, Transport, Tunnel};
use rdma_core_sys::*;
use zerocopy::IntoBytes;

use crate::hw::options::FlowOptions;

/// A header's values and masks, in the order and byte order of its `ibv_flow_*_filter`.
#[derive(Default)]
struct Filter {
    value: Vec<u8>,
    mask: Vec<u8>,
}

impl Filter {
    fn with<T: Field, const N: usize>(mut self, field: Masked<T>, bytes: fn(T) -> [u8; N]) -> Self {
        self.value.extend(bytes(field.value()));
        self.mask.extend(bytes(field.mask()));
        self
    }

    fn byte(self, field: Masked<u8>) -> Self {
        self.with(field, u8::to_be_bytes)
    }

    fn short(self, field: Masked<u16>) -> Self {
        self.with(field, u16::to_be_bytes)
    }

    fn word(self, field: Masked<u32>) -> Self {
        self.with(field, u32::to_be_bytes)
    }
}

/// `ibv_flow_spec_*` structures, back to back.
#[derive(Default)]
pub(super) struct Specs {
    pub words: Vec<u32>,
    pub count: u8,
}

impl Specs {
    pub fn of(options: &FlowOptions, counter: Option<*mut ibv_counters>) -> Self {
        let (outer, tunnel) = (&options.layers.outer, options.layers.tunnel);
        let inner = &options.layers.inner;
        let mut specs = Self::default();
        specs.actions(options, counter);
        specs.ethernet(outer, 0);
        specs.above_ethernet(outer, 0);
        match tunnel {
            Some(Tunnel::Vxlan(vxlan)) => specs.header::<ibv_flow_spec_tunnel>(
                IBV_FLOW_SPEC_VXLAN_TUNNEL,
                Filter::default().word(vxlan.vni),
            ),
            Some(Tunnel::Gre(gre)) => specs.header::<ibv_flow_spec_gre>(
                IBV_FLOW_SPEC_GRE,
                Filter::default()
                    .short(Masked::any())
                    .short(gre.protocol)
                    .word(gre.key),
            ),
            None => {}
        }
        let carries_ethernet = matches!(tunnel, Some(Tunnel::Vxlan(_))) && inner.network.is_some();
        if carries_ethernet || inner.ethernet.is_some() || inner.vlan.is_some() {
            specs.ethernet(inner, IBV_FLOW_SPEC_INNER);
        }
        specs.above_ethernet(inner, IBV_FLOW_SPEC_INNER);
        specs
    }

    /// They come before the headers, as in DPDK's mlx5 driver. The kernel takes a flow for a
    /// multicast one only if its first specification is such a header. So any action keeps the
    /// level, and the tag 0 is one that changes nothing: every frame without a tag has it.
    fn actions(&mut self, options: &FlowOptions, counter: Option<*mut ibv_counters>) {
        let ethernet = options.layers.outer.ethernet.unwrap_or_default();
        let needs_action = options.keep_level
            && ethernet.destination.value().is_multicast()
            && !options.drops
            && counter.is_none();
        if let Some(tag) = options.tag.or(needs_action.then_some(0)) {
            self.action::<ibv_flow_spec_action_tag>(IBV_FLOW_SPEC_ACTION_TAG, tag.as_bytes());
        }
        if options.drops {
            self.action::<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP, &[]);
        }
        if let Some(counter) = counter {
            let address = counter.expose_provenance().to_ne_bytes();
            self.action::<ibv_flow_spec_counter_action>(IBV_FLOW_SPEC_ACTION_COUNT, &address);
        }
    }

    fn ethernet(&mut self, stack: &Stack, side: u32) {
        let ethernet = stack.ethernet.unwrap_or_default();
        let filter = Filter::default()
            .with(ethernet.destination, |address| address.0)
            .with(ethernet.source, |address| address.0)
            .short(ethernet.ethertype)
            .short(stack.vlan.unwrap_or_default().tci);
        self.header::<ibv_flow_spec_eth>(IBV_FLOW_SPEC_ETH | side, filter);
    }

    fn above_ethernet(&mut self, stack: &Stack, side: u32) {
        match stack.network {
            Some(Network::V4(ip)) => self.header::<ibv_flow_spec_ipv4_ext>(
                IBV_FLOW_SPEC_IPV4_EXT | side,
                Filter::default()
                    .with(ip.source, |address| address.octets())
                    .with(ip.destination, |address| address.octets())
                    .byte(ip.protocol)
                    .byte(ip.tos)
                    .short(Masked::any()),
            ),
            Some(Network::V6(ip)) => self.header::<ibv_flow_spec_ipv6>(
                IBV_FLOW_SPEC_IPV6 | side,
                Filter::default()
                    .with(ip.source, |address| address.octets())
                    .with(ip.destination, |address| address.octets())
                    .word(ip.flow_label)
                    .byte(ip.protocol)
                    .byte(ip.traffic_class)
                    .short(Masked::any()),
            ),
            None => {}
        }
        let (kind, destination, source) = match stack.transport {
            Some(Transport::Tcp(tcp)) => (IBV_FLOW_SPEC_TCP, tcp.destination, tcp.source),
            Some(Transport::Udp(udp)) => (IBV_FLOW_SPEC_UDP, udp.destination, udp.source),
            None => return,
        };
        let ports = Filter::default().short(destination).short(source);
        self.header::<ibv_flow_spec_tcp_udp>(kind | side, ports);
    }

    fn header<Spec>(&mut self, kind: u32, filter: Filter) {
        let body = [filter.value, filter.mask].concat();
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
