//! Which driver gets a card, and the names by which its port is found.

use pollux_tests::built::on_simulator;
use pollux_tests::process::{Finished, Running};
use pollux_tests::{c_program, dpdk};

const VIRTUAL: &str = "--no-pci --vdev=net_pollux0,pci=7f:00.0";
const STOCK: &str = "driver=mlx5,dv_flow_en=0";

/// Runs the commands in testpmd, on two cards.
fn testpmd(devices: &str, commands: &str) -> Finished {
    let mut command = on_simulator(&["", ""], "dpdk-testpmd");
    dpdk::with_plugin(&mut command).args(devices.split(' '));
    let mut testpmd = Running::spawn(command.args(["--", "-i", "--total-num-mbufs=8192"]));
    testpmd.type_line(&format!("{commands}\nshow port summary all\nquit"));
    testpmd.finish().succeeded()
}

/// The name and the driver of each port at the end.
fn ports(run: &Finished) -> Vec<String> {
    let (_, summary) = run.stdout.rsplit_once("Port MAC Address").unwrap();
    let rows = summary.lines().skip(1);
    rows.take_while(|row| row.starts_with(|first: char| first.is_ascii_digit()))
        .map(|row| row.split_whitespace().collect::<Vec<_>>()[2..4].join(" "))
        .collect()
}

#[test]
fn the_plugin_gets_the_cards_that_are_not_left_to_stock() {
    let devices = format!("-a 7f:00.0 -a 7f:00.1,{STOCK}");
    let both = ["0000:7f:00.0 net_pollux", "0000:7f:00.1 mlx5_pci"];
    assert_eq!(ports(&testpmd(&devices, "")), both);

    // A card keeps its driver until it is detached.
    let again = "port stop all\nport close 0\nport attach 0000:7f:00.0\n\
                 port close 1\nport attach 0000:7f:00.1,dv_flow_en=0";
    assert_eq!(ports(&testpmd(&devices, again)), both);
}

#[test]
fn a_card_in_use_is_refused() {
    let stock = format!("-a 7f:00.0,{STOCK}");
    for (devices, driver) in [
        (VIRTUAL, "net_pollux"),
        ("-a 7f:00.0", "net_pollux"),
        (&stock, "mlx5_pci"),
    ] {
        let run = testpmd(devices, "port attach net_pollux5,pci=7f:00.0");
        assert_eq!(ports(&run), [format!("0000:7f:00.0 {driver}")]);
        run.printed(&format!("0000:7f:00.0 is in use as port 0, by {driver}"));
    }
    for devices in ["-a 7f:00.0", "-a 7f:1f.7 --vdev=net_pollux0,pci=7f:00.0"] {
        let attach = format!("port attach 0000:7f:00.0\nport attach 0000:7f:00.0,{STOCK}");
        let run = testpmd(devices, &attach);
        assert_eq!(ports(&run), ["0000:7f:00.0 net_pollux"]);
    }
}

fn member_key() -> &'static str {
    match c_program::dpdk_release() {
        release if release < (23, 11) => "slave",
        _ => "member",
    }
}

#[test]
fn a_virtual_device_is_found_by_its_cards_address() {
    let key = member_key();
    let second = "--vdev=net_pollux1,pci=7f:00.1";
    let bond = format!("--vdev=net_bonding0,mode=1,{key}=0000:7f:00.1,{key}=net_pollux0");
    let run = testpmd(
        &format!("{VIRTUAL} {second} {bond}"),
        "show bonding config 2",
    );
    run.printed("s (2): [1 0]");

    let run = testpmd(
        &format!("{VIRTUAL} {second}"),
        "port stop 0\ndevice detach 0000:7f:00.0",
    );
    assert_eq!(ports(&run), ["0000:7f:00.1 net_pollux"]);
}

#[test]
fn bonding_and_failsafe_fail_over() {
    let key = member_key();
    let bond = format!(
        "-a 7f:00.0 -a 7f:00.1 --vdev=net_bonding0,mode=1,{key}=0000:7f:00.0,{key}=0000:7f:00.1,primary=0000:7f:00.0"
    );
    let failsafe = "-a 7f:00.7 --vdev=net_failsafe0,dev(0000:7f:00.0),dev(0000:7f:00.1)";
    for (upper, devices) in [("net_bonding0", bond.as_str()), ("net_failsafe0", failsafe)] {
        let mut command = std::process::Command::new(c_program::with_simulator("tests/c/failover"));
        dpdk::with_plugin(&mut command)
            .args(devices.split(' '))
            .env("UPPER", upper);
        Running::spawn(&mut command)
            .finish()
            .succeeded()
            .printed("net_pollux");
    }
}
