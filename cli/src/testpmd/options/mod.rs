//! The command line before `--`, where DPDK's EAL takes its options.

mod application;
mod ignored;

use anyhow::{Context, Result, ensure};
pub use application::Application;
use clap::{Args, CommandFactory, Parser};
use ignored::Ignored;
use log::LevelFilter;
use pollux_ethdev::Simd;

use crate::cores::{self, CoreList};
use crate::ports::{PortChoice, TakeOver};
use crate::values::Mask;

#[derive(Args)]
#[command(args_override_self = true, after_help = application_help())]
pub struct Options {
    #[command(flatten)]
    pub ports: PortChoice,

    #[command(flatten)]
    pub take_over: TakeOver,

    /// Run on these cores, as in 2,4-7. The first is left to the prompt
    #[arg(short = 'l', value_name = "LIST")]
    cores: Option<CoreList>,

    /// The same as a hexadecimal mask
    #[arg(short = 'c', value_name = "MASK", conflicts_with = "cores")]
    core_mask: Option<Mask>,

    /// Leave this core to the prompt instead
    #[arg(long, value_name = "CORE")]
    main_lcore: Option<usize>,

    /// How much to log: 1 to 8, or error, warning, notice, info or debug
    #[arg(long, value_name = "[PATTERN:]LEVEL", value_parser = log_level)]
    pub log_level: Vec<LevelFilter>,

    /// The widest instructions to use: scalar, sse, avx2 or avx512, or 64 to 512 bits
    #[arg(long, alias = "force-max-simd-bitwidth", value_name = "LEVEL", value_parser = simd)]
    pub simd: Option<Simd>,

    #[arg(long, hide = true)]
    watch: bool,

    #[command(flatten)]
    ignored: Ignored<true>,

    /// The options of testpmd itself
    #[arg(last = true, value_name = "TESTPMD OPTIONS")]
    application: Vec<String>,
}

impl Options {
    /// Reads what follows `--`, and exits as any wrong option does if it cannot.
    pub fn application(&self) -> Application {
        let watch = self.watch.then_some("--watch");
        let words = self.application.iter().map(String::as_str).chain(watch);
        let application = Application::parse_from(words);
        self.ignored.announce();
        application.ignored.announce();
        application
    }

    /// The cores that may forward. Unasked, a simulated run pins nothing.
    pub fn forwarding_cores(&self, node: Option<u32>) -> Result<Vec<Option<usize>>> {
        let masked = self.core_mask.map(|mask| CoreList(mask.members()));
        let listed = masked.as_ref().or(self.cores.as_ref());
        let mut usable = cores::choose(listed, node)?;
        if let Some(main) = self.main_lcore.or(listed.map(|_| usable[0])) {
            ensure!(
                usable.contains(&main),
                "--main-lcore {main} is not one of the cores {usable:?}"
            );
            if usable.len() > 1 {
                usable.retain(|&core| core != main);
            }
        }
        let pinned = listed.is_some() || self.ports.simulated.specs.is_empty();
        Ok(usable.into_iter().map(|it| pinned.then_some(it)).collect())
    }
}

fn application_help() -> String {
    let mut options = Application::command().help_template("After --:\n{options}");
    options.render_help().to_string()
}

fn log_level(text: &str) -> Result<LevelFilter> {
    let level = text.rsplit([':', ',']).next().unwrap_or(text);
    Ok(match level.to_lowercase().as_str() {
        "1" | "2" | "3" | "4" | "emergency" | "alert" | "critical" | "error" => LevelFilter::Error,
        "5" | "6" | "warning" | "notice" => LevelFilter::Warn,
        "7" | "info" => LevelFilter::Info,
        "8" | "debug" => LevelFilter::Debug,
        _ => None.context("expected 1 to 8, or error, warning, notice, info or debug")?,
    })
}

fn simd(text: &str) -> Result<Simd> {
    Ok(match text {
        "64" => Simd::Scalar,
        "128" => Simd::Sse,
        "256" => Simd::Avx2,
        "512" | "0" => Simd::Avx512,
        name => name.parse()?,
    })
}
