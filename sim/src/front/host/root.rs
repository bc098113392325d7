//! The temporary directory that holds the simulated part of the file system.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const PREFIX: &str = "pollux-sysfs-";
const SKELETON: [&str; 8] = [
    "dev/infiniband",
    "sys/bus/pci/devices",
    "sys/bus/pci/drivers/mlx5_core",
    "sys/bus/pci/drivers/vfio-pci",
    "sys/class/infiniband",
    "sys/class/infiniband_verbs",
    "sys/class/net",
    "sys/module/mlx5_core",
];

/// It is locked for as long as its process lives, so an unlocked one is stale.
pub(crate) struct Root {
    pub path: PathBuf,
    _lock: File,
}

impl Root {
    pub fn create() -> io::Result<Self> {
        let temporary = std::env::temp_dir();
        Self::create_in(&temporary).map_err(|error| {
            if error.raw_os_error() == Some(libc::EMFILE) {
                return error;
            }
            let (place, remedy) = (temporary.display(), "set TMPDIR to a writable directory");
            let words = format!("cannot write in {place}: {error}; {remedy}");
            io::Error::new(error.kind(), words)
        })
    }

    pub(crate) fn create_in(temporary: &Path) -> io::Result<Self> {
        let temporary = temporary.canonicalize()?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{PREFIX}{}-{:x}", std::process::id(), now.subsec_nanos());
        // It takes its name only once locked, or another process could think it stale.
        let (unnamed, path) = (temporary.join(format!(".{name}")), temporary.join(name));
        DirBuilder::new().mode(0o700).create(&unnamed)?;
        let lock = File::open(&unnamed)?;
        lock.lock()?;
        fs::rename(&unnamed, &path)?;
        remove_stale(&temporary, lock.metadata()?.uid());
        for directory in SKELETON {
            fs::create_dir_all(path.join(directory))?;
        }
        fs::write(path.join("sys/class/infiniband_verbs/abi_version"), "6\n")?;
        Ok(Self { path, _lock: lock })
    }
}

fn remove_stale(temporary: &Path, user: u32) {
    for entry in fs::read_dir(temporary).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && let Ok(found) = entry.metadata()
            && found.is_dir()
            && found.uid() == user
            && let Ok(directory) = File::open(entry.path())
            && directory.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
