//! Probing, the kernel's interface, events and statistics.

use std::os::fd::AsRawFd;

use pollux_pmd::flow::{Action, Rule, Vlan};
use pollux_pmd::{ErrorKind, Event, Pause, Port, PortConfig, Rss, RxOffloads};
use pollux_sim::Fault;
use pollux_tests::flows::{Flow, not_ip, tagged};
use pollux_tests::rig::{Card, Fate, Rig};

fn has_event_within(port: &Port, milliseconds: i32) -> bool {
    let mut polled = libc::pollfd {
        fd: port.event_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: there is one entry.
    unsafe { libc::poll(&mut polled, 1, milliseconds) == 1 }
}

#[test]
fn each_model_is_told_apart_and_found_by_any_of_its_names() {
    for (spec, model) in [
        ("model=cx4", "ConnectX-4"),
        ("model=cx4lx,mtu=9000", "ConnectX-4 Lx"),
        ("model=cx5,vf=1", "ConnectX-5 VF"),
        ("model=cx6dx", "ConnectX-6 Dx"),
    ] {
        let card = Card::new(spec);
        let cable = card.cable();
        for name in [
            &cable.pci_address()[5..],
            cable.interface(),
            cable.verbs_name(),
        ] {
            let port = pollux_pmd::open(name).unwrap();
            let (info, link) = (port.info(), port.link().unwrap());
            assert_eq!(
                (info.model, info.virtual_function),
                (model, spec.contains("vf=1"))
            );
            assert_eq!(
                (info.name.as_str(), info.mac_address.0),
                (cable.pci_address(), cable.mac())
            );
            let version = info.firmware.split('.').flat_map(str::parse::<u16>);
            assert_eq!(version.count(), 3);
            assert_eq!(port.mtu().unwrap().to_string(), card.interface("mtu"));
            assert_eq!(
                (info.capabilities.min_mtu, info.capabilities.max_mtu),
                (68, 9978)
            );
            assert_eq!(
                link.speed_mbps.unwrap().to_string(),
                card.interface("speed")
            );
            assert_eq!(
                info.capabilities.speeds_mbps.last().copied(),
                link.speed_mbps
            );
        }
    }
}

#[test]
fn a_device_with_two_ports_gives_two_that_steer_apart() {
    let card = Card::new("ports=2");
    let mut ports = pollux_pmd::registry()
        .open_all(card.cable().pci_address())
        .unwrap();
    let macs: Vec<_> = ports.iter().map(|port| port.mac_address().0).collect();
    assert_eq!(macs, [card.0.port(0).mac(), card.0.port(1).mac()]);
    assert_eq!(
        pollux_pmd::open(card.0.port(1).interface())
            .unwrap()
            .info()
            .port_number,
        2
    );

    let pool = pollux_pmd::Pool::builder().buffers(1024).build().unwrap();
    ports[1].configure(&PortConfig::new()).unwrap();
    let mut rx = ports[1].rx_queue(0, &pool, &Default::default()).unwrap();
    ports[1].set_promiscuous(true).unwrap();
    ports[1].start().unwrap();
    card.0
        .ports()
        .iter()
        .for_each(|cable| cable.inject(&not_ip(cable.mac())));
    card.0.settle();
    assert_eq!((card.0.port(0).take_kernel().len(), rx.pending()), (1, 1));
}

#[test]
fn what_was_changed_on_the_interface_is_put_back_at_close() {
    let card = Card::new("mtu=1400");
    let mut port = card.open().unwrap();
    let before = port.pause().unwrap();
    port.configure(&PortConfig::new().mtu(2000)).unwrap();
    assert_eq!(card.interface("mtu"), "2000");
    port.set_mtu(9000).unwrap();
    assert!(
        port.set_mtu(9979)
            .unwrap_err()
            .to_string()
            .contains("from 68 to 9978")
    );
    let pause = Pause { rx: true, ..before };
    port.set_pause(pause).unwrap();
    port.set_link_up(false).unwrap();
    assert_eq!((port.mtu(), port.pause()), (Ok(9000), Ok(pause)));
    assert!(!card.has_flag(libc::IFF_UP) && !port.link().unwrap().up);
    drop(port);
    assert!(card.interface("mtu") == "1400" && card.has_flag(libc::IFF_UP));
    assert_eq!(card.open().unwrap().pause(), Ok(before));
}

#[test]
fn an_interface_that_is_down_comes_up_with_an_event_and_goes_down_again() {
    let card = Card::new("");
    let mut administrator = card.open().unwrap();
    administrator.set_link_up(false).unwrap();
    let port = card.open().unwrap();
    assert!(matches!(port.next_event(), Some(Event::Link(link)) if link.up));
    drop(port);
    assert!(!card.has_flag(libc::IFF_UP));
}

#[test]
fn link_changes_wake_the_event_descriptor_once_each() {
    let card = Card::new("");
    let port = card.open().unwrap();
    for up in [false, true] {
        assert!(!has_event_within(&port, 0));
        card.cable().set_link(up);
        assert!(has_event_within(&port, 60_000));
        let link = port.link().unwrap();
        assert_eq!((link.up, link.speed_mbps.is_some()), (up, up));
        assert_eq!(
            [port.next_event(), port.next_event()],
            [Some(Event::Link(link)), None]
        );
    }
}

#[test]
fn after_removal_every_call_fails_and_closing_frees_everything() {
    let mut rig = Rig::started("", &PortConfig::new().mtu(1600));
    rig.deliver(&not_ip(rig.mac()));
    rig.card.cable().fault(Fault::Removal);
    while rig.port.next_event() != Some(Event::Removed) {
        assert!(has_event_within(&rig.port, 60_000));
    }
    let port = &mut rig.port;
    for outcome in [
        port.link().map(drop),
        port.set_mtu(1500),
        port.set_promiscuous(true),
        port.clock().map(drop),
        port.stop(),
        port.start(),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Removed);
    }
    assert_eq!((port.next_event(), port.stats().rx.packets), (None, 1));
    assert!(rig.receive().is_empty());
    let Rig {
        rx,
        tx,
        port,
        pool,
        card: _card,
    } = rig;
    drop((rx, tx, port));
    assert_eq!(pool.available(), pool.capacity());
}

#[test]
fn the_module_is_read_within_its_bounds() {
    let card = Card::new("model=cx4lx");
    let port = card.open().unwrap();
    let mut vendor = [0; 6];
    port.read_module(20, &mut vendor).unwrap();
    assert_eq!(&vendor, b"POLLUX");
    let end = port.module().unwrap().eeprom_len;
    assert_eq!(
        port.read_module(end - 5, &mut vendor).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        Card::new("vf=1")
            .open()
            .unwrap()
            .module()
            .unwrap_err()
            .kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn one_queue_strips_vlan_tags_even_after_its_rings_are_replaced() {
    let mut rig = Rig::started("", &PortConfig::new().rx_queues(2));
    for queue in 0..2 {
        let rule = Rule::new(Action::Queue(queue)).matching(Vlan::new().id(7 + queue));
        rig.port.add_flow(&rule).unwrap();
    }
    let frames = [7, 8].map(|id| tagged(&not_ip(rig.mac()), id));
    let stripped = |rig: &mut Rig| {
        let packets = frames.each_ref().map(|frame| rig.deliver(frame).1);
        packets.map(|packet| packet.rx_info().stripped_vlan())
    };
    rig.port.set_queue_vlan_strip(1, true).unwrap();
    assert_eq!(stripped(&mut rig), [None, Some(8)]);

    rig.card.cable().fault(Fault::CqOverrun);
    rig.card.cable().inject(&frames[1]);
    rig.card.0.settle();
    while rig.port.next_event().is_some() {}
    rig.receive();
    assert_eq!(rig.port.stats().rx_queues[1].recoveries, 1);
    assert_eq!(stripped(&mut rig), [None, Some(8)]);

    rig.port.set_vlan_strip(true).unwrap();
    assert_eq!(stripped(&mut rig), [Some(7), Some(8)]);
    rig.port.set_queue_vlan_strip(0, false).unwrap();
    assert_eq!(stripped(&mut rig), [None, Some(8)]);
    let refusal = rig.port.set_queue_vlan_strip(2, true).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
}

#[test]
fn vlan_stripping_switches_on_a_stopped_port_and_a_running_one() {
    let mut rig = Rig::stopped("", &PortConfig::new());
    let plain = not_ip(rig.mac());
    rig.port.set_vlan_strip(true).unwrap();
    rig.port.start().unwrap();
    for strip in [true, false, true] {
        rig.port.set_vlan_strip(strip).unwrap();
        assert_eq!(
            rig.port
                .config()
                .rx_offloads
                .contains(RxOffloads::VLAN_STRIP),
            strip
        );
        let (_, packet) = rig.deliver(&tagged(&plain, 7));
        assert_eq!(packet.rx_info().stripped_vlan(), strip.then_some(7));
        assert_eq!(
            packet.to_vec(),
            if strip {
                plain.clone()
            } else {
                tagged(&plain, 7)
            }
        );
    }
}

#[test]
fn losses_are_counted_apart_by_cause_and_reset_together() {
    let mut rig = Rig::started("", &PortConfig::new());
    let (frame, cable) = (not_ip(rig.mac()), rig.card.cable().clone());
    let padded = |len| [&frame[..], &vec![0; len - frame.len()]].concat();
    assert_eq!(rig.fate(&padded(1600)), Fate::Lost);
    rig.card.set_mtu(4000);
    assert_eq!([(); 2].map(|()| rig.fate(&padded(3000))), [Fate::Lost; 2]);
    cable.fault(Fault::Stall { steps: 1 });
    (0..3).for_each(|_| cable.inject(&frame));
    rig.card.0.settle();
    (0..300).for_each(|_| cable.inject(&frame));
    let received = rig.receive().len() as u64;

    let stats = rig.port.stats();
    let dropped = stats.dropped;
    assert_eq!(
        (dropped.over_mtu, stats.rx.oversize, dropped.port_discards),
        (1, 2, 3)
    );
    assert!(
        received <= 256 && dropped.ring_empty == 300 - received,
        "{stats:?}"
    );
    assert_eq!(
        (stats.rx.packets, stats.rx.bytes),
        (received, received * 60)
    );
    let extended = rig.port.extended_stats();
    assert!(extended.contains(&("rx_q0_packets".into(), received)));
    assert!(extended.contains(&("rx_out_of_buffer".into(), dropped.ring_empty)));
    rig.port.reset_stats();
    assert!(
        rig.port
            .extended_stats()
            .iter()
            .all(|(_, count)| *count == 0)
    );
}

#[test]
fn the_empty_ring_count_carries_on_across_its_32_bit_wrap() {
    let mut rig = Rig::started("", &PortConfig::new());
    rig.card.cable().fault(Fault::CounterWrap);
    rig.port.reset_stats();
    (0..300).for_each(|_| rig.card.cable().inject(&not_ip(rig.mac())));
    let missed = 300 - rig.receive().len() as u64;
    assert!(missed > 0);
    assert_eq!(rig.port.stats().dropped.ring_empty, missed);
    // The counter's file goes with the card.
    rig.card.cable().fault(Fault::Removal);
    assert_eq!(rig.port.stats().dropped.ring_empty, missed);
}

#[test]
fn basic_statistics_leave_the_interfaces_counters_unread() {
    let mut rig = Rig::started("", &PortConfig::new());
    let (frame, too_long) = (
        not_ip(rig.mac()),
        [not_ip(rig.mac()), vec![0; 1600]].concat(),
    );
    assert_eq!(rig.fate(&too_long), Fate::Lost);
    assert_eq!(rig.port.stats().dropped.over_mtu, 1);
    assert_eq!(rig.fate(&too_long), Fate::Lost);
    (0..300).for_each(|_| rig.card.cable().inject(&frame));
    let received = rig.receive().len() as u64;
    let basic = rig.port.basic_stats();
    assert_eq!(
        (basic.rx.packets, basic.dropped.ring_empty),
        (received, 300 - received)
    );
    // The counts stay as they were last read.
    rig.card.cable().fault(Fault::Removal);
    assert_eq!(rig.port.stats().dropped.over_mtu, 1);
}

#[test]
fn an_adapter_may_start_with_receive_queues_missing() {
    let mut rig = Rig::stopped("", &PortConfig::new().rx_queues(4));
    let (default, mac) = (rig.port.rss().clone(), rig.mac());
    drop(rig.rx.remove(0));
    assert_eq!(
        rig.port.start().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    rig.port.start_with_missing_queues().unwrap();
    assert_eq!(rig.port.rss().table[..4], [1, 2, 3, 1]);
    for flow in Flow::assorted(30) {
        let queue = rig.port.rss().queue(&flow.tuple()).unwrap();
        assert_eq!(rig.fate(&flow.frame(mac)), Fate::Queue(queue));
    }
    let chosen = Rss::new().table([1, 0]);
    let mut refusals = vec![
        rig.port.validate_flow(&Rule::new(Action::Queue(0))),
        rig.port.set_rss(&chosen),
    ];
    rig.port.stop().unwrap();
    assert_eq!(*rig.port.rss(), default);
    rig.port.set_rss(&chosen).unwrap();
    refusals.push(rig.port.start_with_missing_queues());
    for refusal in refusals.into_iter().map(Result::unwrap_err) {
        assert!(
            refusal.to_string().contains("queue 0 is not set up"),
            "{refusal}"
        );
    }
    assert_eq!(rig.fate(&not_ip(mac)), Fate::Kernel);
}

#[test]
fn frames_arrive_and_missed_ones_are_counted_on_an_uplink_and_in_a_container() {
    for (spec, number) in [
        ("ports=3,switchdev=1", 3),
        ("switchdev=1", 1),
        ("problem=container", 1),
    ] {
        let mut rig = Rig::started(spec, &PortConfig::new());
        assert_eq!(rig.port.info().port_number, number, "{spec}");
        (0..300).for_each(|_| rig.card.cable().inject(&not_ip(rig.mac())));
        let received = rig.receive().len();
        assert_eq!(
            (received, rig.port.stats().dropped.ring_empty),
            (256, 44),
            "{spec}"
        );
    }
}
