//! `pollux selftest` passes on a sound card, and says what is wrong with any other.

use pollux_tests::built::pollux;
use pollux_tests::process::{Finished, run};
use serde_json::Value;

fn selftest(arguments: &str) -> Finished {
    run(&mut pollux(&format!("selftest --json {arguments}")))
}

fn with_result<'a>(report: &'a Value, result: &str) -> Vec<&'a Value> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks.filter(|check| check["result"] == result).collect()
}

/// The checks that the card does not offer, apart from those that depend on this CPU.
fn absent(report: &Value) -> Vec<&str> {
    let names = with_result(report, "absent").into_iter();
    let names = names.map(|check| check["check"].as_str().unwrap());
    names.filter(|name| !name.starts_with("avx")).collect()
}

#[track_caller]
fn failed(arguments: &str, text: &str) -> Value {
    let finished = selftest(arguments).failed_with(text);
    assert_eq!(finished.json()["passed"], false);
    finished.json()
}

#[test]
fn each_crypto_engine_is_checked_where_there_is_one() {
    let looped = selftest("--sim model=cx6dx,crypto=1").succeeded().json();
    assert_eq!(absent(&looped), ["MACsec"]);
    let cabled = selftest("--sim model=cx7,crypto=1,peer=1 --sim model=cx7,crypto=1,peer=0");
    assert_eq!(absent(&cabled.succeeded().json()), [""; 0]);
}

#[test]
fn every_model_passes_through_loopback_and_through_a_cable() {
    let multi_packet = ["multi-packet send", "inline multi-packet send"];
    let others = [
        "striding receive",
        "compressed striding receive",
        "checksums in a described tunnel",
        "TSO in a described tunnel",
    ];
    let engines = ["ESP with checksums", "ESP", "MACsec", "AES-XTS"];
    // Each model has DevX in one of its two runs.
    for (spec, lacks, devx) in [
        ("model=cx4", [&multi_packet[..], &others].concat(), 0),
        ("model=cx4lx", multi_packet.to_vec(), 1),
        ("model=cx5,vf=1,mtu=9000", Vec::new(), 0),
        ("model=cx6dx", Vec::new(), 1),
    ] {
        let looped = selftest(&format!("--sim {spec},devx={devx}"))
            .succeeded()
            .json();
        assert_eq!(looped["ports"][0]["backend"], ["verbs", "devx"][devx]);
        assert_eq!(absent(&looped), [&lacks[..], &engines].concat(), "{spec}");
        let passed = with_result(&looped, "pass").len();
        assert!(passed >= 27, "{looped}");

        let spec = format!("{spec},devx={}", 1 - devx);
        let cabled = format!("--sim {spec},peer=1 --sim {spec},peer=0");
        let cabled = selftest(&cabled).succeeded().json();
        assert_eq!(with_result(&cabled, "pass").len(), 2 * passed, "{spec}");
        assert_ne!(cabled["checks"][0]["from"], cabled["checks"][0]["to"]);
    }
}

#[test]
fn injected_faults_fail_it_and_the_report_has_the_descriptor_and_versions() {
    // Which faults strike is a matter of chance, so one seed may spare every send.
    let mut reports = (1..20).map(|seed| failed(&format!("--sim faults={seed}"), "FAILED"));
    let report = reports.find(|report| {
        let mut failures = with_result(report, "fail").into_iter();
        failures.any(|check| check["log"].to_string().contains("in descriptor"))
    });
    let report = report.expect("no report showed a descriptor");
    let port = &report["ports"][0];
    assert!(port["firmware"].as_str().unwrap().starts_with("16."));
    assert!(port["libraries"].as_str().unwrap().contains("libmlx5"));
}

#[test]
fn a_card_that_needs_headers_inline_gets_them_whatever_its_model() {
    let report = selftest("--sim min_inline=18 --only frame")
        .succeeded()
        .json();
    assert_eq!(report["checks"][0]["tx_path"], "scalar, inline");
}

#[test]
fn two_ports_need_a_cable_unless_each_loops_back() {
    failed("--sim= --sim=", "Is there a cable?");
    let report = selftest("--sim= --sim= --loopback --only rss")
        .succeeded()
        .json();
    assert_eq!(with_result(&report, "pass").len(), 2);
}

#[test]
fn a_run_that_tests_nothing_does_not_pass() {
    failed("--sim model=cx4 --only striding", "0 passed");
    selftest("--sim= --only nonsense").failed_with("no check has `nonsense`");
}

#[test]
fn an_interface_that_was_down_is_brought_up_once_for_the_whole_run() {
    let mut command = pollux("selftest --json --only striding --sim problem=interface-down");
    let finished = run(command.env("POLLUX_LOG", "debug")).succeeded();
    let said = finished.stdout + &finished.stderr;
    let changes = ["simeth0 is brought up", "simeth0 is taken down"];
    assert_eq!(changes.map(|it| said.matches(it).count()), [1, 1], "{said}");
}
