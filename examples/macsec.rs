//! A bridge that has the card add MACsec to all that leaves by one port, and lets in only what came
//! with it. It runs until it is killed.
//!
//! Usage: `macsec CLEAR_DEVICE SECURE_DEVICE <KEYS`
//!
//! The input has a line for each direction, outbound first: the SCI and the key, in hex. Numbering
//! starts at 1, so every run needs new keys.

#![forbid(unsafe_code)]

use std::{env, error::Error, io};

use pollux_pmd::crypto::{Key, MacsecConfig};
use pollux_pmd::{Burst, Pool, PortConfig, RxConfig, RxOffloads, TxConfig, TxOffloads};

fn read_association() -> Result<(MacsecConfig, Key), Box<dyn Error>> {
    let line = io::stdin()
        .lines()
        .next()
        .ok_or("the input lacks a key")??;
    let (sci, key) = line
        .trim()
        .split_once(' ')
        .ok_or("a line has an SCI and a key")?;
    Ok((
        MacsecConfig::new(u64::from_str_radix(sci, 16)?, 0),
        Key::new(&hex::decode(key)?),
    ))
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, clear, secure] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: macsec CLEAR_DEVICE SECURE_DEVICE <KEYS".into());
    };
    let pool = Pool::builder().build()?;
    let start = |device: &str, config: PortConfig| -> pollux_pmd::Result<_> {
        let mut port = pollux_pmd::open(device)?;
        port.configure(&config)?;
        let queues = (
            port.rx_queue(0, &pool, &RxConfig::new())?,
            port.tx_queue(0, &TxConfig::new())?,
        );
        port.set_promiscuous(true)?;
        port.start().map(|()| (queues, port))
    };
    let with_engine = PortConfig::new()
        .rx_offloads(RxOffloads::MACSEC)
        .tx_offloads(TxOffloads::MACSEC);
    let ((mut clear_rx, mut clear_tx), _clear) = start(clear, PortConfig::new())?;
    let ((mut secure_rx, mut secure_tx), secure) = start(secure, with_engine)?;
    let (config, key) = read_association()?;
    let sender = secure.macsec_sender(&config, &key)?;
    let (config, key) = read_association()?;
    let receiver = secure.macsec_receiver(&config, &key)?;
    eprintln!("forwarding");

    let mut burst = Burst::new(32);
    loop {
        clear_rx.receive(&mut burst);
        burst.retain_packets(|packet| sender.protect(packet).is_ok());
        secure_tx.send(&mut burst);
        burst.clear();

        secure_rx.receive(&mut burst);
        burst.retain(|_, info| receiver.has_verified(info));
        clear_tx.send(&mut burst);
        burst.clear();
    }
}
