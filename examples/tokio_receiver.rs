//! Receives a multicast group in a tokio task, and tells each second what has come, and when.
//!
//! Usage: `tokio_receiver DEVICE GROUP COUNT`

#![forbid(unsafe_code)]

use std::net::IpAddr;
use std::time::Duration;
use std::{env, error::Error};

use pollux_pmd::{AsyncRxQueue, Burst, Pool, PortConfig, RxConfig, RxOffloads};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, device, group, count] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tokio_receiver DEVICE GROUP COUNT".into());
    };
    let (group, wanted): (IpAddr, usize) = (group.parse()?, count.parse()?);
    let pool = Pool::builder().build()?;
    let mut port = pollux_pmd::open(device)?;
    let config = PortConfig::new().tx_queues(0).interrupts(true);
    port.configure(&config.rx_offloads(RxOffloads::TIMESTAMP))?;
    let mut queue = AsyncRxQueue::new(port.rx_queue(0, &pool, &RxConfig::new())?)?;
    let clock = port.wall_clock()?;
    port.join(group)?;
    port.start()?;
    eprintln!("receiving {group} on {device}");

    let (mut burst, mut frames, mut latest) = (Burst::new(32), 0, Duration::ZERO);
    let mut each_second = tokio::time::interval(Duration::from_secs(1));
    while frames < wanted {
        tokio::select! {
            received = queue.receive(&mut burst) => {
                frames += received?;
                if let Some(ticks) = burst.rx_infos().last().and_then(|info| info.timestamp()) {
                    latest = Duration::from_nanos(clock.unix_nanos(ticks));
                }
                burst.clear();
            }
            _ = each_second.tick() => eprintln!("{frames} frames so far"),
        }
    }
    println!("{frames} frames, the last at {:.6}", latest.as_secs_f64());
    Ok(())
}
