//! The distribution's kernel judges the simulated card, and the driver runs above it.
//!
//! A boot is slow, so only one test is not ignored. `scripts/test-vm` runs them all.

mod command;
mod crypto;
mod forwarding;
mod interfaces;
mod parity;

use pollux_tests::capture::Scratch;
use pollux_tests::guest::Guest;

const CABLED: [&str; 2] = ["peer=1", "peer=0"];

/// Puts eth1 in a namespace, so that frames for its address cross the cable.
const TWO_HOSTS: &str = "
    ip netns add far
    ip link set eth1 netns far
    ip -n far address add 192.0.2.2/24 dev eth1
    ip -n far link set eth1 up
    ip address add 192.0.2.1/24 dev eth0
    ping -c 3 -i 0.2 -w 60 192.0.2.2";

fn cabled_guest() -> Guest {
    Guest::boot(&CABLED, Scratch::with_input(&[]))
}

/// Each check sends on one back end and receives on the other, and then the reverse.
#[test]
fn linux_takes_the_cards_and_the_selftest_passes_above_it() {
    let mut guest = cabled_guest();
    let selftest = guest.run("pollux selftest -a mlx5_0,backend=verbs -a mlx5_1,backend=devx");
    let selftest = selftest.succeeded().printed("PASSED");
    selftest.printed("verbs through").printed("devx through");
    guest.run(TWO_HOSTS).succeeded().printed("3 received");
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn the_selftest_passes_on_other_models_and_through_loopback() {
    let specs = [
        "model=cx4",
        "model=cx4lx,vf=1",
        "model=cx6dx,mtu=9000",
        "devx=0",
    ];
    let mut guest = Guest::boot(&specs, Scratch::with_input(&[]));
    guest.run("ip link show eth2").printed("mtu 9000");
    for (card, spec) in specs.into_iter().enumerate() {
        let selftest = guest.run(&format!("pollux selftest -a mlx5_{card}"));
        let backend = if spec == "devx=0" { "verbs" } else { "devx" };
        selftest.succeeded().printed(&format!("{backend} through"));
    }
    let log = guest.run("dmesg --level=err,crit,alert,emerg").succeeded();
    assert!(!log.stdout.contains("mlx5"), "{}", log.stdout);
}
