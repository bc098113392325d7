//! The times at which txonly's frames are to leave.

use std::str::FromStr;

use anyhow::{Context, Result};
use pollux_ethdev::{Burst, TxQueue};

/// In nanoseconds, from one burst to the next, and from one frame of a burst to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    pub bursts: u64,
    pub frames: u64,
}

impl FromStr for Gaps {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (bursts, frames) = text.split_once(',').unwrap_or((text, "0"));
        let gap = |text: &str| {
            text.parse::<u32>()
                .map(u64::from)
                .context("expected nanoseconds, as in 1000000 or 1000000,500")
        };
        Ok(Self {
            bursts: gap(bursts)?,
            frames: gap(frames)?,
        })
    }
}

pub struct Timetable {
    gaps: Gaps,
    burst: u64,
    start: u64,
    sent: u64,
}

impl Timetable {
    /// `now` is the card's clock. With a gap between frames, they must come one at a time.
    pub fn new(gaps: Gaps, burst: usize, now: u64) -> Self {
        /// Lets the threads start before the first frame is due.
        const LEAD: u64 = 100_000_000;
        Self {
            gaps,
            burst: burst as u64,
            start: now + LEAD,
            sent: 0,
        }
    }

    pub fn send(&mut self, tx: &mut TxQueue, frames: &mut Burst) -> usize {
        let (burst, frame) = (self.sent / self.burst, self.sent % self.burst);
        let taken = match frame == 0 || self.gaps.frames > 0 {
            true => tx
                .send_at(
                    self.start + burst * self.gaps.bursts + frame * self.gaps.frames,
                    frames,
                )
                .unwrap_or(0),
            false => tx.send(frames),
        };
        self.sent += taken as u64;
        taken
    }
}
