//! Which patterns verbs can express, and one way to write each.

use pollux_ethdev::flow::{
    Action, Ethernet, Layers, Masked, Network, Rule, Stack, Transport, Tunnel,
};
use pollux_ethdev::{Error, MacAddress, Result};

use crate::caps::Caps;

const VXLAN_PORT: u16 = 4789;

/// Refuses a rule that the card would refuse, or would take to mean something wider.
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
    for stack in [layers.outer, layers.inner] {
        if stack.vlan.is_some_and(|vlan| vlan.tci.is_any()) {
            return refuse("the card cannot match just any VLAN tag; give its id or priority");
        }
        let protocol = match stack.network {
            Some(Network::V6(ip)) if ip.flow_label.value() >> 20 != 0 => {
                return Err(Error::invalid("an IPv6 flow label has 20 bits"));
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

/// Two patterns that together match the same frames, split by one address bit that `layers`
/// ignores. There are none if it names both addresses in full.
pub(super) fn halves(layers: &Layers) -> Option<[Layers; 2]> {
    let ethernet = layers.outer.ethernet.unwrap_or_default();
    let halves = match split(ethernet.source) {
        Some(sources) => sources.map(|source| ethernet.source(source)),
        None => split(ethernet.destination)?.map(|half| ethernet.destination(half)),
    };
    Some(halves.map(|half| {
        let outer = Stack {
            ethernet: Some(half),
            ..layers.outer
        };
        Layers { outer, ..*layers }
    }))
}

fn split(address: Masked<MacAddress>) -> Option<[Masked<MacAddress>; 2]> {
    // From the middle, where no rule of a user's is likely to test a lone bit.
    let mut bits = (24..48)
        .chain(0..24)
        .map(|bit| (bit / 8, 0x80 >> (bit % 8)));
    let (byte, bit) = bits.find(|&(byte, bit)| address.mask().0[byte] & bit == 0)?;
    Some([0, bit].map(|half| {
        let (mut value, mut mask) = (address.value(), address.mask());
        value.0[byte] |= half;
        mask.0[byte] |= bit;
        Masked::new(value, mask)
    }))
}
