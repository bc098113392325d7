//! Tests that need a process to themselves, to count what it holds or to fork it.

use std::process::Command;
use std::{env, thread};

use procfs::process::{Process, VmFlags};

use crate::process::run;

/// Runs the calling test again in a process of its own, and there runs `test`.
#[track_caller]
pub fn alone(test: impl FnOnce()) {
    // With either, no other test runs beside this one.
    if env::args().any(|argument| ["--exact", "--test-threads=1"].contains(&&*argument)) {
        return test();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.arg("--exact").arg(thread::current().name().unwrap());
    run(&mut again).succeeded().printed("1 passed");
}

/// The process's open descriptors, and its mappings of DMA memory and of devices.
pub fn resources() -> (usize, usize) {
    let process = Process::myself().unwrap();
    let flags = process
        .smaps()
        .unwrap()
        .into_iter()
        .map(|it| it.extension.vm_flags);
    let mappings = flags.filter(|it| it.intersects(VmFlags::DC | VmFlags::SH));
    (process.fd_count().unwrap(), mappings.count())
}
