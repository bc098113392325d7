//! The `pollux` command, a user of the driver's safe API like any other.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | subcommands | `bench`, `devices`, `doctor`, `l2fwd`, `manual`, `run`, `selftest`, `testpmd`, `vm` | each has its `Options` and a `run`, and uses no other subcommand |
//! | forwarding | `workers`, `watch`, `losses` | the polling threads, their live view, and the frames lost by cause |
//! | ports | `ports` | `-a`, `--sim` and `--take-over`, which give open ports, real or simulated |
//! | the process | `cores`, `interrupt`, `logging`, `output`, `values` | pinning, signals, printing and shared option values |

mod bench;
mod cores;
mod devices;
mod doctor;
mod interrupt;
mod l2fwd;
mod logging;
mod losses;
mod manual;
mod metrics;
mod output;
mod ports;
mod run;
mod selftest;
mod testpmd;
mod values;
mod vm;
mod watch;
mod workers;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Forward packets through NVIDIA ConnectX cards, real or simulated
#[derive(Parser)]
#[command(name = "pollux", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the ConnectX cards
    Devices(devices::Options),
    /// Say why a card will not work or will be slow, and how to fix that
    Doctor(doctor::Options),
    /// Try each burst routine and offload on a card, and report
    Selftest(selftest::Options),
    /// Forward frames between pairs of ports
    L2fwd(l2fwd::Options),
    /// Forward, generate and inspect traffic as DPDK's testpmd does
    Testpmd(testpmd::Options),
    /// Measure the driver's cycles per packet on a simulated card
    Bench(bench::Options),
    /// Run any program on simulated cards
    Run(run::Options),
    /// Run any program under the distribution's kernel, with simulated cards on its PCI bus
    Vm(vm::Options),
    #[command(hide = true)]
    VmInit,
    /// Print a completion script for a shell
    Completions(manual::CompletionOptions),
    /// Write the manual pages
    Man(manual::ManOptions),
}

fn main() -> ExitCode {
    let outcome = run().or_else(|error| error.downcast().map(print_usage));
    let outcome = outcome.and_then(|status| output::finish().map(|()| status));
    outcome.unwrap_or_else(|error| {
        output::tell!("pollux: error: {}", output::describe(&error));
        ExitCode::FAILURE
    })
}

/// Prints the help, the version, or what is wrong with the command line.
fn print_usage(usage: clap::Error) -> ExitCode {
    let printed = usage.print();
    if !usage.use_stderr() {
        output::note(printed);
    }
    ExitCode::from(usage.exit_code() as u8)
}

fn run() -> Result<ExitCode> {
    let cli = Cli::try_parse()?;
    logging::init();
    match cli.command {
        Command::Devices(options) => devices::run(options),
        Command::Doctor(options) => doctor::run(options),
        Command::Selftest(options) => selftest::run(options),
        Command::L2fwd(options) => l2fwd::run(options),
        Command::Testpmd(options) => testpmd::run(options),
        Command::Bench(options) => bench::run(options),
        Command::Run(options) => run::run(options),
        Command::Vm(options) => vm::run(options),
        Command::VmInit => vm::init::run(),
        Command::Completions(options) => manual::completions(options),
        Command::Man(options) => manual::man(options),
    }
}
