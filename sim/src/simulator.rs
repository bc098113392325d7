//! A set of simulated ports, and the thread or caller that drives them.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::card::{Card, Start};
use crate::engine::Engine;
use crate::host::{self, Plugged, Slot};
use crate::uverbs::Kernel;
use crate::wire::{Backlog, Run, check_files, expand_dashes};
use crate::{Error, Port, Spec};

/// Simulated ports, which this process sees in place of any real card until they are dropped.
///
/// Several simulators can exist at once, as in parallel tests. Each port takes the lowest free
/// PCI address, so ask [`Port::pci_address`].
pub struct Simulator {
    engine: Arc<Engine>,
    ports: Vec<Port>,
    thread: Option<JoinHandle<()>>,
    _devices: Vec<Arc<Plugged>>,
}

impl Simulator {
    /// Makes one port for each of `specs`, driven by a thread of their own.
    ///
    /// # Errors
    /// If a description is invalid, or its files or TAP interface cannot be used.
    pub fn start(specs: &[Spec]) -> Result<Self, Error> {
        let mut simulator = Self::stepped(specs)?;
        simulator.spawn()?;
        Ok(simulator)
    }

    /// Makes ports that move only in [`step`](Self::step). Sends that were already announced
    /// also finish before a verbs command that changes or destroys something.
    ///
    /// # Errors
    /// As for [`start`](Self::start).
    pub fn stepped(specs: &[Spec]) -> Result<Self, Error> {
        let specs = expand_dashes(specs);
        check_files(&specs)?;
        Self::with_unchecked_files(&specs, Start::Held, Run::default())
    }

    /// Starts the ports of a foreign program, whose files `pollux run` has checked already.
    pub(crate) fn start_preloaded(specs: &[Spec], run: Run) -> Result<Self, Error> {
        let mut simulator = Self::with_unchecked_files(specs, Start::After(Duration::ZERO), run)?;
        simulator.engine.lock().journal.print = true;
        simulator.spawn()?;
        Ok(simulator)
    }

    /// Writes out the files as a foreign program exits. Its rings may be gone, so nothing more is
    /// sent, and whether it was interrupted is unknown, so no old capture is emptied.
    pub(crate) fn finish_preloaded(&self, cut_short: impl Fn() -> bool) -> Result<(), Error> {
        let mut card = self.engine.lock();
        card.halt();
        let pipes = card.write_out(false);
        drop(card);
        self.wait_for(&pipes, cut_short)
    }

    fn wait_for(&self, pipes: &[Arc<Backlog>], cut_short: impl Fn() -> bool) -> Result<(), Error> {
        for error in pipes.iter().filter_map(|pipe| pipe.wait(&cut_short).err()) {
            self.engine.lock().journal.fail(error);
        }
        self.check()
    }

    fn with_unchecked_files(specs: &[Spec], start: Start, run: Run) -> Result<Self, Error> {
        Spec::validate_all(specs)?;
        let slots: Vec<_> = specs.iter().map(|_| Slot::reserve()).collect();
        let (card, devices) = Card::new(specs, slots, start, run)?;
        let engine = Arc::new(Engine::new(card));
        let mut plugged = Vec::new();
        for (function, device) in devices.into_iter().enumerate() {
            let kernel = Kernel::new(Arc::clone(&engine), function);
            plugged.push(Arc::new(host::plug(device, Arc::new(kernel))?));
        }
        engine
            .devices
            .get_or_init(|| plugged.iter().map(Arc::downgrade).collect());
        let functions: Vec<_> = engine
            .lock()
            .ports
            .iter()
            .map(|port| port.function)
            .collect();
        let port =
            |(index, function): (usize, usize)| Port::new(&engine, index, &plugged[function]);
        let ports = functions.into_iter().enumerate().map(port).collect();
        Ok(Self {
            engine,
            ports,
            thread: None,
            _devices: plugged,
        })
    }

    fn spawn(&mut self) -> io::Result<()> {
        let engine = Arc::clone(&self.engine);
        let builder = thread::Builder::new().name("pollux-sim".into());
        self.thread = Some(builder.spawn(move || engine.run())?);
        Ok(())
    }

    /// The ports in the order of their descriptions, then any further ones of `ports=`.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// One of [`ports`](Self::ports).
    ///
    /// # Panics
    /// If there is no such port.
    pub fn port(&self, index: usize) -> &Port {
        &self.ports[index]
    }

    /// Hears the doorbells, sends what they announce, and then receives. Returns 0 if there was
    /// nothing to do.
    pub fn step(&self) -> usize {
        self.engine.change(Card::step)
    }

    /// Steps until there is nothing to do, or 10,000 times if a source never waits.
    pub fn settle(&self) {
        (0..10_000).find(|_| self.step() == 0);
    }

    /// Lets `rx=` and `gen=` begin. They are held at first, unless `delay=` ends the wait.
    pub fn release(&self) {
        self.engine.lock().set_start(Start::Released);
    }

    /// Lets `rx=` and `gen=` flow to a port that has receive queues but no steering rule, as an
    /// isolated one may. Otherwise they wait for a rule. Call [`hold`](Self::hold) before a port
    /// starts or stops, then.
    pub fn flow_without_rules(&self) {
        self.engine.lock().flows_without_rules = true;
    }

    /// Pauses `rx=` and `gen=` until the next [`release`](Self::release).
    pub fn hold(&self) {
        self.engine.lock().set_start(Start::Held);
    }

    /// Whether there is an `rx=` file and all are read to their end, the driver has taken every
    /// received frame, and no send is pending. The program may still hold frames of its own.
    pub fn rx_finished(&self) -> bool {
        self.engine.lock().rx_finished()
    }

    /// Says whether the cables have worked so far.
    ///
    /// # Errors
    /// The first failure of a capture file or TAP interface.
    pub fn check(&self) -> Result<(), Error> {
        self.engine
            .lock()
            .journal
            .failure
            .clone()
            .map_or(Ok(()), Err)
    }

    /// Keeps the `tx=` and `report=` files from replacing `input`, a file that the program reads.
    ///
    /// # Errors
    /// If one of them is that file. It is then never written.
    pub fn protect(&self, input: impl AsRef<Path>) -> Result<(), Error> {
        Ok(self.engine.lock().protect(input.as_ref())?)
    }

    /// Completes pending sends, writes out the `tx=` and `report=` files, and waits until pipes
    /// have taken all. A `tx=` file that was sent nothing becomes an empty capture.
    ///
    /// # Errors
    /// As for [`check`](Self::check).
    pub fn finish(&self) -> Result<(), Error> {
        self.finish_or_abort(|| false)
    }

    /// As [`finish`](Self::finish), for a run that may fail or be interrupted. If `cut_short` says
    /// so at the start, a `tx=` file that was sent nothing keeps its old contents. Whenever it
    /// does, a pipe that nothing reads is given up.
    ///
    /// # Errors
    /// As for [`check`](Self::check).
    pub fn finish_or_abort(&self, cut_short: impl Fn() -> bool) -> Result<(), Error> {
        let failed = self.check().is_err();
        let cut_short = || failed || cut_short();
        let went_well = !cut_short();
        let pipes = self.engine.lock().write_out(went_well);
        self.wait_for(&pipes, cut_short)
    }

    /// The first hundred ways in which a driver broke the card's rules, in words.
    pub fn breaches(&self) -> Vec<String> {
        self.engine.lock().journal.breaches.clone()
    }

    /// How many device files are open, plus the verbs objects made through them.
    pub fn live_objects(&self) -> usize {
        self.engine.lock().live_objects()
    }

    /// Starts a new [`recording`](Self::recording).
    pub fn record(&self) {
        self.engine.lock().journal.start_recording();
    }

    /// Each distinct form of verbs command (`verb ...`) and send descriptor (`wqe ...`) since
    /// [`record`](Self::record), sorted. Sizes and addresses are left out, so that two drivers
    /// can be compared. The wording may change between releases.
    pub fn recording(&self) -> Vec<String> {
        self.engine.lock().journal.recording()
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // A forked child has neither the thread nor the right to the files.
        if self.engine.is_inherited() {
            std::mem::forget(self.thread.take());
            return;
        }
        self.engine.lock().halt();
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
        let pipes = self.engine.lock().capture_pipes();
        // Whoever wants to know of a failure calls `finish`.
        let _ = self.wait_for(&pipes, || true);
        for port in &mut self.engine.lock().ports {
            port.cable.capture = None;
        }
    }
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Simulator").field(&self.ports).finish()
    }
}
