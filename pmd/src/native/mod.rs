//! The queues of the Rust API: the burst routines, compiled for pools and bursts.

mod region;
mod rx;
mod tx;
mod xts;

pub(crate) use rx::{join_rx_queue, rx_queue};
pub(crate) use tx::tx_queue;
pub(crate) use xts::XtsPackets;
