//! The pool runs dry at awkward moments.

use pollux_pmd::{Burst, RxOffloads};
use pollux_sim::{Fault, Loss, Runs};
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::setup::Setup;

#[test]
fn an_empty_pool_is_counted_and_receiving_goes_on_when_buffers_return() {
    let input = frames(0..400, 60);
    for setup in Setup::ring_routines() {
        setup.rings(64).run(|rig| {
            let hoard = rig.starve(0);
            rig.inject(&input[..64]);
            let held = rig.receive();
            rig.inject(&input[64..70]);
            assert!(held.len() == 64 && rig.receive().is_empty());
            let stats = rig.port.stats();
            assert!(stats.rx.no_buffer > 0 && stats.dropped.ring_empty == 6);
            drop((hoard, held));
            assert_same(&rig.feed_frames(&input), &input);
        });
    }
}

#[test]
fn a_single_free_buffer_keeps_a_queue_moving() {
    for setup in Setup::ring_routines() {
        setup.run(|rig| {
            let mut hoard = rig.starve(0);
            rig.inject(&frames(0..256, 60));
            hoard.extend(rig.receive().into_iter().map(|it| it.1));
            hoard.pop();
            assert_same(&rig.feed_frames(&frames(0..300, 60)), &frames(0..300, 60));
        });
    }
}

#[test]
fn a_pool_that_runs_out_inside_a_scattered_descriptor_spoils_no_packet() {
    let input = frames(0..40, 1500);
    for setup in Setup::ring_routines() {
        let setup = setup.receiving(RxOffloads::SCATTER).rings(16);
        setup.buffers(64, 320).run(|rig| {
            for spare in 0..8 {
                let hoard = rig.starve(spare);
                rig.inject(&input[..4]);
                let held = rig.receive();
                rig.inject(&input[4..8]);
                let late = rig.receive();
                let all: Vec<_> = held.iter().chain(&late).map(|it| it.1.to_vec()).collect();
                assert!(all.len() >= 4 && held[0].1.segments().count() == 4);
                assert_same(&all, &input[..all.len()]);
                drop((hoard, held, late));
                assert_same(&rig.feed_frames(&input), &input);
                assert_eq!(rig.pool.available(), 64 - 16);
            }
        });
    }
}

#[test]
fn a_run_that_was_left_half_read_is_finished_with_an_empty_pool() {
    let input = frames(0..64, 60);
    for setup in Setup::ring_routines() {
        setup.run(|rig| {
            rig.card.cable().set_runs(Runs::Long);
            rig.inject(&input);
            let mut first = Burst::new(11);
            rig.rx[0].receive(&mut first);
            let _hoard = rig.starve(0);
            assert_same(&rig.feed_frames(&[]), &input[11..]);
        });
    }
}

#[test]
fn recovery_needs_nothing_of_the_pool() {
    for setup in Setup::ring_routines() {
        let setup = setup.receiving(RxOffloads::SCATTER).buffers(400, 1024);
        setup.run(|rig| {
            rig.inject(&frames(0..70, 1500));
            let (_held, _hoard) = (rig.receive(), rig.starve(0));
            rig.card.cable().fault(Fault::RxFatal);
            assert!(rig.feed(&[frame(0, 60)]).is_empty());
            assert_eq!((rig.rx[0].stats().recoveries, rig.pool.available()), (1, 0));
            assert_same(
                &rig.feed_frames(&frames(0..300, 1500)),
                &frames(0..300, 1500),
            );
        });
    }
}

#[test]
fn a_queue_that_cannot_be_filled_is_refused_and_takes_nothing() {
    let refusal = Setup::new("", "").buffers(100, 2048).refusal();
    assert!(refusal.contains("needs 256 buffers"), "{refusal}");
    Setup::new("", "").run(|rig| {
        rig.rx[0].stop().unwrap();
        let hoard = rig.starve(100);
        // Undoing the start must not depend on a command.
        let (skip, errno) = (1, libc::ENOMEM);
        rig.card.cable().fault(Fault::Command { skip, errno });
        let refusal = rig.rx[0].start().unwrap_err().to_string();
        assert!(refusal.contains("larger pool"), "{refusal}");
        assert!(rig.pool.available() == 100 && !rig.rx[0].info().started);
        rig.inject(&frames(0..1, 60));
        assert_eq!(rig.card.cable().counters().lost(Loss::RxQueueNotReady), 1);
        drop(hoard);
        rig.card.cable().clear_faults();
        rig.rx[0].start().unwrap();
        rig.deliver(&frame(0, 60));
    });
}

#[test]
fn closing_frees_only_what_the_ring_still_owns() {
    let input = frames(0..50, 1500);
    for setup in Setup::rx_routines() {
        let setup = setup.receiving(RxOffloads::SCATTER).buffers(900, 1024);
        setup.run(|rig| {
            rig.inject(&input);
            let held = rig.receive();
            rig.inject(&input);
            rig.rx.clear();
            let mut hoard = rig.starve(0);
            assert_eq!(hoard.len(), 900 - 2 * 50);
            hoard
                .iter_mut()
                .for_each(|it| it.append(1024).unwrap().fill(0));
            assert_same(
                &held.iter().map(|it| it.1.to_vec()).collect::<Vec<_>>(),
                &input,
            );
        });
    }
}

#[test]
fn threads_that_drop_packets_cannot_strand_the_pool() {
    for threads in [16, 100] {
        let setup = Setup::new("", "").with(|it| it.pool = pollux_pmd::Pool::builder());
        setup.run(|rig| {
            let (done, dropped) = std::sync::mpsc::channel();
            let spawn = |_| {
                let (give, packets) = std::sync::mpsc::channel::<Vec<_>>();
                let done = done.clone();
                let work = move || {
                    for burst in packets {
                        drop(burst);
                        done.send(()).unwrap();
                    }
                };
                (give, std::thread::spawn(work))
            };
            let workers: Vec<_> = (0..threads).map(spawn).collect();
            let input = frames(0..32, 60);
            for (give, _) in workers.iter().cycle().take(1000) {
                rig.inject(&input);
                let packets = rig.receive();
                assert_eq!(packets.len(), 32);
                give.send(packets).unwrap();
                dropped.recv().unwrap();
            }
            assert_eq!(rig.rx[0].stats().no_buffer, 0);
            for (give, worker) in workers {
                drop(give);
                worker.join().unwrap();
            }
        });
    }
}
