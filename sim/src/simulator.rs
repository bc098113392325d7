//! A set of simulated ports, and the thread or caller that drives them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::card::Start;
use crate::front::Engine;
use crate::front::{check_files, expand_dashes};
use crate::wire::Run;
use crate::{Error, Port, Spec};

/// A kind of memory that a driver shares with the card.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Cq { entry_bytes: usize },
    CollapsedCq,
    Wq,
    Record,
}

/// Simulated ports, which this process sees in place of any real card until they are dropped.
///
/// Several simulators can exist at once, as in parallel tests. Each port takes the lowest free
/// PCI address, so ask [`Port::pci_address`].
pub struct Simulator {
    engine: Arc<Engine>,
    ports: Vec<Port>,
}

impl Simulator {
    /// Makes one port for each of `specs`, driven by a thread of their own.
    ///
    /// # Errors
    /// If a description is invalid, or its files or TAP interface cannot be used.
    pub fn start(specs: &[Spec]) -> Result<Self, Error> {
        Self::new(specs, Engine::run)
    }

    /// Makes ports that move only in [`step`](Self::step). Sends that were already announced
    /// also finish before a verbs command that changes or destroys something. Only the clocks go on
    /// between steps.
    ///
    /// # Errors
    /// As for [`start`](Self::start).
    pub fn stepped(specs: &[Spec]) -> Result<Self, Error> {
        Self::new(specs, Engine::keep_time)
    }

    fn new(specs: &[Spec], thread: fn(&Engine)) -> Result<Self, Error> {
        let specs = expand_dashes(specs);
        check_files(&specs)?;
        let engine = Engine::new(&specs, Start::Held, Run::default())?;
        let ports = Port::all(&engine);
        let simulator = Self { engine, ports };
        simulator.engine.spawn(thread)?;
        Ok(simulator)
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
        self.engine.change(|card| card.step())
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
        self.engine.wait_for(&[], || true)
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
        self.engine.wait_for(&pipes, cut_short)
    }

    /// The first hundred ways in which a driver broke the card's rules, in words.
    pub fn breaches(&self) -> Vec<String> {
        self.engine.lock().journal.breaches.clone()
    }

    /// The addresses of the rings and doorbell records, for a test that watches a driver's accesses.
    #[doc(hidden)]
    pub fn areas(&self) -> Vec<(Area, Range<usize>)> {
        let card = self.engine.lock();
        let cqs = card
            .cqs
            .iter()
            .map(|(_, cq)| &cq.context)
            .map(|it| match it.collapsed {
                true => (Area::CollapsedCq, &it.ring, &it.record),
                false => (
                    Area::Cq {
                        entry_bytes: it.entry_bytes,
                    },
                    &it.ring,
                    &it.record,
                ),
            });
        let rqs = card
            .rqs
            .iter()
            .map(|(_, it)| (Area::Wq, &it.context.ring, &it.context.record));
        let sqs = card
            .sqs
            .iter()
            .map(|(_, it)| (Area::Wq, &it.context.ring, &it.context.record));
        let all = cqs.chain(rqs).chain(sqs);
        all.flat_map(|(area, ring, record)| {
            [(area, ring.addresses()), (Area::Record, record.addresses())]
        })
        .collect()
    }

    /// How many device files are open, plus the verbs objects made through them.
    pub fn live_objects(&self) -> usize {
        self.engine.lock().interrupts.live_objects()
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
        self.engine.stop();
    }
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Simulator").field(&self.ports).finish()
    }
}
