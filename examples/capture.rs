//! Writes the first frames that a port receives to a new pcap file.
//!
//! Usage: `capture DEVICE COUNT FILE`

#![forbid(unsafe_code)]

use std::time::{Duration, UNIX_EPOCH};
use std::{env, error::Error, fs::File, io::BufWriter};

use pcap_file::pcap::{PcapPacket, PcapWriter};
use pollux_pmd::{Burst, Pool, PortConfig, RxConfig};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, device, count, path] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: capture DEVICE COUNT FILE".into());
    };
    let mut wanted: usize = count.parse()?;
    let pool = Pool::builder().build()?;
    let mut port = pollux_pmd::open(device)?;
    port.configure(&PortConfig::new().tx_queues(0).interrupts(true))?;
    let mut rx = port.rx_queue(0, &pool, &RxConfig::new().descriptors(4096))?;
    port.set_promiscuous(true)?;

    let mut pcap = PcapWriter::new(BufWriter::new(File::create_new(path)?))?;
    let mut burst = Burst::new(64);
    port.start()?;
    eprintln!("capturing on {device}");
    while wanted > 0 {
        if rx.receive(&mut burst) == 0 {
            pcap.flush()?;
            rx.wait(Duration::from_secs(1))?;
        }
        let now = UNIX_EPOCH.elapsed()?;
        for frame in burst.frames().take(wanted) {
            pcap.write_packet(&PcapPacket::new(now, frame.len() as u32, frame)?)?;
            wanted -= 1;
        }
        burst.clear();
    }
    pcap.flush()?;
    println!(
        "{count} frames captured, {} missed",
        port.stats().dropped.ring_empty
    );
    Ok(())
}
