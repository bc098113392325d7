//! Representors, sub-functions, and the receive queues that a card's ports share.

use std::process::Command;

use fastrand::Rng;
use pollux_pmd::flow::{Action, Rule};
use pollux_pmd::{
    Burst, ErrorKind, Pool, Port, PortConfig, Represented, RxConfig, RxOffloads, RxQueue, TxConfig,
};
use pollux_sim::Quirk;
use pollux_tests::built::pollux;
use pollux_tests::process::run;
use pollux_tests::rig::Card;
use pollux_tests::{c_program, dpdk};

use crate::data_path::model::{choices, seeds};

const SWITCH: &str = "ports=3,switchdev=1";

fn open(card: &Card, devargs: &str) -> pollux_pmd::Result<Vec<Port>> {
    pollux_pmd::registry().open_all(&format!("{},{devargs}", card.cable().pci_address()))
}

fn configure(ports: &mut [Port], config: &PortConfig) {
    for port in ports {
        port.configure(config).unwrap();
        port.set_promiscuous(true).unwrap();
    }
}

/// Its length and every byte follow from its cable and its number.
fn frame(cable: u8, number: u16) -> Vec<u8> {
    let header = [&[2; 12][..], &[0x88, 0xb5, cable], &number.to_be_bytes()].concat();
    let filler = (0..43 + usize::from(number) * 331 % 1400).map(|at| at as u8 ^ number as u8);
    header.into_iter().chain(filler).collect()
}

fn share(ports: &mut [Port], pool: &Pool) -> RxQueue {
    let mut queue = ports[0]
        .rx_queue(0, pool, &RxConfig::new().descriptors(32).shared(true))
        .unwrap();
    for (member, port) in (1..).zip(&mut ports[1..]) {
        assert_eq!(port.join_rx_queue(0, &mut queue).unwrap(), member);
    }
    ports.iter_mut().for_each(|port| port.start().unwrap());
    queue
}

#[test]
fn each_port_of_a_switch_has_just_its_own_frames() {
    // The older card tells frames apart by their source port, and the newer by a register.
    for (model, devargs) in [("cx5", ""), ("cx4lx", ""), ("cx5", ",backend=verbs")] {
        let card = Card::new(&format!("{SWITCH},model={model}"));
        let mut ports = open(&card, &format!("representor=[0-9]{devargs}")).unwrap();
        let functions = [None, Some(0), Some(1)].map(|it| it.map(Represented::VirtualFunction));
        assert_eq!(
            Vec::from_iter(ports.iter().map(|it| it.info().represents)),
            functions
        );
        assert_eq!(
            ports[2].info().name,
            format!("{}/vf1", card.cable().pci_address())
        );
        assert_eq!(ports[2].info().backend == "devx", devargs.is_empty());
        configure(&mut ports, &PortConfig::new());
        let pool = Pool::builder().buffers(4096).build().unwrap();
        let mut queues = Vec::from_iter(ports.iter_mut().map(|port| {
            let queues = (
                port.rx_queue(0, &pool, &RxConfig::new()).unwrap(),
                port.tx_queue(0, &TxConfig::new()).unwrap(),
            );
            port.start().map(|()| queues).unwrap()
        }));
        let rule = ports[1]
            .add_flow(&Rule::new(Action::Queue(0)).counted())
            .unwrap();
        let mut for_sent = Rule::new(Action::Drop);
        for_sent.egress = true;
        assert_eq!(
            ports[1].validate_flow(&for_sent).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
        (0..3).for_each(|cable| card.0.port(cable).inject(&frame(cable as u8, 1)));
        card.0.settle();
        for (cable, (rx, tx)) in queues.iter_mut().enumerate() {
            let mut burst = Burst::new(8);
            assert_eq!((rx.receive(&mut burst), tx.send(&mut burst)), (1, 1));
            card.0.settle();
            assert_eq!(card.0.port(cable).take_sent(), [frame(cable as u8, 1)]);
        }
        assert_eq!(ports[1].flow_count(rule).unwrap().packets, 1);
    }
}

#[test]
fn a_representor_is_opened_only_when_it_is_named() {
    let card = Card::new(SWITCH);
    let interfaces =
        |ports: Vec<Port>| Vec::from_iter(ports.iter().map(|it| it.info().interface.clone()));
    let [uplink, first, second] = [0, 1, 2].map(|it| card.0.port(it).interface());
    assert_eq!(interfaces(open(&card, "").unwrap()), [uplink]);
    assert_eq!(
        interfaces(open(&card, "representor=vf1").unwrap()),
        [uplink, second]
    );
    assert_eq!(pollux_pmd::open(first).unwrap().info().interface, first);
    assert_eq!(
        pollux_pmd::open(&format!("{uplink},representor=1"))
            .unwrap()
            .info()
            .interface,
        second
    );
    for (card, remedy) in [(card, "choose from vf0, vf1"), (Card::new(""), "switchdev")] {
        let refusal = open(&card, "representor=sf1").unwrap_err();
        assert!(refusal.to_string().contains(remedy), "{refusal}");
    }
}

#[test]
fn a_sub_function_is_a_card_of_its_own() {
    run(&mut pollux("devices --sim sf=1"))
        .succeeded()
        .printed("mlx5_core.sf.2");
    for name in [
        "",
        "-a mlx5_core.sf.2",
        "-a auxiliary:mlx5_core.sf.2",
        "-a simeth0",
    ] {
        let run = run(&mut pollux(&format!(
            "l2fwd --duration 0.2 --json --sim sf=1,gen=64 {name}"
        )))
        .succeeded();
        assert!(
            run.json()["tx_packets"].as_u64() > Some(0),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn a_queue_is_shared_only_by_ports_that_agree() {
    let card = Card::new(SWITCH);
    let (mut ports, pool) = (
        open(&card, "representor=[0,1]").unwrap(),
        Pool::builder().buffers(1024).build().unwrap(),
    );
    ports.push(pollux_pmd::open(card.0.port(1).interface()).unwrap());
    configure(&mut ports, &PortConfig::new().rx_queues(2));
    let mut queue = ports[0]
        .rx_queue(0, &pool, &RxConfig::new().shared(true))
        .unwrap();
    let mut plain = ports[0].rx_queue(1, &pool, &RxConfig::new()).unwrap();
    ports[1]
        .configure(&PortConfig::new().rx_offloads(RxOffloads::TIMESTAMP))
        .unwrap();
    ports[2].set_mtu(9000).unwrap();
    let refusals = [
        (
            ports[1].join_rx_queue(0, &mut plain).map(drop),
            "not shared",
        ),
        (
            ports[1].join_rx_queue(0, &mut queue).map(drop),
            "same receive offloads",
        ),
        (ports[2].join_rx_queue(0, &mut queue).map(drop), "one MTU"),
        (ports[3].join_rx_queue(0, &mut queue).map(drop), "together"),
        (ports[0].set_rx_threshold(0, 50), "no threshold"),
    ];
    for (outcome, remedy) in refusals {
        let refusal = outcome.unwrap_err().to_string();
        assert!(refusal.contains(remedy), "{refusal}");
    }
    let older = Card::new("model=cx4lx");
    let mut port = older.open().unwrap();
    port.configure(&PortConfig::new()).unwrap();
    assert_eq!(
        port.rx_queue(0, &pool, &RxConfig::new().shared(true))
            .unwrap_err()
            .kind(),
        ErrorKind::Unsupported
    );
}

/// Sends some frames by each cable, and checks and counts those that come.
fn exchange(
    card: &Card,
    queue: &mut RxQueue,
    random: &mut Rng,
    numbers: &mut [[u16; 2]; 3],
) -> [usize; 2] {
    let (mut burst, mut counts) = (Burst::new(random.usize(1..9)), [0; 2]);
    for (cable, [sent, _]) in numbers.iter_mut().enumerate() {
        for _ in 0..random.u8(..8) {
            (*sent, counts[0]) = (*sent + 1, counts[0] + 1);
            card.0.port(cable).inject(&frame(cable as u8, *sent));
        }
    }
    for _ in 0..30 {
        card.0.step();
        counts[1] += queue.receive(&mut burst);
        for packet in burst.drain() {
            let (bytes, member) = (packet.to_vec(), packet.rx_info().member().unwrap());
            let (number, last) = (
                u16::from_be_bytes([bytes[15], bytes[16]]),
                &mut numbers[usize::from(member)][1],
            );
            assert!(bytes == frame(member, number) && number > std::mem::replace(last, number));
        }
    }
    counts
}

#[test]
fn a_shared_queue_loses_nothing_to_completions_out_of_order() {
    for data_room in [2048, 256] {
        let (card, pool) = (
            Card::new(SWITCH),
            Pool::builder()
                .buffers(2048)
                .data_room(data_room)
                .build()
                .unwrap(),
        );
        card.cable().set_quirk(Quirk::OutOfOrder, true);
        let mut ports = open(&card, "representor=[0,1]").unwrap();
        configure(
            &mut ports,
            &PortConfig::new().rx_offloads(RxOffloads::SCATTER),
        );
        let (mut queue, mut random, mut numbers) =
            (share(&mut ports, &pool), Rng::with_seed(1), [[0; 2]; 3]);
        for _ in 0..300 {
            let [sent, received] = exchange(&card, &mut queue, &mut random, &mut numbers);
            assert_eq!(received, sent);
        }
        for (port, [sent, _]) in ports.iter().zip(numbers) {
            assert_eq!(port.stats().rx.packets, u64::from(sent));
        }
        // The port that made the queue is not needed.
        drop(ports.remove(0));
        card.0.port(2).inject(&frame(2, 1));
        card.0.settle();
        assert_eq!((queue.pending(), queue.receive(&mut Burst::new(4))), (1, 1));
        drop((queue, ports));
        assert_eq!(
            (pool.available(), card.0.breaches()),
            (pool.capacity(), vec![])
        );
    }
}

#[test]
fn seeded_faults_spoil_no_frame_of_a_shared_queue_and_leak_nothing() {
    for seed in seeds().step_by(3) {
        let (mut random, card) = (
            Rng::with_seed(seed),
            Card::new(&format!("{SWITCH},seed={seed}")),
        );
        let pool = Pool::builder()
            .buffers(2048)
            .data_room(choices::one_of(&mut random, &[2048, 256]))
            .build()
            .unwrap();
        let mut ports = open(&card, "representor=[0,1]").unwrap();
        configure(
            &mut ports,
            &PortConfig::new().rx_offloads(RxOffloads::SCATTER),
        );
        let (mut queue, mut numbers) = (share(&mut ports, &pool), [[0; 2]; 3]);
        for _ in 0..30 {
            card.cable()
                .set_quirk(Quirk::OutOfOrder, random.u8(..4) > 0);
            choices::fault(card.0.port(random.usize(..3)), &mut random);
            if random.u8(..4) == 0 {
                // It stops with gaps in its ring.
                (0..3).for_each(|cable| card.0.port(cable).inject(&[2; 60]));
                card.0.step();
                queue.receive(&mut Burst::new(1));
                while queue.stop().and_then(|()| queue.start()).is_err() {}
                (0..3).for_each(|cable| _ = card.0.port(cable).clear_faults());
                card.0.settle();
                while queue.receive(&mut Burst::new(8)) > 0 {}
            }
            exchange(&card, &mut queue, &mut random, &mut numbers);
        }
        (0..3).for_each(|cable| _ = card.0.port(cable).clear_faults());
        // The news of an overrun may not have reached the queue yet.
        ports
            .iter()
            .for_each(|port| while port.next_event().is_some() {});
        let [.., [sent, received]] =
            [(); 3].map(|()| exchange(&card, &mut queue, &mut random, &mut numbers));
        assert_eq!(
            received,
            sent,
            "repeat it with POLLUX_SEEDS={seed}..{}",
            seed + 1
        );
        drop((queue, ports));
        assert_eq!(
            (pool.available(), card.0.breaches()),
            (pool.capacity(), vec![])
        );
    }
}

#[test]
fn dpdk_sees_the_same_ports_and_frames_as_on_stock() {
    let shared = "shared\npolling 2: cable 0, port 0: 300\npolling 2: cable 1, port 1: 300\n";
    for (spec, device, later, expected) in [
        (SWITCH, "7f:00.0,representor=[0-5]", "", shared),
        (
            SWITCH,
            "0000:7f:00.0,representor=0",
            "0000:7f:00.0,representor=[1]",
            "port 2 matches",
        ),
        (
            "ports=3,switchdev=1,model=cx4lx",
            "7f:00.0,representor=vf1",
            "",
            "cable 2, port 1: 300",
        ),
        (
            "sf=1",
            "auxiliary:mlx5_core.sf.2",
            "",
            "port 0 is mlx5_core.sf.2\npolling 0: cable 0, port 0: 300",
        ),
    ] {
        let [stock, ours] = [false, true].map(|ours| {
            let mut command = Command::new(c_program::with_simulator("tests/c/switch"));
            command.args([spec, later]);
            match ours {
                true => dpdk::with_plugin(&mut command),
                false => command.args(dpdk::eal_options()),
            };
            let run = run(command.args(["-a", device])).succeeded();
            assert_eq!(run.stderr.contains("net_pollux"), ours, "{}", run.stderr);
            assert!(
                !ours || run.stderr.contains(", 0 mbufs are missing"),
                "{}",
                run.stderr
            );
            run.stdout
        });
        // Stock's SQs reach a representor's cable only by rules in the embedded switch.
        let received = |text: &str| {
            String::from_iter(
                text.split_inclusive('\n')
                    .filter(|it| !it.starts_with("sent")),
            )
        };
        assert_eq!(received(&ours), received(&stock));
        assert!(received(&ours).contains(expected), "{ours}");
        assert_eq!(
            ours.matches("300 that came by it, 0 others").count(),
            ours.matches("polling").count(),
            "{ours}"
        );
    }
}

#[test]
fn our_testpmd_shares_queues_across_stops() {
    let mut command = pollux(&format!(
        "testpmd --sim {SWITCH},gen=64 -a simeth0,representor=[0,1] -- -i --rxq-share"
    ));
    let mut session = pollux_tests::process::Running::spawn(&mut command);
    for line in [
        "port stop 1",
        "port start 2",
        "port start all",
        "set fwd rxonly",
        "start",
        "sleep 0.3",
        "stop",
        "show rxq info 2 0",
        "show port stats 0",
        "quit",
    ] {
        session.type_line(line);
    }
    let run = session
        .finish()
        .succeeded()
        .printed("Port 0 stops too")
        .printed("scalar, shared");
    let counts = run
        .stdout
        .rsplit("NIC statistics for port 0")
        .next()
        .unwrap();
    assert!(!counts.contains("RX-packets: 0 "), "{}", run.stdout);
}
