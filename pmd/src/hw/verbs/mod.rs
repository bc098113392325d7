//! The card's objects, as the kernel makes them for libibverbs and libmlx5.
//!
//! The libraries serve only to make and change queues: the data path works on the rings that they
//! expose. Verbs calls an RQ a work queue, and wraps an SQ or a TIR in a queue pair.

pub(super) mod calls;
mod caps;
mod flow_specs;
mod queues;
mod region;
mod steering;

pub(super) use caps::query_caps;
pub(super) use queues::{Cq, Rq, Sq, library_inlines};
pub use region::MemoryRegion;
pub(super) use steering::{FlowCounter, Rqt, Tir};
