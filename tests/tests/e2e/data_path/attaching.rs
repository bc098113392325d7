//! Long frames that the DPDK driver leaves in their strides.

use std::process::Command;

use pollux_pmd::Simd;
use pollux_tests::process::run;
use pollux_tests::setup::widest;
use pollux_tests::{c_program, dpdk};

fn run_case(name: &str, devargs: &str) {
    for simd in [widest(), Simd::Scalar] {
        let mut command = Command::new(c_program::with_simulator("tests/c/attaching"));
        let port = format!("7f:00.0,mprq_en=1,rxqs_min_mprq=1,simd={simd}{devargs}");
        dpdk::with_plugin(command.arg("")).args(["-a", &port]);
        run(command.env("CASE", name))
            .succeeded()
            .printed(&format!("receives with {simd}"));
    }
}

#[test]
fn a_consumer_that_holds_every_packet_gets_copies_and_loses_no_frame() {
    run_case("hold", "");
}

#[test]
fn a_packets_headroom_and_tailroom_are_no_other_packets_data() {
    run_case("write", "");
    run_case("write", ",mprq_log_stride_size=8");
}

#[test]
fn attached_packets_are_sent_whole_and_their_mbufs_come_back_direct() {
    run_case("forward", "");
}

#[test]
fn attached_packets_outlive_their_port_and_the_last_frees_the_slab() {
    run_case("outlive", "");
}
