//! A receive ring that polling has left behind: its threshold, and frames that wait for it.

use std::thread::sleep;
use std::time::Duration;

use pollux_pmd::{Burst, ErrorKind, Event};
use pollux_sim::{Fault, Loss};
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::frames;
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

fn thresholds_after(rig: &mut Rig, count: u32) -> usize {
    rig.inject(&frames(0..count, 60));
    rig.card.0.settle();
    std::iter::from_fn(|| rig.port.next_event())
        .filter(|it| *it == Event::RxThreshold(0))
        .count()
}

#[test]
fn a_threshold_raises_one_event_also_on_new_rings() {
    Setup::new("", "").rings(128).run(|rig| {
        rig.port.set_rx_threshold(0, 50).unwrap();
        assert_eq!(
            [64, 1, 10].map(|count| thresholds_after(rig, count)),
            [0, 1, 0]
        );
        for fault in [Fault::RxFatal, Fault::CqOverrun] {
            rig.receive();
            rig.port.set_rx_threshold(0, 25).unwrap();
            rig.card.cable().fault(fault);
            assert_eq!(thresholds_after(rig, 1), 0);
            (0..3).for_each(|_| _ = rig.receive());
            assert_eq!(
                [60, 40].map(|count| thresholds_after(rig, count)),
                [0, 1],
                "{fault:?}"
            );
        }
        rig.receive();
        rig.port
            .set_rx_threshold(0, 99)
            .and_then(|()| rig.port.set_rx_threshold(0, 0))
            .unwrap();
        assert_eq!(thresholds_after(rig, 128), 0);
        for (queue, percent) in [(0, 100), (1, 5)] {
            assert_eq!(
                rig.port
                    .set_rx_threshold(queue, percent)
                    .unwrap_err()
                    .kind(),
                ErrorKind::InvalidInput
            );
        }
    });
    let on_verbs = Setup::new("", "backend=verbs").run(|rig| rig.port.set_rx_threshold(0, 5));
    assert_eq!(on_verbs.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn with_delay_drop_frames_wait_for_buffers_but_not_for_ever() {
    for devargs in ["delay_drop=1", "delay_drop=1,backend=verbs"] {
        Setup::new("", devargs).rings(32).run(|rig| {
            for _ in 0..2 {
                let (input, mut burst) = (frames(0..100, 60), Burst::new(128));
                rig.inject(&input);
                // No two steps in a row find the ring empty, so the time between them is no matter.
                for _ in 0..4 {
                    rig.card.0.step();
                    rig.rx[0].receive(&mut burst);
                }
                assert_same(&Vec::from_iter(burst.drain().map(|it| it.to_vec())), &input);

                let before = rig.card.cable().counters().lost(Loss::OutOfBuffer);
                rig.inject(&input);
                rig.card.0.step();
                sleep(Duration::from_millis(110));
                rig.card.0.settle();
                let lost = rig.card.cable().counters().lost(Loss::OutOfBuffer) - before;
                assert!(
                    lost >= 68 && lost as usize + rig.receive().len() == 100,
                    "{lost}"
                );
            }
        });
    }
}

#[test]
fn the_wake_address_changes_with_the_next_frame_on_every_lap() {
    let enhanced = Setup::new("model=cx6dx", "rxq_cqe_comp_en=enhanced");
    for setup in Setup::rx_routines().chain([enhanced]) {
        setup.rings(32).run(|rig| {
            for count in (1..9).cycle().take(200) {
                let watched = rig.rx[0].wake_address().unwrap();
                // SAFETY: the queue has not been used since.
                let read = || unsafe { watched.address.read_volatile() };
                assert_eq!(read(), watched.idle);
                rig.inject(&frames(0..count, 60));
                rig.card.0.settle();
                assert_ne!(read(), watched.idle);
                rig.rx[0].receive(&mut Burst::new(1));
                assert_eq!(rig.rx[0].wake_address().is_some(), count == 1);
                rig.receive();
            }
        });
    }
}
