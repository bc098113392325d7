//! The ports and settings of one run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pollux_ethdev::flow::rte::Item;

use super::forwarding_stats::{ForwardingStats, StreamStats};
use super::lane::Stream;
use super::options::{Application, Options};
use super::settings::{Mode, Settings};
use super::test_port::TestPort;
use crate::interrupt::Interrupt;
use crate::losses;
use crate::metrics::Metrics;
use crate::ports::{Chosen, Simulation, TakeOver};
use crate::workers::Workers;

/// The headers for the actions that put a tunnel on or take it off, by their name and index.
pub type Tunnels = BTreeMap<(&'static str, u8), Vec<Item>>;

/// The streams that run.
pub struct Forwarding {
    pub workers: Workers<Stream>,
    pub began: Instant,
    /// The receive queues that were stopped for the while, by port and index.
    pub rested: Vec<(usize, u16)>,
}

/// The fields drop in order: threads, then ports, then the cards beneath them.
pub struct Session {
    pub forwarding: Option<Forwarding>,
    pub ports: BTreeMap<usize, TestPort>,
    pub simulation: Option<Simulation>,
    pub settings: Settings,
    pub tunnels: Tunnels,
    /// The ports that forward, in order.
    pub forwarding_ports: Vec<usize>,
    /// The cores that may forward; `None` is an unpinned thread.
    pub cores: Vec<Option<usize>>,
    /// Of the streams that run, or ran last.
    pub stats: ForwardingStats,
    pub verbosity: Arc<AtomicU8>,
    pub take_over: TakeOver,
    pub quit: bool,
    /// How many command files are running, one inside the other.
    pub script_depth: usize,
    /// What went wrong outside any command, and so fails the run.
    pub failure: Option<anyhow::Error>,
    pub interrupt: Interrupt,
    pub metrics: Metrics,
}

impl Session {
    /// The ports are left stopped.
    pub fn open(eal: &Options, options: &Application) -> Result<Self> {
        let interrupt = Interrupt::catch()?;
        let Chosen { ports, simulation } = eal.ports.open_except(&eal.blocked)?;
        let mut session = Self {
            forwarding: None,
            ports: BTreeMap::new(),
            simulation,
            settings: options.settings.clone(),
            tunnels: Tunnels::default(),
            forwarding_ports: Vec::new(),
            cores: Vec::new(),
            stats: ForwardingStats::default(),
            verbosity: Arc::default(),
            take_over: eal.take_over,
            quit: false,
            script_depth: 0,
            failure: None,
            interrupt,
            metrics: options.metrics.listen()?,
        };
        let scripts = options.scripts.iter().map(|script| &script.0);
        for path in scripts.chain(&options.eth_peers_configfile) {
            session.protect(path)?;
        }
        let reads_input = (session.simulation.as_ref()).is_some_and(|it| it.reads_standard_input);
        ensure!(
            !(options.interactive && reads_input),
            "rx= takes standard input, so the prompt cannot; use --cmdline-file"
        );
        for (number, port) in ports.into_iter().enumerate() {
            let mut test_port = TestPort::new(number, port, options, eal.simd, eal.take_over)?;
            test_port.check(&session.settings)?;
            test_port.configure(&session.settings)?;
            session.ports.insert(number, test_port);
        }
        let node = session.ports[&0].port.info().numa_node;
        session.cores = eal.forwarding_cores(node, options.coremask)?;
        session.set_cores(options.settings.cores)?;
        for (test_port, peer) in session.ports.values_mut().zip(options.peers()?) {
            test_port.sending.peer = peer;
        }
        for &(number, peer) in &options.eth_peer {
            session
                .test_port(number)
                .context("--eth-peer")?
                .sending
                .peer = peer;
        }
        let masked = options.portmask.map(|mask| mask.members());
        let listed = options.portlist.clone().or(masked);
        session.set_forwarding_ports(listed.unwrap_or_else(|| session.numbers()))?;
        if let Some(count) = options.nb_ports {
            session.keep_forwarding_ports(count)?;
        }
        Ok(session)
    }

    /// Fails if an output of the simulator would replace this input, and cancels that output.
    pub fn protect(&self, input: &Path) -> Result<()> {
        let mut simulation = self.simulation.iter();
        Ok(simulation.try_for_each(|it| it.cards.protect(input))?)
    }

    pub fn numbers(&self) -> Vec<usize> {
        self.ports.keys().copied().collect()
    }

    pub fn test_port(&mut self, number: usize) -> Result<&mut TestPort> {
        let numbers = self.numbers();
        let test_port = self.ports.get_mut(&number);
        test_port.with_context(|| format!("Invalid port {number}; the ports are {numbers:?}"))
    }

    /// A port whose settings wait for its next start.
    pub fn stopped_port(&mut self, number: usize) -> Result<&mut TestPort> {
        let test_port = self.test_port(number)?;
        ensure!(
            !test_port.port.is_started(),
            "Please stop port {number} first: port stop {number}"
        );
        Ok(test_port)
    }

    pub fn is_forwarding(&self) -> bool {
        self.forwarding.is_some()
    }

    pub fn require_no_forwarding(&self) -> Result<()> {
        ensure!(!self.is_forwarding(), "Please stop forwarding first: stop");
        Ok(())
    }

    pub fn set_cores(&mut self, count: usize) -> Result<()> {
        let most = self.cores.len();
        ensure!(
            (1..=most).contains(&count),
            "{count} cores cannot forward: choose 1 to {most}, or name more with -l"
        );
        self.settings.cores = count;
        Ok(())
    }

    pub fn set_forwarding_ports(&mut self, ports: Vec<usize>) -> Result<()> {
        for (place, &number) in ports.iter().enumerate() {
            self.test_port(number)?;
            ensure!(
                !ports[..place].contains(&number),
                "port {number} is listed twice"
            );
        }
        self.forwarding_ports = ports;
        Ok(())
    }

    /// Keeps the forwarding ports in their order, then takes others, up to `count`.
    pub fn keep_forwarding_ports(&mut self, count: usize) -> Result<()> {
        let (mut others, most) = (self.numbers(), self.ports.len());
        ensure!(
            (1..=most).contains(&count),
            "{count} ports cannot forward: choose 1 to {most}"
        );
        others.retain(|number| !self.forwarding_ports.contains(number));
        self.forwarding_ports.extend(others);
        self.forwarding_ports.truncate(count);
        Ok(())
    }

    /// Whether the user, or a signal, has asked for the end.
    pub fn is_over(&self) -> bool {
        self.quit || self.is_interrupted()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.happened()
    }

    /// The cycles spent in polls that moved packets, since the statistics were cleared.
    pub fn busy_cycles(&self) -> u64 {
        let live = |it: &Forwarding| it.workers.total(|progress| &progress.busy_cycles);
        let total = self.forwarding.as_ref().map(live);
        total.unwrap_or(self.stats.cycles_at_stop) - self.stats.cycles_at_reset
    }

    pub fn clear_forwarding_stats(&mut self) {
        self.stats.cycles_at_reset += self.busy_cycles();
        self.stats.streams.iter_mut().for_each(StreamStats::clear);
        for test_port in self.ports.values_mut() {
            test_port.baseline = test_port.port.stats();
        }
        let unseen = self.simulation.iter().flat_map(losses::unseen_by_driver);
        self.stats.unseen_at_reset = unseen.collect();
    }

    /// Whether the streams are taking the frames of every `rx=` file, so that those will end.
    pub fn reads_files(&self) -> bool {
        let ports = self.forwarding_ports.iter().map(|it| &self.ports[it].port);
        let receives = self.is_forwarding() && self.stats.mode != Some(Mode::TxOnly);
        let simulation = self.simulation.as_ref().filter(|it| it.has_files());
        receives && simulation.is_some_and(|it| it.check_sources_are_used(ports).is_ok())
    }

    pub fn files_are_read(&self) -> bool {
        (self.simulation.as_ref()).is_some_and(|simulation| simulation.cards.rx_finished())
    }
}
