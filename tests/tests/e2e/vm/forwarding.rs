//! Captures through DPDK's own driver as it comes, and through ours for an ordinary user.

use std::fs::{self, File};

use pollux_tests::c_program::dpdk_example;
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::guest::Guest;
use pollux_tests::process::Finished;
use pollux_tests::{dpdk, frames};

const FRAMES: usize = 3000;

/// A capture is received once, so each program has its own pair of cards.
fn boot(inputs: &[&[Vec<u8>]]) -> Guest {
    let (scratch, mut specs) = (Scratch::with_input(&[]), Vec::new());
    for (pair, input) in inputs.iter().enumerate() {
        capture::write(&scratch.path(&format!("in{pair}.pcap")), input);
        specs.push(format!("rx=in{pair}.pcap,release=go{pair}"));
        specs.push(format!("tx=out{pair}.pcap"));
    }
    Guest::boot(&Vec::from_iter(specs.iter().map(String::as_str)), scratch)
}

/// Runs a program until it has forwarded the capture of a pair of cards, for which `CARDS` stands.
fn forward(guest: &mut Guest, pair: usize, program: &str, ready: &str) -> (Finished, Vec<Vec<u8>>) {
    let cards = format!("-a 00:1{}.0 -a 00:1{}.0", 2 * pair, 2 * pair + 1);
    let job = guest.start(&format!("exec {}", program.replace("CARDS", &cards)));
    guest.wait_for_output(&job, ready);
    File::create(guest.scratch.path(&format!("go{pair}"))).unwrap();
    let [input, output] = ["in", "out"].map(|it| guest.scratch.path(&format!("{it}{pair}.pcap")));
    let size = |path| fs::metadata(path).map_or(0, |it| it.len());
    guest.wait_until("forwarding everything", |_| size(&output) >= size(&input));
    (guest.stop(job).succeeded(), capture::read(&output))
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn stock_forwards_captures_with_no_devargs() {
    let (mixed, routed) = (frames::mixed(FRAMES, 1), dpdk::for_l3fwd());
    let [l2fwd, l3fwd] = ["l2fwd", "l3fwd"].map(|it| dpdk_example(it).display().to_string());
    let mut guest = boot(&[&mixed, &mixed, &routed]);
    let mut on_stock = |pair, program: &str, options, ready| {
        let line = format!("stdbuf -oL '{program}' --no-telemetry CARDS -- {options}");
        let (finished, output) = forward(&mut guest, pair, &line, ready);
        finished.printed("Probe PCI driver: mlx5_pci");
        output
    };

    let options = "--no-flush-rx --total-num-mbufs=8192 --txd=1024 --stats-period 1000";
    assert_same(
        &on_stock(0, "dpdk-testpmd", options, "packet forwarding"),
        &mixed,
    );
    let ready = "entering main loop";
    assert_same(&on_stock(1, &l2fwd, dpdk::L2FWD_OPTIONS, ready), &mixed);
    let options = "-p 3 -P '--config=(0,0,0),(1,0,0)'";
    dpdk::check_l3fwd(|_, _| on_stock(2, &l3fwd, options, ready));
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn an_ordinary_user_forwards_with_the_documented_capabilities() {
    const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups /dev/shm/pollux";
    let mixed = frames::mixed(FRAMES, 2);
    let mut guest = boot(&[&mixed, &mixed]);
    guest
        .run("install \"$(command -v pollux)\" /dev/shm")
        .succeeded();
    let refused = guest.run(&format!(
        "ulimit -l unlimited; {AS_NOBODY} l2fwd -a mlx5_0 --duration 1"
    ));
    refused.failed_with("CAP_NET_RAW");

    let grant = "setcap cap_net_raw,cap_net_admin,cap_ipc_lock+ep /dev/shm/pollux";
    guest.run(grant).succeeded();
    let devx = "-a mlx5_0,backend=devx -a mlx5_1,backend=devx";
    let verbs = "-a mlx5_2,backend=verbs -a mlx5_3,backend=verbs";
    for (pair, cards) in [devx, verbs].into_iter().enumerate() {
        let line = format!("{AS_NOBODY} l2fwd {cards} -P --no-mac-updating -T 1");
        assert_same(&forward(&mut guest, pair, &line, " s: ").1, &mixed);
    }
    guest.shut_down();
}
