//! Steering rules as the kernel takes them, and their counters.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::flow::{Count, Field, Layers, Masked, Network, Stack, Transport, Tunnel};
use rdma_core_sys::*;
use zerocopy::IntoBytes;

use super::object::Object;
use super::{Context, Tir};

/// The packets and bytes that some flows have matched. It can be read only while one exists.
#[derive(Debug)]
pub(crate) struct FlowCounter(Object<ibv_counters>);

impl FlowCounter {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the context is open, and the object is new.
        let handle = unsafe {
            let counters = ibv_create_counters(context.raw(), &mut Default::default());
            Object::new(
                context,
                "ibv_create_counters",
                counters,
                ibv_destroy_counters,
            )?
        };
        for (index, counter_desc) in [(0, IBV_COUNTER_PACKETS), (1, IBV_COUNTER_BYTES)] {
            let mut point = ibv_counter_attach_attr {
                counter_desc,
                index,
                comp_mask: 0,
            };
            // SAFETY: the counters are alive, and no flow is named.
            let status = unsafe {
                ibv_attach_counters_point_flow(handle.raw(), &mut point, std::ptr::null_mut())
            };
            context.check("ibv_attach_counters_point_flow", status)?;
        }
        Ok(Arc::new(Self(handle)))
    }

    pub fn read(&self) -> Result<Count> {
        let mut values = [0; 2];
        // SAFETY: the counters are alive, and there is room for both.
        let status = unsafe { ibv_read_counters(self.0.raw(), values.as_mut_ptr(), 2, 0) };
        self.0.context().check("ibv_read_counters", status)?;
        let mut count = Count::default();
        [count.packets, count.bytes] = values;
        Ok(count)
    }
}

/// What a flow matches, and what it does.
#[derive(Debug)]
pub(crate) struct FlowOptions<'a> {
    pub port: u8,
    /// The verbs priority: the lowest that matches wins.
    pub level: u16,
    /// Without this, the kernel moves a flow for a multicast address behind all levels.
    pub keep_level: bool,
    pub layers: &'a Layers,
    pub drops: bool,
    pub tag: Option<u32>,
    pub counter: Option<&'a Arc<FlowCounter>>,
}

/// One rule in the card.
#[derive(Debug)]
pub(crate) struct Flow {
    _handle: Object<ibv_flow>,
}

impl Flow {
    pub fn new(receiver: &Arc<Tir>, options: &FlowOptions) -> Result<Self> {
        let specs = Specs::of(options);
        let header = ibv_flow_attr {
            type_: IBV_FLOW_ATTR_NORMAL,
            size: (size_of::<ibv_flow_attr>() + specs.words.as_bytes().len()) as u16,
            priority: options.level,
            num_of_specs: specs.count,
            port: options.port,
            ..Default::default()
        };
        let mut request = vec![0; size_of::<ibv_flow_attr>() / 4];
        request.extend(specs.words);
        let attributes = request.as_mut_ptr().cast::<ibv_flow_attr>();
        // SAFETY: the request has aligned room for the header, and as many specifications follow
        // it as it says. The queue pair and the counter are kept below.
        let handle = unsafe {
            attributes.write(header);
            let flow = ibv_create_flow(receiver.0.raw(), attributes);
            Object::new(
                receiver.0.context(),
                "ibv_create_flow",
                flow,
                ibv_destroy_flow,
            )
        };
        let handle = handle.map_err(|error| match error.errno() {
            libc::ENOSPC => error.with_remedy(
                "the table of this priority is full, so remove rules, give some another priority, \
                 or use fewer different masks: those after the sixth share 9,364 entries",
            ),
            _ => error,
        })?;
        handle.keep(receiver.clone());
        if let Some(counter) = options.counter {
            handle.keep(counter.clone());
        }
        Ok(Self { _handle: handle })
    }
}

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
struct Specs {
    words: Vec<u32>,
    count: u8,
}

impl Specs {
    fn of(options: &FlowOptions) -> Self {
        let Layers {
            outer,
            tunnel,
            inner,
        } = options.layers;
        let mut specs = Self::default();
        specs.actions(options);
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
    fn actions(&mut self, options: &FlowOptions) {
        let ethernet = options.layers.outer.ethernet.unwrap_or_default();
        let needs_action = options.keep_level
            && ethernet.destination.value().is_multicast()
            && !options.drops
            && options.counter.is_none();
        if let Some(tag) = options.tag.or(needs_action.then_some(0)) {
            self.action::<ibv_flow_spec_action_tag>(IBV_FLOW_SPEC_ACTION_TAG, tag.as_bytes());
        }
        if options.drops {
            self.action::<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP, &[]);
        }
        if let Some(counter) = options.counter {
            let address = counter.0.raw().expose_provenance();
            self.action::<ibv_flow_spec_counter_action>(
                IBV_FLOW_SPEC_ACTION_COUNT,
                address.as_bytes(),
            );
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
        let offset = if packed.contains(&(kind & !IBV_FLOW_SPEC_INNER)) {
            6
        } else {
            8
        };
        self.push::<Spec>(kind, offset, &body);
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
