//! C programs that use the simulator through the real libibverbs and libmlx5, with no driver.

use std::process::Command;

/// Builds and runs the cases in `verbs/NAME.c`.
fn run_cases(name: &str) {
    let executable = std::env::current_exe().unwrap();
    let libraries = executable.parent().unwrap();
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = scratch.path().join(name);
    let mut compiler = Command::new("cc");
    compiler
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args("-O1 -Wall -Wextra -Werror -Iinclude".split(' '))
        .args(["cases", "rig", name].map(|file| format!("tests/verbs/{file}.c")))
        .args("-lpollux_sim -lmlx5 -libverbs -pthread -o".split(' '))
        .arg(&program)
        .env("LIBRARY_PATH", libraries);
    let mut cases = Command::new(&program);
    cases
        .env("LD_LIBRARY_PATH", libraries)
        .current_dir(&scratch);
    for mut command in [compiler, cases] {
        let output = command.output().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "{command:?}");
    }
}

#[test]
fn refuses_what_the_kernel_refuses() {
    run_cases("refusals");
}

#[test]
fn devx_is_offered_as_the_kernel_offers_it() {
    run_cases("devx");
}

#[test]
fn reports_each_breach() {
    run_cases("breaches");
}

#[test]
fn libmlx5_sends_and_receives() {
    run_cases("traffic");
}

#[test]
fn matchers_steer_as_in_linux() {
    run_cases("matchers");
}

#[test]
fn firmware_tables_steer_and_are_judged() {
    run_cases("flow_tables");
}

#[test]
fn blue_flame_copies_are_judged() {
    run_cases("blue_flame");
}

#[test]
fn the_clock_is_set_skewed_and_shown() {
    run_cases("clock");
}

#[test]
fn each_fault_strikes_as_described() {
    run_cases("faults");
}

#[test]
#[ignore = "a measurement: use --release and --nocapture"]
fn speed() {
    run_cases("speed");
}
