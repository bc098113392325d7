//! The network that problems stage above a port: its bond, VRF or switch, addresses and routes.

use std::net::Ipv6Addr;

use zerocopy::{Immutable, IntoBytes};

use super::Link;
use crate::host::Problem;
use crate::host::interface::Interface;
use crate::host::netlink::message::Reply;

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
            name: format!("{name}{}", device.slot.number()),
            kind,
            index: interface.netdev().index() + level * INDEX_STEP,
            is_master,
        })
        .collect()
}

/// `IFLA_INFO_KIND`, as `IFLA_LINKINFO` holds it.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Kind {
    length: u16,
    attribute: u16,
    text: [u8; 12],
}

fn enslave(link: Reply, next: Option<&Upper>) -> Reply {
    match next {
        Some(upper) if upper.is_master => link.with(libc::IFLA_MASTER, upper.index),
        _ => link,
    }
}

/// Adds the port's master, if it has one, to its link message.
pub(super) fn with_master(link: Reply, interface: &Interface) -> Reply {
    enslave(link, uppers(interface).first())
}

/// The link messages of the interfaces above a port's.
pub(super) fn upper_links(interface: &Interface) -> Vec<Reply> {
    let (uppers, netdev) = (uppers(interface), interface.netdev());
    let link = |(level, upper): (usize, &Upper)| {
        let fixed = Link {
            family: [0; 2],
            hardware_type: libc::ARPHRD_ETHER,
            index: upper.index,
            flags: netdev.flags(),
            change: 0,
        };
        let mut kind = Kind {
            length: size_of::<Kind>() as u16,
            attribute: libc::IFLA_INFO_KIND,
            text: [0; 12],
        };
        kind.text[..upper.kind.len()].copy_from_slice(upper.kind.as_bytes());
        let link = Reply::new(libc::RTM_NEWLINK, fixed)
            .with_text(libc::IFLA_IFNAME, &upper.name)
            .with(libc::IFLA_ADDRESS, netdev.mac())
            .with(libc::IFLA_LINKINFO, kind);
        enslave(link, uppers.get(level + 1))
    };
    uppers.iter().enumerate().map(link).collect()
}

/// `struct rtmsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Route {
    family: u8,
    prefix: u8,
    source_prefix_and_tos: [u8; 2],
    table: u8,
    protocol: u8,
    scope: u8,
    kind: u8,
    flags: u32,
}

/// The routes through a port, of one address family or of all.
pub(super) fn routes(interface: &Interface, wanted: u8) -> Vec<Reply> {
    let (device, uppers) = (interface.device(), uppers(interface));
    let holder = uppers.iter().rfind(|upper| upper.kind != "vrf");
    let holder = holder.map_or(interface.netdev().index(), |upper| upper.index);
    let route = |family: i32, prefix, scope, kind| {
        let table = match kind {
            _ if device.has(Problem::Vrf) => VRF_TABLE,
            libc::RTN_LOCAL => libc::RT_TABLE_LOCAL,
            _ => libc::RT_TABLE_MAIN,
        };
        let fixed = Route {
            family: family as u8,
            prefix,
            source_prefix_and_tos: [0; 2],
            table,
            protocol: libc::RTPROT_BOOT,
            scope,
            kind,
            flags: 0,
        };
        Reply::new(libc::RTM_NEWROUTE, fixed)
            .with(libc::RTA_TABLE, u32::from(table))
            .with(libc::RTA_OIF, holder)
    };
    let default = |family| route(family, 0, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST);
    let is_wanted = |family| interface.port == 0 && [0, family].contains(&i32::from(wanted));
    let mut routes = Vec::new();
    if let Some(address) = interface.address().filter(|_| is_wanted(libc::AF_INET)) {
        let [a, b, c, _] = address.octets();
        if device.has(Problem::DefaultRoute) {
            routes.push(default(libc::AF_INET).with(libc::RTA_GATEWAY, [a, b, c, 1]));
        }
        let subnet = route(libc::AF_INET, 24, libc::RT_SCOPE_LINK, libc::RTN_UNICAST);
        let own = route(libc::AF_INET, 32, libc::RT_SCOPE_HOST, libc::RTN_LOCAL);
        routes.push(subnet.with(libc::RTA_DST, [a, b, c, 0]));
        routes.push(own.with(libc::RTA_DST, address.octets()));
    }
    if device.has(Problem::DefaultRoute6) && is_wanted(libc::AF_INET6) {
        let router = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
        routes.push(default(libc::AF_INET6).with(libc::RTA_GATEWAY, router.octets()));
    }
    routes
}
