//! The patterns of the frames that a port's filters take.
//!
//! A flow cannot hand a frame back to the kernel. So for the kernel to get the queries of IGMP and
//! MLD, which go to a group's own address too, no pattern here may match them.

use std::net::{IpAddr, Ipv6Addr};

use pollux_ethdev::flow::{Ethernet, Ipv4, Ipv6, Masked, Network, Stack, Vlan};
use pollux_ethdev::{Error, ErrorKind, Filters, MacAddress, Result};

/// Each costs up to 13 calls to the kernel, and they are made in one go.
const MAX_PATTERNS: usize = 2048;
const UDP: u8 = 17;
/// The prefix, of 104 bits, that neighbour solicitations go to.
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// Refuses groups whose membership would lapse.
pub(crate) fn check_filters(filters: &Filters) -> Result<()> {
    let takes_queries = (filters.promiscuous || filters.all_multicast) && !filters.isolated;
    if takes_queries && !filters.groups.is_empty() {
        return Err(Error::unsupported(
            "a port that is promiscuous or takes all multicast takes the IGMP and MLD queries that \
             the kernel must answer for its groups; turn that mode off, or join no group",
        ));
    }
    Ok(())
}

pub(super) fn patterns(filters: &Filters) -> Result<Vec<Stack>> {
    if filters.promiscuous {
        return Ok(vec![Stack::default()]);
    }
    let group_bit = MacAddress([1, 0, 0, 0, 0, 0]);
    let all_groups = Masked::new(group_bit, group_bit);
    let all_groups = filters.all_multicast.then(|| to(all_groups, None));
    let mut destinations = match all_groups {
        Some(_) => Vec::new(),
        None => multicast(filters),
    };
    for &address in filters.addresses.iter().chain([&filters.address]) {
        let covers = |it: &Stack| {
            it.network.is_none()
                && it
                    .ethernet
                    .is_some_and(|it| it.destination.matches(address))
        };
        if !destinations.iter().chain(&all_groups).any(covers) {
            destinations.push(to(address, None));
        }
    }
    // VLAN 0 stands for untagged frames, which verbs can match only along with all tagged ones.
    let vlans: Vec<_> = if filters.vlans.is_empty() || filters.vlans.contains(&0) {
        vec![None]
    } else {
        let ids = filters.vlans.iter();
        ids.map(|&id| Some(Vlan::new().id(id))).collect()
    };
    if destinations.len() * vlans.len() > MAX_PATTERNS {
        let message = format!(
            "{} addresses in each of {} VLANs make over {MAX_PATTERNS} filters; remove some, or be \
             promiscuous",
            destinations.len(),
            vlans.len()
        );
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    let in_vlans = |stack| vlans.iter().map(move |&vlan| Stack { vlan, ..stack });
    Ok(destinations
        .into_iter()
        .flat_map(in_vlans)
        .chain(all_groups)
        .collect())
}

/// Broadcast, IPv6 multicast, and the groups of IPv4.
fn multicast(filters: &Filters) -> Vec<Stack> {
    let ipv6_groups = Masked::prefix(MacAddress::of_group(SOLICITED_NODES), 16);
    let mut all = vec![to(MacAddress::BROADCAST, None)];
    if filters.groups.iter().any(IpAddr::is_ipv6) {
        let solicitations = Ipv6::new().destination(Masked::prefix(SOLICITED_NODES, 104));
        let narrower = [Ipv6::new().protocol(UDP), solicitations];
        all.extend(narrower.map(|ip| to(ipv6_groups, Some(Network::V6(ip)))));
    } else {
        all.push(to(ipv6_groups, None));
    }
    for group in &filters.groups {
        if let IpAddr::V4(group) = *group {
            // By the protocol and not the header, which a later fragment lacks.
            let ip = Ipv4::new().destination(group).protocol(UDP);
            all.push(to(MacAddress::of_group(group), Some(Network::V4(ip))));
        }
    }
    all
}

fn to(destination: impl Into<Masked<MacAddress>>, network: Option<Network>) -> Stack {
    Stack {
        ethernet: Some(Ethernet::new().destination(destination)),
        network,
        ..Stack::default()
    }
}
