//! `pollux run` as a launcher.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use pollux_tests::built::{example, on_simulator, pollux, pollux_path, simulator_library};
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames;
use pollux_tests::process::{Running, run};

#[test]
fn passes_on_exit_status_and_signals() {
    assert_eq!(
        run(on_simulator(&[""], "sh").args(["-c", "exit 7"]))
            .status
            .code(),
        Some(7)
    );

    let mut shell = Running::spawn(on_simulator(&[""], "sh").args(["-c", "echo ready; read _"]));
    shell.wait_for_output("ready");
    shell.signal(libc::SIGTERM);
    assert_eq!(shell.finish().status.signal(), Some(libc::SIGTERM));

    let missing = run(&mut on_simulator(&[""], "no-such-program")).failed_with("no-such-program");
    assert_eq!(missing.status.code(), Some(127));
}

#[test]
fn refuses_bad_ports_before_starting_the_program() {
    let scratch = Scratch::with_input(&frames::mixed(3, 1));
    for (ports, cause) in [
        ("", "--sim"),
        ("--sim speed=9", "unknown key `speed`"),
        ("--sim rx=absent.pcap", "absent.pcap"),
        ("--sim rx=in.pcap --sim tx=./in.pcap", "would overwrite"),
        ("--sim peer=3", "peer=3"),
    ] {
        run(pollux(&format!("run {ports} -- touch started")).current_dir(&scratch))
            .failed_with(cause);
        assert!(!scratch.path("started").exists());
    }
}

#[test]
fn finds_an_installed_library_or_says_how_to_get_one() {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let install = |file, place| {
        fs::create_dir(prefix.path().join(place).parent().unwrap()).unwrap();
        fs::hard_link(file, prefix.path().join(place)).unwrap();
    };
    let mut command = Command::new(prefix.path().join("bin/pollux"));
    command
        .args(["run", "--sim=", "ibv_devices"])
        .env_remove("POLLUX_SIM_LIBRARY");

    install(pollux_path(), "bin/pollux");
    run(&mut command).failed_with("cargo build --release -p pollux-sim");
    install(simulator_library(), "lib/libpollux_sim.so");
    run(&mut command).succeeded().printed("mlx5_0");
}

const SEND_500: &str =
    "raw_ethernet_bw --client -F -n 500 -E 02:00:00:00:bb:02 -B 02:00:00:00:aa:01";

#[test]
fn the_processes_of_a_run_share_its_capture_and_report() {
    let scratch = Scratch::with_input(&[]);
    let script = format!("ibv_devinfo; timeout 100 {SEND_500}; {SEND_500}; ibv_devinfo");
    let line = format!("pollux run --sim tx=out.pcap,report=report -- sh -ec '{script}'");
    // The second run replaces the files of the first.
    run(&mut scratch.shell(&format!("{line} && {line} && cat report")))
        .succeeded()
        .printed("count sent 1000\n");
    assert_eq!(scratch.take_output().len(), 1000);
}

#[test]
fn a_child_that_looks_at_the_cards_leaves_its_parents_files_alone() {
    let scratch = Scratch::with_input(&[]);
    let script = format!("ls /sys/class/infiniband/* >/dev/null; {SEND_500}; (ibv_devinfo)");
    // Here the shell has cards too, and is the last to end.
    let script = format!("test -d /sys/class/infiniband/mlx5_0; {script}; true");
    let line = format!("pollux run --sim tx=out.pcap,report=report -- bash -ec '{script}'");
    run(&mut scratch.shell(&format!("{line} && cat report")))
        .succeeded()
        .printed("count sent 500\n");
    assert_eq!(scratch.take_output().len(), 500);
}

#[test]
fn a_capture_on_standard_output_has_none_of_the_programs_words() {
    let scratch = Scratch::with_input(&[]);
    for output in [
        "tx=- -- sh -ec \"$SCRIPT\" | cat",
        "tx=/dev/stdout -- sh -ec \"$SCRIPT\"",
    ] {
        let mut command = scratch.shell(&format!("pollux run --sim {output} >out.pcap"));
        command.env("SCRIPT", format!("echo words; {SEND_500}; {SEND_500}"));
        assert!(run(&mut command).succeeded().stderr.contains("words"));
        assert_eq!(scratch.take_output().len(), 1000);
    }
}

#[test]
fn a_capture_on_standard_input_goes_to_the_card_that_is_used() {
    let frames = frames::mixed(500, 2);
    let scratch = Scratch::with_input(&frames);
    let script = "cat; ibv_devinfo; $CAPTURE simeth0 500 out.pcap";
    let line = format!("cat in.pcap | pollux run --sim rx=-,release=go -- sh -ec '{script}'");
    let mut capture = Running::spawn(scratch.shell(&line).env("CAPTURE", example("capture")));
    scratch.release_on(&mut capture, "capturing on");
    capture.finish().succeeded();
    assert_same(&scratch.take_output(), &frames);
}
