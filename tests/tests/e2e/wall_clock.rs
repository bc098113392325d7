//! Timestamps as the time of day, from a card whose clock is skewed.

use std::thread;
use std::time::{Duration, SystemTime};

use pollux_pmd::{Burst, PortConfig, RxOffloads, WallClock};
use pollux_tests::frames;
use pollux_tests::rig::Rig;

/// The clock follows in the background, and a busy machine only delays that.
#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
    panic!("it is never true that {what}");
}

/// Whether a frame's time lies between the times before and after its arrival.
fn stamps_truly(rig: &mut Rig, clock: &WallClock) -> bool {
    const SLACK: Duration = Duration::from_micros(200);
    let (before, mut burst) = (SystemTime::now(), Burst::new(1));
    rig.card
        .cable()
        .inject(&frames::udp(rig.mac(), 0, &[0; 32]));
    rig.card.0.settle();
    let after = SystemTime::now();
    assert_eq!(rig.rx[0].receive(&mut burst), 1);
    let ticks = burst.rx_infos().next().unwrap().timestamp().unwrap();
    (before - SLACK..after + SLACK).contains(&clock.time(ticks))
}

#[test]
fn timestamps_tell_the_time_of_day_though_the_cards_clock_drifts_and_jumps() {
    let config = PortConfig::new().rx_offloads(RxOffloads::TIMESTAMP);
    for ppm in [-30_000.0, 50_000.0] {
        let mut rig = Rig::started(&format!("clock=123456789012345,drift={ppm}"), &config);
        let nominal = rig.port.capabilities().clock_khz.unwrap() as f64 * 1e3;
        let clock = rig.port.wall_clock().unwrap();
        eventually("the drift is measured", || {
            ((clock.frequency_hz() / nominal - 1.0) * 1e6 - ppm).abs() < 500.0
        });
        eventually("frames tell the time", || stamps_truly(&mut rig, &clock));
        rig.card.cable().set_clock(5);
        eventually("the jump is followed", || stamps_truly(&mut rig, &clock));
    }
}

#[test]
fn handles_agree_across_threads_and_outlive_the_port() {
    let rig = Rig::stopped("", &PortConfig::new());
    let clocks = [(); 2].map(|()| rig.port.wall_clock().unwrap());
    let ticks = rig.port.clock().unwrap();
    drop(rig);
    let [a, b] = clocks.map(|clock| thread::spawn(move || clock.time(ticks)).join().unwrap());
    assert!(a == b && a > SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30));
}
