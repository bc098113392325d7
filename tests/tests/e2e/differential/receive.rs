//! Reception, with each offload.

use pollux_tests::c_program::routines;
use pollux_tests::setup::levels;

use super::script::{CHECKSUMS, HASH_ALL, Script, every_kind, hex, long_frames};
use super::{MODELS, assert_agree, compare, compare_with_scalar, follow, follow_both};

pub fn offloads() -> Script {
    let (mut script, frames) = (Script::default(), every_kind());
    let usual = format!("rx={CHECKSUMS}|RSS_HASH");
    script
        .restart(format!("rxq=4 hash={HASH_ALL} {usual}"))
        .receive(&frames);
    script.restart(format!(
        "rxq=3 hash={HASH_ALL} rxd=100 cache=0 private=40 {usual}|VLAN_STRIP"
    ));
    script
        .receive(&frames)
        .then("vlan strip=0")
        .receive(&frames[..200]);
    script.then("vlan queue=1 strip=1").receive(&frames[..200]);
    script.then("vlan strip=1").receive(&frames[..200]);
    script.then("vlan queue=2 strip=0").receive(&frames[..200]);
    // The card looks inside a tunnel only for a rule that names it.
    script.then(format!("# tunnels; rule pattern=eth/ipv4/udp/vxlan:0000000000000500 rss=012 level=2 hash={HASH_ALL}"));
    script
        .then("rule pattern=eth/ipv4/gre queue=1")
        .receive(&frames[..200]);
    script
}

#[test]
fn every_model_delivers_the_same_mbufs() {
    let script = offloads();
    for model in MODELS {
        let ours = compare(&script, model, "");
        ours.shows(&["queue=3", "vlan=0x6123", "type=0x1403291", "type=0x391"]);
    }
}

#[test]
fn every_receive_routine_delivers_the_same_mbufs() {
    let script = offloads();
    for devargs in ["rx_vec_en=0", "rxq_cqe_comp_en=0", "rxq_pkt_pad_en=1"] {
        let stock = follow(&script, "", devargs, false);
        let vector = if cfg!(target_arch = "aarch64") {
            "Vector Neon"
        } else {
            "Vector SSE"
        };
        assert_eq!(
            stock.log.contains(vector),
            devargs != "rx_vec_en=0",
            "{}",
            stock.log
        );
        for &level in &levels()[1..] {
            let devargs = format!("{devargs},simd={level}");
            let ours = follow(&script, "", &devargs, true);
            assert_agree(&stock, &ours, &devargs);
            let routines = match devargs.contains("rx_vec_en=0") {
                true => "receives with scalar,".into(),
                false => routines(level),
            };
            assert!(ours.log.contains(&routines), "{}", ours.log);
        }
    }
}

#[test]
fn no_offloads_and_a_kept_fcs_deliver_the_same_mbufs() {
    let (mut script, frames) = (Script::default(), every_kind());
    script
        .restart("")
        .receive(&frames)
        .restart("rx=KEEP_CRC")
        .receive(&frames);
    for model in MODELS {
        compare_with_scalar(&script, model, "").shows(&["received"]);
    }
}

#[test]
fn jumbo_frames_are_scattered_alike() {
    let mut script = Script::default();
    for buffer in [2176, 640] {
        script.restart(format!(
            "mtu=9000 rxd=2048 buffer={buffer} rx={CHECKSUMS}|SCATTER"
        ));
        script.receive(&long_frames(9014)).then("queue_info");
    }
    for model in MODELS {
        compare(&script, model, "").shows(&["length=9014"]);
    }
}

#[test]
fn buffers_too_small_for_the_mtu_are_refused_at_set_up() {
    let [stock, ours] = follow_both(Script::default().then("configure mtu=9000"), "", "");
    stock.shows(&["configure returned"]);
    ours.shows(&["configure returned -22"]);
    assert!(
        ours.log
            .contains("MTU 9000 + 18 of framing + 128 of headroom"),
        "{}",
        ours.log
    );
}

#[test]
fn striding_queues_deliver_the_same_mbufs() {
    // Stock would attach longer frames as external buffers, where ours always copies.
    let devargs = "mprq_en=1,rxqs_min_mprq=1,mprq_max_memcpy_len=2000";
    // A compressed run has no hashes here, and stock repeats the first frame's.
    let hashed = format!("rxq=2 hash={HASH_ALL} rx=RSS_HASH|");
    for (settings, compression) in [(hashed.as_str(), 0), ("rx=", 1)] {
        let mut script = Script::default();
        script
            .restart(format!("rxd=1024 {settings}{CHECKSUMS}|VLAN_STRIP"))
            .receive(&every_kind());
        for model in ["", "model=cx6dx", "vf=1"] {
            let devargs = format!("{devargs},rxq_cqe_comp_en={compression}");
            compare_with_scalar(&script, model, &devargs).shows(&["vlan=0x6123"]);
        }
    }
}

#[test]
fn timestamps_and_interrupts_agree() {
    let (mut script, frames) = (Script::default(), every_kind());
    script.restart(format!(
        "rxq=2 hash={HASH_ALL} rx={CHECKSUMS}|RSS_HASH|TIMESTAMP"
    ));
    script
        .receive(&frames[..100])
        .restart(format!("interrupts=1 rx={CHECKSUMS}"));
    for frame in &frames[..3] {
        script.then(format!("await_interrupt frame={}; receive", hex(frame)));
    }
    for model in MODELS {
        let ours = compare_with_scalar(&script, model, "");
        assert_eq!(ours.count("timely=1"), 100);
        assert_eq!(ours.count("interrupts after it: 1"), 3);
    }
}

#[test]
fn a_full_ring_misses_the_same_frames() {
    let mut script = Script::default();
    script.restart(format!("rxd=64 rx={CHECKSUMS}"));
    for frame in &every_kind()[..100] {
        script.then(format!("inject frame={}", hex(frame)));
    }
    script.then("descriptors; receive; stats; descriptors");
    compare_with_scalar(&script, "", "").shows(&["missed 36"]);
}
