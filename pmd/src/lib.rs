//! A poll-mode Ethernet driver for NVIDIA ConnectX (mlx5) cards.

mod barrier;
mod buffers;
mod caps;
mod copy;
mod cq;
#[doc(hidden)]
pub mod datapath;
mod devargs;
mod device;
pub mod diagnosis;
mod models;
mod native;
mod netdev;
mod port;
mod recovery;
mod report;
mod rx;
mod simd;
mod steering;
mod tx;
mod verbs;
mod wqe;

pub use pollux_ethdev::*;

/// For adapters that set up queues over buffers of their own. It may change in any release.
#[doc(hidden)]
pub mod adapter {
    pub use crate::device::{Device, QueueSetup};
    pub use crate::models::Model;
    pub use crate::port::{Mlx5, probe};
    pub use crate::verbs::MemoryRegion;
}

/// Opens `NAME[,key=value...]`, where the name is a PCI address, an interface or a verbs device.
///
/// The kernel keeps the port's traffic until it is [started](Port::start).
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
