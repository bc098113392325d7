//! testpmd's syntax for a flow rule.

mod actions;
mod items;
mod tunnels;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use pollux_ethdev::flow::rte::{Actions, Item, ItemKind};
use pollux_ethdev::flow::{Action, Rule};

use super::words::Words;
use crate::testpmd::session::Tunnels;
use crate::testpmd::test_port::Indirect;
pub use actions::rss;
pub use tunnels::prepare;

/// What a rule's actions can refer to.
pub struct Known<'a> {
    pub tunnels: &'a Tunnels,
    pub indirect: &'a BTreeMap<u32, Indirect>,
    /// The mark that stands for a flag.
    pub flag: u32,
}

impl Known<'_> {
    fn indirect(&self, number: u32) -> Result<Indirect> {
        Indirect::find(self.indirect, number)
    }
}

/// The rule, and the line that `flow list` has for it.
pub fn parse(words: &mut Words, known: &Known) -> Result<(Rule, String)> {
    let (mut rule, mut ingress) = (Rule::new(Action::Drop), false);
    loop {
        if words.accept("priority") {
            rule.priority = words.number()?;
        } else if words.accept("group") {
            rule.group = words.number()?;
        } else if words.accept("ingress") {
            ingress = true;
        } else if words.accept("egress") {
            rule.egress = true;
        } else {
            words.require("pattern")?;
            break;
        }
    }
    let (mut names, mut items): (Vec<_>, Vec<_>) = items::read(words, "end")?.into_iter().unzip();
    move_payload_types(&mut items);
    for item in items {
        item.add_to(&mut rule.pattern)?;
    }
    Item::finish(&mut rule.pattern);
    names.push("=>");
    let is_directed = ingress != rule.egress;

    words.require("actions")?;
    let mut actions = Actions::new(rule);
    while !words.accept("end") {
        let (name, read) = words.choose(actions::ACTIONS.iter().map(|it| (it.0, it)))?;
        read(words, &mut actions, known)?;
        words.require("/")?;
        names.extend((*name != "void").then_some(name));
    }
    words.end()?;
    ensure!(
        is_directed,
        "put either `ingress` or `egress` before `pattern`"
    );
    Ok((
        actions.finish()?,
        names.join(" ").replace('-', "_").to_uppercase(),
    ))
}

/// The type before a tag should announce the tag, but people give the payload's there too.
fn move_payload_types(items: &mut [Item]) {
    for index in 1..items.len() {
        let [ethernet, vlan] = &mut items[index - 1..=index] else {
            continue;
        };
        if (ethernet.kind, vlan.kind) == (ItemKind::Eth, ItemKind::Vlan)
            && ethernet.mask[12..14] == [0xff; 2]
            && ![[0x81, 0], [0x88, 0xa8]].contains(&[ethernet.spec[12], ethernet.spec[13]])
            && vlan.mask[2..4] == [0; 2]
        {
            ethernet.spec[12..14].swap_with_slice(&mut vlan.spec[2..4]);
            ethernet.mask[12..14].swap_with_slice(&mut vlan.mask[2..4]);
        }
    }
}
