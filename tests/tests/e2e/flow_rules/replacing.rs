//! Rules that are replaced while the port runs, and the forms in which rules are posted.

use pollux_pmd::flow::{Action, Ethernet, Ipv4, Rule, Udp, Vxlan};
use pollux_pmd::{ErrorKind, MacAddress, PortConfig, Rss, RxOffloads};
use pollux_sim::{Fault, Loss};
use pollux_tests::flows::{Carried, Flow, not_ip};
use pollux_tests::frames::{SOURCE_MAC, STRANGER_MAC};
use pollux_tests::rig::{Fate, Rig};

use super::{rig, udp_to};

const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 9];

fn between_two_hosts(to: [u8; 6], action: Action) -> Rule {
    let link = Ethernet::new().source(MacAddress(SOURCE_MAC));
    Rule::new(action).matching(link.destination(MacAddress(to)))
}

/// Rules for UDP, for IPv4 and for anything, which take the three levels of a priority.
fn of_each_width(action: &Action, priority: u8) -> [Rule; 3] {
    let any = Rule::new(action.clone()).priority(priority);
    let ipv4 = any.clone().matching(Ipv4::new());
    [ipv4.clone().matching(Udp::new()), ipv4, any]
}

/// A rule to queue 1 has a twin to queue 2 in waiting. Before them UDP goes to queue 3, and
/// behind them every other level has a rule that drops.
fn crowded(to: [u8; 6]) -> Rig {
    let mut rig = rig();
    let twins = [1, 2].map(|queue| between_two_hosts(to, Action::Queue(queue)).counted());
    let behind = (1..4).flat_map(|priority| of_each_width(&Action::Drop, priority));
    let before = [
        udp_to(9, Action::Queue(3)),
        Rule::new(Action::Drop).matching(Ipv4::new().protocol(6)),
    ];
    for rule in twins.into_iter().chain(before).chain(behind) {
        rig.port.add_flow(&rule).unwrap();
    }
    rig
}

/// Removes the first twin of a crowded port, while `failures` commands fail after `skip` good
/// ones. Says whether that came to any failure.
fn remove_twin(to: [u8; 6], skip: u32, failures: usize) -> bool {
    let mut rig = crowded(to);
    let ids: Vec<_> = rig.port.flows().map(|(id, _)| id).collect();
    let other = Flow::new(Carried::Other, "10.0.0.1:0", "10.0.0.2:0").frame(to);
    let frames = [other, Flow::udp_to(9).frame(to), not_ip(rig.mac())];
    let fates = |rig: &mut Rig| frames.each_ref().map(|frame| rig.fate(frame));
    let [old, new] = [1, 2].map(|queue| [Fate::Queue(queue), Fate::Queue(3), Fate::Lost]);
    assert_eq!(fates(&mut rig), old);

    let errno = libc::ENOMEM;
    (0..failures).for_each(|_| rig.card.cable().fault(Fault::Command { skip, errno }));
    let outcome = rig.port.remove_flow(ids[0]);
    rig.card.cable().clear_faults();
    let now = fates(&mut rig);
    if outcome.is_ok() {
        assert_eq!(now, new);
        assert_eq!(rig.port.flow_count(ids[1]).unwrap().packets, 1);
    } else if failures == 1 {
        assert_eq!(now, old, "command {skip} failed");
        assert_eq!(rig.port.flow_count(ids[0]).unwrap().packets, 2);
    } else {
        assert!([old, new].contains(&now), "after {skip} commands: {now:?}");
        rig.port.set_promiscuous(true).unwrap();
        assert_eq!(fates(&mut rig), old, "the next change did not mend it");
    }
    rig.card.cable().counters().faults > 0
}

#[test]
fn a_replacement_that_fails_at_any_command_changes_nothing() {
    let commands = (0..).take_while(|&skip| remove_twin(STRANGER_MAC, skip, 1));
    assert!(commands.count() > 3);
}

/// When all further commands fail, the card stays as it was at that moment of the change.
#[test]
fn a_rule_for_both_addresses_never_lapses_while_it_is_replaced() {
    for to in [STRANGER_MAC, GROUP] {
        let commands = (0..).take_while(|&skip| remove_twin(to, skip, 10));
        assert!(commands.count() > 3);
    }
}

#[test]
fn a_rule_for_a_group_keeps_its_priority() {
    let mut rig = rig();
    rig.port.set_promiscuous(true).unwrap();
    let rule = between_two_hosts(GROUP, Action::Queue(1));
    rig.port.add_flow(&rule).unwrap();
    rig.port
        .add_flow(&Rule::new(Action::Drop).priority(1))
        .unwrap();
    let (queue, packet) = rig.deliver(&not_ip(GROUP));
    assert_eq!((queue, packet.rx_info().mark()), (1, None));
}

#[test]
fn rules_of_verbs_are_posted_with_their_actions_first_and_one_ethernet_header() {
    let config = PortConfig::new().rx_queues(2).rss(Rss::off());
    let mut rig = Rig::started("devx=0", &config.rx_offloads(RxOffloads::FLOW_MARK));
    rig.card.0.record();
    for rule in [
        between_two_hosts(GROUP, Action::Queue(1)),
        udp_to(1, Action::Drop).counted(),
        udp_to(2, Action::Queue(1)).mark(5),
    ] {
        rig.port.add_flow(&rule).unwrap();
    }
    let recording = rig.card.0.recording();
    let flows = recording.iter().filter(|form| form.contains("create_flow"));
    let forms: Vec<_> = flows.filter_map(|form| form.rsplit(' ').next()).collect();
    assert_eq!(
        forms,
        ["drop/count/eth/ipv4/udp", "tag/eth", "tag/eth/ipv4/udp"]
    );
    assert_eq!(rig.fate(&Flow::udp_to(1).frame(STRANGER_MAC)), Fate::Lost);
    assert_eq!(rig.card.cable().counters().lost(Loss::DropRule), 1);
}

#[test]
fn inner_rss_and_rules_leave_a_level_free_for_changes() {
    let mut rig = rig();
    let inner = Rss::new().inner(true);
    rig.port.set_rss(&inner).unwrap();
    let rules = (0..4).flat_map(|priority| of_each_width(&Action::Queue(1), priority));
    let rules: Vec<_> = rules.take(11).collect();
    for rule in &rules[..10] {
        rig.port.add_flow(rule).unwrap();
    }
    let refusal = rig.port.add_flow(&rules[10]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
    let tunnel = udp_to(4789, Action::Drop).matching(Vxlan::new().vni(1));
    rig.port.add_flow(&tunnel).unwrap();
    rig.port.set_rss(&inner.clone().table([2, 3])).unwrap();

    rig.port.set_rss(&Rss::new()).unwrap();
    rig.port.add_flow(&rules[10]).unwrap();
    assert_eq!(
        rig.port.set_rss(&inner).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}
