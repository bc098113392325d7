//! The settings that all ports share. Options give them their first values, and commands later ones.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use pollux_ethdev::{Burst, PortConfig};

use super::timetable::Gaps;

/// The Ethernet, IPv4 and UDP headers of a generated frame.
pub const GENERATED_HEADERS: usize = 42;
const MOST_SEGMENTS: usize = 255;
const MOST_LISTED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Mode {
    Io,
    Mac,
    MacSwap,
    #[value(name = "5tswap")]
    TupleSwap,
    RxOnly,
    TxOnly,
    FlowGen,
    Csum,
    IcmpEcho,
}

impl Mode {
    pub fn generates(self) -> bool {
        matches!(self, Self::TxOnly | Self::FlowGen)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Topology {
    Paired,
    Chained,
    Loop,
}

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// What to do with frames
    #[arg(
        long = "forward-mode",
        value_name = "MODE",
        default_value = "io",
        ignore_case = true
    )]
    pub mode: Mode,

    /// Frames wait for a full transmit ring, and are not dropped.
    #[arg(skip)]
    pub retry: bool,

    /// Where a port forwards to: its pair, the next port, or itself
    #[arg(
        long = "port-topology",
        value_name = "KIND",
        default_value = "paired",
        ignore_case = true
    )]
    pub topology: Topology,

    /// Forwarding cores
    #[arg(long = "nb-cores", value_name = "N", default_value_t = 1)]
    pub cores: usize,

    /// Receive queues on each port
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub rxq: u16,

    /// Transmit queues on each port
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub txq: u16,

    /// Descriptors in each receive ring
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub rxd: u32,

    /// Descriptors in each transmit ring
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub txd: u32,

    /// The most packets moved in one call
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = burst)]
    pub burst: usize,

    /// A buffer's size, with its 128 bytes of headroom [default: enough for the MTU]
    #[arg(long, value_name = "BYTES", value_parser = mbuf_size)]
    pub mbuf_size: Option<u16>,

    /// The longest frame that LRO makes
    #[arg(long, value_name = "BYTES", default_value_t = PortConfig::new().max_lro_bytes)]
    pub max_lro_pkt_size: u16,

    /// Split each received frame into segments of these lengths; 0 is a whole buffer
    #[arg(long, value_name = "LEN[,LEN...]", value_delimiter = ',')]
    pub rxpkts: Vec<u16>,

    /// Have the ports of a card share their receive queues, in groups of N ports
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_value_t = 0, default_missing_value = "65535")]
    pub rxq_share: u16,

    /// Hairpin queues on each port, numbered after its receive queues
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub hairpinq: u16,

    /// Where their frames leave: with bit 0 by the next port, with bit 1 by its pair, else by its own
    #[arg(long, value_name = "MASK", value_parser = hexadecimal, default_value = "0")]
    pub hairpin_mode: u64,

    /// With no gap between bursts, txonly's frames have no times.
    #[arg(skip)]
    pub txtimes: Gaps,

    /// The lengths of the segments of a generated frame
    #[arg(long, value_name = "LEN[,LEN...]", default_value = "64")]
    pub txpkts: Segments,

    /// The addresses of txonly's frames
    #[arg(long, value_name = "SRC,DST", default_value = "198.18.0.1,198.18.0.2")]
    pub tx_ip: Ends<Ipv4Addr>,

    /// The ports of txonly's frames
    #[arg(long, value_name = "SRC[,DST]", default_value = "9")]
    pub tx_udp: Ends<u16>,

    /// Spread txonly's frames over 256 source addresses
    #[arg(long)]
    pub txonly_multi_flow: bool,

    /// The number of flowgen's flows
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub flowgen_flows: u32,

    /// Keep the frames that arrived before `start`
    #[arg(long)]
    pub no_flush_rx: bool,

    /// Do not wait for links to come up
    #[arg(long)]
    pub disable_link_check: bool,

    /// Add cycles per packet to the forwarding statistics
    #[arg(long)]
    pub record_core_cycles: bool,

    /// Add these extended statistics to each port's
    #[arg(long, value_name = "NAME[,NAME...]", value_delimiter = ',')]
    pub display_xstats: Vec<String>,

    #[arg(skip)]
    pub hide_zero_xstats: bool,
}

pub fn burst(text: &str) -> Result<usize> {
    let fits = |size: &usize| (1..=Burst::MAX_CAPACITY).contains(size);
    let size = text.parse().ok().filter(fits);
    size.with_context(|| format!("a burst has 1 to {} packets", Burst::MAX_CAPACITY))
}

fn mbuf_size(text: &str) -> Result<u16> {
    ensure!(!text.contains(','), "a port has one pool; give one size");
    let size = text.parse().ok().filter(|it| (192..=65408).contains(it));
    size.context("a buffer has 192 to 65408 bytes")
}

pub fn hexadecimal(text: &str) -> Result<u64> {
    u64::from_str_radix(text.to_lowercase().trim_start_matches("0x"), 16)
        .context("expected a hexadecimal mask, such as 0xe")
}

/// Reads a list such as `0,2-3`.
pub fn list(text: &str) -> Result<Vec<usize>> {
    let item = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first.parse().ok()?..=last.parse().ok()?;
        (!range.is_empty() && *range.end() < MOST_LISTED).then_some(range)
    };
    let ranges: Option<Vec<_>> = text.split(',').map(item).collect();
    let ranges = ranges.with_context(|| format!("`{text}` is no list; write one as 0,2-3"))?;
    Ok(ranges.into_iter().flatten().collect())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segments(pub Vec<usize>);

impl Segments {
    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }
}

impl FromStr for Segments {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |text: &str| {
            text.parse::<u16>()
                .ok()
                .filter(|&it| it > 0)
                .map(usize::from)
        };
        let lengths: Option<Vec<_>> = text.split(',').map(length).collect();
        let segments = Self(lengths.context("expected segment lengths, as in 64 or 64,1000")?);
        ensure!(
            segments.0.len() <= MOST_SEGMENTS,
            "a frame has at most {MOST_SEGMENTS} segments"
        );
        ensure!(
            (GENERATED_HEADERS..=65535).contains(&segments.total()),
            "the lengths must add up to between {GENERATED_HEADERS}, for the headers, and 65535"
        );
        Ok(segments)
    }
}

/// A source and a destination. One value stands for both.
#[derive(Clone, Copy, Debug)]
pub struct Ends<T>(pub T, pub T);

impl<T: FromStr> FromStr for Ends<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let (source, destination) = text.split_once(',').unwrap_or((text, text));
        Ok(Self(source.parse()?, destination.parse()?))
    }
}
