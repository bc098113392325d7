//! Each hand-over between the driver and the card, in every order that loom's weak memory allows.
//!
//! The card is a second thread, which orders its own accesses. A barrier stands in the model only where
//! its Arm instruction orders the two kinds of access that it is between.

use std::panic::catch_unwind;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use loom::sync::atomic::{AtomicBool, Ordering, fence};
use loom::thread;

use super::{after_arming, after_owner, before_record, before_register, flush_register};

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Load,
    Store,
}
use Access::{Load, Store};

/// The card is outside the inner shareable domain, so only these count.
fn barrier(instruction: &str, between: (Access, Access), strength: Ordering) {
    let orders = match instruction.get(4..) {
        Some("osh" | "sy") => true,
        Some("oshld" | "ld") => between.0 == Load,
        Some("oshst" | "st") => between == (Store, Store),
        _ => false,
    };
    if orders {
        fence(strength);
    }
}

/// Loom fails a model in which two accesses to the entry are not ordered.
#[derive(Default)]
struct Ring {
    entry: UnsafeCell<()>,
    flags: [AtomicBool; 2],
}

fn beside_card(card: fn(&Ring), driver: impl FnOnce(&Ring)) {
    let ring = Arc::new(Ring::default());
    let theirs = ring.clone();
    let card = thread::spawn(move || card(&theirs));
    driver(&ring);
    card.join().unwrap();
}

fn a_cqe_is_read_whole(instruction: &str) {
    let card = |ring: &Ring| {
        ring.entry.with_mut(drop);
        ring.flags[0].store(true, Release);
    };
    beside_card(card, |ring| {
        if ring.flags[0].load(Relaxed) {
            barrier(instruction, (Load, Load), Acquire);
            ring.entry.with(drop);
        }
    });
}

/// The driver has used an entry, and tells the card, which then uses it.
fn hand_over(instruction: &str, use_of_it: Access) {
    let card = |ring: &Ring| {
        _ = ring.flags[0]
            .load(Acquire)
            .then(|| ring.entry.with_mut(drop))
    };
    beside_card(card, |ring| {
        match use_of_it {
            Load => ring.entry.with(drop),
            Store => ring.entry.with_mut(drop),
        }
        barrier(instruction, (use_of_it, Store), Release);
        ring.flags[0].store(true, Relaxed);
    });
}

fn the_card_sees_what_was_written_first(instruction: &str) {
    hand_over(instruction, Store);
}

fn the_card_overwrites_no_cqe_that_is_being_read(instruction: &str) {
    hand_over(instruction, Load);
}

/// Either the driver sees the new CQE, or the card sees that the CQ is armed.
fn no_wake_up_is_lost(instruction: &str) {
    let ring = Arc::new(Ring::default());
    let theirs = ring.clone();
    let card = thread::spawn(move || {
        let [written, armed] = &theirs.flags;
        written.store(true, Relaxed);
        fence(SeqCst);
        armed.load(Relaxed)
    });
    let [written, armed] = &ring.flags;
    armed.store(true, Relaxed);
    barrier(instruction, (Store, Load), SeqCst);
    assert!(written.load(Relaxed) | card.join().unwrap());
}

type Protocol = fn(&str);

#[test]
fn each_protocol_holds_with_its_barrier_and_fails_with_a_weaker_one() {
    let protocols: [(Protocol, &str, &str); 6] = [
        (a_cqe_is_read_whole, after_owner::ON_ARM, "dmb oshst"),
        (
            the_card_sees_what_was_written_first,
            before_record::ON_ARM,
            "dmb oshld",
        ),
        (
            the_card_overwrites_no_cqe_that_is_being_read,
            before_record::ON_ARM,
            "dmb oshst",
        ),
        (
            the_card_sees_what_was_written_first,
            before_register::ON_ARM,
            "dmb ishst",
        ),
        (
            the_card_sees_what_was_written_first,
            flush_register::ON_ARM,
            "dmb oshld",
        ),
        (no_wake_up_is_lost, after_arming::ON_ARM, "dsb st"),
    ];
    for (protocol, ours, weaker) in protocols {
        loom::model(move || protocol(ours));
        for instruction in [weaker, ""] {
            assert!(
                catch_unwind(|| loom::model(move || protocol(instruction))).is_err(),
                "{instruction:?} does for {ours}"
            );
        }
    }
}
