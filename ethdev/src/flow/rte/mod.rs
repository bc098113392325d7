//! Rules as DPDK's `rte_flow` spells them, which the DPDK driver and `pollux testpmd` both read.

mod actions;
mod items;

pub use actions::{Actions, Layered};
pub use items::{Item, ItemKind};
