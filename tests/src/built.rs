//! The workspace's own programs, built on first use so that no test runs a stale one.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// The top of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A command that will run cargo.
pub fn outside_cargo(program: &str) -> Command {
    let mut command = Command::new(program);
    // Build scripts watch what cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        let set_by_cargo = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "LD_LIBRARY_PATH"]
            .into_iter()
            .any(set_by_cargo)
        {
            command.env_remove(name);
        }
    }
    command
}

/// Builds what `targets` selects, such as `--lib`, and returns the profile's directory.
pub fn build(targets: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

    let directory = env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    let mut built = BUILT.lock().expect("an earlier build failed");
    if built.insert(targets.to_owned()) {
        let profile = directory
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .replace("debug", "dev");
        let mut cargo = outside_cargo(env!("CARGO"));
        // Naming this test too selects the same features as `cargo test` did.
        cargo.args([
            "build",
            "--workspace",
            "--test",
            "e2e",
            "--profile",
            &profile,
        ]);
        let output = cargo
            .args(targets.split(' '))
            .current_dir(workspace())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    directory
}

/// The `pollux` executable.
pub fn pollux_path() -> PathBuf {
    build("--bin pollux").join("pollux")
}

/// The library that `pollux run` preloads.
pub fn simulator_library() -> PathBuf {
    pollux_path().with_file_name("deps/libpollux_sim.so")
}

/// One of the programs in `examples/`.
pub fn example(name: &str) -> PathBuf {
    build("--examples").join("examples").join(name)
}

/// `pollux` with these arguments, which are split at spaces.
pub fn pollux(arguments: &str) -> Command {
    let mut command = Command::new(pollux_path());
    command
        .env("POLLUX_SIM_LIBRARY", simulator_library())
        .args(arguments.split_whitespace());
    command
}

/// `pollux run` with one simulated port for each SPEC, up to the program's own arguments.
pub fn on_simulator(specs: &[&str], program: impl AsRef<Path>) -> Command {
    let mut command = pollux("run");
    command
        .args(specs.iter().flat_map(|spec| ["--sim", spec]))
        .arg("--")
        .arg(program.as_ref());
    command
}
