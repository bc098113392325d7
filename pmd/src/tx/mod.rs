//! Sending.
//!
//! `queue` owns the verbs objects and mends faults. `sender` is the burst routine, which writes
//! descriptors through `plain`, `general` and `single`, and keeps their buffers in `held`.
//! `inspect` checks a request against the frame.

mod completions;
mod descriptor;
mod dump;
mod gauge;
mod general;
mod headers;
mod held;
mod inspect;
mod notes;
mod offload;
mod plain;
mod plan;
mod queue;
mod recipe;
mod ring;
mod sender;
mod series;
mod single;
#[cfg(test)]
mod tests;

pub use gauge::TxGauge;
pub use plan::MAX_SEGMENTS;
pub(crate) use plan::offloads;
pub use queue::Tx;
