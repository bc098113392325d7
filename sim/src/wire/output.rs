//! Where a `tx=` or `report=` goes. A file keeps its old contents until the run writes to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Flaw, WireError};
use super::names::{is_stdout, is_stream};
use super::pipe::{Backlog, Pipe, Turn};
use super::run::{Run, stamp};

enum Sink {
    File {
        file: File,
        /// Under `pollux run`: any other stamp shows that the file is this run's.
        first_stamp: Option<String>,
    },
    Pipe(Pipe),
}

pub(super) struct Output {
    pub path: PathBuf,
    sink: Sink,
    /// Whether it is known to hold the start of this run's output.
    begun: bool,
}

impl Output {
    pub fn open(path: &Path, run: &Run) -> Result<Self, WireError> {
        let (sink, begun) = Sink::open(path, run).map_err(|it| Flaw::Write(it).with(path))?;
        let path = path.to_owned();
        Ok(Self { path, sink, begun })
    }

    pub fn backlog(&self) -> Option<&Arc<Backlog>> {
        match &self.sink {
            Sink::Pipe(pipe) => Some(&pipe.backlog),
            Sink::File { .. } => None,
        }
    }

    /// How many bytes of an earlier run it still holds.
    pub fn old_len(&self) -> u64 {
        match &self.sink {
            Sink::File { file, .. } if !self.is_begun() => file.metadata().map_or(0, |it| it.len()),
            _ => 0,
        }
    }

    fn is_begun(&self) -> bool {
        let Sink::File {
            file,
            first_stamp: Some(first),
        } = &self.sink
        else {
            return self.begun;
        };
        self.begun
            || file
                .metadata()
                .is_ok_and(|it| it.len() > 0 && stamp(&it) != *first)
    }

    /// Adds `bytes`. If the run has written nothing yet, `header` first replaces what is there.
    pub fn append(&mut self, header: &[u8], bytes: Vec<u8>) -> Result<(), WireError> {
        self.write(|output| {
            if !output.is_begun() {
                output.sink.clear()?;
                output.sink.add(header.to_vec())?;
            }
            output.sink.add(bytes)
        })
    }

    /// Replaces a file's text with what `revise` makes of the text that the run has written so far.
    pub fn rewrite(&mut self, revise: impl FnOnce(&str) -> String) -> Result<(), WireError> {
        self.write(|output| {
            let earlier = match &output.sink {
                Sink::File { file, .. } if output.is_begun() => io::read_to_string(file)?,
                _ => String::new(),
            };
            output.sink.clear()?;
            output.sink.add(revise(&earlier).into_bytes())
        })
    }

    fn write(&mut self, action: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), WireError> {
        let _turn = match &self.sink {
            Sink::File { file, first_stamp } => first_stamp.as_ref().map(|_| Turn::take(file)),
            Sink::Pipe(_) => None,
        };
        let outcome = action(self);
        self.begun = true;
        outcome.map_err(|error| Flaw::Write(error).with(&self.path))
    }
}

impl Sink {
    /// Also says whether the output has its header already.
    fn open(path: &Path, run: &Run) -> io::Result<(Self, bool)> {
        let mut options = File::options();
        options.append(true);
        let pipe = |open| Self::Pipe(Pipe::new(path, open));
        if let Some(open) = run.lent(path, options.clone()) {
            return Ok((pipe(open), true));
        }
        let sink = if is_stdout(path) {
            // Even a file is not emptied here: the shell has done that, if it was asked to.
            let stdout = io::stdout().as_fd().try_clone_to_owned()?;
            pipe(Box::new(|| Ok(stdout.into())))
        } else if is_stream(path) {
            let path = path.to_owned();
            pipe(Box::new(move || options.open(path)))
        } else {
            let first_stamp = run.first_stamp(path);
            let file = options
                .create(true)
                .read(first_stamp.is_some())
                .open(path)?;
            Self::File { file, first_stamp }
        };
        Ok((sink, false))
    }

    fn clear(&mut self) -> io::Result<()> {
        match self {
            Self::File { file, .. } => file.set_len(0),
            Self::Pipe(_) => Ok(()),
        }
    }

    fn add(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        match self {
            Self::File { file, .. } => file.write_all(&bytes),
            Self::Pipe(pipe) => pipe.send(bytes),
        }
    }
}
