//! `pollux run` as a launcher.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use pollux_tests::built::{on_simulator, pollux, pollux_path, simulator_library};
use pollux_tests::capture::Scratch;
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
