//! What the card says of received frames, and does to them.

use std::time::Duration;

use etherparse::PacketBuilder;
use pollux_pmd::flow::{Action, Rule};
use pollux_pmd::{Burst, Checksum, ErrorKind, L3, L4, Rss, RssTypes, RxConfig, RxOffloads};
use pollux_sim::{Quirk, Runs};
use pollux_tests::capture::assert_same;
use pollux_tests::flows::tagged;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::numbered::{frame, frames};
use pollux_tests::setup::Setup;
use pollux_tests::{frames::mixed, logs, tshark};

fn everywhere() -> impl Iterator<Item = Setup> {
    Setup::rx_routines().chain(Setup::models())
}

#[test]
fn every_routine_reports_the_same_with_any_compression() {
    let (input, mut reference) = (mixed(1500, 1), None);
    for setup in Setup::ring_routines().chain(Setup::models()) {
        setup.receiving(RxOffloads::VLAN_STRIP).run(|rig| {
            rig.card.cable().set_quirk(Quirk::RunsCrossRingEnd, true);
            for runs in [Runs::None, Runs::Random, Runs::Long] {
                rig.card.cable().set_runs(runs);
                let received = rig.feed(&input);
                assert_eq!(received.len(), input.len());
                assert!(*reference.get_or_insert(received.clone()) == received);
            }
            let compresses = rig.rx[0].info().path.contains("compressed");
            assert_eq!(rig.card.cable().counters().compressed > 0, compresses);
        });
    }
}

#[test]
fn protocols_and_checksums_are_reported_inside_tunnels_too() {
    let version = |v6| if v6 { L3::Ipv6 } else { L3::Ipv4 };
    for mut setup in everywhere() {
        // The card looks inside tunnels only for inner RSS, or a rule that matches one.
        setup.port.rss.inner = true;
        setup.run(|rig| {
            for layers in Layers::all(&[Tunnel::None, Tunnel::Vxlan, Tunnel::Gre]) {
                let good = vec![layers.frame(0, &[7; 20]); 17];
                let mut bad = layers.spoiled(0, &[7; 20]);
                if layers.tunnel != Tunnel::None {
                    bad[..34].copy_from_slice(&good[0][..34]);
                }
                let received = rig.feed(&[good, vec![bad; 17]].concat());
                assert_eq!(received.len(), 34);
                for (number, (_, info)) in received.into_iter().enumerate() {
                    let verdict = |good| if good { Checksum::Good } else { Checksum::Bad };
                    let outer = (layers.tunnel != Tunnel::None).then(|| version(layers.outer_v6));
                    let l4 = if layers.tcp { L4::Tcp } else { L4::Udp };
                    let found = (info.tunnel_l3(), info.l3(), info.l4());
                    assert_eq!(found, (outer, Some(version(layers.v6)), Some(l4)));
                    assert_eq!(info.l4_checksum(), verdict(number < 17), "{layers:?}");
                    assert_eq!(info.l3_checksum(), verdict(number < 17 || layers.v6));
                }
            }
        });
    }
}

#[test]
fn a_verdict_on_a_vxlan_frame_is_about_the_header_that_is_named() {
    use Checksum::{Bad, Good};
    let layers = Layers::all(&[Tunnel::Vxlan])[1];
    assert!(layers.tcp && !layers.outer_v6);
    let inner = &layers.frame(0, &[7; 20])[42..];
    let wrap = |inner: &[u8]| {
        let (mut frame, link) = (Vec::new(), PacketBuilder::ethernet2([2; 6], [4; 6]));
        let udp = link.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(4789, 4789);
        udp.write(&mut frame, inner).unwrap();
        frame
    };
    let spoil = |frame: &[u8], at: usize| {
        let mut frame = frame.to_vec();
        frame[at] ^= 0x55;
        frame
    };
    let (outer_ip, outer_udp) = (spoil(&wrap(inner), 24), spoil(&wrap(inner), 40));
    let (inner_ip, inner_tcp) = (wrap(&spoil(inner, 32)), wrap(&spoil(inner, 58)));
    for parsed in [false, true] {
        for setup in Setup::rx_routines() {
            setup.with(|it| it.port.rss.inner = parsed).run(|rig| {
                let outer = |l3, l4| (None, Some(L4::Udp), l3, l4);
                let inner = |l3, l4| match parsed {
                    true => (Some(L3::Ipv4), Some(L4::Tcp), l3, l4),
                    false => outer(Good, Good),
                };
                for (frame, expected) in [
                    (&outer_ip, outer(Bad, Good)),
                    (&outer_udp, outer(Good, Bad)),
                    (&inner_ip, inner(Bad, Good)),
                    (&inner_tcp, inner(Good, Bad)),
                ] {
                    let received = rig.feed(&vec![frame.clone(); 20]);
                    let found = received.iter().map(|(_, it)| {
                        (it.tunnel_l3(), it.l4(), it.l3_checksum(), it.l4_checksum())
                    });
                    assert_eq!(found.collect::<Vec<_>>(), [expected; 20]);
                }
            });
        }
    }
}

#[test]
fn only_a_frame_that_was_hashed_has_a_hash_even_if_that_is_zero() {
    let udp = Layers::all(&[Tunnel::None])[0].frame(0, &[7; 20]);
    let is_ip = |n: u32| n % 7 < 4 || n > 100;
    let one = |n| if is_ip(n) { udp.clone() } else { frame(n, 60) };
    let input: Vec<_> = (0..150).map(one).collect();
    for setup in Setup::ring_routines() {
        setup.run(|rig| {
            for runs in [Runs::None, Runs::Long] {
                rig.card.cable().set_runs(runs);
                rig.port.set_rss(&Rss::new().key([0; 40])).unwrap();
                let hashes = rig.feed(&input).into_iter().map(|it| it.1.rss_hash());
                assert!(hashes.eq((0..150).map(|n| is_ip(n).then_some(0))));
                rig.port
                    .set_rss(&Rss::new().types(RssTypes::empty()))
                    .unwrap();
                let hashes = rig.feed(&input).into_iter().map(|it| it.1.rss_hash());
                assert!(hashes.eq([None; 150]));
            }
        });
    }
}

#[test]
fn an_mtu_that_a_queue_cannot_hold_is_refused_until_the_queue_is_dropped() {
    for setup in Setup::rx_routines() {
        setup.receiving(RxOffloads::SCATTER).run(|rig| {
            let refusal = rig.port.set_mtu(9000).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::WrongState);
            assert!(refusal.to_string().contains("at most 2030"), "{refusal}");
            assert_eq!(rig.port.mtu(), Ok(1500));
            rig.port.set_mtu(2030).unwrap();
            assert_same(&rig.feed_frames(&frames(0..9, 2044)), &frames(0..9, 2044));

            rig.rx.clear();
            rig.port.set_mtu(9000).unwrap();
            let queue = rig.port.rx_queue(0, &rig.pool, &RxConfig::new());
            rig.rx.push(queue.unwrap());
            assert_same(&rig.feed_frames(&frames(0..9, 9014)), &frames(0..9, 9014));
        });
    }
}

#[test]
fn a_stopped_queue_gets_its_vlan_stripping_once_it_is_ready() {
    Setup::new("", "").run(|rig| {
        rig.rx[0].stop().unwrap();
        rig.card.0.record();
        rig.port.set_vlan_strip(true).unwrap();
        assert_eq!(rig.card.0.recording(), [""; 0]);
        rig.rx[0].start().unwrap();
        let (_, packet) = rig.deliver(&tagged(&frame(0, 60), 7));
        assert_eq!(packet.rx_info().stripped_vlan(), Some(7));
    });
}

#[test]
fn a_checksum_that_nobody_checked_is_unknown_and_not_bad() {
    let udp = Layers::all(&[Tunnel::None])[0].frame(0, &[7; 20]);
    let mut fragment = udp.clone();
    fragment[20] = 0x20;
    let unknown = Checksum::Unknown;
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            for (_, info) in rig.feed(&frames(0..20, 60)) {
                let found = (info.l3(), info.l3_checksum(), info.l4_checksum());
                assert_eq!(found, (None, unknown, unknown));
            }
            let info = rig.deliver(&fragment).1.rx_info();
            assert_eq!(
                (info.l4(), info.l4_checksum()),
                (Some(L4::Fragment), unknown)
            );
        });
        let unchecked = setup.with(|it| it.port.rx_offloads = RxOffloads::empty());
        for (_, info) in unchecked.run(|rig| rig.feed(&vec![udp.clone(); 20])) {
            let found = (info.rss_hash(), info.l3_checksum(), info.l4_checksum());
            assert_eq!(
                (info.l4(), found),
                (Some(L4::Udp), (None, unknown, unknown))
            );
        }
    }
}

#[test]
fn vlan_stripping_is_switched_while_running() {
    let bare = frames(0..60, 80);
    let tci = |number: usize| 0xa001 + (number / 20) as u16;
    let input: Vec<_> = (0..60).map(|n| tagged(&bare[n], tci(n))).collect();
    for setup in everywhere() {
        setup.run(|rig| {
            for strip in [true, false, true] {
                rig.port.set_vlan_strip(strip).unwrap();
                let received = rig.feed(&input);
                let tags = received.iter().map(|it| it.1.stripped_vlan());
                assert!(tags.eq((0..60).map(|n| strip.then(|| tci(n)))));
                let received: Vec<_> = received.into_iter().map(|it| it.0).collect();
                assert_same(&received, if strip { &bare } else { &input });
            }
        });
    }
}

#[test]
fn tshark_finds_every_kept_fcs_good() {
    let (input, mut all) = (mixed(100, 2), Vec::new());
    for setup in everywhere() {
        let received = setup
            .receiving(RxOffloads::KEEP_FCS)
            .run(|rig| rig.feed_frames(&input));
        let bare: Vec<_> = received
            .iter()
            .map(|it| it[..it.len() - 4].to_vec())
            .collect();
        assert_same(&bare, &input);
        all.extend(received.into_iter().filter(|frame| frame.len() >= 64));
    }
    all[0][20] ^= 1;
    let verdicts = tshark::verdicts(&all, true);
    assert_eq!(verdicts[0], [false]);
    assert!(verdicts[1..].iter().all(|verdict| verdict == &[true]));
}

#[test]
fn end_padding_harms_neither_the_frame_nor_the_next_buffer() {
    let input: Vec<_> = (0..600).map(|n| frame(n, 1450 + n as usize % 69)).collect();
    for mut setup in everywhere() {
        setup.devargs += ",rxq_pkt_pad_en=1";
        let received = setup.buffers(300, 1518).run(|rig| rig.feed_frames(&input));
        assert_same(&received, &input);
    }
}

#[test]
fn jumbo_frames_are_scattered_on_the_vector_path() {
    // One byte each side of every buffer's end. Later buffers use their headroom too.
    let edges = (0..4).flat_map(|tails| [0, 1].map(|over| 2048 + tails * 2176 + over));
    let lengths = edges.chain([60, 9014, 64]).cycle();
    let input: Vec<_> = (0..500)
        .zip(lengths)
        .map(|(n, len)| frame(n, len))
        .collect();
    for setup in everywhere() {
        let plain = setup.run(|rig| rig.rx[0].info().path);
        let jumbo = setup
            .receiving(RxOffloads::SCATTER)
            .with(|it| it.port.mtu = Some(9000));
        jumbo.run(|rig| {
            assert_eq!(rig.rx[0].info().path.replace(", scatter", ""), plain);
            assert_same(&rig.feed_frames(&input), &input);
            assert_eq!(rig.deliver(&input[8]).1.segments().count(), 1);
            assert_eq!(rig.deliver(&input[9]).1.segments().count(), 5);
        });
    }
}

#[test]
fn a_scattering_ring_holds_as_many_frames_as_asked_if_the_pool_allows() {
    for (buffers, held) in [(8192, 256), (4096, 128), (800, 32)] {
        let jumbo = Setup::new("", "").receiving(RxOffloads::SCATTER).rings(256);
        let jumbo = jumbo
            .buffers(buffers, 2048)
            .with(|it| it.port.mtu = Some(9000));
        let log = logs::during(|| {
            jumbo.run(|rig| {
                assert_eq!(rig.rx[0].info().descriptors, held);
                let input = frames(0..300, 60);
                rig.inject(&input);
                let received: Vec<_> = rig.receive().iter().map(|it| it.1.to_vec()).collect();
                assert_same(&received, &input[..held as usize]);
            });
        });
        assert_eq!(
            log.contains("give the pool 8192 buffers"),
            held < 256,
            "{log}"
        );
    }
}

#[test]
fn a_buffer_too_small_for_the_mtu_is_refused_with_the_sum() {
    for setup in [
        Setup::new("", ""),
        Setup::new("", "mprq_en=1,rxqs_min_mprq=1"),
    ] {
        let refusal = setup.buffers(900, 1517).refusal();
        let sum = "1646 bytes (MTU 1500 + 18 of framing + 128 of headroom)";
        assert!(
            refusal.contains(sum) && refusal.contains("turn on scatter"),
            "{refusal}"
        );
    }
}

#[test]
fn timestamps_follow_the_clock_and_turn_compression_off() {
    for setup in everywhere() {
        let compressed = !setup.devargs.contains("comp_en=0");
        let log = logs::during(|| {
            setup.receiving(RxOffloads::TIMESTAMP).run(|rig| {
                rig.card.0.step();
                let before = rig.port.clock().unwrap();
                std::thread::sleep(Duration::from_millis(1));
                let received = rig.feed(&frames(0..100, 60));
                let stamps = received.iter().map(|it| it.1.timestamp().unwrap());
                let times: Vec<_> = stamps.chain(rig.port.clock()).collect();
                assert!(times.len() == 101 && before < times[0] && times.is_sorted());
                assert_eq!(rig.card.cable().counters().compressed, 0);
            });
        });
        assert_eq!(log.contains("not compressed"), compressed, "{log}");
    }
}

#[test]
fn marks_reach_every_packet_of_a_run() {
    for setup in Setup::rx_routines() {
        setup.receiving(RxOffloads::FLOW_MARK).run(|rig| {
            let rule = rig.port.add_flow(&Rule::new(Action::Queue(0)).mark(77));
            let marked = rig.feed(&frames(0..100, 60));
            assert!(marked.iter().map(|it| it.1.mark()).eq([Some(77); 100]));
            rig.port.remove_flow(rule.unwrap()).unwrap();
            let unmarked = rig.feed(&frames(0..100, 60));
            assert!(unmarked.iter().map(|it| it.1.mark()).eq([None; 100]));
        });
    }
}

#[test]
fn a_large_request_gets_all_that_waits_and_a_small_one_no_more() {
    let input = mixed(200, 4);
    for setup in Setup::rx_routines() {
        setup.rings(512).run(|rig| {
            for size in [256, 1, 7] {
                rig.inject(&input);
                assert!(rig.rx[0].pending() >= 200);
                let (mut burst, mut received) = (Burst::new(size), Vec::new());
                while received.len() < 200 {
                    assert_eq!(
                        rig.rx[0].receive(&mut burst),
                        size.min(200 - received.len())
                    );
                    received.extend(burst.drain().map(|packet| packet.to_vec()));
                }
                assert_same(&received, &input);
            }
            let bytes: usize = input.iter().map(Vec::len).sum();
            let stats = rig.rx[0].stats();
            assert_eq!((stats.packets, stats.bytes), (600, 3 * bytes as u64));
        });
    }
}
