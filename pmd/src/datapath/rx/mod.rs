//! Receiving.
//!
//! `burst` reads CQEs, singly through `reader` and in bulk through `vector`, and hands them to a
//! work queue. That makes packets of its own buffers (`rq`, `rmp`), or of copies (`mprq`).

mod burst;
mod lro;
mod minis;
mod mprq;
mod reader;
mod receiver;
mod rmp;
mod rq;
mod slab;
mod status;
#[cfg(test)]
mod tests;
mod vector;
mod wq;

pub(crate) use lro::LRO_HEADERS;
pub(crate) use reader::Reading;
pub use receiver::Receiver;
pub(crate) use receiver::{Outlook, RxSettings};
pub(crate) use rmp::Source;
pub(crate) use slab::{Slab, SlabShape};
pub(crate) use status::StatusRule;
