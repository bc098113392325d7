//! Lines of commands, and files of them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::life_cycle::supervise;
use super::session::Session;
use crate::output::{describe, say, tell};

pub const PROMPT: &str = "testpmd> ";
const LARGEST: u64 = 64 << 20;

pub struct Script {
    path: PathBuf,
    text: String,
    echoes: bool,
}

/// A line ends at LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// The words of a line, without its comment.
pub fn split(line: &str) -> Vec<&str> {
    let words = line.trim_start_matches('\u{feff}').split_whitespace();
    words.take_while(|word| !word.starts_with('#')).collect()
}

impl Script {
    pub fn read(path: &Path, echoes: bool) -> Result<Self> {
        let (mut bytes, name) = (Vec::new(), path.display());
        File::open(path)
            .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the command file {name}"))?;
        ensure!(
            bytes.len() as u64 <= LARGEST,
            "{name} is over {} MiB; split it",
            LARGEST >> 20
        );
        ensure!(
            !bytes.contains(&0),
            "{name} is no plain text; save it as UTF-8"
        );
        Ok(Self {
            path: path.to_owned(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
            echoes,
        })
    }

    /// As in testpmd, a command that fails does not end the file. Says whether all ran well.
    pub fn run(
        &self,
        session: &mut Session,
        run_line: fn(&mut Session, &str) -> Result<()>,
    ) -> bool {
        let (name, mut all_ran) = (self.path.display(), true);
        session.script_depth += 1;
        for (line, number) in lines(&self.text).zip(1..) {
            let words = split(line);
            if words.is_empty() {
                continue;
            }
            if supervise(session) {
                if self.echoes {
                    say!("{PROMPT}{}", words.join(" "));
                }
                if let Err(error) = run_line(session, line) {
                    tell!("{name}:{number}: {}", describe(&error));
                    all_ran = false;
                }
            }
            if session.is_interrupted() {
                tell!("{name}:{number}: cut short by a signal");
                all_ran = false;
            }
            if session.is_over() {
                break;
            }
        }
        session.script_depth -= 1;
        say!("Read CLI commands from {name}");
        all_ran
    }
}
