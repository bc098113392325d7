//! Ethernet ports and queues, whatever the card.
//!
//! A [`Port`] is opened by name through a [`Registry`] of drivers, configured, given its queues
//! and started. Each [`RxQueue`] and [`TxQueue`] is an owned handle that moves to its polling
//! thread, and moves packets a [`Burst`] at a time.
//!
//! ```
//! use pollux_ethdev::{Burst, Pool, Port, PortConfig, Result, RxConfig, TxConfig};
//!
//! fn reflect(mut port: Port) -> Result<()> {
//!     let pool = Pool::builder().build()?;
//!     port.configure(&PortConfig::new())?;
//!     let mut rx = port.rx_queue(0, &pool, &RxConfig::new())?;
//!     let mut tx = port.tx_queue(0, &TxConfig::new())?;
//!     port.start()?;
//!     let mut burst = Burst::new(32);
//!     loop {
//!         rx.receive(&mut burst);
//!         tx.send(&mut burst);
//!     }
//! }
//! ```
//!
//! Ports, queues, pools and packets may be dropped in any order.
//!
//! # Layers
//!
//! 1. **Plain values** say what is wanted and what happened: [`PortConfig`], [`Filters`], [`Rss`],
//!    [`flow`] rules, [`PortStats`], [`Error`]. They touch no card.
//! 2. **A driver**, such as `pollux-pmd`, carries calls out on one family of cards. It keeps only
//!    what it gave the card.
//! 3. **[`Port`] and its queues** own the settings. A port checks each change against the
//!    [`Capabilities`], hands the driver the result, and keeps it once the driver has succeeded.
//! 4. **The [`Registry`]** finds a card among the [`pci`] devices, and has its driver open it.

#![forbid(unsafe_code)]
#![deny(clippy::missing_errors_doc)]

mod config;
pub mod crypto;
mod departure;
mod devargs;
#[doc(hidden)]
pub mod driver;
mod error;
pub mod flow;
mod info;
mod link;
mod mac;
pub mod pci;
mod port;
mod queue;
mod registry;
mod rss;
mod slots;
#[cfg(feature = "smoltcp")]
mod smoltcp_device;
mod stats;
#[doc(hidden)]
pub mod sysfs;
mod wall_clock;

pub use config::{Completions, PortConfig, RxConfig, RxOffloads, Simd, TxConfig, TxOffloads};
pub use departure::Departure;
pub use error::{Error, ErrorKind, Result};
pub use info::{Capabilities, PortInfo, QueueInfo, Represented, WakeAddress};
pub use link::{Event, Link, Module, Pause};
pub use mac::{Filters, MacAddress};
pub use pollux_mempool::{
    Burst, Checksum, Cursor, Drain, Error as PoolError, L3, L4, Packet, Pages, Pool, PoolBuilder,
    RxInfo, TxFlags, TxOffload,
};
pub use port::{HairpinLink, HairpinQueue, Port};
#[cfg(feature = "tokio")]
pub use queue::AsyncRxQueue;
pub use queue::{RxQueue, TxQueue};
pub use registry::Registry;
pub use rss::{FlowTuple, Rss, RssTypes};
#[cfg(feature = "smoltcp")]
pub use smoltcp_device::SmoltcpDevice;
pub use stats::{CardDrops, PortStats, RxStats, TxStats};
pub use wall_clock::WallClock;
