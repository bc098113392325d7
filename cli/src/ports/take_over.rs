//! `--take-over`: without it, nothing is done that would cut the kernel off.

use anyhow::{Result, bail};
use clap::Args;
use pollux_ethdev::Port;
use pollux_pmd::diagnosis::{self, Intrusion};

#[derive(Args, Clone, Copy, Debug, Default)]
pub struct TakeOver {
    /// Take or change a port even though the kernel has an address or a route on it
    #[arg(long)]
    take_over: bool,
}

impl TakeOver {
    /// Call this before starting a port that is not isolated.
    pub fn check(self, port: &Port) -> Result<()> {
        self.permit(port, Intrusion::Start)
    }

    pub fn permit(self, port: &Port, intrusion: Intrusion) -> Result<()> {
        if !self.take_over
            && let Some(harm) = diagnosis::harm_to_kernel(&port.info().interface, intrusion)
        {
            let advice = harm.remedies.first().map_or("", |it| &it.advice);
            bail!("{}; {advice}, or add --take-over", harm.problem);
        }
        Ok(())
    }

    pub fn permit_mtu(self, port: &Port, mtu: u16) -> Result<()> {
        if port.mtu()? == mtu {
            return Ok(());
        }
        self.permit(port, Intrusion::Mtu)
    }
}
