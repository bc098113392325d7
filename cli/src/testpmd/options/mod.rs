//! The command line before `--`, where DPDK's EAL takes its options.

mod application;
mod foreign;
mod lcores;

use anyhow::{Context, Result, ensure};
pub use application::Application;
use clap::{Args, CommandFactory};
use foreign::Foreign;
use lcores::Lcores;
use log::LevelFilter;
use pollux_ethdev::Simd;
use pollux_ethdev::pci::PciAddress;

use crate::cores::{self, CoreList};
use crate::ports::{PortChoice, TakeOver};
use crate::values::Mask;

#[derive(Args)]
#[command(args_override_self = true, infer_long_args = true, after_help = application_help())]
pub struct Options {
    #[command(flatten)]
    pub ports: PortChoice,

    #[command(flatten)]
    pub take_over: TakeOver,

    /// Leave this card alone
    #[arg(short = 'b', long = "block", value_name = "ADDRESS", value_parser = blocked)]
    pub blocked: Vec<PciAddress>,

    /// Run on these cores, as in 2,4-7 or 0@2,(1-3)@(4-6). The first is left to the prompt
    #[arg(short = 'l', long, value_name = "LIST")]
    lcores: Option<Lcores>,

    /// The same as a hexadecimal mask
    #[arg(short = 'c', long, value_name = "MASK", conflicts_with = "lcores")]
    coremask: Option<Mask>,

    /// Number those cores from 0, or from FIRST, for --main-lcore and the --coremask after --
    #[arg(short = 'R', long, value_name = "FIRST", num_args = 0..=1, default_missing_value = "0")]
    remap_lcore_ids: Option<u16>,

    /// Leave this core to the prompt instead
    #[arg(long, value_name = "CORE")]
    main_lcore: Option<usize>,

    /// How much to log: 1 to 8, or error, warning, notice, info or debug
    #[arg(long, value_name = "[PATTERN:]LEVEL", value_parser = log_level)]
    pub log_level: Vec<LevelFilter>,

    /// The widest instructions to use: scalar, neon, sse, avx2 or avx512, or 64 to 512 bits
    #[arg(long, alias = "force-max-simd-bitwidth", value_name = "LEVEL", value_parser = simd)]
    pub simd: Option<Simd>,

    #[arg(long, hide = true)]
    watch: bool,

    #[command(flatten)]
    foreign: Foreign<true>,

    /// The options of testpmd itself
    #[arg(last = true, value_name = "TESTPMD OPTIONS")]
    application: Vec<String>,
}

impl Options {
    /// Reads what follows `--`.
    pub fn application(&self) -> Result<Application, clap::Error> {
        let watch = self.watch.then_some("--watch");
        let words = self.application.iter().map(String::as_str).chain(watch);
        let application = Application::read(words)?;
        self.foreign.announce();
        application.foreign.announce();
        Ok(application)
    }

    /// The cores that may forward, of the lcores in `mask`. Unasked, a simulated run pins nothing.
    pub fn forwarding_cores(
        &self,
        node: Option<u32>,
        mask: Option<Mask>,
    ) -> Result<Vec<Option<usize>>> {
        let masked = self.coremask.map(|mask| Lcores::on(mask.members()));
        let listed = masked.or(self.lcores.clone());
        let wanted = (listed.as_ref()).map(|it| CoreList(it.0.iter().map(|it| it.core).collect()));
        let usable = cores::choose(wanted.as_ref(), node)?;
        let Lcores(mut lcores) = listed.unwrap_or(Lcores::on(usable));
        if let Some(first) = self.remap_lcore_ids {
            lcores.sort_by_key(|lcore| lcore.core);
            (lcores.iter_mut().zip(first.into()..)).for_each(|(lcore, id)| lcore.id = id);
        }
        let mut ids: Vec<_> = lcores.iter().map(|lcore| lcore.id).collect();
        if let Some(main) = self.main_lcore.or(wanted.as_ref().map(|_| ids[0])) {
            ensure!(
                ids.contains(&main),
                "--main-lcore {main} is not one of the cores {ids:?}"
            );
            if ids.len() > 1 {
                ids.retain(|&id| id != main);
            }
        }
        if let Some(chosen) = mask.map(Mask::members) {
            ensure!(
                chosen.iter().all(|id| ids.contains(id)),
                "--coremask names the cores {chosen:?}, and only {ids:?} can forward"
            );
            ids = chosen;
        }
        lcores.retain(|lcore| ids.contains(&lcore.id));
        let pinned = wanted.is_some() || mask.is_some() || self.ports.simulated.specs.is_empty();
        Ok(lcores.iter().map(|it| pinned.then_some(it.core)).collect())
    }
}

fn blocked(text: &str) -> Result<PciAddress> {
    let name = text.split(',').next().unwrap_or(text);
    Ok(name.trim_start_matches("pci:").parse()?)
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
