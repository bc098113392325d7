//! `pollux completions` and `pollux man`, both made from the definition of the command line.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, output};

#[derive(Args)]
pub struct CompletionOptions {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct ManOptions {
    /// Where to write pollux.1 and a page for each subcommand
    directory: PathBuf,
}

pub fn completions(options: CompletionOptions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "pollux", &mut script);
    output::note(io::stdout().write_all(&script));
    Ok(ExitCode::SUCCESS)
}

pub fn man(ManOptions { directory }: ManOptions) -> Result<ExitCode> {
    std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
