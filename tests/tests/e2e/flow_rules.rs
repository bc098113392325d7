//! Flow rules: what they match, what they do, and in which order.

mod classifier;
mod groups;
mod limits;
mod replacing;
mod root;
mod shared;

use std::net::{Ipv4Addr, Ipv6Addr};

use pollux_pmd::flow::{
    Action, Ethernet, Gre, Header, Ipv4, Ipv6, Masked, Rule, Tcp, Udp, Vlan, Vxlan,
};
use pollux_pmd::{ErrorKind, MacAddress, PortConfig, Rss, RxOffloads};
use pollux_tests::flows::{Carried, Flow, in_gre, in_vxlan, not_ip, tagged};
use pollux_tests::frames::{SOURCE_MAC, STRANGER_MAC};
use pollux_tests::rig::{Fate, Rig};

/// Four queues, of which the filters use only the first.
fn rig() -> Rig {
    let config = PortConfig::new().rx_queues(4).rss(Rss::off());
    Rig::started(
        "",
        &config.rx_offloads(RxOffloads::FLOW_MARK | RxOffloads::RSS_HASH),
    )
}

fn udp_to(port: u16, action: Action) -> Rule {
    Rule::new(action)
        .matching(Ipv4::new())
        .matching(Udp::new().destination(port))
}

fn with_pattern(pattern: &[Header]) -> Rule {
    pattern
        .iter()
        .copied()
        .fold(Rule::new(Action::Queue(2)), Rule::matching)
}

#[test]
fn each_header_matches_its_frames_and_not_their_neighbours() {
    let mut rig = rig();
    let mac = rig.mac();
    let frame = |carried, source, destination| Flow::new(carried, source, destination).frame(mac);
    let udp = |port| Flow::udp_to(port).frame(mac);
    let tcp6 = |source| frame(Carried::Tcp, source, "[fd01::1]:80");
    let subnet = Masked::prefix(Ipv4Addr::new(10, 0, 0, 0), 24);
    let (ipv4, any_udp) = (Header::from(Ipv4::new()), Header::from(Udp::new()));
    let service_tagged = [&udp(9)[..12], &[0x88, 0xa8, 0, 7], &udp(9)[12..]].concat();
    let host6: Ipv6Addr = "fd00::1".parse().unwrap();
    #[rustfmt::skip]
    let cases: [(&[Header], _, _); 13] = [
        (&[Ethernet::new().ethertype(0x88b5).into()], not_ip(mac), udp(9)),
        (&[Ethernet::new().destination(MacAddress::BROADCAST).into()], not_ip([0xff; 6]), not_ip(mac)),
        (&[Vlan::new().id(7).into()], tagged(&udp(9), 0x2007), tagged(&udp(9), 8)),
        (&[Vlan::new().id(7).into()], tagged(&udp(9), 7), service_tagged),
        (&[Ipv4::new().source(subnet).into()], udp(9), frame(Carried::Udp, "10.0.1.1:1", "10.0.0.2:9")),
        (&[Ipv4::new().protocol(253).into()], frame(Carried::Other, "1.1.1.1:0", "2.2.2.2:0"), udp(9)),
        (&[Ipv6::new().source(host6).into()], tcp6("[fd00::1]:1"), tcp6("[fd00::2]:1")),
        (&[Ipv6::new().into(), Tcp::new().source(5).into()], tcp6("[fd00::1]:5"), tcp6("[fd00::1]:6")),
        (&[ipv4, Udp::new().destination(53).into()], udp(53), udp(54)),
        (&[ipv4, any_udp, Vxlan::new().into()], in_vxlan(&udp(9), 5), udp(9)),
        (&[ipv4, any_udp, Vxlan::new().vni(5).into()], in_vxlan(&udp(9), 5), in_vxlan(&udp(9), 6)),
        (&[ipv4, Gre::new().key(5).into()], in_gre(&udp(9), 5), in_gre(&udp(9), 6)),
        (&[ipv4, any_udp, Vxlan::new().into(), ipv4, Udp::new().destination(53).into()],
            in_vxlan(&udp(53), 5), in_vxlan(&udp(54), 5)),
    ];
    for promiscuous in [false, true] {
        rig.port.set_promiscuous(promiscuous).unwrap();
        for (pattern, matching, other) in &cases {
            let id = rig.port.add_flow(&with_pattern(pattern)).unwrap();
            assert_eq!(rig.fate(matching), Fate::Queue(2), "{pattern:?}");
            assert_eq!(rig.fate(other), Fate::Queue(0), "{pattern:?}");
            rig.port.remove_flow(id).unwrap();
            assert_eq!(rig.fate(matching), Fate::Queue(0), "{pattern:?}");
        }
    }
}

#[test]
fn rules_drop_mark_and_count() {
    let mut rig = rig();
    let frame = |port| Flow::udp_to(port).frame(STRANGER_MAC);
    let dropping = rig
        .port
        .add_flow(&udp_to(1, Action::Drop).counted())
        .unwrap();
    assert_eq!([(); 3].map(|()| rig.fate(&frame(1))), [Fate::Lost; 3]);
    for (port, mark) in [
        (2, 0),
        (3, 0x123456),
        (4, rig.port.capabilities().max_flow_mark),
    ] {
        rig.port
            .add_flow(&udp_to(port, Action::Queue(1)).mark(mark))
            .unwrap();
        assert_eq!(rig.deliver(&frame(port)).1.rx_info().mark(), Some(mark));
    }
    assert_eq!(rig.deliver(&not_ip(rig.mac())).1.rx_info().mark(), None);

    rig.port.stop().unwrap();
    assert_eq!(rig.port.flow_count(dropping).unwrap().packets, 3);
    rig.port.start().unwrap();
    assert_eq!(rig.fate(&frame(1)), Fate::Lost);
    let count = rig.port.flow_count(dropping).unwrap();
    assert_eq!(
        (count.packets, count.bytes),
        (4, 4 * (frame(1).len() as u64 + 4))
    );
    assert_eq!(
        rig.port.stats().dropped.ring_empty,
        0,
        "a rule's drop is no overload"
    );
}

#[test]
fn the_lowest_priority_number_wins_however_wide_its_pattern() {
    let mut rig = rig();
    let frame = Flow::udp_to(53).frame(rig.mac());
    let rules = [
        (udp_to(53, Action::Queue(3)).priority(3), 3),
        (
            Rule::new(Action::Queue(2))
                .matching(Ipv4::new())
                .priority(2),
            2,
        ),
        (Rule::new(Action::Queue(1)).priority(1), 1),
    ];
    for (rule, queue) in rules {
        rig.port.add_flow(&rule).unwrap();
        assert_eq!(rig.fate(&frame), Fate::Queue(queue));
    }
}

#[test]
fn of_rules_with_one_meaning_the_oldest_alone_gets_the_frame() {
    let mut rig = rig();
    let frame = Flow::udp_to(53).frame(rig.mac());
    let link = Ethernet::new().source(MacAddress(SOURCE_MAC));
    for link in [link, link.destination(MacAddress(rig.mac()))] {
        let rule = |queue, link: Ethernet, ip: Ipv4| {
            Rule::new(Action::Queue(queue))
                .matching(link)
                .matching(ip)
                .matching(Udp::new())
        };
        let ids = [
            rule(1, link, Ipv4::new()).mark(1),
            rule(2, link.ethertype(0x0800), Ipv4::new()).mark(2),
            rule(3, link, Ipv4::new().protocol(17)),
        ]
        .map(|rule| rig.port.add_flow(&rule).unwrap());
        for (id, queue) in ids.into_iter().zip(1..) {
            assert_eq!(rig.fate(&frame), Fate::Queue(queue));
            rig.port.remove_flow(id).unwrap();
        }
        assert_eq!(rig.fate(&frame), Fate::Queue(0));
    }
}

#[test]
fn a_rule_spreads_over_its_own_queues_and_counts_every_kind() {
    let mut rig = rig();
    let rss = Rss::new().table([2, 3]).key(rig.port.rss().key.clone());
    let tunnel = Rule::new(Action::Rss(rss.clone().inner(true))).matching(Ipv4::new());
    rig.port
        .add_flow(&tunnel.matching(Udp::new()).matching(Vxlan::new()))
        .unwrap();
    let all = rig
        .port
        .add_flow(&Rule::new(Action::Rss(rss.clone())).priority(1).counted())
        .unwrap();
    for flow in Flow::assorted(60) {
        let (frame, queue) = (flow.frame(STRANGER_MAC), rss.queue(&flow.tuple()).unwrap());
        assert_eq!(rig.fate(&frame), Fate::Queue(queue), "{flow:?}");
        assert_eq!(
            rig.fate(&in_vxlan(&frame, 1)),
            Fate::Queue(queue),
            "{flow:?}"
        );
    }
    assert_eq!(rig.port.flow_count(all).unwrap().packets, 60);
}

#[test]
fn an_isolated_port_leaves_the_kernel_all_that_no_rule_matches() {
    let mut rig = rig();
    let (dns, ssh) = (
        Flow::udp_to(53).frame(rig.mac()),
        Flow::udp_to(22).frame(rig.mac()),
    );
    rig.port.set_promiscuous(true).unwrap();
    rig.port.set_isolated(true).unwrap();
    assert_eq!(rig.fate(&dns), Fate::Kernel);
    rig.port.add_flow(&udp_to(53, Action::Queue(1))).unwrap();
    assert_eq!(rig.fate(&dns), Fate::Queue(1));
    assert_eq!(
        [&ssh, &not_ip([0xff; 6])].map(|frame| rig.fate(frame)),
        [Fate::Kernel; 2]
    );
    rig.port.set_isolated(false).unwrap();
    assert_eq!(rig.fate(&ssh), Fate::Queue(0));
}

#[test]
fn a_thousand_rules_each_keep_their_own_frames() {
    let mut rig = rig();
    for port in 1..=1000 {
        rig.port
            .add_flow(&udp_to(port, Action::Queue(port % 4)))
            .unwrap();
    }
    for port in (1..=1000).step_by(37) {
        assert_eq!(
            rig.fate(&Flow::udp_to(port).frame(STRANGER_MAC)),
            Fate::Queue(port % 4)
        );
    }
}

#[test]
fn a_rule_that_the_card_cannot_follow_is_refused_with_its_reason() {
    let mut rig = rig();
    let ipv4 = Header::from(Ipv4::new());
    for (rule, reason) in [
        (
            with_pattern(&[Udp::new().into()]),
            "straight after an Ipv4 or Ipv6",
        ),
        (
            with_pattern(&[Ipv4::new().protocol(6).into(), Udp::new().into()]),
            "can match nothing",
        ),
        (
            with_pattern(&[Ipv4::new().protocol(Masked::new(6, 7)).into()]),
            "leave its mask out",
        ),
        (
            with_pattern(&[ipv4, Udp::new().into(), Vxlan::new().vni(1 << 24).into()]),
            "24 bits",
        ),
        (
            Rule::new(Action::Rss(Rss::new().inner(true))),
            "needs a tunnel's header",
        ),
        (Rule::new(Action::Queue(4)), "names queue 4"),
        (Rule::new(Action::Drop).mark(1), "cannot be marked"),
        (Rule::new(Action::Drop).priority(4), "from 0 to 3"),
    ] {
        let refusal = rig.port.add_flow(&rule).unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
        assert_eq!(rig.port.validate_flow(&rule), Err(refusal));
    }
    assert_eq!(rig.port.flows().len(), 0);

    let (last, inner) = (Rule::new(Action::Drop).priority(3), Rss::new().inner(true));
    let id = rig.port.add_flow(&last).unwrap();
    assert_eq!(
        rig.port.set_rss(&inner).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    rig.port.remove_flow(id).unwrap();
    rig.port.set_rss(&inner).unwrap();
    assert_eq!(
        rig.port.add_flow(&last).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(
        rig.port.remove_flow(id).unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[test]
fn a_pattern_that_the_card_can_never_match_is_refused() {
    let mut rig = rig();
    let typed = |ethertype: u16| Header::from(Ethernet::new().ethertype(ethertype));
    let (ipv4, ipv6) = (Header::from(Ipv4::new()), Header::from(Ipv6::new()));
    let (udp, vxlan) = (Header::from(Udp::new()), Header::from(Vxlan::new()));
    let other_port = Header::from(Udp::new().destination(8472));
    let ipv4_in_gre = Header::from(Gre::new().protocol(0x0800));
    let addressed = Header::from(Ethernet::new().source(MacAddress(SOURCE_MAC)));
    let vlan = Header::from(Vlan::new().id(7));
    let next_header = |protocol: u8| Header::from(Ipv6::new().protocol(protocol));
    let cases: [(&[Header], _); 13] = [
        (&[typed(0x8100)], "after the last VLAN tag"),
        (&[typed(0x88a8)], "after the last VLAN tag"),
        (&[typed(0x8100), vlan], "after the last VLAN tag"),
        (
            &[ipv4, udp, vxlan, typed(0x8100)],
            "after the last VLAN tag",
        ),
        (&[next_header(0)], "extension headers"),
        (&[next_header(43)], "extension headers"),
        (&[next_header(44)], "extension headers"),
        (&[next_header(60)], "extension headers"),
        (&[ipv4, other_port, Vxlan::new().vni(5).into()], "port 4789"),
        (&[ipv4, other_port, vxlan, ipv4], "port 4789"),
        (&[ipv4, ipv4_in_gre, ipv6], "can match nothing"),
        (&[ipv4, ipv4_in_gre, addressed], "can match nothing"),
        (&[ipv4, ipv4_in_gre, vlan], "can match nothing"),
    ];
    for (pattern, reason) in cases {
        let refusal = rig.port.add_flow(&with_pattern(pattern)).expect_err(reason);
        assert!(refusal.to_string().contains(reason), "{refusal}");
    }
    let frame = Flow::udp_to(8472).frame(rig.mac());
    let neighbours: [(&[Header], _); 3] = [
        (&[typed(0x0800), vlan], tagged(&frame, 7)),
        (&[ipv4, ipv4_in_gre, ipv4], in_gre(&frame, 1)),
        (&[ipv4, other_port, vxlan], frame),
    ];
    for (pattern, frame) in neighbours {
        let id = rig.port.add_flow(&with_pattern(pattern)).unwrap();
        assert_eq!(rig.fate(&frame), Fate::Queue(2), "{pattern:?}");
        rig.port.remove_flow(id).unwrap();
    }
}

#[test]
fn one_ports_rule_is_unknown_to_another() {
    let (mut a, mut b) = (rig(), rig());
    let rule = udp_to(53, Action::Queue(1)).counted();
    let foreign = a.port.add_flow(&rule).unwrap();
    b.port.add_flow(&rule).unwrap();
    for outcome in [
        b.port.flow_count(foreign).map(drop),
        b.port.remove_flow(foreign),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(b.fate(&Flow::udp_to(53).frame(b.mac())), Fate::Queue(1));
}
