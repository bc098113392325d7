//! A poll-mode Ethernet driver for NVIDIA ConnectX (mlx5) cards.
//!
//! This is the one crate that a program needs, and all of it is safe to call.
//!
//! ```no_run
//! use pollux_pmd::{Burst, Pool, PortConfig, RxConfig, TxConfig};
//!
//! let mut port = pollux_pmd::open("3b:00.0")?;
//! let pool = Pool::builder().numa_node(port.info().numa_node).build()?;
//! port.configure(&PortConfig::new())?;
//! let mut rx = port.rx_queue(0, &pool, &RxConfig::new())?;
//! let mut tx = port.tx_queue(0, &TxConfig::new())?;
//! port.start()?;
//!
//! let mut burst = Burst::new(32);
//! while !port.is_removed() {
//!     rx.receive(&mut burst);
//!     tx.send(&mut burst);
//! }
//! # Ok::<(), pollux_pmd::Error>(())
//! ```
//!
//! - A [`Port`] is the control side: settings, filters, [`Rss`], [`flow`] rules, the link and the
//!   statistics. Its calls go through libibverbs and the kernel's interface.
//! - An [`RxQueue`] or a [`TxQueue`] is the data side. It moves to one thread, which works on the
//!   card's rings with no lock or system call.
//! - A [`Burst`] carries packets between queues, and a [`Packet`] is one taken out of it. Both
//!   return their buffers to the [`Pool`] when dropped.
//! - [`diagnosis`] says why a card will not work or will be slow.
//!
//! # Layers
//!
//! From the bottom up, with each using only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `prm` | the card's formats: WQEs, CQEs and the firmware's commands |
//! | `memory` | where rings and queue state live, bounded views of them, and the barriers |
//! | `datapath` | the bursts, written once for every kind of buffer and width of vector |
//! | `hw` | CQs, RQs, SQs, RQTs and TIRs, by DevX or by verbs, and every call into rdma-core |
//! | `steering` | filters and flow rules, as the card's flows |
//! | `device` | what a port shares with its queues |
//! | `queue` | one life cycle for both directions: create, start, recover, stop, destroy |
//! | `native` | the bursts for this crate's own pools; DPDK's mbufs are the other kind |
//! | `port` | probing, the link and the counters, with `netdev` and `diagnosis` beside it |
//!
//! With no card, the `pollux-sim` crate puts a simulated one beneath the same calls.

#![deny(clippy::missing_errors_doc)]

mod caps;
#[doc(hidden)]
pub mod datapath;
mod devargs;
mod device;
pub mod diagnosis;
mod hw;
mod memory;
#[cfg(doctest)]
mod misuse;
mod models;
mod native;
mod netdev;
mod port;
mod prm;
mod queue;
mod representors;
mod shared;
mod steering;

pub use pollux_ethdev::*;

/// For adapters that set up queues over buffers of their own. It may change in any release.
#[doc(hidden)]
pub mod adapter {
    pub use crate::device::{Device, QueueSetup};
    pub use crate::hw::{Context, Dek, MemoryRegion};
    pub use crate::models::Model;
    pub use crate::port::{Mlx5, probe};
    pub use crate::queue::{
        Direction, Export, Gauge, Queue, Receiving, Remote, Rx, Sending, Tx, Xts,
    };
}

/// Opens `NAME[,key=value...]`, where the name is a PCI address, an interface or a verbs device.
///
/// The kernel keeps the port's traffic until it is [started](Port::start).
///
/// # Errors
/// As [`Registry::open`].
pub fn open(device: &str) -> Result<Port> {
    registry().open(device)
}

/// A registry with this driver, to list the cards or to open all ports of one.
pub fn registry() -> Registry {
    Registry::new().register(port::Mlx5Driver)
}

/// Locks, whether or not a thread has panicked: closing a port must always work.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The settings of a property test that is the same in every run, unless `PROPTEST_*` say otherwise.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
