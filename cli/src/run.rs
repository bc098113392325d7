//! `pollux run`: starts a foreign program with the simulator preloaded.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::ports::SimulatedPorts;

const LIBRARY: &str = "libpollux_sim.so";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    simulated: SimulatedPorts,

    /// The simulator library [default: libpollux_sim.so beside pollux, or in ../lib]
    #[arg(long, value_name = "FILE", env = "POLLUX_SIM_LIBRARY")]
    library: Option<PathBuf>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let specs = &options.simulated.specs;
    ensure!(
        !specs.is_empty(),
        "no simulated port to run on; add one with --sim SPEC, or --sim ''"
    );
    let library = match options.library {
        Some(path) => path
            .canonicalize()
            .with_context(|| path.display().to_string())?,
        None => installed_library()?,
    };

    let mut command = Command::new(&options.program[0]);
    command.args(&options.program[1..]);
    pollux_sim::preload(&mut command, &library, specs)?;
    // The program takes this process's place, so its signals and exit status need no relay.
    let error = command.exec();
    log::error!("cannot run {}: {error}", options.program[0].display());
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    }))
}

fn installed_library() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find the pollux executable")?;
    let multiarch = format!("../lib/{}-linux-gnu", env::consts::ARCH);
    [".", "../lib", "../lib/pollux", "../lib64", &multiarch]
        .iter()
        .find_map(|place| executable.with_file_name(place).join(LIBRARY).canonicalize().ok())
        .with_context(|| {
            format!(
                "{LIBRARY} is neither beside {} nor in ../lib, and `cargo install` installs no \
                 libraries. Build it in a checkout with `cargo build --release -p pollux-sim`, then \
                 copy target/release/{LIBRARY} there or name it with --library; or install the \
                 Debian package",
                executable.display()
            )
        })
}
