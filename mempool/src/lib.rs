//! DMA memory, buffer pools and packets.
//!
//! - A [`Pool`] cuts one block of DMA memory into equal buffers, and caches some per thread.
//! - A [`Packet`] owns one buffer, or a chain of them, and frees itself on any thread.
//! - A [`Burst`] owns many packets and keeps their metadata in arrays. Queues move bursts, so
//!   forwarding never touches a header per packet.
//!
//! ```
//! use pollux_mempool::{Burst, Pool};
//!
//! let pool = Pool::builder().buffers(1024).build()?;
//! let mut burst = Burst::new(32);
//! burst.push(pool.packet(&[0xff; 60])?).expect("the burst has room");
//! for frame in burst.frames_mut() {
//!     frame[6..12].copy_from_slice(&[2, 0, 0, 0, 0, 1]);
//! }
//! assert_eq!(burst.lengths(), [60]);
//! # Ok::<(), pollux_mempool::Error>(())
//! ```
//!
//! A pool's memory stays mapped until its last handle and its last packet are gone, in any order.
//! A forked child does not get that memory: it may drop a pool, but no packet or burst.
//!
//! # The layers
//!
//! Each uses only those above it.
//!
//! | Modules | Job |
//! |---|---|
//! | `memory`, `buffer` | Pages that a card may use, and the address of one buffer in them. |
//! | `store`, `allowance`, `pool_inner` | A pool's free buffers, in a ring that all threads share. Every buffer that is out keeps the pool alive. |
//! | `cache` | Each thread's stack of free buffers, so that taking and freeing need no atomic operation. |
//! | `segment` | The header at a buffer's start, which links chains and counts owners. |
//! | `pool` | The handle that programs hold, and its builder. |
//! | `head`, `packet` | A packet is a value: its buffer, its length and one word for its offset and checksum requests. It uses the header only when chained or shared, or to ask for more. |
//! | `burst` | The same values in columns, which a driver reads and writes with vectors. |

#![warn(clippy::missing_errors_doc)]

mod allowance;
mod buffer;
mod burst;
mod cache;
mod copy;
mod error;
mod head;
mod hint;
mod memory;
#[cfg(doctest)]
mod misuse;
mod packet;
mod pool;
mod pool_inner;
mod rx_info;
mod segment;
mod shared_ref;
mod store;
mod tx_offload;

pub use burst::{Burst, Drain};
pub use error::Error;
#[doc(hidden)]
pub use memory::DmaMemory;
pub use memory::Pages;
pub use packet::{Cursor, Packet};
pub use pool::{Pool, PoolBuilder};
pub use rx_info::{Checksum, L3, L4, RxInfo};
pub use tx_offload::{TxFlags, TxOffload};

/// Raw access for drivers. It is no part of the stable interface.
#[doc(hidden)]
pub mod driver {
    pub use crate::buffer::Buffer;
    pub use crate::burst::Columns;
    pub use crate::copy::{copy_frame, copy_handles};
    pub use crate::pool_inner::{PoolInner, PoolRef};
    pub use crate::rx_info::status;
    pub use crate::segment::Segment;
    pub use crate::shared_ref::SharedRef;

    /// The masks of [`Columns::heads`].
    pub mod head {
        pub use crate::head::{CHECKSUM_SHIFT, CHECKSUMS, ODD, OFFSET};
    }
}

/// What `store` needs of threads, kept apart so that loom can stand in for it.
mod sync {
    pub(crate) use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

    /// Waits a moment for another thread, which may have lost its core.
    pub(crate) fn pause(waits: &mut u32) {
        if *waits < 100 {
            *waits += 1;
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
}
