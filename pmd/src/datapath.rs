//! The burst routines, for a crate that brings its own kind of packet buffer. It is no part of the
//! stable interface.

pub use crate::buffers::*;
pub use crate::report::Reporter;
pub use crate::rx::{Rx, RxGauge};
pub use crate::simd::{Lanes, ZERO};
pub use crate::tx::{MAX_SEGMENTS, Tx, TxGauge};
