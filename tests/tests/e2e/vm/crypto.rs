//! Linux's IPsec and MACsec offloads judge the card's engines, against its software on the other side.
//! That software judges Pollux too.

use std::process::Command;

use pollux_tests::built::{example, workspace};
use pollux_tests::capture::Scratch;
use pollux_tests::guest::Guest;
use pollux_tests::process::run;

use super::TWO_HOSTS;
use super::interfaces::{statistic, transfer};

const FAR: &str = "ip netns exec far";

/// Only eth0 has engines.
fn guest_with_offloads() -> Guest {
    let built = run(&mut Command::new(
        workspace().join("scripts/build-mlx5-module"),
    ));
    let module = built.succeeded().stdout;
    let specs = ["model=cx7,crypto=1,peer=1", "peer=0"];
    let mut guest = Guest::boot(&specs, Scratch::with_input(&[]));
    let swap =
        format!("rmmod mlx5_ib mlx5_core; modprobe macsec; insmod {module} ip link set eth0 up");
    guest.run(&swap).succeeded();
    guest.run(TWO_HOSTS).succeeded();
    guest
}

/// Protects all between 192.0.2.1 and 192.0.2.2. `far_key` is what the far side sends with.
fn connect(guest: &mut Guest, mode: &str, [key, far_key]: [&str; 2], more: [&str; 2]) {
    let mut script = String::new();
    for (is_far, ip) in [(false, "ip"), (true, "ip -n far")] {
        script += &format!("{ip} xfrm state flush; {ip} xfrm policy flush\n");
        for (from, to) in [(1, 2), (2, 1)] {
            let ends = format!("src 192.0.2.{from} dst 192.0.2.{to}");
            let sends = is_far == (from == 2);
            let (direction, more) = (if sends { "out" } else { "in" }, more[usize::from(sends)]);
            let key = if is_far && sends { far_key } else { key };
            let offload = if is_far {
                String::new()
            } else {
                format!("offload dev eth0 dir {direction}")
            };
            script += &format!(
                "{ip} xfrm state add {ends} proto esp spi {from}00 reqid 1 mode {mode} {more} \
                     aead 'rfc4106(gcm(aes))' 0x{key}0{from}020304 128 {offload}
                 {ip} xfrm policy add {ends} dir {direction} tmpl {ends} proto esp reqid 1 mode {mode}\n"
            );
        }
    }
    guest.run(&script).succeeded();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn linux_offloads_esp_to_the_card() {
    let mut guest = guest_with_offloads();
    guest.run("ethtool -k eth0").printed("esp-hw-offload: on");
    guest
        .run(&format!("{FAR} ethtool -k eth1"))
        .printed("esp-hw-offload: off");
    let (short, long) = ("a1".repeat(16), "b2".repeat(32));
    // Both directions pass 2^32 early in the transfer.
    let extended = [
        "flag esn replay-window 64 replay-seq 0xffffffef replay-seq-hi 4",
        "flag esn replay-window 64 replay-oseq 0xfffffff0 replay-oseq-hi 4",
    ];
    for (mode, key, more) in [
        ("transport", &short, [""; 2]),
        ("tunnel", &long, [""; 2]),
        ("tunnel", &short, extended),
    ] {
        connect(&mut guest, mode, [key, key], more);
        guest
            .run("ping -c 24 -i 0.01 -w 60 192.0.2.2")
            .succeeded()
            .printed(" 0% packet loss");
        let segmented = statistic(&mut guest, "ethtool -S eth0", "tx_tso_bytes")
            + statistic(&mut guest, "ethtool -S eth0", "tx_tso_inner_bytes");
        transfer(&mut guest, "192.0.2.2", 1 << 20);
        let now = statistic(&mut guest, "ethtool -S eth0", "tx_tso_bytes")
            + statistic(&mut guest, "ethtool -S eth0", "tx_tso_inner_bytes");
        assert!(now - segmented > 1 << 18, "{mode}: {segmented} {now}");
        let errors =
            format!("cat /proc/net/xfrm_stat; {FAR} cat /proc/net/xfrm_stat /proc/net/snmp");
        let errors = guest.run(&errors).succeeded().stdout;
        let mut counts = errors.lines().filter(|it| it.starts_with("Xfrm"));
        assert!(counts.all(|it| it.ends_with("\t0")), "{errors}");
    }

    connect(&mut guest, "transport", [&short, &"c3".repeat(16)], [""; 2]);
    guest
        .run("ping -c 3 -i 0.2 -W 1 192.0.2.2")
        .printed(" 0 received");
    guest
        .run("ip -s xfrm state list spi 200")
        .printed("failed 3");
    guest
        .run("ip xfrm state flush; rmmod mlx5_core")
        .succeeded();
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn linux_offloads_macsec_to_the_card() {
    let mut guest = guest_with_offloads();
    for (cipher, key) in [
        ("gcm-aes-128", "a1".repeat(16)),
        ("gcm-aes-256", "b2".repeat(32)),
    ] {
        let mut script = String::new();
        for (ip, link, own, other, offload) in
            [("ip", 0, 1, 2, "offload mac"), ("ip -n far", 1, 2, 1, "")]
        {
            script += &format!(
                "{ip} link add link eth{link} secure type macsec sci {own} cipher {cipher} \
                     encrypt on replay on window 32 {offload}
                 {ip} macsec add secure tx sa 0 pn 1 on key 0{own} {key}
                 {ip} macsec add secure rx sci {other} on
                 {ip} macsec add secure rx sci {other} sa 0 pn 1 on key 0{other} {key}
                 {ip} address add 198.51.100.{own}/24 dev secure; {ip} link set secure up\n"
            );
        }
        guest.run(&script).succeeded();
        guest
            .run("ping -c 3 -i 0.2 -s 0 -w 60 198.51.100.2")
            .succeeded();
        transfer(&mut guest, "198.51.100.2", 1 << 20);
        assert!(statistic(&mut guest, "ethtool -S eth0", "macsec_tx_pkts") > 500);
        assert!(statistic(&mut guest, "ethtool -S eth0", "macsec_rx_pkts") > 3);

        let wrong = key.replace(['a', 'b'], "c");
        let rekey = format!(
            "ip -n far macsec add secure tx sa 1 pn 1 on key 03 {wrong}
             ip macsec add secure rx sci 2 sa 1 pn 1 on key 03 {key}
             ip -n far link set secure type macsec encodingsa 1"
        );
        guest.run(&rekey).succeeded();
        guest
            .run("ping -c 3 -i 0.2 -W 1 198.51.100.2")
            .printed(" 0 received");
        assert!(statistic(&mut guest, "ethtool -S eth0", "macsec_rx_pkts_drop") >= 3);
        guest
            .run("ip link delete secure; ip -n far link delete secure")
            .succeeded();
    }
    guest.run("rmmod mlx5_core").succeeded();
    guest.shut_down();
}

/// Pollux is between the hosts `near` and `far`, on the cards 1 and 2. Only card 2 has engines.
fn guest_with_pollux_between() -> Guest {
    let specs = ["peer=1", "peer=0", "model=cx7,crypto=1,peer=3", "peer=2"];
    let mut guest = Guest::boot(&specs, Scratch::with_input(&[]));
    let hosts = "ip netns add far; ip link set eth3 netns far; ip -n far link set eth3 up; ip -n far link set lo up
        ip link set eth0 mtu 1400; ip address add 198.51.100.1/24 dev eth0";
    guest.run(hosts).succeeded();
    guest
}

fn exchange(guest: &mut Guest, program: &str, address: &str) {
    let pollux = guest.start(program);
    guest.wait_for_output(&pollux, "forwarding");
    guest
        .run(&format!("ping -c 5 -i 0.2 -w 60 {address}"))
        .succeeded();
    transfer(guest, address, 1 << 18);
    guest.stop(pollux);
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn the_gateway_talks_to_linuxs_software_esp() {
    let (program, mut guest) = (example("gateway"), guest_with_pollux_between());
    let (outbound, inbound) = ("a1".repeat(20), "b2".repeat(36));
    let mac = |name| format!("$(cat /sys/class/net/{name}/address)");
    let (out, back) = (
        "src 192.0.2.1 dst 192.0.2.2 proto esp",
        "src 192.0.2.2 dst 192.0.2.1 proto esp",
    );
    let script = format!(
        "ip -n far address add 192.0.2.2/24 dev eth3; ip -n far address add 203.0.113.1/32 dev lo
         ip -n far neighbour add 192.0.2.1 lladdr {} dev eth3; ip -n far route add default via 192.0.2.1
         ip -n far xfrm state add {out} spi 0x100 mode tunnel aead 'rfc4106(gcm(aes))' 0x{outbound} 128 replay-window 32
         ip -n far xfrm state add {back} spi 0x200 mode tunnel aead 'rfc4106(gcm(aes))' 0x{inbound} 128
         ip -n far xfrm policy add dst 203.0.113.1 dir in tmpl {out} mode tunnel
         ip -n far xfrm policy add dst 198.51.100.1 dir out tmpl {back} mode tunnel
         ip neighbour add 198.51.100.254 lladdr {} dev eth0; ip route add default via 198.51.100.254
         printf '100 {outbound}\\n200 {inbound}\\n' >keys",
        mac("eth2"),
        mac("eth1"),
    );
    guest.run(&script).succeeded();
    let far = format!("$({FAR} cat /sys/class/net/eth3/address)");
    let gateway = format!(
        "exec {} eth1 {} eth2 {far} 192.0.2.1 192.0.2.2 <keys",
        program.display(),
        mac("eth0")
    );
    exchange(&mut guest, &gateway, "203.0.113.1");
    guest
        .run("pollux selftest -a mlx5_2")
        .succeeded()
        .printed("pass  AES-XTS")
        .printed("pass  MACsec");
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn the_bridge_talks_to_linuxs_software_macsec() {
    let (program, mut guest) = (example("macsec"), guest_with_pollux_between());
    let (outbound, inbound) = ("a1".repeat(32), "b2".repeat(32));
    let script = format!(
        "ip -n far link add link eth3 secure type macsec sci 2 cipher gcm-aes-256 encrypt on replay on window 0
         ip -n far macsec add secure tx sa 0 pn 1 on key 02 {inbound}
         ip -n far macsec add secure rx sci 1 on
         ip -n far macsec add secure rx sci 1 sa 0 pn 1 on key 01 {outbound}
         ip -n far address add 198.51.100.2/24 dev secure; ip -n far link set secure up
         printf '1 {outbound}\\n2 {inbound}\\n' >keys"
    );
    guest.run(&script).succeeded();
    exchange(
        &mut guest,
        &format!("exec {} eth1 eth2 <keys", program.display()),
        "198.51.100.2",
    );
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn libmlx5_encrypts_on_a_qp_that_linux_has_made() {
    let program = pollux_tests::c_program::on_rdma_core("tests/c/libmlx5_xts");
    let mut guest = Guest::boot(&["model=cx7,crypto=1"], Scratch::with_input(&[]));
    for (key, tweak, sealed) in crate::crypto::vectors::XTS {
        let command = format!("'{}' {key} {tweak}", program.display());
        guest.run(&command).succeeded().printed(sealed);
    }
}
