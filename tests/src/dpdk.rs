//! Options for DPDK programs under test.

use std::fs;
use std::process::Command;

use crate::built::build;

/// EAL options that need no huge pages, share no files with another process, and let two lcores
/// float over the processors that this test may use. The caller adds `-a` or `--no-pci`.
pub fn eal_options() -> Vec<String> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let processors = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let lcores = format!("--lcores=(0,1)@({})", processors.unwrap().trim());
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
