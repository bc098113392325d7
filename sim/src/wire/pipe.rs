//! Writing to a pipe on a thread of its own, so that a slow reader cannot stall the card.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::error::{Flaw, WireError};

const CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// A run that was cut short waits no longer than this for a reader that takes nothing.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// Opens a stream, which for a FIFO waits until its other end is open too.
pub(super) type Opener = Box<dyn FnOnce() -> io::Result<File> + Send>;

/// A stream that waits, even if its descriptor is non-blocking or a signal comes.
pub(super) struct Blocking(pub File);

fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(CHECK_INTERVAL),
            outcome => return outcome,
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        retry(|| self.0.read(buffer))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        retry(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a pipe's reader has yet to take.
pub(crate) struct Backlog {
    path: PathBuf,
    bytes: AtomicUsize,
    failure: OnceLock<String>,
}

impl Backlog {
    /// The bytes that wait, unless the pipe has failed.
    pub fn len(&self) -> Result<usize, WireError> {
        match self.failure.get() {
            Some(cause) => Err(Flaw::Write(io::Error::other(cause.clone())).with(&self.path)),
            None => Ok(self.bytes.load(SeqCst)),
        }
    }

    /// Waits until all is taken. Once `cut_short` says so, it waits only for a reader that reads.
    pub fn wait(&self, cut_short: impl Fn() -> bool) -> Result<(), WireError> {
        let (mut left, mut last_read) = (usize::MAX, Instant::now());
        loop {
            match self.len()? {
                0 => return Ok(()),
                bytes if bytes != left => (left, last_read) = (bytes, Instant::now()),
                _ if last_read.elapsed() > LAST_CHANCE && cut_short() => {
                    let cause = format!("nothing reads this pipe, so {left} bytes are lost");
                    _ = self.failure.set(cause);
                }
                _ => thread::sleep(CHECK_INTERVAL),
            }
        }
    }
}

/// It is opened for the first chunk.
pub(super) struct Pipe {
    chunks: Sender<Vec<u8>>,
    unopened: Option<(Opener, Receiver<Vec<u8>>)>,
    pub backlog: Arc<Backlog>,
}

impl Pipe {
    pub fn new(path: &Path, open: Opener) -> Self {
        let (chunks, queued) = channel();
        Self {
            chunks,
            unopened: Some((open, queued)),
            backlog: Arc::new(Backlog {
                path: path.to_owned(),
                bytes: AtomicUsize::new(0),
                failure: OnceLock::new(),
            }),
        }
    }

    /// Never waits. A failure shows in the backlog.
    pub fn send(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        if let Some((open, queued)) = self.unopened.take() {
            let backlog = Arc::clone(&self.backlog);
            let writer = thread::Builder::new().name("pollux-sim-tx".into());
            writer.spawn(move || {
                if let Err(error) = write_all(open, &queued, &backlog) {
                    _ = backlog.failure.set(error.to_string());
                }
            })?;
        }
        self.backlog.bytes.fetch_add(chunk.len(), SeqCst);
        _ = self.chunks.send(chunk);
        Ok(())
    }
}

fn write_all(open: Opener, chunks: &Receiver<Vec<u8>>, backlog: &Backlog) -> io::Result<()> {
    let mut stream = Blocking(open()?);
    for chunk in chunks {
        let _turn = Turn::take(&stream.0);
        stream.write_all(&chunk)?;
        backlog.bytes.fetch_sub(chunk.len(), SeqCst);
    }
    Ok(())
}

/// Keeps the other processes of a run from writing until it is dropped. `File::lock` would not:
/// an inherited descriptor shares that kind of lock.
pub(super) struct Turn(RawFd);

impl Turn {
    /// `file` must stay open meanwhile. One that cannot be locked is written all the same.
    pub fn take(file: &File) -> Self {
        let turn = Self(file.as_raw_fd());
        _ = retry(|| turn.set(libc::F_WRLCK));
        turn
    }

    fn set(&self, kind: libc::c_int) -> io::Result<()> {
        let whole_file = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        // SAFETY: this command only reads the `flock`, which outlives the call.
        match unsafe { libc::fcntl(self.0, libc::F_SETLKW, &whole_file) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        _ = self.set(libc::F_UNLCK);
    }
}
