//! Very many rules, a full table, and cards that lack what a rule needs.

use std::net::Ipv4Addr;
use std::process::Command;

use pollux_pmd::flow::{self, Action, Ipv4, Masked, Rule, Tcp, Udp};
use pollux_pmd::{ErrorKind, PortConfig};
use pollux_tests::flows::{Carried, Flow};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::process::run;
use pollux_tests::rig::{Fate, Rig};
use pollux_tests::{c_program, dpdk};

use super::{rig, udp_to};

#[test]
fn each_of_a_hundred_thousand_rules_takes_under_256_bytes() {
    let mut command = Command::new(c_program::with_simulator("tests/c/many_rules"));
    dpdk::with_plugin(command.arg("")).args(["-a", "7f:00.0"]);
    let figures = run(command.env("RULES", "100000")).succeeded().json();
    let bytes = figures["bytes"].as_f64().unwrap();
    assert!((50.0..256.0).contains(&bytes), "{figures}");
}

#[test]
fn a_full_level_refuses_a_rule_and_keeps_the_others() {
    let mut rig = rig();
    let from = |source: Masked<Ipv4Addr>| {
        flow::ingress()
            .ipv4(Ipv4::new().source(source))
            .then()
            .queue(1)
            .counted()
    };
    // Six masks take the level's large groups, and leave the seventh little.
    for bits in 8..14 {
        rig.port
            .add_flow(&from(Masked::prefix(Ipv4Addr::new(172, 16, 0, 0), bits)))
            .unwrap();
    }
    let host = |n: u32| Ipv4Addr::from(0x0a00_0000 + n);
    let mut ids = Vec::new();
    let (refusal, objects) = loop {
        let objects = rig.card.0.live_objects();
        match rig.port.add_flow(&from(host(ids.len() as u32).into())) {
            Ok(id) => ids.push(id),
            Err(error) => break (error, objects),
        }
    };
    assert_eq!(
        (refusal.kind(), ids.len()),
        (ErrorKind::Exhausted, 9364),
        "{refusal}"
    );
    assert_eq!(
        (rig.card.0.live_objects(), rig.port.flows().len()),
        (objects, 9370)
    );
    let frame =
        |n| Flow::new(Carried::Udp, &format!("{}:1", host(n)), "10.9.9.9:1").frame(STRANGER_MAC);
    let fates = |rig: &mut Rig| [0, 9363, 9364].map(|n| rig.fate(&frame(n)) == Fate::Queue(1));
    assert_eq!(fates(&mut rig), [true, true, false]);
    rig.port.remove_flow(ids[0]).unwrap();
    rig.port.add_flow(&from(host(9364).into())).unwrap();
    assert_eq!(fates(&mut rig), [false, true, true]);
}

#[test]
fn a_card_that_is_removed_in_any_command_of_a_change_leaves_nothing_behind() {
    let is_cut_short = |skip| {
        let mut rig = rig();
        let old = rig
            .port
            .add_flow(&udp_to(1, Action::Jump(1)).counted())
            .unwrap();
        rig.card
            .cable()
            .fault(pollux_sim::Fault::RemovalInCommand { skip });
        let editing = flow::ingress()
            .then()
            .pop_vlan()
            .set_metadata(1)
            .queue(1)
            .counted();
        let outcome = (rig.port.add_flow(&editing.clone().group(1)))
            .and_then(|_| rig.port.add_flow(&editing))
            .and_then(|_| rig.port.remove_flow(old));
        let was_removed = !rig.card.cable().clear_faults();
        assert!(
            outcome
                .err()
                .is_none_or(|it| was_removed && it.kind() == ErrorKind::Removed),
            "{skip}"
        );
        was_removed
    };
    assert!((0..).take_while(|&skip| is_cut_short(skip)).count() > 15);
}

#[test]
fn a_refusal_names_what_the_card_lacks() {
    let ipv4 = || flow::ingress().ipv4(Ipv4::new());
    let multicast = flow::Ethernet::new().destination(pollux_pmd::MacAddress::BROADCAST);
    let cases: [(_, Rule, _); _] = [
        (
            "devx=0",
            ipv4().tcp(Tcp::new().flags(2)).then().drop(),
            "without DevX a rule cannot match TCP's flags",
        ),
        (
            "devx=0",
            flow::ingress().vlan(flow::Vlan::new()).then().drop(),
            "without DevX a rule cannot match just any VLAN tag",
        ),
        ("devx=0", ipv4().then().jump(1), "DevX"),
        ("devx=0", flow::egress().then().drop(), "DevX"),
        (
            "model=cx4",
            ipv4().then().set_ttl(3).queue(0),
            "cannot rewrite Ttl",
        ),
        (
            "",
            ipv4()
                .udp(Udp::new())
                .gtpu(flow::Gtpu::new().teid(1))
                .then()
                .drop(),
            "FLEX_PARSER_PROFILE_ENABLE to 3",
        ),
        ("", ipv4().then().set_tag(7, 1).jump(1), "Tag(7)"),
        (
            "",
            ipv4().then().set_dscp(64).queue(0),
            "does not fit 6 bits",
        ),
        (
            "",
            flow::ingress().ethernet(multicast).then().jump(1),
            "multicast destination",
        ),
        ("", ipv4().then().jump(1).group(1), "nor to its own"),
    ];
    for (spec, rule, reason) in cases {
        let mut rig = Rig::started(spec, &PortConfig::new());
        let refusal = rig.port.add_flow(&rule).expect_err(reason);
        assert!(refusal.to_string().contains(reason), "{refusal}");
        assert_eq!(rig.port.validate_flow(&rule), Err(refusal));
    }
}
