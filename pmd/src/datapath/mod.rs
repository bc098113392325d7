//! The bursts, for a crate that brings its own kind of packet buffer. It is no part of the stable
//! interface.
//!
//! A queue has two halves. Its state is plain data in the device's arena, with no pointer
//! to code or to the heap. What differs by process is passed in beside it: the buffers' adapter,
//! the doorbell's mapping, the counters and the log.

mod buffers;
mod cq;

mod local;
mod recovery;
pub(crate) mod rx;
mod simd;
pub(crate) mod tx;

pub use buffers::*;
pub(crate) use local::Local;
pub use local::Reporter;
pub use recovery::Datapath;
pub(crate) use recovery::{CorruptCq, Fault, Watcher};
pub(crate) use simd::Isa;
pub use simd::{Lanes, ZERO};
pub use tx::{MAX_SEGMENTS, Piece, XtsWork};

pub use crate::memory::barrier::prefetch_to_write;
pub use crate::memory::{KeepAlive, Word};
