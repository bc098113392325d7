//! The handles that polling threads own.

#[cfg(feature = "tokio")]
mod asynchronous;
mod rx;
mod tx;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncRxQueue;
pub use rx::RxQueue;
pub use tx::TxQueue;
