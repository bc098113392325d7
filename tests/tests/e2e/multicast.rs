//! Joining IP multicast groups: the port gets their traffic, and the kernel their queries.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpNumber, PacketBuilder};
use pollux_pmd::flow::{Action, Ipv4, Rule, Udp};
use pollux_pmd::{ErrorKind, MacAddress, Port, PortConfig, Result};
use pollux_sim::Fault;
use pollux_tests::flows::{Carried, Flow, tagged};
use pollux_tests::frames::SOURCE_MAC;
use pollux_tests::rig::{Fate, Rig};

const FEED: &str = "239.1.2.3";
/// It has the Ethernet address of `FEED`.
const ALIAS: &str = "239.129.2.3";
const FEED6: &str = "ff3e::8000:1";
const OURS: Fate = Fate::Queue(0);

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn flow(group: &str, port: u16) -> Flow {
    let source = ip(if ip(group).is_ipv4() {
        "10.0.0.1"
    } else {
        "fd00::1"
    });
    let [from, to] = [source, ip(group)].map(|it| SocketAddr::from((it, port)).to_string());
    Flow::new(Carried::Udp, &from, &to)
}

fn data(group: &str) -> Vec<u8> {
    flow(group, 5000).frame(MacAddress::of_group(ip(group)).0)
}

/// An IGMP query, or an MLD query after its router alert, sent to this address.
fn query(to: &str) -> Vec<u8> {
    let link = PacketBuilder::ethernet2(SOURCE_MAC, MacAddress::of_group(ip(to)).0);
    let mut frame = Vec::new();
    match ip(to) {
        IpAddr::V4(to) => {
            let igmp = [&[0x11, 100, 0xee, 0x9b][..], &[0; 28]].concat();
            link.ipv4([10, 0, 0, 1], to.octets(), 1)
                .write(&mut frame, IpNumber::IGMP, &igmp)
        }
        IpAddr::V6(to) => {
            let mld = [&[58, 0, 5, 2, 0, 0, 1, 0, 130][..], &[0; 23]].concat();
            let router = (0xfe80_u128 << 112 | 1).to_be_bytes();
            link.ipv6(router, to.octets(), 1)
                .write(&mut frame, IpNumber::IPV6_ICMP, &mld)
        }
    }
    .unwrap();
    if ip(to).is_ipv6() {
        frame[20] = IpNumber::IPV6_HEADER_HOP_BY_HOP.0;
    }
    frame
}

#[test]
fn groups_that_share_an_address_come_and_go_independently() {
    assert_eq!(data(FEED)[..6], data(ALIAS)[..6]);
    for spec in ["", "vf=1"] {
        let mut rig = Rig::started(spec, &PortConfig::new());
        let taken = |rig: &mut Rig| [FEED, ALIAS].map(|it| rig.fate(&data(it)) == OURS);
        assert_eq!(taken(&mut rig), [false, false]);
        rig.port.join(ip(FEED)).unwrap();
        assert_eq!(taken(&mut rig), [true, false], "{spec}");
        rig.port.join(ip(ALIAS)).unwrap();
        rig.port.join(ip(ALIAS)).unwrap();
        assert_eq!(taken(&mut rig), [true, true], "{spec}");
        assert_eq!(rig.card.cable().kernel_groups(), [FEED, ALIAS].map(ip));
        rig.port.leave(ip(FEED)).unwrap();
        assert_eq!(taken(&mut rig), [false, true], "{spec}");
        assert_eq!(rig.card.cable().kernel_groups(), [ip(ALIAS)]);

        rig.port
            .add_address(MacAddress::of_group(ip(FEED)))
            .unwrap();
        rig.port.leave(ip(ALIAS)).unwrap();
        rig.port.leave(ip(ALIAS)).unwrap();
        assert_eq!(taken(&mut rig), [true, true], "{spec}");
        assert!(rig.card.cable().kernel_groups().is_empty());
    }
}

#[test]
fn the_kernel_gets_the_queries_and_the_port_the_traffic() {
    let mut rig = Rig::started("", &PortConfig::new());
    for group in [FEED, FEED6] {
        rig.port.join(ip(group)).unwrap();
        assert_eq!(rig.fate(&data(group)), OURS, "{group}");
    }
    for to in [FEED, FEED6] {
        assert_eq!(rig.fate(&query(to)), Fate::Kernel, "{to}");
    }
    for everyone in ["224.0.0.1", "ff02::1"] {
        assert_ne!(rig.fate(&query(everyone)), OURS, "{everyone}");
        // Linux is always in these groups, but a simulated interface only once it has joined.
        rig.port.join(ip(everyone)).unwrap();
        assert_eq!(rig.fate(&query(everyone)), Fate::Kernel, "{everyone}");
        rig.port.leave(ip(everyone)).unwrap();
    }
    assert_eq!(rig.fate(&query("ff02::1:ff00:7")), OURS, "a solicited node");
    let mut later_fragment = data(FEED);
    later_fragment[21] = 100;
    assert_eq!(rig.fate(&later_fragment), OURS);

    rig.port.leave(ip(FEED6)).unwrap();
    assert_eq!(rig.fate(&query("ff02::1")), OURS);
    rig.port.add_vlan(7).unwrap();
    assert_eq!(rig.fate(&tagged(&data(FEED), 7)), OURS);
    assert_ne!(rig.fate(&tagged(&data(FEED), 8)), OURS);
}

#[test]
fn a_groups_flows_are_spread_by_rss_on_a_virtual_function_too() {
    let mut rig = Rig::started("vf=1", &PortConfig::new().rx_queues(4));
    for group in [FEED, FEED6] {
        rig.port.join(ip(group)).unwrap();
        for flow in (1..20).map(|port| flow(group, port)) {
            let queue = rig.port.rss().queue(&flow.tuple()).unwrap();
            let frame = flow.frame(MacAddress::of_group(ip(group)).0);
            assert_eq!(rig.fate(&frame), Fate::Queue(queue), "{flow:?}");
        }
    }
}

#[test]
fn more_groups_than_a_socket_holds_outlast_a_stop_and_end_with_the_port() {
    let mut rig = Rig::stopped("", &PortConfig::new());
    let most = rig.port.capabilities().max_groups;
    let all = (0..most).map(|n| IpAddr::from([239, 0, (n >> 8) as u8, n as u8]));
    let all: Vec<_> = all.collect();
    rig.port
        .change_filters(|it| it.groups.extend(&all))
        .unwrap();
    let refusal = rig.port.join(ip(FEED)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Exhausted);
    rig.port
        .change_filters(|it| it.groups.retain(|group| *group < all[50]))
        .unwrap();
    for _ in 0..2 {
        assert_eq!(rig.card.cable().kernel_groups(), all[..50]);
        rig.port.start().unwrap();
        assert_eq!(rig.fate(&data("239.0.0.49")), OURS);
        rig.port.stop().unwrap();
    }
    drop(rig.port);
    assert!(rig.card.cable().kernel_groups().is_empty());
}

#[test]
fn an_isolated_port_joins_for_its_rules() {
    let mut rig = Rig::started("vf=1", &PortConfig::new());
    rig.port.set_isolated(true).unwrap();
    rig.port.join(ip(FEED)).unwrap();
    assert_eq!(rig.fate(&data(FEED)), Fate::Kernel);
    let rule = Rule::new(Action::Queue(0)).matching(Ipv4::new());
    rig.port
        .add_flow(&rule.matching(Udp::new().destination(5000)))
        .unwrap();
    assert_eq!(rig.fate(&data(FEED)), OURS);
    assert_eq!(rig.fate(&query(FEED)), Fate::Kernel);
}

#[test]
fn a_refused_change_leaves_the_groups_as_they_were() {
    let mut rig = Rig::started("", &PortConfig::new());
    rig.port.join(ip(FEED)).unwrap();
    type Change = fn(&mut Port) -> Result<()>;
    let too_many: Change = |port| {
        port.change_filters(|it| {
            it.groups = (0..30).map(|n| [239, 0, 0, n].into()).collect();
            it.vlans.extend(1..100);
        })
    };
    let refusals: [(Change, &str); 4] = [
        (|port| port.join([10, 0, 0, 1]), "no multicast group"),
        (|port| port.set_promiscuous(true), "queries"),
        (|port| port.set_all_multicast(true), "queries"),
        (too_many, "2048 filters"),
    ];
    for (change, cause) in refusals {
        let message = change(&mut rig.port).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(rig.card.cable().kernel_groups(), [ip(FEED)]);
        assert_eq!(rig.fate(&data(FEED)), OURS);
    }
    rig.card.cable().fault(Fault::Removal);
    let refusal = rig.port.join(ip(ALIAS)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Removed);
}
