//! The kernel's interfaces and routes. Only netlink shows the routes of every table.

use std::io;
use std::net::IpAddr;

use nix::sys::socket::SockProtocol;
use pollux_ethdev::MacAddress;
use zerocopy::FromBytes;

use crate::netdev::message::{attributes, request};

/// The sizes of `ifinfomsg` and `rtmsg`.
const LINK_MESSAGE: usize = 16;
const ROUTE_MESSAGE: usize = 12;

pub(super) struct Link {
    pub index: u32,
    pub name: String,
    /// Such as `bond`. A card's interface has none.
    pub kind: String,
    pub address: Option<MacAddress>,
    pub master: Option<u32>,
    /// The interface in this namespace that a VLAN or the like lies on.
    pub lower: Option<u32>,
}

pub(super) struct Route {
    pub destination: IpAddr,
    pub prefix: u8,
    /// Whether the destination is the machine's own address.
    pub is_local: bool,
    /// The index of each next hop's interface.
    pub interfaces: Vec<u32>,
}

pub(super) fn links() -> io::Result<Vec<Link>> {
    dump(libc::RTM_GETLINK, LINK_MESSAGE, |fixed, rest| {
        let text = |bytes: Option<&[u8]>| {
            String::from_utf8_lossy(bytes.unwrap_or_default()).replace('\0', "")
        };
        let details = attribute(rest, libc::IFLA_LINKINFO).unwrap_or_default();
        let is_here = attribute(rest, libc::IFLA_LINK_NETNSID).is_none();
        Some(Link {
            index: u32::read_from_bytes(&fixed[4..8]).ok()?,
            name: text(attribute(rest, libc::IFLA_IFNAME)),
            kind: text(attribute(details, libc::IFLA_INFO_KIND)),
            address: value(rest, libc::IFLA_ADDRESS).map(MacAddress),
            master: value(rest, libc::IFLA_MASTER),
            lower: value(rest, libc::IFLA_LINK).filter(|_| is_here),
        })
    })
}

/// The unicast and local routes of IP.
pub(super) fn routes() -> io::Result<Vec<Route>> {
    dump(libc::RTM_GETROUTE, ROUTE_MESSAGE, |fixed, rest| {
        let (family, prefix, kind) = (fixed[0], fixed[1], fixed[7]);
        let destination = match i32::from(family) {
            _ if ![libc::RTN_UNICAST, libc::RTN_LOCAL].contains(&kind) => return None,
            libc::AF_INET => IpAddr::from(value(rest, libc::RTA_DST).unwrap_or([0_u8; 4])),
            libc::AF_INET6 => IpAddr::from(value(rest, libc::RTA_DST).unwrap_or([0_u8; 16])),
            _ => return None,
        };
        let hops = next_hops(attribute(rest, libc::RTA_MULTIPATH).unwrap_or_default());
        Some(Route {
            destination,
            prefix,
            is_local: kind == libc::RTN_LOCAL,
            interfaces: hops.chain(value(rest, libc::RTA_OIF)).collect(),
        })
    })
}

/// The interface of each `struct rtnexthop`.
fn next_hops(mut rest: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let ([length, _], after) = <[u16; 2]>::read_from_prefix(rest).ok()?;
        let (index, _) = u32::read_from_prefix(after).ok()?;
        let length = usize::from(length).max(1).next_multiple_of(4);
        rest = rest.get(length..).unwrap_or_default();
        Some(index)
    })
}

/// `read` gets the fixed part of each reply, and its attributes.
fn dump<T>(kind: u16, fixed: usize, read: fn(&[u8], &[u8]) -> Option<T>) -> io::Result<Vec<T>> {
    let everything = vec![0; fixed];
    let replies = request(
        SockProtocol::NetlinkRoute,
        kind,
        libc::NLM_F_DUMP,
        &everything,
    )?;
    let parts = replies.iter().filter_map(|it| it.split_at_checked(fixed));
    Ok(parts.filter_map(|(head, rest)| read(head, rest)).collect())
}

fn attribute(all: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(all).find(|it| it.0 == kind).map(|it| it.1)
}

fn value<T: FromBytes>(all: &[u8], kind: u16) -> Option<T> {
    T::read_from_bytes(attribute(all, kind)?).ok()
}
