//! Options for DPDK programs under test, and runs of its examples.

use std::process::Command;

use procfs::process::Process;

use crate::built::build;
use crate::capture::Scratch;
use crate::frames::{self, STRANGER_MAC};
use crate::process::{Finished, Running};

/// Makes DPDK's l2fwd pass frames between two ports unchanged.
pub const L2FWD_OPTIONS: &str = "-p 3 -P -T 0 --no-mac-updating";

/// The processors that this test may use, as a list such as `0-3,8-8`.
pub fn allowed_processors() -> String {
    let status = Process::myself().unwrap().status().unwrap();
    let ranges = status.cpus_allowed_list.unwrap().into_iter();
    let ranges: Vec<_> = ranges
        .map(|(first, last)| format!("{first}-{last}"))
        .collect();
    ranges.join(",")
}

const MEGABYTES: u32 = 256;

/// EAL options that need no huge pages, share no files with another process, and let two lcores
/// float over the processors that this test may use. The caller adds `-a` or `--no-pci`.
pub fn eal_options() -> Vec<String> {
    eal_options_with(MEGABYTES)
}

fn eal_options_with(megabytes: u32) -> Vec<String> {
    let lcores = format!("--lcores=(0,1)@({})", allowed_processors());
    let prefix = format!("--file-prefix=pollux-{:x}", fastrand::u64(..));
    let fixed = [
        "--no-huge",
        "-m",
        &megabytes.to_string(),
        "--no-shconf",
        "--no-telemetry",
    ];
    fixed
        .into_iter()
        .map(String::from)
        .chain([lcores, prefix])
        .collect()
}

/// Adds the EAL options, and loads our driver.
pub fn with_plugin(command: &mut Command) -> &mut Command {
    with_plugin_and_memory(command, MEGABYTES)
}

/// The same with so many megabytes, as later releases refuse a second `-m`.
pub fn with_plugin_and_memory(command: &mut Command, megabytes: u32) -> &mut Command {
    // By name, since DPDK refuses a path beneath a directory that anyone can write, such as /tmp.
    command.env("LD_LIBRARY_PATH", build("--lib"));
    command
        .args(eal_options_with(megabytes))
        .args(["-d", "librte_net_pollux.so"])
}

/// Runs l2fwd or l3fwd until it has forwarded the scratch directory's capture. Returns what it sent too.
pub fn forward_capture(example: &mut Command, scratch: &Scratch) -> (Finished, Vec<Vec<u8>>) {
    let mut program = Running::spawn(example);
    scratch.release_on(&mut program, "entering main loop");
    program.wait_until("forwarding everything", |_| scratch.output_is_complete());
    (program.interrupt().succeeded(), scratch.take_output())
}

/// Frames that l3fwd's default routes send to port 1.
pub fn for_l3fwd() -> Vec<Vec<u8>> {
    let route_to_port_1 = |flow| {
        let mut frame = frames::udp(STRANGER_MAC, flow, &[1; 50]);
        frame[30..34].copy_from_slice(&[198, 18, 1, 9]);
        frame
    };
    (0..5000).map(route_to_port_1).collect()
}

/// Requires that l3fwd routes from port 0 to port 1. `forward` runs it with these options and frames.
pub fn check_l3fwd(forward: impl FnOnce(&str, &[Vec<u8>]) -> Vec<Vec<u8>>) {
    let input = for_l3fwd();
    let output = forward("-p 3 -P --config=(0,0,0),(1,0,0)", &input);
    assert_eq!(output.len(), input.len());
    for (sent, received) in output.iter().zip(&input) {
        assert_eq!((sent[22], &sent[26..]), (received[22] - 1, &received[26..]));
    }
}
