//! The handle to a pool, and how to build one.

use std::fmt;
use std::sync::Arc;

use crate::error::Error;
use crate::memory::Pages;
use crate::pool_inner::{PoolLayout, PoolRef};
use crate::{cache, segment};

const MAX_BUFFERS: usize = 1 << 26;
/// Offsets inside a buffer, which starts with a header, have 16 bits.
const MAX_BUFFER_BYTES: usize = 65408;
const MIN_DATA_ROOM: usize = 64;

/// Equal-sized packet buffers. Clones are cheap and name the same pool.
#[derive(Clone)]
pub struct Pool(Arc<Open>);

/// Closes the pool when its last handle goes, which tells threads to empty their caches.
struct Open(PoolRef);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
        cache::flush(&self.0);
    }
}

impl Pool {
    /// Starts from 8192 buffers of 2048 bytes, each with 128 more of headroom.
    pub fn builder() -> PoolBuilder {
        PoolBuilder {
            buffers: 8192,
            data_room: 2048,
            headroom: 128,
            cache: None,
            node: None,
        }
    }

    /// The number of buffers, free or not.
    pub fn capacity(&self) -> usize {
        self.inner().layout.buffers
    }

    /// The free buffers that this thread can get. Other threads' caches are not counted.
    pub fn available(&self) -> usize {
        self.inner().stored() + cache::len(self.inner())
    }

    /// Hands this thread's cached buffers to the others. A thread's exit does this too.
    pub fn flush_cache(&self) {
        cache::flush(self.inner());
    }

    /// The bytes that a buffer holds after its headroom.
    #[inline]
    pub fn data_room(&self) -> usize {
        self.inner().layout.data_room
    }

    /// The bytes left free before a new packet.
    #[inline]
    pub fn headroom(&self) -> usize {
        self.inner().layout.headroom
    }

    /// The kind of pages that the pool got.
    pub fn pages(&self) -> Pages {
        self.inner().memory().pages()
    }

    /// The bytes of memory that the pool takes, all of which a port locks.
    pub fn memory_size(&self) -> usize {
        self.inner().memory().size()
    }

    #[doc(hidden)]
    #[inline]
    pub fn inner(&self) -> &PoolRef {
        &self.0.0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool")
            .field(&self.inner().layout)
            .field(&self.pages())
            .finish()
    }
}

/// The settings of a new [`Pool`].
#[derive(Debug, Clone)]
#[must_use]
pub struct PoolBuilder {
    buffers: usize,
    data_room: usize,
    headroom: usize,
    cache: Option<usize>,
    node: Option<u32>,
}

impl PoolBuilder {
    /// The number of buffers. Allow for every ring that they can sit in, and for the caches.
    pub fn buffers(mut self, count: usize) -> Self {
        self.buffers = count;
        self
    }

    /// The bytes of a frame that one buffer holds. With the headroom, at most 65408.
    pub fn data_room(mut self, bytes: usize) -> Self {
        self.data_room = bytes;
        self
    }

    /// The bytes left free before a frame, for prepending headers.
    pub fn headroom(mut self, bytes: usize) -> Self {
        self.headroom = bytes;
        self
    }

    /// The most buffers that a thread keeps for itself, up to 1024. By default an eighth of the
    /// pool, up to 512. All threads together keep at most a quarter of the pool, or this many.
    pub fn cache(mut self, buffers: usize) -> Self {
        self.cache = Some(buffers);
        self
    }

    /// The NUMA node to prefer; give the port's. By default, the calling thread's.
    pub fn numa_node(mut self, node: impl Into<Option<u32>>) -> Self {
        self.node = node.into();
        self
    }

    /// Maps the memory and fills the pool.
    ///
    /// # Errors
    /// [`Error::OutOfRange`] for a setting past its limits, and [`Error::NoMemory`] if the system
    /// gives no memory.
    pub fn build(self) -> Result<Pool, Error> {
        let Self {
            buffers,
            data_room,
            headroom,
            cache,
            node,
        } = self;
        let cache = cache.unwrap_or((buffers / 8).min(512));
        Error::check_range("the pool's buffer count", buffers, 1, MAX_BUFFERS)?;
        Error::check_range(
            "the pool's headroom",
            headroom,
            0,
            MAX_BUFFER_BYTES - MIN_DATA_ROOM,
        )?;
        Error::check_range(
            "the pool's data room",
            data_room,
            MIN_DATA_ROOM,
            MAX_BUFFER_BYTES - headroom,
        )?;
        Error::check_range(
            "the pool's per-thread cache",
            cache,
            0,
            cache::MAX_CACHE.min(buffers),
        )?;
        let layout = PoolLayout {
            buffers,
            headroom,
            data_room,
            cache,
        };
        let pool = Pool(Arc::new(Open(segment::new_pool(layout, node)?)));
        log::info!(
            "pool of {buffers} buffers: {} MiB on {}",
            pool.memory_size() >> 20,
            pool.pages()
        );
        Ok(pool)
    }
}
