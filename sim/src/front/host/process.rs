//! The simulator's standing in this process: on or off, forked, re-entered.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use super::root::Root;
use super::{Outcome, lock};

/// The process that the cards belong to, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);
static ROOT: OnceLock<Root> = OnceLock::new();

/// Starts the cards that a foreign program is to have.
pub(crate) static STARTER: OnceLock<fn()> = OnceLock::new();

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Makes this process the owner, unless a parent already is.
pub(crate) fn claim() {
    let _ = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst);
}

/// A forked child must take none of our locks: a thread that it lacks may hold them.
pub(crate) fn is_forked() -> bool {
    let owner = OWNER.load(SeqCst);
    owner != 0 && owner != std::process::id()
}

/// The directory that stands in for `/`, once the simulator is on.
pub(crate) fn root() -> Option<&'static Path> {
    ROOT.get().map(|root| &*root.path)
}

/// The program is looking for a card. Says whether the simulator is on, or has now come on.
pub(crate) fn ensure_started() -> bool {
    STARTER.get().inspect(|start| start());
    root().is_some()
}

/// Says whether this call made it.
pub(crate) fn make_root() -> io::Result<bool> {
    static SWITCH: Mutex<()> = Mutex::new(());
    claim();
    if is_forked() {
        return Err(io::Error::other(
            "a forked child cannot add a card once its parent has; fork first, or exec",
        ));
    }
    let _alone = lock(&SWITCH);
    Ok(ROOT.get().is_none() && ROOT.set(Root::create()?).is_ok())
}

/// Runs the simulator's side of a call. `None` means that the C library should answer, which it
/// always does for the calls that `work` itself makes. A panic becomes EIO.
pub(crate) fn enter<T>(work: impl FnOnce() -> Option<Outcome<T>>) -> Option<Outcome<T>> {
    if INSIDE.replace(true) {
        return None;
    }
    let outcome = catch_unwind(AssertUnwindSafe(work));
    INSIDE.set(false);
    outcome.unwrap_or(Some(Err(libc::EIO)))
}

/// Runs `work` with the hooks passing this thread's calls through.
pub(crate) fn unhooked<T>(work: impl FnOnce() -> T) -> T {
    let before = INSIDE.replace(true);
    let result = work();
    INSIDE.set(before);
    result
}
