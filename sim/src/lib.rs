//! A simulated ConnectX card beneath the real rdma-core.

#[allow(dead_code, unused_imports)]
mod host;
#[allow(dead_code, unused_imports)]
mod frame;
mod spec;
#[allow(dead_code, unused_imports)]
mod wire;

pub use spec::{Model, Spec, SpecError, Traffic};
pub use wire::{Mismatch, Verifier, WireError, check_files};
