//! Unmodified DPDK applications on our driver.

mod devices;
mod examples;

use std::process::Command;

use pollux_tests::built::on_simulator;
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::process::{Running, run};
use pollux_tests::{c_program, dpdk};

const FILES: [&str; 2] = ["rx=in.pcap,release=go", "tx=out.pcap"];

fn testpmd(specs: &[&str], scratch: &Scratch, options: &str) -> Running {
    let mut command = on_simulator(specs, "stdbuf");
    command.args(["-oL", "dpdk-testpmd"]).current_dir(scratch);
    dpdk::with_plugin(&mut command).arg("--no-pci");
    for port in 0..specs.len() {
        command.arg(format!("--vdev=net_pollux{port},pci=0000:7f:00.{port}"));
    }
    command.args("-- -i --no-flush-rx --total-num-mbufs=16384 --txd=2048".split(' '));
    Running::spawn(command.args(options.split_whitespace()))
}

/// What comes out of port 1 when testpmd forwards the frames in this mode.
fn forward(input: &[Vec<u8>], options: &str) -> Vec<Vec<u8>> {
    let scratch = Scratch::with_input(input);
    let mut testpmd = testpmd(&FILES, &scratch, &format!("-a {options}"));
    scratch.release_on(&mut testpmd, "testpmd> ");
    testpmd.wait_until("forwarding everything", |_| scratch.output_is_complete());
    testpmd.type_line("show port info 0\nquit");
    testpmd
        .finish()
        .succeeded()
        .printed("Driver name: net_pollux");
    scratch.take_output()
}

#[test]
fn testpmd_forwards_a_capture_byte_for_byte() {
    let input = frames::mixed(200_000, 1);
    assert_same(&forward(&input, ""), &input);
}

#[test]
fn testpmd_rewrites_addresses_in_its_mac_modes() {
    let input = frames::mixed(2000, 2);
    let swap = |frame: &Vec<u8>| [&frame[6..12], &frame[..6], &frame[12..]].concat();
    let swapped: Vec<_> = input.iter().map(swap).collect();
    assert_same(&forward(&input, "--forward-mode=macswap"), &swapped);

    let output = forward(&input, "--forward-mode=mac --eth-peer=1,02:00:00:00:00:77");
    assert_eq!(output.len(), input.len());
    for (sent, received) in output.iter().zip(&input) {
        assert_eq!(
            (&sent[..6], &sent[12..]),
            (&[2, 0, 0, 0, 0, 0x77][..], &received[12..])
        );
    }
}

#[test]
fn testpmd_computes_checksums_with_offloads_on() {
    let input: Vec<_> = (0..500)
        .map(|n| frames::udp(STRANGER_MAC, n, &[7; 99]))
        .collect();
    let mut damaged = input.clone();
    damaged.iter_mut().for_each(|frame| frame[24] ^= 1);
    damaged.iter_mut().for_each(|frame| frame[41] ^= 1);
    let output = forward(
        &damaged,
        "--forward-mode=csum --enable-rx-cksum --tx-offloads=0xe",
    );
    let past_addresses =
        |all: &[Vec<u8>]| all.iter().map(|it| it[12..].to_vec()).collect::<Vec<_>>();
    assert_same(&past_addresses(&output), &past_addresses(&input));
}

/// The last value that testpmd printed for a statistic.
fn last_statistic(output: &str, label: &str) -> u64 {
    let after = output.rsplit_once(label).map_or("0", |(_, after)| after);
    after
        .split_whitespace()
        .next()
        .map_or(0, |it| it.parse().unwrap())
}

/// Forwards until a statistic of port 0 has passed 10,000.
fn count_past_ten_thousand(testpmd: &mut Running, label: &str) {
    testpmd.type_line("clear port stats all\nstart");
    let start = testpmd
        .output()
        .matches("NIC statistics for port 0  #")
        .count();
    for shown in start + 1.. {
        assert!(
            shown < start + 2000,
            "{label} does not rise:\n{}",
            testpmd.output()
        );
        testpmd.type_line("show port stats 0");
        testpmd.wait_until("its statistics", |it| {
            it.output().matches("Tx-bps").count() >= shown
        });
        if last_statistic(&testpmd.output(), label) > 10_000 {
            break;
        }
    }
    testpmd.type_line("stop");
}

#[test]
fn testpmd_runs_its_one_way_modes_across_restarts_and_a_new_attach() {
    let scratch = Scratch::with_input(&[]);
    let mut testpmd = testpmd(
        &["gen=64,report=report.txt"],
        &scratch,
        "--port-topology=loop",
    );
    let attach = "port stop 0\nport close 0\ndevice detach net_pollux0\n\
                  port attach net_pollux0,pci=0000:7f:00.0\nport start 0";
    for (before, mode, label) in [
        ("", "rxonly", "RX-packets:"),
        ("", "txonly", "TX-packets:"),
        (
            "port stop 0\nport config all rxq 2\nport start 0",
            "flowgen",
            "TX-packets:",
        ),
        (attach, "io", "TX-packets:"),
    ] {
        testpmd.type_line(&format!("{before}\nset fwd {mode}"));
        count_past_ten_thousand(&mut testpmd, label);
    }
    testpmd.type_line("quit");
    let output = testpmd.finish().succeeded().printed("Port 0 is attached");
    let mut logged = output
        .stderr
        .lines()
        .filter(|it| it.contains("net_pollux:"));
    assert!(
        logged.all(|it| it.contains("back end")),
        "{}",
        output.stderr
    );
    let report = std::fs::read_to_string(scratch.path("report.txt")).unwrap();
    assert!(!report.contains("breach"), "{report}");
}

fn example(name: &str, options: &str, input: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let scratch = Scratch::with_input(input);
    let mut command = on_simulator(&FILES, "stdbuf");
    command.arg("-oL").arg(c_program::dpdk_example(name));
    dpdk::with_plugin(command.current_dir(&scratch));
    command
        .args("--log-level=pmd.net.pollux:info -a 7f:00.0,dv_flow_en=0 -a 7f:00.1 --".split(' '));
    let (finished, output) = dpdk::forward_capture(command.args(options.split(' ')), &scratch);
    finished.printed("net_pollux: ");
    output
}

#[test]
fn dpdks_l2fwd_forwards_a_capture() {
    let input = frames::mixed(20_000, 4);
    assert_same(&example("l2fwd", dpdk::L2FWD_OPTIONS, &input), &input);
}

#[test]
fn dpdks_l3fwd_routes_a_capture() {
    dpdk::check_l3fwd(|options, input| example("l3fwd", options, input));
}

#[test]
fn wrong_device_arguments_are_refused_by_name() {
    for (device, cause) in [
        ("--vdev=net_pollux0", "add pci=ADDRESS"),
        (
            "--vdev=net_pollux0,pci=0000:7f:00.5",
            "no network card at 0000:7f:00.5",
        ),
        (
            "--vdev=net_pollux0,pci=7f:00.0,mprq=1",
            "argument mprq: unknown",
        ),
    ] {
        let mut command: Command = on_simulator(&[""], "dpdk-testpmd");
        dpdk::with_plugin(&mut command).args(["--no-pci", device, "--", "--total-num-mbufs=2048"]);
        run(&mut command).printed(cause);
    }
}
