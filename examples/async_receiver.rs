//! Receives frames in an async task, which sleeps on the queue's interrupt while none come.
//! It works on any executor.
//!
//! Usage: `async_receiver DEVICE COUNT`

#![forbid(unsafe_code)]

use std::{env, error::Error, os::fd::OwnedFd};

use async_io::Async;
use pollux_pmd::{Burst, Pool, PortConfig, RxConfig, RxQueue};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct AsyncQueue {
    queue: RxQueue,
    interrupt: Async<OwnedFd>,
}

impl AsyncQueue {
    fn new(queue: RxQueue) -> Result<Self> {
        let descriptor = queue.interrupt_fd().ok_or("the port has no interrupts")?;
        let interrupt = Async::new(descriptor.try_clone_to_owned()?)?;
        Ok(Self { queue, interrupt })
    }

    /// Waits for at least one packet. The burst must have room.
    async fn receive(&mut self, burst: &mut Burst) -> Result<()> {
        // Under steady traffic nothing below would ever let another task run.
        futures_lite::future::yield_now().await;
        while self.queue.receive(burst) == 0 {
            // `arm` says no if a packet slipped in first, so no wake-up is lost.
            if self.queue.arm()? {
                self.interrupt.readable().await?;
                self.queue.acknowledge();
            }
        }
        Ok(())
    }
}

async fn count_frames(queue: RxQueue, wanted: usize) -> Result<()> {
    let (mut queue, mut burst) = (AsyncQueue::new(queue)?, Burst::new(32));
    let (mut frames, mut bytes) = (0, 0);
    while frames < wanted {
        queue.receive(&mut burst).await?;
        frames += burst.len();
        bytes += u64::from(burst.lengths().iter().sum::<u32>());
        burst.clear();
    }
    println!("{frames} frames, {bytes} bytes");
    Ok(())
}

fn main() -> Result<()> {
    let [_, device, count] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: async_receiver DEVICE COUNT".into());
    };
    let (wanted, pool) = (count.parse()?, Pool::builder().build()?);
    let mut port = pollux_pmd::open(device)?;
    port.configure(&PortConfig::new().tx_queues(0).interrupts(true))?;
    let queue = port.rx_queue(0, &pool, &RxConfig::new())?;
    port.set_promiscuous(true)?;
    port.start()?;
    eprintln!("receiving on {device}");
    async_io::block_on(count_frames(queue, wanted))
}
