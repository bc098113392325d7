//! What stock does only by software steering, typed into DPDK's testpmd on our driver, and into ours.

use pollux_tests::flows::tagged;
use pollux_tests::testpmd::{Driver, Testpmd, assert_has};

use super::root::{assert_edits, built, in_udp, ipv4, ipv6, udp, with_byte};

const OURS: &[Driver] = &[Driver::Plugin, Driver::Command];

fn hits(stdout: &str) -> Vec<usize> {
    let counts = stdout.lines().filter_map(|it| it.strip_prefix(" hits: "));
    counts.map(|it| it.trim().parse().unwrap()).collect()
}

#[test]
fn each_rule_counts_just_its_own_frames_in_a_mixed_capture() {
    let tcp = || ipv4(64).tcp(1, 2, 3, 4);
    let gtpu = |teid| in_udp(2152, &[0x30, 0xff, 0, 60, 0, 0, 0, teid], &udp(9)[14..]);
    let ranged =
        "ipv4 fragment_offset spec 1 fragment_offset last 0x3fff fragment_offset mask 0x3fff";
    let cases = [
        ("eth / ipv4 / tcp flags is 2", built!(tcp().syn(), &[0; 9])),
        (
            "eth / ipv4 / icmp type is 8",
            built!(ipv4(64).icmpv4_echo_request(7, 1), &[0; 20]),
        ),
        ("eth / ipv4 / udp / gtp teid is 8", gtpu(8)),
        ("eth has_vlan is 1", tagged(&udp(9), 0)),
        (&format!("eth / {ranged}"), with_byte(udp(9), 21, 3)),
        (
            "eth / ipv6 / udp dst is 53",
            built!(ipv6(9).udp(1, 53), &[0; 9]),
        ),
    ];
    let mut input = vec![
        built!(tcp().syn().ack(1), &[0; 9]),
        built!(ipv4(64).icmpv4_echo_reply(7, 1), &[0; 20]),
        gtpu(9),
        udp(53),
        built!(ipv6(9).udp(1, 54), &[0; 9]),
    ];
    for (n, case) in cases.iter().enumerate() {
        input.extend(vec![case.1.clone(); n + 1]);
    }
    fastrand::Rng::with_seed(1).shuffle(&mut input);
    // One profile of the firmware parses ICMP, and another GTP-U.
    for (spec, unparsed, setting) in [("flex=2", 2, "to 3"), ("flex=3", 1, "to 2")] {
        let (mut before, mut after) = (String::new(), String::new());
        for (n, (pattern, _)) in cases.iter().enumerate() {
            let group = if n == 5 { 3 } else { 0 };
            let verb = if n == unparsed { "validate" } else { "create" };
            before += &format!(
                "flow {verb} 0 group {group} ingress pattern {pattern} / end actions count / queue index 0 / end\n"
            );
        }
        before += "flow create 0 ingress pattern eth / ipv6 / end actions jump group 3 / end
            flow create 0 group 3 priority 1 ingress pattern end actions queue index 0 / end";
        (0..5).for_each(|n| after += &format!("flow query 0 {n} count\n"));
        for &driver in OURS {
            let testpmd = Testpmd {
                driver,
                ports: &[(spec, "")],
                before: &before,
                after: &after,
                input: &input,
                refusals: true,
                ..Testpmd::default()
            };
            let outcome = testpmd.forward(input.len());
            let expected = Vec::from_iter((1..=6).filter(|&n| n != unparsed + 1));
            assert_eq!(hits(&outcome.stdout), expected, "{}", outcome.stdout);
            assert_has(
                &outcome.stderr,
                &[&format!("FLEX_PARSER_PROFILE_ENABLE {setting}")],
            );
        }
    }
}

#[test]
fn later_groups_match_what_earlier_ones_set() {
    let commands = "set verbose 1
flow create 0 ingress pattern eth / ipv4 / udp dst is 1 / end actions set_tag index 2 data 0x1234 mask 0xff0f / jump group 7 / end
flow create 0 ingress pattern eth / ipv4 / udp dst is 2 / end actions mark id 0 / jump group 7 / end
flow create 0 ingress pattern eth / ipv4 / udp dst is 3 / end actions modify_field op set dst_type meta src_type udp_port_src width 16 / jump group 7 / end
flow create 0 ingress pattern eth / ipv4 / udp dst is 4 / end actions jump group 7 / end
flow create 0 group 7 ingress pattern tag index is 2 data is 0x1204 / eth / ipv4 / udp / end actions set_tp_dst port 11 / queue index 0 / end
flow create 0 group 7 ingress pattern mark id is 0 / eth / ipv4 / udp / end actions modify_field op set dst_type udp_port_dst src_type value src_value 000c width 16 / queue index 0 / end
flow create 0 group 7 ingress pattern meta data is 1000 / eth / ipv4 / udp / end actions modify_field op set dst_type udp_port_dst dst_offset 2 src_type value src_value ffff width 2 / queue index 0 / end
flow create 0 group 7 priority 2 ingress pattern end actions jump group 9 / end
flow create 0 group 9 ingress pattern eth / ipv4 / end actions modify_field op sub dst_type ipv4_ttl src_type value src_value 03 width 8 / queue index 0 / end";
    let cases = [
        [udp(1), udp(11)],
        [udp(2), udp(12)],
        [udp(3), udp(15)],
        [udp(4), built!(ipv4(61).udp(1000, 4), &[0x5a; 32])],
    ];
    for outcome in assert_edits(OURS, commands, &cases) {
        assert_has(outcome.received()[1], &["FDIR matched ID=0x0"]);
        assert_has(outcome.received()[2], &["Rx metadata: 0x3e8"]);
    }
}

#[test]
fn tags_are_popped_and_pushed_in_any_group() {
    let commands = "\
flow create 0 ingress pattern eth / vlan vid is 5 / end actions of_pop_vlan / queue index 0 / end
flow create 0 ingress pattern eth / vlan vid is 6 / vlan vid is 7 / end actions jump group 1 / end
flow create 0 group 1 ingress pattern eth / vlan / end actions of_pop_vlan / of_pop_vlan / queue index 0 / end
flow create 0 egress pattern eth / ipv4 / udp dst is 2 / end actions of_push_vlan ethertype 0x8100 / of_set_vlan_vid vlan_vid 9 / of_set_vlan_pcp vlan_pcp 3 / end
flow create 0 egress pattern eth / ipv4 / udp dst spec 4 dst mask 0xfffe / end actions jump group 1 / end
flow create 0 group 1 egress pattern eth / ipv4 / udp dst is 4 / end actions of_push_vlan ethertype 0x88a8 / of_set_vlan_vid vlan_vid 8 / end";
    let service = [&udp(4)[..12], &[0x88, 0xa8, 0, 8], &udp(4)[12..]].concat();
    let cases = [
        [tagged(&udp(1), 5), udp(1)],
        [tagged(&udp(1), 6), tagged(&udp(1), 6)],
        [tagged(&tagged(&udp(1), 7), 6), udp(1)],
        [tagged(&udp(2), 5), tagged(&udp(2), 0x6009)],
        [udp(4), service],
        [udp(5), udp(5)],
    ];
    assert_edits(OURS, commands, &cases);
}

#[test]
fn rules_share_counters_and_rss_and_grow_old() {
    let before = "set verbose 1
flow indirect_action 0 create action_id 4 ingress action count / end
flow indirect_action 0 create action_id 5 ingress action rss queues 0 end / end
flow create 0 ingress pattern eth / ipv4 / udp dst is 1 / end actions indirect 4 / indirect 5 / end
flow create 0 ingress pattern eth / ipv4 / udp dst is 2 / end actions indirect 4 / jump group 1 / end
flow create 0 group 1 ingress pattern end actions age timeout 1000 / indirect 5 / end
flow create 0 group 1 priority 1 ingress pattern end actions age timeout 1 / drop / end
flow indirect_action 0 update 5 action rss queues 1 end / end
flow indirect_action 0 destroy action_id 4";
    for &driver in OURS {
        let testpmd = Testpmd {
            driver,
            options: "--rxq=2 --txq=2 --disable-rss",
            before,
            after: "flow indirect_action 0 query 4\nflow query 0 2 age\nflow aged 0 destroy",
            awaited: "1 flows destroyed",
            input: &[udp(1), udp(2), udp(2), udp(3)],
            refusals: true,
            ..Testpmd::default()
        };
        let outcome = testpmd.forward(4);
        assert_eq!(hits(&outcome.stdout)[0], 3);
        assert_eq!(outcome.stdout.matches("Receive queue=0x1").count(), 3);
        assert_has(&outcome.stdout, &[" aged: 0", "\t3\t", "1 flows destroyed"]);
        assert_has(
            &(outcome.stdout + &outcome.stderr),
            &["2 rules use the shared counter", "flow aged event"],
        );
    }
}
