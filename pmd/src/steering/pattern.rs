//! Which patterns both back ends can express, and one way to write each.

use pollux_ethdev::flow::{
    Action, Ethernet, Layers, Masked, Network, Rule, Stack, Transport, Tunnel,
};
use pollux_ethdev::{Error, Result};

use crate::caps::Caps;

const VXLAN_PORT: u16 = 4789;
/// The types of 802.1Q and 802.1ad tags.
const TAG_TYPES: [u16; 2] = [0x8100, 0x88a8];
/// Hop-by-hop options, routing, fragment and destination options.
const IPV6_EXTENSIONS: [u8; 4] = [0, 43, 44, 60];

/// Refuses a rule that the card would refuse, would take to mean something wider, or can never
/// match.
pub(crate) fn validate(rule: &Rule, layers: &Layers, caps: &Caps) -> Result<()> {
    let refuse = |reason: &str| Err(Error::unsupported(reason));
    if layers.tunnel.is_some() && !caps.tunnels {
        return refuse("the card cannot parse tunnels; match the outer headers only");
    }
    if matches!(&rule.action, Action::Rss(rss) if rss.inner) && layers.tunnel.is_none() {
        return refuse("a rule that hashes inner headers needs a tunnel's header in its pattern");
    }
    if matches!(layers.tunnel, Some(Tunnel::Vxlan(vxlan)) if vxlan.vni.value() >> 24 != 0) {
        return Err(Error::invalid("a VXLAN network identifier has 24 bits"));
    }
    if let (Some(Tunnel::Vxlan(vxlan)), Some(Transport::Udp(udp))) =
        (layers.tunnel, layers.outer.transport)
        && !udp.destination.matches(VXLAN_PORT)
        && !(vxlan.vni.is_any() && layers.inner == Stack::default())
    {
        return refuse(
            "VXLAN can be matched only on UDP port 4789; on another, match the outer headers only",
        );
    }
    for stack in [layers.outer, layers.inner] {
        let ethertype = stack.ethernet.unwrap_or_default().ethertype;
        if TAG_TYPES.map(Masked::from).contains(&ethertype) {
            return refuse(
                "the card matches the type after the last VLAN tag, which is never a tag's own; \
                 match an 802.1Q tag by its id or priority",
            );
        }
        if stack.vlan.is_some_and(|vlan| vlan.tci.is_any()) {
            return refuse("the card cannot match just any VLAN tag; give its id or priority");
        }
        let protocol = match stack.network {
            Some(Network::V6(ip)) if ip.flow_label.value() >> 20 != 0 => {
                return Err(Error::invalid("an IPv6 flow label has 20 bits"));
            }
            Some(Network::V6(ip)) if IPV6_EXTENSIONS.map(Masked::from).contains(&ip.protocol) => {
                return refuse(
                    "the card matches the protocol after IPv6 extension headers, and never one \
                     of those; give the payload's protocol",
                );
            }
            Some(Network::V4(ip)) => ip.protocol,
            Some(Network::V6(ip)) => ip.protocol,
            None => continue,
        };
        if ![0, u8::MAX].contains(&protocol.mask()) {
            return refuse("the card matches all of the IP protocol or none; leave its mask out");
        }
    }
    Ok(())
}

/// Writes patterns that the kernel takes to be the same in the same way.
pub(super) fn canonical(mut layers: Layers) -> Layers {
    match (&mut layers.tunnel, &mut layers.outer.transport) {
        (Some(Tunnel::Vxlan(vxlan)), Some(Transport::Udp(udp))) => {
            // The card matches only the identifier, which reads as zero in other packets.
            if udp.destination.is_any() {
                udp.destination = VXLAN_PORT.into();
            }
            vxlan.vni = Masked::new(vxlan.vni.value(), vxlan.vni.mask() & 0xff_ffff);
            if vxlan.vni.is_any() && layers.inner == Stack::default() {
                layers.tunnel = None;
            }
        }
        (Some(Tunnel::Gre(_)), _) => forget_protocol(&mut layers.outer),
        _ => {}
    }
    for stack in [&mut layers.outer, &mut layers.inner] {
        if stack.transport.is_some() {
            forget_protocol(stack);
        }
        if let Some(Network::V6(ip)) = &mut stack.network {
            ip.flow_label = Masked::new(ip.flow_label.value(), ip.flow_label.mask() & 0xf_ffff);
        }
        if let (Some(ethernet), Some(_)) = (&mut stack.ethernet, stack.network) {
            ethernet.ethertype = Masked::any();
        }
        stack
            .ethernet
            .take_if(|ethernet| *ethernet == Ethernet::new());
    }
    layers
}

fn forget_protocol(stack: &mut Stack) {
    match &mut stack.network {
        Some(Network::V4(ip)) => ip.protocol = Masked::any(),
        Some(Network::V6(ip)) => ip.protocol = Masked::any(),
        None => {}
    }
}
