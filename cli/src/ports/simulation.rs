//! The simulated cards of one run, and what only they know.

use anyhow::{Result, ensure};
use pollux_ethdev::Port;
use pollux_sim::{Counters, Simulator, Spec, StandardStreams};

use crate::interrupt::Interrupt;

pub struct Simulation {
    pub cards: Simulator,
    /// Frames can keep coming although `rx=` and `gen=` are held.
    pub has_live_cable: bool,
    pub reads_standard_input: bool,
    /// The ports that have an `rx=` file.
    readers: Vec<usize>,
}

impl Simulation {
    pub fn start(specs: &[Spec]) -> Result<Self> {
        let (cards, streams) = (Simulator::start(specs)?, StandardStreams::of(specs));
        streams.leave()?;
        // The sources are released only while the ports forward.
        cards.flow_without_rules();
        Ok(Self {
            cards,
            reads_standard_input: streams.input,
            readers: (0..specs.len())
                .filter(|&port| specs[port].reads_capture())
                .collect(),
            has_live_cable: specs.iter().any(Spec::has_live_cable),
        })
    }

    /// Writes out the files. A run that failed or was interrupted empties no old capture.
    pub fn finish(&self, failed: bool, interrupt: &Interrupt) -> Result<()> {
        Ok(self
            .cards
            .finish_or_abort(|| failed || interrupt.happened())?)
    }

    /// Whether any port has an `rx=` file.
    pub fn has_files(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Each card's name on its bus, once.
    pub fn devices(&self) -> Result<Vec<String>> {
        let (registry, mut names) = (pollux_pmd::registry(), Vec::new());
        for port in self.cards.ports() {
            // A staged problem may have left a card nothing but its address.
            let device = registry
                .find(port.verbs_name())
                .or_else(|_| registry.find(port.pci_address()));
            names.extend(Some(device?.name()).filter(|it| !names.contains(it)));
        }
        Ok(names)
    }

    /// An `rx=` file waits for a receiver, so one on a port that is never started would not end.
    pub fn check_sources_are_used<'a>(&self, used: impl Iterator<Item = &'a Port>) -> Result<()> {
        let used: Vec<_> = used.map(|port| port.info().interface.as_str()).collect();
        for port in self.readers.iter().map(|&reader| self.cards.port(reader)) {
            ensure!(
                used.contains(&port.interface()),
                "{} has an rx= file but does not forward; choose it too, or leave rx= out",
                port.pci_address()
            );
        }
        Ok(())
    }

    /// The true counts of each port, by its interface.
    pub fn counters(&self) -> Vec<(String, Counters)> {
        let ports = self.cards.ports().iter();
        ports
            .map(|port| (port.interface().to_owned(), port.counters()))
            .collect()
    }
}
