//! Options for DPDK programs under test.

use std::process::Command;

use procfs::process::Process;

use crate::built::build;

/// The processors that this test may use, as a list such as `0-3,8-8`.
pub fn allowed_processors() -> String {
    let status = Process::myself().unwrap().status().unwrap();
    let ranges = status.cpus_allowed_list.unwrap().into_iter();
    let ranges: Vec<_> = ranges
        .map(|(first, last)| format!("{first}-{last}"))
        .collect();
    ranges.join(",")
}

/// EAL options that need no huge pages, share no files with another process, and let two lcores
/// float over the processors that this test may use. The caller adds `-a` or `--no-pci`.
pub fn eal_options() -> Vec<String> {
    let lcores = format!("--lcores=(0,1)@({})", allowed_processors());
    let prefix = format!("--file-prefix=pollux-{:x}", fastrand::u64(..));
    let fixed = ["--no-huge", "-m", "256", "--no-shconf", "--no-telemetry"];
    fixed
        .into_iter()
        .map(String::from)
        .chain([lcores, prefix])
        .collect()
}

/// Adds the EAL options, and loads our driver.
pub fn with_plugin(command: &mut Command) -> &mut Command {
    // By name, since DPDK refuses a path beneath a directory that anyone can write, such as /tmp.
    command.env("LD_LIBRARY_PATH", build("--lib"));
    command
        .args(eal_options())
        .args(["-d", "librte_net_pollux.so"])
}
