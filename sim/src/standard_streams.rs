//! Keeping a program's own input and output out of `rx=-` and `tx=-`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use crate::Spec;
use crate::wire::{expand_dashes, is_stdin, is_stdout};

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
        Self {
            input: specs
                .iter()
                .any(|it| it.rx.as_deref().is_some_and(is_stdin)),
            output: specs
                .iter()
                .any(|it| it.tx.as_deref().is_some_and(is_stdout)),
        }
    }

    /// Leaves them to a simulator that has started. This process then reads nothing, and what it
    /// prints goes to standard error.
    ///
    /// # Errors
    /// If a descriptor cannot be replaced.
    pub fn leave(self) -> io::Result<()> {
        if self.input {
            replace(libc::STDIN_FILENO, &File::open("/dev/null")?)?;
        }
        if self.output {
            replace(libc::STDOUT_FILENO, &io::stderr())?;
        }
        Ok(())
    }
}

fn replace(standard: RawFd, with: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: the standard descriptor stays open throughout, and nothing owns it.
    match unsafe { libc::dup2(with.as_raw_fd(), standard) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
