//! Low-latency queues: sends by BlueFlame, which the card compares with the ring, and their times.

use std::process::Command;
use std::{env, thread};

use pollux_pmd::{Departure, ErrorKind, Event, PortConfig, TxConfig, TxOffloads};
use pollux_sim::{Fault, Simulator};
use pollux_tests::capture::assert_same;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::numbered::{chain, frame, frames, number};
use pollux_tests::process::run;
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

fn low_latency(setup: Setup) -> Setup {
    setup.with(|it| it.tx = TxConfig::new().descriptors(64).low_latency(true))
}

/// A card whose clock gains 10 cycles in each step.
fn ticking() -> Setup {
    low_latency(Setup::new("model=cx6dx,clock_step=10", ""))
}

fn flamed(rig: &Rig) -> u64 {
    rig.card.cable().counters().blue_flame
}

#[test]
fn a_frame_that_fits_goes_whole_by_blue_flame_on_every_model() {
    // Every length, so that descriptors of every size cross the ring's end.
    let input: Vec<_> = (14..=930).map(|len| frame(len as u32, len)).collect();
    for setup in Setup::models().map(low_latency) {
        setup.run(|rig| {
            assert!(rig.tx[0].info().path.ends_with("inline, BlueFlame"));
            for (number, frame) in (0..).zip(&input) {
                assert_eq!(rig.tx[0].send_now(frame).unwrap(), number);
                rig.card.0.settle();
                assert_eq!(flamed(rig), frame.len().min(226) as u64 - 13);
            }
            assert_same(&rig.flush(), &input);
            let stats = rig.tx[0].stats();
            assert_eq!((stats.packets, stats.bytes), (917, (14..=930).sum()));
        });
    }
}

#[test]
fn a_lone_packet_goes_by_blue_flame_with_its_offloads_and_a_burst_does_not() {
    let setup = ticking().sending(TxOffloads::CHECKSUM | TxOffloads::CHAINS);
    setup.run(|rig| {
        let (pool, layers) = (rig.pool.clone(), Layers::all(&[Tunnel::None])[0]);
        let payloads = [vec![7; 9], vec![7; 1400]];
        let sent = rig.transmit(payloads.iter().map(|it| layers.packet(&pool, it)), 1);
        assert_same(&sent, &payloads.map(|it| layers.frame(0, &it)));
        let long = frame(0, 900);
        assert_eq!(
            rig.transmit([chain(&pool, &long, &[300, 300])].into_iter(), 1),
            [long]
        );
        assert_eq!(flamed(rig), 3);

        let input = frames(0..40, 60);
        assert_same(&rig.transmit_frames(&input, 8), &input);
        assert_eq!((flamed(rig), rig.tx[0].posted()), (3, 43));
        let times: Vec<_> = (3..43).map(|it| rig.tx[0].departure(it)).collect();
        assert!(times.iter().all(|it| matches!(it, Departure::At(_))));
        let bursts = times.chunk_by(|a, b| a == b).map(<[_]>::len);
        assert_eq!(bursts.collect::<Vec<_>>(), [8; 5]);
    });
}

#[test]
fn each_of_the_latest_packets_keeps_the_time_at_which_it_left() {
    ticking().run(|rig| {
        let mut times = Vec::new();
        for number in 0..600 {
            rig.tx[0].send_now(&frame(0, 60)).unwrap();
            assert_eq!(rig.tx[0].departure(number), Departure::Pending);
            rig.card.0.step();
            times.push(rig.card.cable().clock());
            rig.card.0.step();
            for (number, &time) in times.iter().enumerate().rev() {
                let found = rig.tx[0].departure(number as u64);
                let may_be_gone = times.len() - number > 64 && found == Departure::Unknown;
                assert!(
                    found == Departure::At(time) || may_be_gone,
                    "{number}: {found:?}"
                );
            }
        }
        assert_eq!(
            [0, 600].map(|it| rig.tx[0].departure(it)),
            [Departure::Unknown; 2]
        );
    });
}

#[test]
fn no_departure_stays_pending_after_a_fault_a_stop_or_a_removal() {
    ticking().run(|rig| {
        let send = |rig: &mut Rig| rig.tx[0].send_now(&frame(0, 60)).unwrap();
        let leaves_in_time = |rig: &mut Rig| {
            let number = send(rig);
            rig.card.0.step();
            let now = rig.card.cable().clock();
            assert_eq!(rig.tx[0].departure(number), Departure::At(now));
        };
        rig.card.cable().fault(Fault::TxFatal);
        let lost = [send(rig), send(rig)];
        rig.card.0.settle();
        assert_eq!(
            lost.map(|it| rig.tx[0].departure(it)),
            [Departure::Unknown; 2]
        );
        leaves_in_time(rig);
        assert_eq!(
            (rig.tx[0].stats().failed, rig.tx[0].stats().recoveries),
            (2, 1)
        );
        assert_eq!(
            lost.map(|it| rig.tx[0].departure(it)),
            [Departure::Unknown; 2]
        );

        rig.card.cable().fault(Fault::Stall { steps: 1000 });
        let held = send(rig);
        rig.tx[0].stop().unwrap();
        assert_eq!(rig.tx[0].departure(held), Departure::Unknown);
        let refusal = rig.tx[0].send_now(&frame(0, 60)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::WrongState);
        rig.card.cable().clear_faults();
        rig.tx[0].start().unwrap();
        leaves_in_time(rig);

        let last = send(rig);
        rig.card.cable().fault(Fault::Removal);
        assert!(std::iter::from_fn(|| rig.port.next_event()).any(|it| it == Event::Removed));
        assert_eq!(rig.tx[0].departure(last), Departure::Unknown);
        let refusal = rig.tx[0].send_now(&frame(0, 60)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Removed);
    });
}

#[test]
fn a_refused_send_names_its_remedy_and_sends_nothing() {
    let refusal = |rig: &mut Rig, len| {
        let error = rig.tx[0].send_now(&vec![2; len]).unwrap_err();
        format!("{:?}: {error}", error.kind())
    };
    let has = |text: String, words: [&str; 2]| {
        assert!(words.iter().all(|it| text.contains(it)), "{text}")
    };
    Setup::new("", "").run(|rig| has(refusal(rig, 60), ["WrongState", "TxConfig::low_latency"]));
    has(
        ticking()
            .with(|it| it.tx.completion_group = Some(0))
            .refusal(),
        ["low-latency", "completion group"],
    );
    ticking().run(|rig| {
        has(refusal(rig, 13), ["InvalidInput", "Ethernet header"]);
        has(refusal(rig, 931), ["InvalidInput", "give `send` a packet"]);
        rig.port.set_mtu(500).unwrap();
        has(refusal(rig, 519), ["InvalidInput", "raise the MTU"]);
        // The ring fills by its count of descriptors, or by their size: here 9 of its 512 WQEBBs.
        for (len, room) in [(60, 64), (518, 512 / 9)] {
            let input = frames(0..room, len);
            input
                .iter()
                .for_each(|it| _ = rig.tx[0].send_now(it).unwrap());
            has(refusal(rig, len), ["Exhausted", "full"]);
            assert_same(&rig.flush(), &input);
        }
    });
}

/// libmlx5 has sixteen registers for a context's ordinary queues, and then shares them.
#[test]
fn many_queues_on_many_threads_each_have_a_register_of_their_own() {
    const QUEUES: u16 = 24;
    let simulator = Simulator::stepped(&[Default::default()]).unwrap();
    let mut port = pollux_pmd::open(simulator.port(0).pci_address()).unwrap();
    port.configure(&PortConfig::new().rx_queues(0).tx_queues(QUEUES))
        .unwrap();
    let config = TxConfig::new().low_latency(true);
    let mut queues: Vec<_> = (0..QUEUES)
        .map(|it| port.tx_queue(it, &config).unwrap())
        .collect();
    port.start().unwrap();
    for round in 0..5 {
        // Two sends of each queue fill its two buffers, and would overwrite another queue's.
        thread::scope(|scope| {
            for tx in &mut queues {
                let first = (round * 2 * QUEUES + 2 * tx.index()).into();
                scope.spawn(move || {
                    frames(first..first + 2, 200)
                        .iter()
                        .for_each(|it| _ = tx.send_now(it).unwrap())
                });
            }
        });
        simulator.settle();
    }
    let mut sent: Vec<_> = simulator
        .port(0)
        .take_sent()
        .iter()
        .map(|it| number(it))
        .collect();
    sent.sort();
    assert_eq!(sent, Vec::from_iter(0..240));
    assert_eq!(simulator.port(0).counters().blue_flame, 240);
    assert_eq!(simulator.breaches(), [""; 0]);
}

#[test]
fn without_blue_flame_the_queue_rings_a_plain_doorbell() {
    if env::var("MLX5_SHUT_UP_BF").as_deref() != Ok("1") {
        let mut again = Command::new(env::current_exe().unwrap());
        again.arg("--exact").arg(thread::current().name().unwrap());
        run(again.env("MLX5_SHUT_UP_BF", "1"))
            .succeeded()
            .printed("1 passed");
        return;
    }
    ticking().run(|rig| {
        assert!(rig.tx[0].info().path.ends_with("non-cached doorbell"));
        for frame in frames(0..3, 60) {
            let number = rig.tx[0].send_now(&frame).unwrap();
            assert_eq!(rig.flush(), [frame]);
            assert!(matches!(rig.tx[0].departure(number), Departure::At(_)));
        }
        assert_eq!(flamed(rig), 0);
    });
}

#[test]
fn a_card_that_looks_in_mid_copy_finds_nothing_wrong() {
    let simulator = Simulator::start(&[Default::default()]).unwrap();
    let mut port = pollux_pmd::open(simulator.port(0).pci_address()).unwrap();
    port.configure(&PortConfig::new().rx_queues(0)).unwrap();
    let mut tx = port
        .tx_queue(0, &TxConfig::new().low_latency(true))
        .unwrap();
    port.start().unwrap();
    let input: Vec<_> = (0..4000)
        .map(|it| frame(it, 60 + it as usize * 37 % 240))
        .collect();
    for frame in &input {
        while let Err(error) = tx.send_now(frame) {
            assert_eq!(error.kind(), ErrorKind::Exhausted);
            thread::yield_now();
        }
    }
    while tx.departure(3999) == Departure::Pending {
        thread::yield_now();
    }
    assert_same(&simulator.port(0).take_sent(), &input);
    assert_eq!(simulator.breaches(), [""; 0]);
}
