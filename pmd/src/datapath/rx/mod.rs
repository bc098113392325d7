//! Receiving.
//!
//! `burst` reads CQEs, singly through `reader` and in bulk through `vector`, and hands them to a
//! work queue. That makes packets of its own buffers (`rq`), or of copies (`mprq`).

mod burst;
mod minis;
mod mprq;
mod reader;
mod receiver;
mod rq;
mod slab;
mod status;
#[cfg(test)]
mod tests;
mod vector;
mod wq;

pub(crate) use reader::Reading;
pub use receiver::Receiver;
pub(crate) use receiver::{Outlook, RxSettings};
pub(crate) use slab::{Slab, SlabShape};
pub(crate) use status::StatusRule;
