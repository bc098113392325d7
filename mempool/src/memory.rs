//! Memory that a card may read and write.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::{fmt, io, process};

use procfs::process::Process;
use procfs::{Current, Meminfo};

use crate::error::Error;

const TRANSPARENT_PAGE: usize = 2 << 20;
const SMALLEST_PAGE: usize = 4096;

/// The kind of pages behind some memory. Ordinary pages can halve the packet rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pages {
    /// Reserved huge pages.
    Huge,
    /// Transparent huge pages.
    TransparentHuge,
    /// The system's ordinary pages.
    Ordinary,
}

impl fmt::Display for Pages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Huge => "huge pages",
            Self::TransparentHuge => "transparent huge pages",
            Self::Ordinary => "ordinary pages",
        })
    }
}

/// Zeroed, resident memory on the largest pages to be had, which forked children do not inherit.
#[derive(Debug)]
pub struct DmaMemory {
    start: NonNull<u8>,
    size: usize,
    reserved: bool,
    process: u32,
}

// SAFETY: the value owns its mapping and hands out only a raw pointer.
unsafe impl Send for DmaMemory {}
// SAFETY: a shared reference gives only that pointer and constants.
unsafe impl Sync for DmaMemory {}

impl DmaMemory {
    /// Maps at least `size` bytes, on NUMA node `node` if that has room, else on the caller's.
    ///
    /// # Errors
    /// [`Error::NoMemory`] if the system gives none.
    pub fn new(size: usize, node: Option<u32>) -> Result<Self, Error> {
        let no_memory = |cause| Error::NoMemory { bytes: size, cause };
        // Overcommit would grant the mapping, and the kernel would kill us as we fill it.
        let machine = Meminfo::current().ok();
        if machine
            .as_ref()
            .is_some_and(|it| size as u64 > it.mem_total)
        {
            return Err(no_memory(io::Error::other(
                "the machine has less than that",
            )));
        }
        let size = size.max(1).next_multiple_of(TRANSPARENT_PAGE);
        let huge_page = machine.and_then(|it| it.hugepagesize);
        match huge_page.and_then(|page| Self::huge(size, page as usize, node)) {
            Some(memory) => Ok(memory),
            None => Self::transparent(size, node).map_err(no_memory),
        }
    }

    /// The first byte, aligned to 2 MiB.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The bytes mapped.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The kind of pages obtained. This may have the kernel walk all the process's mappings.
    pub fn pages(&self) -> Pages {
        if self.reserved {
            Pages::Huge
        } else if is_mostly_huge(self.start.addr().get()) == Some(true) {
            Pages::TransparentHuge
        } else {
            Pages::Ordinary
        }
    }

    fn huge(size: usize, page: usize, node: Option<u32>) -> Option<Self> {
        // A small pool should not take a whole gigabyte page.
        if page / 16 > size {
            return None;
        }
        let size = size.next_multiple_of(page);
        // SAFETY: the layout is not empty.
        let start =
            NonNull::new(unsafe { hugepage_rs::alloc(Layout::from_size_align(size, page).ok()?) })?;
        let memory = Self {
            start,
            size,
            reserved: true,
            process: process::id(),
        };
        memory.settle(node).ok().map(|()| memory)
    }

    fn transparent(size: usize, node: Option<u32>) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing, and we unmap only its unaligned ends.
        let start = unsafe {
            let mapped = libc::mmap(
                ptr::null_mut(),
                size + TRANSPARENT_PAGE,
                access,
                kind,
                -1,
                0,
            );
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let lead = mapped.addr().next_multiple_of(TRANSPARENT_PAGE) - mapped.addr();
            libc::munmap(mapped, lead);
            libc::munmap(mapped.add(lead + size), TRANSPARENT_PAGE - lead);
            NonNull::new_unchecked(mapped.add(lead).cast())
        };
        let memory = Self {
            start,
            size,
            reserved: false,
            process: process::id(),
        };
        // A refusal only means ordinary pages, which `pages` reports.
        let _ = memory.advise(libc::MADV_HUGEPAGE);
        memory.settle(node)?;
        Ok(memory)
    }

    /// Places the pages and faults them in.
    fn settle(&self, node: Option<u32>) -> io::Result<()> {
        // Copy-on-write after a fork would move the pages from under the card.
        self.advise(libc::MADV_DONTFORK)?;
        if let Some(node) = node {
            self.prefer(node);
        }
        // Unlike a touch, this gives an error and not SIGBUS when a cgroup denies huge pages.
        match self.advise(libc::MADV_POPULATE_WRITE) {
            Err(unknown) if unknown.raw_os_error() == Some(libc::EINVAL) => {
                for offset in (0..self.size).step_by(SMALLEST_PAGE) {
                    // SAFETY: inside our mapping, which nobody else knows yet.
                    unsafe { self.start.add(offset).write_volatile(0) };
                }
                Ok(())
            }
            result => result,
        }
    }

    fn prefer(&self, node: u32) {
        let mut nodes = [0u64; 16];
        if let Some(word) = nodes.get_mut(node as usize / 64) {
            *word = 1 << (node % 64);
        }
        let (start, bits) = (self.start.as_ptr(), nodes.len() * 64);
        // SAFETY: the range is our mapping, and the mask has that many bits.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                start,
                self.size,
                libc::MPOL_PREFERRED,
                nodes.as_ptr(),
                bits,
                0,
            )
        };
        if result != 0 {
            log::info!(
                "memory is not bound to NUMA node {node}: {}",
                io::Error::last_os_error()
            );
        }
    }

    fn advise(&self, advice: libc::c_int) -> io::Result<()> {
        // SAFETY: the range is our mapping, and no advice used here changes its contents.
        match unsafe { libc::madvise(self.start.as_ptr().cast(), self.size, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for DmaMemory {
    fn drop(&mut self) {
        // A forked child never had the mapping, and may have put something else there.
        if self.process == process::id() {
            // SAFETY: the range is our mapping, of either kind, and this is its last use.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.size) };
        }
    }
}

/// Whether the kernel backed most of the mapping at `address` with transparent huge pages.
fn is_mostly_huge(address: usize) -> Option<bool> {
    let mut mappings = Process::myself().ok()?.smaps().ok()?.into_iter();
    let mapping = mappings.find(|it| (it.address.0..it.address.1).contains(&(address as u64)))?;
    let sizes = mapping.extension.map;
    Some(sizes.get("AnonHugePages")? * 2 > *sizes.get("Size")?)
}
