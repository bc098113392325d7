//! Sending through the DPDK driver.

use std::fs;
use std::process::Command;

use pollux_pmd::Simd;
use pollux_tests::built::on_simulator;
use pollux_tests::capture::{self, Scratch};
use pollux_tests::process::{Running, run};
use pollux_tests::setup::{levels, widest};
use pollux_tests::{c_program, dpdk};

fn run_case(name: &str, simd: Simd) {
    let mut command = Command::new(c_program::with_simulator("tests/c/sending"));
    dpdk::with_plugin(command.arg("")).args(["-a", &format!("7f:00.0,simd={simd}")]);
    run(command.env("CASE", name))
        .succeeded()
        .printed(&format!("sends with {simd}"));
}

#[test]
fn an_mbuf_that_gains_an_owner_after_the_burst_stays_out_of_its_pool() {
    run_case("keep", widest());
}

#[test]
fn fast_free_on_the_port_or_the_queue_frees_mbufs_unread() {
    run_case("unread", widest());
}

#[test]
fn inlined_mbufs_are_freed_within_the_burst() {
    run_case("inlined", widest());
}

#[test]
fn mbufs_over_the_mtu_count_as_errors() {
    run_case("long", widest());
    run_case("long", Simd::Scalar);
}

#[test]
fn an_mbuf_gets_the_offloads_that_it_asks_for_or_counts_as_an_error() {
    run_case("offloads", widest());
}

#[test]
fn requests_that_differ_from_mbuf_to_mbuf_are_each_mbufs_own() {
    for simd in levels() {
        run_case("vary", simd);
    }
}

#[test]
fn descriptor_status_posts_nothing_frees_nothing_and_recovers_nothing() {
    run_case("status", widest());
}

/// DPDK's own driver shows that a card takes so many bytes in one WQE.
#[test]
fn testpmd_sends_its_first_jumbo_frames_on_either_driver() {
    let devargs = c_program::stock_without_devx();
    send_jumbo_frames(&format!("-a 7f:00.0,{devargs} -a 7f:00.1,{devargs}"), false);
    let ports = "--no-pci --vdev=net_pollux0,pci=7f:00.0 --vdev=net_pollux1,pci=7f:00.1";
    send_jumbo_frames(ports, true);
}

fn send_jumbo_frames(ports: &str, ours: bool) {
    let scratch = Scratch::with_input(&[]);
    let specs = [0, 1].map(|n| format!("mtu=9000,tx={n}.pcap,report={n}.txt"));
    let mut command = on_simulator(&[&specs[0], &specs[1]], "stdbuf");
    command.args(["-oL", "dpdk-testpmd"]).current_dir(&scratch);
    match ours {
        true => dpdk::with_plugin(&mut command),
        false => command.args(dpdk::eal_options()),
    };
    let options = "-- -i --total-num-mbufs=4096 --mbuf-size=10000 --max-pkt-len=9018 --txpkts=9014";
    command.args(ports.split(' ').chain(options.split(' ')));
    let mut testpmd = Running::spawn(&mut command);
    testpmd.type_line("start tx_first");
    let size = |n| fs::metadata(scratch.path(&format!("{n}.pcap"))).map_or(0, |it| it.len());
    testpmd.wait_until("sending", |_| size(0) + size(1) > 64 * 9014);
    testpmd.type_line("stop\nquit");
    testpmd.finish().succeeded().printed("TX-packets: 64 ");
    for n in 0..2 {
        let report = fs::read_to_string(scratch.path(&format!("{n}.txt"))).unwrap();
        assert!(!report.contains("breach"), "{report}");
        let sent = capture::read(&scratch.path(&format!("{n}.pcap")));
        assert!(sent.iter().map(Vec::len).eq([9014; 32]));
    }
}
