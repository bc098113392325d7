//! Sending.
//!
//! `burst` has `plain` add plain packets to a multi-packet WQE (`empw`), or `varied` if their
//! checksums differ often. The others go to `series`, which follows each one's `offload` plan and
//! the queue's `rules`, and adds it there too or writes it a WQE of its own. `sq` holds the WQEs,
//! and `in_flight` their buffers.

mod burst;
mod clock_queue;
mod completions;
mod dump;
mod empw;
mod headers;
mod in_flight;
mod inspect;
mod latency;
mod metadata;
mod offload;
mod plain;
mod pointers;
mod rules;
mod runs;
mod schedule;
mod sender;
mod series;
mod sq;
mod state;
#[cfg(test)]
mod tests;
mod timeline;
mod varied;
mod wqe;
mod xts;

pub(crate) use clock_queue::{ClockQueue, ClockStopped, REARM_WQES};
pub(crate) use completions::Group;
pub(crate) use latency::BLUE_FLAME_FRAME;
pub use rules::MAX_SEGMENTS;
pub(crate) use rules::{INSIDE, MAX_TSO_HEADER, Rules, TAGGED_HEADER};
pub use sender::Sender;
pub(crate) use sender::TxSettings;
pub(crate) use sq::REQUESTS_PER_LAP;
pub(crate) use timeline::{Moment, Schedule, Timeline, Waiting};
pub(crate) use xts::XtsRing;
pub use xts::{Piece, XtsWork};
