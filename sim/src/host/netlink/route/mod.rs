//! Routing netlink: links, routes, and the extra addresses in the links' filters.

mod network;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{Answer, Attributes, Reply, Request};
use crate::host::interface::{Interface, TX_QUEUE_LENGTH, owns_index, owns_name};
use crate::host::{Errno, Netdev, preload};

const IFLA_MIN_MTU: u16 = 50;
const IFLA_MAX_MTU: u16 = 51;

/// `struct ifinfomsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Link {
    family: [u8; 2],
    hardware_type: u16,
    index: u32,
    flags: u32,
    change: u32,
}

/// `struct ndmsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Neighbour {
    family: [u8; 4],
    index: u32,
    state: u16,
    flags: u8,
    kind: u8,
}

pub(super) fn answer(request: &Request) -> Result<Answer, Errno> {
    let kind = request.header.kind;
    if kind == libc::RTM_GETLINK && request.has(libc::NLM_F_DUMP) && preload::ensure_started() {
        let links = Interface::all().map(|interface| link(libc::RTM_NEWLINK, &interface));
        let uppers = Interface::all().flat_map(|interface| network::upper_links(&interface));
        return Ok(Answer::DumpAndPass(links.chain(uppers).collect()));
    }
    if kind == libc::RTM_GETROUTE && request.has(libc::NLM_F_DUMP) && preload::ensure_started() {
        let family = request.body::<u8>().map_or(0, |body| body.0);
        let routes = Interface::all().flat_map(|interface| network::routes(&interface, family));
        return Ok(Answer::DumpAndPass(routes.collect()));
    }
    let Some(interface) = subject(request) else {
        return Ok(Answer::Pass);
    };
    let interface = interface.ok_or(libc::ENODEV)?;
    match kind {
        libc::RTM_GETLINK => Ok(Answer::Done(Some(link(libc::RTM_NEWLINK, &interface)))),
        libc::RTM_NEWLINK | libc::RTM_SETLINK => change_link(&interface, request),
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => change_filter(&interface, request),
        libc::RTM_GETNEIGH if request.has(libc::NLM_F_DUMP) => Ok(filter(&interface)),
        libc::RTM_GETADDR | libc::RTM_GETQDISC => Ok(Answer::Dump(Vec::new())),
        _ => interface.require_admin().and(Err(libc::EOPNOTSUPP)),
    }
}

/// `Some` if the request is about a simulated interface, holding it if it still exists.
fn subject(request: &Request) -> Option<Option<Interface>> {
    let by_index = |index| owns_index(index).then(|| Interface::by_index(index));
    match request.header.kind {
        libc::RTM_NEWLINK..=libc::RTM_SETLINK => {
            let (link, attributes) = request.body::<Link>()?;
            let name = attributes.text(libc::IFLA_IFNAME);
            by_index(link.index)
                .or_else(|| {
                    name.filter(|name| link.index == 0 && owns_name(name))
                        .map(Interface::by_name)
                })
                .or_else(|| by_index(attributes.value(libc::IFLA_LINK)?))
        }
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            by_index(request.body::<[u8; 12]>()?.1.value(libc::RTA_OIF)?)
        }
        // Addresses, neighbours and traffic control all have the index as their second word.
        libc::RTM_NEWADDR..=libc::RTM_GETADDR
        | libc::RTM_NEWNEIGH..=libc::RTM_GETNEIGH
        | libc::RTM_NEWQDISC..=libc::RTM_GETTFILTER => by_index(request.body::<[u32; 2]>()?.0[1]),
        _ => None,
    }
}

pub(super) fn link(kind: u16, interface: &Interface) -> Reply {
    let netdev = interface.netdev();
    let fixed = Link {
        family: [0; 2],
        hardware_type: interface.hardware_type(),
        index: netdev.index(),
        flags: netdev.flags(),
        change: 0,
    };
    let state = if netdev.link_up() {
        libc::IF_OPER_UP
    } else {
        libc::IF_OPER_DOWN
    };
    let reply = Reply::new(kind, fixed)
        .with_text(libc::IFLA_IFNAME, netdev.name())
        .with(libc::IFLA_TXQLEN, TX_QUEUE_LENGTH)
        .with(libc::IFLA_OPERSTATE, state as u8)
        .with(libc::IFLA_MTU, netdev.mtu())
        .with(IFLA_MIN_MTU, Netdev::MIN_MTU)
        .with(IFLA_MAX_MTU, Netdev::MAX_MTU)
        .with(libc::IFLA_PROMISCUITY, u32::from(netdev.promiscuous()))
        .with(libc::IFLA_CARRIER, u8::from(netdev.link_up()))
        .with(libc::IFLA_CARRIER_CHANGES, netdev.carrier_changes())
        .with(libc::IFLA_ADDRESS, netdev.mac())
        .with(libc::IFLA_BROADCAST, [0xffu8; 6])
        .with(libc::IFLA_PERM_ADDRESS, netdev.permanent_mac());
    let reply = network::with_master(reply, interface);
    match interface.switch_port() {
        Some((name, switch)) => reply
            .with_text(libc::IFLA_PHYS_PORT_NAME, &name)
            .with(libc::IFLA_PHYS_SWITCH_ID, switch.to_be_bytes()),
        None => reply,
    }
}

fn change_link(interface: &Interface, request: &Request) -> Result<Answer, Errno> {
    interface.require_admin()?;
    let (link, attributes): (Link, Attributes) = request.body().ok_or(libc::EINVAL)?;
    let known = [libc::IFLA_IFNAME, libc::IFLA_ADDRESS, libc::IFLA_MTU];
    let renames = attributes
        .text(libc::IFLA_IFNAME)
        .is_some_and(|name| name != interface.netdev().name().as_bytes());
    if renames
        || attributes
            .into_iter()
            .any(|(kind, _)| !known.contains(&kind))
    {
        return Err(libc::EOPNOTSUPP);
    }
    if let Some(mac) = attributes.bytes(libc::IFLA_ADDRESS) {
        interface.set_mac(*mac.first_chunk().ok_or(libc::EINVAL)?)?;
    }
    if let Some(mtu) = attributes.value(libc::IFLA_MTU) {
        interface.set_mtu(mtu)?;
    }
    // Flags with an empty mask replace them all.
    let mask = if link.change == 0 && link.flags != 0 {
        u32::MAX
    } else {
        link.change
    };
    let (netdev, was_up) = (interface.netdev(), interface.netdev().admin_up());
    interface.set_flags(link.flags, mask)?;
    if netdev.admin_up() != was_up {
        let change = if was_up { "taken down" } else { "brought up" };
        log::debug!("{} is {change}", netdev.name());
    }
    Ok(Answer::Done(None))
}

fn change_filter(interface: &Interface, request: &Request) -> Result<Answer, Errno> {
    interface.require_admin()?;
    let (neighbour, attributes) = request.body::<Neighbour>().ok_or(libc::EINVAL)?;
    if neighbour.family[0] != libc::AF_BRIDGE as u8 {
        return Err(libc::EOPNOTSUPP);
    }
    let mac: [u8; 6] = attributes.value(libc::NDA_LLADDR).ok_or(libc::EINVAL)?;
    let mut macs = interface.netdev().extra_macs();
    match (request.header.kind, macs.contains(&mac)) {
        (libc::RTM_NEWNEIGH, false) => macs.push(mac),
        (libc::RTM_NEWNEIGH, true) if request.has(libc::NLM_F_EXCL) => return Err(libc::EEXIST),
        (libc::RTM_NEWNEIGH, true) => {}
        (_, true) => macs.retain(|other| *other != mac),
        (_, false) => return Err(libc::ENOENT),
    }
    Ok(Answer::Done(None))
}

fn filter(interface: &Interface) -> Answer {
    let entry = |mac: &[u8; 6]| {
        let fixed = Neighbour {
            family: [libc::AF_BRIDGE as u8, 0, 0, 0],
            index: interface.netdev().index(),
            state: libc::NUD_PERMANENT,
            flags: libc::NTF_SELF,
            kind: 0,
        };
        Reply::new(libc::RTM_NEWNEIGH, fixed).with(libc::NDA_LLADDR, *mac)
    };
    Answer::Dump(interface.netdev().extra_macs().iter().map(entry).collect())
}
