//! Sends that wait for the card's clock, which here moves only in steps.

use std::time::{Duration, Instant, SystemTime};

use pollux_pmd::{Departure, ErrorKind, Result, RxOffloads, TxOffloads};
use pollux_sim::Fault;
use pollux_tests::numbered::frames;
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// Each way to wait, with the clock about to pass a multiple of the circle on which times are compared.
pub fn scheduling() -> impl Iterator<Item = Setup> {
    let cards = [
        ("model=cx7", ""),
        ("model=cx7,real_time=1", ""),
        ("model=cx6dx", "tx_pp=500"),
        ("model=cx6dx,real_time=1", "tx_pp=3000"),
    ];
    let setup = |(card, devargs)| {
        Setup::new(
            &format!(
                "{card},clock_step={MILLISECOND},clock={}",
                (4 << 33) - SECOND
            ),
            devargs,
        )
    };
    cards
        .into_iter()
        .map(move |it| setup(it).sending(TxOffloads::SCHEDULE))
}

pub fn send_at(rig: &mut Rig, time: u64, frames: &[Vec<u8>]) -> Result<usize> {
    let mut burst = rig.burst(frames);
    rig.tx[0].send_at(time, &mut burst)
}

/// Steps until so many frames have left, and gives each with the time of its step.
fn departures(rig: &Rig, count: usize) -> Vec<(Vec<u8>, u64)> {
    let mut all = Vec::new();
    for _ in 0..10_000 {
        rig.card.0.step();
        let now = rig.port.clock().unwrap();
        all.extend(
            rig.card
                .cable()
                .take_sent()
                .into_iter()
                .map(|frame| (frame, now)),
        );
        if all.len() >= count {
            break;
        }
    }
    all
}

#[test]
fn frames_leave_at_their_times_in_order() {
    for setup in scheduling() {
        setup.run(|rig| {
            // Long enough for a clock queue's index, and its ring of SEND_ENs, to wrap.
            for _ in 0..4 {
                rig.card.0.step();
                let (start, mut expected) = (rig.port.clock().unwrap() + 2 * SECOND, Vec::new());
                for number in 0..40 {
                    let (time, lot) = (
                        start + u64::from(number) * 7_300_001,
                        frames(3 * number..3 * number + 1 + number % 3, 80),
                    );
                    assert_eq!(send_at(rig, time, &lot), Ok(lot.len()));
                    expected.extend(lot.into_iter().map(|frame| (frame, time)));
                }
                let left = departures(rig, expected.len());
                assert_eq!(left.len(), expected.len());
                for ((frame, now), (wanted, time)) in left.iter().zip(&expected) {
                    assert!(
                        frame == wanted && (*time..time + MILLISECOND + 6000).contains(now),
                        "{now} for {time}"
                    );
                }
            }
            let stats = rig.tx[0].stats();
            assert_eq!((stats.late, stats.too_far, stats.out_of_order), (0, 0, 0));
        });
    }
}

#[test]
fn a_time_that_cannot_be_kept_is_counted_and_holds_nothing_up() {
    for setup in scheduling() {
        setup.run(|rig| {
            rig.card.0.settle();
            let now = rig.port.clock().unwrap();
            // Six seconds ago is two seconds ahead, on the card's circle.
            for time in [now - MILLISECOND, now - 6 * SECOND, 0, now + 100 * SECOND] {
                assert_eq!(send_at(rig, time, &frames(0..1, 60)), Ok(1));
                rig.card.0.step();
                assert_eq!(rig.card.cable().take_sent().len(), 1);
            }
            for time in [now + 3 * SECOND, now + 2 * SECOND] {
                send_at(rig, time, &frames(0..1, 60)).unwrap();
            }
            assert!(departures(rig, 2).iter().all(|it| it.1 >= now + 3 * SECOND));
            let stats = rig.tx[0].stats();
            assert_eq!((stats.late, stats.too_far, stats.out_of_order), (3, 1, 1));
        });
    }
}

#[test]
fn a_full_ring_takes_no_wait_without_its_packet_and_a_stop_frees_what_waits() {
    for setup in scheduling() {
        setup.rings(64).run(|rig| {
            let time = rig.port.clock().unwrap() + 2 * SECOND;
            let taken = (0..200).map(|_| send_at(rig, time, &frames(0..1, 60)).unwrap());
            let taken: usize = taken.sum();
            assert!((48..=64).contains(&taken), "{taken}");
            rig.tx[0].stop().unwrap();
            rig.tx[0].start().unwrap();
            assert_eq!(rig.transmit_frames(&frames(5..6, 60), 1), frames(5..6, 60));
        });
    }
}

#[test]
fn only_a_queue_that_can_wait_is_offered_to() {
    let refused =
        |setup: Setup| setup.run(|rig| send_at(rig, 0, &frames(0..1, 60)).unwrap_err().kind());
    assert_eq!(refused(Setup::new("model=cx7", "")), ErrorKind::WrongState);
    assert_eq!(
        refused(
            scheduling()
                .next()
                .unwrap()
                .with(|it| it.tx.low_latency = true)
        ),
        ErrorKind::WrongState
    );
    for (spec, devargs) in [("model=cx6dx", ""), ("model=cx7", "backend=verbs")] {
        assert!(
            Setup::new(spec, devargs)
                .sending(TxOffloads::SCHEDULE)
                .refusal()
                .contains("SCHEDULE")
        );
    }
}

#[test]
fn a_real_time_clock_stamps_with_the_time_of_day() {
    let day = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let setup =
        Setup::new("model=cx7,real_time=1,clock=12345", "").receiving(RxOffloads::TIMESTAMP);
    let before = day();
    setup.with(|it| it.tx.low_latency = true).run(|rig| {
        assert!(rig.port.capabilities().real_time_clock);
        let received = rig
            .deliver(&frames(0..1, 60)[0])
            .1
            .rx_info()
            .timestamp()
            .unwrap();
        let number = rig.tx[0].send_now(&[2; 60]).unwrap();
        rig.card.0.settle();
        let Departure::At(sent) = rig.tx[0].departure(number) else {
            panic!()
        };
        let times = [
            before - SECOND,
            received,
            sent,
            rig.port.clock().unwrap(),
            day() + SECOND,
        ];
        assert!(times.is_sorted(), "{times:?}");
    });
}

#[test]
fn a_rate_limit_changes_while_the_queue_runs_and_outlasts_a_recovery() {
    for devargs in ["txq_mpw_en=0", "txq_mpw_en=0,backend=verbs"] {
        Setup::new("", devargs).run(|rig| {
            let lot = frames(0..20, 1000);
            let leave_at_once = |rig: &mut Rig| {
                let (start, mut burst) = (Instant::now(), rig.burst(&lot));
                assert_eq!(rig.tx[0].send(&mut burst), lot.len());
                rig.card.0.step();
                (rig.card.cable().take_sent().len(), start.elapsed())
            };
            rig.tx[0].set_rate_limit_kbps(1).unwrap();
            rig.card.cable().fault(Fault::TxFatal);
            leave_at_once(rig);
            rig.card.0.settle();
            rig.tx[0].stop().and_then(|()| rig.tx[0].start()).unwrap();
            // A frame takes eight seconds at this rate.
            let (count, took) = leave_at_once(rig);
            assert!(count == 1 || took > Duration::from_secs(8), "{count}");
            rig.tx[0].set_rate_limit_kbps(None).unwrap();
            assert_eq!(leave_at_once(rig).0, 2 * lot.len() - count);
            assert_eq!(
                rig.tx[0].set_rate_limit_kbps(u32::MAX).unwrap_err().kind(),
                ErrorKind::InvalidInput
            );
        });
    }
}
