//! Receiving.
//!
//! `queue` owns the verbs objects and mends faults. `receiver`, `stretch` and `striding` are the
//! burst routines, which see only memory: completions through `reader`, descriptors through `ring`.

mod engine;
mod gauge;
mod inbox;
mod interrupt;
mod plan;
mod queue;
mod reader;
mod receiver;
mod ring;
mod rings;
mod status;
mod stretch;
mod striding;
#[cfg(test)]
mod tests;

pub use gauge::RxGauge;
pub(crate) use plan::offloads;
pub use queue::Rx;
