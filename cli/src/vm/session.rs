//! The host's side of a command in the guest.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write, stderr, stdin, stdout};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::job::{self, Job};
use super::message::{self, CHUNK, Kind};
use crate::output;

/// The exit status of a process that Ctrl-C has ended.
const INTERRUPTED: u8 = 128 + SIGINT as u8;

/// Gives the guest its job, serves it, and returns its exit status.
pub fn run(control: &UnixStream, input: &UnixStream, job: &Job, patience: Duration) -> Result<u8> {
    let deadline = Instant::now() + patience;
    let await_boot = || {
        let left = deadline.saturating_duration_since(Instant::now());
        control.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match message::receive(control) {
            Ok((Kind::Failed, why)) => bail!("{}", String::from_utf8_lossy(&why)),
            Ok(_) => Ok(()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the guest has not booted after {patience:?}, the --boot-timeout")
            }
            Err(_) => bail!("the guest stopped while it booted"),
        }
    };
    await_boot()?;
    job.send(control)?;
    await_boot()?;
    control.set_read_timeout(None)?;

    let _raw = job
        .streams
        .terminal
        .map(|_| RawTerminal::begin())
        .transpose()?;
    let signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGWINCH])?;
    let (to_command, to_input) = (control.try_clone()?, input.try_clone()?);
    let gave_up = Arc::new(AtomicBool::new(false));
    let noted = gave_up.clone();
    thread::spawn(move || {
        pass_signals(signals, &to_command);
        noted.store(true, SeqCst);
        to_command.shutdown(Shutdown::Both)
    });
    thread::spawn(|| pass_input(to_input));
    let status = pass_output(control)?.or(gave_up.load(SeqCst).then_some(INTERRUPTED));
    status.context("the guest stopped before its command had ended")
}

/// Returns the exit status, or nothing if the guest has gone.
fn pass_output(control: &UnixStream) -> Result<Option<u8>> {
    let unbuffered = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let mut streams = [unbuffered(&stdout())?, unbuffered(&stderr())?];
    while let Ok((kind, body)) = message::receive(control) {
        let stream = match kind {
            Kind::Stdout => &mut streams[0],
            Kind::Stderr => &mut streams[1],
            Kind::Exited => return Ok(body.first().copied()),
            _ => bail!("{}", String::from_utf8_lossy(&body)),
        };
        if let Err(error) = stream.write_all(&body) {
            // If the guest has gone too, the next message will tell.
            _ = message::send(control, Kind::Closed, &[kind as u8]);
            if kind == Kind::Stdout {
                output::note(Err(error));
            }
        }
    }
    Ok(None)
}

fn pass_input(port: UnixStream) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    while job::can_read_input() {
        match stdin().read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(length) => message::send(&port, Kind::Input, &chunk[..length])?,
        }
    }
    message::send(&port, Kind::Input, &[])
}

/// Ends only after a second Ctrl-C, which must work although the guest hangs.
fn pass_signals(mut signals: Signals, control: &UnixStream) {
    let mut was_interrupted = false;
    for signal in &mut signals {
        _ = match signal {
            SIGINT if std::mem::replace(&mut was_interrupted, true) => break,
            SIGWINCH => message::send(control, Kind::Window, &job::window()),
            _ => message::send(control, Kind::Signal, &[signal as u8]),
        };
    }
}

/// Leaves echo, editing and Ctrl-C to the guest's terminal, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    fn begin() -> Result<Self> {
        let former = tcgetattr(stdin())?;
        let mut raw = former.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(former))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
