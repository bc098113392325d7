//! Sends numbered UDP frames of 60 bytes as fast as the port takes them, over 1024 flows.
//!
//! Usage: `generator DEVICE COUNT`

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};
use std::{env, error::Error};

use pollux_pmd::{Burst, Pool, PoolError, PortConfig, TxConfig, TxFlags, TxOffload, TxOffloads};

const SOURCE_PORT: usize = 34;
const PAYLOAD: usize = 42;
const FLOWS: u64 = 1024;

/// Makes the frames.
pub struct Generator {
    template: [u8; 60],
    made: u64,
}

impl Generator {
    /// Frames from this address, for 198.19.0.1 by way of 02:00:00:00:00:00.
    pub fn new(source: [u8; 6]) -> Self {
        let headers: [&[u8]; 6] = [
            &[2, 0, 0, 0, 0, 0],
            &source,
            &[0x08, 0],
            &[0x45, 0, 0, 46, 0, 0, 0x40, 0, 64, 17, 0, 0],
            &[198, 18, 0, 1, 198, 19, 0, 1],
            &[0, 0, 0, 9, 0, 26, 0, 0],
        ];
        let mut template = [0; 60];
        template[..PAYLOAD].copy_from_slice(&headers.concat());
        Self { template, made: 0 }
    }

    /// Tops the burst up with the next frames, whose checksums are left to the card.
    #[inline]
    pub fn fill(&mut self, burst: &mut Burst, pool: &Pool) -> Result<(), PoolError> {
        burst.fill_from(pool, &self.template, |packet| {
            let (frame, port) = (packet.data_mut(), 1024 + (self.made % FLOWS) as u16);
            frame[PAYLOAD..PAYLOAD + 8].copy_from_slice(&self.made.to_be_bytes());
            frame[SOURCE_PORT..SOURCE_PORT + 2].copy_from_slice(&port.to_be_bytes());
            let checksums = TxOffload::new().with(TxFlags::IP_CHECKSUM | TxFlags::UDP_CHECKSUM);
            packet.set_tx_offload(checksums);
            self.made += 1;
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, device, count] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: generator DEVICE COUNT".into());
    };
    let count: u64 = count.parse()?;
    let pool = Pool::builder().build()?;
    let mut port = pollux_pmd::open(device)?;
    // With no receive queue, the kernel keeps the port's traffic.
    let config = PortConfig::new().rx_queues(0);
    port.configure(&config.tx_offloads(TxOffloads::CHECKSUM))?;
    let mut tx = port.tx_queue(0, &TxConfig::new())?;
    port.start()?;

    let mut generator = Generator::new(port.mac_address().0);
    let (mut burst, mut sent) = (Burst::new(32), 0);
    let mut stalled = None;
    // The queue must not go before the card has read every frame.
    while sent < count || tx.in_flight() > 0 {
        if sent < count {
            generator.fill(&mut burst, &pool)?;
            while burst.len() as u64 > count - sent {
                burst.pop();
            }
        }
        let taken = tx.send(&mut burst);
        sent += taken as u64;
        if taken > 0 || tx.reclaim() > 0 {
            stalled = None;
        } else if stalled.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(30) {
            return Err(format!("the port has stopped sending, after {sent} frames").into());
        }
    }
    let stats = tx.stats();
    println!("{} frames sent", sent - stats.failed - stats.rejected);
    Ok(())
}
