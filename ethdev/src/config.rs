//! The settings of ports and queues.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Rss};

bitflags::bitflags! {
    /// Work that the card does on received frames.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct RxOffloads: u32 {
        /// Report whether the IP, TCP and UDP checksums are good.
        const CHECKSUM = 1 << 0;
        /// Report each packet's RSS hash.
        const RSS_HASH = 1 << 1;
        /// Take the outer VLAN tag out of the frame, and report it.
        const VLAN_STRIP = 1 << 2;
        /// Leave the 4-byte frame check sequence at the end of the frame.
        const KEEP_FCS = 1 << 3;
        /// Chain buffers for a frame that does not fit in one.
        const SCATTER = 1 << 4;
        /// Report the card's clock at each frame's arrival.
        const TIMESTAMP = 1 << 5;
        /// Report the marks that flow rules set.
        const FLOW_MARK = 1 << 6;
        /// Report the metadata that flow rules set.
        const METADATA = 1 << 7;
        /// Merge TCP segments that come in a row, up to [`max_lro_bytes`](PortConfig::max_lro_bytes)
        /// or, without `SCATTER`, one buffer.
        const LRO = 1 << 8;
        /// Decrypt ESP: see [`crypto`](crate::crypto). Its verdicts take the place of `METADATA`.
        const IPSEC = 1 << 9;
        /// The same for MACsec.
        const MACSEC = 1 << 10;
    }

    /// Work that packets may ask of the card, through their [`TxOffload`](crate::TxOffload).
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct TxOffloads: u32 {
        /// Fill in IPv4, TCP and UDP checksums.
        const CHECKSUM = 1 << 0;
        /// Fill in the checksums inside VXLAN and GRE, and the outer IPv4 one.
        const TUNNEL_CHECKSUM = 1 << 1;
        /// Cut TCP payloads into segments.
        const TSO = 1 << 2;
        /// Cut TCP payloads inside VXLAN and GRE into segments.
        const TUNNEL_TSO = 1 << 3;
        /// Work inside other tunnels, such as Geneve, from the packet's header lengths.
        const DESCRIBED_TUNNELS = 1 << 4;
        /// Insert a VLAN tag.
        const VLAN_INSERT = 1 << 5;
        /// Send packets of several segments.
        const CHAINS = 1 << 6;
        /// Pass each packet's metadata field to the card.
        const METADATA = 1 << 7;
        /// Hold packets until their time: see [`send_at`](crate::TxQueue::send_at).
        const SCHEDULE = 1 << 8;
        /// Encrypt ESP: see [`crypto`](crate::crypto). It takes the place of `METADATA`.
        const IPSEC = 1 << 9;
        /// The same for MACsec.
        const MACSEC = 1 << 10;
    }
}

impl RxOffloads {
    /// Whether any of them decrypts.
    pub fn decrypts(self) -> bool {
        self.intersects(Self::IPSEC | Self::MACSEC)
    }
}

impl TxOffloads {
    /// Whether any of them encrypts.
    pub fn encrypts(self) -> bool {
        self.intersects(Self::IPSEC | Self::MACSEC)
    }
}

/// The widest instructions that burst routines may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Simd {
    /// No vectors.
    Scalar,
    /// 128-bit vectors, on x86.
    Sse,
    /// 128-bit vectors, on Arm. As a cap, it means the same as `Sse`.
    Neon,
    /// 256-bit vectors.
    Avx2,
    /// 512-bit vectors.
    Avx512,
}

impl Simd {
    /// Every level of this architecture, narrowest first.
    pub const ALL: &[Self] = match cfg!(target_arch = "aarch64") {
        true => &[Self::Scalar, Self::Neon],
        false => &[Self::Scalar, Self::Sse, Self::Avx2, Self::Avx512],
    };

    /// The width of its registers.
    pub fn bits(self) -> u32 {
        match self {
            Self::Scalar => 64,
            Self::Sse | Self::Neon => 128,
            Self::Avx2 => 256,
            Self::Avx512 => 512,
        }
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::Sse => "sse",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}

impl FromStr for Simd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = |level: &&Self| level.to_string().eq_ignore_ascii_case(text);
        [
            Self::Scalar,
            Self::Sse,
            Self::Neon,
            Self::Avx2,
            Self::Avx512,
        ]
        .iter()
        .find(named)
        .copied()
        .ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is no instruction set; choose scalar, neon, sse, avx2 or avx512"
            ))
        })
    }
}

/// The settings of a port, for [`Port::configure`](crate::Port::configure).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct PortConfig {
    /// The number of receive queues. With none, all traffic stays with the kernel.
    pub rx_queues: u16,
    /// The number of transmit queues.
    pub tx_queues: u16,
    /// How frames are spread over the receive queues.
    pub rss: Rss,
    /// The work done on received frames.
    pub rx_offloads: RxOffloads,
    /// The work that sent packets may ask for.
    pub tx_offloads: TxOffloads,
    /// The MTU to set. Without one, the interface keeps its own.
    pub mtu: Option<u16>,
    /// The longest frame that LRO makes. Each frame of a ring takes buffers for that many bytes.
    pub max_lro_bytes: u16,
    /// Whether the port receives the unicast frames that it sends to itself.
    pub loopback: bool,
    /// Whether receive queues can wake a sleeping thread.
    pub interrupts: bool,
    /// A cap on the instruction set. Without one, the widest that the CPU has is used.
    pub simd: Option<Simd>,
}

impl PortConfig {
    /// One queue each way, with checksum status and RSS hashes.
    pub fn new() -> Self {
        Self {
            rx_queues: 1,
            tx_queues: 1,
            rss: Rss::new(),
            rx_offloads: RxOffloads::CHECKSUM | RxOffloads::RSS_HASH,
            tx_offloads: TxOffloads::empty(),
            mtu: None,
            max_lro_bytes: 16 << 10,
            loopback: false,
            interrupts: false,
            simd: None,
        }
    }

    /// Sets the number of receive queues.
    pub fn rx_queues(self, rx_queues: u16) -> Self {
        Self { rx_queues, ..self }
    }

    /// Sets the number of transmit queues.
    pub fn tx_queues(self, tx_queues: u16) -> Self {
        Self { tx_queues, ..self }
    }

    /// Sets how frames are spread over the receive queues.
    pub fn rss(self, rss: Rss) -> Self {
        Self { rss, ..self }
    }

    /// Replaces the receive offloads.
    pub fn rx_offloads(self, rx_offloads: RxOffloads) -> Self {
        Self {
            rx_offloads,
            ..self
        }
    }

    /// Replaces the transmit offloads.
    pub fn tx_offloads(self, tx_offloads: TxOffloads) -> Self {
        Self {
            tx_offloads,
            ..self
        }
    }

    /// Sets the MTU, which the kernel's interface shares until the port closes.
    pub fn mtu(self, mtu: impl Into<Option<u16>>) -> Self {
        Self {
            mtu: mtu.into(),
            ..self
        }
    }

    /// Sets the longest frame that LRO makes.
    pub fn max_lro_bytes(self, max_lro_bytes: u16) -> Self {
        Self {
            max_lro_bytes,
            ..self
        }
    }

    /// Turns the card's internal loopback on or off.
    pub fn loopback(self, loopback: bool) -> Self {
        Self { loopback, ..self }
    }

    /// Lets receive queues wake a sleeping thread.
    pub fn interrupts(self, interrupts: bool) -> Self {
        Self { interrupts, ..self }
    }

    /// Caps the instruction set.
    pub fn simd(self, simd: impl Into<Option<Simd>>) -> Self {
        Self {
            simd: simd.into(),
            ..self
        }
    }
}

impl Default for PortConfig {
    fn default() -> Self {
        Self::new()
    }
}

const DEFAULT_DESCRIPTORS: u32 = 256;

/// The settings of a receive queue.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct RxConfig {
    /// The frames that the ring holds. The driver may round it up. With scatter each takes several
    /// buffers, and the ring holds fewer if the pool is small.
    pub descriptors: u32,
    /// Where to put the rings. Without a node, they go beside the card.
    pub numa_node: Option<u32>,
    /// Whether other ports can [join](crate::Port::join_rx_queue) the queue.
    pub shared: bool,
}

impl RxConfig {
    /// A ring of 256 buffers.
    pub fn new() -> Self {
        Self {
            descriptors: DEFAULT_DESCRIPTORS,
            numa_node: None,
            shared: false,
        }
    }

    /// Lets other ports join the queue. It then has no vectors, compression, strides or LRO.
    pub fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    /// Sets the size of the ring.
    pub fn descriptors(self, descriptors: u32) -> Self {
        Self {
            descriptors,
            ..self
        }
    }

    /// Puts the rings on a NUMA node.
    pub fn numa_node(self, node: impl Into<Option<u32>>) -> Self {
        Self {
            numa_node: node.into(),
            ..self
        }
    }
}

impl Default for RxConfig {
    fn default() -> Self {
        Self::new()
    }
}

/// When a transmit queue asks the card to report that packets have gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Completions {
    /// Once for many packets, which is fastest.
    #[default]
    Batched,
    /// For every descriptor.
    EveryDescriptor,
    /// For the last descriptor of each burst.
    LastOfBurst,
}

/// The settings of a transmit queue.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct TxConfig {
    /// The most buffers in flight. The driver may round it up.
    pub descriptors: u32,
    /// Where to put the rings. Without a node, they go beside the card.
    pub numa_node: Option<u32>,
    /// When to ask for a completion.
    pub completions: Completions,
    /// Queues of a port with the same group share one completion queue.
    pub completion_group: Option<u16>,
    /// The most that the card sends from this queue, in kilobits a second.
    pub rate_limit_kbps: Option<u32>,
    /// Whether the queue is for latency, not for throughput.
    pub low_latency: bool,
}

impl TxConfig {
    /// A ring of 256 buffers, with batched completions.
    pub fn new() -> Self {
        Self {
            descriptors: DEFAULT_DESCRIPTORS,
            numa_node: None,
            completions: Completions::Batched,
            completion_group: None,
            rate_limit_kbps: None,
            low_latency: false,
        }
    }

    /// Sets the size of the ring.
    pub fn descriptors(self, descriptors: u32) -> Self {
        Self {
            descriptors,
            ..self
        }
    }

    /// Puts the rings on a NUMA node.
    pub fn numa_node(self, node: impl Into<Option<u32>>) -> Self {
        Self {
            numa_node: node.into(),
            ..self
        }
    }

    /// Sets when to ask for a completion.
    pub fn completions(self, completions: Completions) -> Self {
        Self {
            completions,
            ..self
        }
    }

    /// Shares a completion queue with the others of this group, best all on one thread.
    pub fn completion_group(self, group: impl Into<Option<u16>>) -> Self {
        Self {
            completion_group: group.into(),
            ..self
        }
    }

    /// Makes the queue one for latency, with [`send_now`](crate::TxQueue::send_now) and the time of
    /// each packet's [`departure`](crate::TxQueue::departure).
    ///
    /// A lone packet is written straight to the card, which spares it a read of memory, and a short
    /// one takes its bytes along. Every packet has a descriptor and a completion of its own, whatever
    /// `completions` says, so long bursts cost more. The queue cannot be in a completion group.
    pub fn low_latency(self, low_latency: bool) -> Self {
        Self {
            low_latency,
            ..self
        }
    }

    /// Has the card pace this queue.
    pub fn rate_limit_kbps(self, rate: impl Into<Option<u32>>) -> Self {
        Self {
            rate_limit_kbps: rate.into(),
            ..self
        }
    }
}

impl Default for TxConfig {
    fn default() -> Self {
        Self::new()
    }
}
