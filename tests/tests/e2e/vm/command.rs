//! `pollux vm` as a command: what it passes in and out, how it fails, and what it leaves.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use pollux_tests::built::{pollux, pollux_path};
use pollux_tests::capture::Scratch;
use pollux_tests::guest::in_guest;
use pollux_tests::process::{Running, run};
use procfs::process::{Process, all_processes};

fn scratch() -> Scratch {
    Scratch::with_input(&[])
}

#[test]
fn what_a_guest_cannot_have_is_refused_before_it_boots() {
    for (arguments, cause) in [
        ("", "add one with --sim"),
        ("--sim memlock=1M", "set the limit there, with prlimit"),
        ("--sim ports=2", "`ports=` is not for a guest"),
        ("--sim peer=1", "there is no such port"),
        ("--sim rx=absent.pcap", "absent.pcap"),
        ("--sim seed=1 --share /", "the guest has its own"),
        ("--sim seed=1 --kernel 2.6.0", "cannot boot kernel 2.6.0"),
    ] {
        run(&mut pollux(&format!("vm {arguments} -- true"))).failed_with(cause);
    }
    run(&mut pollux("vm-init")).failed_with("only `pollux vm` runs this");
}

#[test]
fn a_missing_program_is_named_by_its_package() {
    let scratch = scratch();
    let attempt = || {
        run(in_guest(&[""], &scratch)
            .arg("true")
            .env("PATH", scratch.as_ref()))
    };
    attempt().failed_with("install the package qemu-system-x86");
    symlink("/bin/false", scratch.path("qemu-system-x86_64")).unwrap();
    attempt().failed_with("busybox is not in PATH; install the package busybox-static");
    symlink("/bin/false", scratch.path("busybox")).unwrap();
    attempt().failed_with("needs shared libraries; install the package busybox-static");
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn an_ordinary_user_gets_arguments_streams_files_and_status_through_exactly() {
    let (scratch, elsewhere) = (scratch(), tempfile::tempdir().unwrap());
    let directory = scratch.path("a,b c");
    fs::create_dir(&directory).unwrap();
    for path in [scratch.as_ref(), elsewhere.path(), &directory] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let program = scratch.path("pollux");
    fs::copy(pollux_path(), &program).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let input: Vec<u8> = (0..1 << 20).map(|_| random.u8(..)).collect();
    fs::write(scratch.path("input"), &input).unwrap();

    let mut command = Command::new("bash");
    command.args(["-c", r#""$@" <../input >../output 2>../errors"#, "-"]);
    if Process::myself().unwrap().uid().unwrap() == 0 {
        command.args([
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ]);
    }
    let script = r#"cat; printf '[%s]' "$@" "$WORD" $UID "$(readlink -f "$(command -v pollux)")" >&2
        echo kept >made; echo lost >"$ELSEWHERE/made" && exit 42"#;
    command
        .arg(&program)
        .args(["vm", "--sim", "", "--", "bash", "-c", script, "-"]);
    command
        .args(["", "a  b", "$(id)\n'", "--sim"])
        .arg(OsStr::from_bytes(b"\xff"));
    command
        .env("WORD", "passed")
        .env("ELSEWHERE", elsewhere.path());
    let status = run(command.current_dir(&directory)).status;

    let read = |name| fs::read(scratch.path(name)).unwrap();
    let words = b"[][a  b][$(id)\n'][--sim][\xff][passed][0][";
    let errors = [words, program.as_os_str().as_bytes(), b"]"].concat();
    assert_eq!(
        read("errors").escape_ascii().to_string(),
        errors.escape_ascii().to_string()
    );
    assert_eq!(status.code(), Some(42));
    assert!(read("output") == input);
    assert_eq!(read("a,b c/made"), b"kept\n");
    assert!(!elsewhere.path().join("made").exists());
}

/// Starts a guest whose command prints `waiting`, and returns it with its QEMU.
fn waiting(scratch: &Scratch, script: &str) -> (Running, Process) {
    let mut command = in_guest(&[""], scratch);
    let mut vm = Running::spawn(
        command
            .args(["bash", "-c", script])
            .env("TMPDIR", scratch.as_ref()),
    );
    vm.wait_for_output("waiting");
    let is_child = |it: &Process| it.stat().is_ok_and(|stat| stat.ppid as u32 == vm.id());
    let qemu = all_processes().unwrap().flatten().find(is_child).unwrap();
    (vm, qemu)
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn signals_reach_the_command_and_nothing_outlives_the_run() {
    const STUBBORN: &str = "trap 'echo heard' INT; echo waiting; while :; do sleep 1; done";
    let scratch = scratch();
    let (mut vm, qemu) = waiting(&scratch, STUBBORN);
    vm.signal(libc::SIGINT);
    vm.wait_for_output("heard");
    assert_eq!(vm.interrupt().status.code(), Some(130));
    assert!(!qemu.is_alive());

    let (vm, qemu) = waiting(&scratch, STUBBORN);
    vm.signal(libc::SIGKILL);
    vm.finish();
    let mut clock = Running::spawn(&mut Command::new("cat"));
    clock.wait_until("QEMU's end", |_| !qemu.is_alive());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1, "only in.pcap");
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn a_guest_that_fails_shows_its_console() {
    let scratch = scratch();
    let crash = ["bash", "-c", "echo c >/proc/sysrq-trigger"];
    let panicked = run(in_guest(&[""], &scratch).args(crash));
    panicked
        .failed_with("stopped before its command had ended")
        .printed("Kernel panic");

    // This QEMU never starts its processors.
    let paused = scratch.path("qemu-system-x86_64");
    let script = "#!/bin/sh\necho paused >&2\nPATH=${PATH#*:} exec qemu-system-x86_64 -S \"$@\"\n";
    fs::write(&paused, script).unwrap();
    fs::set_permissions(&paused, fs::Permissions::from_mode(0o755)).unwrap();
    let hung =
        run(&mut scratch.shell("PATH=$PWD:$PATH pollux vm --sim '' --boot-timeout 3 -- true"));
    hung.failed_with("has not booted after 3s")
        .printed("paused");

    let absent = run(in_guest(&[""], &scratch).arg("no-such-program"));
    assert_eq!(
        absent.printed("cannot run no-such-program").status.code(),
        Some(127)
    );
}

#[test]
#[ignore = "scripts/test-vm runs it"]
fn a_terminal_gets_a_shell_and_a_reader_that_leaves_ends_the_writer() {
    let scratch = scratch();
    let line = "stty rows 31 cols 97; SHELL=/bin/sh pollux vm --sim seed=1";
    let mut terminal =
        Running::spawn(&mut scratch.shell(&format!("script -qec '{line}' /dev/null")));
    terminal.wait_for_output("# ");
    terminal.type_line("stty size; sh -c 'echo sleeping $((6 * 7)); exec sleep 1000'");
    terminal.wait_for_output("sleeping 42");
    terminal.type_line("\x03");
    terminal.wait_until("the next prompt", |it| {
        it.output().matches("# ").count() > 1
    });
    terminal.type_line("exit 7");
    assert_eq!(terminal.finish().printed("31 97").status.code(), Some(7));

    let cut = run(&mut scratch.shell("pollux vm --sim '' -- yes | head -n 1"));
    assert_eq!(
        (cut.stdout.as_str(), cut.status.code()),
        ("y\n", Some(128 + libc::SIGPIPE))
    );
}
