//! Owning wrappers round libibverbs and libmlx5.
//!
//! Each object holds what it depends on, so they may be dropped in any order. The libraries
//! serve only to make and change queues: the data path works on the rings that they expose.

mod context;
mod cq;
mod events;
mod flow;
mod object;
mod region;
mod rq;
mod sq;
mod tir;

use crate::memory::{KeepAlive, page_size};
pub use context::Context;
pub(crate) use cq::format_bit;
pub use cq::{CompChannel, Cq, CqOptions};
pub(crate) use events::AsyncEvent;
pub(crate) use flow::{Flow, FlowCounter, FlowOptions};
pub use region::MemoryRegion;
pub use rq::{Rq, RqOptions};
pub use sq::{Sq, SqOptions};
pub(crate) use tir::{Hashing, Rqt, Tir};
