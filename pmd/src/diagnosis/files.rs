//! The kernel's text files. One that cannot be read says nothing, and so gives no finding.

use std::fs;
use std::path::{Path, PathBuf};

use pollux_ethdev::pci::sysfs_root;

pub(super) fn text(path: impl AsRef<Path>) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.trim().to_owned()
}

/// The value of a `key: value` line.
pub(super) fn field(file: &str, key: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned());
    text(file).lines().find_map(value)
}

pub(super) fn process_status(key: &str) -> Option<String> {
    field("/proc/self/status", key)
}

/// The number at the start of text such as `8.0 GT/s PCIe`.
pub(super) fn leading_number(text: String) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}

pub(super) fn names(directory: impl AsRef<Path>) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// The last part of a symbolic link's target.
pub(super) fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

pub(super) fn interface_directory(interface: &str) -> PathBuf {
    sysfs_root().join("class/net").join(interface)
}
