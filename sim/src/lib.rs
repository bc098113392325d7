//! A simulated ConnectX card beneath the real rdma-core.
//!
//! Linking this crate puts it in front of the C library. While a [`Simulator`] exists, libibverbs
//! finds its ports in place of any real card, and a driver in the same process works on them
//! unchanged. A [`Spec`] describes each port, and a [`Port`] is the far end of its cable.
//!
//! ```
//! use pollux_sim::{Loss, Simulator};
//!
//! let simulator = Simulator::stepped(&["model=cx6dx".parse()?])?;
//! let port = simulator.port(0);
//! // A driver would now open `port.pci_address()`. With none, frames go to the kernel or nowhere.
//! port.inject(&[&port.mac()[..], &[0; 54]].concat());
//! port.inject(&[2; 60]);
//! simulator.settle();
//!
//! assert_eq!(port.take_kernel().len(), 1);
//! assert_eq!(port.counters().lost(Loss::NoRule), 1);
//! assert!(simulator.breaches().is_empty());
//! # Ok::<(), pollux_sim::Error>(())
//! ```
//!
//! [`preload`] does the same for another program, and `include/pollux_sim.h` for C.

mod behaviour;
mod c_api;
mod card;
mod counters;
mod engine;
mod error;
mod frame;
mod host;
mod port;
mod simulator;
mod spec;
mod standard_streams;
mod uverbs;
mod wire;

pub use behaviour::{Fault, Quirk, Runs};
pub use counters::{Counters, Loss};
pub use error::Error;
pub use host::{Problem, preload};
pub use port::Port;
pub use simulator::Simulator;
pub use spec::{Model, Spec, SpecError, Traffic};
#[doc(hidden)]
pub use standard_streams::StandardStreams;

/// Settings for a property test that repeats exactly, unless `PROPTEST_*` variables are set.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config::with_cases(cases);
    (config.rng_seed, config.failure_persistence) = (RngSeed::Fixed(1), None);
    config
}
