//! The burst routines, for a crate that brings its own kind of packet buffer. It is no part of the
//! stable interface.

pub use crate::barrier::{prefetch, prefetch_to_write};
pub use crate::buffers::*;
pub use crate::copy::handles as copy_handles;
pub use crate::report::Reporter;
pub use crate::rx::Rx;
pub use crate::simd::{Lanes, ZERO};
pub use crate::tx::{MAX_SEGMENTS, Tx};
