//! The card's objects, made through libibverbs and libmlx5.
//!
//! The libraries serve only to make and change queues: the data path works on the rings that they
//! expose. Verbs calls an RQ a work queue, and wraps an SQ or a TIR in a queue pair.

mod caps;
mod context;
mod events;
mod flow_specs;
mod objects;

pub(crate) use caps::query_caps;
pub use context::Context;
pub(super) use context::on_node;
pub(crate) use events::AsyncEvent;
pub use objects::{CompChannel, MemoryRegion};
pub(super) use objects::{Cq, Rq, Rqt, Sq, Tir};
pub(crate) use objects::{Flow, FlowCounter};
pub(crate) use rdma_core_sys::LIBRARY_VERSIONS;
