//! Memory as the card reaches it: by its address in this process.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::card::bus::Memory;

pub(super) fn page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// As `ptr::copy_nonoverlapping`, with no call for the smallest frames.
#[inline(always)]
unsafe fn copy(source: *const u8, target: *mut u8, length: usize) {
    // SAFETY: both ranges have `length` bytes and are apart, and each half lies inside them.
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

/// A range that stays mapped for the card. Every access is checked against its bounds.
#[derive(Default)]
pub(crate) struct Pinned {
    address: usize,
    length: usize,
}

impl Pinned {
    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.address..self.address + self.length
    }

    /// Takes a range, or nothing if part of it is not mapped.
    ///
    /// # Safety
    /// The range must stay mapped, and open to the card's reads and writes, while the result is used.
    pub(super) unsafe fn new(address: usize, length: usize) -> Option<Self> {
        let (start, end) = (address & !(page_size() - 1), address.checked_add(length)?);
        // SAFETY: an asynchronous msync changes nothing; it only fails on unmapped pages.
        let mapped = unsafe { libc::msync(start as *mut _, end - start, libc::MS_ASYNC) } == 0;
        mapped.then_some(Self { address, length })
    }

    /// Whether the program may write its first page and its last.
    pub(super) fn is_writable(&self) -> bool {
        const ADD_NOTHING: libc::c_int = libc::FUTEX_OP_ADD << 28;
        let command = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
        let ends = [self.address, self.address + self.length.saturating_sub(1)];
        ends.map(|address| address & !3).into_iter().all(|word| {
            // SAFETY: the kernel adds zero to the word atomically, or gives EFAULT.
            unsafe { libc::syscall(libc::SYS_futex, word, command, 0, 0, word, ADD_NOTHING) >= 0 }
        })
    }

    #[inline(always)]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        let fits = offset <= self.length && length <= self.length - offset;
        assert!(fits, "the card stays inside lent memory");
        ptr::with_exposed_provenance_mut(self.address + offset)
    }

    #[inline]
    fn atomic<T>(&self, offset: usize) -> &T {
        let word = self.at(offset, size_of::<T>()).cast::<T>();
        assert!(word.is_aligned());
        // SAFETY: in bounds and aligned, and `T` is only ever an atomic integer.
        unsafe { &*word }
    }
}

impl Memory for Pinned {
    #[inline]
    fn len(&self) -> usize {
        self.length
    }

    #[inline]
    fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `at` gives `N` mapped bytes, and an array of bytes needs no alignment.
        unsafe { self.at(offset, N).cast::<[u8; N]>().read() }
    }

    #[inline(always)]
    fn append(&self, offset: usize, length: usize, bytes: &mut Vec<u8>) {
        let source = self.at(offset, length);
        bytes.reserve(length);
        // SAFETY: `at` gave mapped bytes; the room was just reserved, and is filled before it counts.
        unsafe {
            copy(source, bytes.as_mut_ptr().add(bytes.len()), length);
            bytes.set_len(bytes.len() + length);
        }
    }

    #[inline(always)]
    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` gives mapped bytes of the program's, and `bytes` belongs to the card.
        unsafe { copy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    #[inline]
    fn load_be32(&self, offset: usize) -> u32 {
        u32::from_be(self.atomic::<AtomicU32>(offset).load(Ordering::Acquire))
    }

    #[inline(always)]
    fn publish_line(&self, offset: usize, [first @ .., last]: [u64; 8]) {
        let (address, length) = (self.at(offset, 64).addr(), 64);
        let line = Self { address, length };
        for (index, word) in first.into_iter().enumerate() {
            line.write(index * 8, &word.to_le_bytes());
        }
        line.register(56).store(last.to_le(), Ordering::Release);
    }

    #[inline]
    fn register(&self, offset: usize) -> &AtomicU64 {
        self.atomic(offset)
    }
}

/// The card's view of the pages that a program maps from its device file.
pub(super) struct Bar(Mapping);

impl Bar {
    pub fn map(file: &File, pages: usize) -> io::Result<Self> {
        let length = pages * page_size();
        file.set_len(length as u64)?;
        Mapping::new(Some((file, 0)), length).map(Self)
    }

    /// # Safety
    /// The result must not be used once `self` is dropped.
    pub unsafe fn page(&self, index: usize) -> Pinned {
        // SAFETY: the conditions are the same.
        unsafe { self.part(index * page_size(), page_size()) }
    }

    /// # Safety
    /// As for `page`.
    pub unsafe fn part(&self, offset: usize, length: usize) -> Pinned {
        let address = self.0.at(offset, length).addr();
        Pinned { address, length }
    }
}

/// Memory that stays mapped until this is dropped.
pub(super) struct Mapping(Pinned);

impl Mapping {
    /// Shares a file from an offset on. With no file, the memory is new.
    pub fn new(file: Option<(&File, i64)>, length: usize) -> io::Result<Self> {
        let (flags, fd, offset) = match file {
            Some((file, offset)) => (libc::MAP_SHARED, file.as_raw_fd(), offset),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0),
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, fd, offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let address = start.expose_provenance();
        Ok(Self(Pinned { address, length }))
    }
}

impl Deref for Mapping {
    type Target = Pinned;

    fn deref(&self) -> &Pinned {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and no page of it outlives `self`.
        unsafe { libc::munmap(self.0.at(0, 0).cast(), self.0.length) };
    }
}
