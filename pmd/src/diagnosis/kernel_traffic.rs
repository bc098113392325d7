//! The frames that keep a machine on the network, and whether a flow rule can match any.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use pollux_ethdev::MacAddress;
use pollux_ethdev::flow::{Action, Field, Header, Masked, Rule};
use procfs::net;

use crate::netdev::{Interface, Route};

/// IPv4, ARP, IPv6, the two VLAN tags, LACP and 802.1X.
const ETHERTYPES: [u16; 7] = [0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8, 0x8809, 0x888e];
/// ICMP, TCP, UDP and ICMPv6.
const PROTOCOLS: [u8; 4] = [1, 6, 17, 58];
/// Broadcast, IPv6's neighbour discovery and the link's own protocols, by their prefixes.
const GROUPS: [([u8; 6], u32); 4] = [
    ([0xff; 6], 48),
    ([0x33, 0x33, 0, 0, 0, 1], 48),
    ([0x33, 0x33, 0xff, 0, 0, 0], 24),
    ([0x01, 0x80, 0xc2, 0, 0, 0], 44),
];
const LINK_MULTICAST: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0);
/// These count even with no socket: ssh may start on demand, and DHCP clients use raw sockets.
const SSH: [u16; 1] = [22];
const DHCP: [u16; 2] = [68, 546];

pub(super) struct KernelTraffic {
    macs: Vec<Masked<MacAddress>>,
    ipv4: Vec<Masked<Ipv4Addr>>,
    ipv6: Vec<Masked<Ipv6Addr>>,
    /// Any interface above the port's may take tagged frames.
    takes_vlans: bool,
}

impl KernelTraffic {
    /// `stack` is the port's interface and those above it.
    pub fn new(stack: &[&Interface], routes: &[Route]) -> Self {
        let groups = GROUPS.map(|(group, bits)| Masked::prefix(MacAddress(group), bits));
        let macs = stack.iter().filter_map(|link| link.address);
        let mut traffic = Self {
            macs: macs.map(Masked::from).chain(groups).collect(),
            ipv4: vec![Ipv4Addr::BROADCAST.into()],
            ipv6: vec![Masked::prefix(LINK_MULTICAST, 16)],
            takes_vlans: stack.len() > 1,
        };
        for route in routes.iter().filter(|route| route.is_local) {
            match route.destination {
                IpAddr::V4(it) => traffic.ipv4.push(Masked::prefix(it, route.prefix.into())),
                IpAddr::V6(it) => traffic.ipv6.push(Masked::prefix(it, route.prefix.into())),
            }
        }
        traffic
    }

    /// Whether some header of the rule rules all of it out. A source does not: it may be that of
    /// the user's own ssh client.
    pub fn escapes(&self, rule: &Rule) -> bool {
        // Only the rule that jumps to a group takes frames. Of the kernel's own, any can be sent anywhere.
        if rule.group != 0 || rule.egress {
            let has_metadata =
                |it: &Header| matches!(it, Header::Metadata(it) if !it.value.matches(0));
            let is_harmless = rule.action == Action::Send && rule.edits.is_empty();
            return rule.group != 0 || is_harmless || rule.pattern.iter().any(has_metadata);
        }
        rule.pattern.iter().any(|header| match header {
            Header::Ethernet(it) => {
                misses(it.destination, &self.macs) || misses(it.ethertype, &ETHERTYPES)
            }
            Header::Vlan(it) => !self.takes_vlans && misses(it.tci, &[Masked::new(0, 0xfff)]),
            Header::Ipv4(it) => {
                misses(it.destination, &self.ipv4) || misses(it.protocol, &PROTOCOLS)
            }
            Header::Ipv6(it) => {
                misses(it.destination, &self.ipv6) || misses(it.protocol, &PROTOCOLS)
            }
            Header::Tcp(it) => {
                let sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
                is_one_free_port(it.destination, &SSH, sockets.map(|it| it.local_address))
            }
            Header::Udp(it) => {
                let sockets = [net::udp(), net::udp6()].into_iter().flatten().flatten();
                is_one_free_port(it.destination, &DHCP, sockets.map(|it| it.local_address))
            }
            Header::Vxlan(_) | Header::VxlanGpe(_) | Header::Geneve(_) | Header::Gtpu(_) => true,
            Header::Gre(_) | Header::Nvgre(_) | Header::Mpls(_) | Header::Sctp(_) => true,
            _ => false,
        })
    }
}

fn misses<T: Field + PartialEq>(field: Masked<T>, used: &[impl Into<Masked<T>> + Copy]) -> bool {
    used.iter().map(|&it| it.into()).all(|it: Masked<T>| {
        Masked::new(field.value(), it.mask()).value()
            != Masked::new(it.value(), field.mask()).value()
    })
}

/// A range of ports would take the replies to connections that are yet to be made.
fn is_one_free_port(
    port: Masked<u16>,
    reserved: &[u16],
    mut bound: impl Iterator<Item = SocketAddr>,
) -> bool {
    let is_taken = bound.any(|it| it.port() == port.value() && !it.ip().is_loopback());
    port.mask() == u16::MAX && !reserved.contains(&port.value()) && !is_taken
}
