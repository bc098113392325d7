//! The handle to a pool, and how to build one.

use std::fmt;
use std::sync::Arc;

use crate::home::{PoolInner, PoolRef, Shape};
use crate::{DmaMemory, Error, Packet, Pages, cache};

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

    /// An empty packet, with the pool's headroom before it.
    #[inline]
    pub fn alloc(&self) -> Result<Packet, Error> {
        Packet::alloc(self.anchor())
    }

    /// A packet holding a copy of `frame`, chained if that needs several buffers.
    pub fn packet(&self, frame: &[u8]) -> Result<Packet, Error> {
        let mut packet = self.alloc()?;
        packet.extend_from_slice(frame)?;
        Ok(packet)
    }

    /// The number of buffers, free or not.
    pub fn capacity(&self) -> usize {
        self.anchor().shape.buffers
    }

    /// The free buffers that this thread can get. Other threads' caches are not counted.
    pub fn available(&self) -> usize {
        self.anchor().stored() + cache::len(self.anchor())
    }

    /// Hands this thread's cached buffers to the others. A thread's exit does this too.
    pub fn flush_cache(&self) {
        cache::flush(self.anchor());
    }

    /// The bytes that a buffer holds after its headroom.
    pub fn data_room(&self) -> usize {
        self.anchor().shape.data_room
    }

    /// The bytes left free before a new packet.
    pub fn headroom(&self) -> usize {
        self.anchor().shape.headroom
    }

    /// The kind of pages that the pool got.
    pub fn pages(&self) -> Pages {
        self.anchor().memory().pages()
    }

    /// The bytes of memory that the pool takes, all of which a port locks.
    pub fn memory_size(&self) -> usize {
        self.anchor().memory().size()
    }

    #[doc(hidden)]
    #[inline]
    pub fn anchor(&self) -> &PoolRef {
        &self.0.0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool")
            .field(&self.anchor().shape)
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
        let shape = Shape {
            buffers,
            headroom,
            data_room,
            cache,
        };
        let memory = DmaMemory::new(buffers * shape.stride(), node)?;
        log::info!(
            "pool of {buffers} buffers: {} MiB on {}",
            memory.size() >> 20,
            memory.pages()
        );
        Ok(Pool(Arc::new(Open(PoolInner::create(shape, memory)))))
    }
}
