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
