//! An IPv4 gateway between a clear network and one ESP tunnel, on a card that does the cipher. It runs
//! until it is killed.
//!
//! Usage: `gateway INSIDE NEXT_HOP_MAC OUTSIDE NEXT_HOP_MAC OWN_ADDRESS PEER_ADDRESS <KEYS`
//!
//! The input has a line for each direction, outbound first: the SPI and the key with its salt, in hex.
//! Numbering starts at 1, so every run needs new keys. The kernel keeps the ports' ARP.

#![forbid(unsafe_code)]

use std::net::Ipv4Addr;
use std::{env, error::Error, io};

use pollux_pmd::crypto::{DECRYPTED_GROUP, EspConfig, Key};
use pollux_pmd::flow::{Action, Ethernet, Ipv4, Rule};
use pollux_pmd::{
    Burst, MacAddress, Pool, Port, PortConfig, RxConfig, RxOffloads, RxQueue, TxConfig, TxOffloads,
    TxQueue,
};

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Side {
    port: Port,
    rx: RxQueue,
    tx: TxQueue,
    /// The destination and the source of the frames that leave here.
    addresses: Vec<u8>,
}

impl Side {
    /// It takes the IPv4 for its address that reaches this group of rules.
    fn start(
        device: &str,
        next_hop: &str,
        config: &PortConfig,
        group: u32,
        pool: &Pool,
    ) -> Outcome<Self> {
        let mut port = pollux_pmd::open(device)?;
        port.set_isolated(true)?;
        port.configure(config)?;
        let (rx, tx) = (
            port.rx_queue(0, pool, &RxConfig::new())?,
            port.tx_queue(0, &TxConfig::new())?,
        );
        let rule =
            Rule::new(Action::Queue(0)).matching(Ethernet::new().destination(port.mac_address()));
        port.add_flow(&rule.matching(Ipv4::new()).group(group))?;
        port.start()?;
        let addresses = [next_hop.parse::<MacAddress>()?.0, port.mac_address().0].concat();
        Ok(Self {
            port,
            rx,
            tx,
            addresses,
        })
    }

    /// Drops what the ring has no room for.
    fn send(&mut self, burst: &mut Burst) {
        burst
            .frames_mut()
            .for_each(|frame| frame[..12].copy_from_slice(&self.addresses));
        self.tx.send(burst);
        burst.clear();
    }
}

fn read_association(source: Ipv4Addr, destination: Ipv4Addr) -> Outcome<(EspConfig, Key)> {
    let line = io::stdin()
        .lines()
        .next()
        .ok_or("the input lacks a key")??;
    let (spi, material) = line
        .trim()
        .split_once(' ')
        .ok_or("a line has an SPI and a key")?;
    let material = hex::decode(material)?;
    let (key, salt) = material
        .split_last_chunk()
        .ok_or("a key ends with its salt")?;
    let config = EspConfig::tunnel(u32::from_str_radix(spi, 16)?, source, destination);
    Ok((config.salt(*salt), Key::new(key)))
}

fn main() -> Outcome<()> {
    let [_, inside, inner_hop, outside, outer_hop, own, peer] =
        &env::args().collect::<Vec<_>>()[..]
    else {
        return Err("usage: gateway INSIDE NEXT_HOP_MAC OUTSIDE NEXT_HOP_MAC OWN_ADDRESS PEER_ADDRESS <KEYS".into());
    };
    let (own, peer, pool) = (own.parse()?, peer.parse()?, Pool::builder().build()?);
    let secure = PortConfig::new()
        .rx_offloads(RxOffloads::IPSEC)
        .tx_offloads(TxOffloads::IPSEC);
    let mut inside = Side::start(inside, inner_hop, &PortConfig::new(), 0, &pool)?;
    let mut outside = Side::start(outside, outer_hop, &secure, DECRYPTED_GROUP, &pool)?;
    let (config, key) = read_association(own, peer)?;
    let mut sender = outside.port.esp_sender(&config, &key)?;
    let (config, key) = read_association(peer, own)?;
    let mut receiver = outside.port.esp_receiver(&config, &key)?;
    eprintln!("forwarding");

    let mut burst = Burst::new(32);
    loop {
        inside.rx.receive(&mut burst);
        burst.retain_packets(|packet| sender.protect(packet).is_ok());
        outside.send(&mut burst);

        outside.rx.receive(&mut burst);
        burst.retain_packets(|packet| receiver.open(packet).is_ok());
        inside.send(&mut burst);
    }
}
