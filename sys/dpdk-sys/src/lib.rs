//! Bindings to the parts of DPDK that an Ethernet driver uses, generated from the installed
//! library's headers and the driver headers of its source tree.
//!
//! `DPDK_SOURCE` names that tree; by default it is the one that `scripts/setup` unpacks. Functions
//! named `shim_*` stand for DPDK's inline functions and thread-local variables.

mod lcore;

#[allow(
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod bindings {
    mod mbuf;
    pub use mbuf::rte_mbuf;

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;
pub use lcore::lcore_id;

/// Spelled out, since bindgen evaluates no constant with the top bit set.
pub const RTE_ETH_RSS_L3_SRC_ONLY: u64 = 1 << 63;
