//! The ports and settings of one run, from opening to closing.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pollux_ethdev::Event;

use super::display::upper;
use super::forwarding::{Forwarding, Tally};
use super::options::{Application, Options};
use super::settings::Settings;
use super::station::Station;
use crate::interrupt::Interrupt;
use crate::output::{say, tell};
use crate::ports::{Chosen, Simulation, TakeOver};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const LINK_PATIENCE: Duration = Duration::from_secs(9);

/// The fields drop in order: threads, then ports, then the cards beneath them.
pub struct Session {
    pub forwarding: Option<Forwarding>,
    pub stations: BTreeMap<usize, Station>,
    pub simulation: Option<Simulation>,
    pub settings: Settings,
    /// The ports that forward, in order.
    pub forwarding_ports: Vec<usize>,
    /// The cores that may forward; `None` is an unpinned thread.
    pub cores: Vec<Option<usize>>,
    /// Of the streams that run, or ran last.
    pub tally: Tally,
    pub verbosity: Arc<AtomicU8>,
    pub take_over: TakeOver,
    pub quit: bool,
    /// How many command files are running, one inside the other.
    pub script_depth: usize,
    /// What went wrong outside any command, and so fails the run.
    failure: Option<anyhow::Error>,
    interrupt: Interrupt,
}

impl Session {
    pub fn open(eal: &Options, options: &Application) -> Result<Self> {
        let interrupt = Interrupt::catch()?;
        let Chosen { ports, simulation } = eal.ports.open_except(&eal.blocked)?;
        let mut session = Self {
            forwarding: None,
            stations: BTreeMap::new(),
            simulation,
            settings: options.settings.clone(),
            forwarding_ports: Vec::new(),
            cores: Vec::new(),
            tally: Tally::default(),
            verbosity: Arc::default(),
            take_over: eal.take_over,
            quit: false,
            script_depth: 0,
            failure: None,
            interrupt,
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
            let mut station = Station::new(number, port, options, eal.simd, eal.take_over)?;
            station.check(&session.settings)?;
            station.configure(&session.settings)?;
            session.stations.insert(number, station);
        }
        let node = session.stations[&0].port.info().numa_node;
        session.cores = eal.forwarding_cores(node, options.coremask)?;
        session.set_cores(options.settings.cores)?;
        for (station, peer) in session.stations.values_mut().zip(options.peers()?) {
            station.sending.peer = peer;
        }
        for &(number, peer) in &options.eth_peer {
            session.station(number).context("--eth-peer")?.sending.peer = peer;
        }
        let masked = options.portmask.map(|mask| mask.members());
        let listed = options.portlist.clone().or(masked);
        session.set_forwarding_ports(listed.unwrap_or_else(|| session.numbers()))?;
        if let Some(count) = options.nb_ports {
            session.keep_forwarding_ports(count)?;
        }
        if !options.disable_device_start {
            session.start_ports(&session.numbers())?;
        }
        Ok(session)
    }

    /// Fails if an output of the simulator would replace this input, and cancels that output.
    pub fn protect(&self, input: &Path) -> Result<()> {
        let mut simulation = self.simulation.iter();
        Ok(simulation.try_for_each(|it| it.cards.protect(input))?)
    }

    pub fn numbers(&self) -> Vec<usize> {
        self.stations.keys().copied().collect()
    }

    pub fn station(&mut self, number: usize) -> Result<&mut Station> {
        let numbers = self.numbers();
        let station = self.stations.get_mut(&number);
        station.with_context(|| format!("Invalid port {number}; the ports are {numbers:?}"))
    }

    /// A port whose settings wait for its next start.
    pub fn stopped_station(&mut self, number: usize) -> Result<&mut Station> {
        let station = self.station(number)?;
        ensure!(
            !station.port.is_started(),
            "Please stop port {number} first: port stop {number}"
        );
        Ok(station)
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
            self.station(number)?;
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
        let (mut others, most) = (self.numbers(), self.stations.len());
        ensure!(
            (1..=most).contains(&count),
            "{count} ports cannot forward: choose 1 to {most}"
        );
        others.retain(|number| !self.forwarding_ports.contains(number));
        self.forwarding_ports.extend(others);
        self.forwarding_ports.truncate(count);
        Ok(())
    }

    pub fn start_ports(&mut self, numbers: &[usize]) -> Result<()> {
        let mut stopped = numbers.to_vec();
        stopped.retain(|number| !self.stations[number].port.is_started());
        for port in stopped.iter().map(|number| &self.stations[number].port) {
            if !port.filters().isolated {
                self.take_over.check(port)?;
            }
        }
        for &number in &stopped {
            let settings = self.settings.clone();
            let station = self.station(number)?;
            say!("Configuring Port {number} (socket {})", station.socket());
            station.start(&settings)?;
            say!("Port {number}: {}", upper(station.port.mac_address()));
        }
        if !self.settings.disable_link_check {
            self.await_links(&stopped);
        }
        say!("Done");
        Ok(())
    }

    fn await_links(&mut self, numbers: &[usize]) {
        say!("Checking link statuses...");
        let down = |session: &Self| {
            let is_up = |number| session.stations[number].port.link().is_ok_and(|it| it.up);
            numbers
                .iter()
                .filter(|&number| !is_up(number))
                .collect::<Vec<_>>()
        };
        let began = Instant::now();
        self.wait_until(|session| down(session).is_empty() || began.elapsed() > LINK_PATIENCE);
        for number in down(self) {
            say!("Port {number} Link down");
        }
    }

    /// Whether the user, or a signal, has asked for the end.
    pub fn is_over(&self) -> bool {
        self.quit || self.is_interrupted()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.happened()
    }

    /// Reports what has happened to the ports, stops forwarding that cannot go on, and says
    /// whether the session goes on.
    pub fn tend(&mut self) -> bool {
        let mut failure = None;
        for (number, station) in &self.stations {
            while let Some(event) = station.port.next_event() {
                match event {
                    Event::Link(link) => {
                        log::warn!("Port {number}: link state change event: {link}")
                    }
                    Event::Removed => {
                        failure =
                            Some(pollux_ethdev::Error::removed(format!("port {number}")).into());
                    }
                    _ => {}
                }
            }
        }
        if let Some(forwarding) = &self.forwarding {
            let cable = self.simulation.as_ref().map(|it| it.cards.check());
            failure = failure.or(cable.and_then(Result::err).map(Into::into));
            if failure.is_some() || forwarding.has_failed() {
                failure = failure.or(self.stop_forwarding().err());
            }
        }
        if let Some(error) = failure {
            tell!("{error:#}");
            self.failure.get_or_insert(error);
        }
        !self.is_over()
    }

    pub fn wait_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while self.tend() && !is_done(self) {
            thread::sleep(CHECK_INTERVAL);
        }
    }

    /// `failed` says that the run has failed already.
    pub fn close(mut self, failed: bool) -> Result<()> {
        let stopped = self.is_forwarding().then(|| self.stop_forwarding());
        for (number, mut station) in std::mem::take(&mut self.stations) {
            say!("\nStopping port {number}...");
            _ = station.stop();
            say!("Port {number} is closed");
        }
        let failed = failed || self.failure.is_some() || matches!(stopped, Some(Err(_)));
        let written = (self.simulation.as_ref()).map(|it| it.finish(failed, &self.interrupt));
        say!("\nBye...");
        self.failure.map_or(Ok(()), Err)?;
        stopped.transpose()?;
        written.transpose()?;
        Ok(())
    }
}
