//! `--watch`: a full-screen view of a running forwarder, fed with running totals.

mod rates;
mod view;

use std::io::{self, IsTerminal, Stderr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};

use crate::logging::Hold;
pub use rates::{Rates, Sample};

const REFRESH: Duration = Duration::from_millis(250);
const HISTORY: Duration = Duration::from_secs(60);

/// Owns the terminal until dropped. It draws on standard error, which leaves standard output
/// free for `--json`.
pub struct Watch {
    terminal: Terminal<CrosstermBackend<Stderr>>,
    title: String,
    drawn_at: Instant,
    latest: Option<Sample>,
    history: Vec<Rates>,
    log: Hold,
}

impl Watch {
    /// Lets a command refuse `--watch` before it starts any port.
    pub fn require_terminal() -> Result<()> {
        ensure!(
            io::stderr().is_terminal(),
            "--watch needs a terminal on standard error"
        );
        Ok(())
    }

    /// The title must say so if the figures come from the simulator.
    pub fn open(title: String) -> Result<Self> {
        Self::require_terminal()?;
        let watch = Self {
            terminal: Terminal::new(CrosstermBackend::new(io::stderr()))?,
            title,
            drawn_at: Instant::now(),
            latest: None,
            history: Vec::new(),
            log: Hold::begin(),
        };
        enable_raw_mode()?;
        execute!(io::stderr(), EnterAlternateScreen)?;
        Ok(watch)
    }

    /// Call this often. It takes a sample and draws when that is due, and returns false once the
    /// user has pressed q, Esc or Ctrl-C.
    pub fn update(&mut self, sample: impl FnOnce() -> Result<Sample>) -> Result<bool> {
        if self.latest.is_none() || self.drawn_at.elapsed() >= REFRESH {
            self.drawn_at = Instant::now();
            self.draw(sample()?)?;
        }
        while event::poll(Duration::ZERO)? {
            let Event::Key(key) = event::read()? else {
                continue;
            };
            let control_c =
                key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
            if control_c || matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn draw(&mut self, sample: Sample) -> Result<()> {
        let earlier = self.latest.take().unwrap_or_else(|| sample.clone());
        self.history.push(sample.rates_since(&earlier));
        self.history.retain(|rates| rates.at + HISTORY >= sample.at);
        let screen = view::Screen {
            title: &self.title,
            totals: &sample,
            history: &self.history,
            log_line: self.log.last_line(),
        };
        self.terminal.draw(|frame| screen.draw(frame))?;
        self.latest = Some(sample);
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        _ = execute!(io::stderr(), LeaveAlternateScreen);
        _ = disable_raw_mode();
    }
}
