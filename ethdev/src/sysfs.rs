//! The kernel's text files. One that cannot be read says nothing.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Where sysfs is: `$SYSFS_PATH`, as for libibverbs, or else `/sys`.
pub fn root() -> PathBuf {
    std::env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from)
}

/// A network interface's directory.
pub fn interface(name: &str) -> PathBuf {
    root().join("class/net").join(name)
}

/// A file's text, trimmed.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The last part of a symbolic link's target.
pub fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

/// The names in a directory, sorted.
pub fn names(directory: impl AsRef<Path>) -> Vec<String> {
    try_names(directory.as_ref()).unwrap_or_default()
}

pub(crate) fn try_names(directory: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(directory)?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.collect();
    names.sort();
    Ok(names)
}
