//! The command line after `--`, with testpmd's names and defaults.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};
use pollux_ethdev::{MacAddress, RssTypes};

use super::ignored::Ignored;
use crate::testpmd::offloads::{Rx, Tx};
use crate::testpmd::settings::{Settings, list};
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
    pub cmdline_file: Vec<PathBuf>,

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
    pub settings: Settings,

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

    /// The longest frame, FCS included; the MTU becomes 18 less
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u16).range(64..))]
    pub max_pkt_len: Option<u16>,

    /// Check the checksums of received frames
    #[arg(long)]
    enable_rx_cksum: bool,

    /// Chain buffers for frames that do not fit in one
    #[arg(long)]
    enable_scatter: bool,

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

    /// Take only what flow rules match, and leave the rest to the kernel
    #[arg(long)]
    pub flow_isolate_all: bool,

    /// Leave the ports stopped until `port start`
    #[arg(long)]
    pub disable_device_start: bool,

    #[command(flatten)]
    pub(super) ignored: Ignored<false>,
}

impl Application {
    pub fn rx_offloads(&self) -> Rx {
        let switches = [
            (self.enable_rx_cksum, Rx::checksums()),
            (self.enable_scatter, Rx::SCATTER),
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

    pub fn rss_types(&self) -> RssTypes {
        match (self.disable_rss, self.rss_udp) {
            (true, _) => RssTypes::empty(),
            (_, true) => RssTypes::UDP,
            _ => RssTypes::IP,
        }
    }
}

fn hexadecimal(text: &str) -> Result<u64> {
    u64::from_str_radix(text.to_lowercase().trim_start_matches("0x"), 16)
        .context("expected a hexadecimal mask, such as 0xe")
}

fn peer(text: &str) -> Result<(usize, MacAddress)> {
    let expected = "expected a port and an address, as in 0,02:00:00:00:00:01";
    let (port, address) = text.split_once(',').context(expected)?;
    Ok((port.parse().context(expected)?, address.parse()?))
}
