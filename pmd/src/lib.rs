//! A poll-mode Ethernet driver for NVIDIA ConnectX (mlx5) cards.

#[doc(hidden)]
pub mod caps;
#[doc(hidden)]
pub mod devargs;
#[doc(hidden)]
pub mod device;
#[doc(hidden)]
pub mod models;
#[doc(hidden)]
pub mod verbs;

pub use pollux_ethdev::*;

/// Locks, whether or not a thread has panicked: closing a port must always work.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
