//! What DPDK's processes share of this driver, and which secondaries are alive.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::{NonNull, null};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind, Result};
use pollux_pmd::datapath::KeepAlive;

use crate::boundary::lock;

const ZONE: &std::ffi::CStr = c"net_pollux";

/// The number by which the primary marks a queue as busy. Each secondary has a higher one.
pub const PRIMARY: u32 = 1;

/// The slot of each queue of a port, by whether it is for sending. None is ever freed.
pub type SlotTable = [[AtomicPtr<u8>; RTE_MAX_QUEUES_PER_PORT as usize]; 2];

/// The root of all that is shared. It starts as zeros.
#[repr(C)]
pub struct Directory {
    build: u64,
    /// Follows the primary's generation of memory.
    pub memory_generation: AtomicU32,
    ports: [AtomicPtr<SlotTable>; RTE_MAX_ETHPORTS as usize],
}

static DIRECTORY: OnceLock<&'static Directory> = OnceLock::new();
static ALIVE: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// Differs between builds that might lay a queue out differently.
fn build() -> u64 {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), TypeId::of::<Directory>()).hash(&mut hasher);
    hasher.finish()
}

fn exhausted() -> Error {
    Error::new(
        ErrorKind::Exhausted,
        "DPDK has no memory left; give it more",
    )
}

impl Directory {
    /// None where there can be no secondary.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        DIRECTORY.get().copied()
    }

    /// In the primary, which probes one device at a time.
    pub fn create() -> Result<()> {
        // SAFETY: the zone is new, has that size, and is never freed.
        unsafe {
            let zone = rte_memzone_reserve(ZONE.as_ptr(), size_of::<Self>(), -1, 0);
            let directory: *mut Self =
                shim_memzone_address(zone.as_ref().ok_or_else(exhausted)?).cast();
            directory.write_bytes(0, 1);
            (*directory).build = build();
            _ = DIRECTORY.set(&*directory);
        }
        Ok(())
    }

    /// In a secondary. There is none if the primary has no port of this driver.
    pub fn find() -> Result<Option<&'static Self>> {
        // SAFETY: a zone of this name begins with the build, and is never freed.
        let found = unsafe {
            let zone = rte_memzone_lookup(ZONE.as_ptr()).as_ref();
            zone.map(|it| &*shim_memzone_address(it).cast::<Self>())
        };
        match found {
            Some(it) if it.build != build() => Err(Error::unsupported(
                "the primary process has another build of this driver; load the same one in both",
            )),
            _ => Ok(found.map(|it| *DIRECTORY.get_or_init(|| it))),
        }
    }

    /// A port's table, which the primary makes when it first asks.
    pub fn slots(&self, port: u16) -> Result<&'static SlotTable> {
        let entry = &self.ports[usize::from(port)];
        // SAFETY: a table is never freed.
        if let Some(table) = unsafe { entry.load(Ordering::Acquire).as_ref() } {
            return Ok(table);
        }
        let table =
            leak::<SlotTable>([(); 2].map(|()| std::array::from_fn(|_| AtomicPtr::default())))?;
        entry.store(std::ptr::from_ref(table).cast_mut(), Ordering::Release);
        Ok(table)
    }
}

/// Gives a value a place for good, which is shared if anything is.
pub fn leak<T>(value: T) -> Result<&'static T> {
    if Directory::get().is_none() {
        return Ok(Box::leak(Box::new(value)));
    }
    let block = Block::new(size_of::<T>(), align_of::<T>(), None)?;
    let place = std::mem::ManuallyDrop::new(block).0.cast::<T>();
    // SAFETY: the block has the size and the alignment of a `T`, and is never freed.
    unsafe {
        place.write(value);
        Ok(place.as_ref())
    }
}

/// Bytes of DPDK's heap.
pub struct Block(pub NonNull<u8>);

// SAFETY: it is only an address, which any thread may free.
unsafe impl Send for Block {}
// SAFETY: nothing reads or writes through a shared one.
unsafe impl Sync for Block {}

impl Block {
    /// It goes on another node if that one is full.
    pub fn new(size: usize, align: usize, node: Option<u32>) -> Result<Self> {
        let on = |socket| {
            // SAFETY: the call takes no pointer but a null one.
            NonNull::new(unsafe { rte_malloc_socket(null(), size.max(1), align as u32, socket) })
        };
        let start = node.and_then(|node| on(node as i32)).or_else(|| on(-1));
        Ok(Self(start.ok_or_else(exhausted)?.cast()))
    }

    /// For the rings and the state of queues.
    pub fn for_arena(
        size: usize,
        align: usize,
        node: Option<u32>,
    ) -> Option<(NonNull<u8>, KeepAlive)> {
        let block = Self::new(size, align, node).ok()?;
        Some((block.0, Arc::new(block)))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from DPDK's heap, and its owner has done with it.
        unsafe { rte_free(self.0.as_ptr().cast()) }
    }
}

/// A secondary, as the primary knows it, for as long as it lives.
pub struct Secondary(pub u32);

impl Secondary {
    pub fn admit() -> Self {
        static LAST: AtomicU32 = AtomicU32::new(PRIMARY);
        let number = LAST.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&ALIVE).insert(number);
        Self(number)
    }

    pub fn any() -> bool {
        !lock(&ALIVE).is_empty()
    }

    /// Whether the process with this number was a secondary, and has ended.
    pub fn has_ended(number: u32) -> bool {
        number > PRIMARY && !lock(&ALIVE).contains(&number)
    }
}

impl Drop for Secondary {
    fn drop(&mut self) {
        lock(&ALIVE).remove(&self.0);
    }
}
