//! The card's objects, under its own names. Nothing outside this module calls rdma-core.
//!
//! | Object | Made from | Is |
//! |---|---|---|
//! | [`Context`] | a PCI function | the open device, with its clock |
//! | [`MemoryRegion`] | a context | memory that WQEs may name |
//! | [`Backend`] | a context | the choice between DevX and verbs, with the device's events |
//! | [`Cq`] | a back end | a ring of CQEs, which may interrupt through a [`CompChannel`] |
//! | [`Wq`] | a CQ | an RQ or an SQ: a ring of WQEs, which moves between the states RST and RDY |
//! | [`Rqt`] | RQs | an indirection table |
//! | [`Tir`] | an RQT | a hash that picks one of its RQs |
//! | [`FlowActions`] | a TIR, or a group to jump to | where frames go, and how they are edited |
//! | [`Flow`] | a [`Pattern`] and actions | one rule, perhaps with a [`FlowCounter`] |
//! | [`Dek`], [`Association`] | a back end | a secret key, and what ESP or MACsec does with one |
//! | [`XtsQp`] | a back end | a QP that writes to itself, through keys that encrypt |
//!
//! Dropping an object destroys it. Each but a flow holds what it was made from, so any order will do.
//!
//! The files here decide which commands the card gets, and when. `devx` and `verbs` give them: each
//! makes an object from its options, says where its ring is, and changes its state. Only their
//! `calls`, `context` and `object` are unsafe.

mod backend;
mod context;
mod cq;
mod devx;
mod edits;
mod events;
mod flow;
mod inline;
mod object;
mod options;
mod pattern;
mod tir;
mod verbs;
mod wq;

pub use backend::Backend;
pub use context::Context;
pub use cq::{CompChannel, Cq};
pub use devx::Dek;
pub(crate) use devx::{Association, XtsQp, group_limits, has_tables};
pub(crate) use edits::{Edits, Engine, has_register};
pub(crate) use events::AsyncEvent;
pub(crate) use flow::{Destination, Flow, FlowActions, FlowCounter, Flows};
pub use options::{CqOptions, RqOptions, SqOptions, SqRole};
pub(crate) use options::{FlowOptions, FlowTable, HashFields, LEVELS_PER_PRIORITY, TirOptions};
pub(crate) use pattern::{
    FIRST_TAG_REGISTER, GRE_FLAGS, MARK_REGISTER, METADATA_REGISTER, Pattern, udp_port,
};
pub(crate) use rdma_core_sys::LIBRARY_VERSIONS;
pub(crate) use tir::{Rqt, Tir};
pub use verbs::MemoryRegion;
pub(crate) use wq::HairpinSq;
pub use wq::Wq;
