//! Turns filters and rules into the entries that the card needs. Nothing here touches the card.
//!
//! One TIR hashes one kind of packet, so a pattern with RSS becomes an entry for each kind
//! that it can match. The narrower an entry, the earlier its level.

use std::sync::Arc;

use pollux_ethdev::flow::{Action, Ipv4, Ipv6, Layers, Network, Rule, Stack, Tcp, Transport, Udp};
use pollux_ethdev::{Filters, Result, Rss, RssTypes};

use super::pattern;
use crate::hw::{HashFields, TirOptions};

/// The priorities that rules may have.
pub(crate) const PRIORITIES: u8 = 4;
/// The largest mark. The card's tag has 24 bits, and its highest values are reserved.
pub(crate) const MAX_MARK: u32 = 0xff_fff0;
/// Transport headers, IP headers, and the rest. With the filters' three, one level stays free.
const LEVELS_PER_PRIORITY: u16 = 3;
/// The kernel's last level, which is that of the filters' widest entries.
pub(super) const LAST_LEVEL: u16 = 15;
/// Hashing the inner headers of all traffic takes two more levels, from this one on.
pub(super) const FIRST_INNER_LEVEL: u16 = LAST_LEVEL - 4;

/// A place in the card. Two flows with the same place would each get a copy of every frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub level: u16,
    pub layers: Layers,
}

/// What happens to the frames that match.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Target {
    /// The indirection table. With no entries, frames are dropped.
    pub queues: Arc<[u16]>,
    pub tir: TirOptions,
    pub tag: Option<u32>,
    pub counted: bool,
}

pub(super) type Entries = Vec<(Place, Target)>;

/// The entries that take a port's ordinary traffic.
pub(super) fn filters(filters: &Filters, rss: &Rss) -> Result<Entries> {
    if filters.isolated || rss.table.is_empty() {
        return Ok(Vec::new());
    }
    let spread = Spread::new(rss);
    let mut entries = Vec::new();
    for outer in super::filters::patterns(filters)? {
        let layers = Layers {
            outer,
            ..Layers::default()
        };
        entries.extend(spread.entries(layers, false, LAST_LEVEL - 2));
        if rss.inner {
            let tunnelled = spread.entries(layers, true, FIRST_INNER_LEVEL);
            entries.extend(tunnelled.filter(|(place, _)| place.layers.inner.network.is_some()));
        }
    }
    Ok(entries)
}

/// The entries of a valid rule. `key` serves those that hash nothing.
pub(super) fn rule(rule: &Rule, layers: &Layers, key: &[u8]) -> Entries {
    let unhashed = Rss::off().key(key);
    let rss = match &rule.action {
        Action::Rss(rss) => rss.clone(),
        Action::Queue(queue) => unhashed.table([*queue]),
        _ => unhashed,
    };
    let first_level = u16::from(rule.priority) * LEVELS_PER_PRIORITY;
    let spread = Spread::new(&rss);
    let mut entries: Entries = spread.entries(*layers, rss.inner, first_level).collect();
    for (_, target) in &mut entries {
        // A tag of zero means that there is no mark.
        target.tag = rule.mark.map(|mark| mark + 1);
        target.counted = rule.counted;
    }
    entries
}

/// RSS settings, in a form that many entries can share.
struct Spread {
    types: RssTypes,
    key: Arc<[u8]>,
    table: Arc<[u16]>,
}

impl Spread {
    fn new(rss: &Rss) -> Self {
        Self {
            types: rss.types,
            key: rss.key[..].into(),
            table: rss.table[..].into(),
        }
    }

    fn entries(
        &self,
        layers: Layers,
        inner: bool,
        first_level: u16,
    ) -> impl Iterator<Item = (Place, Target)> {
        let (hashed, closed) = match inner {
            true => (layers.inner, false),
            // What follows the outer headers of a tunnel is settled.
            false => (layers.outer, layers.tunnel.is_some()),
        };
        let kinds = if closed {
            vec![hashed]
        } else {
            self.kinds(hashed)
        };
        kinds.into_iter().map(move |stack| {
            let mut layers = layers;
            match inner {
                true => layers.inner = stack,
                false => layers.outer = stack,
            }
            let open = u16::from(stack.network.is_none()) + u16::from(stack.transport.is_none());
            let level = first_level + if closed { 0 } else { open };
            let place = Place {
                level,
                layers: pattern::canonical(layers),
            };
            (place, self.target(self.fields(&stack), inner, closed))
        })
    }

    fn target(&self, mut fields: HashFields, inner: bool, tunnelled: bool) -> Target {
        let queues = match fields.is_empty() {
            true => self.table.iter().copied().take(1).collect(),
            false => self.table.clone(),
        };
        fields.set(HashFields::INNER, inner && !fields.is_empty());
        Target {
            queues,
            tir: TirOptions {
                key: self.key.clone(),
                fields,
                tunnels: inner || tunnelled,
            },
            tag: None,
            counted: false,
        }
    }

    /// The stack, and each longer one that is hashed otherwise than the one before it.
    fn kinds(&self, stack: Stack) -> Vec<Stack> {
        let mut kinds = vec![stack];
        self.add_longer(stack, &mut kinds);
        kinds
    }

    fn add_longer(&self, stack: Stack, kinds: &mut Vec<Stack>) {
        let longer = match (stack.network, stack.transport) {
            (None, _) => {
                [Network::V4(Ipv4::new()), Network::V6(Ipv6::new())].map(|network| Stack {
                    network: Some(network),
                    ..stack
                })
            }
            (_, None) => {
                [Transport::Tcp(Tcp::new()), Transport::Udp(Udp::new())].map(|transport| Stack {
                    transport: Some(transport),
                    ..stack
                })
            }
            _ => return,
        };
        for longer in longer.into_iter().filter(Stack::is_possible) {
            if self.fields(&longer) != self.fields(&stack) {
                kinds.push(longer);
            }
            self.add_longer(longer, kinds);
        }
    }

    /// What is hashed of packets with exactly these headers.
    fn fields(&self, stack: &Stack) -> HashFields {
        let none = HashFields::empty();
        let (family, ip) = match stack.network {
            None => return none,
            Some(Network::V4(_)) => (
                RssTypes::IPV4 | RssTypes::IPV4_TCP | RssTypes::IPV4_UDP,
                none,
            ),
            Some(Network::V6(_)) => (
                RssTypes::IPV6 | RssTypes::IPV6_TCP | RssTypes::IPV6_UDP,
                HashFields::IPV6,
            ),
        };
        let (transport, protocol) = match stack.transport {
            None => (RssTypes::empty(), none),
            Some(Transport::Tcp(_)) => (RssTypes::TCP, none),
            Some(Transport::Udp(_)) => (RssTypes::UDP, HashFields::UDP),
        };
        let chosen = |kind: HashFields, fields: [HashFields; 2], wanted: [bool; 2]| {
            let wanted = fields.into_iter().zip(wanted).filter(|it| it.1);
            wanted
                .map(|(field, _)| field | kind)
                .collect::<HashFields>()
        };
        let addresses = [HashFields::SOURCE_IP, HashFields::DESTINATION_IP];
        let ports = [HashFields::SOURCE_PORT, HashFields::DESTINATION_PORT];
        let addresses = chosen(ip, addresses, self.types.addresses());
        match self.types & family {
            it if it.intersects(transport) => {
                addresses | chosen(protocol, ports, self.types.ports())
            }
            it if it.intersects(RssTypes::IP) => addresses,
            _ => none,
        }
    }
}
