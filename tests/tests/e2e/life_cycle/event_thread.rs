//! What the port's own thread hears, and where it runs.

use std::{fs, iter, mem, thread};

use pollux_pmd::{Event, PortConfig};
use pollux_tests::alone::alone;
use pollux_tests::rig::{Card, Rig};

#[test]
fn every_change_of_the_link_is_an_event_however_brief() {
    let rig = Rig::started("", &PortConfig::new());
    let up = rig.port.link().unwrap();
    for first in [false, true] {
        // Often enough that the link also changes while the event thread reads it.
        for flaps in [1, 1, 1, 2, 30].repeat(40) {
            let states = [first, !first].repeat(flaps);
            states.iter().for_each(|&it| rig.card.cable().set_link(it));
            let heard = iter::from_fn(|| rig.port.next_event()).map(|event| match event {
                Event::Link(link) if link == up || !link.up => link.up,
                other => panic!("{other:?}"),
            });
            assert_eq!(heard.collect::<Vec<_>>(), states);
        }
        rig.card.cable().set_link(false);
        rig.port.next_event();
    }
}

/// The processors that each thread of this name may run on.
fn processors_of(name: &str) -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let named = statuses.filter(|it| it.starts_with(&format!("Name:\t{name}")));
    let list = |status: String| {
        let line = status
            .lines()
            .find(|it| it.starts_with("Cpus_allowed_list"));
        line.unwrap().to_owned()
    };
    named.map(list).collect()
}

#[test]
fn the_event_thread_does_not_share_the_one_core_of_the_thread_that_opened_the_port() {
    alone(|| {
        let card = Card::new("");
        let open_pinned = || {
            // SAFETY: all zeros is the empty set, and the call is given the set's size.
            unsafe {
                let mut one: libc::cpu_set_t = mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            }
            card.open().unwrap()
        };
        let _port = thread::scope(|scope| scope.spawn(open_pinned).join().unwrap());
        while processors_of("pollux-events").is_empty() {
            thread::yield_now();
        }
        assert_eq!(processors_of("pollux-events"), processors_of("e2e"));
    });
}
