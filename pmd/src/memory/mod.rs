//! Where rings and the state of queues live, and the ordered access that the card needs.
//!
//! The types that a burst keeps are views: plain addresses that own nothing. Whoever makes one
//! promises that the memory outlives it, and after that every access is bounded and safe.

mod arena;
pub(crate) mod barrier;
mod ring;
mod uar_page;

pub(crate) use arena::{
    Arena, Array, Placed, RING_SLACK, SharedArray, Site, cache_line, page_size,
};
pub use arena::{KeepAlive, SharedHeap};
pub(crate) use ring::{CardRing, RingLayout, Window};
pub use ring::{Rings, Word};
pub(crate) use uar_page::UarPage;
