//! The handles that polling threads own.

mod rx;
mod tx;

pub use rx::RxQueue;
pub use tx::TxQueue;
