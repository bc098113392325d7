//! DevX and verbs: which a port takes, what it learns from the card, and what only DevX can do.

use pollux_pmd::flow::{Action, Ethernet, Ipv4, Masked, Rule, Udp};
use pollux_pmd::{ErrorKind, MacAddress, Pool, PortConfig, Rss, RxConfig, TxOffload, TxOffloads};
use pollux_sim::Fault;
use pollux_tests::flows::{Carried, Flow, not_ip, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::rig::{Card, Fate, Rig};
use pollux_tests::setup::Setup;

/// A SPEC and device arguments for DevX, for verbs by choice, and for verbs by need.
const WAYS: [(&str, &str); 3] = [("", ""), ("", "backend=verbs"), ("devx=0", "")];

#[test]
fn devx_is_taken_unless_the_user_or_the_device_rules_it_out() {
    for (spec, devargs, backend) in [
        ("", "", "devx"),
        ("model=cx4lx,vf=1", "dv_flow_en=1", "devx"),
        ("", "backend=devx,dv_flow_en=0", "devx"),
        ("", "backend=verbs", "verbs"),
        ("", "dv_flow_en=0", "verbs"),
        ("devx=0", "", "verbs"),
        ("ports=3,switchdev=1,devx=0", "", "verbs"),
    ] {
        Setup::new(spec, devargs).run(|rig| {
            assert_eq!(rig.port.info().backend, backend);
            rig.card.0.record();
            drop(rig.tx.pop());
            rig.tx
                .push(rig.port.tx_queue(0, &Default::default()).unwrap());
            let by_devx = rig.card.0.recording().concat().contains("create_sq");
            assert_eq!(by_devx, backend == "devx");
            let input = frames(0..3, 60);
            assert_eq!(rig.feed_frames(&input), input);
            assert_eq!(rig.transmit_frames(&input, 3), input);
        });
    }
    for (spec, cause) in [("devx=0", "UCTX_EN"), ("ports=3", "switchdev")] {
        let refusal = Setup::new(spec, "backend=devx").try_start().err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[test]
fn the_bytes_to_inline_follow_the_card_and_not_its_model() {
    for (spec, devargs) in WAYS {
        for (card, asked, inlines) in [
            ("min_inline=18", "", true),
            ("min_inline=18,vf=1", "", true),
            ("min_inline=18", "txq_inline_min=0", true),
            ("model=cx4lx,min_inline=0", "", false),
            ("", "", false),
        ] {
            Setup::new(&format!("{spec},{card}"), &format!("{devargs},{asked}")).run(|rig| {
                assert_eq!(rig.tx[0].info().path.contains("inline"), inlines);
                let input = [frames(0..5, 60), frames(5..10, 900)].concat();
                assert_eq!(rig.transmit_frames(&input, 4), input);
            });
        }
    }
}

#[test]
fn the_card_inserts_tags_where_it_says_that_it_can() {
    for (spec, devargs, by_the_card) in [
        ("", "", true),
        ("model=cx6dx", "backend=verbs", true),
        ("", "txq_inline_min=18", false),
        ("model=cx4", "", false),
        ("devx=0", "", false),
    ] {
        let setup = Setup::new(spec, devargs).sending(TxOffloads::VLAN_INSERT);
        setup.run(|rig| {
            let mut packet = rig.pool.packet(&frame(0, 200)).unwrap();
            packet.set_tx_offload(TxOffload::new().vlan(0x2007));
            rig.card.0.record();
            let sent = rig.transmit([packet].into_iter(), 1);
            assert_eq!(sent, [tagged(&frame(0, 200), 0x2007)]);
            let forms = rig.card.0.recording();
            assert_eq!(forms.concat().contains("vlan"), by_the_card, "{forms:?}");
        });
    }
}

#[track_caller]
fn assert_spread_as_set(rig: &mut Rig, to: [u8; 6]) {
    for flow in Flow::assorted(24) {
        let ((queue, packet), rss) = (rig.deliver(&flow.frame(to)), rig.port.rss());
        let expected = (rss.queue(&flow.tuple()), rss.hash(&flow.tuple()));
        assert_eq!((Some(queue), packet.rx_info().rss_hash()), expected);
    }
}

/// The commands that `change` takes, by name.
fn commands_of(rig: &mut Rig, change: impl FnOnce(&mut Rig)) -> String {
    rig.card.0.record();
    change(rig);
    rig.card.0.recording().join("\n")
}

#[test]
fn a_table_and_a_key_are_edited_in_place() {
    let mut rig = Rig::started("", &PortConfig::new().rx_queues(4));
    let table = Rss::new().table([3, 1, 1, 2]);
    let commands = commands_of(&mut rig, |rig| rig.port.set_rss(&table).unwrap());
    assert!(
        commands.contains("modify_rqt") && !commands.contains("create"),
        "{commands}"
    );
    for to in [rig.mac(), [0xff; 6]] {
        assert_spread_as_set(&mut rig, to);
    }
    // Flows for multicast would need new TIRs for a new key, and a promiscuous port has none.
    rig.port.set_promiscuous(true).unwrap();
    let both = Rss::new()
        .table([2, 0, 3, 1, 1, 0, 0, 2])
        .key([0x6d, 0x5b].repeat(20));
    let commands = commands_of(&mut rig, |rig| rig.port.set_rss(&both).unwrap());
    assert!(
        commands.contains("modify_tir") && !commands.contains("create"),
        "{commands}"
    );
    assert_spread_as_set(&mut rig, STRANGER_MAC);
}

#[test]
fn an_edit_spares_a_rule_that_spreads_as_the_port_did() {
    let before = Rss::new().table([0, 1]);
    let mut rig = Rig::started("", &PortConfig::new().rx_queues(4).rss(before.clone()));
    let rule = Rule::new(Action::Rss(before)).matching(Ipv4::new());
    rig.port
        .add_flow(&rule.matching(Udp::new().destination(9)))
        .unwrap();
    rig.port.set_rss(&Rss::new().table([2, 3])).unwrap();
    let queue = |rig: &mut Rig, port| rig.deliver(&Flow::udp_to(port).frame(rig.mac())).0;
    assert!(queue(&mut rig, 9) < 2 && queue(&mut rig, 10) >= 2);
}

#[test]
fn edits_that_fail_are_undone_or_else_mended_by_the_next_change() {
    let new = Rss::new().table([3, 2]).key([0x6d, 0x5b].repeat(20));
    for failures in [1, 20] {
        let fails_after = |&skip: &u32| {
            let config = PortConfig::new().rx_queues(4).rss(Rss::new().table([0, 1]));
            let mut rig = Rig::started("", &config);
            let errno = libc::ENOMEM;
            (0..failures).for_each(|_| rig.card.cable().fault(Fault::Command { skip, errno }));
            let failed = rig.port.set_rss(&new).is_err();
            rig.card.cable().clear_faults();
            if failures > 1 {
                rig.port.add_address(MacAddress(STRANGER_MAC)).unwrap();
            }
            for to in [rig.mac(), [0xff; 6]] {
                assert_spread_as_set(&mut rig, to);
            }
            failed
        };
        assert!((0..).step_by(3).take_while(fails_after).count() > 3);
    }
}

/// The kernel takes these for multicast, and would put a matcher's flow behind all others.
#[test]
fn rules_that_look_like_multicast_keep_their_priority_and_count() {
    let group = [1, 0, 0x5e, 0, 0, 9];
    let classes_d_and_e = Masked::prefix([224, 0, 0, 0].into(), 3);
    let to_a_group = Flow::new(Carried::Udp, "10.0.0.1:1", "239.0.0.9:2");
    for (spec, devargs) in WAYS {
        Setup::new(spec, devargs)
            .with(|it| it.port.rx_queues = 2)
            .run(|rig| {
                let rules = [
                    Rule::new(Action::Queue(1))
                        .matching(Ethernet::new().destination(MacAddress(group))),
                    Rule::new(Action::Queue(1)).matching(Ipv4::new().destination(classes_d_and_e)),
                ];
                rig.port
                    .add_flow(&Rule::new(Action::Drop).priority(1))
                    .unwrap();
                let frames = [not_ip(group), to_a_group.frame(STRANGER_MAC)];
                for (rule, frame) in rules.into_iter().zip(frames) {
                    let id = rig.port.add_flow(&rule.counted()).unwrap();
                    assert_eq!(rig.fate(&frame), Fate::Queue(1));
                    assert_eq!(rig.port.flow_count(id).unwrap().packets, 1);
                }
            });
    }
}

#[test]
fn only_on_devx_does_a_port_count_just_its_own_missed_frames() {
    for (devargs, foreign) in [("", 0), ("backend=verbs", 6)] {
        let card = Card::new("");
        let open = || pollux_pmd::open(&format!("{},{devargs}", card.cable().pci_address()));
        let (mut port, bystander) = (open().unwrap(), open().unwrap());
        let pool = Pool::builder().buffers(100).build().unwrap();
        port.configure(&PortConfig::new()).unwrap();
        let _queue = port
            .rx_queue(0, &pool, &RxConfig::new().descriptors(4))
            .unwrap();
        port.start().unwrap();
        (0..10).for_each(|_| card.cable().inject(&not_ip(card.cable().mac())));
        card.0.settle();
        let missed = [&port, &bystander].map(|it| it.stats().dropped.ring_empty);
        assert_eq!(missed, [6, foreign]);
    }
}
