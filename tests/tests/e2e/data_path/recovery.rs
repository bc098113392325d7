//! Errors, overruns, restarts and removal.

use pollux_pmd::{Burst, ErrorKind, Event};
use pollux_sim::{Fault, Loss, Runs};
use pollux_tests::capture::assert_same;
use pollux_tests::logs;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

/// Requires laps of long frames to pass in both directions.
#[track_caller]
fn assert_healthy(rig: &mut Rig) {
    let input = frames(0..600, 1500);
    assert_same(&rig.feed_frames(&input), &input);
    assert_same(&rig.transmit_frames(&input, 32), &input);
}

#[test]
fn a_frame_longer_than_its_buffer_costs_one_frame_and_no_reset() {
    let too_long = |n: u32| n % 7 == 3;
    let input: Vec<_> = (0..700)
        .map(|n| frame(n, if too_long(n) { 2049 } else { 2048 }))
        .collect();
    let good: Vec<_> = input
        .iter()
        .filter(|it| it.len() == 2048)
        .cloned()
        .collect();
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            rig.card.set_mtu(4000);
            let log = logs::during(|| assert_same(&rig.feed_frames(&input), &good));
            let stats = rig.rx[0].stats();
            assert_eq!(
                (stats.oversize, stats.errors, stats.recoveries),
                (100, 0, 0)
            );
            assert!(
                log.contains("too long for its buffers") && log.lines().count() < 20,
                "{log}"
            );
        });
    }
}

#[test]
fn a_compressed_run_of_errors_is_dropped_and_counted() {
    let input = frames(0..100, 60);
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            rig.card.cable().set_runs(Runs::Long);
            (0..19).for_each(|_| rig.card.cable().fault(Fault::RxLength));
            assert_same(&rig.feed_frames(&input), &input[19..]);
            assert_eq!(
                (rig.rx[0].stats().oversize, rig.rx[0].stats().recoveries),
                (19, 0)
            );
            assert_healthy(rig);
        });
    }
}

#[test]
fn a_fatal_error_inside_a_burst_keeps_what_came_before_and_reposts_whole_buffers() {
    for setup in Setup::rx_routines().chain(Setup::models()) {
        setup.run(|rig| {
            for (round, before) in (1..).zip([0, 1, 21, 100]) {
                rig.inject(&frames(0..before, 60));
                rig.card.cable().fault(Fault::RxFatal);
                rig.inject(&frames(0..3, 60));
                assert_same(&rig.feed_frames(&[]), &frames(0..before, 60));
                let stats = rig.rx[0].stats();
                assert_eq!(
                    (stats.errors, stats.recoveries, stats.discarded),
                    (round, round, 0)
                );
                assert_healthy(rig);
            }
        });
    }
}

#[test]
fn an_overrun_completion_queue_is_replaced() {
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            rig.inject(&frames(0..10, 60));
            rig.card.cable().fault(Fault::CqOverrun);
            rig.inject(&frames(0..3, 60));
            rig.port.next_event();
            let log = logs::during(|| assert!(rig.feed(&[]).is_empty()));
            assert!(
                log.contains("restarted: the completion queue overran"),
                "{log}"
            );
            assert_eq!(
                (rig.rx[0].stats().discarded, rig.rx[0].stats().recoveries),
                (10, 1)
            );
            assert_healthy(rig);
        });
    }
}

#[test]
fn replaced_rings_do_not_pile_up() {
    Setup::new("", "").run(|rig| {
        let objects = rig.card.0.live_objects();
        // An even number, as steering alternates between whole flows and halves.
        for _ in 0..6 {
            rig.card.cable().fault(Fault::CqOverrun);
            rig.inject(&frames(0..1, 60));
            rig.port.next_event();
            rig.feed(&[]);
        }
        assert_eq!(
            (rig.card.0.live_objects(), rig.rx[0].stats().recoveries),
            (objects, 6)
        );
    });
}

#[test]
fn a_queue_or_port_stopped_inside_a_run_starts_cleanly() {
    let input = frames(0..30, 60);
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            rig.card.cable().set_runs(Runs::Long);
            for taken in [1, 8, 13] {
                rig.inject(&input);
                rig.rx[0].receive(&mut Burst::new(taken));
                rig.port.stop().unwrap();
                assert!(rig.receive().is_empty());
                rig.port.start().unwrap();
                assert_same(&rig.feed_frames(&[]), &input[taken..]);

                rig.inject(&input);
                rig.rx[0].receive(&mut Burst::new(taken));
                rig.port.reset_stats();
                rig.rx[0].stop().unwrap();
                assert_eq!(rig.rx[0].stats().discarded, 30 - taken as u64);
                assert_eq!(rig.pool.available(), rig.pool.capacity());
                rig.rx[0].start().unwrap();
                assert_healthy(rig);
            }
        });
    }
}

#[test]
fn a_failed_send_is_reported_with_its_descriptor_and_the_queue_sends_again() {
    for setup in Setup::tx_routines() {
        setup.run(|rig| {
            let (mut good, mut bad) = (
                rig.burst(&frames(0..5, 1000)),
                rig.burst(&frames(5..45, 1000)),
            );
            rig.tx[0].send(&mut good);
            rig.card.0.settle();
            rig.card.cable().fault(Fault::TxFatal);
            assert_eq!(rig.tx[0].send(&mut bad), 40);
            let log = logs::during(|| assert_same(&rig.flush(), &frames(0..5, 1000)));
            for words in [
                "not registered",
                "syndrome 0x04",
                "in descriptor",
                "bytes at 0x",
            ] {
                assert!(log.contains(words), "{log}");
            }
            let stats = rig.tx[0].stats();
            assert_eq!((stats.packets, stats.failed, stats.recoveries), (45, 40, 1));
            assert_eq!(rig.card.cable().counters().total_lost(), 40);
            assert_healthy(rig);
        });
    }
}

#[test]
fn recovery_is_tried_again_whichever_of_its_commands_fails() {
    let faults = [Fault::RxFatal, Fault::CqOverrun, Fault::TxFatal];
    for (spec, fault) in ["", "devx=0"]
        .into_iter()
        .flat_map(|spec| faults.map(|it| (spec, it)))
    {
        Setup::new(spec, "").run(|rig| {
            for skip in 0.. {
                rig.card.cable().fault(fault);
                rig.inject(&frames(0..1, 60));
                rig.send(&frame(0, 60));
                rig.port.next_event();
                let errno = libc::ENOMEM;
                rig.card.cable().fault(Fault::Command { skip, errno });
                rig.feed(&[]);
                rig.feed(&[]);
                rig.flush();
                let never_struck = rig.card.cable().clear_faults();
                let stats = rig.port.stats();
                assert_eq!(
                    stats.rx.recoveries + stats.tx.recoveries,
                    u64::from(skip) + 1
                );
                assert_same(&rig.feed_frames(&frames(0..9, 60)), &frames(0..9, 60));
                if never_struck {
                    assert!(skip >= 2);
                    break;
                }
            }
            assert_healthy(rig);
        });
    }
}

#[test]
fn a_card_that_will_not_reset_a_failed_queue_as_ready_is_told_its_true_state() {
    Setup::new("", "backend=verbs").run(|rig| {
        rig.card.cable().fault(Fault::RxFatal);
        rig.inject(&frames(0..1, 60));
        assert!(rig.receive().is_empty());
        let (skip, errno) = (0, libc::EINVAL);
        rig.card.cable().fault(Fault::Command { skip, errno });
        rig.card.0.record();
        rig.receive();
        assert_eq!(rig.rx[0].stats().recoveries, 1);
        assert!(rig.card.0.recording().concat().contains("from=error"));
        assert_healthy(rig);
    });
}

#[test]
fn a_send_queue_that_is_stopped_frees_what_it_holds_and_starts_from_zero() {
    for setup in Setup::tx_routines() {
        setup.run(|rig| {
            assert_healthy(rig);
            rig.card.cable().fault(Fault::Stall { steps: 1000 });
            let (free, mut burst) = (rig.pool.available(), rig.burst(&frames(0..20, 60)));
            assert_eq!(rig.tx[0].send(&mut burst), 20);
            rig.tx[0].stop().unwrap();
            assert_eq!(
                (rig.pool.available(), rig.tx[0].stats().unconfirmed),
                (free, 20)
            );
            assert_eq!(rig.card.cable().counters().lost(Loss::TxFlushed), 20);
            let mut refused = rig.burst(&frames(0..1, 60));
            assert_eq!(rig.tx[0].send(&mut refused), 0);
            rig.card.cable().clear_faults();
            rig.tx[0].start().unwrap();
            assert_healthy(rig);
        });
    }
}

#[test]
fn after_removal_nothing_moves_calls_fail_and_all_is_freed() {
    for setup in Setup::rx_routines() {
        setup.with(|it| it.port.interrupts = true).run(|rig| {
            rig.inject(&frames(0..50, 60));
            let mut burst = rig.burst(&frames(0..20, 60));
            rig.tx[0].send(&mut burst);
            rig.card.cable().fault(Fault::Removal);
            // These may come before the driver has heard.
            rig.rx[0].receive(&mut burst);
            rig.tx[0].send(&mut burst);
            assert!(std::iter::from_fn(|| rig.port.next_event()).any(|it| it == Event::Removed));

            let (mut empty, mut full) = (Burst::new(8), rig.burst(&frames(0..8, 60)));
            let (rx, tx) = (&mut rig.rx[0], &mut rig.tx[0]);
            assert_eq!(
                (rx.receive(&mut empty), tx.send(&mut full), tx.in_flight()),
                (0, 0, 0)
            );
            for result in [
                rx.stop(),
                rx.start(),
                rx.arm().map(drop),
                tx.stop(),
                tx.start(),
            ] {
                assert_eq!(result.unwrap_err().kind(), ErrorKind::Removed);
            }
        });
    }
}
