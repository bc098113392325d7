//! The prompt. It reads on a thread of its own, so that signals and links are seen while it waits.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::commands;
use super::script::{self, PROMPT};
use crate::output::{self, say};

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Input {
    requests: Sender<()>,
    lines: Receiver<String>,
    /// Put back at the end, which may come while the editor has the terminal.
    terminal: Option<Termios>,
}

impl Input {
    pub fn prompt() -> Result<Self> {
        let ((requests, asked), (answers, lines)) = (channel(), channel());
        let mut editor = io::stdin().is_terminal().then(editor).transpose()?;
        let terminal = tcgetattr(io::stdin()).ok();
        thread::Builder::new()
            .name("prompt".into())
            .spawn(move || {
                let mut ahead = VecDeque::new();
                let read = |()| match &mut editor {
                    Some(editor) => read_edited(editor),
                    None => read_plain(&mut ahead),
                };
                _ = (asked.iter().map_while(read)).try_for_each(|line| answers.send(line));
            })?;
        Ok(Self {
            requests,
            lines,
            terminal,
        })
    }

    /// Gives `None` at the end of the input, on Ctrl-C, or once `goes_on` says no.
    pub fn next_line(&mut self, mut goes_on: impl FnMut() -> bool) -> Option<String> {
        self.requests.send(()).ok()?;
        loop {
            match self.lines.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if goes_on() => {}
                answer => return answer.ok(),
            }
        }
    }

    /// Whether the lines come from a file or a pipe, and so are a script.
    pub fn is_script(&self) -> bool {
        self.terminal.is_none()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if let Some(terminal) = &self.terminal {
            _ = tcsetattr(io::stdin(), OptionalActions::Now, terminal);
        }
    }
}

/// A thread that ends at the first line of standard input, or at its end.
pub fn await_enter() -> JoinHandle<()> {
    thread::spawn(|| _ = io::stdin().read(&mut [0]))
}

fn history_file() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".pollux_testpmd_history"))
}

fn editor() -> Result<Editor<Completion, FileHistory>> {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        .auto_add_history(true)
        // Its escape codes would get between a script and the prompt that it waits for.
        .bracketed_paste(false)
        .max_history_size(1000)?;
    let mut editor = Editor::with_config(config.build())?;
    editor.set_helper(Some(Completion));
    _ = history_file().map(|path| editor.load_history(&path));
    Ok(editor)
}

fn read_edited(editor: &mut Editor<Completion, FileHistory>) -> Option<String> {
    let line = editor.readline(PROMPT).ok()?;
    _ = history_file().map(|path| editor.append_history(&path));
    Some(line)
}

/// Echoes what it reads, so that a log shows each command before its output.
fn read_plain(ahead: &mut VecDeque<String>) -> Option<String> {
    output::note(write!(io::stdout(), "{PROMPT}").and_then(|()| io::stdout().flush()));
    if ahead.is_empty() {
        let mut bytes = Vec::new();
        io::stdin().lock().read_until(b'\n', &mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        ahead.extend(script::lines(&text).map(|line| line.trim_end().to_owned()));
    }
    let line = ahead.pop_front();
    say!("{}", line.as_deref().unwrap_or(""));
    line
}

struct Completion;

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..at].trim_end_matches(|letter: char| !letter.is_whitespace());
        let begun = line[before.len()..at].to_lowercase();
        let mut words = commands::next_words(before);
        words.retain(|word| word.starts_with(&begun));
        // A placeholder is listed beside the keywords, but is never typed for the user.
        if words.iter().all(|word| word.starts_with('<')) && !words.is_empty() {
            words.push(String::new());
        }
        let spaced = words.into_iter().map(|word| word + " ");
        Ok((before.len(), spaced.collect()))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}
