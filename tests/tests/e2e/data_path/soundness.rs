//! What a program with no `unsafe` can do to ports, queues, pools and packets.

use std::any::Any;
use std::{mem, ptr, thread};

use pollux_pmd::{Burst, Pool};
use pollux_sim::Fault;
use pollux_tests::alone::{alone, resources};
use pollux_tests::capture::assert_same;
use pollux_tests::logs;
use pollux_tests::numbered::{frame, frames};
use pollux_tests::rig::{Card, Rig};
use pollux_tests::setup::{STRIDING, Setup};

type Handle = Box<dyn Any + Send>;

/// A port at work, as its five handles. The last is a burst that checks its frames as it goes.
fn busy_handles(devargs: &str) -> (Card, [Handle; 5]) {
    struct Checked(Burst);
    impl Drop for Checked {
        fn drop(&mut self) {
            assert!(self.0.frames().eq(&frames(0..8, 60)));
        }
    }

    let mut rig = Setup::new("", devargs)
        .rings(32)
        .buffers(200, 1600)
        .try_start()
        .unwrap();
    rig.inject(&frames(0..12, 60));
    let (mut kept, mut sent) = (Burst::new(8), rig.burst(&frames(0..8, 60)));
    assert_eq!(
        (rig.rx[0].receive(&mut kept), rig.tx[0].send(&mut sent)),
        (8, 8)
    );
    let Rig {
        rx,
        tx,
        port,
        pool,
        card,
    } = rig;
    let handles: [Handle; 5] = [
        Box::new(port),
        Box::new(rx),
        Box::new(tx),
        Box::new(pool),
        Box::new(Checked(kept)),
    ];
    (card, handles)
}

/// Has the card read and write whatever it still may.
fn stir(card: &Card) {
    card.cable().inject(&frame(0, 1500));
    card.0.settle();
}

#[test]
fn handles_are_dropped_in_every_order_and_on_any_thread() {
    alone(|| {
        let mut before = None;
        for order in 0..120 {
            let (card, handles) = busy_handles(["", STRIDING][order % 7 % 2]);
            let (mut handles, mut digits) = (Vec::from(handles), order);
            for left in (1..=5).rev() {
                let handle = handles.remove(digits % left);
                digits /= left;
                match (order + left) % 3 {
                    0 => thread::spawn(|| drop(handle)).join().unwrap(),
                    _ => drop(handle),
                }
                stir(&card);
            }
            drop(card);
            // This thread lets go of a closed pool when it next turns to another.
            Pool::builder().buffers(1).build().unwrap().available();
            assert_eq!(
                *before.get_or_insert(resources()),
                resources(),
                "order {order}"
            );
        }
    });
}

#[test]
fn whatever_is_leaked_the_card_touches_no_freed_memory() {
    alone(|| {
        for leaked in 1..32 {
            let (card, handles) = busy_handles("");
            for (bit, handle) in handles.into_iter().enumerate() {
                if leaked >> bit & 1 == 1 {
                    mem::forget(handle);
                }
                stir(&card);
            }
            assert_eq!(card.0.breaches(), [""; 0]);
            mem::forget(card);
        }
    });
}

#[test]
fn buffers_stay_with_a_queue_that_the_card_will_not_give_up() {
    Setup::new("", "").run(|rig| {
        rig.card.cable().fault(Fault::Command {
            skip: 0,
            errno: libc::EIO,
        });
        rig.rx.clear();
        let mut hoard = rig.starve(0);
        assert_eq!(hoard.len(), 900 - 256);
        hoard
            .iter_mut()
            .for_each(|it| it.append(60).unwrap().fill(0));
        rig.inject(&frames(0..300, 60));
        assert!(hoard.iter().all(|it| it.data() == [0; 60]));
        // Stopping the port destroys the queue at last.
        rig.port.stop().unwrap();
    });
}

#[test]
fn io_errors_in_a_row_are_no_removal_and_free_nothing_that_the_card_has() {
    let fail_twice = |rig: &Rig| {
        let (skip, errno) = (0, libc::EIO);
        (0..2).for_each(|_| rig.card.cable().fault(Fault::Command { skip, errno }));
    };
    Setup::new("", "").run(|rig| {
        fail_twice(rig);
        rig.rx.clear();
        assert_eq!(rig.pool.available(), 900 - 256);
        assert!(!rig.port.is_removed());
        rig.port.stop().unwrap();
    });
    Setup::new("", "").run(|rig| {
        rig.card.cable().fault(Fault::Stall { steps: u32::MAX });
        let mut burst = rig.burst(&frames(0..20, 1000));
        assert_eq!(rig.tx[0].send(&mut burst), 20);
        fail_twice(rig);
        rig.tx.clear();
        assert!(!rig.port.is_removed());
        rig.card.cable().clear_faults();
        assert_same(&rig.feed_frames(&frames(0..9, 60)), &frames(0..9, 60));
    });
}

#[test]
fn memory_is_leaked_and_not_freed_if_no_queue_can_be_stopped_or_destroyed() {
    alone(|| {
        let (card, handles) = busy_handles("");
        for _ in 0..50 {
            let (skip, errno) = (0, libc::EBUSY);
            card.cable().fault(Fault::Command { skip, errno });
            card.cable().fault(Fault::Teardown { skip, errno });
        }
        drop(handles);
        Pool::builder().buffers(1).build().unwrap().available();
        stir(&card);
        assert_eq!(card.cable().counters().delivered, 13);
        assert_eq!(card.0.breaches(), [""; 0]);
        mem::forget(card);
    });
}

#[test]
fn a_panic_in_a_polling_thread_loses_no_buffer_and_frees_its_queues() {
    Setup::new("", "").run(|rig| {
        rig.inject(&frames(0..40, 60));
        let (mut rx, mut tx) = (rig.rx.remove(0), rig.tx.remove(0));
        let poller = thread::spawn(move || {
            let mut burst = Burst::new(16);
            rx.receive(&mut burst);
            tx.send(&mut burst);
            rx.receive(&mut burst);
            burst.retain(|_, _| panic!("a bug in the application"));
        });
        poller.join().unwrap_err();
        assert_eq!(rig.pool.available(), 900);
        rig.rx.push(
            rig.port
                .rx_queue(0, &rig.pool, &Default::default())
                .unwrap(),
        );
        assert_same(&rig.feed_frames(&frames(0..40, 60)), &frames(0..40, 60));
    });
}

#[test]
fn a_panic_in_the_logger_does_not_break_a_burst() {
    Setup::new("", "").run(|rig| {
        let input = frames(0..9, 60);
        let with_runt = [&input[..4], &[vec![0; 5]], &input[4..]].concat();
        let action = || {
            rig.card.cable().fault(Fault::RxLength);
            assert_same(&rig.feed_frames(&input), &input[1..]);
            assert_same(&rig.transmit_frames(&with_runt, 10), &input);
        };
        logs::listen(|_| panic!("a bug in the logger"), action);
    });
}

#[test]
fn a_forked_child_that_drops_its_handles_leaves_the_parent_running() {
    alone(|| {
        Setup::new("", "").run(|rig| {
            let input = frames(0..100, 60);
            rig.inject(&input);
            let mut burst = rig.burst(&input[..20]);
            rig.tx[0].send(&mut burst);
            let mut status = 0;
            // SAFETY: the only other thread of ours sleeps, and the child never returns.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    rig.rx.clear();
                    rig.tx.clear();
                    drop((ptr::read(&rig.port), ptr::read(&rig.pool)));
                    libc::_exit(0);
                }
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
            assert_same(&rig.flush(), &input[..20]);
            assert_same(&rig.feed_frames(&input), &[&input[..], &input].concat());
        });
    });
}
