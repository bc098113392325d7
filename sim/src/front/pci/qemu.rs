//! Starting QEMU with the cards in it, serving them, and ending both.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal};

use super::device::Devices;
use super::proxy::Proxy;
use crate::card::{Source, Start};
use crate::front::spec::{check_files, expand_dashes};
use crate::wire::Run;
use crate::{Error, Spec};

/// Nothing tells the card that buffers were posted, or that a cable has frames. While that
/// matters it looks this often, and less often once it has been quiet for a while.
const NAP: Duration = Duration::from_micros(200);
const QUIET: Duration = Duration::from_millis(20);
const LONG_NAP: Duration = Duration::from_millis(5);
const SLEEP: Duration = Duration::from_millis(200);

/// Cards for the guest of `pollux vm`.
pub struct PciCards(Devices);

/// A running QEMU, and the thread that serves its cards. QEMU does not outlive the thread that
/// started it.
pub struct Qemu {
    process: Child,
    cards: JoinHandle<Devices>,
}

impl PciCards {
    /// Makes one card for each of `specs`.
    ///
    /// # Errors
    /// If a description is invalid or has no meaning in a guest, or its files cannot be used.
    pub fn new(specs: &[Spec]) -> Result<Self, Error> {
        Spec::validate_all(specs)?;
        Spec::validate_for_guest(specs)?;
        let specs = expand_dashes(specs);
        check_files(&specs)?;
        let serials = Vec::from_iter(0..specs.len() as u16);
        let start = Start::After(Duration::ZERO);
        let mut card = crate::front::build::card(&specs, &serials, start, Run::default())?;
        card.journal.print = true;
        for (port, spec) in card.ports.iter_mut().zip(&specs) {
            // The file alone then decides, so that frames can be for the kernel's interface.
            if spec.release.is_some() && spec.delay.is_none() {
                (port.start, card.flows_without_rules) = (Start::Released, true);
            }
        }
        Ok(Self(Devices::power_on(card)))
    }

    /// What each card's interface should start with.
    pub fn mtus(&self) -> Vec<u16> {
        self.0.card.ports.iter().map(|it| it.vport.mtu).collect()
    }

    /// Adds the cards to a QEMU command, and starts it in a process group of its own. Its machine
    /// needs a PCI bus and shared memory. It inherits `lent`.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn plug_into(self, mut qemu: Command, mut lent: Vec<OwnedFd>) -> Result<Qemu, Error> {
        let Self(mut devices) = self;
        let proxy = Proxy::new(devices.card.functions.len(), &mut qemu, &mut lent)?;
        let parent = process::getpid();
        let prepare = move || {
            // QEMU ignores SIGTERM while it waits for a card that has gone.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(ErrorKind::BrokenPipe.into());
            }
            Ok(lent
                .iter()
                .try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))?)
        };
        // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock.
        let process = unsafe { qemu.pre_exec(prepare) }.process_group(0).spawn()?;
        let killer = Killer(Pid::from_child(&process));
        let cards = thread::Builder::new()
            .name("pollux-sim".into())
            .spawn(move || {
                let (_killer, Err(end)) = (killer, serve(&proxy, &mut devices));
                use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                if !matches!(end.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
                    devices.card.journal.fail(end);
                }
                devices
            })?;
        Ok(Qemu { process, cards })
    }
}

/// Ends QEMU when the cards' thread ends, in whatever way. QEMU is reaped only after that.
struct Killer(Pid);

impl Drop for Killer {
    fn drop(&mut self) {
        _ = process::kill_process(self.0, Signal::KILL);
    }
}

fn serve(proxy: &Proxy, devices: &mut Devices) -> io::Result<std::convert::Infallible> {
    let (mut patience, mut last_work, mut messages) = (Duration::ZERO, Instant::now(), Vec::new());
    loop {
        let was_written = proxy.serve(devices, patience)?;
        let work = devices.step(&mut messages);
        messages.drain(..).try_for_each(|it| proxy.interrupt(it))?;
        if was_written || work > 0 {
            last_work = Instant::now();
        }
        let card = &mut devices.card;
        let has_source = |source: &Source| !matches!(source, Source::None | Source::Finished);
        let is_waiting =
            card.has_pending_sends() || card.ports.iter().any(|it| has_source(&it.cable.source));
        let is_quiet = last_work.elapsed() > QUIET;
        if is_quiet {
            card.flush_files();
        }
        patience = match (is_waiting, is_quiet) {
            _ if work > 0 => Duration::ZERO,
            (true, false) => NAP,
            (true, true) => LONG_NAP,
            (false, false) => QUIET,
            (false, true) => SLEEP,
        };
    }
}

impl Qemu {
    /// Ends the guest, and writes out the cards' files. After a run that did not go well, an old
    /// capture that was sent nothing is kept.
    ///
    /// # Errors
    /// The first failure of a capture file or TAP interface.
    pub fn finish(mut self, went_well: bool) -> Result<(), Error> {
        self.process.kill()?;
        let served = self.cards.join();
        self.process.wait()?;
        let mut card = served
            .map_err(|_| io::Error::other("the cards' thread has panicked"))?
            .card;
        for pipe in card.write_out(went_well) {
            pipe.wait(|| !went_well)
                .unwrap_or_else(|it| card.journal.fail(it));
        }
        card.journal.failure.map_or(Ok(()), Err)
    }
}
