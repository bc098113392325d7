//! The network that problems stage above a port: its bond, VRF or switch, addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_route::AddressFamily::{self, Inet, Inet6, Unspec};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::RouteAttribute::{self, Destination, Gateway};
use netlink_packet_route::route::{RouteMessage, RouteProtocol, RouteScope, RouteType};

use super::message::{Reply, emit};
use crate::Problem;
use crate::front::host::interface::Interface;
use crate::front::host::netdev::State;

/// Added to a port's index for each interface above it.
const INDEX_STEP: u32 = 0x10_0000;
const VRF_TABLE: u8 = 10;

/// An interface above a port's.
struct Upper {
    name: String,
    kind: &'static str,
    index: u32,
    is_master: bool,
}

/// From the lowest to the highest.
fn uppers(interface: &Interface) -> Vec<Upper> {
    // Open vSwitch makes its datapath the master. Nothing links the bridge to its ports.
    let all = [
        (Problem::Bond, "simbond", "bond", true),
        (Problem::OpenVswitch, "simovs", "openvswitch", true),
        (Problem::OpenVswitch, "simbr", "openvswitch", false),
        (Problem::Vrf, "simvrf", "vrf", true),
    ];
    let device = interface.device();
    let staged = all.into_iter().zip(1..);
    staged
        .filter(|((problem, ..), _)| interface.port == 0 && device.has(*problem))
        .map(|((_, name, kind, is_master), level)| Upper {
            name: format!("{name}{}", device.slot.number),
            kind,
            index: interface.netdev().index + level * INDEX_STEP,
            is_master,
        })
        .collect()
}

/// What the link messages of a port and of the interfaces above it have in common.
pub(super) fn bare_link(port: &State, index: u32, name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    (link.header.index, link.header.link_layer_type) = (index, libc::ARPHRD_ETHER.into());
    link.header.flags = LinkFlags::from_bits_retain(port.flags());
    let mac = LinkAttribute::Address(port.vport.mac.into());
    link.attributes = vec![LinkAttribute::IfName(name.into()), mac];
    link
}

/// The master of the interface this many levels above a port's.
pub(super) fn master(interface: &Interface, level: usize) -> Option<LinkAttribute> {
    let upper = uppers(interface).into_iter().nth(level)?;
    upper
        .is_master
        .then_some(LinkAttribute::Controller(upper.index))
}

/// The link messages of the interfaces above a port's.
pub(super) fn upper_links(interface: &Interface) -> Vec<Reply> {
    let link = |(upper, level): (Upper, usize)| {
        let mut link = bare_link(&interface.state(), upper.index, &upper.name);
        let kind = LinkInfo::Kind(InfoKind::Other(upper.kind.into()));
        link.attributes.push(LinkAttribute::LinkInfo(vec![kind]));
        link.attributes.extend(master(interface, level));
        Reply(libc::RTM_NEWLINK, emit(&link))
    };
    uppers(interface).into_iter().zip(1..).map(link).collect()
}

/// The routes through a port, of one address family or of all.
pub(super) fn routes(interface: &Interface, wanted: AddressFamily) -> Vec<Reply> {
    let (device, uppers) = (interface.device(), uppers(interface));
    let holder = uppers.iter().rfind(|upper| upper.kind != "vrf");
    let holder = holder.map_or(interface.netdev().index, |upper| upper.index);
    let mut routes = Vec::new();
    // The prefix tells a default route, a subnet's and the interface's own address apart.
    let mut add = |prefix: u8, address: IpAddr| {
        let mut route = RouteMessage::default();
        let header = &mut route.header;
        (header.scope, header.kind, header.table) = match prefix {
            0 => (
                RouteScope::Universe,
                RouteType::Unicast,
                libc::RT_TABLE_MAIN,
            ),
            24 => (RouteScope::Link, RouteType::Unicast, libc::RT_TABLE_MAIN),
            _ => (RouteScope::Host, RouteType::Local, libc::RT_TABLE_LOCAL),
        };
        header.table = device.if_has(Problem::Vrf, VRF_TABLE, header.table);
        header.address_family = if address.is_ipv4() { Inet } else { Inet6 };
        (header.destination_prefix_length, header.protocol) = (prefix, RouteProtocol::Boot);
        let role = if prefix == 0 { Gateway } else { Destination };
        let table = RouteAttribute::Table(header.table.into());
        route.attributes = vec![table, RouteAttribute::Oif(holder), role(address.into())];
        if interface.port == 0 && [Unspec, header.address_family].contains(&wanted) {
            routes.push(Reply(libc::RTM_NEWROUTE, emit(&route)));
        }
    };
    if let Some(address) = interface.address() {
        let [a, b, c, _] = address.octets();
        if device.has(Problem::DefaultRoute) {
            add(0, Ipv4Addr::new(a, b, c, 1).into());
        }
        add(24, Ipv4Addr::new(a, b, c, 0).into());
        add(32, address.into());
    }
    if device.has(Problem::DefaultRoute6) {
        add(0, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).into());
    }
    routes
}
