//! DPDK's `rte_mbuf`, as a buffer of the burst routines.

mod cache;
mod keys;
mod marks;
mod requests;
mod rx;
mod slab;
mod split;
mod tx;

use std::sync::Arc;

#[cfg(dpdk_has_crypto)]
pub use keys::Keys;
pub use requests::Requests;
pub use rx::RxMbufs;
pub use split::Pools;
pub use tx::TxMbufs;

use crate::memory::KeySource;

/// A queue's adapter, of which another process can make its own.
pub trait Portable: Send + 'static {
    /// All of it that means the same in every process.
    type Settings: Copy;
    const SENDS: bool;

    fn settings(&self) -> Self::Settings;
    fn from_settings(settings: Self::Settings, keys: Arc<dyn KeySource>, name: &str) -> Self;
}
