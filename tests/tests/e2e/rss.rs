//! Spreading flows over queues, and changing how while traffic runs.

use std::collections::BTreeSet;
use std::thread;

use pollux_pmd::{Burst, PortConfig, Rss, RssTypes};
use pollux_sim::Traffic;
use pollux_tests::flows::{Carried, Flow, in_gre, in_vxlan, not_ip};
use pollux_tests::rig::{Fate, Rig};

fn queues(count: u16) -> PortConfig {
    PortConfig::new().rx_queues(count)
}

/// Checks every frame's queue and hash against the prediction, and returns the queues used.
fn predicted_spread(rig: &mut Rig, frame: impl Fn(&Flow) -> Vec<u8>) -> Vec<u16> {
    let check = |flow: Flow| {
        let (queue, packet) = rig.deliver(&frame(&flow));
        let rss = rig.port.rss();
        assert_eq!(
            Some(queue),
            rss.queue(&flow.tuple()),
            "{flow:?} under {:?}",
            rss.types
        );
        assert_eq!(
            packet.rx_info().rss_hash(),
            rss.hash(&flow.tuple()),
            "{flow:?}"
        );
        queue
    };
    Flow::assorted(120)
        .map(check)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn spread(rig: &mut Rig) -> Vec<u16> {
    let mac = rig.mac();
    predicted_spread(rig, |flow| flow.frame(mac))
}

#[test]
fn hashes_are_microsofts_published_values() {
    let key = b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
                \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
    let mut rig = Rig::started("", &queues(2).rss(Rss::new().key(*key)));
    for (source, destination, without_ports, with_ports) in [
        (
            "66.9.149.187:2794",
            "161.142.100.80:1766",
            0x323e8fc2,
            0x51ccc178,
        ),
        (
            "199.92.111.2:14230",
            "65.69.140.83:4739",
            0xd718262a,
            0xc626b0ea,
        ),
        (
            "[3ffe:2501:200:1fff::7]:2794",
            "[3ffe:2501:200:3::1]:1766",
            0x2cc18cd5,
            0x40207d3d,
        ),
    ] {
        for (carried, hash) in [(Carried::Other, without_ports), (Carried::Tcp, with_ports)] {
            let flow = Flow::new(carried, source, destination);
            assert_eq!(rig.port.rss().hash(&flow.tuple()), Some(hash));
            assert_eq!(
                rig.deliver(&flow.frame(rig.mac())).1.rx_info().rss_hash(),
                Some(hash)
            );
        }
    }
}

#[test]
fn ipv4_and_ipv6_spread_as_predicted_on_every_model() {
    for spec in [
        "model=cx4",
        "model=cx4lx",
        "model=cx5",
        "model=cx6dx",
        "vf=1",
    ] {
        let mut rig = Rig::started(spec, &queues(3));
        assert_eq!(spread(&mut rig), [0, 1, 2], "{spec}");
        assert_eq!(rig.fate(&not_ip(rig.mac())), Fate::Queue(0));
    }
}

#[test]
fn multicast_and_broadcast_spread_too() {
    let mut rig = Rig::started("", &queues(4));
    assert_eq!(
        predicted_spread(&mut rig, |flow| flow.frame([0xff; 6])),
        [0, 1, 2, 3]
    );
    rig.port.set_all_multicast(true).unwrap();
    assert_eq!(
        predicted_spread(&mut rig, |flow| flow.frame([1, 0, 0x5e, 0, 0, 9])),
        [0, 1, 2, 3]
    );
}

#[test]
fn key_types_and_table_change_while_running() {
    let mut rig = Rig::started("", &queues(4));
    let key: Vec<u8> = (1..=40).map(|byte: u8| byte.wrapping_mul(73)).collect();
    rig.port.set_rss(&Rss::new().key(key.clone())).unwrap();
    for types in [
        RssTypes::IP,
        RssTypes::UDP,
        RssTypes::IPV6_TCP | RssTypes::IPV4,
        RssTypes::IP | RssTypes::TCP | RssTypes::SOURCE_ADDRESS_ONLY | RssTypes::SOURCE_PORT_ONLY,
    ] {
        rig.port.set_rss(&Rss::new().types(types)).unwrap();
        assert_eq!(rig.port.rss().key, key, "a change of types keeps the key");
        assert_eq!(spread(&mut rig), [0, 1, 2, 3]);
    }
    let table = (0..512).map(|entry| if entry < 64 { 1 } else { 3 });
    rig.port.set_rss(&Rss::new().table(table)).unwrap();
    assert_eq!(spread(&mut rig), [1, 3], "entries past the first 64 count");
    rig.port.set_rss(&Rss::off()).unwrap();
    assert_eq!(spread(&mut rig), [0]);
}

#[test]
fn a_table_set_before_start_survives_start_and_restart() {
    let mut rig = Rig::stopped("", &queues(4));
    rig.port.set_rss(&Rss::new().table([2, 3])).unwrap();
    for _ in 0..2 {
        rig.port.start().unwrap();
        assert_eq!(spread(&mut rig), [2, 3]);
        rig.port.stop().unwrap();
    }
}

#[test]
fn changes_under_traffic_lose_and_double_nothing() {
    let Rig {
        card,
        mut port,
        mut rx,
        tx,
        pool: _pool,
    } = Rig::started("", &queues(4));
    card.cable().generate(Traffic::Fixed(64), 64).unwrap();
    port.set_promiscuous(true).unwrap();
    card.0.release();
    let mut burst = Burst::new(256);
    thread::scope(|threads| {
        let changes = threads.spawn(|| {
            for turn in 0..100 {
                let types = [Rss::new().types, RssTypes::IP, RssTypes::empty()][turn % 3];
                port.set_rss(&Rss::new().types(types).table([turn as u16 % 4, 1]))
                    .unwrap();
                thread::yield_now();
            }
        });
        while !changes.is_finished() || card.cable().counters().arrived == 0 {
            card.0.step();
            for queue in &mut rx {
                queue.receive(&mut burst);
                burst.clear();
            }
        }
    });
    let truth = card.cable().counters();
    assert_eq!(
        (truth.delivered, truth.to_kernel, truth.total_lost()),
        (truth.arrived, 0, 0)
    );
    assert_eq!(port.stats().rx.packets, truth.arrived);
    drop((port, rx, tx));
}

#[test]
fn tunnels_spread_by_their_inner_headers_only_if_asked() {
    let mut rig = Rig::started("", &queues(4));
    let mac = rig.mac();
    let outer = Fate::Queue(rig.port.rss().queue(&Flow::udp_to(4789).tuple()).unwrap());
    assert!(Flow::assorted(12).all(|flow| rig.fate(&in_vxlan(&flow.frame(mac), 5)) == outer));

    rig.port.set_rss(&Rss::new().inner(true)).unwrap();
    assert_eq!(
        predicted_spread(&mut rig, |flow| in_vxlan(&flow.frame(mac), 5)),
        [0, 1, 2, 3]
    );
    assert_eq!(
        predicted_spread(&mut rig, |flow| in_gre(&flow.frame(mac), 5)),
        [0, 1, 2, 3]
    );
    assert_eq!(
        spread(&mut rig),
        [0, 1, 2, 3],
        "other frames go by their only headers"
    );
}

#[test]
fn bad_settings_are_refused_with_their_reason_and_change_nothing() {
    let mut rig = Rig::started("", &queues(2));
    for (rss, reason) in [
        (Rss::new().key([7; 52]), "needs exactly 40"),
        (Rss::new().table([0, 2]), "names queue 2"),
        (Rss::new().table([0; 513]), "at most 512"),
    ] {
        let message = rig.port.set_rss(&rss).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(spread(&mut rig), [0, 1]);
}
