//! Queues: a burst from `datapath` on objects from `hw`.
//!
//! `life_cycle` makes, starts, mends, stops and destroys both kinds. `rx` and `tx` add what only one
//! of them has, and each has a plan that chooses its shape. `members` lets ports share a receive queue, and
//! `remote` runs a burst in another process.

mod hairpin;
mod interrupt;
mod life_cycle;
mod members;
mod remote;
mod rx;
mod rx_plan;
mod tx;
mod tx_plan;
mod xts;

pub(crate) use hairpin::Hairpin;
pub use life_cycle::{Direction, Gauge, Queue};
pub use remote::{Export, Remote};
pub use rx::{Receiving, Rx};
pub use tx::{Sending, Tx};
pub use xts::Xts;
