//! Owning wrappers round libibverbs and libmlx5.
//!
//! Each object holds what it depends on, so they may be dropped in any order. The libraries
//! serve only to make and change queues: the data path works on the rings that they expose.

mod arena;
mod context;
mod cq;
mod events;
mod flow;
mod handle;
mod hash_qp;
mod region;
mod send_qp;
mod wq;

pub use arena::RING_SLACK;
pub use context::Context;
pub use cq::{CompChannel, Cq, CqOptions, CqRing, MiniFormat};
pub(crate) use events::AsyncEvent;
pub(crate) use flow::{Flow, FlowCounter, FlowOptions};
pub(crate) use hash_qp::{HashQp, Hashing, QueueTable};
pub use region::MemoryRegion;
pub use send_qp::{SendOptions, SendQp, SendRing};
pub use wq::{Striding, Wq, WqOptions};

/// Anything that must outlive the card's use of a queue.
pub type Kept = std::sync::Arc<dyn std::any::Any + Send + Sync>;

fn page_size() -> usize {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(4096, |size| size as usize)
}
