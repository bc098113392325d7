//! The program's file descriptors that the simulator answers for.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{Outcome, lock, process};

/// The kernel's default ceiling on descriptors.
const LIMIT: usize = 1 << 20;

/// One bit for each key of `TABLE`, so that any other descriptor costs one load and no lock,
/// and `write` and `close` stay safe in signal handlers.
static MARKS: [AtomicU64; LIMIT / 64] = [const { AtomicU64::new(0) }; LIMIT / 64];
static TABLE: Mutex<BTreeMap<RawFd, (Inode, Open)>> = Mutex::new(BTreeMap::new());

pub(crate) type Inode = (libc::dev_t, libc::ino_t);
/// What a descriptor refers to: a device file, a netlink socket or a socket's multicast groups.
type Open = Arc<dyn Any + Send + Sync>;

fn mark(fd: RawFd) -> Option<(&'static AtomicU64, u64)> {
    let fd = usize::try_from(fd).ok()?;
    Some((MARKS.get(fd / 64)?, 1 << (fd % 64)))
}

#[inline]
pub(crate) fn is_marked(fd: RawFd) -> bool {
    mark(fd).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
}

pub(crate) fn inode(fd: RawFd) -> Option<Inode> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `status` has room for the result, and is read only after a success.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some((status.st_dev, status.st_ino))
}

pub(crate) fn insert(fd: RawFd, open: Open) -> Outcome {
    let (word, bit) = mark(fd).ok_or(libc::EMFILE)?;
    let inode = inode(fd).ok_or(libc::EBADF)?;
    let replaced = lock(&TABLE).insert(fd, (inode, open));
    word.fetch_or(bit, SeqCst);
    drop(replaced);
    Ok(())
}

/// The inode is compared because `fclose` and `close_range` close descriptors behind our back.
pub(crate) fn get(fd: RawFd) -> Option<Open> {
    if !is_marked(fd) || process::is_forked() {
        return None;
    }
    let (known, open) = lock(&TABLE).get(&fd).cloned()?;
    if inode(fd) == Some(known) {
        return Some(open);
    }
    remove(fd);
    None
}

pub(crate) fn get_as<T: Any + Send + Sync>(fd: RawFd) -> Option<Arc<T>> {
    get(fd)?.downcast().ok()
}

pub(crate) fn remove(fd: RawFd) {
    if let Some((word, bit)) = mark(fd)
        && !process::is_forked()
    {
        word.fetch_and(!bit, SeqCst);
        // Closing a uverbs file runs the card's code, which must not find the table locked.
        let removed = lock(&TABLE).remove(&fd);
        drop(removed);
    }
}

/// Visits each file of one type once. The lock keeps its descriptor from being closed meanwhile.
pub(crate) fn each<T: Any>(mut visit: impl FnMut(RawFd, &T)) {
    if process::is_forked() {
        return;
    }
    let mut seen = Vec::new();
    for (&fd, (known, open)) in lock(&TABLE).iter() {
        if let Some(file) = open.downcast_ref()
            && !seen.contains(known)
            && inode(fd) == Some(*known)
        {
            seen.push(*known);
            visit(fd, file);
        }
    }
}
