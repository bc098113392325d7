//! Where rings and the state of queues live.

mod arena;

pub(crate) use arena::{Arena, RING_SLACK, page_size};

/// Something that must outlive the card's use of a queue.
pub type KeepAlive = std::sync::Arc<dyn std::any::Any + Send + Sync>;
