//! What a port is and can do, and what its queues came to be.

use crate::error::check_range;
use crate::pci::PciAddress;
use crate::{Error, MacAddress, Result, RssTypes, RxOffloads, TxOffloads};

/// The facts about a port that never change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PortInfo {
    /// The port's name in messages: its device's, then its number if that has several, or what it represents.
    pub name: String,
    /// The driver's name.
    pub driver: &'static str,
    /// The card's product name.
    pub model: &'static str,
    /// Where the card is.
    pub pci_address: PciAddress,
    /// The kernel's interface for this port.
    pub interface: String,
    /// That interface's index.
    pub interface_index: u32,
    /// The verbs device, if the card has one.
    pub verbs_device: Option<String>,
    /// The port's number on its device, from 1.
    pub port_number: u8,
    /// The address that the interface had when the port was opened.
    pub mac_address: MacAddress,
    /// The NUMA node of the card, if the machine tells.
    pub numa_node: Option<u32>,
    /// Whether this is an SR-IOV virtual function, or a sub-function.
    pub virtual_function: bool,
    /// The function on whose behalf the port is in the card's switch, if it is a representor.
    pub represents: Option<Represented>,
    /// The card's firmware version.
    pub firmware: String,
    /// The libraries beneath the driver, with their versions.
    pub libraries: String,
    /// The way in which the driver reaches the card: `devx` or `verbs`.
    pub backend: &'static str,
    /// What the port can do.
    pub capabilities: Capabilities,
}

/// The other end of a representor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Represented {
    /// A virtual function, by its number. On a BlueField, 65535 is the host's physical function.
    VirtualFunction(u32),
    /// A sub-function, by its `sfnum`.
    SubFunction(u32),
}

impl std::fmt::Display for Represented {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::VirtualFunction(number) => write!(f, "vf{number}"),
            Self::SubFunction(number) => write!(f, "sf{number}"),
        }
    }
}

/// The limits and abilities of a port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Capabilities {
    /// The most receive queues.
    pub max_rx_queues: u16,
    /// The most transmit queues.
    pub max_tx_queues: u16,
    /// The largest receive ring.
    pub max_rx_descriptors: u32,
    /// The largest transmit ring.
    pub max_tx_descriptors: u32,
    /// The most buffers in a packet that is sent.
    pub max_tx_segments: u16,
    /// The longest TCP payload that the card cuts into segments, or zero.
    pub max_tso_bytes: u32,
    /// The smallest MTU.
    pub min_mtu: u16,
    /// The largest MTU.
    pub max_mtu: u16,
    /// The receive offloads on offer.
    pub rx_offloads: RxOffloads,
    /// The transmit offloads on offer.
    pub tx_offloads: TxOffloads,
    /// The most parts into which a receive queue can split a frame.
    pub max_split_parts: usize,
    /// Whether it has hairpin queues.
    pub hairpin: bool,
    /// Whether it can do [AES-XTS](crate::crypto::XtsQueue).
    pub xts: bool,
    /// Whether it can share a receive queue with other ports of its device.
    pub shared_rx: bool,
    /// Whether a receive queue can report that its ring runs low.
    pub rx_threshold: bool,
    /// Whether the card's clock is the time of day, in nanoseconds since 1970.
    pub real_time_clock: bool,
    /// The headers that RSS can hash.
    pub rss_types: RssTypes,
    /// Whether RSS can hash the inner headers of tunnels.
    pub inner_rss: bool,
    /// Whether it can give both directions of a flow one hash.
    pub symmetric_rss: bool,
    /// The RSS key used when none is given. Any other must have the same length.
    pub default_rss_key: Vec<u8>,
    /// The most entries of the RSS table.
    pub max_rss_table: usize,
    /// The most addresses in the filter, beside the port's own.
    pub max_addresses: usize,
    /// The most multicast groups that the port can join.
    pub max_groups: usize,
    /// The most VLAN ids in the filter.
    pub max_vlans: usize,
    /// Flow rules of group 0 have priorities from 0 to one less than this.
    pub flow_priorities: u8,
    /// The same for other groups.
    pub flow_group_priorities: u8,
    /// The highest group of flow rules.
    pub max_flow_group: u32,
    /// The largest mark that a flow rule can set.
    pub max_flow_mark: u32,
    /// The lowest and highest rate limit in kilobits a second, if the card can pace a queue.
    pub rate_limit_kbps: Option<(u32, u32)>,
    /// The frequency of the card's clock in kilohertz, if it can be read.
    pub clock_khz: Option<u64>,
    /// The speeds that the port supports, in megabits a second, slowest first.
    pub speeds_mbps: Vec<u32>,
}

/// What a queue came to be.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The size of the ring, after rounding.
    pub descriptors: u32,
    /// The name of the burst routine, for people to read.
    pub path: String,
    /// False between the queue's own `stop` and `start`.
    pub started: bool,
}

impl QueueInfo {
    /// For drivers.
    #[doc(hidden)]
    pub fn new(descriptors: u32, path: impl Into<String>, started: bool) -> Self {
        Self {
            descriptors,
            path: path.into(),
            started,
        }
    }
}

impl Capabilities {
    /// Checks a queue's rate limit, in kilobits a second.
    ///
    /// # Errors
    /// If it is out of range, or the card has none.
    #[doc(hidden)]
    pub fn check_rate_limit(&self, rate: Option<u32>) -> Result<()> {
        match (rate, self.rate_limit_kbps) {
            (None, _) => Ok(()),
            (Some(rate), Some((least, most))) => {
                check_range("the rate limit in kb/s", rate, least, most)
            }
            (Some(_), None) => Err(Error::unsupported(
                "the card cannot pace a queue; leave the rate limit out",
            )),
        }
    }
}

/// A byte that the card changes when it next has a frame for a queue. It holds until the queue is next used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WakeAddress {
    /// Where the byte is.
    pub address: *const u8,
    /// Its value while no frame has come.
    pub idle: u8,
}
