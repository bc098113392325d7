//! A simulated ConnectX card beneath the real rdma-core.

mod behaviour;
mod c_api;
mod card;
mod counters;
mod engine;
mod frame;
mod host;
mod port;
mod simulator;
mod spec;
mod uverbs;
mod wire;

pub use behaviour::{Fault, Quirk, Runs};
pub use counters::{Counters, Loss};
pub use host::{Problem, preload};
pub use port::Port;
pub use simulator::{Error, Simulator};
pub use spec::{Model, Spec, SpecError, Traffic};
pub use wire::{Mismatch, Verifier, WireError, check_files};

/// Settings for a property test that repeats exactly, unless `PROPTEST_*` variables are set.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config::with_cases(cases);
    (config.rng_seed, config.failure_persistence) = (RngSeed::Fixed(1), None);
    config
}
