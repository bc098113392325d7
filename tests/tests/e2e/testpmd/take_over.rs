//! Nothing takes or breaks the kernel's traffic without `--take-over`.

use pollux_tests::built::{pollux, pollux_path};
use pollux_tests::namespace::Namespace;
use pollux_tests::process::run;

use super::typed;

const IN_USE: &str = "--sim problem=default-route";

fn rule(pattern: &str) -> String {
    format!("flow create 0 ingress pattern {pattern} / end actions queue index 0 / end")
}

#[test]
fn a_command_that_would_cut_the_kernel_off_is_refused() {
    let patterns = [
        "eth",
        "eth / ipv4",
        "eth / ipv4 / udp",
        "eth / ipv6",
        "eth type is 0x0806",
        "eth dst is 02:00:7f:00:00:00",
        "eth dst is ff:ff:ff:ff:ff:ff",
        "eth / ipv4 dst spec 192.0.2.0 dst prefix 24",
        "eth / ipv4 src is 198.18.0.1",
        "eth / ipv4 / tcp dst is 22",
        "eth / ipv4 / tcp dst spec 0x8000 dst mask 0x8000",
    ];
    let others = [
        "port config mtu 0 100",
        "set flow_ctrl rx on 0",
        "set link-down port 0",
        "flow isolate 0 0",
        "port stop 0\nport config all max-pkt-len 118",
        &rule("eth / ipv4 / tcp").replace("queue index 0", "drop"),
    ];
    let lines = [patterns.map(rule).join("\n"), others.join("\n")].join("\n");
    let state = "show port info 0\nshow port 0 flow_ctrl\nflow list 0";
    let lines = format!("# mark\n{state}\n# mark\n{lines}\n# mark\n{state}\n# mark");

    let refused = typed(&format!("{IN_USE} -- --flow-isolate-all"), &lines);
    let refusals = refused.stderr.matches("add --take-over").count();
    let expected = patterns.len() + others.len();
    assert_eq!(refusals, expected, "{}", refused.stderr);
    let parts: Vec<_> = refused.stdout.split("# mark").collect();
    assert_eq!(parts[1], parts[3]);

    let allowed = typed(
        &format!("{IN_USE} --take-over -- --flow-isolate-all"),
        &lines,
    );
    assert!(!allowed.stderr.contains("--take-over"));
    allowed.printed("MTU: 100\n").printed("Rx pause: on");
}

#[test]
fn the_mtu_is_not_changed_on_the_way_to_a_refusal() {
    for options in ["", "--flow-isolate-all", "--disable-device-start"] {
        let line = format!("testpmd {IN_USE} -- --max-pkt-len=118 --duration 0 {options}");
        let finished = run(pollux(&line).env("POLLUX_LOG", "info")).failed_with("--take-over");
        assert!(!finished.stderr.contains("the MTU changes"), "{options}");
    }
}

#[test]
fn what_leaves_the_kernel_its_traffic_needs_no_permission() {
    let patterns = [
        "eth / ipv4 / udp dst is 9",
        "eth / ipv4 dst is 239.1.1.1",
        "eth / ipv4 dst spec 203.0.113.0 dst prefix 24 / tcp",
        "eth / ipv4 proto is 132",
        "eth / ipv4 / gre",
        "eth / vlan vid is 100",
        "eth dst is 02:00:00:00:bb:02",
        "eth type is 0x88f7",
    ];
    let unchanged = "port config mtu 0 1500\nset flow_ctrl rx off 0\nset link-up port 0";
    let lines = format!("{}\n{unchanged}", patterns.map(rule).join("\n"));
    let options = format!("{IN_USE} -- --flow-isolate-all --max-pkt-len=1518");
    assert_eq!(typed(&options, &lines).stderr, "");
}

#[test]
fn a_rule_for_a_port_that_is_listened_on_is_refused() {
    let create = rule("eth / ipv4 / tcp dst is 2222");
    let script = format!(
        "ip link set lo up; nc -dl 2222 & trap 'kill $!' EXIT
         until ss -ltn | grep -q 2222; do sleep 0.01; done
         echo '{create}' | {} testpmd {IN_USE} -- -i --flow-isolate-all",
        pollux_path().display()
    );
    Namespace::isolated().shell(&script).printed("--take-over");
}
