//! The command line of `pollux l2fwd`. The short options are those of DPDK's l2fwd.

use std::time::Duration;

use clap::{Args, value_parser};
use pollux_ethdev::{Burst, Simd};

use super::routes::PortMap;
use crate::cores::CoreList;
use crate::ports::{PortChoice, TakeOver};
use crate::values::{Mask, seconds};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub ports: PortChoice,

    #[command(flatten)]
    pub take_over: TakeOver,

    /// Forward only on these of the chosen ports, as a hexadecimal mask [default: all]
    #[arg(short = 'p', long, value_name = "MASK")]
    pub portmask: Option<Mask>,

    /// Pair the ports like this, as in (0,2),(1,3) [default: 0 with 1, 2 with 3, ...]
    #[arg(long, value_name = "PAIRS")]
    pub portmap: Option<PortMap>,

    /// Take every frame, whatever its destination
    #[arg(short = 'P', long)]
    pub promiscuous: bool,

    /// Send from the port's own address to 02:00:00:00:00:PORT (the default)
    #[arg(long, overrides_with = "no_mac_updating")]
    mac_updating: bool,

    /// Leave each frame as it is
    #[arg(long)]
    pub no_mac_updating: bool,

    /// Receive queues on each port, filled by RSS
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub queues: u16,

    /// Receive queues on each core [default: as few as the cores allow]
    #[arg(short = 'q', long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub queues_per_core: Option<u16>,

    /// Pin the forwarding threads to these cores, as in 2,4-7
    #[arg(short = 'l', long, value_name = "LIST")]
    pub cores: Option<CoreList>,

    /// The most packets moved in one call
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = value_parser!(u16).range(1..=Burst::MAX_CAPACITY as i64))]
    pub burst: u16,

    /// Descriptors in each ring, rounded up to a power of two
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 16))]
    pub descriptors: u32,

    /// The widest instructions to use: scalar, neon, sse, avx2 or avx512 [default: the widest there is]
    #[arg(long, value_name = "LEVEL")]
    pub simd: Option<Simd>,

    /// Sleep on the card's interrupts while there is no traffic
    #[arg(long)]
    pub sleep: bool,

    /// Stop after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Print the rates this often; 0 for never
    #[arg(short = 'T', long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub period: Duration,

    /// Show a live full-screen view
    #[arg(long)]
    pub watch: bool,

    #[command(flatten)]
    pub metrics: crate::metrics::MetricsOption,

    /// Print the final report as one JSON object
    #[arg(long)]
    pub json: bool,
}
