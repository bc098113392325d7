//! The actions of a rule.

use anyhow::{Result, bail, ensure};
use pollux_ethdev::flow::HeaderField::{self, *};
use pollux_ethdev::flow::rte::{Actions, Item, Layered};
use pollux_ethdev::flow::{Action, Edit};
use pollux_ethdev::{Rss, RssTypes};

use super::tunnels::prepared;
use super::{Indirect, Known, items};
use crate::testpmd::commands::words::{self, Number, Words};
use crate::testpmd::offloads::rss_names;

type Read = fn(&mut Words, &mut Actions, &Known) -> Result<()>;

/// A table of actions, each of which is a call on the rule's [`Actions`].
macro_rules! actions {
    (|$words:ident, $to:ident, $known:ident| $($name:literal => $call:expr,)*) => {
        &[$(($name, |$words, $to, $known| {
            let _ = (&$words, &$to, &$known);
            Ok($call?)
        }),)*]
    };
}

pub const ACTIONS: &[(&str, Read)] = actions! { |words, to, known|
    "queue" => to.fate(Action::Queue(setting(words, "index")?)),
    "rss" => to.fate(Action::Rss(rss(words)?)),
    "drop" => to.fate(Action::Drop),
    "jump" => to.fate(Action::Jump(setting(words, "group")?)),
    "mark" => to.mark(setting(words, "id")?),
    "flag" => to.mark(known.flag),
    "count" => to.count(None),
    "age" => to.age(setting(words, "timeout")?),
    "indirect" => match known.indirect(words.number()?)? {
        Indirect::Counter(id) => to.count(Some(id)),
        Indirect::Rss(id) => to.fate(Action::SharedRss(id)),
    },
    "modify_field" => modify(words, to),
    "set_mac_src" => to.edit(address(words, "mac_addr", MacSource, items::mac)?),
    "set_mac_dst" => to.edit(address(words, "mac_addr", MacDestination, items::mac)?),
    "set_ipv4_src" => to.edit(address(words, "ipv4_addr", Ipv4Source, items::ipv4)?),
    "set_ipv4_dst" => to.edit(address(words, "ipv4_addr", Ipv4Destination, items::ipv4)?),
    "set_ipv6_src" => to.edit(address(words, "ipv6_addr", Ipv6Source, items::ipv6)?),
    "set_ipv6_dst" => to.edit(address(words, "ipv6_addr", Ipv6Destination, items::ipv6)?),
    "set_ipv4_dscp" => to.edit(Edit::set(Dscp, setting::<u8>(words, "dscp_value")?)),
    "set_ipv6_dscp" => to.edit(Edit::set(Dscp, setting::<u8>(words, "dscp_value")?)),
    "set_tp_src" => to.edit(Edit::set(to.field(Layered::SourcePort)?, setting::<u16>(words, "port")?)),
    "set_tp_dst" => to.edit(Edit::set(to.field(Layered::DestinationPort)?, setting::<u16>(words, "port")?)),
    "set_ttl" => to.edit(Edit::set(to.field(Layered::Ttl)?, setting::<u8>(words, "ttl_value")?)),
    "dec_ttl" => to.edit(Edit::Add(to.field(Layered::Ttl)?, -1)),
    "inc_tcp_seq" => to.edit(Edit::Add(TcpSequence, amount(words)?)),
    "dec_tcp_seq" => to.edit(Edit::Add(TcpSequence, -amount(words)?)),
    "inc_tcp_ack" => to.edit(Edit::Add(TcpAcknowledgement, amount(words)?)),
    "dec_tcp_ack" => to.edit(Edit::Add(TcpAcknowledgement, -amount(words)?)),
    "set_meta" => set_masked(words, to, None),
    "set_tag" => set_masked(words, to, Some(0)),
    "of_pop_vlan" => to.edit(Edit::PopVlan),
    "of_push_vlan" => to.of_push_vlan(setting(words, "ethertype")?),
    "of_set_vlan_vid" => to.of_set_vlan_vid(setting(words, "vlan_vid")?),
    "of_set_vlan_pcp" => to.of_set_vlan_pcp(setting(words, "vlan_pcp")?),
    "vxlan_encap" => to.encap_items(prepared(known.tunnels, "vxlan", 0)?),
    "nvgre_encap" => to.encap_items(prepared(known.tunnels, "nvgre", 0)?),
    "vxlan_decap" => to.edit(Edit::Decap),
    "nvgre_decap" => to.edit(Edit::Decap),
    "raw_encap" => to.raw_encap(Item::wire(prepared(known.tunnels, "raw_encap", setting(words, "index")?)?)),
    "raw_decap" => to.raw_decap(Item::wire(prepared(known.tunnels, "raw_decap", setting(words, "index")?)?).len()),
    "void" => anyhow::Ok(()),
};

/// Reads `keyword N`, which is 0 if it is left out.
fn setting<T: Number + Default>(words: &mut Words, keyword: &str) -> Result<T> {
    let value = words.accept(keyword).then(|| words.number());
    value.unwrap_or(Ok(T::default()))
}

fn amount(words: &mut Words) -> Result<i64> {
    setting::<u32>(words, "value").map(i64::from)
}

fn address(
    words: &mut Words,
    keyword: &str,
    field: HeaderField,
    read: fn(&mut Words) -> Result<u128>,
) -> Result<Edit> {
    words.require(keyword)?;
    Ok(Edit::Set(field.into(), read(words)?))
}

fn set_masked(words: &mut Words, to: &mut Actions, mut tag: Option<u8>) -> Result<()> {
    let (mut data, mut mask) = (0, u32::MAX);
    loop {
        if words.accept("data") {
            data = words.number()?;
        } else if words.accept("mask") {
            mask = words.number()?;
        } else if tag.is_some() && words.accept("index") {
            tag = Some(words.number()?);
        } else {
            return Ok(to.set_masked(tag.map_or(Metadata, Tag), data, mask)?);
        }
    }
}

#[rustfmt::skip]
const FIELDS: [(&str, HeaderField); 21] = [
    ("mac_dst", MacDestination), ("mac_src", MacSource), ("mac_type", Ethertype), ("vlan_id", VlanId),
    ("ipv4_dscp", Dscp), ("ipv4_ttl", Ttl), ("ipv4_src", Ipv4Source), ("ipv4_dst", Ipv4Destination),
    ("ipv6_dscp", Dscp), ("ipv6_hoplimit", HopLimit), ("ipv6_src", Ipv6Source), ("ipv6_dst", Ipv6Destination),
    ("tcp_port_src", TcpSource), ("tcp_port_dst", TcpDestination), ("tcp_seq_num", TcpSequence),
    ("tcp_ack_num", TcpAcknowledgement), ("tcp_flags", TcpFlags),
    ("udp_port_src", UdpSource), ("udp_port_dst", UdpDestination), ("meta", Metadata), ("tag", Tag(0)),
];

/// The level and the offset of one end of a `modify_field`. A tag's level is its index.
fn place(words: &mut Words, end: &str, field: HeaderField) -> Result<(HeaderField, u8)> {
    let level: u8 = setting(words, &format!("{end}_level"))?;
    let field = match field {
        Tag(_) => Tag(level.max(setting(words, &format!("{end}_tag_index"))?)),
        _ if level > 1 => bail!("the card rewrites only the outermost headers; give level 0 or 1"),
        _ => field,
    };
    Ok((field, setting(words, &format!("{end}_offset"))?))
}

fn modify(words: &mut Words, actions: &mut Actions) -> Result<()> {
    words.require("op")?;
    let sign = words.choose([("set", 0), ("add", 1), ("sub", -1)])?;
    words.require("dst_type")?;
    let field = words.choose(FIELDS)?;
    let (to, to_offset) = place(words, "dst", field)?;
    words.require("src_type")?;
    let (mut value, mut from) = (Vec::new(), None);
    if words.accept("value") {
        words.require("src_value")?;
        value = words.read("<pairs of hexadecimal digits>", words::bytes)?;
    } else {
        let field = words.choose(FIELDS)?;
        from = Some(place(words, "src", field)?);
    }
    words.require("width")?;
    let width = words.number()?;
    let to = to.bits(to_offset, width);
    match from {
        Some((from, offset)) => actions.copy(from.bits(offset, width), to, sign)?,
        None => {
            let bytes = usize::from(to.field.width().div_ceil(8));
            ensure!(
                value.iter().skip(bytes).all(|&it| it == 0),
                "the field has only {bytes} bytes"
            );
            value.resize(bytes, 0);
            actions.modify(to, &value, sign)?;
        }
    }
    Ok(())
}

pub fn rss(words: &mut Words) -> Result<Rss> {
    let mut rss = Rss::new().types(RssTypes::IP);
    loop {
        if words.accept("queues") {
            while !words.accept("end") {
                rss.table.push(words.number()?);
            }
        } else if words.accept("types") {
            let mut types = RssTypes::empty();
            while !words.accept("end") {
                types |= words.choose(rss_names())?;
            }
            rss.types = if types.is_empty() {
                RssTypes::IP
            } else {
                types
            };
        } else if words.accept("key") {
            rss.key = words.read("<pairs of hexadecimal digits>", words::bytes)?;
        } else if words.accept("key_len") {
            // The key itself tells its length.
            words.number::<u8>()?;
        } else if words.accept("level") {
            rss.inner = words.choose([("0", false), ("1", false), ("2", true)])?;
        } else if words.accept("func") {
            let functions = [
                ("default", false),
                ("toeplitz", false),
                ("symmetric_toeplitz", true),
            ];
            rss.symmetric = words.choose(functions)?;
        } else {
            return Ok(rss);
        }
    }
}
