//! DPDK's `rte_mbuf`, as a buffer of the burst routines.

mod cache;
mod keys;
mod marks;
mod requests;
mod rx;
mod slab;
mod tx;

pub use requests::Requests;
pub use rx::RxMbufs;
pub use tx::TxMbufs;
