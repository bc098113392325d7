//! The card's objects, under its own names. Nothing outside this module calls rdma-core.
//!
//! | Object | Made from | Is |
//! |---|---|---|
//! | [`Context`] | a PCI function | the open device, with its clock and its events |
//! | [`MemoryRegion`] | a context | memory that WQEs may name |
//! | [`Cq`] | a context | a ring of CQEs, which may interrupt through a [`CompChannel`] |
//! | [`Wq`] | a CQ | an RQ or an SQ: a ring of WQEs, which moves between the states RST and RDY |
//! | [`Rqt`] | RQs | an indirection table |
//! | [`Tir`] | an RQT | a hash that picks one of its RQs |
//! | [`Flow`] | a TIR | a rule that leads frames to it, perhaps with a [`FlowCounter`] |
//!
//! Dropping an object destroys it. Each holds what it was made from, so any order will do.
//!
//! The files here decide which commands the card gets, and when. `verbs` gives them: it makes an
//! object from its options, says where its ring is, and changes its state.

mod cq;
mod options;
mod tir;
mod verbs;
mod wq;

pub use cq::{Cq, CqOptions};
pub(crate) use options::{FlowOptions, HashFields, TirOptions};
pub use options::{RqOptions, SqOptions};
pub(crate) use tir::{Rqt, Tir};
pub(crate) use verbs::{AsyncEvent, Flow, FlowCounter, LIBRARY_VERSIONS, query_caps};
pub use verbs::{CompChannel, Context, MemoryRegion};
pub use wq::Wq;
