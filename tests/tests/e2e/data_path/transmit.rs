//! What the card is asked to do to sent frames, judged by tshark and by frames built in software.

mod lengths;
mod mbufs;
mod requests;

use std::collections::BTreeSet;

use pollux_pmd::{Packet, Pool, TxFlags, TxOffload, TxOffloads};
use pollux_tests::capture::assert_same;
use pollux_tests::flows::tagged;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::numbered::{chain, frame, frames};
use pollux_tests::setup::Setup;
use pollux_tests::{frames::mixed, logs, tshark};

const PARSED: [Tunnel; 3] = [Tunnel::None, Tunnel::Vxlan, Tunnel::Gre];
const DESCRIBED: [Tunnel; 2] = [Tunnel::Gtp, Tunnel::Ip];

fn everywhere() -> impl Iterator<Item = Setup> {
    Setup::tx_routines().chain(Setup::models())
}

/// Each set-up that has them, with its offloads and tunnels: those parsed, then those described.
fn with_tunnels(parsed: TxOffloads) -> impl Iterator<Item = (Setup, Vec<Layers>)> {
    let describing = everywhere().filter(|setup| setup.spec != "model=cx4");
    let described = |it: Setup| {
        (
            it.sending(TxOffloads::DESCRIBED_TUNNELS),
            Layers::all(&DESCRIBED),
        )
    };
    everywhere()
        .map(move |it| (it.sending(parsed), Layers::all(&PARSED)))
        .chain(describing.map(described))
}

pub fn asking(mut packet: Packet, offload: TxOffload) -> Packet {
    packet.set_tx_offload(offload);
    packet
}

#[test]
fn every_routine_sends_the_same_frames_in_bursts_of_any_size() {
    let input = mixed(700, 6);
    let bytes: u64 = input.iter().map(|frame| frame.len() as u64).sum();
    for setup in everywhere() {
        setup.run(|rig| {
            for size in [1, 3, 32, 200] {
                assert_same(&rig.transmit_frames(&input, size), &input);
            }
            let stats = rig.tx[0].stats();
            assert_eq!((stats.packets, stats.bytes), (4 * 700, 4 * bytes));
        });
    }
}

#[test]
fn tshark_finds_every_offloaded_checksum_good() {
    let mut judged = BTreeSet::new();
    for (setup, all) in with_tunnels(TxOffloads::CHECKSUM | TxOffloads::TUNNEL_CHECKSUM) {
        // Alike packets in a row share a descriptor, and must not share it with the next kind.
        let cases = || all.iter().flat_map(|&it| [(it, 9), (it, 9), (it, 700)]);
        let sent = setup.run(|rig| {
            let pool = rig.pool.clone();
            rig.transmit(cases().map(|(it, len)| it.packet(&pool, &vec![7; len])), 32)
        });
        let expected: Vec<_> = cases()
            .map(|(it, len)| it.frame(0, &vec![7; len]))
            .collect();
        assert_same(&sent, &expected);
        judged.extend(sent);
    }
    tshark::assert_good(&Vec::from_iter(judged));
}

#[test]
fn only_the_checksums_asked_for_are_filled_in() {
    let layers = Layers::all(&[Tunnel::Vxlan])[1];
    let (good, bad) = (layers.frame(0, &[7; 40]), layers.spoiled(0, &[7; 40]));
    let (l3, l4) = layers.offsets();
    let cases = [
        (TxFlags::OUTER_IP_CHECKSUM, 24),
        (TxFlags::IP_CHECKSUM, l3 + 10),
        (TxFlags::TCP_CHECKSUM, l4 + 16),
    ];
    for setup in everywhere() {
        setup.sending(TxOffloads::TUNNEL_CHECKSUM).run(|rig| {
            for (flag, at) in cases {
                let (pool, mut expected) = (rig.pool.clone(), bad.clone());
                let offload = TxOffload::new().with(TxFlags::TUNNEL | flag);
                let packets = (0..5).map(|_| asking(pool.packet(&bad).unwrap(), offload));
                expected[at] = good[at];
                assert_same(&rig.transmit(packets, 5), &vec![expected; 5]);
            }
        });
    }
}

/// Enough to go round the ring, in runs so short that bursts take the routine for those.
#[test]
fn checksums_that_differ_from_packet_to_packet_are_each_packets_own() {
    let (layers, mut random) = (Layers::all(&[Tunnel::None])[1], fastrand::Rng::with_seed(3));
    let (l3, l4) = layers.offsets();
    let case = |number: usize| {
        let payload = vec![number as u8; 6 + number % 90];
        let (good, bad) = (layers.frame(0, &payload), layers.spoiled(0, &payload));
        let (mut expected, mut flags) = (bad.clone(), TxFlags::empty());
        for (flag, at) in [
            (TxFlags::IP_CHECKSUM, l3 + 10),
            (TxFlags::TCP_CHECKSUM, l4 + 16),
        ] {
            if random.u8(..4) > 0 {
                expected[at..at + 2].copy_from_slice(&good[at..at + 2]);
                flags |= flag;
            }
        }
        (bad, TxOffload::new().with(flags), expected)
    };
    let cases: Vec<_> = (0..1500).map(case).collect();
    let expected: Vec<_> = cases.iter().map(|it| it.2.clone()).collect();
    let bytes: usize = expected.iter().map(Vec::len).sum();
    for setup in everywhere() {
        setup.sending(TxOffloads::CHECKSUM).run(|rig| {
            for size in [31, 200] {
                let pool = rig.pool.clone();
                let packets = cases
                    .iter()
                    .map(|it| asking(pool.packet(&it.0).unwrap(), it.1));
                assert_same(&rig.transmit(packets, size), &expected);
            }
            let stats = rig.tx[0].stats();
            assert_eq!((stats.packets, stats.bytes), (3000, 2 * bytes as u64));
        });
    }
}

#[test]
fn tshark_finds_every_segment_good_in_tunnels_and_under_a_tag() {
    let payload: Vec<_> = (0..3100).map(|at| (at % 253) as u8).collect();
    let mut judged = BTreeSet::new();
    for (setup, all) in with_tunnels(TxOffloads::TSO | TxOffloads::TUNNEL_TSO) {
        setup.sending(TxOffloads::VLAN_INSERT).run(|rig| {
            for (layers, tag) in all
                .iter()
                .filter(|it| it.tcp)
                .zip([0, 4, 4].into_iter().cycle())
            {
                let offload = layers.offload().segment(1000);
                let offload = if tag > 0 { offload.vlan(5) } else { offload };
                // The headers span segments, and end inside one.
                let packet = chain(
                    &rig.pool,
                    &layers.spoiled(50, &payload),
                    &[10, 30, 500, 0, 3],
                );
                rig.port.reset_stats();
                let sent = rig.transmit([asking(packet, offload)].into_iter(), 1);
                let (stats, l4) = (rig.tx[0].stats(), layers.offsets().1 + tag);
                assert_eq!((sent.len(), stats.packets), (4, 4), "{layers:?}");
                assert_eq!(stats.bytes, sent.concat().len() as u64);
                for ((segment, part), n) in sent.iter().zip(payload.chunks(1000)).zip(0u32..) {
                    assert_eq!(segment[l4 + 4..][..4], (50 + 1000 * n).to_be_bytes());
                    assert_eq!((&segment[l4 + 32..], segment[12] == 0x81), (part, tag > 0));
                }
                judged.extend(sent);
            }
        });
    }
    tshark::assert_good(&Vec::from_iter(judged));
}

#[test]
fn a_series_of_packets_is_segmented_as_each_would_be_alone() {
    let layers = Layers::all(&[Tunnel::None])[1];
    // Payloads that repeat and change, in chains that end the series in each possible way.
    let payloads = [2000, 2000, 2001, 0, 1, 5000, 999];
    let cuts: [&[usize]; 6] = [&[], &[67], &[66], &[100, 0, 7], &[70; 30], &[]];
    for setup in Setup::tx_routines() {
        setup.rings(64).sending(TxOffloads::TSO).run(|rig| {
            let pool = rig.pool.clone();
            let packet = |n: usize, cuts: &[usize]| {
                let frame = layers.spoiled(n as u32, &vec![n as u8; payloads[n % 7]]);
                let size = if n % 10 == 9 { 700 } else { 1000 };
                asking(chain(&pool, &frame, cuts), layers.offload().segment(size))
            };
            let alone = rig.transmit((0..84).map(|n| packet(n, &[10])), 1);
            rig.port.reset_stats();
            let together = rig.transmit((0..84).map(|n| packet(n, cuts[n % 6])), 16);
            assert_same(&together, &alone);
            let (stats, bytes) = (rig.tx[0].stats(), alone.concat().len() as u64);
            assert_eq!((stats.packets, stats.bytes), (alone.len() as u64, bytes));
            assert!(alone.len() > 150);
        });
    }
}

#[test]
fn segmentation_takes_headers_of_up_to_192_bytes() {
    // IPv6 destination options, all padding, make the headers as long as wanted.
    let packet = |pool: &Pool, options: usize| {
        let layers = Layers::all(&[Tunnel::None])[3];
        let mut frame = layers.frame(0, &[7; 2500]);
        let header = [vec![6, (options / 8 - 1) as u8], vec![0; options - 2]].concat();
        frame.splice(54..54, header);
        frame[20] = 60;
        frame[18..20].copy_from_slice(&((options + 32 + 2500) as u16).to_be_bytes());
        let offload = layers.offload().headers(14, 40 + options as u16, 32);
        asking(chain(pool, &frame, &[60, 60, 600]), offload.segment(1200))
    };
    let mut judged = Vec::new();
    for setup in everywhere() {
        setup.sending(TxOffloads::TSO).run(|rig| {
            let packets = [packet(&rig.pool, 112), packet(&rig.pool, 104)];
            let sent = rig.transmit(packets.into_iter(), 2);
            assert!(sent.iter().map(Vec::len).eq([1390, 1390, 290]));
            assert_eq!(rig.tx[0].stats().rejected, 1);
            judged.extend(sent);
        });
    }
    tshark::assert_good(&judged);
}

#[test]
fn a_tag_is_inserted_in_frames_of_any_length_and_above_another() {
    let bare = (14..100)
        .chain([285, 286, 287, 1500])
        .map(|len| frame(1, len));
    let input: Vec<_> = bare.flat_map(|it| [tagged(&it, 9), it]).collect();
    let expected: Vec<_> = input.iter().map(|it| tagged(it, 0xb007)).collect();
    for setup in everywhere() {
        setup.sending(TxOffloads::VLAN_INSERT).run(|rig| {
            for cuts in [&[][..], &[5, 8]] {
                let pool = rig.pool.clone();
                let packet =
                    |it: &Vec<u8>| asking(chain(&pool, it, cuts), TxOffload::new().vlan(0xb007));
                assert_same(&rig.transmit(input.iter().map(packet), 32), &expected);
            }
        });
    }
}

#[test]
fn the_l2_headers_are_gathered_for_a_card_that_needs_them_inline() {
    let mut labelled = frame(0, 80);
    labelled.splice(12..14, [0x88, 0x47, 0, 1, 0, 9, 0, 2, 1, 9]);
    let twice_tagged = tagged(&tagged(&frame(0, 80), 1), 2);
    let input = [
        frame(0, 14),
        frame(0, 17),
        frame(0, 80),
        twice_tagged,
        labelled,
    ];
    for setup in Setup::models().chain([Setup::new("model=cx4lx,vf=1", "txqs_min_inline=0")]) {
        setup.sending(TxOffloads::CHAINS).run(|rig| {
            for cuts in [&[][..], &[0], &[1, 1, 11], &[14], &[17, 0, 2]] {
                let (pool, hint) = (rig.pool.clone(), TxOffload::new().with(TxFlags::NO_INLINE));
                let packets = input.iter().map(|it| asking(chain(&pool, it, cuts), hint));
                assert_same(&rig.transmit(packets, 4), &input);
            }
        });
    }
}

#[test]
fn forty_segments_are_sent_whatever_is_inlined() {
    let greedy = [
        "txqs_min_inline=0,txq_inline_max=65535",
        "txq_inline_min=256",
    ];
    for setup in everywhere().chain(greedy.map(|devargs| Setup::new("", devargs))) {
        setup.rings(64).sending(TxOffloads::CHAINS).run(|rig| {
            let (pool, input) = (
                rig.pool.clone(),
                [800, 930, 931, 1500].map(|len| frame(3, len)),
            );
            let packets = input.iter().map(|it| chain(&pool, it, &[20; 39]));
            assert_same(&rig.transmit(packets, 4), &input);
        });
    }
}

#[test]
fn a_packet_that_can_never_be_sent_is_freed_with_its_reason_and_the_rest_go() {
    let tso = TxOffload::new().headers(14, 20, 20).segment(100);
    let cases = [
        (13, 0, TxOffload::new(), "shorter than an Ethernet header"),
        (900, 40, TxOffload::new(), "over 40 segments"),
        (
            900,
            0,
            TxOffload::new().vlan(1),
            "an offload that the port's",
        ),
        (
            900,
            0,
            TxOffload::new().metadata(1),
            "an offload that the port's",
        ),
        (
            900,
            0,
            tso.with(TxFlags::TUNNEL),
            "an offload that the port's",
        ),
        (900, 0, tso.segment(0), "segment size"),
        (50, 0, tso, "not a whole TCP packet"),
        (900, 0, tso.headers(14, 20, 0), "header lengths"),
    ];
    let input = frames(0..20, 60);
    for (setup, (len, cuts, offload, reason)) in everywhere().zip(cases.into_iter().cycle()) {
        setup.sending(TxOffloads::TSO).run(|rig| {
            let mut packets: Vec<_> = rig.burst(&input).drain().collect();
            let bad = chain(&rig.pool, &frame(0, 900)[..len], &vec![1; cuts]);
            packets.insert(9, asking(bad, offload));
            let log = logs::during(|| assert_same(&rig.transmit(packets.into_iter(), 32), &input));
            assert!(log.contains(reason), "{log}");
            assert_eq!(
                (rig.tx[0].stats().packets, rig.tx[0].stats().rejected),
                (20, 1)
            );
        });
    }
}

#[test]
fn arguments_and_packets_choose_the_form_of_descriptors() {
    let (plain, hint) = (TxOffload::new(), TxOffload::new().with(TxFlags::NO_INLINE));
    let (legacy, pointers, inlined) = (
        "model=cx4lx,min_inline=0",
        "pointers=many inline=0",
        "pointers=0 inline=many",
    );
    let cases = [
        (
            "",
            "",
            7,
            plain,
            268,
            format!("empw header=none {pointers}"),
        ),
        ("", "", 8, plain, 268, format!("empw header=none {inlined}")),
        ("", "", 8, plain, 269, pointers.into()),
        ("", "", 8, hint, 60, pointers.into()),
        ("", "txq_inline_mpw=59", 8, plain, 60, pointers.into()),
        (
            "",
            "txq_mpw_en=0",
            8,
            plain,
            290,
            "send header=other pointers=0".into(),
        ),
        (
            "",
            "txq_mpw_en=0",
            8,
            plain,
            291,
            "send header=none pointers=1".into(),
        ),
        (
            "",
            "txq_inline_min=18",
            1,
            plain,
            60,
            "send header=18 pointers=1".into(),
        ),
        ("", "", 1, plain.metadata(5), 60, " metadata".into()),
        (
            "model=cx4lx",
            "",
            1,
            plain,
            60,
            "send header=18 pointers=1".into(),
        ),
        (
            legacy,
            "txq_inline_min=0",
            1,
            plain,
            60,
            "send header=none".into(),
        ),
        (
            legacy,
            "txq_inline_min=0,txq_mpw_en=1",
            1,
            plain,
            60,
            "wqe mpw header=none".into(),
        ),
    ];
    for (spec, devargs, queues, offload, len, form) in cases {
        let mut setup = Setup::new(spec, devargs).with(|it| it.port.tx_queues = queues);
        setup
            .port
            .tx_offloads
            .set(TxOffloads::METADATA, offload.metadata != 0);
        setup.run(|rig| {
            let (pool, input) = (rig.pool.clone(), frames(0..6, len));
            rig.card.0.record();
            let packets = input
                .iter()
                .map(|it| asking(pool.packet(it).unwrap(), offload));
            assert_same(&rig.transmit(packets, 6), &input);
            let mut forms = rig.card.0.recording();
            forms.retain(|it| it.starts_with("wqe") && !it.contains("nop"));
            assert!(
                matches!(&forms[..], [only] if only.contains(&form)),
                "{forms:?}, not {form}"
            );
        });
    }
}

#[test]
fn an_offload_that_the_card_lacks_is_refused_by_name() {
    let refusal = Setup::new("model=cx4", "")
        .sending(TxOffloads::DESCRIBED_TUNNELS)
        .refusal();
    assert!(refusal.contains("DESCRIBED_TUNNELS"), "{refusal}");
}
