//! Reads a capture from a pipe on a thread of its own, so that a slow writer cannot stall the card.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread;

use super::error::{Flaw, WireError};
use super::names::{is_stdin, is_stream};
use super::pipe::{Blocking, Opener};
use super::{CaptureReader, Run};

const FRAMES_AHEAD: usize = 1024;

type Item = Result<Vec<u8>, WireError>;

/// The pipe is opened for the first frame, so a process that takes no traffic leaves it alone.
pub(crate) struct CaptureStream {
    path: PathBuf,
    mtu: u16,
    unopened: Option<(Opener, SyncSender<Item>)>,
    frames: Receiver<Item>,
    held: Option<Vec<u8>>,
    pub ended: bool,
}

impl CaptureStream {
    /// Gives `None` if `path` is an ordinary file.
    pub fn new(path: &Path, mtu: u16, run: &Run) -> Result<Option<Self>, WireError> {
        let mut options = File::options();
        options.read(true);
        let open: Opener = if let Some(open) = run.lent(path, options.clone()) {
            open
        } else if !is_stream(path) {
            return Ok(None);
        } else if is_stdin(path) {
            // A socket, or another user's pipe, cannot be opened by name.
            let stdin = io::stdin().as_fd().try_clone_to_owned();
            Box::new(|| stdin.map(File::from))
        } else {
            let path = path.to_owned();
            Box::new(move || options.open(path))
        };
        let (sender, frames) = sync_channel(FRAMES_AHEAD);
        Ok(Some(Self {
            path: path.to_owned(),
            mtu,
            unopened: Some((open, sender)),
            frames,
            held: None,
            ended: false,
        }))
    }

    /// The next frame, if it has come. It stays until [`Self::advance`].
    pub fn peek(&mut self) -> Result<Option<&[u8]>, WireError> {
        if let Some((open, sender)) = self.unopened.take() {
            let (path, mtu) = (self.path.clone(), self.mtu);
            let read = move || {
                read_all(open, &path, mtu, &sender).map_err(|it| sender.send(Err(it)).is_ok())
            };
            let reader = thread::Builder::new().name("pollux-sim-rx".into());
            reader
                .spawn(read)
                .map_err(|it| Flaw::Read(it).with(&self.path))?;
        }
        if self.held.is_none() {
            match self.frames.try_recv() {
                Ok(frame) => self.held = Some(frame?),
                Err(error) => self.ended = error == TryRecvError::Disconnected,
            }
        }
        Ok(self.held.as_deref())
    }

    pub fn advance(&mut self) {
        self.held = None;
    }
}

fn read_all(
    open: Opener,
    path: &Path,
    mtu: u16,
    frames: &SyncSender<Item>,
) -> Result<(), WireError> {
    let stream = open().map_err(|error| Flaw::Read(error).with(path))?;
    let mut reader = CaptureReader::new(Box::new(Blocking(stream)), path, mtu)?;
    while let Some(frame) = reader.peek()?
        && frames.send(Ok(frame.to_vec())).is_ok()
    {
        reader.advance();
    }
    Ok(())
}
