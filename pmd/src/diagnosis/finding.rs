//! One thing that is wrong, and what to do about it.

use std::fmt;

use pollux_ethdev::Error;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The port will not work.
    Error,
    /// The port will be slow, miss traffic, or disturb the machine.
    Warning,
    /// It matters only to some uses.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// A fault in the set-up of a card or of its machine. It displays as one line, remedies included.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Finding {
    /// A name for programs to match, such as `wrong-driver`. It does not change between releases.
    pub cause: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found, in words.
    pub problem: String,
    /// The ways to put it right. Any one that fits is enough.
    pub remedies: Vec<Remedy>,
}

/// One way to put a [`Finding`] right.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Remedy {
    /// What to do, in words.
    pub advice: String,
    /// The shell command for it, if there is one. Words in capitals are the user's to fill in.
    pub command: Option<String>,
}

impl Finding {
    pub(super) fn new(severity: Severity, cause: &'static str, problem: impl Into<String>) -> Self {
        Self {
            cause,
            severity,
            problem: problem.into(),
            remedies: Vec::new(),
        }
    }

    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        self.with(advice.into(), None)
    }

    pub(super) fn run(self, advice: impl Into<String>, command: impl Into<String>) -> Self {
        self.with(advice.into(), Some(command.into()))
    }

    fn with(mut self, advice: String, command: Option<String>) -> Self {
        self.remedies.push(Remedy { advice, command });
        self
    }

    /// Adds a finding, if there is one, to the error that it explains.
    pub(super) fn explain(finding: Option<Self>, error: Error) -> Error {
        finding.into_iter().fold(error, Error::with_remedy)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        for (index, remedy) in self.remedies.iter().enumerate() {
            f.write_str(if index == 0 { "; " } else { "; or " })?;
            f.write_str(&remedy.advice)?;
            if let Some(command) = &remedy.command {
                write!(f, ": `{command}`")?;
            }
        }
        Ok(())
    }
}
