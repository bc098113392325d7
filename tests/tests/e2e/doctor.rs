//! `pollux doctor` and `pollux devices`, with each fault of set-up staged around a simulated card.

use std::process::Command;

use pollux_pmd::diagnosis;
use pollux_tests::alone::alone;
use pollux_tests::built::{self, pollux_path};
use pollux_tests::namespace::{Namespace, rerun_isolated};
use pollux_tests::process::run;
use serde_json::Value;

/// A SPEC, the finding's cause and severity, and part of a command that puts it right.
#[rustfmt::skip]
const STAGED: &[(&str, &str, &str, &str)] = &[
    ("problem=vfio", "wrong-driver", "error", "vfio-pci/unbind"),
    ("problem=unbound", "no-driver", "error", "drivers_probe"),
    ("problem=no-mlx5-ib", "no-mlx5-ib", "error", "modprobe mlx5_ib"),
    ("problem=no-verbs-device", "no-verbs-device", "error", "enable_rdma"),
    ("problem=no-verbs-device+bond", "bond", "error", "nomaster"),
    ("problem=no-uverbs", "no-uverbs", "error", "modprobe ib_uverbs"),
    ("problem=no-node+container", "no-node", "error", "--device /dev/infiniband/uverbs"),
    ("problem=no-node", "no-node", "error", "mknod"),
    ("problem=node-mode", "node-mode", "error", "chmod 666"),
    ("problem=security-policy", "security-policy", "error", "audit2allow"),
    ("problem=device-cgroup", "node-refused", "error", "--device"),
    ("problem=no-interface", "no-interface", "error", "netns"),
    ("problem=infiniband", "infiniband", "error", "LINK_TYPE_P1=2"),
    ("net_raw=0", "no-net-raw", "error", "setcap cap_net_raw"),
    ("net_raw=0,problem=container", "no-net-raw", "error", "--cap-add NET_RAW"),
    ("memlock=65536", "memlock", "error", "--memlock=unlimited"),
    ("memlock=100000000", "memlock", "warning", "--memlock=unlimited"),
    ("problem=no-net-admin", "no-net-admin", "note", "cap_net_admin"),
    ("problem=link-down", "link-down", "warning", "ethtool simeth0"),
    ("problem=bond", "bond", "warning", "simeth0 nomaster"),
    ("problem=netvsc,vf=1", "netvsc", "warning", "netvsc driver"),
    ("vf=1", "vf-trust", "note", "vf 0 trust on"),
    ("problem=narrow-slot", "narrow-slot", "warning", "8 GT/s x16"),
    ("problem=remote-numa", "remote-numa", "warning", "--cpunodebind=1"),
    ("problem=pause", "pause", "warning", "rx off tx off"),
    ("problem=no-huge-pages", "no-huge-pages", "warning", "vm.nr_hugepages"),
    ("problem=address", "address", "warning", "isolated mode"),
    ("problem=default-route", "default-route", "warning", "isolated mode"),
    ("problem=default-route6", "default-route", "warning", "isolated mode"),
    ("problem=default-route+bond", "default-route", "warning", "isolated mode"),
    ("problem=default-route+vrf", "default-route", "warning", "isolated mode"),
    ("problem=address+openvswitch", "address", "warning", "isolated mode"),
    ("problem=default-route+bond+openvswitch", "default-route", "warning", "isolated mode"),
    ("problem=interface-down", "link-down", "warning", "simeth0 up"),
    ("devx=0", "no-devx", "note", "UCTX_EN=1"),
    ("seed=1", "cqe-compression", "note", "CQE_COMPRESSION=1"),
    ("seed=1", "read-request", "note", "setpci -s 0000:7f:00.0"),
];

/// The remedies differ in a pod, where the tests themselves may be running.
fn pollux(arguments: &str) -> Command {
    let mut command = built::pollux(arguments);
    command.env_remove("KUBERNETES_SERVICE_HOST");
    command
}

fn findings(report: &Value) -> Vec<&Value> {
    let lists = [&report["machine"], &report["devices"][0]["findings"]];
    lists
        .into_iter()
        .flat_map(|list| list.as_array().unwrap())
        .collect()
}

#[test]
fn each_staged_fault_is_named_with_its_remedy_and_only_errors_fail() {
    for (spec, cause, severity, remedy) in STAGED {
        let doctor = run(&mut pollux(&format!("doctor --json --sim {spec}")));
        let report = doctor.json();
        let finding = findings(&report)
            .into_iter()
            .find(|finding| finding["cause"] == *cause);
        let finding = finding.unwrap_or_else(|| panic!("{spec}: {report:#}"));
        assert_eq!(finding["severity"], *severity, "{spec}");
        assert!(
            finding["remedies"].to_string().contains(remedy),
            "{spec}: {finding:#}"
        );
        assert_eq!(
            doctor.status.code(),
            Some((*severity == "error").into()),
            "{spec}"
        );
    }
}

#[test]
fn capabilities_held_only_in_a_user_namespace_are_named() {
    let inside = Namespace::isolated();
    run(inside.command(pollux_path()).args(["doctor", "--sim="]))
        .succeeded()
        .printed("only within a user namespace");
}

#[test]
fn the_librarys_errors_give_the_doctors_remedies() {
    for (spec, .., remedy) in STAGED.iter().filter(|staged| staged.2 == "error") {
        run(&mut pollux(&format!("l2fwd --duration 0 --sim {spec}"))).failed_with(remedy);
    }
}

#[test]
fn a_sound_card_has_only_notes_and_one_usable_card_is_enough() {
    let report = run(&mut pollux("doctor --json --sim seed=1"))
        .succeeded()
        .json();
    let found = report["devices"][0]["findings"].as_array().unwrap();
    assert!(found.iter().all(|it| it["severity"] == "note"), "{report}");
    assert_eq!(report["devices"][0]["backend"], "devx");
    let cards = "doctor --sim problem=vfio --sim seed=1";
    run(&mut pollux(cards))
        .succeeded()
        .printed("bound to vfio-pci")
        .printed("Usable: 1 of 2");
    assert_eq!(
        run(pollux(cards).args(["-a", "7f:00.0"])).status.code(),
        Some(1)
    );
}

#[test]
fn a_port_that_the_kernel_uses_is_taken_only_when_told() {
    for (problem, held) in [
        ("default-route", "the default route"),
        ("address", "an address"),
    ] {
        let command = format!("l2fwd --duration 0 --sim problem={problem}");
        run(&mut pollux(&command))
            .failed_with(held)
            .failed_with("--take-over");
        run(pollux(&command).arg("--take-over"))
            .succeeded()
            .printed("ssh included");
    }
}

#[test]
fn the_real_kernels_use_of_an_interface_is_found_in_any_table() {
    if rerun_isolated() {
        return;
    }
    let ip = |commands: &str| {
        for command in commands.split_terminator(';') {
            run(Command::new("ip").args(command.split_whitespace())).succeeded();
        }
    };
    #[rustfmt::skip]
    let uses = [
        ("", None),
        ("address add 192.0.2.1/24 dev other", None),
        ("route add default dev port table 100", Some("default-route")),
        ("-6 route add default dev port table 1000", Some("default-route")),
        ("route add default nexthop dev other nexthop dev port", Some("default-route")),
        ("address add 192.0.2.1/32 dev port", Some("address")),
        ("address add 2001:db8::1/64 dev port", Some("address")),
        ("link add top up type bridge; link set port master top; route add default dev top", Some("default-route")),
        ("link add top link port up type macvlan; address add 192.0.2.1/24 dev top", Some("address")),
    ];
    for (commands, cause) in uses {
        ip("link add port up type veth; link add other up type veth");
        ip("link set veth0 up; link set veth1 up");
        ip(commands);
        let found = diagnosis::kernel_use("port").map(|finding| finding.cause);
        assert_eq!(found, cause, "{commands}");
        if commands.contains("top") {
            ip("link delete top");
        }
        ip("link delete port; link delete other");
    }
}

#[test]
fn what_will_cost_packets_is_said_at_start() {
    for (options, warning) in [
        ("--sim problem=pause", "rx off tx off"),
        ("--sim problem=narrow-slot", "Gb/s of the port's 100"),
        ("--sim vf=1 -P", "vf 0 trust on"),
    ] {
        run(&mut pollux(&format!("l2fwd --duration 0 {options}")))
            .succeeded()
            .printed(warning);
    }
    let sound = run(&mut pollux("l2fwd --duration 0 -P --sim=")).succeeded();
    assert!(!sound.stderr.contains("warn"), "{}", sound.stderr);
}

#[test]
fn net_admin_is_needed_only_to_change_the_interface() {
    run(&mut pollux(
        "l2fwd --duration 0 -P --sim problem=no-net-admin",
    ))
    .succeeded();
    run(&mut pollux(
        "l2fwd --duration 0 -P --sim problem=no-net-admin,vf=1",
    ))
    .failed_with("CAP_NET_ADMIN");
}

#[test]
fn reading_the_module_needs_net_admin_and_the_error_says_so() {
    alone(|| {
        let spec = "problem=no-net-admin".parse().unwrap();
        let simulator = pollux_sim::Simulator::start(&[spec]).unwrap();
        let port = pollux_pmd::open(simulator.port(0).pci_address()).unwrap();
        let error = port.module().unwrap_err();
        assert_eq!(error.kind(), pollux_pmd::ErrorKind::PermissionDenied);
        assert!(error.to_string().contains("module's EEPROM"), "{error}");
    });
}

#[test]
fn devices_lists_cards_that_cannot_be_opened_too() {
    let cards = "devices --sim model=cx4lx,mtu=9000,net_raw=0 --sim problem=vfio";
    run(&mut pollux(cards))
        .succeeded()
        .printed("ConnectX-4 Lx")
        .printed("vfio-pci");
    let report = run(pollux(cards).args(["--json", "-a", "simeth0"]))
        .succeeded()
        .json();
    assert_eq!(report["devices"].as_array().unwrap().len(), 1);
    assert_eq!(report["devices"][0]["interfaces"][0]["mtu"], 9000);
    run(pollux(cards).args(["-a", "7f:00.5"]))
        .failed_with("choose from 0000:7f:00.0, 0000:7f:00.1");
}
