//! Which frames a port takes from the kernel.

use pollux_pmd::flow::{Action, Ethernet, Rule};
use pollux_pmd::{ErrorKind, Filters, MacAddress, PortConfig};
use pollux_tests::flows::{Flow, not_ip, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::rig::{Fate, Rig};

const BROADCAST: [u8; 6] = [0xff; 6];
const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 9];
const IPV6_GROUP: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];

/// Whether the port takes frames for this address. IP and other frames must agree.
#[track_caller]
fn takes(rig: &mut Rig, address: [u8; 6], vlan: Option<u16>) -> bool {
    let [ip, other] = [Flow::udp_to(9).frame(address), not_ip(address)].map(|frame| {
        let frame = vlan.map_or(frame.clone(), |id| tagged(&frame, 0xa000 | id));
        rig.fate(&frame) == Fate::Queue(0)
    });
    assert_eq!(ip, other);
    ip
}

/// For the port's own address, broadcast, an IPv6 group, a stranger and another group.
#[track_caller]
fn taken(rig: &mut Rig, vlan: Option<u16>) -> [bool; 5] {
    [rig.mac(), BROADCAST, IPV6_GROUP, STRANGER_MAC, GROUP].map(|address| takes(rig, address, vlan))
}

#[test]
fn address_filters_apply_at_once_on_physical_and_virtual_functions() {
    for spec in ["", "vf=1"] {
        let mut rig = Rig::started(spec, &PortConfig::new());
        // The card's switch gives a virtual function only the groups that it has joined.
        let ipv6 = spec.is_empty();
        let usual = [true, true, ipv6, false, false];
        assert_eq!(taken(&mut rig, None), usual);
        for (address, expected) in [
            (STRANGER_MAC, [true, true, ipv6, true, false]),
            (IPV6_GROUP, [true, true, true, false, false]),
            (GROUP, [true, true, ipv6, false, true]),
        ] {
            rig.port.add_address(address.into()).unwrap();
            assert_eq!(taken(&mut rig, None), expected, "{spec}");
            rig.port.remove_address(address.into()).unwrap();
        }
        rig.port.set_all_multicast(true).unwrap();
        assert_eq!(
            taken(&mut rig, None),
            [true, true, true, false, true],
            "{spec}"
        );
        rig.port.set_promiscuous(true).unwrap();
        assert_eq!(taken(&mut rig, None), [true; 5], "{spec}");
        rig.port
            .change_filters(|it| (it.promiscuous, it.all_multicast) = (false, false))
            .unwrap();
        assert_eq!(taken(&mut rig, None), usual);
        assert!(
            rig.port
                .change_filters(|it| it.address = GROUP.into())
                .is_err()
        );
        rig.port.set_mac_address(STRANGER_MAC.into()).unwrap();
        assert_eq!(
            taken(&mut rig, None),
            [false, true, ipv6, true, false],
            "{spec}"
        );
    }
}

#[test]
fn a_vlan_filter_covers_every_kind_of_address() {
    let mut rig = Rig::started("", &PortConfig::new());
    rig.port.add_address(STRANGER_MAC.into()).unwrap();
    rig.port.add_address(GROUP.into()).unwrap();
    assert_eq!(taken(&mut rig, Some(8)), [true; 5]);
    rig.port.add_vlan(7).unwrap();
    assert_eq!(taken(&mut rig, Some(7)), [true; 5]);
    assert_eq!(taken(&mut rig, Some(8)), [false; 5]);
    assert_eq!(taken(&mut rig, None), [false; 5]);
    rig.port.remove_vlan(7).unwrap();
    assert_eq!(taken(&mut rig, Some(8)), [true; 5]);
}

#[test]
fn all_multicast_passes_the_vlan_filter() {
    const LACP: [u8; 6] = [1, 0x80, 0xc2, 0, 0, 2];
    let mut rig = Rig::started("", &PortConfig::new());
    rig.port.set_all_multicast(true).unwrap();
    rig.port.add_vlan(100).unwrap();
    for vlan in [None, Some(8), Some(100)] {
        let own = vlan == Some(100);
        assert_eq!(taken(&mut rig, vlan), [own, true, true, false, true]);
        assert!(takes(&mut rig, LACP, vlan));
    }
}

#[test]
fn vlan_0_admits_untagged_frames() {
    let mut rig = Rig::started("", &PortConfig::new());
    rig.port.add_vlan(0).unwrap();
    rig.port.add_vlan(100).unwrap();
    for vlan in [None, Some(0), Some(100)] {
        assert_eq!(taken(&mut rig, vlan), [true, true, true, false, false]);
    }
    rig.port.remove_vlan(0).unwrap();
    assert_eq!(taken(&mut rig, None), [false; 5]);
}

#[test]
fn an_isolated_virtual_function_still_hears_what_its_rules_need() {
    let ways: [(_, fn(&mut Filters)); 5] = [
        (GROUP, |it| _ = it.addresses.insert(GROUP.into())),
        (GROUP, |it| it.all_multicast = true),
        (STRANGER_MAC, |it| {
            _ = it.addresses.insert(STRANGER_MAC.into())
        }),
        (STRANGER_MAC, |it| it.address = STRANGER_MAC.into()),
        (STRANGER_MAC, |it| it.promiscuous = true),
    ];
    for (address, listen) in ways {
        let mut rig = Rig::started("vf=1", &PortConfig::new());
        rig.port.change_filters(listen).unwrap();
        let pattern = Ethernet::new().destination(MacAddress(address));
        let rule = Rule::new(Action::Queue(0)).matching(pattern);
        rig.port.add_flow(&rule).unwrap();
        rig.port.set_isolated(true).unwrap();
        assert!(takes(&mut rig, address, None));
        rig.port.stop().unwrap();
        assert_eq!(rig.fate(&not_ip(address)), Fate::Lost);
        rig.port.start().unwrap();
        assert!(takes(&mut rig, address, None));
    }
}

#[test]
fn the_kernel_has_the_traffic_unless_the_port_is_started_and_receives() {
    let mut rig = Rig::stopped("", &PortConfig::new());
    let frame = not_ip(rig.mac());
    assert_eq!(rig.fate(&frame), Fate::Kernel);
    rig.port.start().unwrap();
    assert_eq!(rig.fate(&frame), Fate::Queue(0));
    rig.port.stop().unwrap();
    assert_eq!(rig.fate(&frame), Fate::Kernel);

    let mut sender = Rig::started("", &PortConfig::new().rx_queues(0));
    sender.port.set_promiscuous(true).unwrap();
    assert_eq!(sender.fate(&not_ip(sender.mac())), Fate::Kernel);
    sender.send(&frame);
    assert_eq!(sender.card.cable().take_sent(), [frame]);
}

#[test]
fn only_a_virtual_function_changes_its_interface_and_only_while_it_runs() {
    for (spec, changes) in [("", false), ("vf=1", true)] {
        let mut rig = Rig::stopped(spec, &PortConfig::new());
        let flags =
            |rig: &Rig| [libc::IFF_PROMISC, libc::IFF_ALLMULTI].map(|it| rig.card.has_flag(it));
        rig.port
            .change_filters(|it| (it.promiscuous, it.all_multicast) = (true, true))
            .unwrap();
        assert_eq!(flags(&rig), [false; 2]);
        rig.port.start().unwrap();
        assert_eq!(flags(&rig), [changes; 2]);
        rig.port.stop().unwrap();
        assert_eq!(flags(&rig), [false; 2]);
    }
}

#[test]
fn every_advertised_address_fits_and_more_are_refused() {
    let mut rig = Rig::started("", &PortConfig::new());
    let address = |n: usize| MacAddress([2, 0, 0, 9, (n >> 8) as u8, n as u8]);
    let most = rig.port.capabilities().max_addresses;
    rig.port
        .change_filters(|it| it.addresses.extend((0..most).map(address)))
        .unwrap();
    assert_eq!(
        rig.port.add_address(address(most)).unwrap_err().kind(),
        ErrorKind::Exhausted
    );
    let refusal = rig
        .port
        .change_filters(|it| it.vlans.extend(1..100))
        .unwrap_err();
    assert!(refusal.to_string().contains("be promiscuous"), "{refusal}");
    assert!(takes(&mut rig, address(most - 1).0, None) && !takes(&mut rig, address(most).0, None));
}

#[test]
fn loopback_returns_a_ports_own_frames_only_if_asked() {
    for loopback in [false, true] {
        let mut rig = Rig::started("", &PortConfig::new().loopback(loopback));
        let frame = Flow::udp_to(9).frame(rig.mac());
        rig.send(&frame);
        let returned: Vec<_> = rig
            .receive()
            .iter()
            .map(|(_, packet)| packet.to_vec())
            .collect();
        assert_eq!(returned, vec![frame; usize::from(loopback)]);
    }
}
