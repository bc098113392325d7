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
//!
//! # Layers
//!
//! Each uses only those below it, and none shares code or constants with Pollux's driver.
//!
//! | Module | Job |
//! |---|---|
//! | `simulator`, `port`, `c_api` | the test's side: stepping, cables, counters and faults |
//! | `front` | the driver's side: a stand-in for the kernel behind the C library's functions, or a PCI device for a real one |
//! | `firmware` | the card's commands, and the objects that they make |
//! | `card` | CQs, RQs, SQs, TIRs, memory keys and steering; it knows memory and interrupts as two traits |
//! | `wire` | the far end of a cable: captures, pipes, a generator, TAP interfaces |
//! | `frame` | what a card computes from a frame's bytes: headers, checksums, hashes, segments |
//!
//! A driver's `ibv_create_cq` reaches `front` as an `ioctl`, and ends as an entry in one of the
//! card's tables. Frames then move without `front`: in each step the card hears doorbells, executes
//! WQEs, steers what has arrived to RQs, and writes CQEs.

mod behaviour;
mod c_api;
mod card;
mod counters;
mod error;
mod firmware;
mod frame;
mod front;
mod named;
mod port;
mod simulator;

mod standard_streams;
mod wire;

pub use behaviour::{Fault, Quirk, Runs};
pub use card::caps::Model;
pub use counters::{Counters, Loss};
pub use error::Error;
#[doc(hidden)]
pub use front::{PciCards, Qemu};
pub use front::{Problem, Spec, SpecError, preload};
pub use port::Port;
pub use simulator::{Area, Simulator};
#[doc(hidden)]
pub use standard_streams::StandardStreams;
pub use wire::Traffic;

/// Settings for a property test that repeats exactly, unless `PROPTEST_*` variables are set.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config::with_cases(cases);
    (config.rng_seed, config.failure_persistence) = (RngSeed::Fixed(1), None);
    config
}
