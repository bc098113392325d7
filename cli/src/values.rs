//! Values that several subcommands read from their command lines.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

/// A hexadecimal mask with a bit for each port or core.
#[derive(Clone, Copy, Debug)]
pub struct Mask(u128);

impl Mask {
    pub fn members(self) -> Vec<usize> {
        (0..128).filter(|bit| self.0 >> bit & 1 != 0).collect()
    }
}

impl FromStr for Mask {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mask = u128::from_str_radix(text.to_lowercase().trim_start_matches("0x"), 16);
        let mask = mask.ok().filter(|&mask| mask != 0);
        mask.map(Self)
            .context("expected a hexadecimal mask with a bit set, such as 0x3")
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    let duration = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.context("expected a number of seconds, such as 5 or 0.5")
}
