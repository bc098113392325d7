//! The headers that `set` commands prepare for the actions that put a tunnel on or take it off.

use anyhow::{Context, Result};
use pollux_ethdev::flow::rte::{Item, ItemKind};

use super::items;
use crate::testpmd::commands::words::{self, Words};
use crate::testpmd::session::Tunnels;

pub fn prepared<'a>(all: &'a Tunnels, name: &'static str, index: u8) -> Result<&'a [Item]> {
    let missing = || format!("the action has no headers yet; give them with `set {name}`");
    Ok(all.get(&(name, index)).with_context(missing)?)
}

/// Reads what follows `set`.
pub fn prepare(all: &mut Tunnels, words: &mut Words) -> Result<()> {
    let forms = [
        ("raw_encap", ("raw_encap", None)),
        ("raw_decap", ("raw_decap", None)),
        ("vxlan", ("vxlan", Some(ItemKind::Vxlan))),
        ("vxlan-with-vlan", ("vxlan", Some(ItemKind::Vxlan))),
        ("vxlan-tos-ttl", ("vxlan", Some(ItemKind::Vxlan))),
        ("nvgre", ("nvgre", Some(ItemKind::Nvgre))),
        ("nvgre-with-vlan", ("nvgre", Some(ItemKind::Nvgre))),
    ];
    let (name, tunnel) = words.choose(forms)?;
    let (index, items) = match tunnel {
        Some(tunnel) => (0, by_keywords(words, tunnel)?),
        None => {
            let index = words.accept_with("<index>", |word| word.parse().ok());
            let items = items::read(words, "end_set")?;
            (
                index.unwrap_or(0),
                items.into_iter().map(|it| it.1).collect(),
            )
        }
    };
    words.end()?;
    all.insert((name, index), items);
    Ok(())
}

fn by_keywords(words: &mut Words, tunnel: ItemKind) -> Result<Vec<Item>> {
    use ItemKind::{Eth, Ipv4, Ipv6, Udp, Vlan, Vxlan};
    type Read = fn(&mut Words) -> Result<u128>;

    let byte: Read = |words| Ok(words.number::<u8>()?.into());
    let word: Read = |words| Ok(words.number::<u16>()?.into());
    let id: Read = |words| {
        let fitting = |word| words::number::<u32>(word).filter(|id| id >> 24 == 0);
        Ok(words.read("<number up to 16777215>", fitting)?.into())
    };
    words.require("ip-version")?;
    let ip = words.choose([("ipv4", Ipv4), ("ipv6", Ipv6)])?;
    #[rustfmt::skip]
    let [source, destination, tos, ttl]: [(_, Read); 4] = match ip {
        Ipv4 => [((96, 32), items::ipv4), ((128, 32), items::ipv4), ((8, 8), byte), ((64, 8), byte)],
        _ => [((64, 128), items::ipv6), ((192, 128), items::ipv6), ((4, 8), byte), ((56, 8), byte)],
    };
    let settings: [(_, _, (_, Read)); 10] = [
        (
            if tunnel == Vxlan { "vni" } else { "tni" },
            tunnel,
            ((32, 24), id),
        ),
        ("udp-src", Udp, ((0, 16), word)),
        ("udp-dst", Udp, ((16, 16), word)),
        ("ip-tos", ip, tos),
        ("ip-ttl", ip, ttl),
        ("ip-src", ip, source),
        ("ip-dst", ip, destination),
        ("vlan-tci", Vlan, ((0, 16), word)),
        ("eth-src", Eth, ((48, 48), items::mac)),
        ("eth-dst", Eth, ((0, 48), items::mac)),
    ];
    let mut items = Vec::from([Eth, Vlan, ip, Udp, tunnel].map(Item::new));
    items.retain(|it| it.kind != Udp || tunnel == Vxlan);
    let mut is_tagged = false;
    while let Some((&(_, kind, (place, read)), item)) = settings.iter().find_map(|setting| {
        let item = items.iter().position(|it| it.kind == setting.1)?;
        words.accept(setting.0).then_some((setting, item))
    }) {
        Item::store(&mut items[item].spec, place, read(words)?);
        is_tagged |= kind == Vlan;
    }
    items.retain(|it| it.kind != Vlan || is_tagged);
    Ok(items)
}
