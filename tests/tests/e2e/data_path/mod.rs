//! Receiving and sending through the Rust API, on every burst routine.

mod interrupts;
mod receive;
mod recovery;
mod rings;
mod starvation;
mod striding;
