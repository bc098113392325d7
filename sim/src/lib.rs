//! A simulated ConnectX card beneath the real rdma-core.

#[allow(dead_code, unused_imports)]
mod host;
mod spec;

pub use spec::{Model, Spec, SpecError, Traffic};
