//! Shared counters and RSS, rules that age, and the hashes that only rules of DevX have.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use etherparse::PacketBuilder;
use pollux_pmd::flow::{self, Action, Ipv4, Rule};
use pollux_pmd::{ErrorKind, Event, FlowTuple, Rss, RssTypes};
use pollux_sim::Fault;
use pollux_tests::flows::{Carried, Flow};
use pollux_tests::frames::{SOURCE_MAC, STRANGER_MAC};
use pollux_tests::rig::Fate;

use super::{rig, udp_to};

fn frame(port: u16) -> Vec<u8> {
    Flow::udp_to(port).frame(STRANGER_MAC)
}

#[test]
fn a_shared_counter_outlasts_its_rules_and_a_stop() {
    let mut rig = rig();
    let counter = rig.port.add_counter().unwrap();
    let rules = [udp_to(1, Action::Drop), udp_to(2, Action::Jump(1))];
    let ids = rules.map(|rule| rig.port.add_flow(&rule.counted_in(counter)).unwrap());
    assert_eq!([1, 2].map(|port| rig.fate(&frame(port))), [Fate::Lost; 2]);
    rig.port.stop().and_then(|()| rig.port.start()).unwrap();
    rig.fate(&frame(1));
    assert_eq!(rig.port.flow_count(ids[1]).unwrap().packets, 3);
    for id in ids {
        assert_eq!(
            rig.port.remove_counter(counter).unwrap_err().kind(),
            ErrorKind::WrongState
        );
        rig.port.remove_flow(id).unwrap();
    }
    assert_eq!(rig.port.counter(counter).unwrap().packets, 3);
    rig.port.remove_counter(counter).unwrap();
    let stale = rig
        .port
        .add_flow(&udp_to(1, Action::Drop).counted_in(counter));
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn shared_rss_changes_for_all_its_rules_or_for_none() {
    let settings = [
        Rss::new().types(RssTypes::IP).table([1]),
        Rss::new().table([2, 3]),
    ];
    let change_fails = |skip| {
        let mut rig = rig();
        let id = rig.port.add_shared_rss(&settings[0]).unwrap();
        let rules = [
            flow::ingress().ipv4(Ipv4::new()).then().shared_rss(id),
            flow::ingress().then().jump(1).priority(1),
            flow::ingress().then().shared_rss(id).group(1),
        ];
        let ids = rules.map(|rule| rig.port.add_flow(&rule.counted()).unwrap());
        let check = |rig: &mut pollux_tests::rig::Rig| {
            for flow in Flow::assorted(24) {
                let queue = rig.port.shared_rss(id).unwrap().queue(&flow.tuple());
                assert_eq!(
                    rig.fate(&flow.frame(STRANGER_MAC)),
                    Fate::Queue(queue.unwrap()),
                    "{skip}"
                );
            }
        };
        check(&mut rig);
        rig.card.cable().fault(Fault::Command {
            skip,
            errno: libc::ENOMEM,
        });
        let outcome = rig.port.set_shared_rss(id, &settings[1]);
        rig.card.cable().clear_faults();
        assert_eq!(
            rig.port.shared_rss(id).unwrap().table.contains(&1),
            outcome.is_err()
        );
        check(&mut rig);
        assert_eq!(
            ids.map(|id| rig.port.flow_count(id).unwrap().packets),
            [24; 3],
            "{skip}"
        );
        rig.card.cable().counters().faults > 0
    };
    assert!((0..).take_while(|&skip| change_fails(skip)).count() > 10);
}

#[test]
fn an_idle_rule_ages_with_an_event_and_stays_in_force() {
    let mut rig = rig();
    let [idle, young] = [(1, 200), (2, 3_600_000)].map(|(port, milliseconds)| {
        let rule = udp_to(port, Action::Queue(1)).timeout(Duration::from_millis(milliseconds));
        rig.port.add_flow(&rule).unwrap()
    });
    let mut ready = libc::pollfd {
        fd: std::os::fd::AsRawFd::as_raw_fd(&rig.port.event_fd()),
        events: libc::POLLIN,
        revents: 0,
    };
    while rig.port.next_event() != Some(Event::FlowsAged) {
        // SAFETY: it is given one whole entry.
        assert_eq!(unsafe { libc::poll(&mut ready, 1, 60_000) }, 1);
    }
    assert_eq!(rig.port.aged_flows(), [idle]);
    assert_eq!(
        [idle, young].map(|id| rig.port.flow_age(id).unwrap().aged),
        [true, false]
    );
    assert_eq!(rig.fate(&frame(1)), Fate::Queue(1));
    rig.port.remove_flow(idle).unwrap();
    assert_eq!(rig.port.aged_flows(), []);
}

#[test]
fn a_symmetric_hash_gives_both_directions_one_queue_under_any_key() {
    let mut rig = rig();
    let key = Vec::from_iter((0..40_u8).map(|it| it.wrapping_mul(113) ^ 0x5b));
    rig.port
        .set_rss(&Rss::new().key(key).symmetric(true))
        .unwrap();
    let mut hashes = std::collections::BTreeSet::new();
    for port in 1000..1040 {
        let (carried, hosts) = match port % 2 {
            0 => (Carried::Tcp, ["10.0.0.1", "192.0.2.9"]),
            _ => (Carried::Udp, ["[fd00::1]", "[fd07::9]"]),
        };
        let (client, server) = (format!("{}:{port}", hosts[0]), format!("{}:443", hosts[1]));
        let flows = [
            Flow::new(carried, &client, &server),
            Flow::new(carried, &server, &client),
        ];
        let seen = flows.map(|flow| rig.deliver(&flow.frame(rig.mac())).1.rx_info().rss_hash());
        assert_eq!(seen, [rig.port.rss().hash(&flows[0].tuple()); 2]);
        hashes.insert(seen[0]);
    }
    assert_eq!(hashes.len(), 40);
}

#[test]
fn esp_between_two_gateways_spreads_by_its_spi() {
    let mut rig = rig();
    let rss = Rss::new()
        .types(RssTypes::IP | RssTypes::ESP)
        .key(rig.port.rss().key.clone())
        .table(0..4);
    rig.port
        .add_flow(&Rule::new(Action::Rss(rss.clone())))
        .unwrap();
    let [from, to] = [1, 2].map(|host| Ipv4Addr::new(10, 0, 0, host));
    let mut queues = std::collections::BTreeSet::new();
    for spi in 256..300_u32 {
        let (mut frame, link) = (
            Vec::new(),
            PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC),
        );
        let ip = link.ipv4(from.octets(), to.octets(), 64);
        ip.write(&mut frame, 50.into(), &spi.to_be_bytes().repeat(10))
            .unwrap();
        let (queue, packet) = rig.deliver(&frame);
        let tuple = FlowTuple::esp(IpAddr::V4(from), IpAddr::V4(to), spi);
        assert_eq!(
            (Some(queue), packet.rx_info().rss_hash()),
            (rss.queue(&tuple), rss.hash(&tuple))
        );
        queues.insert(queue);
    }
    assert_eq!(queues.len(), 4);
}
