//! Holds what the user asks for against what the port can do, and fills in what was left open.

use std::borrow::Cow;

use crate::error::check_range;
use crate::flow::{Action, Edit, HeaderField, Rule};
use crate::{
    Capabilities, Error, ErrorKind, Filters, MacAddress, PortConfig, Result, Rss, RxOffloads,
    TxOffloads,
};

/// Checks a port's settings, and that its rules still fit them. Fills in the RSS key and table.
pub(super) fn config<'a>(
    config: &PortConfig,
    limits: &Capabilities,
    key_in_force: &[u8],
    rules: impl Iterator<Item = &'a Rule>,
    shared: impl Iterator<Item = &'a Rss>,
) -> Result<PortConfig> {
    check_range(
        "the number of receive queues",
        config.rx_queues,
        0,
        limits.max_rx_queues,
    )?;
    check_range(
        "the number of transmit queues",
        config.tx_queues,
        0,
        limits.max_tx_queues,
    )?;
    if let Some(mtu) = config.mtu {
        check_range("the MTU", mtu, limits.min_mtu, limits.max_mtu)?;
    }
    let (rx, tx) = (
        config.rx_offloads - limits.rx_offloads,
        config.tx_offloads - limits.tx_offloads,
    );
    let missing: Vec<_> = (rx
        .iter_names()
        .map(|(name, _)| format!("receive offload {name}")))
    .chain(
        tx.iter_names()
            .map(|(name, _)| format!("transmit offload {name}")),
    )
    .collect();
    if !missing.is_empty() {
        let missing = missing.join(" or ");
        return Err(Error::unsupported(format!(
            "this port has no {missing}; leave it out"
        )));
    }
    let (rx, tx) = (config.rx_offloads, config.tx_offloads);
    if rx.decrypts() && rx.contains(RxOffloads::METADATA)
        || tx.encrypts() && tx.contains(TxOffloads::METADATA)
    {
        let words =
            "IPSEC and MACSEC use a packet's metadata for its association; leave METADATA out";
        return Err(Error::invalid(words));
    }
    if rx.contains(RxOffloads::MACSEC | RxOffloads::LRO) {
        let words =
            "LRO might merge a clear segment into a frame that MACsec verified; leave LRO out";
        return Err(Error::invalid(words));
    }
    let rss = rss(&config.rss, limits, key_in_force, config.rx_queues)?;
    let config = config.clone().rss(rss);
    let unfit =
        |what: &'static str| move |error: Error| error.about(what).with_remedy("remove it first");
    for rule in rules {
        _ = self::rule(rule, limits, &config).map_err(unfit("a flow rule no longer fits"))?;
    }
    for rss in shared {
        _ = rss_of_rule(rss, limits, &config).map_err(unfit("a shared RSS no longer fits"))?;
    }
    Ok(config)
}

/// Checks RSS settings, and fills in the key and the table.
pub(super) fn rss(
    rss: &Rss,
    limits: &Capabilities,
    key_in_force: &[u8],
    queues: u16,
) -> Result<Rss> {
    let missing = rss.types - limits.rss_types;
    if !missing.is_empty() {
        return Err(Error::unsupported(format!(
            "the card cannot hash {missing:?}"
        )));
    }
    if rss.inner && !limits.inner_rss {
        return Err(Error::unsupported(
            "the card cannot hash the inner headers of tunnels",
        ));
    }
    if rss.symmetric && !limits.symmetric_rss {
        return Err(Error::unsupported(
            "the card, or its back end, has no symmetric hash",
        ));
    }
    let key = if rss.key.is_empty() {
        key_in_force
    } else {
        &rss.key
    };
    let (given, needed) = (key.len(), limits.default_rss_key.len());
    if given != needed {
        return Err(Error::invalid(format!(
            "the RSS key has {given} bytes; this card needs exactly {needed}"
        )));
    }
    let (entries, most) = (rss.table.len(), limits.max_rss_table);
    if entries > most {
        return Err(Error::invalid(format!(
            "the RSS table has {entries} entries; this card takes at most {most}"
        )));
    }
    if let Some(queue) = rss.table.iter().find(|&&queue| queue >= queues) {
        return Err(Error::invalid(format!(
            "the RSS table names queue {queue}, but the port has {queues} receive queues"
        )));
    }
    let mut table = if entries == 0 {
        (0..queues).collect()
    } else {
        rss.table.clone()
    };
    if !table.len().is_power_of_two() {
        // The largest table makes the shares most nearly equal.
        table = table.iter().copied().cycle().take(most).collect();
    }
    Ok(rss.clone().key(key).table(table))
}

/// Checks a rule against a port's settings, and fills in its RSS key and table.
pub(super) fn rule<'a>(
    rule: &'a Rule,
    limits: &Capabilities,
    config: &PortConfig,
) -> Result<Cow<'a, Rule>> {
    let priorities = match rule.group {
        0 => limits.flow_priorities,
        _ => limits.flow_group_priorities,
    };
    check_group(rule.group, limits)?;
    check_range(
        "the rule's priority",
        rule.priority,
        0,
        priorities.saturating_sub(1),
    )?;
    let uses_engines = match rule.egress {
        true => config.tx_offloads.encrypts(),
        false => config.rx_offloads.decrypts(),
    };
    let conflict = match &rule.action {
        Action::Queue(_) | Action::Rss(_) | Action::SharedRss(_) if rule.egress => {
            Some("a sent frame has no receive queue; send it, drop it or jump")
        }
        Action::Send if !rule.egress => Some("only an egress rule sends frames; choose a queue"),
        Action::Drop if !rule.edits.is_empty() => {
            Some("a dropped frame is not edited; leave the edits out")
        }
        Action::Jump(group) if [0, rule.group].contains(group) => {
            Some("a rule jumps neither to group 0 nor to its own; choose another")
        }
        _ if uses_engines && rule.edits.iter().any(writes_metadata) => Some(
            "with IPSEC or MACSEC the metadata names a frame's association; set a mark or a tag",
        ),
        _ if rule.egress && rule.mark.is_some() => Some("a sent frame cannot be marked; set a tag"),
        _ if rule.counter.is_some() && (rule.counted || rule.timeout.is_some()) => Some(
            "a rule has one counter, and a timeout needs that to be its own; leave the shared one out",
        ),
        _ if rule.timeout.is_some_and(|it| it.is_zero()) => {
            Some("the rule's timeout is zero; choose a longer one")
        }
        _ => None,
    };
    if let Some(conflict) = conflict {
        return Err(Error::invalid(conflict));
    }
    if let Some(mark) = rule.mark {
        check_range("the rule's mark", mark, 0, limits.max_flow_mark)?;
        if rule.action == Action::Drop {
            return Err(Error::invalid(
                "a dropped frame cannot be marked; leave the mark out",
            ));
        }
        if !config.rx_offloads.contains(RxOffloads::FLOW_MARK) {
            return Err(Error::invalid(
                "the rule marks packets, so configure the port with the FLOW_MARK offload",
            ));
        }
    }
    let queues = config.rx_queues;
    match &rule.action {
        Action::Queue(queue) if *queue >= queues => Err(Error::invalid(format!(
            "the rule names queue {queue}, but the port has {queues} receive queues"
        ))),
        Action::Rss(rss) => {
            let action = Action::Rss(rss_of_rule(rss, limits, config)?);
            Ok(Cow::Owned(Rule {
                action,
                ..rule.clone()
            }))
        }
        Action::Jump(group) => check_group(*group, limits).map(|()| Cow::Borrowed(rule)),
        _ => Ok(Cow::Borrowed(rule)),
    }
}

fn writes_metadata(edit: &Edit) -> bool {
    match edit {
        Edit::Set(to, _) | Edit::Copy { to, .. } => to.field == HeaderField::Metadata,
        Edit::Add(field, _) => *field == HeaderField::Metadata,
        _ => false,
    }
}

fn check_group(group: u32, limits: &Capabilities) -> Result<()> {
    match limits.max_flow_group {
        most if group <= most => Ok(()),
        0 => Err(Error::unsupported(
            "only group 0 exists on this port, as other groups need DevX",
        )),
        most => Err(Error::unsupported(format!(
            "this card has no group {group}; choose one up to {most}"
        ))),
    }
}

pub(super) fn rss_of_rule(rss: &Rss, limits: &Capabilities, config: &PortConfig) -> Result<Rss> {
    match config.rx_queues {
        0 => Err(Error::invalid(
            "the rule spreads frames, but the port has no receive queue",
        )),
        queues => self::rss(rss, limits, &config.rss.key, queues),
    }
}

/// The address in force passes, whatever the kernel gave.
pub(super) fn filters(
    filters: &Filters,
    limits: &Capabilities,
    in_force: MacAddress,
) -> Result<()> {
    let own = filters.address;
    if own != in_force && (own.is_multicast() || own == MacAddress::default()) {
        return Err(Error::invalid(format!(
            "{own} cannot be a port's own address; choose a unicast one"
        )));
    }
    if let Some(other) = filters.groups.iter().find(|group| !group.is_multicast()) {
        return Err(Error::invalid(format!(
            "{other} is no multicast group; choose one in 224.0.0.0/4 or ff00::/8"
        )));
    }
    let most = limits.max_groups;
    if filters.groups.len() > most {
        let message = format!("a port can join at most {most} groups; leave some");
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    check_range(
        "the VLAN id",
        filters.vlans.last().copied().unwrap_or(0),
        0,
        4095,
    )?;
    for (what, count, most) in [
        ("addresses", filters.addresses.len(), limits.max_addresses),
        ("VLAN ids", filters.vlans.len(), limits.max_vlans),
    ] {
        if count > most {
            let message =
                format!("the filter holds at most {most} {what}; remove some, or be promiscuous");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
    }
    Ok(())
}
