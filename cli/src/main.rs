//! The `pollux` command. Each subcommand is a module with its `Options` and a `run`.

mod cores;
mod interrupt;
mod logging;
mod manual;
mod ports;
mod run;
mod watch;

use std::process::ExitCode;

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
    /// Run any program on simulated cards
    Run(run::Options),
    /// Print a completion script for a shell
    Completions(manual::CompletionOptions),
    /// Write the manual pages
    Man(manual::ManOptions),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init();
    let outcome = match cli.command {
        Command::Run(options) => run::run(options),
        Command::Completions(options) => manual::completions(options),
        Command::Man(options) => manual::man(options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("pollux: error: {error:#}");
        ExitCode::FAILURE
    })
}
