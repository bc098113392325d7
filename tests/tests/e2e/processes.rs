//! DPDK's secondary processes. They need huge pages and DPDK's usual directory, so
//! `scripts/test-processes` runs these, one at a time.

use std::process::Command;

use pollux_tests::built::{build, on_simulator};
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::process::{Running, run};
use pollux_tests::{c_program, dpdk, frames};

const PLUGIN: &str = "-d librte_net_pollux.so";

fn with_options<'a>(command: &'a mut Command, lcores: &str, options: &str) -> &'a mut Command {
    command.env("LD_LIBRARY_PATH", build("--lib"));
    let lcores = format!("--lcores=({lcores})@({})", dpdk::allowed_processors());
    command
        .args([&lcores, "--no-telemetry"])
        .args(options.split_whitespace())
}

fn secondaries(case: &str) -> impl Iterator<Item = String> {
    ["devx", "verbs"].into_iter().map(move |backend| {
        let mut command = Command::new(c_program::with_simulator("tests/c/secondary"));
        let options = format!(
            "{PLUGIN} --proc-type=auto --no-pci --vdev=net_pollux0,pci=7f:00.0,backend={backend}"
        );
        run(with_options(&mut command, "0", &options).env("CASE", case))
            .succeeded()
            .stderr
    })
}

#[test]
#[ignore = "scripts/test-processes runs it"]
fn a_secondary_that_came_first_polls_through_restarts_faults_and_the_close() {
    assert!(secondaries("follow").all(|log| !log.contains("ended in a burst")));
}

#[test]
#[ignore = "scripts/test-processes runs it"]
fn the_primary_waits_for_a_living_burst_and_not_for_a_dead_one() {
    for log in secondaries("outlive") {
        assert!(
            log.contains("burst on receive queue 0") && log.contains("burst on transmit queue 0"),
            "{log}"
        );
    }
}

#[test]
#[ignore = "scripts/test-processes runs it"]
fn proc_info_and_dumpcap_watch_testpmd() {
    let input = frames::mixed(500, 3);
    let scratch = Scratch::with_input(&input);
    let mut command = on_simulator(&["rx=in.pcap,release=go,tx=out.pcap"], "stdbuf");
    command.args(["-oL", "dpdk-testpmd"]).current_dir(&scratch);
    let options = format!("{PLUGIN} -a 7f:00.0 -- -i -a --no-flush-rx --total-num-mbufs=16384");
    let mut testpmd = Running::spawn(with_options(&mut command, "0,1", &options));
    testpmd.wait_for_output("testpmd> ");

    let mut command = on_simulator(&[""], "dpdk-dumpcap");
    let preloaded = [
        // Processes number their pool drivers in the order of loading, and testpmd loads this first.
        "librte_mempool_dpaa.so.23".into(),
        c_program::to_preload("tests/c/only_simulated"),
        build("--lib").join("librte_net_pollux.so"),
    ];
    command.env("LD_PRELOAD", std::env::join_paths(preloaded).unwrap());
    let mut dumpcap = Running::spawn(
        command
            .args("-P -c 1000 -w seen.pcap".split(' '))
            .current_dir(&scratch),
    );
    scratch.release_on(&mut dumpcap, "Packets captured:");
    dumpcap.finish().succeeded();
    // It has each frame as received, and as sent.
    let (mut seen, mut twice) = (
        capture::read(&scratch.path("seen.pcap")),
        [&input[..], &input].concat(),
    );
    seen.sort();
    twice.sort();
    assert_same(&seen, &twice);

    for (asked, expected) in [
        ("--stats", "RX-packets: 500 "),
        ("--xstats", "rx_q0_packets: 500"),
        ("--show-port", "net_pollux"),
    ] {
        let options = format!("{PLUGIN} -a 7f:00.0 -- {asked}");
        let mut command = on_simulator(&[""], "dpdk-proc-info");
        run(command
            .env("LD_LIBRARY_PATH", build("--lib"))
            .args(options.split(' ')))
        .succeeded()
        .printed(expected);
    }
    testpmd.type_line("quit");
    testpmd.finish().succeeded();
    assert_same(&scratch.take_output(), &input);
}

/// Stock judges the simulator's service to a secondary.
#[test]
#[ignore = "scripts/test-processes runs it"]
fn symmetric_mp_forwards_with_two_processes_on_either_driver() {
    let program = c_program::dpdk_example("multi_process/symmetric_mp");
    let mut input = Vec::from_iter((0..5000).map(|flow| {
        let mut frame = frames::udp(frames::STRANGER_MAC, flow, &[1; 50]);
        frame[28..30].copy_from_slice(&flow.to_be_bytes());
        frame
    }));
    for driver in ["", PLUGIN] {
        let scratch = Scratch::with_input(&input);
        let start = |specs: &[&str], id: u8| {
            let mut command = on_simulator(specs, "stdbuf");
            command.arg("-oL").arg(&program).current_dir(&scratch);
            let options = format!(
                "{driver} --proc-type=auto -a 7f:00.0 -a 7f:00.1 -- -p 3 --num-procs=2 --proc-id={id}"
            );
            let mut process = Running::spawn(with_options(&mut command, &id.to_string(), &options));
            process.wait_for_output("using queue");
            process
        };
        let mut primary = start(&["rx=in.pcap,release=go", "tx=out.pcap"], 0);
        let mut secondary = start(&["", ""], 1);
        scratch.release_on(&mut secondary, "using queue");
        primary.wait_until("forwarding everything", |_| scratch.output_is_complete());
        for process in [secondary, primary] {
            let report = process.interrupt().succeeded().stdout;
            let line = report
                .lines()
                .find_map(|it| it.strip_prefix("Port 0: RX - "))
                .expect(&report);
            assert!(
                line.split(',').next().unwrap().parse::<u32>().unwrap() > 2000,
                "{report}"
            );
        }
        let mut output = scratch.take_output();
        output.sort();
        input.sort();
        assert_same(&output, &input);
    }
}
