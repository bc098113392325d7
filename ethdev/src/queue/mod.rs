//! The handles that polling threads own.

mod rx;
mod tx;

pub use rx::RxQueue;
pub use tx::TxQueue;

/// What a queue came to be.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The size of the ring, after rounding.
    pub descriptors: u32,
    /// The name of the burst routine, for people to read.
    pub path: String,
    /// False between the queue's own `stop` and `start`.
    pub started: bool,
}

impl QueueInfo {
    /// For drivers.
    #[doc(hidden)]
    pub fn new(descriptors: u32, path: impl Into<String>, started: bool) -> Self {
        Self {
            descriptors,
            path: path.into(),
            started,
        }
    }
}
