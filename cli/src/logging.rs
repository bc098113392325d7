//! The log, which goes to standard error. `POLLUX_LOG=debug` shows more.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use env_logger::{Builder, Env, Target};

/// Bounds what a long full-screen view keeps.
const MOST_HELD_LINES: usize = 1000;

static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<Vec<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn init() {
    Builder::from_env(Env::new().filter_or("POLLUX_LOG", "warn,pollux=debug"))
        .format(|out, record| {
            let level = record.level().as_str().to_lowercase();
            writeln!(out, "pollux: {level}: {}", record.args())
        })
        .target(Target::Pipe(Box::new(Sink)))
        .init();
    // The filter leaves room for a command's own option to raise this.
    if std::env::var_os("POLLUX_LOG").is_none() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

struct Sink;

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match &mut *held() {
            Some(lines) => {
                lines.truncate(MOST_HELD_LINES - 1);
                lines.push(String::from_utf8_lossy(line).into_owned());
            }
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the log off the screen, and prints it when dropped.
pub struct Hold(());

impl Hold {
    pub fn begin() -> Self {
        *held() = Some(Vec::new());
        Self(())
    }

    /// Ends the hold, and returns its lines instead of printing them.
    pub fn take(self) -> Vec<String> {
        let lines = held().take().unwrap_or_default();
        lines.iter().map(|line| line.trim_end().into()).collect()
    }

    pub fn last_line(&self) -> Option<String> {
        held().as_ref()?.last().cloned()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        _ = io::stderr().write_all(held().take().unwrap_or_default().concat().as_bytes());
    }
}
