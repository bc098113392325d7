//! The command line of `pollux bench`.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use pollux_ethdev::Simd;
use pollux_sim::Traffic;

use super::work::Work;

#[derive(Args)]
pub struct Options {
    /// What to time
    #[arg(long, value_enum, default_value = "io")]
    pub work: Work,
    /// Time the loops of applications in turn, and compare each with io
    #[arg(long, conflicts_with_all = ["work", "frame"])]
    pub table: bool,
    /// Time a packet of 64 bytes in an ESP tunnel, and compare it with a plain one
    #[arg(long, conflicts_with_all = ["work", "frame", "table", "queues", "runs", "free_running", "json"])]
    pub esp: bool,
    /// The frames' length with their FCS, or imix
    #[arg(long, default_value = "64", value_parser = traffic)]
    pub frame: Traffic,
    /// The most packets in a burst
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=64))]
    pub burst: u16,
    /// The size of each ring
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(256..=8192))]
    pub descriptors: u32,
    /// The queues that the one core serves
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=16))]
    pub queues: u16,
    /// The runs in which the card compresses completions
    #[arg(long, value_enum, default_value = "long")]
    pub runs: Compression,
    /// Run the card on another core, instead of stepping it between bursts
    #[arg(long)]
    pub free_running: bool,
    /// Cap the instruction set: scalar, neon, sse, avx2 or avx512
    #[arg(long)]
    pub simd: Option<Simd>,
    /// Device arguments, such as txq_mpw_en=0
    #[arg(long, default_value = "")]
    pub devargs: String,
    /// How many times to measure
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u16).range(1..))]
    pub slices: u16,
    /// The packets in each measurement
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(u32).range(1..))]
    pub packets: u32,
    /// Print every measurement as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Compression {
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
