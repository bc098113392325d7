//! Sending.
//!
//! There are two kinds of WQE, and one writer for each: `empw` for packets that share one, and
//! `single` for a packet that needs its own. `burst` chooses between them, by the `offload` plan of
//! each packet and the queue's `rules`. `sq` holds the WQEs, and `in_flight` their buffers.

mod burst;
mod completions;
mod dump;
mod empw;
mod headers;
mod in_flight;
mod inspect;
mod offload;
mod rules;
mod sender;
mod single;
mod sq;
mod state;
#[cfg(test)]
mod tests;
mod wqe;

pub(crate) use completions::Group;
pub use rules::MAX_SEGMENTS;
pub(crate) use rules::{INSIDE, MAX_TSO_HEADER, Rules, TAGGED_HEADER};
pub use sender::Sender;
pub(crate) use sender::TxSettings;
pub(crate) use sq::REQUESTS_PER_LAP;
