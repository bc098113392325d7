//! Each generation of card, with the ways of sending and receiving that it has.

use pollux_tests::capture::assert_same;
use pollux_tests::frames;

use super::{Testpmd, VERBS, assert_has};

/// Returns the report.
fn forward_unchanged(ports: &[(&str, &str)], options: &str) -> String {
    let input = &frames::mixed(3000, 2);
    let testpmd = Testpmd {
        ports,
        options,
        input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(input.len());
    outcome
        .sent
        .iter()
        .for_each(|sent| assert_same(sent, input));
    outcome.report
}

/// Forwards on each model with these devargs, and returns the report.
fn forward_on_every_model(mode: &str) -> String {
    let ports = [
        ("model=cx4", ""),
        ("model=cx4lx", ""),
        ("model=cx4lx,vf=1", ""),
        ("model=cx4lx,min_inline=0", "txq_mpw_en=1,txq_inline_min=0"),
        ("model=cx5,vf=1", ""),
        ("model=cx6dx", ""),
        ("model=cx6dx", "txqs_min_inline=0,rxq_cqe_comp_en=0"),
        ("ports=3,switchdev=1", "rxq_pkt_pad_en=1"),
    ];
    let forms = [
        "wqe send header=18",
        "wqe mpw header=none",
        "wqe empw header=none pointers=many inline=0",
        "wqe empw header=none pointers=0 inline=many",
    ];
    let devargs = ports.map(|(_, devargs)| format!("{mode},{devargs}"));
    let ports: Vec<_> = (ports.iter().zip(&devargs))
        .map(|(port, devargs)| (port.0, devargs.trim_matches(',')))
        .collect();
    let report = forward_unchanged(&ports, "");
    assert_has(&report, &forms);
    report
}

#[test]
fn every_model_forwards() {
    let forms = [
        "create_rq plain vsd pad",
        "create_cq entry=64 compression=hash",
        "create_sq",
    ];
    assert_has(&forward_on_every_model(""), &forms);
}

#[test]
fn every_model_forwards_on_verbs() {
    assert_has(
        &forward_on_every_model(VERBS),
        &["create_wq plain flags=0x8"],
    );
}

#[test]
fn striding_queues_forward() {
    let striding = |rest| format!("mprq_en=1,rxqs_min_mprq=1,{rest}");
    let devargs = [
        "mprq_log_stride_num=6,mprq_log_stride_size=8,rx_vec_en=0,dv_flow_en=0",
        "mprq_log_stride_num=3,mprq_log_stride_size=11,dv_flow_en=0",
        "mprq_log_stride_num=9,mprq_log_stride_size=8,rx_vec_en=0",
        "mprq_log_stride_num=6,mprq_log_stride_size=8,rx_vec_en=0",
        "mprq_log_stride_num=6,mprq_log_stride_size=8",
        "mprq_log_stride_num=3,mprq_log_stride_size=11",
        "mprq_log_stride_num=4,mprq_log_stride_size=11,rxq_cqe_comp_en=0",
    ]
    .map(striding);
    let report = forward_unchanged(&devargs.each_ref().map(|it| ("", it.as_str())), "");
    let compression = "create_devx create_cq entry=64 compression=strideindex";
    assert_has(
        &report,
        &["create_wq striding", "create_rq striding", compression],
    );
}

#[test]
fn jumbo_frames_are_scattered_and_gathered() {
    let jumbo = |n: u16| frames::udp(frames::STRANGER_MAC, n, &vec![n as u8; usize::from(n) * 44]);
    let input = &(1..200).map(jumbo).collect::<Vec<_>>();
    let testpmd = Testpmd {
        ports: &[
            ("mtu=9000", VERBS),
            ("mtu=9000", ""),
            ("mtu=9000,model=cx4", ""),
        ],
        options: "--max-pkt-len=9018 --enable-scatter --tx-offloads=0x8000",
        input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(input.len());
    outcome
        .sent
        .iter()
        .for_each(|sent| assert_same(sent, input));
    assert_has(
        &outcome.report,
        &["create_rq scatter", "create_wq scatter", "pointers=many"],
    );
}
