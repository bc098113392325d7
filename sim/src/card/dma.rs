//! The card's only way into the program's memory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

pub(crate) fn page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// As `ptr::copy_nonoverlapping`, with no call for the smallest frames.
#[inline(always)]
unsafe fn copy(source: *const u8, target: *mut u8, length: usize) {
    // SAFETY: our caller vouches for both ranges, and each half lies inside them.
    unsafe {
        if (32..=64).contains(&length) {
            for offset in [0, length - 32] {
                ptr::copy_nonoverlapping(source.add(offset), target.add(offset), 32);
            }
        } else {
            ptr::copy_nonoverlapping(source, target, length);
        }
    }
}

/// A range that the program lent to the card. Every access is checked against its bounds.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    address: usize,
    length: usize,
}

impl Memory {
    /// Takes a range, or nothing if part of it is not mapped.
    ///
    /// # Safety
    /// The range must stay mapped, and open to the card's reads and writes, while any copy of the
    /// result is in use.
    pub unsafe fn pin(address: u64, length: u64) -> Option<Self> {
        let (address, length) = (
            usize::try_from(address).ok()?,
            usize::try_from(length).ok()?,
        );
        let end = address.checked_add(length)?;
        let start = address & !(page_size() - 1);
        // SAFETY: an asynchronous msync changes nothing; it only fails on unmapped pages.
        let mapped = unsafe { libc::msync(start as *mut _, end - start, libc::MS_ASYNC) } == 0;
        mapped.then_some(Self { address, length })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
        let fits = offset <= self.length && length <= self.length - offset;
        fits.then(|| Self {
            address: self.address + offset,
            length,
        })
    }

    #[inline]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        let part = self
            .part(offset, length)
            .expect("the card stays inside lent memory");
        ptr::with_exposed_provenance_mut(part.address)
    }

    #[inline]
    pub fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `at` checked the bounds, and `pin`'s caller vouches for the range.
        unsafe { self.at(offset, N).cast::<[u8; N]>().read() }
    }

    /// Appends the whole range to `bytes`.
    #[inline(always)]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.length);
        // SAFETY: as in `read`; the room was just reserved, and is filled before it is claimed.
        unsafe {
            let end = bytes.as_mut_ptr().add(bytes.len());
            copy(self.at(0, self.length), end, self.length);
            bytes.set_len(bytes.len() + self.length);
        }
    }

    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let target = self.at(offset, bytes.len());
        // SAFETY: as in `read`; `bytes` belongs to the card, so the two do not overlap.
        unsafe { copy(bytes.as_ptr(), target, bytes.len()) }
    }

    #[inline]
    fn atomic<T>(&self, offset: usize) -> &T {
        let word = self.at(offset, size_of::<T>()).cast::<T>();
        assert!(word.is_aligned());
        // SAFETY: in bounds and aligned, and `T` is only ever an atomic integer.
        unsafe { &*word }
    }

    /// Reads a doorbell word. What the program wrote before it is visible afterwards.
    #[inline]
    pub fn load_be32(&self, offset: usize) -> u32 {
        u32::from_be(self.atomic::<AtomicU32>(offset).load(Ordering::Acquire))
    }

    /// Writes little-endian words, of which the last becomes visible after everything else.
    #[inline(always)]
    pub fn publish_line(&self, offset: usize, words: [u64; 8]) {
        let [first @ .., last] = words;
        let line = self
            .part(offset, 64)
            .expect("the card stays inside lent memory");
        for (index, word) in first.into_iter().enumerate() {
            line.write(index * 8, &word.to_le_bytes());
        }
        line.atomic::<AtomicU64>(56)
            .store(last.to_le(), Ordering::Release);
    }

    pub fn store_be64(&self, offset: usize, value: u64) {
        self.atomic::<AtomicU64>(offset)
            .store(value.to_be(), Ordering::Release);
    }

    /// Takes what was last written to a register, and clears it to notice the next write.
    #[inline]
    pub fn take_be64(&self, offset: usize) -> Option<u64> {
        let register = self.atomic::<AtomicU64>(offset);
        let written = register.load(Ordering::Relaxed) != 0;
        written.then(|| u64::from_be(register.swap(0, Ordering::AcqRel)))
    }
}

/// The card's view of the pages that a program maps from its device file.
pub(crate) struct Bar(Memory);

impl Bar {
    pub fn map(file: &File, pages: usize) -> io::Result<Self> {
        let length = pages * page_size();
        file.set_len(length as u64)?;
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: a new mapping, at an address of the kernel's choice.
        match unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(Memory {
                address: start.expose_provenance(),
                length,
            })),
        }
    }

    /// # Safety
    /// The result must not be used once `self` is dropped.
    pub unsafe fn page(&self, index: usize) -> Option<Memory> {
        self.0.part(index * page_size(), page_size())
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and `page`'s callers have let go of it.
        unsafe { libc::munmap(self.0.at(0, 0).cast(), self.0.length) };
    }
}
