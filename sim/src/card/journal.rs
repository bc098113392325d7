//! What the card has to say about a driver: its breaches and, on request, what it posted.

use std::collections::BTreeSet;

use super::wqe_form::WqeForm;
use crate::Error;

/// A driver that is wrong on every packet must not exhaust memory.
const MOST_BREACHES: usize = 100;

#[derive(Default)]
pub(crate) struct Journal {
    pub breaches: Vec<String>,
    /// The first failure of a cable.
    pub failure: Option<Error>,
    /// A foreign program has no logger and asks for no failure, so both go to standard error.
    pub print: bool,
    pub recording: bool,
    /// Why firmware refused commands, which a driver may well expect.
    refusals: BTreeSet<String>,
    pub commands: BTreeSet<String>,
    pub forms: BTreeSet<WqeForm>,
}

impl Journal {
    #[cold]
    pub fn breach(&mut self, words: String) {
        if self.breaches.len() == MOST_BREACHES {
            return;
        }
        if self.print {
            eprintln!("pollux-sim: breach: {words}");
        } else {
            log::error!("breach: {words}");
        }
        self.breaches.push(words);
    }

    pub fn refusal(&mut self, words: String) {
        log::debug!("firmware refused {words}");
        if self.recording && self.refusals.len() < MOST_BREACHES {
            self.refusals.insert(words);
        }
    }

    /// The recording, and then the refusals.
    pub fn report(&self) -> Vec<String> {
        let refusals = self.refusals.iter().map(|it| format!("refusal {it}"));
        self.recording().into_iter().chain(refusals).collect()
    }

    /// Says something that is neither a breach nor a failure.
    pub fn warn(&self, words: &str) {
        match self.print {
            true => eprintln!("pollux-sim: {words}"),
            false => log::warn!("{words}"),
        }
    }

    #[cold]
    pub fn fail(&mut self, error: impl Into<Error>) {
        if self.failure.is_none() {
            let error = self.failure.insert(error.into());
            if self.print {
                eprintln!("pollux-sim: {error}");
            }
        }
    }

    pub fn start_recording(&mut self) {
        self.recording = true;
        self.commands.clear();
        self.forms.clear();
    }

    pub fn recording(&self) -> Vec<String> {
        let commands = self.commands.iter().map(|it| format!("verb {it}"));
        let wqes: BTreeSet<_> = self.forms.iter().map(|it| format!("wqe {it}")).collect();
        commands.chain(wqes).collect()
    }
}
