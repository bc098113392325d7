//! ESP through the Rust API.

use pollux_pmd::crypto::{
    AssociationId, DECRYPTED_GROUP, EspConfig, EspReceiver, EspSender, Key, Refusal,
};
use pollux_pmd::flow::{Action, Edit, HeaderField, Rule};
use pollux_pmd::{ErrorKind, Packet, Pool, PortConfig, RxOffloads, TxFlags, TxOffload, TxOffloads};
use pollux_sim::{Fault, Loss};
use pollux_tests::rig::{Fate, Rig};
use pollux_tests::tshark;

use super::{CX6, CX7, NOTHING, V4, V6, frame, fresh_key, send, started};

fn pair(rig: &Rig, config: &EspConfig) -> (EspSender, EspReceiver) {
    let key = Key::new(&fresh_key(16));
    (
        rig.port.esp_sender(config, &key).unwrap(),
        rig.port.esp_receiver(config, &key).unwrap(),
    )
}

fn protected(rig: &Rig, sender: &mut EspSender) -> Packet {
    let mut packet = rig
        .pool
        .packet(&frame(rig.mac(), V4, false, b"the secret"))
        .unwrap();
    sender.protect(&mut packet).unwrap();
    packet
}

fn sealed(rig: &mut Rig, sender: &mut EspSender) -> Vec<u8> {
    let packet = protected(rig, sender);
    send(rig, [packet]).remove(0)
}

fn open(rig: &mut Rig, receiver: &mut EspReceiver, frame: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut packet = rig.deliver(frame).1;
    receiver.open(&mut packet).map(|()| packet.to_vec())
}

#[test]
fn every_mode_and_offload_comes_back_whole_and_tshark_decrypts_it() {
    let mut rig = started(CX6);
    let (mut all, mut associations) = (Vec::new(), Vec::new());
    let modes = [
        (true, V4, V4),
        (true, V4, V6),
        (true, V6, V4),
        (false, V4, V4),
        (false, V6, V6),
    ];
    for (spi, (is_tunnel, outer, inner)) in (256..).zip(modes) {
        let config = if is_tunnel {
            EspConfig::tunnel(spi, outer[0], outer[1])
        } else {
            EspConfig::transport(spi, outer[0], outer[1])
        };
        let (config, key) = (config.salt([9, 8, 7, 6]), fresh_key(16 << (spi % 2)));
        let mut sender = rig.port.esp_sender(&config, &Key::new(&key)).unwrap();
        let mut receiver = rig.port.esp_receiver(&config, &Key::new(&key)).unwrap();
        associations.push((spi, outer[0].is_ipv6(), [&key[..], &config.salt].concat()));
        let (l3, ip) = if inner[0].is_ipv6() {
            (40, TxFlags::empty())
        } else {
            (20, TxFlags::IP_CHECKSUM)
        };

        for (length, is_tcp, by_card) in
            (0..8).flat_map(|it| [(it, it < 4, false), (1300 + it, it < 4, true)])
        {
            let whole = frame(rig.mac(), inner, is_tcp, &vec![7; length]);
            let mut packet = rig.pool.packet(&whole).unwrap();
            if by_card {
                packet.data_mut()[14 + l3 + if is_tcp { 16 } else { 6 }] ^= 0xff;
                let l4 = if is_tcp {
                    TxFlags::TCP_CHECKSUM
                } else {
                    TxFlags::UDP_CHECKSUM
                };
                packet.set_tx_offload(TxOffload::new().with(ip | l4));
            }
            sender.protect(&mut packet).unwrap();
            let [sent] = &send(&mut rig, [packet])[..] else {
                panic!("{spi} {length}")
            };
            assert_eq!(sent.len() % 4, 2);
            assert_eq!(
                open(&mut rig, &mut receiver, sent),
                Ok(whole),
                "{spi} {length}"
            );
            all.push(sent.clone());
        }

        let (payload, first) = (
            Vec::from_iter((0..5003).map(|it| it as u8)),
            sender.next_sequence(),
        );
        let mut packet = rig
            .pool
            .packet(&frame(rig.mac(), inner, true, &payload))
            .unwrap();
        packet.set_tx_offload(TxOffload::new().headers(14, l3 as u16, 20).segment(1001));
        sender.protect(&mut packet).unwrap();
        let sent = send(&mut rig, [packet]);
        assert_eq!((sent.len(), sender.next_sequence() - first), (5, 5));
        let opened = sent.iter().flat_map(|it| {
            open(&mut rig, &mut receiver, it)
                .unwrap()
                .split_off(34 + l3)
        });
        assert_eq!(Vec::from_iter(opened), payload);
        all.extend(sent);
    }
    assert!(!all.iter().any(|it| it.windows(8).any(|it| it == [7; 8])));
    tshark::assert_decrypts(&all, &associations);
}

#[test]
fn what_is_forged_replayed_or_not_decrypted_is_refused() {
    let mut rig = started(CX6);
    let (mut sender, mut receiver) = pair(&rig, &EspConfig::tunnel(300, V4[0], V4[1]));
    let (_, mut other) = pair(&rig, &EspConfig::tunnel(301, V4[0], V4[1]));
    let good = sealed(&mut rig, &mut sender);
    // From the sequence number to the ICV.
    for at in 38..good.len() {
        let mut forged = good.clone();
        forged[at] ^= 0x10;
        assert_eq!(
            open(&mut rig, &mut receiver, &forged),
            Err(Refusal::Forged),
            "{at}"
        );
    }
    assert_eq!(
        open(&mut rig, &mut receiver, &good[..60]),
        Err(Refusal::Forged)
    );
    assert_eq!(
        open(&mut rig, &mut other, &good),
        Err(Refusal::NotDecrypted)
    );
    // What it would look like once decrypted, with an SPI that the card does not know.
    let mut clear = protected(&rig, &mut sender).to_vec();
    clear[37] ^= 0x40;
    assert_eq!(
        open(&mut rig, &mut receiver, &clear),
        Err(Refusal::NotDecrypted)
    );
    assert_eq!(
        AssociationId::of(rig.deliver(&good).1.rx_info()),
        Some(receiver.id())
    );
    assert!(open(&mut rig, &mut receiver, &good).is_ok());
    assert_eq!(open(&mut rig, &mut receiver, &good), Err(Refusal::Replayed));

    // No rule may write a verdict.
    let forging =
        Rule::new(Action::Queue(0)).editing(Edit::Set(HeaderField::Metadata.into(), 1 << 31));
    assert_eq!(
        rig.port.add_flow(&forging).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    drop(receiver);
    assert_eq!(rig.fate(&good), Fate::Queue(0));
}

#[test]
fn extended_numbers_go_on_past_32_bits_and_others_end_there() {
    let mut rig = started(CX7);
    for first in [(3 << 32) - 20, (7 << 31) - 20] {
        let config = EspConfig::tunnel(300, V4[0], V4[1])
            .extended(true)
            .first_sequence(first);
        let (mut sender, mut receiver) = pair(&rig, &config);
        let oldest = sealed(&mut rig, &mut sender);
        for _ in 0..200 {
            let sent = sealed(&mut rig, &mut sender);
            assert!(open(&mut rig, &mut receiver, &sent).is_ok());
        }
        // The card has been told of the new span, in which this number stands for a later one.
        assert_eq!(
            open(&mut rig, &mut receiver, &oldest),
            Err(Refusal::Forged),
            "{first:#x}"
        );
    }
    let config = EspConfig::tunnel(300, V4[0], V4[1]).first_sequence(u32::MAX.into());
    let (mut sender, _) = pair(&rig, &config);
    assert_eq!(sealed(&mut rig, &mut sender)[38..42], [0xff; 4]);
    let mut packet = rig
        .pool
        .packet(&frame(rig.mac(), V4, false, b"the secret"))
        .unwrap();
    assert_eq!(sender.protect(&mut packet), Err(Refusal::Exhausted));
    assert_eq!(send(&mut rig, [packet]), NOTHING);
}

#[test]
fn a_card_that_could_not_follow_the_window_is_told_again_before_any_packet_passes() {
    let mut rig = started(CX6);
    let config = EspConfig::tunnel(300, V4[0], V4[1])
        .extended(true)
        .first_sequence((3 << 32) + 125);
    let (mut sender, mut receiver) = pair(&rig, &config);
    let sent = [(); 5].map(|()| sealed(&mut rig, &mut sender));
    // The window's oldest number passes 3 << 32 with the third.
    let outcomes = sent.iter().enumerate().map(|(index, frame)| {
        if [2, 3].contains(&index) {
            let (skip, errno) = (0, libc::EIO);
            rig.card.cable().fault(Fault::Command { skip, errno });
        }
        open(&mut rig, &mut receiver, frame).err()
    });
    let failed = Some(Refusal::Failed);
    assert_eq!(Vec::from_iter(outcomes), [None, None, failed, failed, None]);
}

#[test]
fn the_verdict_on_a_packet_does_not_vouch_for_esp_inside_it() {
    let mut rig = started(CX6);
    let (mut sender, mut receiver) = pair(&rig, &EspConfig::tunnel(300, V4[0], V4[1]));
    let mut nested = rig
        .pool
        .packet(&protected(&rig, &mut sender).to_vec())
        .unwrap();
    sender.protect(&mut nested).unwrap();
    let sent = send(&mut rig, [nested]).remove(0);
    let mut packet = rig.deliver(&sent).1;
    assert_eq!(receiver.open(&mut packet), Ok(()));
    assert_eq!(AssociationId::of(packet.rx_info()), None);
    assert_eq!(receiver.open(&mut packet), Err(Refusal::NotDecrypted));
}

#[test]
fn in_any_mix_each_packet_leaves_by_its_own_association_and_its_buffers_come_back() {
    // From eight queues up, short packets are copied into their WQEs.
    for (seed, queues) in [(1, 1), (2, 1), (3, 8)] {
        let config = PortConfig::new()
            .tx_queues(queues)
            .rx_offloads(RxOffloads::IPSEC);
        let offloads = TxOffloads::IPSEC | TxOffloads::CHAINS | TxOffloads::CHECKSUM;
        let mut rig = Rig::started(CX6, &config.tx_offloads(offloads));
        let tunnel = |spi| pair(&rig, &EspConfig::tunnel(spi, V4[0], V4[1]));
        let mut tunnels = [300, 301, 302].map(tunnel);
        let other = Pool::builder().buffers(512).build().unwrap();
        let (mut random, mut turn) = (fastrand::Rng::with_seed(seed), 0);
        for round in 0..40 {
            let (mut packets, mut expected, mut clones) = (Vec::new(), Vec::new(), Vec::new());
            // Some bursts change at every packet, and some hardly ever.
            let mut chance = {
                let mut random = random.fork();
                move || random.u32(..2 << (round % 6)) == 0
            };
            for _ in 0..random.usize(1..=64) {
                turn = if chance() { random.usize(..4) } else { turn };
                let mut bytes = frame(rig.mac(), V4, false, &vec![round; random.usize(18..400)]);
                if chance() {
                    bytes.splice(12..12, [0x81, 0, 0, 0]);
                }
                let pool = if chance() { &other } else { &rig.pool };
                let (head, tail) = bytes.split_at(if chance() { 50 } else { bytes.len() });
                let mut packet = pool.packet(head).unwrap();
                if !tail.is_empty() {
                    Packet::chain(&mut packet, pool.packet(tail).unwrap());
                }
                if chance() {
                    packet.set_tx_offload(TxOffload::new().with(TxFlags::UDP_CHECKSUM));
                }
                if let Some((sender, _)) = tunnels.get_mut(turn) {
                    sender.protect(&mut packet).unwrap();
                }
                if chance() {
                    clones.push((packet.share().unwrap(), packet.to_vec()));
                }
                packets.push(packet);
                expected.push((turn, bytes));
            }
            let sent = send(&mut rig, packets);
            assert_eq!(sent.len(), expected.len());
            for (sent, (turn, bytes)) in sent.into_iter().zip(expected) {
                let got = match tunnels.get_mut(turn) {
                    Some((_, receiver)) => open(&mut rig, receiver, &sent).unwrap(),
                    None => sent,
                };
                assert_eq!(got, bytes, "seed {seed}, round {round}");
            }
            rig.tx[0].reclaim();
            assert!(clones.iter().all(|(clone, bytes)| clone.to_vec() == *bytes));
        }
        rig.port.stop().unwrap();
        (rig.rx, rig.tx) = Default::default();
        for pool in [&rig.pool, &other] {
            assert_eq!(pool.available(), pool.capacity(), "seed {seed}");
        }
    }
}

#[test]
fn a_packet_that_asks_for_protection_never_leaves_in_the_clear() {
    let mut rig = started(CX6);
    let config = EspConfig::tunnel(300, V4[0], V4[1]);
    let (mut sender, receiver) = pair(&rig, &config);
    let is_sealed = |sent: Vec<Vec<u8>>| {
        Vec::from_iter(
            sent.iter()
                .map(|it| !it.windows(6).any(|it| it == b"secret")),
        )
    };

    // The first rule for sent frames does not come before the guard, also while it is replaced.
    let mut rule = Rule::new(Action::Send);
    rule.egress = true;
    let first = rig.port.add_flow(&rule).unwrap();
    rig.port.add_flow(&rule.counted()).unwrap();
    rig.port.remove_flow(first).unwrap();
    let plain = rig
        .pool
        .packet(&frame(rig.mac(), V4, false, b"no secret"))
        .unwrap();
    let packets = [
        protected(&rig, &mut sender),
        plain,
        protected(&rig, &mut sender),
    ];
    assert_eq!(is_sealed(send(&mut rig, packets)), [true, false, true]);

    // Through the recovery of its queue, and a stop of its port with the packet in the ring.
    rig.card.cable().fault(Fault::TxFatal);
    for expected in [&[][..], &[true]] {
        let packet = protected(&rig, &mut sender);
        assert_eq!(is_sealed(send(&mut rig, [packet])), expected);
        rig.tx[0].reclaim();
    }
    rig.card.cable().fault(Fault::Stall { steps: 5 });
    let mut burst = pollux_pmd::Burst::new(1);
    burst.push(protected(&rig, &mut sender)).unwrap();
    assert_eq!(rig.tx[0].send(&mut burst), 1);
    rig.port.stop().unwrap();
    rig.card.0.settle();
    assert!(!is_sealed(rig.card.cable().take_sent()).contains(&false));
    rig.port.start().unwrap();
    let packet = protected(&rig, &mut sender);
    assert_eq!(is_sealed(send(&mut rig, [packet])), [true]);

    // Once refused, with any id, or after its association has made way for another with the same SPI.
    let mut packets = vec![protected(&rig, &mut sender)];
    for (bytes, refusal) in [
        (vec![0; 60], Refusal::Malformed),
        (frame(rig.mac(), V4, false, &[0; 1450]), Refusal::TooLong),
    ] {
        packets.push(rig.pool.packet(&bytes).unwrap());
        assert_eq!(sender.protect(packets.last_mut().unwrap()), Err(refusal));
    }
    for id in [0, 1, u32::MAX] {
        packets.push(protected(&rig, &mut sender));
        packets
            .last_mut()
            .unwrap()
            .set_tx_offload(TxOffload::new().with(TxFlags::PROTECT).metadata(id));
    }
    let foreign = [protected(&rig, &mut sender), protected(&rig, &mut sender)];
    drop((sender, receiver));
    let _successors = pair(&rig, &config);
    let before = rig.card.cable().counters().lost(Loss::TxDropRule);
    assert_eq!(send(&mut rig, packets), NOTHING);
    assert_eq!(
        rig.card.cable().counters().lost(Loss::TxDropRule) - before,
        6
    );

    // On another port, with the engine or without.
    let others = [
        started(CX6),
        Rig::started("", &PortConfig::new().tx_offloads(TxOffloads::METADATA)),
    ];
    for (mut other, packet) in others.into_iter().zip(foreign) {
        assert_eq!(send(&mut other, [packet]), NOTHING);
    }
}

#[test]
fn segments_that_would_share_one_nonce_are_not_sent() {
    let offloads = TxOffloads::IPSEC | TxOffloads::DESCRIBED_TUNNELS;
    let mut rig = Rig::started(CX6, &PortConfig::new().tx_offloads(offloads));
    let config = EspConfig::tunnel(300, V4[0], V4[1]);
    let mut sender = rig
        .port
        .esp_sender(&config, &Key::new(&fresh_key(16)))
        .unwrap();
    let mut packet = rig
        .pool
        .packet(&frame(rig.mac(), V4, true, &[7; 900]))
        .unwrap();
    sender.protect(&mut packet).unwrap();
    // As a DPDK application asks for it, which has written the trailer itself.
    let asked = packet
        .tx_offload()
        .with(TxFlags::IP_TUNNEL)
        .outer_headers(14, 20);
    packet.set_tx_offload(asked.headers(16, 20, 20).segment(300));
    assert_eq!(send(&mut rig, [packet]), NOTHING);
    assert_eq!(rig.tx[0].stats().rejected, 1);
}

#[test]
fn a_failed_command_leaves_no_association_and_no_hole() {
    let mut rig = started(CX6);
    let config = EspConfig::tunnel(300, V4[0], V4[1]);
    let (mut sender, mut receiver) = pair(&rig, &config);
    let (objects, config) = (
        rig.card.0.live_objects(),
        EspConfig::tunnel(301, V6[0], V6[1]),
    );
    for skip in 0.. {
        rig.card.cable().fault(Fault::Command {
            skip,
            errno: libc::ENOMEM,
        });
        let key = Key::new(&fresh_key(32));
        let made = rig
            .port
            .esp_sender(&config, &key)
            .and_then(|it| Ok((it, rig.port.esp_receiver(&config, &key)?)));
        let succeeded = made.is_ok();
        rig.card.cable().clear_faults();
        drop(made);
        assert_eq!(rig.card.0.live_objects(), objects, "{skip}");
        let sent = sealed(&mut rig, &mut sender);
        assert!(open(&mut rig, &mut receiver, &sent).is_ok());
        if succeeded {
            return assert!(skip > 6);
        }
    }
}

#[test]
fn decrypted_frames_meet_their_groups_rules_and_then_the_filters() {
    let config = PortConfig::new()
        .rx_queues(2)
        .rss(pollux_pmd::Rss::off().table([0]));
    let config = config
        .rx_offloads(RxOffloads::IPSEC)
        .tx_offloads(TxOffloads::IPSEC);
    let mut rig = Rig::started(CX6, &config);
    let (mut sender, receiver) = pair(&rig, &EspConfig::tunnel(300, V4[0], V4[1]));
    let sent = sealed(&mut rig, &mut sender);
    assert_eq!(rig.deliver(&sent).0, 0);
    assert_eq!(rig.fate(&[&[2; 6], &sent[6..]].concat()), Fate::Lost);
    rig.port
        .add_flow(
            &Rule::new(Action::Queue(1))
                .group(DECRYPTED_GROUP)
                .priority(2),
        )
        .unwrap();
    assert_eq!(rig.deliver(&sent).0, 1);
    assert!(
        rig.port
            .add_flow(&Rule::new(Action::Drop).group(DECRYPTED_GROUP + 1))
            .is_err()
    );

    rig.port.stop().unwrap();
    assert_eq!(rig.fate(&sent), Fate::Kernel);
    (rig.rx, rig.tx) = Default::default();
    let without = config.rx_offloads(RxOffloads::empty());
    assert_eq!(
        rig.port.configure(&without).unwrap_err().kind(),
        ErrorKind::WrongState
    );
    drop(receiver);
    rig.port.configure(&without).unwrap();
}
