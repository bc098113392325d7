//! The mini CQEs that carry a flow tag, or a frame's header types.

use pollux_tests::flows::{Carried, Flow};
use pollux_tests::frames::STRANGER_MAC;

use super::{Testpmd, assert_has};

const STRIDING: &str = "mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=8,mprq_log_stride_num=6";

/// Forwards frames of which no two in a row are alike, and gives what was printed of each.
fn received(devargs: &str, rules: &str, input: &[Vec<u8>]) -> Vec<String> {
    let testpmd = Testpmd {
        ports: &[("model=cx6dx", devargs)],
        before: &format!("{rules}set verbose 1"),
        input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(input.len());
    assert_eq!(outcome.sent[0], input);
    assert!(
        !outcome.report.contains("count compressed 0\n"),
        "{devargs}"
    );
    assert_has(&outcome.report, &["count compressed "]);
    let received: Vec<_> = outcome.received().into_iter().map(String::from).collect();
    assert_eq!(received.len(), input.len());
    received
}

#[test]
fn each_frame_of_a_run_keeps_its_mark() {
    let marks = [0x12_3456, 7, 0x100];
    let rule = |(port, mark)| {
        format!(
            "flow create 0 ingress pattern eth / ipv4 / udp dst is {port} / end \
             actions mark id {mark} / queue index 0 / end\n"
        )
    };
    let rules: String = (1..).zip(marks).map(rule).collect();
    let input = Vec::from_iter((0..90).map(|n| Flow::udp_to(1 + n % 3).frame(STRANGER_MAC)));
    for routine in ["rx_vec_en=1", &format!("rx_vec_en=0,{STRIDING}")] {
        let received = received(&format!("rxq_cqe_comp_en=2,{routine}"), &rules, &input);
        for (line, mark) in received.iter().zip(marks.iter().cycle()) {
            assert_has(line, &[&format!("FDIR matched ID={mark:#x} ")]);
        }
    }
}

/// Only on the scalar routine. Stock's SSE routine takes the types from the byte before, unlike
/// its others and its own description of the format.
#[test]
fn each_frame_of_a_run_keeps_its_packet_type() {
    let kinds = [
        (
            Carried::Tcp,
            ["10.0.0.1:7", "10.0.0.2:9"],
            "L3_IPV4_EXT_UNKNOWN L4_TCP",
        ),
        (
            Carried::Udp,
            ["[fd00::1]:7", "[fd00::2]:9"],
            "L3_IPV6_EXT_UNKNOWN L4_UDP",
        ),
        (
            Carried::Udp,
            ["10.0.0.1:7", "10.0.0.2:9"],
            "L3_IPV4_EXT_UNKNOWN L4_UDP",
        ),
    ];
    let frames =
        kinds.map(|(carried, [from, to], _)| Flow::new(carried, from, to).frame(STRANGER_MAC));
    let input = Vec::from_iter(frames.into_iter().cycle().take(90));
    let received = received("rxq_cqe_comp_en=4,rx_vec_en=0", "", &input);
    for (line, (.., types)) in received.iter().zip(kinds.iter().cycle()) {
        assert_has(line, &[&format!("hw ptype: L2_ETHER {types}")]);
    }
}
