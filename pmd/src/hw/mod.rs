//! The card's objects, and every call into rdma-core.

mod verbs;

pub use verbs::*;
