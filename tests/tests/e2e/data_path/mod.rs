//! Receiving and sending through the Rust API, on every burst routine.

mod attaching;
mod compression;
mod interrupts;
mod latency;
pub mod model;
mod receive;
mod recovery;
mod rings;
mod send_ring;
mod soak;
mod soundness;
mod starvation;
mod striding;
mod transmit;
