//! Random rules in several groups, with commands that fail, against a classifier that walks a list.

use std::net::{Ipv4Addr, Ipv6Addr};

use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};
use fastrand::Rng;
use pollux_pmd::flow::*;
use pollux_pmd::{PortConfig, Rss, RxOffloads};
use pollux_sim::Fault;
use pollux_tests::frames::{SOURCE_MAC, STRANGER_MAC};
use pollux_tests::rig::Rig;

const GROUPS: u32 = 4;
const PROTOCOLS: [u8; 6] = [6, 17, 1, 50, 132, 253];

/// All that a rule can see of a packet. Each field has few values, so that rules often match.
#[derive(Debug, Clone)]
struct Facts {
    vlans: Vec<u16>,
    v6: bool,
    source: u8,
    ttl: u8,
    tos: u8,
    fragment: bool,
    protocol: u8,
    /// The destination port, ICMP's code, or the SPI.
    number: u16,
    syn: bool,
    tag: u32,
    mark: Option<u32>,
}

impl Facts {
    fn any(random: &mut Rng) -> Self {
        let protocol = PROTOCOLS[random.usize(..6)];
        let v6 = protocol != 1 && random.bool();
        Self {
            vlans: (0..random.u8(..4) % 3).map(|_| random.u16(1..3)).collect(),
            v6,
            source: random.u8(..4),
            ttl: random.u8(1..4),
            tos: random.u8(..2) << 2 | random.u8(..2),
            fragment: protocol == 253 && !v6 && random.bool(),
            protocol,
            number: random.u16(..4),
            syn: random.bool(),
            tag: 0,
            mark: None,
        }
    }

    fn frame(&self) -> Vec<u8> {
        let mut v4 =
            Ipv4Header::new(0, self.ttl, 0.into(), [10, 0, 0, self.source], [10; 4]).unwrap();
        (v4.dscp, v4.ecn) = (
            (self.tos >> 2).try_into().unwrap(),
            (self.tos & 3).try_into().unwrap(),
        );
        v4.more_fragments = self.fragment;
        let v6 = Ipv6Header {
            traffic_class: self.tos,
            hop_limit: self.ttl,
            source: u128::from(self.source).to_be_bytes(),
            destination: [10; 16],
            ..Default::default()
        };
        let ip = PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ip(match self.v6 {
            true => IpHeaders::Ipv6(v6, Default::default()),
            false => IpHeaders::Ipv4(v4, Default::default()),
        });
        let (mut frame, mut payload) = (Vec::new(), [0; 32]);
        match self.protocol {
            6 if self.syn => ip
                .tcp(9, self.number, 1, 1)
                .syn()
                .write(&mut frame, &payload),
            6 => ip.tcp(9, self.number, 1, 1).write(&mut frame, &payload),
            17 => ip.udp(9, self.number).write(&mut frame, &payload),
            other => {
                payload[if other == 1 { 1 } else { 3 }] = self.number as u8;
                ip.write(&mut frame, other.into(), &payload)
            }
        }
        .unwrap();
        let tags = self.vlans.iter().flat_map(|&id| [0x81, 0, 0, id as u8]);
        frame.splice(12..12, tags);
        frame
    }

    fn fit(&self, pattern: &[Header]) -> bool {
        let (mut vlans, number) = (self.vlans.iter(), self.number);
        pattern.iter().all(|header| match header {
            Header::Ethernet(it) => it.tagged.matches(!self.vlans.is_empty()),
            Header::Vlan(it) => vlans.next().is_some_and(|&tci| it.tci.matches(tci)),
            Header::Ipv4(it) => {
                !self.v6
                    && it.source.matches(Ipv4Addr::new(10, 0, 0, self.source))
                    && it.ttl.matches(self.ttl)
                    && it.tos.matches(self.tos)
                    && it.fragment.matches(self.fragment)
            }
            Header::Ipv6(it) => {
                self.v6
                    && it.source.matches(Ipv6Addr::from(u128::from(self.source)))
                    && it.hop_limit.matches(self.ttl)
                    && it.traffic_class.matches(self.tos)
            }
            Header::Tcp(it) => {
                self.protocol == 6
                    && it.destination.matches(number)
                    && it.flags.matches(2 * u8::from(self.syn))
            }
            Header::Udp(it) => self.protocol == 17 && it.destination.matches(number),
            Header::Icmp(it) => self.protocol == 1 && it.code.matches(number as u8),
            Header::Esp(it) => self.protocol == 50 && it.spi.matches(number.into()),
            Header::Sctp(_) => self.protocol == 132,
            Header::Tag(it) => it.value.matches(self.tag),
            Header::Mark(it) => self.mark.is_some_and(|mark| it.id.matches(mark)),
            other => unreachable!("{other:?}"),
        })
    }

    fn after(&self, rule: &Rule) -> Self {
        let mut next = self.clone();
        next.mark = rule.mark.or(self.mark);
        for edit in &rule.edits {
            match *edit {
                Edit::PopVlan => _ = next.vlans.remove(0),
                Edit::Add(_, amount) => next.ttl = next.ttl.wrapping_add(amount as u8),
                Edit::Set(to, value) if to.field == HeaderField::Tag(1) => next.tag = value as u32,
                Edit::Set(_, value) => next.number = value as u16,
                ref other => unreachable!("{other:?}"),
            }
        }
        next
    }
}

/// A rule that some such packet matches, with one field in three and any mask of it.
fn any_rule(random: &mut Rng) -> Rule {
    let (like, group) = (Facts::any(random), random.u32(..GROUPS));
    let action = match random.u32(..8) {
        0 => Action::Drop,
        1..5 if group + 1 < GROUPS => Action::Jump(random.u32(group + 1..GROUPS)),
        _ => Action::Queue(random.u16(1..4)),
    };
    let mut rule = Rule::new(action).group(group).priority(random.u8(..4));
    let mut chance = random.fork();
    let mut sometimes = || chance.u8(..3) == 0;
    macro_rules! some_of {
        ($value:expr) => {
            Masked::from_bits([
                $value.into(),
                if sometimes() { random.u128(1..8) } else { 0 },
            ])
        };
    }
    if group > 0 && sometimes() {
        rule = rule.matching(Tag::new().index(1).value(random.u32(..2)));
    } else if group > 0 && sometimes() {
        rule = rule.matching(Mark::new().id(random.u32(..2)));
    }
    if sometimes() {
        rule = rule.matching(Ethernet::new().tagged(!like.vlans.is_empty()));
        for &id in &like.vlans {
            rule = rule.matching(Vlan::new().tci(some_of!(id)));
        }
        rule.edits
            .extend((!like.vlans.is_empty() && sometimes()).then_some(Edit::PopVlan));
    }
    if !sometimes() {
        let (ttl, tos) = (some_of!(like.ttl), some_of!(like.tos));
        let fragment = Masked::new(like.fragment, sometimes());
        let (ip, hops): (Header, _) = match like.v6 {
            true => {
                let ip = Ipv6::new().source(some_of!(like.source));
                (
                    ip.hop_limit(ttl).traffic_class(tos).into(),
                    HeaderField::HopLimit,
                )
            }
            false => {
                let ip = Ipv4::new().source(some_of!(like.source));
                (
                    ip.ttl(ttl).tos(tos).fragment(fragment).into(),
                    HeaderField::Ttl,
                )
            }
        };
        rule.pattern.push(ip);
        rule.edits
            .extend(sometimes().then_some(Edit::Add(hops, -1)));
        let transport: Option<Header> = match like.protocol {
            _ if sometimes() => None,
            6 => Some(
                Tcp::new()
                    .destination(some_of!(like.number))
                    .flags(some_of!(2 * u8::from(like.syn)))
                    .into(),
            ),
            17 => {
                rule.edits.extend(
                    sometimes().then(|| Edit::set(HeaderField::UdpDestination, random.u16(..4))),
                );
                Some(Udp::new().destination(some_of!(like.number)).into())
            }
            1 => Some(Icmp::new().code(some_of!(like.number)).into()),
            50 => Some(Esp::new().spi(some_of!(like.number)).into()),
            132 => Some(Sctp::new().into()),
            _ => None,
        };
        rule.pattern.extend(transport);
    }
    rule.edits
        .extend(sometimes().then(|| Edit::set(HeaderField::Tag(1), 1_u32)));
    if rule.action == Action::Drop {
        rule.edits.clear();
    } else {
        rule.mark = random.bool().then(|| random.u32(..3));
    }
    rule.counted = sometimes();
    rule
}

/// A packet's queue, mark and bytes.
type Delivery = Option<(u16, Option<u32>, Vec<u8>)>;

/// All that may become of a packet, since any of the matching rules of the best priority may win.
fn classify(rules: &[(RuleId, Rule)], group: u32, facts: &Facts) -> Vec<Delivery> {
    let rules_here = rules.iter().map(|it| &it.1).filter(|it| it.group == group);
    let matching = Vec::from_iter(rules_here.filter(|it| facts.fit(&it.pattern)));
    let Some(best) = matching.iter().map(|it| it.priority).min() else {
        return vec![(group == 0).then(|| (0, None, facts.frame()))];
    };
    let follow = |rule: &Rule| match (&rule.action, facts.after(rule)) {
        (Action::Queue(queue), next) => vec![Some((*queue, next.mark, next.frame()))],
        (Action::Jump(group), next) => classify(rules, *group, &next),
        _ => vec![None],
    };
    matching
        .into_iter()
        .filter(|it| it.priority == best)
        .flat_map(follow)
        .collect()
}

#[test]
fn the_card_classifies_as_a_list_of_the_rules_does() {
    let (mut failures, mut edited) = (0, 0);
    for seed in 0..12 {
        let (mut random, mut rules) = (Rng::with_seed(seed), Vec::<(RuleId, Rule)>::new());
        let config = PortConfig::new().rx_queues(4).rss(Rss::off());
        let spec = ["flex=2", "flex=2,model=cx6dx"][seed as usize % 2];
        let mut rig = Rig::started(spec, &config.rx_offloads(RxOffloads::FLOW_MARK));
        rig.port.set_promiscuous(true).unwrap();
        for step in 0..120 {
            if random.u8(..4) == 0 {
                let (skip, errno) = (random.u32(..10), libc::ENOMEM);
                rig.card.cable().fault(Fault::Command { skip, errno });
            }
            let outcome = match random.u8(..20) {
                0 => rig.port.stop().and_then(|()| rig.port.start()),
                1..7 if !rules.is_empty() => {
                    let index = random.usize(..rules.len());
                    let id = rules[index].0;
                    rig.port.remove_flow(id).map(|()| drop(rules.remove(index)))
                }
                _ => {
                    // A twin waits for the first one's place.
                    let mut rule = any_rule(&mut random);
                    if let Some((_, twin)) = random.choice(&rules).filter(|_| random.u8(..4) == 0) {
                        rule = twin.clone();
                        rule.action = Action::Queue(random.u16(1..4));
                    }
                    rig.port.add_flow(&rule).map(|id| rules.push((id, rule)))
                }
            };
            rig.card.cable().clear_faults();
            if let Err(error) = outcome {
                assert_eq!(
                    error.errno(),
                    libc::ENOMEM,
                    "seed {seed}, step {step}: {error}"
                );
                failures += 1;
                rig.port.start().unwrap();
            }
            for _ in 0..20 {
                let facts = Facts::any(&mut random);
                rig.card.cable().inject(&facts.frame());
                let mut copies = rig.receive().into_iter();
                let actual = copies
                    .next()
                    .map(|(queue, it)| (queue, it.rx_info().mark(), it.to_vec()));
                assert!(
                    classify(&rules, 0, &facts).contains(&actual) && copies.len() == 0,
                    "seed {seed}, step {step}: {facts:?} became {actual:?} under {rules:?}"
                );
                edited += usize::from(actual.is_some_and(|it| it.2 != facts.frame()));
            }
        }
    }
    assert!(failures > 50 && edited > 1000, "{failures}, {edited}");
}
