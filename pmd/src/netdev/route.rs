//! Routing netlink: the kernel's interfaces and routes. Only it shows the routes of every table.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, ParseableParametrized,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourFlags, NeighbourMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteType};
use nix::errno::Errno;
use nix::sys::socket::SockProtocol::NetlinkRoute;
use pollux_ethdev::MacAddress;

use super::netlink::{attributes, request};

/// What the kernel says of an interface.
#[derive(Debug, Default)]
pub(crate) struct Interface {
    pub index: u32,
    pub name: String,
    /// Such as `bond`. A card's interface has none.
    pub kind: String,
    pub flags: LinkFlags,
    pub address: Option<MacAddress>,
    pub mtu: u16,
    pub min_mtu: Option<u16>,
    pub max_mtu: Option<u16>,
    /// How often the carrier has come or gone.
    pub carrier_changes: u32,
    pub master: Option<u32>,
    /// The interface in this namespace that a VLAN or the like lies on.
    pub lower: Option<u32>,
}

impl Interface {
    pub fn all() -> io::Result<Vec<Self>> {
        let replies = request(NetlinkRoute, libc::RTM_GETLINK, NLM_F_DUMP, &link(0))?;
        Ok(replies.iter().filter_map(|it| Self::parse(it)).collect())
    }

    pub(super) fn with_index(index: u32) -> io::Result<Self> {
        let reply = request(NetlinkRoute, libc::RTM_GETLINK, 0, &link(index))?;
        Self::parse(&reply.concat()).ok_or(Errno::EBADMSG.into())
    }

    fn parse(reply: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(reply).ok()?;
        let (mut it, mut is_here) = (Self::default(), true);
        (it.index, it.flags) = (header.index, header.flags);
        let narrow = |mtu| u16::try_from(mtu).unwrap_or(u16::MAX);
        for attribute in attributes(&reply[header.buffer_len()..]) {
            match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
                Ok(LinkAttribute::IfName(name)) => it.name = name,
                Ok(LinkAttribute::Address(mac)) => it.address = mac.try_into().ok().map(MacAddress),
                Ok(LinkAttribute::Mtu(mtu)) => it.mtu = narrow(mtu),
                Ok(LinkAttribute::MinMtu(mtu)) => it.min_mtu = Some(narrow(mtu)),
                Ok(LinkAttribute::MaxMtu(mtu)) => it.max_mtu = Some(narrow(mtu)),
                Ok(LinkAttribute::CarrierChanges(count)) => it.carrier_changes = count,
                Ok(LinkAttribute::Controller(index)) => it.master = Some(index),
                Ok(LinkAttribute::Link(index)) => it.lower = Some(index),
                Ok(LinkAttribute::LinkNetNsId(_)) => is_here = false,
                Ok(LinkAttribute::LinkInfo(details)) => {
                    if let Some(LinkInfo::Kind(kind)) = details.first() {
                        it.kind = kind.to_string();
                    }
                }
                _ => {}
            }
        }
        it.lower = it.lower.filter(|_| is_here);
        Some(it)
    }
}

pub(crate) struct Route {
    pub destination: IpAddr,
    pub prefix: u8,
    /// Whether the destination is the machine's own address.
    pub is_local: bool,
    /// The index of each next hop's interface.
    pub interfaces: Vec<u32>,
}

impl Route {
    /// The unicast and local routes of IP.
    pub fn all() -> io::Result<Vec<Self>> {
        let any = RouteHeader::default();
        let replies = request(NetlinkRoute, libc::RTM_GETROUTE, NLM_F_DUMP, &any)?;
        Ok(replies.iter().filter_map(|it| Self::parse(it)).collect())
    }

    fn parse(reply: &[u8]) -> Option<Self> {
        let header = RouteHeader::parse(reply).ok()?;
        let (family, kind) = (header.address_family, header.kind);
        let mut it = Self {
            destination: match family {
                _ if ![RouteType::Unicast, RouteType::Local].contains(&kind) => return None,
                AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
                AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
                _ => return None,
            },
            prefix: header.destination_prefix_length,
            is_local: kind == RouteType::Local,
            interfaces: Vec::new(),
        };
        for attribute in attributes(&reply[header.buffer_len()..]) {
            match RouteAttribute::parse_with_param(&attribute, (family, kind, Default::default())) {
                Ok(RouteAttribute::Destination(RouteAddress::Inet(to))) => {
                    it.destination = to.into()
                }
                Ok(RouteAttribute::Destination(RouteAddress::Inet6(to))) => {
                    it.destination = to.into()
                }
                Ok(RouteAttribute::Oif(index)) => it.interfaces.push(index),
                Ok(RouteAttribute::MultiPath(hops)) => {
                    it.interfaces
                        .extend(hops.iter().map(|hop| hop.interface_index));
                }
                _ => {}
            }
        }
        Some(it)
    }
}

pub(super) fn set_flag(index: u32, flag: LinkFlags, on: bool) -> io::Result<()> {
    let mut message = link(index);
    message.header.change_mask = flag;
    message.header.flags.set(flag, on);
    request(NetlinkRoute, libc::RTM_SETLINK, NLM_F_ACK, &message).map(drop)
}

pub(super) fn set_mtu(index: u32, mtu: u16) -> io::Result<()> {
    let mut message = link(index);
    message.attributes.push(LinkAttribute::Mtu(mtu.into()));
    request(NetlinkRoute, libc::RTM_SETLINK, NLM_F_ACK, &message).map(drop)
}

/// Adds an address to the interface's filter, or takes it out. Adding one twice is `EEXIST`.
pub(super) fn set_listening(index: u32, address: MacAddress, on: bool) -> io::Result<()> {
    let mut entry = NeighbourMessage::default();
    (entry.header.family, entry.header.ifindex) = (AddressFamily::Bridge, index);
    entry.header.state = (libc::NUD_NOARP | libc::NUD_PERMANENT).into();
    entry.header.flags = NeighbourFlags::Own;
    entry.attributes = vec![NeighbourAttribute::LinkLayerAddress(address.0.into())];
    let (kind, flags) = match on {
        true => (libc::RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_EXCL),
        false => (libc::RTM_DELNEIGH, 0),
    };
    request(NetlinkRoute, kind, flags | NLM_F_ACK, &entry).map(drop)
}

fn link(index: u32) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message
}
