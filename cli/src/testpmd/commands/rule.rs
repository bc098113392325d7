//! testpmd's syntax for a flow rule.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use pollux_ethdev::flow::{
    Action, Ethernet, Field, Gre, Header, Ipv4, Ipv6, Masked, Rule, Tcp, Udp, Vlan, Vxlan,
};
use pollux_ethdev::{MacAddress, Rss, RssTypes};

use super::words::{self, Number, Words};
use crate::testpmd::offloads::rss_names;

/// The rule, and the line that `flow list` has for it.
pub fn parse(words: &mut Words) -> Result<(Rule, String)> {
    let (mut rule, mut ingress) = (Rule::new(Action::Drop), false);
    loop {
        if words.accept("priority") {
            rule.priority = words.number()?;
        } else if words.accept("group") {
            ensure!(words.number::<u32>()? == 0, "only group 0 exists");
        } else if words.accept("ingress") {
            ingress = true;
        } else {
            words.require("pattern")?;
            break;
        }
    }
    let items = list(words, ITEMS, &mut rule.pattern)?;
    words.require("actions")?;
    let mut outcome = (rule, None);
    let actions = list(words, ACTIONS, &mut outcome)?;
    words.end()?;
    let (mut rule, fate) = outcome;
    ensure!(
        ingress,
        "rules act on received frames only; put `ingress` before `pattern`"
    );
    rule.action = fate.context("the rule needs one of the actions queue, rss and drop")?;
    Ok((rule, format!("{items} => {actions}").trim_start().into()))
}

type Part<T> = (&'static str, fn(&mut Words, &mut T) -> Result<()>);

/// Reads `part / part / end`, and returns the parts' names.
fn list<T>(words: &mut Words, parts: &[Part<T>], target: &mut T) -> Result<String> {
    let mut names = Vec::new();
    while !words.accept("end") {
        let (name, read) = words.choose(parts.iter().map(|part| (part.0, part)))?;
        read(words, target)?;
        words.require("/")?;
        names.extend((*name != "void").then(|| name.to_uppercase()));
    }
    Ok(names.join(" "))
}

/// An item that adds a header, with the keyword of each field.
macro_rules! item {
    ($name:literal, $header:ident { $($keyword:literal => $field:ident),* }) => {
        ($name, |words, pattern| {
            let mut header = $header::new();
            $(let mut $field = Spelling::default();)*
            loop {
                $(if words.accept($keyword) {
                    $field.read(words)?;
                    continue;
                })*
                break;
            }
            $(header.$field = $field.masked();)*
            pattern.push(header.into());
            Ok(())
        })
    };
}

#[rustfmt::skip]
const ITEMS: &[Part<Vec<Header>>] = &[
    item!("eth", Ethernet { "dst" => destination, "src" => source, "type" => ethertype }),
    ("vlan", vlan),
    item!("ipv4", Ipv4 { "src" => source, "dst" => destination, "proto" => protocol, "tos" => tos }),
    item!("ipv6", Ipv6 { "src" => source, "dst" => destination, "proto" => protocol, "tc" => traffic_class, "flow" => flow_label }),
    item!("tcp", Tcp { "src" => source, "dst" => destination }),
    item!("udp", Udp { "src" => source, "dst" => destination }),
    item!("vxlan", Vxlan { "vni" => vni }),
    item!("gre", Gre { "protocol" => protocol }),
    ("gre_key", |words, pattern| gre_key(words, pattern)),
    ("void", |_, _| Ok(())),
];

/// A field as `is`, `spec`, `mask` and `prefix` have given it so far.
struct Spelling<T> {
    value: Option<T>,
    mask: Option<T>,
}

impl<T> Default for Spelling<T> {
    fn default() -> Self {
        let (value, mask) = (None, None);
        Self { value, mask }
    }
}

trait Value: Field + PartialEq + Into<Masked<Self>> {
    fn read(words: &mut Words) -> Result<Self>;
}

macro_rules! values {
    ($($type:ty: $read:expr;)*) => {$(
        impl Value for $type {
            fn read(words: &mut Words) -> Result<Self> {
                $read(words)
            }
        }
    )*};
}

values! {
    u8: Words::number;
    u16: Words::number;
    u32: Words::number;
    MacAddress: |words: &mut Words| words.read("<MAC address>", |word| word.parse().ok());
    Ipv4Addr: |words: &mut Words| words.read("<IPv4 address>", |word| word.parse().ok());
    Ipv6Addr: |words: &mut Words| words.read("<IPv6 address>", |word| word.parse().ok());
}

impl<T: Value> Spelling<T> {
    fn read(&mut self, words: &mut Words) -> Result<()> {
        if words.accept("is") {
            (self.value, self.mask) = (Some(T::read(words)?), None);
        } else if words.accept("spec") {
            self.value = Some(T::read(words)?);
        } else if words.accept("mask") {
            self.mask = Some(T::read(words)?);
        } else {
            words.require("prefix")?;
            let (bits, any) = (words.number::<u8>()?, Masked::<T>::any().value());
            let mask = Masked::prefix(any, bits.into()).mask();
            let fits = bits == 0 || Masked::prefix(any, u32::from(bits) - 1).mask() != mask;
            ensure!(fits, "the field has fewer than {bits} bits");
            self.mask = Some(mask);
        }
        Ok(())
    }

    fn masked(&self) -> Masked<T> {
        match (self.value, self.mask) {
            (None, _) => Masked::any(),
            (Some(value), None) => value.into(),
            (Some(value), Some(mask)) => Masked::new(value, mask),
        }
    }
}

fn vlan(words: &mut Words, pattern: &mut Vec<Header>) -> Result<()> {
    // Each field's keyword, and its lowest bit in the tag and its largest value.
    const FIELDS: [(&str, u32, u16); 4] = [
        ("tci", 0, 0xffff),
        ("pcp", 13, 7),
        ("dei", 12, 1),
        ("vid", 0, 0xfff),
    ];
    let mut spellings: [Spelling<u16>; 4] = Default::default();
    let mut inner_type = Spelling::default();
    loop {
        if let Some(index) = FIELDS.iter().position(|field| words.accept(field.0)) {
            spellings[index].read(words)?;
        } else if words.accept("inner_type") {
            inner_type.read(words)?;
        } else {
            break;
        }
    }
    // The type before a tag should announce the tag, but people give the payload's there too.
    let ethernet = match pattern.pop_if(|header| matches!(header, Header::Ethernet(_))) {
        Some(Header::Ethernet(ethernet)) => ethernet,
        _ => Ethernet::new(),
    };
    let (before, inner_type) = (ethernet.ethertype, inner_type.masked());
    let announces_tag = before.matches(0x8100);
    ensure!(
        announces_tag || (inner_type.mask() == 0 && !before.matches(0x88a8)),
        "the eth type before a vlan item is 0x8100; match the payload's with inner_type"
    );
    let payload = if announces_tag { inner_type } else { before };
    pattern.push(ethernet.ethertype(payload).into());
    let (mut value, mut mask) = (0, 0);
    for ((name, shift, most), field) in FIELDS.into_iter().zip(spellings.map(|it| it.masked())) {
        ensure!(field.value() <= most, "{name} is at most {most}");
        value |= field.value() << shift;
        mask |= (field.mask() & most) << shift;
    }
    pattern.push(Vlan::new().tci(Masked::new(value, mask)).into());
    Ok(())
}

fn gre_key(words: &mut Words, pattern: &mut [Header]) -> Result<()> {
    let mut key = Spelling::default();
    while words.accept("value") {
        key.read(words)?;
    }
    let Some(Header::Gre(gre)) = pattern.last_mut() else {
        bail!("gre_key must follow gre");
    };
    gre.key = key.masked();
    Ok(())
}

/// The rule so far, and where its frames go once an action has said so.
type Outcome = (Rule, Option<Action>);

#[rustfmt::skip]
const ACTIONS: &[Part<Outcome>] = &[
    ("queue", |words, to| decide(to, Action::Queue(setting(words, "index")?))),
    ("rss", |words, to| decide(to, Action::Rss(rss(words)?))),
    ("drop", |_, to| decide(to, Action::Drop)),
    ("mark", |words, to| setting(words, "id").map(|mark| to.0.mark = Some(mark))),
    ("count", |_, to| { to.0.counted = true; Ok(()) }),
    ("void", |_, _| Ok(())),
];

fn decide(outcome: &mut Outcome, fate: Action) -> Result<()> {
    let is_first = outcome.1.replace(fate).is_none();
    ensure!(
        is_first,
        "a rule has only one of the actions queue, rss and drop"
    );
    Ok(())
}

/// Reads `keyword N`, which is 0 if it is left out.
fn setting<T: Number + Default>(words: &mut Words, keyword: &str) -> Result<T> {
    let value = words.accept(keyword).then(|| words.number());
    value.unwrap_or(Ok(T::default()))
}

fn rss(words: &mut Words) -> Result<Rss> {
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
            words.choose([("default", ()), ("toeplitz", ())])?;
        } else {
            return Ok(rss);
        }
    }
}
