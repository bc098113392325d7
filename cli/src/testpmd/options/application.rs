//! The command line after `--`, with testpmd's names and defaults.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, value_parser};
use pollux_ethdev::{MacAddress, Rss, RssTypes};

use super::foreign::Foreign;
use crate::metrics::MetricsOption;
use crate::testpmd::offloads::{Rx, Tx};
use crate::testpmd::settings::{Settings, hexadecimal, list};
use crate::values::{Mask, seconds};

#[derive(Parser)]
#[command(name = "pollux testpmd [OPTIONS] --", about = None, long_about = None)]
#[command(
    no_binary_name = true,
    args_override_self = true,
    infer_long_args = true
)]
pub struct Application {
    /// Take commands at a prompt
    #[arg(short, long)]
    pub interactive: bool,

    /// With -i, start forwarding at once
    #[arg(short, long)]
    pub auto_start: bool,

    /// Send a burst from each stream before forwarding
    #[arg(long)]
    pub tx_first: bool,

    /// Run the commands in this file first
    #[arg(long, value_name = "FILE")]
    cmdline_file: Vec<PathBuf>,

    /// The same, without printing each command
    #[arg(long, value_name = "FILE")]
    cmdline_file_noecho: Vec<PathBuf>,

    /// Both kinds of file in the order given, and whether each is echoed.
    #[arg(skip)]
    pub scripts: Vec<(PathBuf, bool)>,

    /// Without -i, print the ports' statistics this often
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub stats_period: Option<Duration>,

    /// Without -i, stop after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "interactive")]
    pub duration: Option<Duration>,

    /// Show a live full-screen view; with -i, after each start
    #[arg(long)]
    pub watch: bool,

    #[command(flatten)]
    pub metrics: MetricsOption,

    #[command(flatten)]
    pub settings: Settings,

    /// Forward on these cores, as a hexadecimal mask
    #[arg(long, value_name = "MASK")]
    pub coremask: Option<Mask>,

    /// Forward only on these ports, as a hexadecimal mask
    #[arg(long, value_name = "MASK")]
    pub portmask: Option<Mask>,

    /// Forward on these ports, in this order, as in 0,2-3
    #[arg(long, value_name = "LIST", value_parser = list, conflicts_with = "portmask")]
    pub portlist: Option<std::vec::Vec<usize>>,

    /// Forward on the first N ports
    #[arg(long, value_name = "N")]
    pub nb_ports: Option<usize>,

    /// What a port sends to [default: 02:00:00:00:00:PORT]
    #[arg(long, value_name = "PORT,MAC", value_parser = peer)]
    pub eth_peer: Vec<(usize, MacAddress)>,

    /// The same for each port in turn, one address to a line
    #[arg(long, value_name = "FILE")]
    pub eth_peers_configfile: Option<PathBuf>,

    /// The longest frame, FCS included; the MTU becomes 18 less
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u16).range(64..))]
    pub max_pkt_len: Option<u16>,

    /// Check the checksums of received frames
    #[arg(long)]
    enable_rx_cksum: bool,

    /// Chain buffers for frames that do not fit in one
    #[arg(long)]
    enable_scatter: bool,

    /// Merge TCP segments
    #[arg(long)]
    enable_lro: bool,

    /// Note when each frame arrived
    #[arg(long)]
    enable_rx_timestamp: bool,

    /// Strip and filter VLAN tags
    #[arg(long)]
    enable_hw_vlan: bool,

    /// Strip VLAN tags
    #[arg(long)]
    enable_hw_vlan_strip: bool,

    /// Let rx_vlan filter by VLAN
    #[arg(long)]
    enable_hw_vlan_filter: bool,

    /// Keep the FCS at the end of received frames
    #[arg(long)]
    disable_crc_strip: bool,

    /// Receive offloads, as DPDK's hexadecimal mask
    #[arg(long, value_name = "MASK", value_parser = hexadecimal, default_value = "0")]
    rx_offloads: u64,

    /// Transmit offloads, as DPDK's hexadecimal mask
    #[arg(long, value_name = "MASK", value_parser = hexadecimal, default_value = "0")]
    tx_offloads: u64,

    /// Hash IP addresses (the default)
    #[arg(long, overrides_with_all = ["rss_udp", "disable_rss"])]
    rss_ip: bool,

    /// Hash the addresses and ports of UDP
    #[arg(long, overrides_with = "disable_rss")]
    rss_udp: bool,

    /// Receive everything on the first queue
    #[arg(long)]
    disable_rss: bool,

    /// Hash frames even with one receive queue
    #[arg(long, conflicts_with = "disable_rss")]
    pub enable_rss: bool,

    /// Hash tunnelled frames by their inner headers
    #[arg(long, overrides_with = "rss_level_outer")]
    rss_level_inner: bool,

    /// Hash them by their outer headers (the default)
    #[arg(long)]
    rss_level_outer: bool,

    /// DPDK's hexadecimal mask of ways to spread frames; without bit 0 there is no RSS
    #[arg(long, value_name = "MASK", value_parser = hexadecimal, default_value = "7")]
    rx_mq_mode: u64,

    /// Keep a port's flow rules when it stops
    #[arg(long)]
    pub disable_flow_flush: bool,

    /// Take only what flow rules match, and leave the rest to the kernel
    #[arg(long)]
    pub flow_isolate_all: bool,

    /// Leave the ports stopped until `port start`
    #[arg(long)]
    pub disable_device_start: bool,

    #[command(flatten)]
    pub(super) foreign: Foreign<false>,
}

impl Application {
    pub(super) fn read<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let mut command = Self::command();
        let matches = command.try_get_matches_from_mut(words)?;
        let mut this = Self::from_arg_matches(&matches).map_err(|it| it.format(&mut command))?;
        let mut scripts = Vec::new();
        for (id, paths, echoes) in [
            ("cmdline_file", &this.cmdline_file, true),
            ("cmdline_file_noecho", &this.cmdline_file_noecho, false),
        ] {
            let places = matches.indices_of(id).into_iter().flatten();
            scripts.extend(places.zip(paths.iter().map(|path| (path.clone(), echoes))));
        }
        scripts.sort();
        this.scripts = scripts.into_iter().map(|(_, script)| script).collect();
        if let Some(mask) = this.coremask
            && matches.value_source("cores") != Some(ValueSource::CommandLine)
        {
            this.settings.cores = mask.members().len();
        }
        Ok(this)
    }

    /// The addresses in `--eth-peers-configfile`.
    pub fn peers(&self) -> Result<Vec<MacAddress>> {
        let Some(path) = &self.eth_peers_configfile else {
            return Ok(Vec::new());
        };
        let about = || format!("cannot read the peers in {}", path.display());
        let text = fs::read_to_string(path).with_context(about)?;
        let words = text.trim_start_matches('\u{feff}').split_whitespace();
        words.map(|it| it.parse().with_context(about)).collect()
    }

    pub fn rx_offloads(&self) -> Rx {
        let switches = [
            (self.enable_rx_cksum, Rx::checksums()),
            (self.enable_scatter, Rx::SCATTER),
            (self.enable_lro, Rx::TCP_LRO),
            (self.enable_rx_timestamp, Rx::TIMESTAMP),
            (self.enable_hw_vlan, Rx::VLAN_STRIP | Rx::VLAN_FILTER),
            (self.enable_hw_vlan_strip, Rx::VLAN_STRIP),
            (self.enable_hw_vlan_filter, Rx::VLAN_FILTER),
            (self.disable_crc_strip, Rx::KEEP_CRC),
        ];
        let on = switches.into_iter().filter(|switch| switch.0);
        on.map(|switch| switch.1).collect::<Rx>() | Rx::from_bits_retain(self.rx_offloads)
    }

    pub fn tx_offloads(&self) -> Tx {
        Tx::from_bits_retain(self.tx_offloads)
    }

    pub fn rss(&self) -> Rss {
        let types = match (self.disable_rss || self.rx_mq_mode & 1 == 0, self.rss_udp) {
            (true, _) => RssTypes::empty(),
            (_, true) => RssTypes::UDP,
            _ => RssTypes::IP,
        };
        Rss::new().types(types).inner(self.rss_level_inner)
    }
}

fn peer(text: &str) -> Result<(usize, MacAddress)> {
    let expected = "expected a port and an address, as in 0,02:00:00:00:00:01";
    let (port, address) = text.split_once(',').context(expected)?;
    Ok((port.parse().context(expected)?, address.parse()?))
}
