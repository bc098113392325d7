//! Filters, RSS, flow rules and the link.

use std::collections::BTreeSet;

use pollux_tests::c_program::dpdk_release;
use pollux_tests::flows::{self, Flow};
use pollux_tests::frames::STRANGER_MAC;

use super::script::{CHECKSUMS, HASH_ALL, HASH_IP, Script, hex};
use super::{
    MODELS, WITHOUT_DEVX, assert_agree, compare, compare_with_scalar, follow, follow_both,
    vlans_need_a_restart,
};

const OWN: [u8; 6] = [2, 0, 0, 0, 0, 0x11];
const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 7];

fn assorted() -> Vec<Vec<u8>> {
    Flow::assorted(48)
        .map(|flow| flow.frame(STRANGER_MAC))
        .collect()
}

#[test]
fn filters_pass_the_same_frames() {
    let addresses = [OWN, STRANGER_MAC, GROUP, [1, 0, 0x5e, 0, 0, 8], [0xff; 6]];
    let variants = |to| {
        let frame = Flow::udp_to(9).frame(to);
        [flows::tagged(&frame, 5), flows::tagged(&frame, 6), frame]
    };
    let frames = addresses.map(variants).concat();
    // Stock 24.11.8 makes no rule for a physical function's addresses.
    let broken = dpdk_release() == (24, 11);
    let restart = if vlans_need_a_restart() {
        "; stop; start"
    } else {
        ""
    };
    let mut script = Script::default();
    script.then(format!("configure rx={CHECKSUMS}|VLAN_FILTER; start"));
    for change in [
        format!("address own={}", hex(&OWN)),
        format!("address add={}", hex(&STRANGER_MAC)),
        format!("address multicast={}", hex(&GROUP)),
        format!("address remove={}", hex(&STRANGER_MAC)),
        "all_multicast".into(),
        "all_multicast on=0; promiscuous".into(),
        format!("promiscuous on=0; vlan id=5{restart}"),
        "stop; start".into(),
        format!("vlan id=5 on=0{restart}"),
    ]
    .into_iter()
    .filter(|change| !broken || !change.contains("vlan"))
    {
        script
            .then(format!("# {}; {change}", change.replace(';', ",")))
            .receive(&frames);
    }
    for model in MODELS
        .into_iter()
        .filter(|&model| !broken || model == "vf=1")
    {
        let ours = compare_with_scalar(&script, model, "");
        // Only the VLAN filter leaves any of these frames with the kernel.
        ours.shows(if broken {
            &["received"]
        } else {
            &["received", "kernel"]
        });
    }
}

/// A port that is not promiscuous, and may filter VLANs.
fn filtering_vlans(changes: &str, frames: &[Vec<u8>]) -> Script {
    let mut script = Script::default();
    script.then(format!(
        "configure rx={CHECKSUMS}|VLAN_FILTER; start; {changes}"
    ));
    script.receive(frames);
    script
}

#[test]
fn all_multicast_takes_groups_in_no_vlan_too() {
    let lacp = [1, 0x80, 0xc2, 0, 0, 2];
    let untagged = [lacp, GROUP, [0xff; 6]].map(flows::not_ip);
    let script = filtering_vlans("all_multicast; vlan id=100", &untagged);
    for model in MODELS {
        let ours = compare_with_scalar(&script, model, "");
        assert_eq!(ours.count("received"), untagged.len(), "{model}");
    }
}

#[test]
fn only_ours_takes_vlan_0_through_verbs() {
    let untagged = Flow::udp_to(9).frame([0xff; 6]);
    let frames = [flows::tagged(&untagged, 100), untagged];
    let script = filtering_vlans("vlan id=0; vlan id=100", &frames);
    let [stock, ours] = follow_both(&script, WITHOUT_DEVX, "rx_vec_en=0");
    stock.shows(&["vlan returned"]);
    assert_eq!((ours.count("received"), ours.count("returned")), (2, 0));
}

#[test]
fn rss_changes_while_running_agree() {
    let mut script = Script::default();
    script.restart(format!("rxq=4 hash={HASH_IP} rx={CHECKSUMS}|RSS_HASH"));
    script.then("hashing; table").receive(&assorted());
    script
        .then("table queues=03010100; table")
        .receive(&assorted());
    // Stock puts a new key and types to use only at the next start.
    let key = hex(&[0x6d, 0x5a].repeat(20));
    script.then(format!(
        "hashing key={key} hash={HASH_ALL}; hashing; stop; start"
    ));
    script.receive(&assorted());
    for model in MODELS {
        compare_with_scalar(&script, model, "").shows(&["queue=3", "table 3110"]);
    }
}

pub fn rules() -> (Script, Vec<Vec<u8>>) {
    let inner = assorted();
    let mut frames = inner.clone();
    frames.extend([53, 54].map(|port| Flow::udp_to(port).frame(STRANGER_MAC)));
    frames.extend(inner[..12].iter().map(|frame| flows::in_vxlan(frame, 5)));
    frames.extend([flows::in_vxlan(&inner[0], 6), flows::in_gre(&inner[0], 1)]);
    frames.extend([flows::tagged(&inner[0], 5), flows::not_ip(STRANGER_MAC)]);
    let (zeros, ones) = (|n| "00".repeat(n), |n| "ff".repeat(n));
    let mut script = Script::default();
    script.restart(format!("rxq=4 rx={CHECKSUMS}|RSS_HASH hash={HASH_IP}"));
    for rule in [
        "pattern=eth/ipv4/udp:00000035:0000ffff queue=2 mark=77".into(),
        "pattern=eth/ipv4/udp:00000036:0000ffff drop=1".into(),
        "pattern=eth/ipv6/tcp queue=1 flag=1".into(),
        format!(
            "pattern=eth/ipv4:{0}0a010004:{0}fffffffc queue=3",
            zeros(12)
        ),
        format!(
            "pattern=eth/ipv6:{0}fd{1}:{0}ff{1}/udp rss=13 hash={HASH_ALL}",
            zeros(8),
            zeros(15)
        ),
        "pattern=eth/vlan:0005:0fff queue=3".into(),
        format!("pattern=eth:{0}88b5:{0}{1} queue=2", zeros(12), ones(2)),
        "pattern=eth/ipv4/udp/vxlan:0000000000000500 queue=3 mark=5".into(),
        format!("pattern=eth/ipv4/udp/vxlan:0000000000000500 rss=0123 level=2 hash={HASH_ALL}"),
        "pattern=eth/ipv4/gre queue=2".into(),
    ] {
        script
            .then(format!("# {rule}; rule {rule}"))
            .receive(&frames)
            .then("destroy");
    }
    (script, frames)
}

#[test]
fn flow_rules_steer_alike() {
    let (mut script, frames) = rules();
    script
        .then("# counted; rule pattern=eth/ipv4/tcp queue=1 count=1")
        .receive(&frames);
    script.then("query reset=1; query; flush").receive(&frames);
    // Stock crashes as it closes a port that has had a counter.
    script.then("leave");
    let mut counts = BTreeSet::new();
    for model in MODELS {
        let mut stock = follow(&script, model, "rx_vec_en=0", false);
        let mut ours = follow(&script, model, "", true);
        ours.shows(&["mark=77", "mark=5", "counted 0/0"]);
        let is_a_count = |line: &&String| line.starts_with("counted");
        counts.insert(Vec::from_iter(
            ours.lines.iter().filter(is_a_count).cloned(),
        ));
        if !model.contains(WITHOUT_DEVX) {
            // There stock reads its counters once a second. Ours must be what they are on verbs.
            for transcript in [&mut stock, &mut ours] {
                transcript.lines.retain(|line| !is_a_count(&line));
            }
        }
        assert_agree(&stock, &ours, model);
    }
    assert_eq!(counts.len(), 1, "{counts:?}");
}

#[test]
fn a_refusal_blames_the_same_part_of_the_rule() {
    let mut script = Script::default();
    script.restart("rxq=2");
    let protocol = |number| format!("{0}{number}:{0}ff", "00".repeat(9));
    let rules = [
        "pattern=udp:0457:ffff queue=0".into(),
        "pattern=void/eth/void/tcp queue=0".into(),
        "pattern=eth/ipv4/udp/tcp queue=0".into(),
        format!("pattern=eth/ipv4:{}/udp queue=0", protocol("06")),
        "pattern=eth/ipv4/vxlan:0000000000000500 queue=0".into(),
        "pattern=eth/ipv4/vlan queue=0".into(),
        "pattern=eth/ipv4/udp:000000000001:000000000001 queue=0".into(),
        "pattern=udp queue=7".into(),
        "pattern=eth queue=7".into(),
        "pattern=eth rss=07".into(),
        "pattern=eth rss=01 level=3".into(),
        "pattern=eth queue=0 mark=4000000000".into(),
        "pattern=eth queue=0 mark=1 flag=1".into(),
        "pattern=eth queue=0 rss=01".into(),
        "pattern=eth mark=1".into(),
        "pattern=eth queue=0 priority=99".into(),
        "pattern=eth queue=0 ingress=0".into(),
        "pattern=eth queue=0 egress=1".into(),
    ];
    for rule in &rules {
        script.then(format!("# {rule}; rule {rule}"));
    }
    // Stock's two modes blame different parts of some rules.
    let ours = compare(&script, WITHOUT_DEVX, "");
    assert_eq!(ours.count("refused"), rules.len());
    ours.shows(&["item 0", "item 3"]);
}

#[test]
fn xstats_have_stocks_names_and_values() {
    let mut script = Script::default();
    script.restart(format!("rxq=2 txq=2 hash={HASH_IP}"));
    script.receive(&assorted()).send(&assorted(), "");
    for model in ["", "vf=1"] {
        let [stock, ours] = follow_both(script.then("xstats"), model, "rx_vec_en=0");
        stock.shows(&["xstat rx_unicast_packets", "xstat rx_q1_packets"]);
        // These are of stock's own way to keep a clock queue, and to count a hairpin's drops.
        let absent = ["missed", "rearm", "clock", "jitter", "wander", "sync"]
            .map(|it| format!("xstat tx_pp_{it}"));
        let absent = [&absent[..], &["xstat hairpin_".into()]].concat();
        let missing: Vec<_> = (stock.lines.iter())
            .filter(|line| line.starts_with("xstat") && !ours.lines.contains(line))
            .filter(|line| !absent.iter().any(|prefix| line.starts_with(prefix)))
            .collect();
        assert!(missing.is_empty(), "on {model:?}: {missing:#?}");
    }
}

#[test]
fn an_isolated_port_leaves_the_same_frames_with_the_kernel() {
    let frames = [53, 54].map(|port| Flow::udp_to(port).frame([0xff; 6]));
    let mut script = Script::default();
    script
        .then(format!("isolate; configure rx={CHECKSUMS}; start"))
        .receive(&frames);
    script
        .then("rule pattern=eth/ipv4/udp:00000035:0000ffff queue=0")
        .receive(&frames);
    for model in MODELS {
        let ours = compare_with_scalar(&script, model, "");
        assert_eq!((ours.count("received"), ours.count("kernel")), (1, 3));
    }
}

#[test]
fn a_transmit_queue_stops_and_starts_alike() {
    let frames = assorted();
    let mut script = Script::default();
    script.restart(format!("rx={CHECKSUMS}"));
    for _ in 0..2 {
        script.receive(&frames).send(&frames, "");
        script.then("queue tx=0 on=0; queue_info");
        script.then("queue tx=0; queue_info");
    }
    script.receive(&frames).send(&frames, "");
    for model in MODELS {
        let ours = compare_with_scalar(&script, model, "");
        ours.shows(&["state 0", "state 1"]);
        let counts = ["received", "sent", "returned"].map(|text| ours.count(text));
        assert_eq!(counts, [3 * frames.len(), 3 * frames.len(), 0], "{model}");
    }
}

#[test]
fn only_ours_can_stop_a_receive_queue_through_verbs() {
    let mut script = Script::default();
    script
        .restart("")
        .then("queue rx=0 on=0; queue_info; queue rx=0");
    let [stock, ours] = follow_both(script.receive(&assorted()), WITHOUT_DEVX, "rx_vec_en=0");
    stock.shows(&["queue returned 22"]);
    ours.shows(&["rx queue: 512 descriptors, state 0", "received"]);
    assert_eq!(ours.count("returned"), 0);
}

#[test]
fn the_cards_loopback_returns_the_same_frames() {
    let interface = [2, 0, 0x7f, 0, 0, 0];
    let frames = [53, 54].map(|port| Flow::udp_to(port).frame(interface));
    let mut script = Script::default();
    for loopback in [1, 0] {
        script.restart(format!("rx={CHECKSUMS} loopback={loopback}"));
        script.send(&frames, "").then("receive; stats");
    }
    for model in MODELS {
        let ours = compare_with_scalar(&script, model, "");
        assert_eq!(ours.count("received"), frames.len(), "{model}");
    }
}

#[test]
fn the_link_and_its_settings_agree() {
    let mut script = Script::default();
    script
        .restart("")
        .then("link; link cable=0; link cable=1; link up=0; link up=1");
    script.then("pause; pause mode=1; pause mode=0; module; mtu bytes=1400; mtu bytes=20");
    for model in ["", "model=cx4", "model=cx4lx", "model=cx6dx"] {
        compare(&script, model, "").shows(&["link 0", "link 1", "pause mode 1", "mtu 1400"]);
    }
}

#[test]
fn the_port_describes_itself_alike() {
    for model in MODELS {
        let [stock, ours] = follow_both(Script::default().restart("").then("info"), model, "");
        let only = |a: &[String], b: &[String]| -> Vec<_> {
            a.iter().filter(|line| !b.contains(line)).cloned().collect()
        };
        assert_eq!(only(&stock.lines, &ours.lines), [""; 0], "{model}");
        // We find the inner headers by their lengths, so the card need not know the tunnel.
        let by_lengths = model
            .contains("cx4lx")
            .then_some("tx offload GENEVE_TNL_TSO");
        assert_eq!(
            only(&ours.lines, &stock.lines),
            Vec::from_iter(by_lengths),
            "{model}"
        );
    }
}
