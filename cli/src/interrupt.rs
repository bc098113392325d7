//! Ctrl-C as a request to stop cleanly.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From here on the first signal is only noted. A second Ctrl-C ends the process at once.
    pub fn catch() -> Result<Self> {
        let noted = Arc::new(AtomicBool::new(false));
        flag::register_conditional_default(SIGINT, noted.clone())?;
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            flag::register(signal, noted.clone())?;
        }
        Ok(Self(noted))
    }

    pub fn happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
