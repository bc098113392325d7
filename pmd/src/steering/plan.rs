//! Turns filters and rules into the entries that the card needs. Nothing here touches the card.
//!
//! One TIR hashes one kind of packet, so a pattern with RSS becomes an entry for each kind
//! that it can match. The narrower an entry, the earlier its level.

use std::sync::Arc;

use pollux_ethdev::flow::{
    Action, CounterId, Edit, Esp, Ipv4, Ipv6, Layers, Network, Rule, Stack, Tcp, Transport, Udp,
};
use pollux_ethdev::{Filters, Result, Rss, RssTypes};

use crate::caps::FlowCaps;
use crate::hw::{Edits, FlowTable, HashFields, LEVELS_PER_PRIORITY, Pattern, TirOptions};

/// The priorities of group 0. Each has levels for transport headers, IP headers, and the rest. With
/// the filters' three, one of the kernel's stays free.
pub(crate) const PRIORITIES: u8 = 4;
/// The largest mark. The card's tag has 24 bits, and its highest values are reserved.
pub(crate) const MAX_MARK: u32 = 0xff_fff0;
/// The kernel's last level, which is that of the filters' widest entries.
pub(super) const LAST_LEVEL: u16 = 15;
/// Hashing the inner headers of all traffic takes two more levels, from this one on.
pub(super) const FIRST_INNER_LEVEL: u16 = LAST_LEVEL - 4;

/// What a TIR is to be.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Receiver {
    /// The indirection table. With no entries, frames are dropped.
    pub queues: Arc<[u16]>,
    pub tir: TirOptions,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Fate {
    Receive(Receiver),
    /// Where that needs no TIR.
    Drop,
    Jump(u32),
    Send,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Counting {
    None,
    Own,
    Shared(CounterId),
}

/// What happens to the frames that match, but for their tag.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub fate: Fate,
    pub edits: Edits,
    pub counting: Counting,
}

impl Target {
    pub fn receiver(&self) -> Option<&Receiver> {
        match &self.fate {
            Fate::Receive(receiver) => Some(receiver),
            _ => None,
        }
    }
}

/// One flow that the card is to have.
#[derive(Clone)]
pub(super) struct Entry {
    pub table: FlowTable,
    pub level: u16,
    pub pattern: Pattern,
    pub target: Target,
    pub tag: Option<u32>,
}

/// The entries that take a port's ordinary traffic.
pub(super) fn filters(filters: &Filters, rss: &Rss, caps: &FlowCaps) -> Result<Vec<Entry>> {
    if filters.isolated || rss.table.is_empty() {
        return Ok(Vec::new());
    }
    let (spread, mut entries) = (Spread::new(rss), Vec::new());
    for outer in super::filters::patterns(filters)? {
        let layers = Layers {
            outer,
            ..Layers::default()
        };
        let plain = spread.variants(layers, Hashed::Outer, LAST_LEVEL - 2);
        let tunnelled = rss
            .inner
            .then(|| spread.variants(layers, Hashed::Inner, FIRST_INNER_LEVEL));
        let tunnelled = tunnelled
            .into_iter()
            .flatten()
            .filter(|it| it.1.inner.network.is_some());
        for (level, layers, mut receiver) in plain.chain(tunnelled) {
            let pattern = Pattern::of(&layers, false, caps.of(false));
            // Its flow is one of verbs, and its frames have no other direction.
            receiver.tir.symmetric &= !pattern.loses_its_level();
            let target = Target {
                fate: Fate::Receive(receiver),
                edits: Edits::default(),
                counting: Counting::None,
            };
            entries.push(Entry {
                table: FlowTable::default(),
                level,
                pattern,
                target,
                tag: None,
            });
        }
    }
    Ok(entries)
}

pub(super) fn decaps(rule: &Rule) -> bool {
    matches!(rule.edits.first(), Some(Edit::Decap | Edit::DecapIp(_)))
}

/// The entries of a valid rule. `key` serves those that hash nothing.
pub(super) fn rule(rule: &Rule, key: &Arc<[u8]>, caps: &FlowCaps) -> Result<Vec<Entry>> {
    let (layers, caps) = (Layers::sort(&rule.pattern)?, caps.of(rule.egress));
    let table = FlowTable {
        egress: rule.egress,
        group: rule.group,
    };
    let (spread, inner) = match &rule.action {
        Action::Rss(rss) => (Spread::new(rss), rss.inner),
        Action::Queue(queue) => (Spread::unhashed(key, &[*queue]), false),
        _ => (Spread::unhashed(key, &[]), false),
    };
    let hashed = match (decaps(rule), inner) {
        (true, _) => Hashed::Decapped,
        (false, true) => Hashed::Inner,
        (false, false) => Hashed::Outer,
    };
    let counting = match rule.counter {
        Some(shared) => Counting::Shared(shared),
        None if rule.counted || rule.timeout.is_some() => Counting::Own,
        None => Counting::None,
    };
    let edits = Edits::of(rule, caps)?;
    let entry = |(level, layers, receiver)| {
        let fate = match rule.action {
            Action::Jump(group) => Fate::Jump(group),
            Action::Send => Fate::Send,
            Action::Drop if table != FlowTable::default() => Fate::Drop,
            _ => Fate::Receive(receiver),
        };
        Entry {
            table,
            level,
            pattern: Pattern::of(&layers, rule.egress, caps),
            target: Target {
                fate,
                edits: edits.clone(),
                counting,
            },
            // A tag of zero means that there is no mark.
            tag: rule.mark.map(|mark| mark + 1),
        }
    };
    let first_level = table.first_level() + u16::from(rule.priority) * LEVELS_PER_PRIORITY;
    Ok(spread
        .variants(layers, hashed, first_level)
        .map(entry)
        .collect())
}

/// Which of a pattern's headers are hashed.
#[derive(Clone, Copy, PartialEq)]
enum Hashed {
    Outer,
    Inner,
    /// The inner ones, which are the only ones by the time that the TIR sees them.
    Decapped,
}

/// RSS settings, in a form that many entries can share.
struct Spread {
    types: RssTypes,
    symmetric: bool,
    key: Arc<[u8]>,
    table: Arc<[u16]>,
}

impl Spread {
    fn new(rss: &Rss) -> Self {
        Self {
            types: rss.types,
            symmetric: rss.symmetric,
            key: rss.key[..].into(),
            table: rss.table[..].into(),
        }
    }

    fn unhashed(key: &Arc<[u8]>, table: &[u16]) -> Self {
        Self {
            types: RssTypes::empty(),
            symmetric: false,
            key: key.clone(),
            table: table.into(),
        }
    }

    /// The pattern, and each narrower one that needs another TIR, with their levels.
    fn variants(
        &self,
        layers: Layers,
        hashed: Hashed,
        first_level: u16,
    ) -> impl Iterator<Item = (u16, Layers, Receiver)> {
        let (stack, closed) = match hashed {
            // What follows the outer headers of a tunnel is settled.
            Hashed::Outer => (layers.outer, layers.tunnel.is_some()),
            _ => (layers.inner, false),
        };
        let kinds = if closed || self.types.is_empty() {
            vec![stack]
        } else {
            self.kinds(stack)
        };
        kinds.into_iter().map(move |stack| {
            let mut layers = layers;
            match hashed {
                Hashed::Outer => layers.outer = stack,
                _ => layers.inner = stack,
            }
            let open = u16::from(stack.network.is_none()) + u16::from(stack.transport.is_none());
            let level = first_level + if closed { 0 } else { open };
            (
                level,
                layers,
                self.receiver(self.fields(&stack), hashed == Hashed::Inner, closed),
            )
        })
    }

    fn receiver(&self, mut fields: HashFields, inner: bool, tunnelled: bool) -> Receiver {
        let queues = match fields.is_empty() && self.table.len() > 1 {
            true => self.table[..1].into(),
            false => self.table.clone(),
        };
        fields.set(HashFields::INNER, inner && !fields.is_empty());
        let symmetric = self.symmetric && !fields.is_empty();
        let tir = TirOptions {
            key: self.key.clone(),
            fields,
            tunnels: inner || tunnelled,
            symmetric,
        };
        Receiver { queues, tir }
    }

    /// The stack, and each longer one that is hashed otherwise than the one before it.
    fn kinds(&self, stack: Stack) -> Vec<Stack> {
        let mut kinds = vec![stack];
        self.add_longer(stack, &mut kinds);
        kinds
    }

    fn add_longer(&self, stack: Stack, kinds: &mut Vec<Stack>) {
        let networks = [Network::V4(Ipv4::new()), Network::V6(Ipv6::new())].map(Some);
        let transports = [
            Transport::Tcp(Tcp::new()),
            Transport::Udp(Udp::new()),
            Transport::Esp(Esp::new()),
        ];
        let longer: &[Stack] = match (stack.network, stack.transport) {
            (None, _) => &networks.map(|network| Stack { network, ..stack }),
            (_, None) => &transports
                .map(Some)
                .map(|transport| Stack { transport, ..stack }),
            _ => return,
        };
        for longer in longer.iter().copied().filter(Stack::is_possible) {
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
            Some(Transport::Tcp(_)) => (RssTypes::TCP, none),
            Some(Transport::Udp(_)) => (RssTypes::UDP, HashFields::UDP),
            _ => (RssTypes::empty(), none),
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
        let by_spi = matches!(stack.transport, Some(Transport::Esp(_)))
            && self.types.contains(RssTypes::ESP);
        match self.types & family {
            it if by_spi && it.is_empty() => HashFields::SPI | ip,
            _ if by_spi => HashFields::SPI | addresses,
            it if it.intersects(transport) => {
                addresses | chosen(protocol, ports, self.types.ports())
            }
            it if it.intersects(RssTypes::IP) => addresses,
            _ => none,
        }
    }
}
