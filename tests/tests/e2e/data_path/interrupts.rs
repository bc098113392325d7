//! Sleeping until a packet comes.

use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use pollux_pmd::{Burst, RxQueue};
use pollux_sim::Fault;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

fn with_interrupts(setup: Setup) -> Setup {
    setup.with(|it| it.port.interrupts = true)
}

fn is_readable(queue: &RxQueue) -> bool {
    let mut wanted = libc::pollfd {
        fd: queue.interrupt_fd().unwrap().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: one entry, as stated.
    unsafe { libc::poll(&mut wanted, 1, 0) == 1 }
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
