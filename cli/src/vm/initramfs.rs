//! The guest's first files. They mount the host's, and hand over to this program there.

use std::env;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use super::kernel::Kernel;
use super::tools;

const PROGRAM: u32 = 0o100_755;
const FILE: u32 = 0o100_644;

pub fn build(kernel: &Kernel) -> Result<Vec<u8>> {
    let pollux = env::current_exe().context("cannot find the pollux executable")?;
    let mut archive = Vec::new();
    let mut add = |name: &str, mode, bytes: &[u8]| {
        let entry = NewcBuilder::new(name).mode(mode);
        let mut entry = entry.write(&mut archive, bytes.len().try_into()?);
        entry.write_all(bytes)?;
        entry.finish()?;
        anyhow::Ok(())
    };
    add("init", PROGRAM, include_bytes!("init/first.sh"))?;
    add("busybox", PROGRAM, &tools::static_busybox()?)?;
    add("pollux-path", FILE, pollux.as_os_str().as_bytes())?;
    for (place, module) in kernel.boot_modules()?.iter().enumerate() {
        add(&format!("{place:02}.ko"), FILE, module)?;
    }
    cpio::newc::trailer(&mut archive)?;
    Ok(archive)
}
