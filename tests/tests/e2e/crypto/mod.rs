//! The crypto engines. `vm::crypto` has Linux at the other end.

mod dpdk;
mod esp;
mod macsec;
pub mod vectors;
mod xts;

use std::net::IpAddr;

use etherparse::PacketBuilder;
use pollux_pmd::crypto::{EspConfig, Key, MacsecConfig};
use pollux_pmd::{Burst, ErrorKind, Packet, PortConfig, RxOffloads, TxOffloads};
use pollux_tests::frames::SOURCE_MAC;
use pollux_tests::rig::{Card, Rig};

const NOTHING: [Vec<u8>; 0] = [];
const CX6: &str = "model=cx6dx,crypto=1";
const CX7: &str = "model=cx7,crypto=1";
const V4: [IpAddr; 2] = [
    IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2)),
];
const V6: [IpAddr; 2] = [
    IpAddr::V6(std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
    IpAddr::V6(std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2)),
];

/// One that no other test of the process sends with.
fn fresh_key(len: usize) -> Vec<u8> {
    (0..len).map(|_| fastrand::u8(..)).collect()
}

/// With every engine that the card has, and checksums and segmentation.
fn started(spec: &str) -> Rig {
    let (mut rx, mut tx) = (RxOffloads::IPSEC, TxOffloads::IPSEC | TxOffloads::CHECKSUM);
    tx |= TxOffloads::TSO | TxOffloads::CHAINS | TxOffloads::VLAN_INSERT;
    rx.set(RxOffloads::MACSEC, spec.contains("cx7"));
    tx.set(TxOffloads::MACSEC, spec.contains("cx7"));
    Rig::started(spec, &PortConfig::new().rx_offloads(rx).tx_offloads(tx))
}

fn frame(mac: [u8; 6], ends: [IpAddr; 2], is_tcp: bool, payload: &[u8]) -> Vec<u8> {
    let (link, mut frame) = (PacketBuilder::ethernet2(SOURCE_MAC, mac), Vec::new());
    let ip = match ends {
        [IpAddr::V4(from), IpAddr::V4(to)] => link.ipv4(from.octets(), to.octets(), 64),
        [IpAddr::V6(from), IpAddr::V6(to)] => link.ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!(),
    };
    match is_tcp {
        true => ip.tcp(1000, 2000, 1, 999).ack(1).write(&mut frame, payload),
        false => ip.udp(1000, 2000).write(&mut frame, payload),
    }
    .unwrap();
    frame
}

/// Gives what reaches the cable.
fn send(rig: &mut Rig, packets: impl IntoIterator<Item = Packet>) -> Vec<Vec<u8>> {
    let mut burst = Burst::new(64);
    burst.extend(packets);
    let count = burst.len();
    assert_eq!(rig.tx[0].send(&mut burst), count);
    rig.card.0.settle();
    rig.card.cable().take_sent()
}

#[test]
fn macsec_is_refused_with_lro() {
    let card = Card::new(CX7);
    let config = PortConfig::new().rx_offloads(RxOffloads::MACSEC | RxOffloads::LRO);
    let error = card.open().unwrap().configure(&config).unwrap_err();
    assert!(error.to_string().contains("leave LRO out"), "{error}");
}

#[test]
fn a_card_offers_only_the_engines_that_it_has() {
    for (spec, ipsec, macsec) in [
        ("model=cx6dx", false, false),
        ("model=cx7", false, false),
        ("model=cx7,crypto=1,devx=0", false, false),
        (CX6, true, false),
        (CX7, true, true),
    ] {
        let card = Card::new(spec);
        let mut port = card.open().unwrap();
        let limits = port.capabilities().clone();
        let (rx, tx) = (limits.rx_offloads, limits.tx_offloads);
        assert_eq!(
            [
                rx.contains(RxOffloads::IPSEC),
                tx.contains(TxOffloads::IPSEC),
                limits.xts
            ],
            [ipsec; 3],
            "{spec}"
        );
        assert_eq!(
            [
                rx.contains(RxOffloads::MACSEC),
                tx.contains(TxOffloads::MACSEC)
            ],
            [macsec; 2],
            "{spec}"
        );
        assert_eq!(
            port.xts_queue(1).err().map(|it| it.kind()),
            (!ipsec).then_some(ErrorKind::Unsupported)
        );
        assert_eq!(
            port.configure(&PortConfig::new().tx_offloads(TxOffloads::IPSEC))
                .is_ok(),
            ipsec
        );
    }
}

#[test]
fn no_key_is_printed_or_sent_with_twice() {
    let rig = started(CX7);
    rig.card.0.record();
    let (bytes, esp) = (fresh_key(32), EspConfig::tunnel(7, V4[0], V4[1]));
    let (key, macsec) = (Key::new(&bytes), MacsecConfig::new(1, 0));
    let made = (
        rig.port.esp_sender(&esp, &key).unwrap(),
        rig.port.esp_receiver(&esp, &key).unwrap(),
        rig.port.macsec_sender(&macsec, &key).unwrap(),
        rig.port.xts_key(&key).unwrap(),
    );
    let text = format!(
        "{key:?} {made:?} {:?} {:?}",
        rig.port,
        rig.card.0.recording()
    );
    assert!(text.starts_with("Key(32 bytes)") && text.contains("create_general_object"));
    for form in [
        hex::encode(&bytes[..4]),
        format!("{}, {}, {}", bytes[0], bytes[1], bytes[2]),
    ] {
        assert!(!text.contains(&form), "{text}");
    }
    let twin = rig.port.esp_receiver(&esp, &key).unwrap_err();
    assert!(twin.to_string().contains("same frames"), "{twin}");

    drop(made);
    for error in [
        rig.port
            .esp_sender(&esp.first_sequence(1000), &key)
            .unwrap_err(),
        rig.port.macsec_sender(&macsec, &key).unwrap_err(),
    ] {
        assert!(error.to_string().contains("negotiate a new key"), "{error}");
    }
    rig.port.esp_sender(&esp.salt([1; 4]), &key).unwrap();
    rig.port.esp_receiver(&esp, &key).unwrap();
}
