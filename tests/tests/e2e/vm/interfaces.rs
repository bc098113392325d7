//! The kernel's own use of the cards, and Pollux beside it.

use pollux_tests::guest::Guest;

use super::{TWO_HOSTS, cabled_guest};

pub fn statistic(guest: &mut Guest, ethtool: &str, name: &str) -> u64 {
    let (all, label) = (guest.run(ethtool).succeeded().stdout, format!("{name}: "));
    let value = all.lines().find_map(|it| it.trim().strip_prefix(&label));
    value.expect(name).parse().unwrap()
}

/// Sends so many bytes over TCP to an address of the far side.
pub fn transfer(guest: &mut Guest, address: &str, bytes: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let sent: Vec<u8> = (0..bytes).map(|_| random.u8(..)).collect();
    std::fs::write(guest.scratch.path("sent"), &sent).unwrap();
    let server = guest.start(&format!(
        "ip netns exec far nc -lnv {address} 5001 >received"
    ));
    guest.wait_for_output(&server, "Listening");
    guest
        .run(&format!("nc -N {address} 5001 <sent"))
        .succeeded();
    guest.finish(server).succeeded();
    assert!(std::fs::read(guest.scratch.path("received")).unwrap() == sent);
}

fn tcp_is_segmented_by_the_card(guest: &mut Guest) {
    const BYTES: usize = 4 << 20;
    transfer(guest, "192.0.2.2", BYTES);
    assert!(statistic(guest, "ethtool -S eth0", "tx_tso_bytes") > 1 << 20);
    let on_the_wire = statistic(guest, "ethtool -S eth0", "tx_packets_phy");
    assert!(on_the_wire as usize > BYTES / 1500);
    let far = "ip netns exec far ethtool -S eth1";
    assert!(statistic(guest, far, "rx_bytes_phy") as usize > BYTES);
    assert!(statistic(guest, far, "rx_csum_complete") as usize > BYTES / 1500);
}

/// The kernel puts these rules in firmware tables of its own, a table for each kind and priority.
fn ethtools_rules_steer_and_drop(guest: &mut Guest) {
    const TRAFFIC: &str = "ip netns exec far bash -c \
        'for port in 4001 4001 4001 4002 4002; do echo >/dev/udp/192.0.2.1/$port; done'
        ping -c 1 -w 60 192.0.2.2";
    let refused = |guest: &mut Guest| {
        let table = guest
            .run("awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp")
            .succeeded();
        table.stdout.trim().parse::<u64>().unwrap()
    };
    let rules = "ethtool -X eth0 equal 1; ethtool -K eth0 ntuple on
        ethtool -N eth0 flow-type udp4 dst-port 4001 action 1 loc 1 &&
        ethtool -N eth0 flow-type udp4 src-ip 192.0.2.2 dst-port 4002 action -1 loc 2";
    guest.run(rules).succeeded();
    for (change, steered, delivered) in [
        ("true", 3, 3),
        ("ethtool -N eth0 delete 1; ethtool -N eth0 delete 2", 0, 5),
    ] {
        guest.run(change).succeeded();
        let before = (
            statistic(guest, "ethtool -S eth0", "rx1_packets"),
            refused(guest),
        );
        guest.run(TRAFFIC).succeeded();
        let after = (
            statistic(guest, "ethtool -S eth0", "rx1_packets"),
            refused(guest),
        );
        assert_eq!(
            (after.0 - before.0, after.1 - before.1),
            (steered, delivered)
        );
    }
}

fn isolated_mode_takes_only_what_its_rule_names(guest: &mut Guest, backend: &str) {
    let testpmd = guest.start(&format!(
        "rm -f enough
        {{
            echo 'flow create 0 ingress pattern eth / ipv4 / udp dst is 4000 / end \
                  actions queue index 0 / end'
            echo start
            until [ -e enough ]; do sleep 0.5; done
            echo stop
        }} | pollux testpmd -a mlx5_0,backend={backend} -- -i --flow-isolate-all --forward-mode=rxonly"
    ));
    guest.wait_for_output(&testpmd, "packet forwarding");
    let traffic =
        "ip netns exec far bash -c 'for _ in 1 2 3 4 5; do echo >/dev/udp/192.0.2.1/4000; done'
        ping -c 3 -i 0.2 -w 60 192.0.2.2
        touch enough";
    guest.run(traffic).succeeded().printed("3 received");
    guest.finish(testpmd).succeeded().printed("RX-packets: 5 ");
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn the_kernels_interfaces_carry_traffic_and_answer_their_tools() {
    let mut guest = cabled_guest();
    guest.run(TWO_HOSTS).succeeded();
    tcp_is_segmented_by_the_card(&mut guest);
    ethtools_rules_steer_and_drop(&mut guest);
    for backend in ["verbs", "devx"] {
        isolated_mode_takes_only_what_its_rule_names(&mut guest, backend);
    }
    for (script, expected) in [
        ("ethtool -t eth0", "Loopback Test\t 0"),
        ("ethtool eth0", "Speed: 100000Mb/s"),
        ("ethtool -m eth0", "SIMULATED CABLE"),
        ("ethtool -A eth0 rx on; ethtool -a eth0", "RX:\t\ton"),
        ("devlink dev info pci/0000:00:10.0", "fw.version 16.35.3006"),
        ("rdma link show mlx5_0/1", "state ACTIVE"),
        (
            "ip link set eth0 mtu 9000; ip -n far link set eth1 mtu 9000
            ping -c 1 -w 60 -M do -s 8972 192.0.2.2",
            "1 received",
        ),
        (
            "ip link add link eth0 name tagged up type vlan id 7
            ip -n far link add link eth1 name tagged up type vlan id 7
            ip address add 198.51.100.1/24 dev tagged
            ip -n far address add 198.51.100.2/24 dev tagged
            ping -c 1 -w 60 198.51.100.2",
            "1 received",
        ),
    ] {
        guest.run(script).succeeded().printed(expected);
    }
    guest.shut_down();
}

/// The causes of the errors that `doctor` finds.
fn errors(guest: &mut Guest, prefix: &str) -> Vec<String> {
    let report = guest.run(&format!("{prefix} pollux doctor --json")).json();
    let lists = [&report["machine"], &report["devices"][0]["findings"]];
    let findings = lists.into_iter().flat_map(|it| it.as_array().unwrap());
    let errors = findings.filter(|it| it["severity"] == "error");
    errors
        .map(|it| it["cause"].as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn doctor_is_right_about_what_keeps_a_port_from_working() {
    const TRY: &str = "pollux selftest -a 00:10.0 --only 'one frame'";
    const LOW_LIMIT: &str = "prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock";
    let mut guest = cabled_guest();
    assert_eq!(errors(&mut guest, ""), [""; 0]);

    assert_eq!(errors(&mut guest, LOW_LIMIT), ["memlock"]);
    let limited = guest.run(&format!("{LOW_LIMIT} {TRY}"));
    assert!(
        !limited
            .printed("locked memory is limited to 64 KiB")
            .status
            .success()
    );

    guest.run("rmmod mlx5_ib").succeeded();
    assert_eq!(errors(&mut guest, ""), ["no-mlx5-ib"]);
    guest.run(TRY).failed_with("modprobe mlx5_ib");

    // The cards must also come through being torn down.
    guest
        .run("rmmod mlx5_core; modprobe -a mlx5_core mlx5_ib")
        .succeeded();
    assert_eq!(errors(&mut guest, ""), [""; 0]);
    guest.run(TRY).succeeded();
    guest.shut_down();
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn a_removal_reaches_the_program_through_the_kernel() {
    let scratch = pollux_tests::capture::Scratch::with_input(&[]);
    let mut guest = Guest::boot(&["gen=64,removal=2000"], scratch);
    guest
        .run("pollux l2fwd -a mlx5_0 -P")
        .failed_with("removed");
    guest.run("dmesg").printed("PCI slot is unavailable");
}
