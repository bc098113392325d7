//! The simulator's standing in this process: on or off, forked, re-entered, exiting.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::sysfs::Root;
use super::{Errno, registry};

/// The process that the cards belong to, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);
static ROOT: OnceLock<Root> = OnceLock::new();

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A caught panic must not make every later call of the C library fail.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// Makes this process the owner, unless a parent already is.
pub(super) fn claim() {
    let _ = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst);
}

/// A forked child must take none of our locks: a thread that it lacks may hold them.
pub(super) fn is_forked() -> bool {
    let owner = OWNER.load(SeqCst);
    owner != 0 && owner != std::process::id()
}

/// The directory that stands in for `/`, once the simulator is on.
pub(super) fn root() -> Option<&'static Path> {
    ROOT.get().map(Root::path)
}

pub(super) fn switch_on() -> io::Result<()> {
    static SWITCH: Mutex<()> = Mutex::new(());
    claim();
    if is_forked() {
        return Err(io::Error::other(
            "a forked child cannot add a card once its parent has; fork first, or exec",
        ));
    }
    let _alone = lock(&SWITCH);
    if ROOT.get().is_none() {
        let root = Root::create()?;
        ROOT.get_or_init(|| root);
        // SAFETY: `clean_up` takes no arguments and does not unwind.
        unsafe { libc::atexit(clean_up) };
    }
    Ok(())
}

pub(super) extern "C" fn clean_up() {
    if is_forked() {
        return;
    }
    let _ = catch_unwind(|| {
        registry::all()
            .iter()
            .for_each(|entry| entry.hardware.flush())
    });
    if let Some(root) = root() {
        let _ = std::fs::remove_dir_all(root);
    }
}

/// Runs the simulator's side of a call. `None` means that the C library should answer, which it
/// always does for the calls that `work` itself makes. A panic becomes EIO.
pub(super) fn enter<T>(
    work: impl FnOnce() -> Option<Result<T, Errno>>,
) -> Option<Result<T, Errno>> {
    if INSIDE.replace(true) {
        return None;
    }
    let outcome = catch_unwind(AssertUnwindSafe(work));
    INSIDE.set(false);
    outcome.unwrap_or(Some(Err(libc::EIO)))
}

/// Runs `work` with the hooks passing this thread's calls through.
pub(super) fn unhooked<T>(work: impl FnOnce() -> T) -> T {
    let before = INSIDE.replace(true);
    let result = work();
    INSIDE.set(before);
    result
}
