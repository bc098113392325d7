//! What a file name in a description stands for: a file, a pipe, or a standard stream.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::error::{Flaw, WireError};

pub(crate) const STDIN: &str = "/dev/stdin";
pub(crate) const STDOUT: &str = "/dev/stdout";
/// The kernel's own limit on a chain of links.
const MOST_LINKS: usize = 40;

/// What stays the same under every name and link of a file.
#[derive(PartialEq)]
pub(crate) enum Identity {
    Existing { device: u64, inode: u64 },
    Planned(PathBuf),
}

impl Identity {
    /// Devices such as /dev/null have none, as any number of ports may share one.
    pub fn of(path: &Path) -> Option<Self> {
        match fs::metadata(path) {
            Ok(file) if file.file_type().is_char_device() => None,
            Ok(file) => Some(Self::Existing {
                device: file.dev(),
                inode: file.ino(),
            }),
            Err(_) => {
                // Writing to a link that leads nowhere makes the file at its end.
                let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
                let links = std::iter::successors(std::path::absolute(path).ok(), follow);
                let path = links.take(MOST_LINKS).last()?;
                let directory = path.parent()?.canonicalize().ok()?;
                Some(Self::Planned(directory.join(path.file_name()?)))
            }
        }
    }
}

pub(crate) fn is_same_file(first: &Path, second: &Path) -> bool {
    Identity::of(first).is_some_and(|first| Some(first) == Identity::of(second))
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new(STDIN) || is_same_file(path, STDIN.as_ref()) && is_stream(path)
}

pub(crate) fn is_stdout(path: &Path) -> bool {
    path == Path::new(STDOUT) || is_same_file(path, STDOUT.as_ref())
}

/// Whether it can be read only once, and may keep a reader or writer waiting.
pub(crate) fn is_stream(path: &Path) -> bool {
    let is_stream = |file: Metadata| !file.is_file() && !file.is_dir();
    fs::metadata(path).is_ok_and(is_stream)
}

/// Refuses `output` if it is `input`, a file that the program itself reads.
pub(crate) fn check_apart(output: &Path, input: &Path) -> Result<(), WireError> {
    match is_same_file(output, input) {
        true => Err(Flaw::SameFile("an input of the program").with(output)),
        false => Ok(()),
    }
}
