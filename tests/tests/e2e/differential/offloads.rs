//! LRO, buffer split, scheduled sends, hairpins and a ring that runs low.

use pollux_tests::flows::{self, Flow};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::segments::Stream;

use super::script::{CHECKSUMS, Script, hex, long_frames};
use super::{OLDEST_ON_VERBS, Transcript, assert_agree, compare, compare_with_scalar, follow_both};

/// Requires that all our forms with this word are among stock's.
#[track_caller]
fn assert_same_forms([stock, ours]: &[Transcript; 2], word: &str) {
    let forms = Vec::from_iter(ours.recording.iter().filter(|it| it.contains(word)));
    assert!(
        !forms.is_empty() && forms.iter().all(|it| stock.recording.contains(it)),
        "{forms:#?} in {:#?}",
        stock.recording
    );
}

#[test]
fn lro_gives_the_same_mbufs() {
    let mut frames = Vec::new();
    for (port, (count, len)) in (0..).zip([
        (2, 65),
        (30, 1400),
        (3, 1001),
        (12, 700),
        (1, 500),
        (40, 333),
    ]) {
        let segments = Stream::new(port & 2 != 0, port).train(count, len).0;
        frames.extend(segments.iter().map(|it| {
            if port % 3 == 0 {
                flows::tagged(it, 5)
            } else {
                it.clone()
            }
        }));
        frames.push(Flow::udp_to(port).frame(STRANGER_MAC));
    }
    let mut script = Script::default();
    for settings in [
        "lro=65280 rxd=2048 rx=SCATTER|",
        "lro=5000 rxd=256 rx=SCATTER|VLAN_STRIP|",
        "lro=2000 rx=",
    ] {
        script
            .restart(format!("{settings}TCP_LRO|{CHECKSUMS}"))
            .receive(&frames);
    }
    for model in ["", "model=cx7", "vf=1"] {
        compare(&script, model, "").shows(&["segment_size=1402", "vlan=0x5"]);
    }
}

#[test]
fn a_split_gives_the_same_mbufs() {
    let mut script = Script::default();
    for split in [
        "64+0",
        "14+2,100+7,0+0",
        "0+10,300+0",
        "1+0,2+0,3+0,4+0,5+0,6+0,7+0,8+0",
    ] {
        script.restart(format!(
            "mtu=9000 rxd=2048 split={split} rx={CHECKSUMS}|SCATTER|BUFFER_SPLIT"
        ));
        script.receive(&long_frames(9014));
    }
    for model in ["", OLDEST_ON_VERBS] {
        compare(&script, model, "").shows(&[
            "length=9014",
            "segment=130+14,1,1:",
            "segment=7+100,1,0:",
        ]);
    }
}

#[test]
fn scheduled_frames_leave_in_the_same_steps() {
    let frame = hex(&Flow::udp_to(1).frame(STRANGER_MAC));
    let mut script = Script::default();
    script.then("use_times").restart(format!(
        "rx={CHECKSUMS}|TIMESTAMP tx=SEND_ON_TIMESTAMP|MULTI_SEGS"
    ));
    script.then(format!("take_time frame={frame}"));
    for words in [
        "after=-1000",
        "after=2000",
        "",
        "after=2010 split=20",
        "after=2010",
        "",
        "",
        "after=2500",
    ] {
        script.then(format!("packet frame={frame} {words}"));
    }
    script.then("send_in_time");
    for (card, devargs) in [
        ("cx7", ""),
        ("cx7,real_time=1", ""),
        ("cx6dx,real_time=1", "tx_pp=1000"),
        ("cx6dx,real_time=1", "tx_pp=500,tx_skew=-10000000"),
    ] {
        let both = follow_both(
            &script,
            &format!("model={card},clock_step=1000000,clock=15000000000"),
            devargs,
        );
        assert_agree(&both[0], &both[1], card);
        let late = if devargs.contains("skew") { 10 } else { 0 };
        let counts =
            [2000, 2010, 2500].map(|step| both[1].count(&format!("left in step {}", step + late)));
        assert_eq!(counts, [2, 4, 1], "{:#?}", both[1].lines);
        assert_same_forms(&both, "wait");
        if !devargs.is_empty() {
            ["master", "clock", "enable"]
                .iter()
                .for_each(|word| assert_same_forms(&both, word));
        }
    }
    let both = follow_both(
        script.then("xstats"),
        "model=cx6dx,real_time=1,clock_step=1000000,clock=15000000000",
        "tx_pp=1000",
    );
    both.iter()
        .for_each(|it| it.shows(&["xstat tx_pp_timestamp_past_errors 1"]));
}

#[test]
fn a_hairpin_turns_the_same_frames_round() {
    let mut script = Script::default();
    for _ in 0..2 {
        script
            .restart(format!("hairpin=1 rx={CHECKSUMS}"))
            .then("rule pattern=eth/ipv4/udp:00000035:0000ffff queue=1");
        script
            .receive(&[53, 54, 53].map(|port| Flow::udp_to(port).frame(STRANGER_MAC)))
            .then("send");
    }
    let both = follow_both(&script, "", "rx_vec_en=0");
    assert_agree(&both[0], &both[1], "hairpin");
    assert_eq!([both[1].count("sent "), both[1].count("received ")], [4, 2]);
    assert_same_forms(&both, "hairpin");
}

#[test]
fn a_ring_that_runs_low_is_reported_alike() {
    let (mut script, frame) = (Script::default(), hex(&Flow::udp_to(1).frame(STRANGER_MAC)));
    script
        .restart(format!("rxd=64 rx={CHECKSUMS}"))
        .then("monitor; threshold percent=50");
    for (count, events) in [(32, 0), (1, 1), (5, 0)] {
        (0..count).for_each(|_| _ = script.then(format!("inject frame={frame}")));
        script.then(format!("threshold await={events}; monitor"));
    }
    script.then("receive; monitor");
    let ours = compare_with_scalar(&script, "", "rxq_cqe_comp_en=0,delay_drop=1");
    assert_eq!(
        ["queue 0 is under 50", "would sleep: 1", "would sleep: 0"].map(|it| ours.count(it)),
        [1, 2, 3]
    );
    assert!(ours.recording.iter().any(|it| it.contains("delay_drop")));
}
