//! The items of a pattern: a header's name, then its fields.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use pollux_ethdev::MacAddress;
use pollux_ethdev::flow::rte::{Item, ItemKind};
use pollux_ethdev::flow::{Field, Masked};

use crate::testpmd::commands::words::{self, Words};

/// A field's keyword, the bit at which it starts, and its width.
type Place = (&'static str, usize, usize);

const PORTS: &[Place] = &[("src", 0, 16), ("dst", 16, 16)];

#[rustfmt::skip]
const ITEMS: &[(&str, ItemKind, &[Place])] = &[
    ("eth", ItemKind::Eth, &[("dst", 0, 48), ("src", 48, 48), ("type", 96, 16), ("has_vlan", 119, 1)]),
    ("vlan", ItemKind::Vlan, &[("tci", 0, 16), ("pcp", 0, 3), ("dei", 3, 1), ("vid", 4, 12), ("inner_type", 16, 16), ("has_more_vlan", 39, 1)]),
    ("ipv4", ItemKind::Ipv4, &[("src", 96, 32), ("dst", 128, 32), ("proto", 72, 8), ("tos", 8, 8), ("ttl", 64, 8), ("fragment_offset", 48, 16)]),
    ("ipv6", ItemKind::Ipv6, &[("src", 64, 128), ("dst", 192, 128), ("proto", 48, 8), ("tc", 4, 8), ("flow", 12, 20), ("hop", 56, 8), ("has_frag_ext", 327, 1)]),
    ("ipv6_frag_ext", ItemKind::Ipv6FragExt, &[("next_hdr", 0, 8), ("frag_data", 16, 16)]),
    ("tcp", ItemKind::Tcp, &[("src", 0, 16), ("dst", 16, 16), ("flags", 104, 8)]),
    ("udp", ItemKind::Udp, PORTS),
    ("sctp", ItemKind::Sctp, PORTS),
    ("icmp", ItemKind::Icmp, &[("type", 0, 8), ("code", 8, 8), ("ident", 32, 16), ("seq", 48, 16)]),
    ("icmp6", ItemKind::Icmp6, &[("type", 0, 8), ("code", 8, 8)]),
    ("esp", ItemKind::Esp, &[("spi", 0, 32)]),
    ("vxlan", ItemKind::Vxlan, &[("vni", 32, 24)]),
    ("vxlan-gpe", ItemKind::VxlanGpe, &[("vni", 32, 24), ("protocol", 24, 8), ("flags", 0, 8)]),
    ("geneve", ItemKind::Geneve, &[("vni", 32, 24), ("protocol", 16, 16), ("optlen", 2, 6)]),
    ("gre", ItemKind::Gre, &[("protocol", 16, 16), ("c_rsvd0_ver", 0, 16), ("c_bit", 0, 1), ("k_bit", 2, 1), ("s_bit", 3, 1)]),
    ("gre_key", ItemKind::GreKey, &[("value", 0, 32)]),
    ("nvgre", ItemKind::Nvgre, &[("tni", 32, 24)]),
    ("gtp", ItemKind::Gtp, &[("teid", 32, 32), ("msg_type", 8, 8), ("v_pt_rsv_flags", 0, 8)]),
    ("gtpu", ItemKind::Gtp, &[("teid", 32, 32)]),
    ("mpls", ItemKind::Mpls, &[("label", 0, 20), ("tc", 20, 3), ("s", 23, 1), ("ttl", 24, 8)]),
    ("meta", ItemKind::Meta, &[("data", 0, 32)]),
    ("tag", ItemKind::Tag, &[("data", 0, 32), ("index", 32, 8)]),
    ("mark", ItemKind::Mark, &[("id", 0, 32)]),
];

/// Reads `item / item / END`, and gives each with its name.
pub fn read(words: &mut Words, end: &str) -> Result<Vec<(&'static str, Item)>> {
    let mut items = Vec::new();
    while !words.accept(end) {
        if !words.accept("void") {
            let &(name, kind, places) = words.choose(ITEMS.iter().map(|it| (it.0, it)))?;
            items.push((name, fields(words, kind, places)?));
        }
        words.require("/")?;
    }
    Ok(items)
}

/// A value with no mask is matched whole.
fn fields(words: &mut Words, kind: ItemKind, places: &[Place]) -> Result<Item> {
    let mut given = vec![[None; 3]; places.len()];
    while let Some(index) = places.iter().position(|it| words.accept(it.0)) {
        let ([spec, last, mask], width) = (&mut given[index], places[index].2);
        let how = ["is", "spec", "last", "mask", "prefix"];
        match words.choose(how.map(|it| (it, it)))? {
            "is" => (*spec, *mask) = (Some(value(words, kind, places[index])?), None),
            "spec" => *spec = Some(value(words, kind, places[index])?),
            "last" => *last = Some(value(words, kind, places[index])?),
            "mask" => *mask = Some(value(words, kind, places[index])?),
            _ => {
                let bits = usize::from(words.number::<u8>()?);
                ensure!(bits <= width, "the field has fewer than {bits} bits");
                *mask = Some(u128::MAX.unbounded_shl((width - bits) as u32));
            }
        }
    }
    let mut item = Item::new(kind);
    for (&(_, start, width), [spec, last, mask]) in places.iter().zip(given) {
        if let Some(spec) = spec {
            Item::store(&mut item.spec, (start, width), spec);
            Item::store(&mut item.last, (start, width), last.unwrap_or(0));
            Item::store(&mut item.mask, (start, width), mask.unwrap_or(u128::MAX));
        }
    }
    Ok(item)
}

fn value(words: &mut Words, kind: ItemKind, (name, _, width): Place) -> Result<u128> {
    match (kind, width) {
        (ItemKind::Eth, 48) => mac(words),
        (ItemKind::Ipv4, 32) => ipv4(words),
        (ItemKind::Ipv6, 128) => ipv6(words),
        _ => {
            let most = u64::MAX >> (64 - width);
            let value = words.read(&format!("<number up to {most}>"), words::number::<u64>)?;
            ensure!(value <= most, "{name} is at most {most}");
            Ok(value.into())
        }
    }
}

fn address<T>(words: &mut Words, name: &str) -> Result<u128>
where
    T: Field + std::str::FromStr + Into<Masked<T>>,
{
    let address: T = words.read(name, |word| word.parse().ok())?;
    Ok(address.into().to_bits()[0])
}

pub fn mac(words: &mut Words) -> Result<u128> {
    address::<MacAddress>(words, "<MAC address>")
}

pub fn ipv4(words: &mut Words) -> Result<u128> {
    address::<Ipv4Addr>(words, "<IPv4 address>")
}

pub fn ipv6(words: &mut Words) -> Result<u128> {
    address::<Ipv6Addr>(words, "<IPv6 address>")
}
