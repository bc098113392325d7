//! Indices, at every depth of ring and past the widths of the card's counters.

use pollux_pmd::{Burst, Completions};
use pollux_sim::{Quirk, Traffic};
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::frames;
use pollux_tests::rig::Rig;
use pollux_tests::setup::{STRIDING, Setup};

use super::interrupts::assert_wakes;

/// Sends generated frames back until `count` have been checked, in bursts of `size`.
#[track_caller]
fn reflect(rig: &mut Rig, count: u64, size: usize) {
    let cable = rig.card.cable().clone();
    cable.generate(Traffic::Fixed(64), 1).unwrap();
    cable.verify(Traffic::Fixed(64), 1).unwrap();
    cable.set_batch(size);
    rig.card.0.release();
    let (mut burst, mut taken, mut stuck) = (Burst::new(size), 0, 0);
    while stuck < 4 {
        if taken >= count {
            rig.card.0.hold();
        }
        rig.card.0.step();
        rig.rx[0].receive(&mut burst);
        let sent = rig.tx[0].send(&mut burst) as u64;
        (taken, stuck) = (taken + sent, if sent == 0 { stuck + 1 } else { 0 });
    }
    rig.flush();
    let (truth, stats) = (cable.counters(), rig.port.stats());
    assert!(taken >= count, "it stopped after {taken} frames");
    assert_eq!([truth.arrived, truth.verified], [taken; 2]);
    assert_eq!([stats.rx.packets, stats.tx.packets], [taken; 2]);
}

#[test]
fn every_depth_runs_for_laps_and_past_16_bits() {
    let routines: Vec<_> = Setup::ring_routines().collect();
    for (log, setup) in (0..=15).zip(routines.into_iter().cycle()) {
        let depth = 1 << log;
        let setup = setup.rings(depth).buffers(2 * depth as usize + 200, 128);
        setup.with(|it| it.port.mtu = Some(100)).run(|rig| {
            rig.card
                .cable()
                .set_quirk(Quirk::RunsCrossRingEnd, log % 2 == 1);
            reflect(rig, 70_000 + u64::from(depth), 29);
        });
    }
}

#[test]
fn every_send_routine_runs_past_16_bits_of_blocks_and_completions() {
    for setup in Setup::tx_routines() {
        let eager = setup.with(|it| it.tx.completions = Completions::EveryDescriptor);
        eager.run(|rig| reflect(rig, 66_000, 1));
    }
}

#[test]
fn a_striding_queue_runs_past_16_bits_of_descriptors() {
    let eight_strides = STRIDING
        .replace("size=9", "size=11")
        .replace("num=5", "num=3");
    Setup::new("", &eight_strides).run(|rig| reflect(rig, 8 * 66_000, 32));
}

#[test]
fn completions_and_interrupts_run_past_24_bits() {
    let setup = Setup::new("", "").with(|it| it.port.interrupts = true);
    setup.run(|rig| {
        let (mut burst, mut received) = (Burst::new(128), 0);
        rig.card.cable().generate(Traffic::Fixed(64), 1).unwrap();
        rig.card.cable().set_batch(127);
        for goal in [1 << 16, 1 << 24] {
            rig.card.0.release();
            while received <= goal {
                rig.card.0.step();
                assert_eq!(rig.rx[0].receive(&mut burst), 127, "after {received}");
                received += 127;
                burst.clear();
            }
            rig.card.0.hold();
            assert_wakes(rig);
            assert_same(&rig.feed_frames(&frames(0..600, 60)), &frames(0..600, 60));
        }
    });
}

#[test]
fn a_count_that_is_no_power_of_two_is_rounded_and_used() {
    Setup::new("", "").rings(100).run(|rig| {
        let sizes = (rig.rx[0].info().descriptors, rig.tx[0].info().descriptors);
        assert_eq!((sizes, rig.pool.available()), ((128, 128), 900 - 128));
        let input = frames(0..200, 60);
        rig.inject(&input);
        assert_same(&rig.feed_frames(&[]), &input[..128]);
        assert_eq!(rig.port.stats().dropped.ring_empty, 72);
        let mut burst = rig.burst(&input);
        assert_eq!(rig.tx[0].send(&mut burst), 128);
    });
}

#[test]
fn the_largest_ring_works_with_inlining_and_a_completion_for_each_descriptor() {
    let setup = Setup::new("", "txqs_min_inline=0").with(|it| {
        it.tx = it.tx.clone().descriptors(1 << 15);
        it.tx.completions = Completions::EveryDescriptor;
    });
    setup.run(|rig| reflect(rig, 70_000, 32));
}
