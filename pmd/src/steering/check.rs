//! Refuses a rule that the card would refuse, would take to mean something wider, or can never match.

use pollux_ethdev::flow::{
    Action, Edit, HeaderField, Layers, Masked, Network, Rule, Stack, Transport, Tunnel,
};
use pollux_ethdev::{Error, Result};

use super::plan::{MAX_MARK, decaps};
use crate::caps::{Caps, FlowCaps, TableCaps};
use crate::hw::{self, Edits, Pattern};
use crate::prm::cmd::flex_protocol;

/// The types of 802.1Q and 802.1ad tags.
const TAG_TYPES: [u16; 2] = [0x8100, 0x88a8];
/// Hop-by-hop options, routing, fragment and destination options.
const IPV6_EXTENSIONS: [u8; 4] = [0, 43, 44, 60];

fn refuse(reason: impl Into<String>) -> Result<()> {
    Err(Error::unsupported(reason))
}

fn check_width(name: &str, value: u32, bits: u32) -> Result<()> {
    match value >> bits {
        0 => Ok(()),
        _ => Err(Error::invalid(format!("{name} has {bits} bits"))),
    }
}

pub(crate) fn validate(rule: &Rule, layers: &Layers, caps: &Caps) -> Result<()> {
    let (flows, table) = (&caps.flows, caps.flows.of(rule.egress));
    if rule.egress && flows.in_switch {
        return refuse(
            "a port in switchdev mode has no rules for sent frames; use tc on its interface",
        );
    }
    check_stack(&layers.outer, false, flows, table)?;
    if let Some(tunnel) = &layers.tunnel {
        if !caps.tunnels {
            return refuse("the card cannot parse tunnels; match the outer headers only");
        }
        check_tunnel(tunnel, rule, layers, flows)?;
    }
    check_stack(&layers.inner, true, flows, table)?;
    check_registers(layers, rule.egress, table)?;
    if let Action::Rss(rss) = &rule.action {
        if rss.inner && layers.tunnel.is_none() {
            return refuse(
                "a rule that hashes inner headers needs a tunnel's header in its pattern",
            );
        }
        if matches!(rule.edits.last(), Some(Edit::Encap(_) | Edit::EncapIp(_))) {
            return refuse(
                "the card would hash the tunnel that the rule puts on; choose one queue",
            );
        }
    }
    if !flows.devx || (rule.group == 0 && names_a_destination(&layers.outer)) {
        check_verbs(rule, &Pattern::of(layers, rule.egress, table), flows.devx)?;
    }
    check_edited_headers(rule, layers)?;
    let needs_table = !Edits::of(rule, table)?.suit_the_root(rule.egress);
    match rule.action {
        _ if needs_table && !hw::has_tables(table) => {
            refuse("the card has no table for these edits")
        }
        Action::Jump(group) if group < rule.group && !table.ignores_levels => {
            refuse("this card can jump only to a higher group")
        }
        _ => Ok(()),
    }
}

/// Only such a pattern can be taken for one of multicast.
fn names_a_destination(stack: &Stack) -> bool {
    stack.ethernet.is_some_and(|it| !it.destination.is_any())
        || stack.network.is_some_and(|network| match network {
            Network::V4(ip) => !ip.destination.is_any(),
            Network::V6(ip) => !ip.destination.is_any(),
        })
}

/// Refuses what only DevX can do, if the rule's flows must be those of verbs.
fn check_verbs(rule: &Rule, pattern: &Pattern, devx: bool) -> Result<()> {
    if devx && !pattern.loses_its_level() {
        return Ok(());
    }
    let deeds = [
        (rule.egress, "be for sent frames"),
        (!rule.edits.is_empty(), "edit frames"),
        (matches!(rule.action, Action::Jump(_)), "jump"),
        (rule.counter.is_some(), "share a counter"),
        (
            matches!(&rule.action, Action::Rss(rss) if rss.symmetric),
            "hash symmetrically",
        ),
    ];
    let deed = deeds.into_iter().find(|it| it.0).map(|it| it.1.into());
    match pattern
        .beyond_verbs()
        .map(|name| format!("match {name}"))
        .or(deed)
    {
        None => Ok(()),
        Some(deed) if devx => refuse(format!(
            "in group 0 a rule for a multicast destination cannot {deed}, or the kernel would put it \
             behind all others; leave that destination out, or put the rule behind a jump"
        )),
        Some(deed) => refuse(format!(
            "without DevX a rule cannot {deed}; `pollux doctor` says why this port has none"
        )),
    }
}

/// `profiles` are those of the firmware that have the protocol.
fn check_parser(flows: &FlowCaps, protocol: u32, name: &str, profiles: &str) -> Result<()> {
    match flows.flex_protocols & protocol {
        0 if flows.devx => refuse(format!(
            "the card does not parse {name}; from ConnectX-5 on, set FLEX_PARSER_PROFILE_ENABLE to \
             {profiles} with mlxconfig, and reset its firmware"
        )),
        0 => refuse(format!("without DevX a rule cannot look into {name}")),
        _ => Ok(()),
    }
}

fn check_stack(stack: &Stack, is_inner: bool, flows: &FlowCaps, table: &TableCaps) -> Result<()> {
    let ethertype = stack.ethernet.unwrap_or_default().ethertype;
    if TAG_TYPES.map(Masked::from).contains(&ethertype) {
        return refuse(
            "the card matches the type after the last VLAN tag, which is never a tag's own; match the tag",
        );
    }
    if stack.second_vlan.is_some_and(|it| !it.followed.is_any()) {
        return refuse("the card cannot tell whether a third VLAN tag follows");
    }
    let protocol = match stack.network {
        Some(Network::V6(ip)) if IPV6_EXTENSIONS.map(Masked::from).contains(&ip.protocol) => {
            return refuse(
                "the card matches the protocol after IPv6 extension headers, and never one of those; \
                 give the payload's protocol",
            );
        }
        Some(Network::V4(ip)) => ip.protocol,
        Some(Network::V6(ip)) => {
            check_width("an IPv6 flow label", ip.flow_label.value(), 20).map(|()| ip.protocol)?
        }
        None => return Ok(()),
    };
    if ![0, u8::MAX].contains(&protocol.mask()) {
        return refuse("the card matches all of the IP protocol or none; leave its mask out");
    }
    match stack.transport {
        Some(Transport::Icmp(it)) if it != Default::default() => {
            check_parser(flows, flex_protocol::ICMP, "ICMP", "2")
        }
        Some(Transport::Icmpv6(it)) if it != Default::default() => {
            check_parser(flows, flex_protocol::ICMPV6, "ICMPv6", "2")
        }
        Some(Transport::Esp(it))
            if !it.spi.is_any() && flows.devx && (is_inner || !table.matches_spi) =>
        {
            refuse("the card cannot match this ESP header's SPI")
        }
        _ => Ok(()),
    }
}

fn check_tunnel(tunnel: &Tunnel, rule: &Rule, layers: &Layers, flows: &FlowCaps) -> Result<()> {
    use flex_protocol::*;
    fn is_any<T: Default + PartialEq>(header: T) -> bool {
        header == T::default()
    }
    let (name, is_any, parser) = match *tunnel {
        Tunnel::Vxlan(it) => ("VXLAN", is_any(it), None),
        Tunnel::Gre(_) | Tunnel::Nvgre(_) => ("GRE", false, None),
        Tunnel::VxlanGpe(it) => ("VXLAN-GPE", is_any(it), Some((VXLAN_GPE, "0 or 2"))),
        Tunnel::Geneve(it) => ("Geneve", is_any(it), Some((GENEVE, "0 or 1"))),
        Tunnel::Gtpu(it) => ("GTP-U", is_any(it), Some((GTPU, "3"))),
        Tunnel::MplsOverUdp(it) => ("MPLS", is_any(it), Some((MPLS_OVER_UDP, "1"))),
        Tunnel::MplsOverGre(_, it) => ("MPLS", is_any(it), Some((MPLS_OVER_GRE, "1"))),
    };
    match *tunnel {
        Tunnel::Vxlan(it) => check_width("a VXLAN network identifier", it.vni.value(), 24)?,
        Tunnel::VxlanGpe(it) => check_width("a VXLAN-GPE network identifier", it.vni.value(), 24)?,
        Tunnel::Nvgre(it) => check_width("an NVGRE subnet", it.subnet.value(), 24)?,
        Tunnel::Geneve(it) => {
            check_width("a Geneve network identifier", it.vni.value(), 24)?;
            check_width(
                "the length of Geneve's options",
                it.option_words.value().into(),
                6,
            )?;
        }
        Tunnel::Gtpu(it) if it.flags.mask() > 7 => {
            return refuse("the card matches only GTP-U's low three flags; give a mask");
        }
        Tunnel::Gre(it) | Tunnel::MplsOverGre(it, _) if it.flags.value() & !hw::GRE_FLAGS != 0 => {
            return refuse("the card matches only GRE's flags C, K and S");
        }
        _ => {}
    }
    // Its UDP port or IP protocol alone needs no parser.
    let hashes_inside = matches!(&rule.action, Action::Rss(rss) if rss.inner);
    if is_any && layers.inner == Stack::default() && !hashes_inside && !decaps(rule) {
        return Ok(());
    }
    if let (Some(port), Some(Transport::Udp(udp))) = (hw::udp_port(tunnel), layers.outer.transport)
        && !udp.destination.matches(port)
    {
        return refuse(format!(
            "{name} can be matched only on UDP port {port}; on another, match the outer headers only"
        ));
    }
    parser.map_or(Ok(()), |(protocol, profiles)| {
        check_parser(flows, protocol, name, profiles)
    })
}

fn check_registers(layers: &Layers, egress: bool, table: &TableCaps) -> Result<()> {
    let has = |register| hw::has_register(table, register);
    let has_metadata = if egress {
        table.rewrites > 0
    } else {
        has(hw::METADATA_REGISTER)
    };
    if layers.metadata.is_some() && !has_metadata {
        return refuse("the card, or its back end, has no register in which to match metadata");
    }
    match layers.mark {
        Some(_) if egress || !has(hw::MARK_REGISTER) => {
            return refuse(
                "the card, or its back end, has no register in which to match this mark",
            );
        }
        Some(mark) if mark.value() > MAX_MARK => {
            return Err(Error::invalid(format!("a mark is at most {MAX_MARK}")));
        }
        _ => {}
    }
    let mut tags = (0..).zip(layers.tags);
    match tags.find(|(index, tag)| tag.is_some() && !has(hw::FIRST_TAG_REGISTER + index)) {
        Some((index, _)) => refuse(format!(
            "the card, or its back end, has no register for tag {index}"
        )),
        None => Ok(()),
    }
}

/// Refuses to touch a header that no frame of the rule has.
fn check_edited_headers(rule: &Rule, layers: &Layers) -> Result<()> {
    use HeaderField::*;
    let stack = if decaps(rule) {
        &layers.inner
    } else {
        &layers.outer
    };
    let is_v6 = stack.network.map(|it| matches!(it, Network::V6(_)));
    let carries = |protocol| match stack.transport {
        Some(transport) => transport.protocol() == protocol,
        None => stack.network.is_none_or(|it| it.admits(protocol)),
    };
    let is_absent = |field: &HeaderField| match field {
        Ipv4Source | Ipv4Destination | Ttl => is_v6 == Some(true),
        Ipv6Source | Ipv6Destination | HopLimit => is_v6 == Some(false),
        TcpSource | TcpDestination | TcpSequence | TcpAcknowledgement | TcpFlags => !carries(6),
        UdpSource | UdpDestination => !carries(17),
        _ => false,
    };
    let fields = rule.edits.iter().flat_map(|edit| match edit {
        Edit::Set(bits, _) => [Some(bits.field), None],
        Edit::Add(field, _) => [Some(*field), None],
        Edit::Copy { from, to } => [Some(from.field), Some(to.field)],
        _ => [None; 2],
    });
    match fields.flatten().find(is_absent) {
        Some(field) => Err(Error::invalid(format!(
            "the rule edits {field:?}, which its pattern rules out"
        ))),
        None => Ok(()),
    }
}
