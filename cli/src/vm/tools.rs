//! The host's programs that a guest needs.

use std::env;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};

/// Where Debian has what is not in an ordinary user's `PATH`.
pub const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Each format's first bytes, its program and that program's package.
const PACKERS: [(&[u8], &str, &str); 3] = [
    (b"\xfd7zXZ", "xz", "xz-utils"),
    (b"\x28\xb5\x2f\xfd", "zstd", "zstd"),
    (b"\x1f\x8b", "gzip", "gzip"),
];

pub fn program(name: &str, package: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
    let mut places = env::split_paths(&path).map(|place| place.join(name));
    let found = places.find(|it| it.is_file());
    found.with_context(|| format!("{name} is not in PATH; install the package {package}"))
}

/// A busybox that runs with no other file.
pub fn static_busybox() -> Result<Vec<u8>> {
    let path = program("busybox", "busybox-static")?;
    let bytes = read(&path)?;
    // The name of a program's loader follows its headers.
    let names_loader = |bytes: &[u8]| bytes.starts_with(b"/ld-");
    ensure!(
        !bytes.windows(4).take(4096).any(names_loader),
        "{} needs shared libraries; install the package busybox-static",
        path.display()
    );
    Ok(bytes)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A file that has no name, and so goes with the last process that has it open.
pub fn memory_file(bytes: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("pollux-vm", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Leaves bytes that are in no known format as they are.
pub fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let Some((_, name, package)) = PACKERS.iter().find(|it| bytes.starts_with(it.0)) else {
        return Ok(bytes);
    };
    let mut packer = Command::new(program(name, package)?);
    let done = packer.arg("-dc").stdin(memory_file(&bytes)?).output()?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{}", complaint.trim_end());
    Ok(done.stdout)
}
