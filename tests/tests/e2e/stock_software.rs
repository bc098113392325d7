//! Unmodified programs that work on real cards judge the simulator.

use pollux_tests::built::on_simulator;
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::process::{Running, run};
use pollux_tests::{c_program, dpdk, frames};

#[test]
fn ibv_devinfo_finds_an_active_ethernet_port() {
    let info = run(on_simulator(&["", ""], "ibv_devinfo").arg("-v")).succeeded();
    for text in [
        "mlx5_0",
        "mlx5_1",
        "4119",
        "PORT_ACTIVE",
        "Ethernet",
        "SUPPORT_RAW_PACKET",
    ] {
        assert!(info.stdout.contains(text), "no {text} in:\n{}", info.stdout);
    }
}

#[test]
fn raw_ethernet_bw_sends() {
    let scratch = Scratch::with_input(&[]);
    let mut perftest = on_simulator(&["tx=out.pcap"], "raw_ethernet_bw");
    perftest
        .args("--client -F -s 200 -n 5000 -E 02:00:00:00:bb:02 -B 02:00:00:00:aa:01".split(' '));
    run(perftest.current_dir(&scratch)).succeeded();

    let sent = scratch.take_output();
    assert_eq!(sent.len(), 5000);
    for frame in sent {
        // perftest's size counts the FCS.
        assert_eq!(frame.len(), 196);
        assert_eq!(
            frame[..12],
            [frames::STRANGER_MAC, frames::SOURCE_MAC].concat()
        );
    }
}

#[test]
fn raw_ethernet_bw_receives() {
    let scratch = Scratch::with_input(&[]);
    capture::write(
        &scratch.path("in.pcap"),
        &vec![frames::udp(frames::STRANGER_MAC, 1, &[0; 154]); 5000],
    );
    // It makes only one steering rule, and frames wait for that.
    let mut perftest = on_simulator(&["rx=in.pcap"], "raw_ethernet_bw");
    perftest.args("--server -F -s 200 -n 5000 -B 02:00:00:00:bb:02".split(' '));
    let report = run(perftest.current_dir(&scratch)).succeeded().stdout;
    let is_result = |line: &str| line.split_whitespace().take(2).eq(["200", "5000"]);
    assert!(report.lines().any(is_result), "{report}");
}

const FILES: [&str; 2] = ["rx=in.pcap,release=go", "tx=out.pcap,report=report.txt"];

/// Requires that stock made its queues with DevX, and that the card compressed CQEs for them.
fn assert_on_devx(scratch: &Scratch) {
    let report = std::fs::read_to_string(scratch.path("report.txt")).unwrap();
    for form in [
        "create_devx create_rq",
        "create_devx create_sq",
        "compression=hash",
    ] {
        assert!(
            report.contains(form) && !report.contains("breach"),
            "{report}"
        );
    }
}

fn testpmd_forwards_byte_for_byte(devargs: &str, burst_mode: &str) -> Scratch {
    let input = frames::mixed(200_000, 1);
    let scratch = Scratch::with_input(&input);
    let mut command = on_simulator(&FILES, "dpdk-testpmd");
    command.current_dir(&scratch).args(dpdk::eal_options());
    for port in 0..2 {
        command.args(["-a", &format!("7f:00.{port}{devargs}")]);
    }
    command.args("-- -i -a --no-flush-rx --total-num-mbufs=16384 --rxd=256 --txd=2048".split(' '));

    let mut testpmd = Running::spawn(&mut command);
    scratch.release_on(&mut testpmd, "testpmd> ");
    testpmd.wait_until("forwarding everything", |_| scratch.output_is_complete());
    testpmd.type_line("show rxq info 0 0");
    testpmd.type_line("quit");
    testpmd.finish().succeeded().printed(burst_mode);
    assert_same(&scratch.take_output(), &input);
    scratch
}

#[test]
fn testpmd_forwards_a_capture_with_no_devargs() {
    assert_on_devx(&testpmd_forwards_byte_for_byte("", "Burst mode: Vector"));
}

#[test]
fn testpmd_forwards_a_capture_on_verbs_with_scalar_rx() {
    testpmd_forwards_byte_for_byte(",dv_flow_en=0,rx_vec_en=0", "Burst mode: Scalar");
}

/// What one of DPDK's examples sends, on stock with no devargs.
fn example(name: &str, options: &str, input: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let scratch = Scratch::with_input(input);
    let mut command = on_simulator(&FILES, "stdbuf");
    command.arg("-oL").arg(c_program::dpdk_example(name));
    command.current_dir(&scratch).args(dpdk::eal_options());
    command.args("-a 7f:00.0 -a 7f:00.1 --".split(' '));
    let output = dpdk::forward_capture(command.args(options.split(' ')), &scratch).1;
    assert_on_devx(&scratch);
    output
}

#[test]
fn l2fwd_forwards_a_capture_with_no_devargs() {
    let input = frames::mixed(20_000, 4);
    assert_same(&example("l2fwd", dpdk::L2FWD_OPTIONS, &input), &input);
}

#[test]
fn l3fwd_routes_a_capture_with_no_devargs() {
    dpdk::check_l3fwd(|options, input| example("l3fwd", options, input));
}
