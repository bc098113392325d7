//! Routing netlink: links, routes, and the extra addresses in the links' filters.

use libc::{EINVAL, EOPNOTSUPP};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_EXCL, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{LinkAttribute, LinkMessage, State};
use netlink_packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};

use super::message::{Answer, Reply, Request, attribute, emit};
use super::{network, socket};
use crate::frame::MTU_RANGE;
use crate::front::host::interface::{Change, Interface, TX_QUEUE_LENGTH, indexed, named};
use crate::front::host::{Outcome, process, require};

/// The sizes of `struct ifinfomsg`, `struct rtmsg` and `struct ndmsg`.
const LINK: usize = 16;
const ROUTE: usize = 12;
const NEIGHBOUR: usize = 12;

pub(super) fn answer(request: &Request) -> Outcome<Answer> {
    let (kind, dumps) = (request.header.message_type, request.has(NLM_F_DUMP));
    if kind == libc::RTM_GETLINK && dumps && process::ensure_started() {
        let links = Interface::all().map(|interface| link(libc::RTM_NEWLINK, &interface));
        let uppers = Interface::all().flat_map(|interface| network::upper_links(&interface));
        return Ok(Answer::DumpAndPass(links.chain(uppers).collect()));
    }
    if kind == libc::RTM_GETROUTE && dumps && process::ensure_started() {
        let family = request.payload().first().map_or(0, |&it| it).into();
        let routes = Interface::all().flat_map(|interface| network::routes(&interface, family));
        return Ok(Answer::DumpAndPass(routes.collect()));
    }
    let Some(interface) = subject(request).transpose()? else {
        return Ok(Answer::Pass);
    };
    match kind {
        libc::RTM_GETLINK => Ok(Answer::Done(Some(link(libc::RTM_NEWLINK, &interface)))),
        libc::RTM_NEWLINK | libc::RTM_SETLINK => change_link(&interface, request),
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => change_filter(&interface, request),
        libc::RTM_GETNEIGH if dumps => Ok(filter(&interface)),
        libc::RTM_GETADDR | libc::RTM_GETQDISC => Ok(Answer::Dump(Vec::new())),
        _ => interface.require_admin().and(Err(EOPNOTSUPP)),
    }
}

/// `Some` if the request is about a simulated interface.
fn subject(request: &Request) -> Option<Outcome<Interface>> {
    // Links, addresses, neighbours and traffic control all have the index as their second word.
    let index = u32::from_ne_bytes(*request.payload().get(4..)?.first_chunk()?);
    match request.header.message_type {
        libc::RTM_NEWLINK..=libc::RTM_SETLINK => indexed(index)
            .or_else(|| {
                named(
                    &request
                        .text(LINK, libc::IFLA_IFNAME)
                        .filter(|_| index == 0)?,
                )
            })
            .or_else(|| indexed(request.value(LINK, libc::IFLA_LINK)?)),
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => indexed(request.value(ROUTE, libc::RTA_OIF)?),
        libc::RTM_NEWADDR..=libc::RTM_GETADDR
        | libc::RTM_NEWNEIGH..=libc::RTM_GETNEIGH
        | libc::RTM_NEWQDISC..=libc::RTM_GETTFILTER => indexed(index),
        _ => None,
    }
}

fn link(kind: u16, interface: &Interface) -> Reply {
    let (netdev, state) = (interface.netdev(), interface.state());
    let mut link = network::bare_link(&state, netdev.index, &netdev.name);
    link.header.link_layer_type = interface.hardware_type().into();
    link.attributes.extend([
        LinkAttribute::TxQueueLen(TX_QUEUE_LENGTH),
        LinkAttribute::OperState([State::Down, State::Up][usize::from(state.link_up())]),
        LinkAttribute::Mtu(state.vport.mtu.into()),
        LinkAttribute::MinMtu((*MTU_RANGE.start()).into()),
        LinkAttribute::MaxMtu((*MTU_RANGE.end()).into()),
        LinkAttribute::Promiscuity(state.vport.promiscuous.into()),
        LinkAttribute::Carrier(state.link_up().into()),
        LinkAttribute::CarrierChanges(state.carrier_changes),
        LinkAttribute::Broadcast(vec![0xff; 6]),
        LinkAttribute::PermAddress(netdev.permanent_mac.into()),
    ]);
    link.attributes.extend(network::master(interface, 0));
    if let Some((name, switch)) = interface.switch_port() {
        let switch = attribute(libc::IFLA_PHYS_SWITCH_ID, switch.to_be_bytes());
        link.attributes.push(LinkAttribute::PhysPortName(name));
        link.attributes.push(LinkAttribute::Other(switch));
    }
    Reply(kind, emit(&link))
}

pub(crate) fn announce(kind: u16, interface: &Interface) {
    socket::broadcast(&link(kind, interface));
}

/// Changes an interface, and tells the listeners.
pub(in crate::front::host) fn change(interface: &Interface, change: Change) -> Outcome {
    if interface.change(change)? {
        announce(libc::RTM_NEWLINK, interface);
    }
    Ok(())
}

fn change_link(interface: &Interface, request: &Request) -> Outcome<Answer> {
    interface.require_admin()?;
    let link = LinkMessage::parse(request.payload()).or(Err(EINVAL))?;
    let (name, was_up) = (&interface.netdev().name, interface.state().vport.enabled);
    let (mut mac, mut mtu) = (None, None);
    for attribute in link.attributes {
        match attribute {
            LinkAttribute::IfName(new) if new == *name => {}
            LinkAttribute::Address(new) => mac = Some(*new.first_chunk().ok_or(EINVAL)?),
            LinkAttribute::Mtu(new) => mtu = Some(new),
            _ => return Err(EOPNOTSUPP),
        }
    }
    let flags = match (link.header.flags.bits(), link.header.change_mask.bits()) {
        // Flags with an empty mask replace them all.
        (flags @ 1.., 0) => Change::Flags(flags, u32::MAX),
        (flags, mask) => Change::Flags(flags, mask),
    };
    let changes = [mac.map(Change::Mac), mtu.map(Change::Mtu), Some(flags)];
    for wanted in changes.into_iter().flatten() {
        change(interface, wanted)?;
    }
    if interface.state().vport.enabled != was_up {
        let change = if was_up { "taken down" } else { "brought up" };
        log::debug!("{name} is {change}");
    }
    Ok(Answer::Done(None))
}

fn change_filter(interface: &Interface, request: &Request) -> Outcome<Answer> {
    interface.require_admin()?;
    require(request.payload()[0] == libc::AF_BRIDGE as u8, EOPNOTSUPP)?;
    let mac = request.value(NEIGHBOUR, libc::NDA_LLADDR).ok_or(EINVAL)?;
    let adds = request.header.message_type == libc::RTM_NEWNEIGH;
    match (adds, interface.state().vport.extra_macs.contains(&mac)) {
        (true, true) => require(!request.has(NLM_F_EXCL), libc::EEXIST)?,
        (false, false) => return Err(libc::ENOENT),
        _ => change(interface, Change::ExtraMac(mac, adds))?,
    }
    Ok(Answer::Done(None))
}

fn filter(interface: &Interface) -> Answer {
    let mut entry = NeighbourMessage::default();
    (entry.header.family, entry.header.ifindex) = (AddressFamily::Bridge, interface.netdev().index);
    (entry.header.state, entry.header.flags) = (NeighbourState::Permanent, NeighbourFlags::Own);
    let entries = interface.state().vport.extra_macs.into_iter().map(|mac| {
        entry.attributes = vec![NeighbourAttribute::LinkLayerAddress(mac.into())];
        Reply(libc::RTM_NEWNEIGH, emit(&entry))
    });
    Answer::Dump(entries.collect())
}
