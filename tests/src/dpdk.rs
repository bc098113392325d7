//! Options for DPDK programs under test.

use std::fs;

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
