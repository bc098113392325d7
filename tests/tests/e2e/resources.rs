//! The command when the machine runs short: of room for its output, or of file descriptors.

use std::process::Command;

use pollux_tests::built::pollux_path;
use pollux_tests::process::{Finished, run};

/// `$0` in the script is `pollux`.
fn shell(script: &str) -> Finished {
    run(Command::new("bash").args(["-c", script]).arg(pollux_path()))
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    for arguments in [
        "devices --json",
        "devices --sim=",
        "doctor --sim=",
        "selftest --sim= --only 'one frame'",
        "l2fwd --sim= --duration 0 --json",
        "testpmd --sim= -- --duration 0",
        "testpmd -- --help",
        "bench --slices 1 --packets 100",
        "completions bash",
        "--help",
        "--version",
    ] {
        shell(&format!("$0 {arguments} >/dev/full"))
            .failed_with("cannot write to standard output: No space left");
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    for arguments in ["devices --sim=", "completions bash"] {
        let script = format!("exec > >(true); wait $!; $0 {arguments}");
        assert_eq!(shell(&script).succeeded().stderr, "");
    }
}

#[test]
fn a_low_limit_on_open_files_is_named_whatever_it_stops() {
    let mut misleading = Vec::new();
    for arguments in [
        "devices --sim= --sim=",
        "doctor --sim=",
        "l2fwd --sim gen=64 --sim= --sleep --duration 0",
        "testpmd --sim= -- --duration 0",
        "selftest --sim= --only interrupt",
    ] {
        // Below 4, the dynamic loader cannot start a program.
        let enough = (4..64).find(|limit| {
            let finished = shell(&format!("ulimit -n {limit}; exec $0 {arguments}"));
            let said = finished.stdout + &finished.stderr;
            let sound = match finished.status.code() {
                Some(0) => said.contains("0000:7f:00.0") || said.contains("Port 0"),
                Some(1) => said.contains(&format!("open files is {limit}")),
                _ => false,
            };
            misleading.extend((!sound).then(|| format!("{arguments}, {limit}: {said}")));
            finished.status.success()
        });
        assert!(enough.is_some(), "{arguments}");
    }
    assert!(misleading.is_empty(), "{}", misleading.join("\n"));
}
