//! Keeping a program's own input and output out of `rx=-` and `tx=-`.

use std::fs::File;
use std::io;

use nix::unistd::{dup2_stdin, dup2_stdout};

use crate::Spec;
use crate::front::expand_dashes;
use crate::wire::{is_stdin, is_stdout};

/// The standard streams that carry captures.
#[derive(Clone, Copy, Debug)]
pub struct StandardStreams {
    /// Whether an `rx=` reads standard input.
    pub input: bool,
    /// Whether a `tx=` writes standard output.
    pub output: bool,
}

impl StandardStreams {
    /// Those that these ports use.
    pub fn of(specs: &[Spec]) -> Self {
        let specs = expand_dashes(specs);
        let any = |test: fn(&Spec) -> bool| specs.iter().any(test);
        Self {
            input: any(|it| it.rx.as_deref().is_some_and(is_stdin)),
            output: any(|it| it.tx.as_deref().is_some_and(is_stdout)),
        }
    }

    /// Leaves them to a simulator that has started. This process then reads nothing, and what it
    /// prints goes to standard error.
    ///
    /// # Errors
    /// If a descriptor cannot be replaced.
    pub fn leave(self) -> io::Result<()> {
        if self.input {
            dup2_stdin(File::open("/dev/null")?)?;
        }
        if self.output {
            dup2_stdout(io::stderr())?;
        }
        Ok(())
    }
}
