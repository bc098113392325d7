//! A simulated ConnectX card beneath the real rdma-core.

#[allow(dead_code, unused_imports)]
mod frame;
#[allow(dead_code, unused_imports)]
mod host;
mod spec;
#[allow(dead_code, unused_imports)]
mod wire;

pub use host::{Problem, preload};
pub use spec::{Model, Spec, SpecError, Traffic};
pub use wire::{Mismatch, Verifier, WireError, check_files};
