//! Printing that cannot panic, which would skip a port's clean-up. A failure counts at the end.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use pollux_pmd::diagnosis;
use rustix::io::Errno;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Like `println!`.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        $crate::output::note(writeln!(std::io::stdout(), $($text)*));
    }};
}

/// Like `eprintln!`.
macro_rules! tell {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

pub(crate) use {say, tell};

/// Takes the outcome of a write to standard output. A reader that has left, as `head` does, has
/// all that it wanted.
pub fn note(written: io::Result<()>) {
    if let Some(error) = written
        .err()
        .filter(|it| it.kind() != ErrorKind::BrokenPipe)
    {
        _ = FAILURE.set(error);
    }
}

/// Fails if any output was lost.
pub fn finish() -> Result<()> {
    note(io::stdout().flush());
    match FAILURE.get() {
        Some(error) => bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

/// An error with its causes. Any call may find the descriptors used up, and most keep only the
/// text of that, so the limit is named here.
pub fn describe(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let limit = diagnosis::open_files();
    if text.contains(&io::Error::from(Errno::MFILE).to_string()) && !text.contains(&limit.problem) {
        return format!("{text}; {limit}");
    }
    text
}

/// Lines up rows of cells in columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
