//! What the processes under one `pollux run` know of the files that they share.
//!
//! Each has cards of its own. The first to write an output replaces it, and the others add to it.

use std::fmt::Write as _;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};

use super::pipe::Opener;

/// Above the numbers that shell scripts redirect.
const FIRST_LENT: RawFd = 64;
const LENT: &str = "lent";
const OUTPUT: &str = "output";

/// One line for each file: its kind, its state when the run began, and its path. A program with
/// a simulator of its own has none.
#[derive(Default)]
pub(crate) struct Run(pub String);

fn identity(file: &Metadata) -> String {
    format!("{}:{}", file.dev(), file.ino())
}

/// Changes with every write.
pub(super) fn stamp(file: &Metadata) -> String {
    let (length, seconds, nanoseconds) = (file.len(), file.mtime(), file.mtime_nsec());
    format!("{}:{length}:{seconds}.{nanoseconds}", identity(file))
}

impl Run {
    pub fn is_shared(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn add_output(&mut self, path: &Path) {
        let state = fs::metadata(path).map_or("absent".into(), |file| stamp(&file));
        _ = writeln!(self.0, "{OUTPUT} {state} {}", path.display());
    }

    /// Copies a standard stream to a descriptor that the program inherits, and returns its path.
    pub fn lend(&mut self, stream: BorrowedFd) -> io::Result<PathBuf> {
        let copy = |lowest| fcntl(stream, FcntlArg::F_DUPFD(lowest));
        let copy = copy(FIRST_LENT).or_else(|_| copy(libc::STDERR_FILENO + 1))?;
        let path = format!("/proc/{}/fd/{copy}", std::process::id());
        _ = writeln!(self.0, "{LENT} {} {path}", identity(&fs::metadata(&path)?));
        Ok(path.into())
    }

    fn state(&self, kind: &str, path: &Path) -> Option<String> {
        self.0.lines().find_map(|line| {
            let (state, name) = line.strip_prefix(kind)?.trim_start().split_once(' ')?;
            (Path::new(name) == path).then(|| state.to_owned())
        })
    }

    /// An output's [`stamp`] when the run began.
    pub(super) fn first_stamp(&self, path: &Path) -> Option<String> {
        self.state(OUTPUT, path)
    }

    /// Opens `path`, if it came from [`Self::lend`].
    pub(super) fn lent(&self, path: &Path, options: OpenOptions) -> Option<Opener> {
        let (wanted, path) = (self.state(LENT, path)?, path.to_owned());
        let fd: RawFd = path.file_name()?.to_str()?.parse().ok()?;
        Some(Box::new(move || {
            let is_lent = |path: &Path| fs::metadata(path).is_ok_and(|it| identity(&it) == wanted);
            if is_lent(format!("/proc/self/fd/{fd}").as_ref()) {
                // SAFETY: the descriptor has just been seen open, and the program knows nothing of it.
                let inherited = unsafe { BorrowedFd::borrow_raw(fd) };
                inherited.try_clone_to_owned().map(File::from)
            } else if is_lent(&path) {
                // A wrapper has closed this process's copy.
                options.open(path)
            } else {
                Err(io::Error::other(
                    "the program has closed the descriptor that stands for `-`; name a FIFO",
                ))
            }
        }))
    }
}
