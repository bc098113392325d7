//! The kernel's interfaces and routes. Only netlink shows the routes of every table.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use pollux_ethdev::MacAddress;
use zerocopy::{FromBytes, IntoBytes};

/// The sizes of `nlmsghdr`, `ifinfomsg`, `rtmsg` and `rtnexthop`.
const HEADER: usize = 16;
const LINK_MESSAGE: usize = 16;
const ROUTE_MESSAGE: usize = 12;
const NEXT_HOP: usize = 8;
const LARGEST_DATAGRAM: usize = 32 << 10;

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
    let mut links = Vec::new();
    dump(libc::RTM_GETLINK, LINK_MESSAGE, |fixed, rest| {
        let text = |bytes: Option<&[u8]>| {
            String::from_utf8_lossy(bytes.unwrap_or_default()).replace('\0', "")
        };
        let details = attribute(rest, libc::IFLA_LINKINFO).unwrap_or_default();
        let is_here = attribute(rest, libc::IFLA_LINK_NETNSID).is_none();
        links.extend(word(&fixed[4..]).map(|index| Link {
            index,
            name: text(attribute(rest, libc::IFLA_IFNAME)),
            kind: text(attribute(details, libc::IFLA_INFO_KIND)),
            address: value(rest, libc::IFLA_ADDRESS).map(MacAddress),
            master: value(rest, libc::IFLA_MASTER),
            lower: value(rest, libc::IFLA_LINK).filter(|_| is_here),
        }));
    })?;
    Ok(links)
}

/// Visits each unicast or local route of IP. A router has too many to collect.
pub(super) fn each_route(mut visit: impl FnMut(Route)) -> io::Result<()> {
    dump(libc::RTM_GETROUTE, ROUTE_MESSAGE, |fixed, rest| {
        let (family, prefix, kind) = (fixed[0], fixed[1], fixed[7]);
        let destination = match i32::from(family) {
            _ if ![libc::RTN_UNICAST, libc::RTN_LOCAL].contains(&kind) => return,
            libc::AF_INET => Ipv4Addr::from(value(rest, libc::RTA_DST).unwrap_or([0_u8; 4])).into(),
            libc::AF_INET6 => {
                Ipv6Addr::from(value(rest, libc::RTA_DST).unwrap_or([0_u8; 16])).into()
            }
            _ => return,
        };
        let hops = attribute(rest, libc::RTA_MULTIPATH).unwrap_or_default();
        let hops = records(hops, NEXT_HOP, short).filter_map(|hop| word(&hop[4..]));
        visit(Route {
            destination,
            prefix,
            is_local: kind == libc::RTN_LOCAL,
            interfaces: hops.chain(value(rest, libc::RTA_OIF)).collect(),
        });
    })
}

/// Gives `visit` the fixed part and the attributes of each reply.
fn dump(kind: u16, fixed: usize, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let length = (HEADER + fixed) as u32;
    let mut request = [length.as_bytes(), [kind, flags].as_bytes()].concat();
    request.resize(HEADER + fixed, 0);
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let mut datagram = vec![0; LARGEST_DATAGRAM];
    loop {
        let length = match recv(socket.as_raw_fd(), &mut datagram, MsgFlags::empty()) {
            Err(Errno::EINTR) => continue,
            received => received?,
        };
        for message in records(&datagram[..length], HEADER, word) {
            let (kind, body) = (short(&message[4..]).map(|it| it as i32), &message[HEADER..]);
            if matches!(kind, Some(libc::NLMSG_DONE | libc::NLMSG_ERROR)) {
                return match word(body).unwrap_or(0) as i32 {
                    status @ ..0 => Err(io::Error::from_raw_os_error(-status)),
                    _ => Ok(()),
                };
            }
            let (fixed, rest) = body.split_at_checked(fixed).ok_or(Errno::EBADMSG)?;
            visit(fixed, rest);
        }
    }
}

/// Splits aligned records that each begin with their length, which is at least `least`.
fn records(
    mut bytes: &[u8],
    least: usize,
    length: fn(&[u8]) -> Option<u32>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes)? as usize)?;
        bytes = (bytes.get(record.len().next_multiple_of(4)..)).unwrap_or_default();
        (record.len() >= least).then_some(record)
    })
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let kind_of = |record: &[u8]| short(&record[2..]).map(|it| it & libc::NLA_TYPE_MASK as u32);
    let found = records(attributes, 4, short).find(|it| kind_of(it) == Some(kind.into()));
    found.map(|record| &record[4..])
}

fn value<T: FromBytes>(attributes: &[u8], kind: u16) -> Option<T> {
    T::read_from_bytes(attribute(attributes, kind)?).ok()
}

fn short(bytes: &[u8]) -> Option<u32> {
    Some(u16::from_ne_bytes(*bytes.first_chunk()?).into())
}

fn word(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.first_chunk()?))
}
