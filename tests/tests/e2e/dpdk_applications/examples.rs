//! DPDK's examples that do not run on stock.

use etherparse::{IpFragOffset, IpNumber, Ipv4Header};
use pollux_tests::built::on_simulator;
use pollux_tests::capture::Scratch;
use pollux_tests::process::{Running, run};
use pollux_tests::{c_program, dpdk};

fn command(name: &str, scratch: &Scratch, devargs: &str) -> std::process::Command {
    let mut command = on_simulator(&["rx=in.pcap,release=go,mtu=9710", "tx=out.pcap"], "stdbuf");
    command
        .arg("-oL")
        .arg(c_program::dpdk_example(name))
        .current_dir(scratch);
    dpdk::with_plugin_and_memory(&mut command, 1024);
    command.args(format!("-a 7f:00.0{devargs} -a 7f:00.1{devargs} -- -p 3").split(' '));
    command
}

/// Both ask for an MTU of 9710 with buffers of 2 KiB, and not for scatter.
fn forward(name: &str, options: &[&str], input: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let scratch = Scratch::with_input(input);
    let refused = run(command(name, &scratch, "").args(options));
    assert!(!refused.printed("rx_scatter_en=1").status.success());
    let mut program = Running::spawn(command(name, &scratch, ",rx_scatter_en=1").args(options));
    scratch.release_on(&mut program, "entering main loop");
    program.wait_until("sending", |_| {
        std::fs::metadata(scratch.path("out.pcap")).is_ok_and(|it| it.len() > 6000)
    });
    // After SIGTERM, ip_reassembly waits for an lcore that never ends.
    program.signal(libc::SIGKILL);
    program.finish();
    scratch.take_output()
}

/// The part of a datagram from `offset` on.
fn packet(mac: [u8; 6], to: [u8; 4], (offset, more): (usize, bool), payload: &[u8]) -> Vec<u8> {
    let mut ip =
        Ipv4Header::new(payload.len() as u16, 64, IpNumber::UDP, [10, 0, 0, 1], to).unwrap();
    (ip.dont_fragment, ip.more_fragments) = (false, more);
    ip.fragment_offset = IpFragOffset::try_new(offset as u16 / 8).unwrap();
    ip.header_checksum = ip.calc_header_checksum();
    [&mac[..], &[2; 6], &[8, 0], &ip.to_bytes(), payload].concat()
}

fn payload() -> Vec<u8> {
    (0..6000_u32).map(|at| (at % 251) as u8).collect()
}

#[test]
fn ip_reassembly_joins_fragments() {
    let (whole, make) = (payload(), |place, part| {
        packet([2; 6], [100, 20, 0, 1], place, part)
    });
    let sent = forward(
        "ip_reassembly",
        &["--maxflows=16"],
        &[
            make((0, true), &whole[..4000]),
            make((4000, false), &whole[4000..]),
        ],
    );
    assert_eq!(sent[0][14..], make((0, false), &whole)[14..]);
}

#[test]
fn ipv4_multicast_copies_a_frame_to_its_group() {
    let input = packet(
        [1, 0, 0x5e, 0, 0, 102],
        [224, 0, 0, 102],
        (0, false),
        &payload(),
    );
    assert_eq!(
        forward("ipv4_multicast", &[], std::slice::from_ref(&input))[0][14..],
        input[14..]
    );
}

#[test]
fn ptpclient_finds_no_clock_to_set() {
    let refused = run(command("ptpclient", &Scratch::with_input(&[]), "").args(["-T", "0"]));
    assert!(!refused.printed("Timesync enable failed").status.success());
}
