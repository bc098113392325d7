//! Which queue a frame goes to, if any.

use pollux_tests::flows::{Carried, Flow, in_gre, in_vxlan, tagged};
use pollux_tests::frames::STRANGER_MAC;

use super::{MODES, Testpmd, assert_has};

/// From Microsoft's "Verifying the RSS Hash Calculation", as are the flows and their hashes.
const KEY: &str =
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";
const V4: [&str; 2] = ["66.9.149.187:2794", "161.142.100.80:1766"];
const V6: [&str; 2] = ["[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766"];

fn frame(carried: Carried, [source, destination]: [&str; 2]) -> Vec<u8> {
    Flow::new(carried, source, destination).frame(STRANGER_MAC)
}

#[test]
fn hashes_are_microsofts_inside_tunnels_too() {
    MODES.into_iter().for_each(check_hashes);
}

fn check_hashes(mode: &str) {
    let cases = [
        (frame(Carried::Tcp, V4), 0x51cc_c178),
        (frame(Carried::Other, V4), 0x323e_8fc2),
        (frame(Carried::Udp, V6), 0x4020_7d3d),
        (frame(Carried::Other, V6), 0x2cc1_8cd5),
        (in_vxlan(&frame(Carried::Tcp, V4), 5), 0x51cc_c178_u32),
    ];
    let testpmd = Testpmd {
        ports: &[("", mode)],
        options: "--rxq=4 --txq=4",
        before: &format!(
            "flow create 0 priority 1 ingress pattern eth / end actions rss types ip udp tcp end key {KEY} queues 0 1 2 3 end / end
flow create 0 ingress pattern eth / ipv4 / udp / vxlan / end actions rss level 2 types ip tcp end key {KEY} queues 0 1 2 3 end / end
set verbose 1"
        ),
        input: &cases.clone().map(|case| case.0),
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(cases.len());
    for (frame, hash) in cases {
        let (length, queue) = (frame.len(), hash % 4);
        let line =
            format!("length={length} - nb_segs=1 - RSS hash={hash:#x} - RSS queue={queue:#x}");
        assert_has(&outcome.stdout, &[&line]);
    }
    assert_has(&outcome.stdout, &["INNER_L3_IPV4_EXT_UNKNOWN INNER_L4_TCP"]);
}

#[test]
fn rules_mark_count_and_drop_and_leave_the_rest_to_the_kernel() {
    MODES.into_iter().for_each(check_rules);
}

fn check_rules(mode: &str) {
    let udp = |port| Flow::udp_to(port).frame(STRANGER_MAC);
    let rules = [
        ("eth / vlan vid is 7", tagged(&udp(1), 7)),
        ("eth / ipv4 / udp dst is 2", udp(2)),
        (
            "eth / ipv4 src is 66.9.149.187 / tcp",
            frame(Carried::Tcp, V4),
        ),
        (
            "eth / ipv6 dst is 3ffe:2501:200:3::1",
            frame(Carried::Udp, V6),
        ),
        ("eth / ipv4 / udp / vxlan vni is 5", in_vxlan(&udp(1), 5)),
        ("eth / ipv4 / gre / ipv4 / udp dst is 6", in_gre(&udp(6), 1)),
    ];
    let mut broadcast = udp(1);
    broadcast[..6].fill(0xff);
    let misses = [tagged(&udp(1), 8), in_vxlan(&udp(1), 6), in_gre(&udp(7), 1)];
    let mut input = [&misses[..], &[broadcast, udp(3), udp(3)]].concat();
    let mut before = "set verbose 1
flow create 0 ingress pattern eth / ipv4 / udp dst is 3 / end actions count / drop / end"
        .to_owned();
    for (mark, (pattern, frame)) in rules.iter().enumerate() {
        before += &format!(
            "\nflow create 0 ingress pattern {pattern} / end actions mark id {mark} / queue index 1 / end"
        );
        input.push(frame.clone());
    }
    let testpmd = Testpmd {
        ports: &[("", mode)],
        options: "--rxq=2 --txq=2 --flow-isolate-all",
        before: &before,
        after: "flow query 0 0 count",
        // On DevX, stock reads its counters once a second.
        awaited: "hits: 2\n",
        input: &input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(rules.len());
    assert_eq!(outcome.received().len(), rules.len());
    for (mark, received) in outcome.received().iter().enumerate() {
        assert_has(
            received,
            &[&format!("FDIR matched ID={mark:#x}"), "Receive queue=0x1"],
        );
    }
    assert_has(&outcome.stdout, &["hits: 2\n"]);
    assert_has(
        &outcome.report,
        &["drop_rule 2\n", "no_rule 3\n", "to_kernel 1\n"],
    );
}

/// Swapping addresses turns a frame from the port's own address into one for it. That comes back,
/// and only then, swapped again, leaves on the cable.
#[test]
fn loopback_returns_the_ports_own_frames() {
    MODES.into_iter().for_each(check_loopback);
}

fn check_loopback(mode: &str) {
    let mut frame = Flow::udp_to(9).frame(STRANGER_MAC);
    frame[6..12].copy_from_slice(&[2, 0, 0x7f, 0, 0, 0]);
    let input = &[frame];
    let testpmd = Testpmd {
        ports: &[("", mode)],
        set_up: "port config 0 loopback 1\nset fwd macswap",
        input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(1);
    assert_eq!(outcome.sent[0], input);
    assert_has(&outcome.report, &["delivered 2\n"]);
}

/// A shared action is one RQT and its TIRs, which stock edits in place.
#[test]
fn a_shared_rss_action_is_moved_to_other_queues() {
    let rss =
        |queues| format!("action rss types ip udp tcp end key {KEY} queues {queues} end / end");
    let testpmd = Testpmd {
        options: "--rxq=4 --txq=4 --flow-isolate-all",
        before: &format!(
            "flow indirect_action 0 create action_id 1 ingress {}
flow create 0 ingress pattern eth / end actions indirect 1 / end
flow indirect_action 0 update 1 {}
set verbose 1",
            rss("0 1"),
            rss("2 3"),
        ),
        input: &[frame(Carried::Tcp, V4), frame(Carried::Udp, V6)],
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(2);
    let queues = ["0x51ccc178 - RSS queue=0x2", "0x40207d3d - RSS queue=0x3"];
    assert_has(&outcome.stdout, &queues);
    assert_has(&outcome.report, &["modify_rqt"]);
}
