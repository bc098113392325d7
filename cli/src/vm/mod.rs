//! `pollux vm`: runs a command under the distribution's kernel, with simulated cards as its only
//! network devices.
//!
//! | Module | Job |
//! |---|---|
//! | `session` | the host's side of the command: its streams, signals and exit status |
//! | `init` | the guest's side, as its process 1 |
//! | `job`, `message` | what those two tell each other |
//! | `qemu` | the machine, and its console |
//! | `initramfs`, `kernel`, `tools` | what it boots from, all found on the host |

pub mod init;
mod initramfs;
mod job;
mod kernel;
mod message;
mod qemu;
mod session;
mod tools;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, value_parser};
use pollux_sim::{PciCards, StandardStreams};

use crate::ports::SimulatedPorts;
use job::{Job, Streams};
use kernel::Kernel;
use qemu::Machine;

/// The guest has its own of these.
const UNSHARED: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    simulated: SimulatedPorts,

    /// Let the guest write to this directory, as to the current one
    #[arg(long, value_name = "DIRECTORY")]
    share: Vec<PathBuf>,

    /// Boot this kernel of those in /lib/modules [default: the newest that has the drivers]
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,

    /// The guest's memory, of which a quarter is huge pages
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u32).range(512..=65536))]
    memory: u32,

    /// The guest's processors, which take turns on one of the host's
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=8))]
    cpus: u8,

    /// Use KVM in place of emulation; the guest then has one processor
    #[arg(long, conflicts_with = "cpus")]
    kvm: bool,

    /// Give up if the command has not started after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    boot_timeout: u32,

    /// The command and its arguments [default: a shell]
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let specs = &options.simulated.specs;
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the guest runs this machine's programs, and can only be an x86-64 one"
    );
    ensure!(
        !specs.is_empty(),
        "no simulated port for the guest; add one with --sim SPEC, or --sim ''"
    );
    let directory = env::current_dir().context("cannot find the current directory")?;
    let shares = shares(&directory, &options.share)?;
    let cards = PciCards::new(specs)?;
    StandardStreams::of(specs).leave()?;

    let machine = Machine {
        kernel: Kernel::find(options.kernel.as_deref())?,
        memory: options.memory,
        cpus: options.cpus,
        kvm: options.kvm,
        shares: &shares,
    };
    let mtus = cards.mtus();
    let guest = machine.start(cards)?;
    let mut command = options.command;
    if command.is_empty() {
        command.push(env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into()));
    }
    let job = Job {
        command,
        environment: env::vars_os().collect(),
        directory,
        shares,
        mtus,
        streams: Streams::of_this_process(),
    };
    let patience = Duration::from_secs(options.boot_timeout.into());
    let outcome = session::run(&guest.control, &guest.input, &job, patience);
    let went_well = matches!(outcome, Ok(0));
    let (written, console) = guest.end(went_well);
    let status = outcome.map_err(|it| anyhow!("{it:#}. Its console showed last:\n{console}"))?;
    written?;
    Ok(ExitCode::from(status))
}

/// The directories that the guest can write to. None lies inside another.
fn shares(current: &Path, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let can_share = |path: &Path| {
        let is_own = UNSHARED.iter().any(|own| path.starts_with(own));
        path.parent().is_some() && (!is_own || path.starts_with("/dev/shm"))
    };
    let mut shares = Vec::from_iter(can_share(current).then(|| current.to_owned()));
    if shares.is_empty() {
        let shown = current.display();
        log::warn!(
            "what the guest writes in {shown} is lost; run from another directory to keep it"
        );
    }
    for path in named {
        let refusal = || format!("cannot share {}", path.display());
        let real = path.canonicalize().with_context(refusal)?;
        ensure!(real.is_dir(), "{}: it is not a directory", refusal());
        ensure!(can_share(&real), "{}: the guest has its own", refusal());
        shares.push(real);
    }
    shares.sort();
    shares.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(shares)
}
