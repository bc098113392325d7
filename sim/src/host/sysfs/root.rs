//! The temporary directory that holds the simulated part of the file system.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

const PREFIX: &str = "pollux-sysfs-";

/// It is locked for as long as its process lives, so an unlocked one is stale.
pub(in crate::host) struct Root {
    path: PathBuf,
    _lock: File,
}

impl Root {
    pub(in crate::host) fn create() -> io::Result<Self> {
        let temporary = std::env::temp_dir();
        Self::create_in(&temporary).map_err(|error| {
            if error.raw_os_error() == Some(libc::EMFILE) {
                return error;
            }
            let place = temporary.display();
            let remedy = "set TMPDIR to a writable directory";
            io::Error::new(
                error.kind(),
                format!("cannot write in {place}: {error}; {remedy}"),
            )
        })
    }

    pub(in crate::host) fn create_in(temporary: &Path) -> io::Result<Self> {
        let temporary = temporary.canonicalize()?;
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let name = format!("{PREFIX}{}-{:x}", std::process::id(), now.subsec_nanos());
        // It takes its name only once locked, or another process could think it stale.
        let (unnamed, path) = (temporary.join(format!(".{name}")), temporary.join(name));
        DirBuilder::new().mode(0o700).create(&unnamed)?;
        let lock = File::open(&unnamed)?;
        lock.lock()?;
        fs::rename(&unnamed, &path)?;
        remove_stale(&temporary, lock.metadata()?.uid());
        super::make_skeleton(&path)?;
        Ok(Self { path, _lock: lock })
    }

    pub(in crate::host) fn path(&self) -> &Path {
        &self.path
    }
}

fn remove_stale(temporary: &Path, user: u32) {
    for entry in fs::read_dir(temporary).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes())
            && entry
                .metadata()
                .is_ok_and(|found| found.is_dir() && found.uid() == user)
            && let Ok(directory) = File::open(entry.path())
            && directory.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
