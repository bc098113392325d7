//! The matches and edits of the root table, where stock is the judge: the same commands must do the
//! same on it, on our driver and in our testpmd.

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use pollux_tests::flows::{Carried, Flow, in_gre, in_vxlan, tagged};
use pollux_tests::frames::{SOURCE_MAC, STRANGER_MAC};
use pollux_tests::testpmd::{Driver, Outcome, Testpmd, assert_has};

const ALL: &[Driver] = &[Driver::Stock, Driver::Plugin, Driver::Command];

pub fn ipv4(ttl: u8) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ipv4([10, 0, 0, 1], [10, 0, 0, 2], ttl)
}

pub fn ipv6(hops: u8) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ipv6([1; 16], [2; 16], hops)
}

macro_rules! built {
    ($headers:expr, $($rest:expr),+) => {{
        let mut frame = Vec::new();
        $headers.write(&mut frame, $($rest),+).unwrap();
        frame
    }};
}
pub(super) use built;

pub fn udp(port: u16) -> Vec<u8> {
    Flow::udp_to(port).frame(STRANGER_MAC)
}

pub fn in_udp(port: u16, header: &[u8], inner: &[u8]) -> Vec<u8> {
    built!(ipv4(64).udp(1000, port), &[header, inner].concat())
}

fn in_ip(protocol: u8, header: &[u8], inner: &[u8]) -> Vec<u8> {
    built!(ipv4(64), protocol.into(), &[header, inner].concat())
}

pub fn with_byte(mut frame: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    frame[at] = byte;
    frame
}

/// A pattern after `eth`, and a frame that it matches if given 1 but not if given 2.
type Case<'a> = (&'a str, &'a dyn Fn(u8) -> Vec<u8>);

/// Each rule must mark just its own frame.
fn assert_matches(port: (&str, &str), cases: &[Case]) {
    let (mut before, mut after) = ("set verbose 1".to_owned(), String::new());
    for (n, (pattern, _)) in cases.iter().enumerate() {
        before += &format!(
            "\nflow create 0 ingress pattern eth {pattern} / end actions mark id {n} / count / queue index 0 / end"
        );
        after += &format!("flow query 0 {n} count\n");
    }
    let frames = |variant| cases.iter().map(move |case| case.1(variant));
    for &driver in ALL {
        let testpmd = Testpmd {
            driver,
            after: &after,
            awaited: " hits: 1",
            ports: &[(port.0, if driver == Driver::Stock { port.1 } else { "" })],
            options: "--flow-isolate-all",
            before: &before,
            input: &frames(2).chain(frames(1)).collect::<Vec<_>>(),
            ..Testpmd::default()
        };
        let outcome = testpmd.forward(cases.len());
        assert_eq!(outcome.sent[0], frames(1).collect::<Vec<_>>());
        for (mark, received) in outcome.received().iter().enumerate() {
            assert_has(received, &[&format!("FDIR matched ID={mark:#x}")]);
        }
        assert_has(&outcome.report, &[&format!("no_rule {}\n", cases.len())]);
        for frame in frames(1) {
            assert_has(
                &outcome.stdout,
                &[&format!(" hits: 1\n bytes: {}\n", frame.len() + 4)],
            );
        }
    }
}

#[test]
fn the_fixed_parsers_fields_are_matched() {
    let tcp = |n| ipv4(64).tcp(1, 2, 3, u16::from(n));
    let cases: [Case; _] = [
        ("/ ipv4 / tcp flags is 2", &|n| match n {
            1 => built!(tcp(n).syn(), &[0; 9]),
            _ => built!(tcp(n).syn().ack(1), &[0; 9]),
        }),
        ("/ ipv4 ttl is 1", &|n| built!(ipv4(n).udp(1, 9), &[0; 20])),
        ("/ ipv4 tos is 0x41", &|n| with_byte(udp(9), 15, 0x40 + n)),
        ("/ ipv6 hop is 1", &|n| built!(ipv6(n).udp(1, 9), &[0; 9])),
        ("/ ipv6 flow is 1", &|n| {
            with_byte(built!(ipv6(9).udp(1, 9), &[0; 9]), 17, n)
        }),
        (
            "/ ipv4 fragment_offset spec 1 fragment_offset last 0x3fff fragment_offset mask 0x3fff",
            &|n| with_byte(udp(9), 20, 0x20 * n),
        ),
        ("has_vlan is 1 / ipv4 / udp dst is 7", &|n| match n {
            1 => tagged(&udp(7), 0),
            _ => udp(7),
        }),
        ("type is 0x88a8 / vlan vid is 5", &|n| {
            let kind = if n == 1 { [0x88, 0xa8] } else { [0x81, 0] };
            let inner = tagged(&udp(9), 9);
            [&inner[..12], &kind, &[0, 5], &inner[12..]].concat()
        }),
        ("/ ipv4 / esp spi is 1", &|n| {
            in_ip(50, &[0, 0, 0, n], &[0; 40])
        }),
        ("/ ipv4 / gre / gre_key value is 1", &|n| {
            in_gre(&udp(9), n.into())
        }),
        ("/ ipv4 / nvgre tni is 1", &|n| {
            in_ip(47, &[0x20, 0, 0x65, 0x58, 0, 0, n, 0], &udp(9))
        }),
    ];
    assert_matches(("", ""), &cases);
}

#[test]
fn each_profile_of_the_flex_parser_has_its_protocols() {
    let geneve = |vni, port| {
        let header = [1, 0, 0x65, 0x58, 0, 0, vni, 0, 1, 2, 3, 0];
        in_udp(6081, &header, &udp(port))
    };
    let gpe = |n| in_udp(4790, &[0x0c, 0, 0, 1, 0, 0, n, 0], &udp(9)[14..]);
    let gtpu = |teid, port| {
        let header = [0x34, 0xff, 0, 68, 0, 0, 0, teid, 0, 0, 0, 0x85, 1, 0, 9, 0];
        in_udp(2152, &header, &udp(port)[14..])
    };
    let label = |n: u8| [0, 0, n << 4 | 1, 64];
    let first: [Case; _] = [
        ("/ ipv4 / udp / geneve vni is 1", &|n| geneve(n, 9)),
        ("/ ipv4 / udp / geneve / eth / ipv4 / udp dst is 1", &|n| {
            geneve(9, n.into())
        }),
        (
            "/ ipv4 / udp / vxlan-gpe vni is 1 / ipv4 / udp dst is 9",
            &gpe,
        ),
    ];
    let mpls: [Case; _] = [
        (
            "/ ipv4 / udp / mpls label is 1 / ipv4 / udp dst is 9",
            &|n| in_udp(6635, &label(n), &udp(9)[14..]),
        ),
        ("/ ipv4 / gre / mpls label is 1", &|n| {
            in_ip(47, &[[0, 0, 0x88, 0x47], label(n)].concat(), &udp(9)[14..])
        }),
    ];
    let icmp: [Case; _] = [
        ("/ ipv4 / icmp type is 8 seq is 1", &|n| {
            built!(ipv4(64).icmpv4_echo_request(7, n.into()), &[0; 20])
        }),
        ("/ ipv4 / icmp type is 3 code is 1", &|n| {
            in_ip(1, &[3, n], &[0; 40])
        }),
        ("/ ipv6 / icmp6 type is 129", &|n| {
            built!(ipv6(64), 58.into(), &[128 + n; 8])
        }),
    ];
    let gtp: [Case; _] = [
        ("/ ipv4 / udp / gtp teid is 1 msg_type is 255", &|n| {
            gtpu(n, 9)
        }),
        ("/ ipv4 / udp / gtp / ipv4 / udp dst is 1", &|n| {
            gtpu(9, n.into())
        }),
    ];
    assert_matches(("", "l3_vxlan_en=1"), &first);
    assert_matches(("flex=1", ""), &mpls);
    assert_matches(("flex=2", ""), &icmp);
    assert_matches(("flex=3", ""), &gtp);
}

/// Requires each frame to leave as the one beside it.
pub fn assert_edits(drivers: &[Driver], commands: &str, cases: &[[Vec<u8>; 2]]) -> Vec<Outcome> {
    let (input, expected): (Vec<_>, Vec<_>) = cases.iter().cloned().map(|[a, b]| (a, b)).unzip();
    let run = |&driver| {
        let testpmd = Testpmd {
            driver,
            // This makes room for metadata in packets, which a driver looks for as it starts.
            set_up: "port config 0 tx_metadata 0",
            before: commands,
            input: &input,
            ..Testpmd::default()
        };
        let outcome = testpmd.forward(cases.len());
        assert_eq!(
            outcome.sent[0], expected,
            "{}{}",
            outcome.stdout, outcome.stderr
        );
        outcome
    };
    drivers.iter().map(run).collect()
}

#[test]
fn rewritten_headers_keep_their_checksums_right() {
    let commands = "set verbose 1
flow create 0 ingress pattern eth / ipv4 / udp dst is 1 / end actions set_ipv4_src ipv4_addr 192.0.2.7 / set_tp_src port 5000 / set_mac_dst mac_addr 02:11:22:33:44:55 / flag / queue index 0 / end
flow create 0 ingress pattern eth / ipv6 / tcp dst is 80 / end actions set_ipv6_dst ipv6_addr 2001:db8::9 / set_tp_dst port 8080 / set_meta data 0xcafe mask 0xffff / queue index 0 / end
flow create 0 ingress pattern eth / ipv4 / tcp / end actions dec_ttl / inc_tcp_seq value 1000 / queue index 0 / end
flow create 0 ingress pattern eth / vlan vid is 5 / end actions of_set_vlan_vid vlan_vid 6 / queue index 0 / end
flow create 0 egress pattern eth / ipv6 / udp / end actions set_ttl ttl_value 7 / set_ipv6_dscp dscp_value 1 / end";
    let translated = Flow::new(Carried::Udp, "192.0.2.7:5000", "10.0.0.2:1");
    let web = |to| Flow::new(Carried::Tcp, "[fd00::1]:999", to).frame(STRANGER_MAC);
    let tcp = |ttl, sequence| built!(ipv4(ttl).tcp(1, 2, sequence, 4), &[7; 9]);
    let udp6 = |hops| built!(ipv6(hops).udp(1, 2), &[7; 9]);
    let cases = [
        [udp(1), translated.frame([2, 0x11, 0x22, 0x33, 0x44, 0x55])],
        [web("[fd00::2]:80"), web("[2001:db8::9]:8080")],
        [tcp(64, u32::MAX), tcp(63, 999)],
        [tagged(&udp(2), 0xe005), tagged(&udp(2), 0xe006)],
        [udp6(64), with_byte(udp6(7), 15, 0x40)],
    ];
    for outcome in assert_edits(ALL, commands, &cases) {
        assert_has(outcome.received()[0], &["RTE_MBUF_F_RX_FDIR "]);
        assert_has(outcome.received()[1], &["Rx metadata: 0xcafe"]);
        assert_eq!(outcome.stdout.matches("Rx metadata").count(), 1);
    }
}

#[test]
fn tunnels_are_taken_off_and_put_on() {
    let outer = "eth src is 02:00:00:00:aa:01 dst is 02:00:00:00:bb:02 type is 0x0800";
    let commands = format!(
        "set raw_decap 0 eth / ipv4 / gre / gre_key / end_set
set raw_encap 0 {outer} / end_set
set raw_decap 1 eth / end_set
set raw_encap 1 {outer} / ipv4 src is 10.0.0.1 dst is 10.0.0.2 proto is 47 ttl is 64 / gre protocol is 0x0800 / end_set
set raw_encap 2 {outer} / ipv4 src is 10.0.0.1 dst is 10.0.0.2 proto is 17 ttl is 64 / udp src is 1000 dst is 4789 / vxlan vni is 6 / end_set
port config 0 tx_metadata 77
set vxlan ip-version ipv4 vni 6 udp-src 1000 udp-dst 4789 ip-src 10.0.0.1 ip-dst 10.0.0.2 eth-src 02:00:00:00:aa:01 eth-dst 02:00:00:00:bb:02
flow create 0 egress pattern eth / ipv4 / udp dst is 6 / end actions vxlan_encap / end
flow create 0 ingress pattern eth / ipv4 / udp / vxlan vni is 5 / end actions vxlan_decap / queue index 0 / end
flow create 0 ingress pattern eth / ipv4 / gre / end actions raw_decap index 0 / raw_encap index 0 / queue index 0 / end
flow create 0 egress pattern eth / ipv4 / udp dst is 3 / end actions raw_decap index 1 / raw_encap index 1 / end
flow create 0 egress pattern meta data is 77 / eth / ipv4 / udp dst is 4 / end actions raw_encap index 2 / end
flow create 0 egress pattern meta data is 78 / eth / ipv4 / udp dst is 5 / end actions raw_encap index 2 / end"
    );
    // testpmd's IPv4 header allows fragments, and its UDP header has no checksum.
    let fragmentable = |mut frame: Vec<u8>| {
        let checksum = u16::from_be_bytes([frame[24], frame[25]]) + 0x4000;
        frame[24..26].copy_from_slice(&checksum.to_be_bytes());
        with_byte(frame, 20, 0)
    };
    let in_tunnel = |port| {
        let mut frame = fragmentable(in_vxlan(&udp(port), 6));
        frame[40..42].fill(0);
        frame
    };
    let cases = [
        [in_vxlan(&udp(1), 5), udp(1)],
        [in_gre(&udp(2), 9), udp(2)],
        [
            udp(3),
            fragmentable(in_ip(47, &[0, 0, 8, 0], &udp(3)[14..])),
        ],
        [udp(4), in_tunnel(4)],
        [udp(6), in_tunnel(6)],
        [udp(5), udp(5)],
    ];
    assert_edits(ALL, &commands, &cases);
}
