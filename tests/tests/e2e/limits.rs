//! Every size that a port advertises, or rounds to, works.

use std::net::Ipv4Addr;

use pollux_pmd::flow::{Action, Ipv4, Masked, Rule};
use pollux_pmd::{Burst, ErrorKind, Pool, PortConfig, RxConfig, RxOffloads, TxConfig, TxOffloads};
use pollux_tests::flows::{Flow, not_ip};
use pollux_tests::rig::{Fate, Rig};

#[test]
fn the_largest_advertised_rings_work_on_every_model() {
    for spec in ["model=cx4", "model=cx4lx", "model=cx5", "model=cx6dx"] {
        let mut rig = Rig::stopped(spec, &PortConfig::new().rx_queues(0).tx_queues(0));
        let limits = rig.port.capabilities().clone();
        let rx_offloads = limits.rx_offloads - RxOffloads::KEEP_FCS - RxOffloads::SCATTER;
        let config = PortConfig::new()
            .rx_offloads(rx_offloads)
            .tx_offloads(limits.tx_offloads);
        rig.port.configure(&config.mtu(200)).unwrap();
        let pool = Pool::builder().buffers(limits.max_rx_descriptors as usize + 1024);
        rig.pool = pool.data_room(256).build().unwrap();
        let rx = RxConfig::new().descriptors(limits.max_rx_descriptors);
        let tx = TxConfig::new().descriptors(limits.max_tx_descriptors);
        let refusal = rig
            .port
            .tx_queue(0, &tx.clone().descriptors(tx.descriptors + 1));
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
        rig.rx.push(rig.port.rx_queue(0, &rig.pool, &rx).unwrap());
        rig.tx.push(rig.port.tx_queue(0, &tx).unwrap());
        rig.port.start().unwrap();
        let frame = not_ip(rig.mac());
        assert_eq!(rig.fate(&frame), Fate::Queue(0));
        rig.send(&frame);
        assert_eq!(rig.card.cable().take_sent(), [frame]);
    }
}

#[test]
fn the_most_advertised_queues_each_receive() {
    let mut rig = Rig::stopped("", &PortConfig::new().rx_queues(0).tx_queues(0));
    let most = rig.port.capabilities().max_rx_queues;
    rig.port
        .configure(&PortConfig::new().rx_queues(most))
        .unwrap();
    rig.pool = Pool::builder()
        .buffers(usize::from(most) * 16 + 1024)
        .build()
        .unwrap();
    for index in 0..most {
        rig.rx.push(
            rig.port
                .rx_queue(index, &rig.pool, &RxConfig::new().descriptors(16))
                .unwrap(),
        );
    }
    rig.port.start().unwrap();
    for flow in Flow::assorted(60) {
        let queue = rig.port.rss().queue(&flow.tuple()).unwrap();
        assert_eq!(rig.fate(&flow.frame(rig.mac())), Fate::Queue(queue));
    }
}

#[test]
fn a_ring_that_is_no_power_of_two_is_rounded_up_and_holds_that_many() {
    let mut rig = Rig::started("", &PortConfig::new());
    rig.rx.clear();
    rig.tx.clear();
    let rx = rig
        .port
        .rx_queue(0, &rig.pool, &RxConfig::new().descriptors(100));
    rig.rx.push(rx.unwrap());
    let mut tx = rig
        .port
        .tx_queue(0, &TxConfig::new().descriptors(129))
        .unwrap();
    assert_eq!(
        [rig.rx[0].info(), tx.info()].map(|it| it.descriptors),
        [128, 256]
    );

    (0..200).for_each(|_| rig.card.cable().inject(&not_ip(rig.mac())));
    assert_eq!(rig.receive().len(), 128);
    let mut burst = Burst::new(300);
    burst.fill(&rig.pool, 60).unwrap();
    assert_eq!(tx.send(&mut burst), 256);
}

#[test]
fn the_largest_send_ring_works_with_the_most_inlining() {
    // Eight queues turn inlining on, and TSO makes each descriptor larger still.
    let config = PortConfig::new().tx_queues(8).tx_offloads(TxOffloads::TSO);
    let mut rig = Rig::started("", &config);
    let largest = TxConfig::new().descriptors(rig.port.capabilities().max_tx_descriptors);
    rig.tx = Vec::new();
    rig.tx.push(rig.port.tx_queue(0, &largest).unwrap());
    assert!(rig.tx[0].info().path.contains("inline"));
    let frame = [not_ip(rig.mac()), vec![7; 200]].concat();
    rig.send(&frame);
    assert_eq!(rig.card.cable().take_sent(), [frame]);
}

#[test]
fn the_longest_advertised_chain_is_sent_and_a_longer_one_rejected() {
    let mut rig = Rig::started("", &PortConfig::new().tx_offloads(TxOffloads::CHAINS));
    let most = rig.port.capabilities().max_tx_segments;
    let mut burst = Burst::new(2);
    for segments in [most, most + 1] {
        let mut packet = rig.pool.packet(&[1; 30]).unwrap();
        (1..segments).for_each(|_| packet.chain(rig.pool.packet(&[1; 30]).unwrap()));
        burst.push(packet).unwrap();
    }
    while !burst.is_empty() {
        rig.tx[0].send(&mut burst);
        rig.card.0.settle();
    }
    assert_eq!(
        rig.card.cable().take_sent(),
        [vec![1; 30 * usize::from(most)]]
    );
    assert_eq!(rig.port.stats().tx.rejected, 1);
}

#[test]
fn masks_after_the_sixth_share_the_rest_of_a_level_and_the_refusal_says_so() {
    let mut rig = Rig::started("", &PortConfig::new());
    let mut add = |address: u32, prefix| {
        let source = Masked::prefix(Ipv4Addr::from(address), prefix);
        let rule = Rule::new(Action::Queue(0)).matching(Ipv4::new().source(source));
        rig.port.add_flow(&rule)
    };
    (1..=6).for_each(|prefix| _ = add(0, prefix).unwrap());
    (0..9364).for_each(|host| _ = add(host, 32).unwrap());
    let refusal = add(9364, 32).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Exhausted);
    assert!(
        refusal.to_string().contains("fewer different masks"),
        "{refusal}"
    );
    add(u32::MAX, 6).unwrap();
}
