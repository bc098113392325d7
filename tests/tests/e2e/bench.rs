//! The benchmark runs, and checks its frames. No test judges a time.

use std::process::Command;

use pollux_tests::built::{build, pollux};
use pollux_tests::c_program;
use pollux_tests::process::run;

#[test]
fn the_benchmark_gives_a_table_json_and_a_chart() {
    c_program::with_simulator("tests/c/bench");
    let chart = tempfile::NamedTempFile::new().unwrap();
    let mut compare = Command::new(env!("CARGO_BIN_EXE_compare"));
    compare
        .args(["--check", "short runs", "TSO", "--chart"])
        .arg(chart.path());
    let output = run(&mut compare)
        .succeeded()
        .printed("| short runs | ")
        .stdout;
    let json: serde_json::Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    assert_eq!(json["rows"][0]["native"]["burst"], 32.0);
    assert_eq!(json["rows"][1]["plugin"]["burst"], 32.0);
    assert!(json["rows"][1]["verbs_against_devx"].is_f64());
    assert!(
        std::fs::read_to_string(chart)
            .unwrap()
            .contains(">TSO, 4 segments<")
    );
}

#[test]
fn the_rows_that_alter_frames_run_on_both_drivers() {
    c_program::with_simulator("tests/c/bench");
    c_program::to_preload("tests/c/l3fwd_stopwatch");
    c_program::dpdk_example("l3fwd");
    let mut compare = Command::new(env!("CARGO_BIN_EXE_compare"));
    compare.args(["--check", "VLAN", "differ", "l3fwd", "router", "generator"]);
    let output = run(&mut compare).succeeded().stdout;
    let json: serde_json::Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let rows = json["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 6);
    for row in rows {
        assert_eq!(row["stock"]["burst"], 32.0);
        assert_eq!(row["plugin"]["burst"], 32.0);
    }
}

#[test]
fn pollux_bench_says_where_its_figures_come_from() {
    let mut bench =
        pollux("bench --work macswap --queues 3 --frame IMIX --slices 2 --packets 3000");
    run(&mut bench)
        .succeeded()
        .printed("On the simulator")
        .printed("cycles a packet");
    run(&mut pollux("bench --frame 9000")).failed_with("from 64 to 1518");
}

#[test]
fn the_table_of_applications_checks_the_frames_of_every_loop() {
    let mut table = pollux("bench --table --slices 2 --packets 500");
    run(&mut table).succeeded().printed("| router-software ");
    let output = run(table.args(["--json", "--queues", "2"]))
        .succeeded()
        .stdout;
    let json: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert_eq!(json["rows"][0]["times_plain"], 1.0);
    assert_eq!(json["rows"][12]["work"], "share");
    assert_eq!(json["rows"][12]["slices"][1]["burst"], 32.0);
    run(&mut pollux("bench --work generator --frame 512")).failed_with("leave --frame out");
}

#[test]
fn esp_goes_round_in_the_plugin_and_in_the_rust_api() {
    let mut plugin = Command::new(c_program::with_simulator("tests/c/esp_cost"));
    plugin
        .env("LD_LIBRARY_PATH", build("--lib"))
        .args("2 --no-huge -m 256 --no-shconf --no-telemetry -d librte_net_pollux.so".split(' '));
    for mut command in [plugin, pollux("bench --esp --slices 2 --packets 300")] {
        run(&mut command)
            .succeeded()
            .printed("On the simulator")
            .printed("four in turn");
    }
}
