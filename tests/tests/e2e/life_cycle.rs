//! Setting a port up and taking it down, in any order and with any step failing.

mod dpdk;
mod event_thread;

use std::fs;

use pollux_pmd::flow::{Action, Ipv4, Rule, Udp};
use pollux_pmd::{Pool, PortConfig, Result, Rss, RxConfig, TxConfig};
use pollux_sim::Fault;
use pollux_tests::flows::{Flow, not_ip, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::namespace::rerun_isolated;
use pollux_tests::rig::{Card, Fate, Rig};

/// Fails the first verbs command of `step`, then the second and so on, until it succeeds. After
/// each failure no object may be left, and `unchanged` must hold.
#[track_caller]
fn fail_each_command<S, T>(
    state: &mut S,
    card: fn(&S) -> &Card,
    mut step: impl FnMut(&mut S) -> Result<T>,
    mut unchanged: impl FnMut(&mut S),
) -> T {
    let (objects, mut failures) = (card(state).0.live_objects(), 0);
    for skip in 0.. {
        card(state).cable().fault(Fault::Command {
            skip,
            errno: libc::ENOMEM,
        });
        let outcome = step(state);
        let struck = !card(state).cable().clear_faults();
        match outcome {
            Ok(made) if !struck => {
                assert!(failures > 0, "no command failed");
                return made;
            }
            // The libraries do without some of their own queries.
            Ok(made) => drop(made),
            Err(error) => {
                assert!(struck, "{error}");
                failures += 1;
            }
        }
        assert_eq!(
            card(state).0.live_objects(),
            objects,
            "after failing command {skip}"
        );
        unchanged(state);
    }
    unreachable!()
}

fn on_rig<T>(
    rig: &mut Rig,
    step: impl FnMut(&mut Rig) -> Result<T>,
    unchanged: impl FnMut(&mut Rig),
) -> T {
    fail_each_command(rig, |rig| &rig.card, step, unchanged)
}

#[test]
fn a_failure_at_any_step_of_probe_leaves_nothing_and_a_retry_works() {
    // Other tests' descriptors would be counted too.
    if rerun_isolated() {
        return;
    }
    fail_each_step_of_probe(Card::new(""));
    fail_each_step_of_probe(Card::new("devx=0"));
}

fn fail_each_step_of_probe(mut card: Card) {
    let mut administrator = card.open().unwrap();
    administrator.set_link_up(false).unwrap();
    let descriptors = || {
        // This takes the news, so that the event thread has no socket open to read the link.
        administrator.next_event();
        fs::read_dir("/proc/self/fd").unwrap().count()
    };
    drop(card.open().unwrap());
    let before = descriptors();
    let unchanged = |card: &mut Card| {
        assert!(!card.has_flag(libc::IFF_UP));
        assert!(descriptors() <= before);
    };
    let port = fail_each_command(&mut card, |card| card, |card| card.open(), unchanged);
    assert!(port.link().unwrap().up);
}

#[test]
fn a_failure_at_any_step_of_queue_set_up_or_start_leaves_nothing_and_a_retry_works() {
    for spec in ["", "model=cx4lx,vf=1", "devx=0"] {
        let mut rig = Rig::stopped(spec, &PortConfig::new().rx_queues(0).tx_queues(0));
        let config = PortConfig::new().rx_queues(2).interrupts(true);
        rig.port.configure(&config).unwrap();
        for index in 0..2 {
            let free = rig.pool.available();
            let set_up = |rig: &mut Rig| rig.port.rx_queue(index, &rig.pool, &RxConfig::new());
            let queue = on_rig(&mut rig, set_up, |rig| {
                assert_eq!(rig.pool.available(), free)
            });
            rig.rx.push(queue);
        }
        // With the first send queue, libmlx5 gets a doorbell page that it keeps until the close.
        drop(rig.port.tx_queue(0, &TxConfig::new()).unwrap());
        let queue = on_rig(
            &mut rig,
            |rig| rig.port.tx_queue(0, &TxConfig::new()),
            |_| (),
        );
        rig.tx.push(queue);

        let frame = not_ip(rig.mac());
        rig.port.set_promiscuous(true).unwrap();
        rig.port
            .add_flow(&Rule::new(Action::Drop).matching(Ipv4::new()).counted())
            .unwrap();
        let still_stopped = |rig: &mut Rig| {
            assert!(!rig.port.is_started() && !rig.card.has_flag(libc::IFF_PROMISC));
            assert_eq!(rig.fate(&frame), Fate::Kernel);
        };
        on_rig(&mut rig, |rig| rig.port.start(), still_stopped);
        assert_eq!(rig.fate(&frame), Fate::Queue(0));
        rig.send(&frame);
        assert_eq!(rig.card.cable().take_sent(), [frame]);
    }
}

#[test]
fn a_change_that_fails_at_any_step_leaves_the_old_steering_in_force() {
    fail_each_step_of_changes("");
    fail_each_step_of_changes("devx=0");
}

fn fail_each_step_of_changes(spec: &str) {
    let mut rig = Rig::started(
        spec,
        &PortConfig::new().rx_queues(2).rss(Rss::new().table([0])),
    );
    let (own, foreign) = (Flow::udp_to(53).frame(rig.mac()), not_ip(STRANGER_MAC));
    let goes = |frame: &[u8], fate| {
        let frame = frame.to_vec();
        move |rig: &mut Rig| assert_eq!(rig.fate(&frame), fate)
    };
    on_rig(
        &mut rig,
        |rig| rig.port.set_rss(&Rss::new().table([1])),
        goes(&own, Fate::Queue(0)),
    );
    on_rig(
        &mut rig,
        |rig| rig.port.set_promiscuous(true),
        goes(&foreign, Fate::Lost),
    );
    let rule = Rule::new(Action::Drop)
        .matching(Ipv4::new())
        .matching(Udp::new())
        .counted();
    on_rig(
        &mut rig,
        |rig| rig.port.add_flow(&rule),
        goes(&own, Fate::Queue(1)),
    );
    assert_eq!(
        [rig.fate(&own), rig.fate(&foreign)],
        [Fate::Lost, Fate::Queue(1)]
    );

    rig.port.set_rss(&Rss::off()).unwrap();
    let keeps_its_tag = goes(&tagged(&foreign, 7), Fate::Queue(0));
    on_rig(&mut rig, |rig| rig.port.set_vlan_strip(true), keeps_its_tag);
}

#[test]
fn calls_out_of_order_are_refused_with_the_way_out() {
    let (card, pool) = (
        Card::new(""),
        Pool::builder().buffers(1024).build().unwrap(),
    );
    drop(card.open().unwrap());
    let mut port = card.open().unwrap();
    let refused = |outcome: Result<()>, words: &str| {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    };
    refused(port.start(), "configure the port first");
    port.stop().unwrap();
    port.configure(&PortConfig::new()).unwrap();
    refused(port.start(), "receive queue 0 is not set up");
    refused(
        port.rx_queue(1, &pool, &RxConfig::new()).map(drop),
        "no receive queue 1",
    );
    let _queue = port.rx_queue(0, &pool, &RxConfig::new()).unwrap();
    refused(
        port.rx_queue(0, &pool, &RxConfig::new()).map(drop),
        "drop it before",
    );
    refused(port.configure(&PortConfig::new()), "drop the port's queues");
    port.start().unwrap();
    refused(port.configure(&PortConfig::new()), "stop the port");
}

#[test]
fn a_queue_is_replaced_while_its_port_runs() {
    let mut rig = Rig::started(
        "",
        &PortConfig::new().rx_queues(2).rss(Rss::new().table([1])),
    );
    let frame = Flow::udp_to(9).frame(rig.mac());
    let mut objects = None;
    for descriptors in [64, 512, 100, 8] {
        rig.rx.pop();
        assert_eq!(rig.fate(&frame), Fate::Lost);
        rig.port
            .set_promiscuous(!rig.port.filters().promiscuous)
            .unwrap();
        let config = RxConfig::new().descriptors(descriptors);
        rig.rx
            .push(rig.port.rx_queue(1, &rig.pool, &config).unwrap());
        assert_eq!(rig.fate(&frame), Fate::Queue(1));
        if rig.port.filters().promiscuous {
            let now = rig.card.0.live_objects();
            assert_eq!(
                *objects.get_or_insert(now),
                now,
                "an old ring is still held"
            );
        }
    }
}
