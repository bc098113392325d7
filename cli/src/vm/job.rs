//! The command to run in the guest, and its surroundings.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read, Write, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use rustix::fs::fstat;
use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

use super::message::{self, Kind};

#[derive(Debug, Default, PartialEq)]
pub struct Job {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: PathBuf,
    pub shares: Vec<PathBuf>,
    /// One for each card.
    pub mtus: Vec<u16>,
    pub streams: Streams,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Streams {
    /// The rows and columns of a terminal that is both input and output.
    pub terminal: Option<[u8; 4]>,
    /// Whether standard error is standard output, so that their order matters.
    pub is_joined: bool,
}

impl Streams {
    pub fn of_this_process() -> Self {
        let identity = |stream: &dyn AsFd| fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
        let has_terminal = stdin().is_terminal() && stdout().is_terminal() && can_read_input();
        Self {
            terminal: has_terminal.then(window),
            is_joined: identity(&stdout()) == identity(&stderr()),
        }
    }
}

/// A process in the background, as under `timeout`, is stopped if it reads its terminal.
pub fn can_read_input() -> bool {
    !tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// The body of a [`Kind::Window`].
pub fn window() -> [u8; 4] {
    let size = tcgetwinsize(stdout()).map_or((24, 80), |it| (it.ws_row, it.ws_col));
    (u32::from(size.0) << 16 | u32::from(size.1)).to_be_bytes()
}

impl Job {
    pub fn send(&self, mut port: impl Write) -> io::Result<()> {
        let mut all = Vec::new();
        let mut add = |kind, body: &[u8]| message::send(&mut all, kind, body);
        for argument in &self.command {
            add(Kind::Argument, argument.as_bytes())?;
        }
        for (name, value) in &self.environment {
            add(Kind::Variable, name.as_bytes())?;
            add(Kind::Value, value.as_bytes())?;
        }
        add(Kind::Directory, self.directory.as_os_str().as_bytes())?;
        for share in &self.shares {
            add(Kind::Share, share.as_os_str().as_bytes())?;
        }
        for mtu in &self.mtus {
            add(Kind::Mtu, &mtu.to_be_bytes())?;
        }
        if let Some(size) = self.streams.terminal {
            add(Kind::Window, &size)?;
        }
        add(Kind::Streams, &[self.streams.is_joined.into()])?;
        port.write_all(&all)
    }

    pub fn receive(mut port: impl Read) -> io::Result<Self> {
        let (mut job, mut name) = (Self::default(), OsString::new());
        loop {
            let (kind, body) = message::receive(&mut port)?;
            let text = || OsString::from_vec(body.clone());
            match (kind, &body[..]) {
                (Kind::Argument, _) => job.command.push(text()),
                (Kind::Variable, _) => name = text(),
                (Kind::Value, _) => job.environment.push((name.clone(), text())),
                (Kind::Directory, _) => job.directory = text().into(),
                (Kind::Share, _) => job.shares.push(text().into()),
                (Kind::Mtu, &[high, low]) => job.mtus.push(u16::from_be_bytes([high, low])),
                (Kind::Window, size) => job.streams.terminal = size.try_into().ok(),
                (Kind::Streams, &[is_joined]) => {
                    job.streams.is_joined = is_joined != 0;
                    return Ok(job);
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_arrives_byte_for_byte() {
        let odd = || OsString::from_vec(b"a b\n'$c\xff".into());
        let job = Job {
            command: vec![odd(), "".into(), "-".into()],
            environment: vec![("A".into(), odd()), ("B".into(), "".into())],
            directory: odd().into(),
            shares: vec!["/a,b".into()],
            mtus: vec![1500, 9000],
            streams: Streams {
                terminal: Some([0, 40, 1, 0]),
                is_joined: true,
            },
        };
        let mut sent = Vec::new();
        job.send(&mut sent).unwrap();
        assert_eq!(Job::receive(&sent[..]).unwrap(), job);
    }
}
