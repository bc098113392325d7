//! `pollux bench`: what the driver costs through the safe API, on a simulated card.

mod stopwatch;
mod work;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use pollux_ethdev::{Pool, Port, PortConfig, RxConfig, Simd, TxConfig};
use pollux_sim::{Runs, Simulator, Spec, Traffic};
use serde_json::json;

use crate::cores;
use crate::output::say;
use work::{Forwarder, Work};

/// Enough to spread evenly over the queues.
const FLOWS: u32 = 1024;

#[derive(Args)]
pub struct Options {
    /// What to time
    #[arg(long, value_enum, default_value = "io")]
    work: Work,
    /// The frames' length with their FCS, or imix
    #[arg(long, default_value = "64", value_parser = traffic)]
    frame: Traffic,
    /// The most packets in a burst
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=64))]
    burst: u16,
    /// The size of each ring
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(256..=8192))]
    descriptors: u32,
    /// The queues that the one core serves
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=16))]
    queues: u16,
    /// The runs in which the card compresses completions
    #[arg(long, value_enum, default_value = "long")]
    runs: Compression,
    /// Run the card on another core, instead of stepping it between bursts
    #[arg(long)]
    free_running: bool,
    /// Cap the instruction set: scalar, sse, avx2 or avx512
    #[arg(long)]
    simd: Option<Simd>,
    /// Device arguments, such as txq_mpw_en=0
    #[arg(long, default_value = "")]
    devargs: String,
    /// How many times to measure
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u16).range(1..))]
    slices: u16,
    /// The packets in each measurement
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(u32).range(1..))]
    packets: u32,
    /// Print every measurement as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Compression {
    Off,
    Short,
    Long,
}

fn traffic(text: &str) -> Result<Traffic> {
    if text.eq_ignore_ascii_case("imix") {
        return Ok(Traffic::Imix);
    }
    let length = text.parse().ok().filter(|n| (64..=1518).contains(n));
    Ok(Traffic::Fixed(
        length.context("expected imix, or a length from 64 to 1518")?,
    ))
}

struct Slice {
    cycles: f64,
    mpps: f64,
    burst: f64,
}

pub fn run(options: Options) -> Result<ExitCode> {
    ensure!(
        cores::cycles() > 0,
        "this needs x86-64's time-stamp counter"
    );
    let processors = cores::allowed()?;
    ensure!(
        processors.len() > 1 || !options.free_running,
        "--free-running needs a second core; leave it out"
    );
    // The card's thread stays where it is started.
    cores::pin(processors[0])?;
    let card = match options.free_running {
        true => Simulator::start(&[Spec::new()])?,
        false => Simulator::stepped(&[Spec::new()])?,
    };
    let (_port, pool, mut forwarder) = set_up(&options, &card)?;
    cores::pin(processors[processors.len() - 1])?;
    let measure = |_| measure(&options, &card, &mut forwarder);
    let mut slices = (0..options.slices)
        .map(measure)
        .collect::<Result<Vec<_>>>()?;

    let (path, pages) = (forwarder.path(), pool.pages().to_string());
    if options.json {
        let each = |it: &Slice| json!({"cycles": it.cycles, "mpps": it.mpps, "burst": it.burst});
        let slices: Vec<_> = slices.iter().map(each).collect();
        say!(
            "{}",
            json!({"simulated": true, "path": path, "pages": pages, "slices": slices})
        );
        return Ok(ExitCode::SUCCESS);
    }
    slices.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    let [low, median, high] = [1, 2, 3].map(|quarter| &slices[slices.len() * quarter / 4]);
    say!("On the simulator, with {path} and {pages}:");
    let unit = if options.work == Work::Empty {
        "poll"
    } else {
        "packet"
    };
    say!(
        "{:.1} cycles a {unit} in the driver (quartiles {:.1} and {:.1})",
        median.cycles,
        low.cycles,
        high.cycles
    );
    if options.work != Work::Empty {
        say!(
            "{:.1} Mpps with the simulator's own time, in bursts of {:.1}",
            median.mpps,
            median.burst
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn set_up(options: &Options, card: &Simulator) -> Result<(Port, Pool, Forwarder)> {
    let (cable, queues) = (card.port(0), options.queues);
    let compression = if options.runs == Compression::Off {
        "rxq_cqe_comp_en=0"
    } else {
        ""
    };
    let mut port = pollux_pmd::open(&format!(
        "{},{compression},{}",
        cable.pci_address(),
        options.devargs
    ))?;
    port.configure(
        &PortConfig::new()
            .rx_queues(queues)
            .tx_queues(queues)
            .simd(options.simd),
    )?;
    let size = options.descriptors;
    let pool = crate::ports::pool_for(&port, queues, size, 256).build()?;
    let mut pair = |index| -> Result<_> {
        let rx = port.rx_queue(index, &pool, &RxConfig::new().descriptors(size))?;
        Ok((
            rx,
            port.tx_queue(index, &TxConfig::new().descriptors(size))?,
        ))
    };
    let pairs = (0..queues).map(&mut pair).collect::<Result<_>>()?;
    port.start()?;
    cable.set_runs(if options.runs == Compression::Short {
        Runs::Short
    } else {
        Runs::Long
    });
    if options.work != Work::Empty {
        cable.generate(options.frame, FLOWS)?;
        cable.verify(options.frame, FLOWS)?;
    }
    Ok((
        port,
        pool,
        Forwarder::new(pairs, options.burst.into(), options.free_running),
    ))
}

/// Warms the caches, times one slice, and checks every frame of both.
fn measure(options: &Options, card: &Simulator, forwarder: &mut Forwarder) -> Result<Slice> {
    let (cable, packets) = (card.port(0), u64::from(options.packets));
    let before = cable.counters().verified;
    cable.set_batch(usize::from(options.burst * options.queues));
    card.release();
    let rings = 2 * u64::from(options.descriptors) * u64::from(options.queues);
    let warming = forwarder.run(card, options.work, rings.max(packets / 4))?;
    let start = Instant::now();
    let tally = forwarder.run(card, options.work, packets)?;
    let seconds = start.elapsed().as_secs_f64();
    card.hold();
    let frames = warming.frames + tally.frames + forwarder.drain(card);
    let (counters, breaches) = (cable.counters(), card.breaches());
    ensure!(
        counters.verified - before == frames && counters.mismatched == 0 && breaches.is_empty(),
        "only {} of {frames} frames came out right; please report this. {}",
        counters.verified - before,
        breaches.join("; ")
    );
    Ok(Slice {
        cycles: tally.watch.cycles() / tally.units as f64,
        mpps: tally.units as f64 / seconds / 1e6,
        burst: tally.units as f64 / tally.bursts.max(1) as f64,
    })
}
