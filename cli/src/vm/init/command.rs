//! Running the job's command, and carrying its streams and signals.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::system::OWN_PROGRAMS;
use crate::vm::job::{Job, Streams};
use crate::vm::message::{self, CHUNK, Kind};
use crate::vm::tools::SYSTEM_PATH;

/// Our ends of the command's streams.
struct Ends {
    input: File,
    outputs: Vec<(Kind, File)>,
}

/// Returns the exit status as a shell would give it.
pub fn run(job: &Job, control: &File, input: File) -> Result<u8> {
    let (program, arguments) = job.command.split_first().context("there is no command")?;
    let mut path = OsString::from(OWN_PROGRAMS);
    let inherited = job.environment.iter().filter(|it| it.0 == "PATH");
    for part in inherited.map(|it| &*it.1).chain([SYSTEM_PATH.as_ref()]) {
        path.extend([":".as_ref(), part]);
    }
    env::set_current_dir(&job.directory).context("the guest cannot enter the current directory")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(job.environment.clone());
    // The host's is in /run, which the guest does not see.
    command.env("PATH", path).env_remove("XDG_RUNTIME_DIR");
    let ends = connect(&mut command, job.streams)?;
    let spawned = command.spawn();
    drop(command);
    let leader = match spawned {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            let words = format!("pollux: error: cannot run {}: {error}\n", program.display());
            message::send(control, Kind::Stderr, words.as_bytes())?;
            return Ok(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };

    thread::spawn(move || pass_input(input, ends.input));
    let (ended, notice) = io::pipe()?;
    let reaper = thread::spawn(move || (reap(leader), drop(notice)).0);
    let mut outputs = ends.outputs;
    relay(control, &mut outputs, &OwnedFd::from(ended).into(), leader)?;
    for (kind, output) in &outputs {
        drain(control, *kind, output)?;
    }
    Ok(reaper.join().ok().context("the reaper has failed")??)
}

fn connect(command: &mut Command, streams: Streams) -> Result<Ends> {
    let pipe = || io::pipe().map(|it| (OwnedFd::from(it.0), OwnedFd::from(it.1)));
    let ((stdin, input), (output, stdout)) = match streams.terminal {
        None => (pipe()?, pipe()?),
        Some(size) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = pty::openpt(flags)?;
            pty::unlockpt(&master)?;
            let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
            tcsetwinsize(&master, window(size))?;
            ((slave.try_clone()?, master.try_clone()?), (master, slave))
        }
    };
    let mut outputs = vec![(Kind::Stdout, File::from(output))];
    if streams.is_joined {
        command.stderr(stdout.try_clone()?);
    } else {
        let (errors, stderr) = pipe()?;
        outputs.push((Kind::Stderr, errors.into()));
        command.stderr(stderr);
    }
    let terminal = streams.terminal.map(|_| stdin.try_clone()).transpose()?;
    let lead_session = move || {
        process::setsid()?;
        Ok(terminal.iter().try_for_each(process::ioctl_tiocsctty)?)
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(lead_session) };
    command.stdin(stdin).stdout(stdout);
    let input = input.into();
    Ok(Ends { input, outputs })
}

fn window([a, b, c, d]: [u8; 4]) -> Winsize {
    Winsize {
        ws_row: u16::from_be_bytes([a, b]),
        ws_col: u16::from_be_bytes([c, d]),
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

fn pass_input(port: File, mut input: File) -> io::Result<()> {
    loop {
        match message::receive(&port)?.1 {
            end if end.is_empty() => return Ok(()),
            bytes => input.write_all(&bytes)?,
        }
    }
}

/// Waits for the command. Every orphan is this process's child too.
fn reap(leader: Pid) -> io::Result<u8> {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == leader => {
                let by_signal = status.terminating_signal().map(|it| 128 + it);
                return Ok(status.exit_status().or(by_signal).unwrap_or(1) as u8);
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Sends output and takes the host's orders, until `ended` is closed.
fn relay(control: &File, outputs: &mut Vec<(Kind, File)>, ended: &File, leader: Pid) -> Result<()> {
    loop {
        let files = [ended, control]
            .into_iter()
            .chain(outputs.iter().map(|it| &it.1));
        let mut watched = Vec::from_iter(files.map(|it| PollFd::new(it, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let ready = Vec::from_iter(watched.iter().map(|it| !it.revents().is_empty()));
        if ready[0] {
            return Ok(());
        }
        for index in (0..outputs.len()).rev().filter(|it| ready[it + 2]) {
            if pass_chunk(control, outputs[index].0, &outputs[index].1)? == 0 {
                outputs.remove(index);
            }
        }
        if ready[1] {
            obey(message::receive(control)?, outputs, leader);
        }
    }
}

fn obey((kind, body): (Kind, Vec<u8>), outputs: &mut Vec<(Kind, File)>, leader: Pid) {
    match (kind, &body[..]) {
        (Kind::Closed, &[closed]) => outputs.retain(|it| it.0 as u8 != closed),
        (Kind::Signal, &[number]) => {
            let signal = Signal::from_named_raw(number.into());
            // The command may just have ended.
            _ = signal.map(|it| process::kill_process_group(leader, it));
        }
        (Kind::Window, &[a, b, c, d]) => {
            // A pipe has no size.
            _ = outputs
                .first()
                .map(|it| tcsetwinsize(&it.1, window([a, b, c, d])));
        }
        _ => {}
    }
}

/// Returns 0 at the stream's end, which a terminal gives as an error.
fn pass_chunk(control: &File, kind: Kind, mut output: &File) -> io::Result<usize> {
    let mut chunk = vec![0; CHUNK];
    let length = output.read(&mut chunk).unwrap_or(0);
    message::send(control, kind, &chunk[..length])?;
    Ok(length)
}

/// Sends what the command left unread. Its children may go on writing, and are not waited for.
fn drain(control: &File, kind: Kind, output: &File) -> io::Result<()> {
    // A terminal counts only the first 4 KiB of what it holds.
    let mut left = (ioctl_fionread(output)? as usize).max(1 << 17);
    let mut watched = [PollFd::new(output, PollFlags::IN)];
    while left > 0 && poll(&mut watched, Some(&Timespec::default()))? > 0 {
        left = match pass_chunk(control, kind, output)? {
            0 => 0,
            length => left.saturating_sub(length),
        };
    }
    Ok(())
}
