//! Random changes of steering on a running port, some of them failing, against a plain model.

use fastrand::Rng;
use pollux_pmd::flow::{Action, Ipv4, Rule, RuleId, Udp};
use pollux_pmd::{MacAddress, Port, PortConfig, Result, Rss, RssTypes, RxConfig};
use pollux_sim::Fault;
use pollux_tests::flows::{Carried, Flow, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::rig::{Fate, Rig};

const QUEUES: u16 = 4;
const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 9];

/// A rule for IPv4 UDP to one port. The model keeps them oldest first.
struct Known {
    id: RuleId,
    port: u16,
    priority: u8,
    action: Action,
}

fn any_rss(random: &mut Rng) -> Rss {
    let types = RssTypes::from_bits_truncate(random.u32(..64));
    Rss::new()
        .types(types)
        .table((0..random.usize(1..6)).map(|_| random.u16(..QUEUES)))
}

fn change(rig: &mut Rig, rules: &mut Vec<Known>, random: &mut Rng) -> Result<()> {
    let port = &mut rig.port;
    let address = MacAddress([GROUP, STRANGER_MAC][random.usize(..2)]);
    let (vlan, on) = (random.u16(7..9), random.u8(..3) == 0);
    match random.u8(..12) {
        0 => port.set_promiscuous(on),
        1 => port.set_all_multicast(on),
        2 => port.set_isolated(on),
        3 if on => port.remove_address(address),
        3 => port.add_address(address),
        4 if on => port.add_vlan(vlan),
        4 => port.remove_vlan(vlan),
        5 | 6 => port.set_rss(&any_rss(random)),
        7 | 8 => {
            let (number, priority) = (random.u16(1..4), random.u8(..4));
            let action = match random.u8(..3) {
                0 => Action::Drop,
                1 => Action::Queue(random.u16(..QUEUES)),
                _ => Action::Rss(any_rss(random)),
            };
            let rule = Rule::new(action).matching(Ipv4::new()).priority(priority);
            let id = port.add_flow(&rule.matching(Udp::new().destination(number)))?;
            let action = port.flows().last().unwrap().1.action.clone();
            rules.push(Known {
                id,
                port: number,
                priority,
                action,
            });
            Ok(())
        }
        9 | 10 if !rules.is_empty() => {
            let index = random.usize(..rules.len());
            port.remove_flow(rules[index].id)
                .map(|()| drop(rules.remove(index)))
        }
        _ if on => port.stop().and_then(|()| port.start()),
        _ => {
            rig.rx.pop();
            port.rx_queue(QUEUES - 1, &rig.pool, &RxConfig::new())
                .map(|queue| rig.rx.push(queue))
        }
    }
}

/// The queue that should get a frame, if any.
fn expected(
    port: &Port,
    rule: Option<&Known>,
    flow: &Flow,
    to: [u8; 6],
    vlan: Option<u16>,
) -> Option<u16> {
    let (filters, to) = (port.filters(), MacAddress(to));
    let addressed =
        [filters.address, MacAddress::BROADCAST].contains(&to) || filters.addresses.contains(&to);
    let in_vlan = filters.vlans.is_empty() || vlan.is_some_and(|id| filters.vlans.contains(&id));
    let wholesale = filters.promiscuous || (filters.all_multicast && to.is_multicast());
    let taken = !filters.isolated && (wholesale || (addressed && in_vlan));
    match rule.map(|rule| &rule.action) {
        Some(Action::Queue(queue)) => Some(*queue),
        Some(Action::Rss(rss)) => rss.queue(&flow.tuple()),
        Some(_) => None,
        None => port.rss().queue(&flow.tuple()).filter(|_| taken),
    }
}

fn probe(rig: &mut Rig, rules: &[Known], random: &mut Rng) -> [Option<u16>; 2] {
    let carried = [Carried::Udp, Carried::Udp, Carried::Tcp, Carried::Other][random.usize(..4)];
    let (ipv4, number, source) = (random.u8(..4) > 0, random.u16(1..5), random.u16(..));
    let [from, to] = if ipv4 {
        ["10.0.0.1", "10.0.0.2"]
    } else {
        ["[fd00::1]", "[fd00::2]"]
    };
    let flow = Flow::new(
        carried,
        &format!("{from}:{source}"),
        &format!("{to}:{number}"),
    );
    let to = [rig.mac(), [0xff; 6], GROUP, STRANGER_MAC][random.usize(..4)];
    let vlan = random.bool().then(|| random.u16(7..10));
    let frame = vlan.map_or(flow.frame(to), |id| tagged(&flow.frame(to), id));

    let matching = rules
        .iter()
        .filter(|it| ipv4 && carried == Carried::Udp && it.port == number);
    let winner = matching.min_by_key(|rule| rule.priority);
    let actual = match rig.fate(&frame) {
        Fate::Queue(queue) => Some(queue),
        _ => None,
    };
    [actual, expected(&rig.port, winner, &flow, to, vlan)]
}

#[test]
fn every_frame_goes_where_the_settings_in_force_say() {
    for seed in 0..8 {
        let (mut random, mut rules) = (Rng::with_seed(seed), Vec::new());
        let spec = ["", "devx=0"][seed as usize % 2];
        let mut rig = Rig::started(spec, &PortConfig::new().rx_queues(QUEUES));
        for step in 0..100 {
            if random.u8(..3) == 0 {
                let (skip, errno) = (random.u32(..12), libc::ENOMEM);
                rig.card.cable().fault(Fault::Command { skip, errno });
            }
            let outcome = change(&mut rig, &mut rules, &mut random);
            rig.card.cable().clear_faults();
            if let Err(error) = outcome {
                assert_eq!(
                    error.errno(),
                    libc::ENOMEM,
                    "seed {seed}, step {step}: {error}"
                );
                if rig.rx.len() < QUEUES.into() {
                    rig.rx.push(
                        rig.port
                            .rx_queue(QUEUES - 1, &rig.pool, &RxConfig::new())
                            .unwrap(),
                    );
                }
                rig.port.start().unwrap();
            }
            for _ in 0..20 {
                let [actual, expected] = probe(&mut rig, &rules, &mut random);
                assert_eq!(actual, expected, "seed {seed}, step {step}");
            }
        }
    }
}
