//! Every format and layout of compressed completions gives what whole completions give.

use pollux_pmd::flow::{Action, Ipv4, Rule, Udp};
use pollux_pmd::{RxInfo, RxOffloads};
use pollux_sim::{Quirk, Runs};
use pollux_tests::capture::assert_same;
use pollux_tests::flows::{Carried, Flow};
use pollux_tests::frames::{STRANGER_MAC, mixed};
use pollux_tests::numbered::frames;
use pollux_tests::setup::{STRIDING, Setup, levels};

fn with_format(format: &str, rest: &str) -> Setup {
    let devargs = format!("backend=devx,rxq_cqe_comp_en={format},{rest}");
    Setup::new("model=cx6dx", &devargs).receiving(RxOffloads::VLAN_STRIP | RxOffloads::FLOW_MARK)
}

/// All but the hash, which most formats lack.
fn facts(info: &RxInfo) -> impl PartialEq + std::fmt::Debug {
    let headers = (info.l3(), info.l4(), info.tunnel_l3(), info.stripped_vlan());
    (headers, info.l3_checksum(), info.l4_checksum(), info.mark())
}

/// Feeds frames whole and then in long runs, and returns how many were compressed, and how many of
/// those lost their hashes.
fn compare(setup: &Setup, input: &[Vec<u8>]) -> (u64, usize) {
    setup.run(|rig| {
        for (port, mark) in [(1, 0), (2, 0xab_cdef), (3, 0x100)] {
            let rule = Rule::new(Action::Queue(0)).matching(Ipv4::new());
            let rule = rule.matching(Udp::new().destination(port)).mark(mark);
            rig.port.add_flow(&rule).unwrap();
        }
        rig.card.cable().set_runs(Runs::None);
        let whole = rig.feed(input);
        rig.card.cable().set_runs(Runs::Long);
        rig.card.cable().set_quirk(Quirk::Garbage, true);
        let (compressed, mut hashless) = (rig.feed(input), 0);
        assert_eq!((whole.len(), compressed.len()), (input.len(), input.len()));
        for ((frame, info), (expected_frame, expected)) in compressed.iter().zip(&whole) {
            assert_eq!((frame, facts(info)), (expected_frame, facts(expected)));
            assert!([None, expected.rss_hash()].contains(&info.rss_hash()));
            hashless += usize::from(info.rss_hash() != expected.rss_hash());
        }
        (rig.card.cable().counters().compressed, hashless)
    })
}

#[test]
fn every_format_layout_and_routine_delivers_the_same() {
    let input = mixed(600, 3);
    for format in ["hash", "checksum", "stride", "mark", "headers"] {
        for layout in ["", "+enhanced"] {
            for rest in ["simd=scalar", "", "rxq_cqe_size=128", STRIDING] {
                let setup = with_format(&format!("{format}{layout}"), rest);
                let (compressed, hashless) = compare(&setup, &input);
                assert!(compressed > 300, "{compressed} with {}", setup.devargs);
                assert_eq!(hashless > 0, format != "hash", "{}", setup.devargs);
            }
        }
    }
}

#[test]
fn a_format_compresses_frames_that_differ_in_what_it_carries() {
    let marked = (0..200).map(|n| Flow::udp_to(1 + n % 3).frame(STRANGER_MAC));
    let typed = (0..200).map(|n| {
        let carried = [Carried::Tcp, Carried::Udp][n % 2];
        Flow::new(carried, "10.0.0.1:7", "10.0.0.2:9").frame(STRANGER_MAC)
    });
    for (format, input) in [
        ("mark", Vec::from_iter(marked)),
        ("headers", typed.collect()),
    ] {
        assert_eq!(compare(&with_format("hash", ""), &input).0, 0);
        for format in [format, &format!("{format}+enhanced")] {
            let routines = levels().into_iter().map(|level| format!("simd={level}"));
            for rest in routines.chain([STRIDING.into()]) {
                let compressed = compare(&with_format(format, &rest), &input).0;
                assert!(compressed > 150, "{compressed} with {format},{rest}");
            }
        }
    }
}

#[test]
fn the_enhanced_layout_outlasts_its_count_of_laps() {
    with_format("enhanced", "").rings(16).run(|rig| {
        assert!(rig.rx[0].info().path.ends_with("compressed, enhanced"));
        rig.card.cable().set_runs(Runs::Random);
        for start in (0..16 * 600).step_by(12) {
            let input = frames(start..start + 12, 60);
            assert_same(&rig.feed_frames(&input), &input);
        }
        assert!(rig.card.cable().counters().compressed > 1000);
    });
}

#[test]
fn what_the_card_or_verbs_lacks_is_refused_but_for_the_layout() {
    for (spec, backend) in [("model=cx5", "devx"), ("model=cx6dx", "verbs")] {
        let setup =
            |format| Setup::new(spec, &format!("backend={backend},rxq_cqe_comp_en={format}"));
        assert!(setup("2").refusal().contains("use rxq_cqe_comp_en=1"));
        assert!(setup("4").refusal().contains("use rxq_cqe_comp_en=1"));
        setup("0x81").run(|rig| assert!(rig.rx[0].info().path.ends_with("compressed")));
    }
}
