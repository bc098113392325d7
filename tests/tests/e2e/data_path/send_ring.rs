//! Room in the send ring, its wrap, and its completions.

mod inlined;
mod queue_pair;

use std::iter;
use std::time::{Duration, Instant};

use pollux_pmd::{Burst, Completions, Pool, TxOffload, TxOffloads};
use pollux_sim::Fault;
use pollux_tests::capture::assert_same;
use pollux_tests::flows::tagged;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::numbered::{chain, frame, frames, number};
use pollux_tests::setup::Setup;

use super::transmit::asking;

const POLICIES: [Completions; 3] = [
    Completions::Batched,
    Completions::EveryDescriptor,
    Completions::LastOfBurst,
];

#[test]
fn every_kind_of_descriptor_wraps_at_every_distance_from_the_end() {
    let layers = Layers::all(&[Tunnel::Vxlan])[7];
    let (long, segment) = (frame(0, 890), layers.frame(0, &[7; 900]));
    let input = [frames(0..32, 100), vec![long.clone()]].concat();
    let expected = [input.clone(), vec![tagged(&long, 3), long.clone(), segment]].concat();
    for setup in Setup::tx_routines() {
        let setup = setup
            .rings(64)
            .with(|it| it.tx.completions = Completions::LastOfBurst);
        setup
            .sending(TxOffloads::VLAN_INSERT | TxOffloads::TUNNEL_TSO)
            .run(|rig| {
                // No ring here has over 1024 blocks. Whichever of these two rounds has an odd number
                // of blocks starts at each of them in turn.
                for (padding, _) in [0, 1]
                    .into_iter()
                    .flat_map(|it| iter::repeat(it).zip(0..1024))
                {
                    let mut sent = rig.transmit_frames(&input, 32);
                    let special = [
                        asking(rig.pool.packet(&long).unwrap(), TxOffload::new().vlan(3)),
                        chain(&rig.pool, &long, &[20; 39]),
                        asking(
                            layers.packet(&rig.pool, &[7; 900]),
                            layers.offload().segment(900),
                        ),
                    ];
                    sent.extend(rig.transmit(special.into_iter(), 3));
                    assert_same(&sent, &expected);
                    rig.transmit_frames(&frames(0..padding, 20), 1);
                }
            });
    }
}

#[test]
fn a_full_ring_gives_a_short_count_and_keeps_no_trace_of_the_rest() {
    let input: Vec<_> = (0..200)
        .map(|n| frame(n, [60, 260, 880][n as usize % 3]))
        .collect();
    for (setup, policy) in Setup::tx_routines().zip(POLICIES.into_iter().cycle()) {
        let setup = setup.rings(64).with(|it| it.tx.completions = policy);
        setup.run(|rig| {
            for lead in 0..64 {
                let mut burst = rig.burst(&input[..lead]);
                let mut taken = rig.tx[0].send(&mut burst);
                let mut burst = rig.burst(&input[taken..]);
                burst.edit(0, |it| *it = chain(&rig.pool, &input[taken], &[1; 30]));
                taken += rig.tx[0].send(&mut burst);
                assert_eq!(rig.tx[0].send(&mut burst), 0);
                assert!(taken <= 64 && burst.len() == 200 - taken);
                // What was refused is still ours, to change or free.
                burst.frames_mut().for_each(|frame| frame.fill(0));
                drop(burst);
                assert_same(&rig.flush(), &input[..taken]);
            }
            let stats = rig.tx[0].stats();
            assert_eq!(stats.rejected + stats.failed, 0);
        });
    }
}

#[test]
fn a_ring_that_runs_out_of_blocks_before_buffers_overwrites_nothing() {
    // The card's 32,768 blocks hold fewer of these 15-block descriptors than the queue has buffers.
    let setup = Setup::new("", "txq_mpw_en=0,txqs_min_inline=0,txq_inline_max=930");
    let setup = setup.with(|it| it.tx.descriptors = 4096);
    setup.buffers(3000, 1536).run(|rig| {
        let long = frames(0..2200, 930);
        for short in 0..15 {
            let input = [&frames(0..short, 20), &long[..]].concat();
            let mut taken = 0;
            for part in input.chunks(500) {
                let mut burst = rig.burst(part);
                taken += rig.tx[0].send(&mut burst);
            }
            assert_eq!(taken as u32, short + (32_768 - short) / 15);
            assert_same(&rig.flush(), &input[..taken]);
        }
    });
}

#[test]
fn a_burst_as_large_as_the_ring_leaves_room_for_the_next() {
    let input = frames(0..256, 60);
    for setup in Setup::tx_routines() {
        setup.run(|rig| {
            for _ in 0..5 {
                let mut burst = rig.burst(&input);
                assert!(rig.tx[0].send(&mut burst) >= 256 - 48);
                rig.card.0.settle();
            }
        });
    }
}

#[test]
fn the_policy_decides_when_buffers_come_back() {
    // After 40 packets in descriptors of their own, with the card one descriptor short of the end.
    for (policy, nearly, finally) in [
        (POLICIES[0], 8, 8),
        (POLICIES[1], 1, 0),
        (POLICIES[2], 40, 0),
    ] {
        Setup::new("", "txq_mpw_en=0")
            .with(|it| it.tx.completions = policy)
            .run(|rig| {
                let mut burst = rig.burst(&frames(0..40, 60));
                rig.card.cable().fault(Fault::Slow { steps: 99 });
                rig.tx[0].send(&mut burst);
                for (steps, in_flight) in [(39, nearly), (1, finally)] {
                    (0..steps).for_each(|_| _ = rig.card.0.step());
                    rig.tx[0].send(&mut burst);
                    assert_eq!(rig.tx[0].in_flight(), in_flight, "{policy:?}");
                }
                assert_eq!(rig.flush().len(), 40);
            });
    }
}

#[test]
fn queues_of_a_group_share_one_completion_queue_and_not_their_faults() {
    // A DevX CQ has a umem too.
    share_one_completion_queue("backend=devx", 2);
    share_one_completion_queue("backend=verbs", 1);
}

fn share_one_completion_queue(devargs: &str, objects_of_a_cq: usize) {
    let four = Setup::new("", devargs).with(|it| it.port.tx_queues = 4);
    let apart = four.run(|rig| rig.card.0.live_objects());
    for policy in POLICIES {
        let grouped = four
            .clone()
            .with(|it| it.tx = it.tx.clone().completion_group(7).completions(policy));
        grouped.run(|rig| {
            assert_eq!(rig.card.0.live_objects(), apart - 3 * objects_of_a_cq);
            rig.card.cable().fault(Fault::TxFatal);
            for round in 0..400 {
                let mut burst = rig.burst(&frames(round * 9..round * 9 + 9, 60));
                assert_eq!(rig.tx[round as usize % 4].send(&mut burst), 9);
                rig.card.0.settle();
            }
            assert!(rig.flush().iter().map(|it| number(it)).eq(9..3600));
            let stats = rig
                .tx
                .iter()
                .map(|it| (it.stats().failed, it.stats().recoveries));
            assert!(stats.eq([(9, 1), (0, 0), (0, 0), (0, 0)]));
        });
    }
}

#[test]
fn a_rate_limit_holds_the_queue_back_after_a_recovery_too() {
    // 100 frames take 82 ms at this rate. A busy machine can only make them take longer.
    let paced = Setup::new("", "txq_mpw_en=0").with(|it| it.tx.rate_limit_kbps = Some(10_000));
    paced.run(|rig| {
        rig.card.cable().fault(Fault::TxFatal);
        assert!(rig.transmit_frames(&frames(0..1, 60), 1).is_empty());
        let (start, mut burst) = (Instant::now(), rig.burst(&frames(0..100, 1000)));
        assert_eq!(rig.tx[0].send(&mut burst), 100);
        while rig.card.cable().counters().sent < 100 {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(1));
            rig.card.0.step();
        }
        assert!(start.elapsed() > Duration::from_millis(70));
    });
    let refusal = Setup {
        spec: "vf=1".into(),
        ..paced
    }
    .refusal();
    assert!(refusal.contains("cannot pace"), "{refusal}");
}

#[test]
fn chains_in_flight_are_freed_segment_by_segment_to_their_own_pools() {
    let other = Pool::builder().buffers(64).build().unwrap();
    Setup::new("", "").sending(TxOffloads::CHAINS).run(|rig| {
        rig.card.cable().fault(Fault::Stall { steps: 1000 });
        let mut burst = Burst::new(10);
        for frame in frames(0..10, 300) {
            let mut packet = chain(&rig.pool, &frame[..100], &[50]);
            packet.chain(chain(&other, &frame[100..], &[50]));
            burst.push(packet).unwrap();
        }
        assert_eq!(
            (rig.tx[0].send(&mut burst), rig.tx[0].in_flight()),
            (10, 40)
        );
    });
    assert_eq!(other.available(), 64);
}

#[test]
fn any_number_of_pools_are_registered_and_none_is_let_go_in_flight() {
    Setup::new("", "").run(|rig| {
        let (objects, input) = (rig.card.0.live_objects(), frames(0..40, 60));
        // The card reads nothing until the flush, long after each pool's handle has gone.
        for pair in input.chunks(2) {
            let (pool, mut burst) = (Pool::builder().buffers(2).build().unwrap(), Burst::new(2));
            rig.card.cable().fault(Fault::Stall { steps: 9 });
            pair.iter()
                .for_each(|it| burst.push(pool.packet(it).unwrap()).unwrap());
            assert_eq!(rig.tx[0].send(&mut burst), 2);
        }
        assert_eq!(rig.card.0.live_objects(), objects + 20);
        assert_same(&rig.flush(), &input);
        assert_same(&rig.transmit_frames(&input, 8), &input);
        assert!(
            rig.card.0.live_objects() <= objects + 1,
            "finished pools stay registered"
        );
    });
}

#[test]
fn the_first_and_last_bytes_of_a_pool_are_within_its_key() {
    Setup::new("", "").run(|rig| {
        // Its buffers end a few lines short of the second huge page's end.
        let pool = Pool::builder()
            .buffers(2621)
            .headroom(0)
            .data_room(1536)
            .build()
            .unwrap();
        let input = frames(0..2621, 1500);
        let packets: Vec<_> = input.iter().map(|it| pool.packet(it).unwrap()).collect();
        assert_same(&rig.transmit(packets.into_iter(), 32), &input);
    });
}

#[test]
fn a_pool_that_cannot_be_registered_costs_only_its_own_packets() {
    Setup::new("", "").run(|rig| {
        let (pool, input) = (
            Pool::builder().buffers(8).build().unwrap(),
            frames(0..3, 60),
        );
        let packets = [&rig.pool, &pool, &rig.pool].into_iter().zip(&input);
        let packets: Vec<_> = packets.map(|(pool, it)| pool.packet(it).unwrap()).collect();
        rig.card.cable().fault(Fault::Command {
            skip: 0,
            errno: libc::ENOMEM,
        });
        assert!(
            rig.transmit(packets.into_iter(), 3)
                .iter()
                .map(|it| number(it))
                .eq([0, 2])
        );
        assert_eq!((rig.tx[0].stats().rejected, pool.available()), (1, 8));
    });
}
