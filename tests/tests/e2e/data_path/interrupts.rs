//! Sleeping until a packet comes.

use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use pollux_pmd::{Burst, ErrorKind, RxQueue};
use pollux_sim::Fault;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

fn with_interrupts(setup: Setup) -> Setup {
    setup.with(|it| it.port.interrupts = true)
}

/// Long enough to mean never.
const PATIENCE: Duration = Duration::from_secs(20);

fn is_readable(queue: &RxQueue) -> bool {
    becomes_readable(queue, Duration::ZERO)
}

fn becomes_readable(queue: &RxQueue, within: Duration) -> bool {
    let mut wanted = libc::pollfd {
        fd: queue.interrupt_fd().unwrap().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: one entry, as stated.
    unsafe { libc::poll(&mut wanted, 1, within.as_millis() as i32) == 1 }
}

/// Requires an interrupt for the next frame, and none before it.
#[track_caller]
pub fn assert_wakes(rig: &mut Rig) {
    assert!(rig.rx[0].arm().unwrap());
    rig.card.0.settle();
    assert!(!is_readable(&rig.rx[0]));
    rig.inject(&frames(0..1, 60));
    assert!(is_readable(&rig.rx[0]));
    rig.rx[0].acknowledge();
    assert!(!is_readable(&rig.rx[0]));
    assert_eq!(rig.receive().len(), 1);
}

#[test]
fn the_descriptor_is_readable_once_for_each_arming() {
    for setup in Setup::rx_routines().chain(Setup::models()) {
        // Past the wrap of the two-bit sequence number.
        with_interrupts(setup).run(|rig| (0..9).for_each(|_| assert_wakes(rig)));
    }
}

#[test]
fn a_queue_with_packets_waiting_does_not_sleep() {
    with_interrupts(Setup::new("", "")).run(|rig| {
        assert!(!rig.rx[0].wait(Duration::from_millis(1)).unwrap());
        rig.inject(&frames(0..20, 60));
        rig.rx[0].receive(&mut Burst::new(3));
        assert!(!rig.rx[0].arm().unwrap());
    });
    let refusal = Setup::new("", "").run(|rig| rig.rx[0].arm().unwrap_err());
    assert!(refusal.to_string().contains("interrupts(true)"));
}

#[test]
fn interrupts_outlast_recovery_and_restart() {
    with_interrupts(Setup::new("", "")).run(|rig| {
        for fault in [Fault::RxFatal, Fault::CqOverrun] {
            assert_wakes(rig);
            rig.card.cable().fault(fault);
            rig.inject(&frames(0..1, 60));
            rig.port.next_event();
            assert!(rig.feed(&[]).is_empty());
        }
        assert_wakes(rig);
        rig.rx[0].stop().and(rig.rx[0].start()).unwrap();
        assert_wakes(rig);
    });
}

#[test]
fn no_wake_up_is_lost_to_a_card_on_another_thread() {
    const FRAMES: u32 = 300;
    with_interrupts(Setup::new("", "")).run(|rig| {
        let (card, queue) = (&rig.card, &mut rig.rx[0]);
        thread::scope(|scope| {
            let sleeper = scope.spawn(move || {
                let (mut burst, mut received) = (Burst::new(4), 0);
                while received < FRAMES as usize {
                    assert!(queue.wait(Duration::from_secs(30)).unwrap());
                    received += queue.receive(&mut burst);
                    burst.clear();
                }
            });
            for number in 0..FRAMES {
                card.cable().feed(&frame(number, 60));
                card.0.step();
                thread::sleep(Duration::from_micros(u64::from(number % 3) * 20));
            }
            while !sleeper.is_finished() {
                card.0.step();
                thread::yield_now();
            }
            // Unlike the scope's end, this waits for the thread's cache to be emptied.
            sleeper.join().unwrap();
        });
    });
}

#[test]
fn an_overrun_or_a_removal_makes_the_descriptor_readable() {
    for setup in Setup::rx_routines() {
        with_interrupts(setup).run(|rig| {
            assert!(rig.rx[0].arm().unwrap());
            rig.card.cable().fault(Fault::CqOverrun);
            rig.inject(&frames(0..1, 60));
            assert!(becomes_readable(&rig.rx[0], PATIENCE));
            rig.rx[0].acknowledge();
            assert!(rig.feed(&[]).is_empty());
            assert_eq!(rig.rx[0].stats().recoveries, 1);
            assert_wakes(rig);

            assert!(rig.rx[0].arm().unwrap());
            rig.card.cable().fault(Fault::Removal);
            assert!(becomes_readable(&rig.rx[0], PATIENCE));
            assert_eq!(rig.rx[0].arm().unwrap_err().kind(), ErrorKind::Removed);
        });
    }
}

#[test]
fn a_sleeping_thread_recovers_from_an_overrun_and_hears_of_a_removal() {
    with_interrupts(Setup::new("", "")).run(|rig| {
        let (card, queue) = (&rig.card, &mut rig.rx[0]);
        let mut during_sleep = |fault| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    // The outcome is the same if the fault comes first.
                    thread::sleep(Duration::from_millis(50));
                    card.cable().fault(fault);
                    card.cable().inject(&frame(0, 60));
                    card.0.settle();
                });
                (queue.wait(PATIENCE), queue.stats().recoveries)
            })
        };
        assert_eq!(during_sleep(Fault::CqOverrun), (Ok(true), 1));
        let (outcome, _) = during_sleep(Fault::Removal);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Removed);
    });
}

#[test]
fn a_queue_whose_pool_is_short_sleeps() {
    for setup in Setup::rx_routines() {
        with_interrupts(setup).buffers(512, 2048).run(|rig| {
            let mut held = Vec::new();
            for _ in 0..10 {
                rig.inject(&frames(0..30, 60));
                held.extend(rig.receive());
            }
            assert_eq!(held.len(), 300);
            assert!(!rig.rx[0].wait(Duration::from_millis(5)).unwrap());
            assert_wakes(rig);
        });
    }
}

#[test]
fn a_queue_whose_pool_is_empty_sleeps_and_goes_on_when_buffers_return() {
    for setup in Setup::rx_routines() {
        with_interrupts(setup).buffers(300, 2048).run(|rig| {
            let mut held = Vec::new();
            for _ in 0..11 {
                rig.inject(&frames(0..30, 60));
                held.extend(rig.receive());
            }
            assert_eq!(held.len(), 300);
            assert!(rig.rx[0].arm().unwrap());
            drop(held);
            // No frame can raise an interrupt while the ring is empty.
            assert!(becomes_readable(&rig.rx[0], PATIENCE));
            rig.rx[0].acknowledge();
            rig.receive();
            assert_wakes(rig);
        });
    }
}

#[test]
fn a_queue_sleeps_while_its_port_is_stopped_and_wakes_at_the_start() {
    with_interrupts(Setup::new("", "")).run(|rig| {
        rig.inject(&frames(0..5, 60));
        rig.port.stop().unwrap();
        assert!(rig.rx[0].arm().unwrap());
        rig.card.0.settle();
        assert!(!is_readable(&rig.rx[0]));
        rig.port.start().unwrap();
        assert!(becomes_readable(&rig.rx[0], PATIENCE));
        assert_eq!(rig.receive().len(), 5);
    });
}

#[test]
fn a_queue_sleeps_between_attempts_at_recovery() {
    with_interrupts(Setup::new("", "")).run(|rig| {
        rig.card.cable().fault(Fault::RxFatal);
        rig.inject(&frames(0..1, 60));
        assert!(rig.receive().is_empty());
        let (skip, errno) = (0, libc::ENOMEM);
        rig.card.cable().fault(Fault::Command { skip, errno });
        assert!(rig.rx[0].arm().unwrap());
        assert!(becomes_readable(&rig.rx[0], PATIENCE));
        rig.rx[0].acknowledge();
        assert!(rig.feed(&[]).is_empty());
        assert_wakes(rig);
    });
}
