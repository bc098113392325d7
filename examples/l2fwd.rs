//! Forwards frames between two ports, as DPDK's l2fwd does, until it is killed.
//!
//! Usage: `l2fwd DEVICE DEVICE`

#![forbid(unsafe_code)]

use std::{env, error::Error, thread};

use pollux_pmd::{Burst, Pool, Port, PortConfig, RxConfig, RxQueue, TxConfig, TxQueue};

fn start(device: &str, pool: &Pool) -> pollux_pmd::Result<(Port, RxQueue, TxQueue)> {
    let mut port = pollux_pmd::open(device)?;
    port.configure(&PortConfig::new())?;
    let rx = port.rx_queue(0, pool, &RxConfig::new())?;
    let tx = port.tx_queue(0, &TxConfig::new())?;
    port.set_promiscuous(true)?;
    port.start()?;
    Ok((port, rx, tx))
}

fn forward(mut rx: RxQueue, mut tx: TxQueue, source: [u8; 6], next_hop: u8) {
    let mut burst = Burst::new(32);
    loop {
        if rx.receive(&mut burst) == 0 {
            tx.reclaim();
        }
        for frame in burst.frames_mut() {
            frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, next_hop]);
            frame[6..12].copy_from_slice(&source);
        }
        // What does not fit in the ring stays in the burst for the next turn.
        tx.send(&mut burst);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, left, right] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: l2fwd DEVICE DEVICE".into());
    };
    let pool = Pool::builder().build()?;
    let (left, left_rx, left_tx) = start(left, &pool)?;
    let (right, right_rx, right_tx) = start(right, &pool)?;
    let (left_mac, right_mac) = (left.mac_address().0, right.mac_address().0);
    eprintln!("forwarding");
    thread::scope(|threads| {
        threads.spawn(|| forward(left_rx, right_tx, right_mac, 1));
        threads.spawn(|| forward(right_rx, left_tx, left_mac, 0));
    });
    Ok(())
}
