//! `start` and `stop`: queues go from the ports to the forwarding threads, and come back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pollux_ethdev::Burst;

use super::display;
use super::lane::{Counters, Stream};
use super::modes::{self, Work};
use super::session::Session;
use super::settings::Mode;
use super::streams::{self, Route};
use crate::crew::{Crew, Idle, Shift};
use crate::losses;
use crate::output::{say, tell};
use crate::watch::{Sample, Watch};

pub struct Forwarding {
    crew: Crew<Stream>,
    began: Instant,
    /// The receive queues that were stopped for the while, by port and index.
    rested: Vec<(usize, u16)>,
}

impl Forwarding {
    pub fn has_failed(&self) -> bool {
        self.crew.has_failed()
    }
}

/// What the streams have counted. It outlasts them, for `show fwd stats`.
#[derive(Default)]
pub struct Tally {
    pub mode: Option<Mode>,
    pub streams: Vec<StreamTally>,
    /// The simulator's losses by cause, when the statistics were cleared.
    pub unseen_at_reset: BTreeMap<&'static str, u64>,
    cycles_at_stop: u64,
    cycles_at_reset: u64,
}

impl Tally {
    /// The frames that the streams dropped, with the cause.
    pub fn unsent(&self) -> (&'static str, u64) {
        let dropped = self.streams.iter().map(|it| it.counts()[2]).sum();
        ("transmit ring full", dropped)
    }
}

pub struct StreamTally {
    pub route: Route,
    live: Arc<Counters>,
    at_reset: [u64; 5],
}

impl StreamTally {
    /// Received, sent, dropped, and with a bad IP or transport checksum.
    pub fn counts(&self) -> [u64; 5] {
        let it = &*self.live;
        let live = [&it.received, &it.sent, &it.dropped, &it.bad_ip, &it.bad_l4];
        std::array::from_fn(|index| live[index].get() - self.at_reset[index])
    }
}

impl Session {
    /// Each stream first sends `first_bursts` of txonly's bursts.
    pub fn start_forwarding(&mut self, first_bursts: u16) -> Result<()> {
        ensure!(!self.is_forwarding(), "Packet forwarding already started");
        let plan = streams::plan(&self.settings, &self.forwarding_ports);
        self.check_ready(plan.is_empty(), first_bursts > 0)?;

        // All that can fail comes before any queue leaves its port.
        let (mut shifts, mut openings) = (Vec::new(), Vec::new());
        for (index, routes) in plan.iter().enumerate() {
            let core = self.cores[index];
            let work = |mode, route: &Route| {
                let to = &self.stations[&route.to];
                Work::new(mode, &self.settings, to, core.unwrap_or(index + 1))
            };
            let mut lanes = Vec::new();
            for route in routes {
                lanes.push(self.stream(*route, work(self.settings.mode, route)?));
                openings.extend(
                    (first_bursts > 0)
                        .then(|| work(Mode::TxOnly, route))
                        .transpose()?,
                );
            }
            shifts.push(Shift { core, lanes });
        }
        let mut lanes: Vec<_> = shifts.iter_mut().flat_map(|it| &mut it.lanes).collect();
        lanes.iter_mut().for_each(|lane| self.lend_queues(lane));
        self.tally = Tally {
            mode: Some(self.settings.mode),
            streams: lanes.iter().map(|lane| tally_of(lane)).collect(),
            ..Tally::default()
        };
        self.clear_forwarding_stats();
        display::config::forwarding(self);
        display::config::rxtx(self);
        for (lane, opening) in lanes.into_iter().zip(openings) {
            if let Work::Generate(mut generator) = opening {
                let tag = modes::tag(Mode::TxOnly, &self.stations[&lane.route.to]);
                lane.send_opening(&mut generator, tag, first_bursts);
            }
        }
        let idle = self
            .simulation
            .as_ref()
            .map_or(Idle::Spin, |_| Idle::GiveWay);
        let crew = Crew::start(shifts, idle).inspect_err(|_| self.stop_ports_without_queues())?;
        let began = Instant::now();
        let rested = self.rest_unpolled_queues();
        self.forwarding = Some(Forwarding {
            crew,
            began,
            rested,
        });
        if let Some(simulation) = &self.simulation {
            simulation.cards.release();
        }
        Ok(())
    }

    fn check_ready(&self, has_no_streams: bool, sends_first: bool) -> Result<()> {
        let (mode, rxq, txq) = (self.settings.mode, self.settings.rxq, self.settings.txq);
        ensure!(
            !self.forwarding_ports.is_empty(),
            "no port is left to forward"
        );
        for number in &self.forwarding_ports {
            ensure!(
                self.stations[number].port.is_started(),
                "Not all ports were started: port start {number}"
            );
        }
        ensure!(
            !has_no_streams && (txq > 0 || !sends_first),
            "cannot use {mode} fwd mode like this with rxq={rxq} and txq={txq}"
        );
        if rxq > txq && !matches!(mode, Mode::RxOnly | Mode::TxOnly) {
            tell!("Warning: only {txq} of {rxq} receive queues are polled; raise txq to match");
        }
        Ok(())
    }

    fn stream(&self, route: Route, work: Work) -> Stream {
        Stream {
            route,
            rx: None,
            tx: None,
            work,
            tag: modes::tag(self.settings.mode, &self.stations[&route.to]),
            retry: self.settings.retry,
            outgoing: Burst::new(self.settings.burst),
            incoming: Burst::new(self.settings.burst),
            counters: Arc::default(),
            verbosity: self.verbosity.clone(),
        }
    }

    fn lend_queues(&mut self, lane: &mut Stream) {
        let Route { from, to, queue } = lane.route;
        lane.tx = self
            .stations
            .get_mut(&to)
            .and_then(|it| it.tx.remove(&queue));
        if self.settings.mode != Mode::TxOnly {
            lane.rx = self
                .stations
                .get_mut(&from)
                .and_then(|it| it.rx.remove(&queue));
        }
        if let Some(rx) = lane.rx.as_mut().filter(|_| !self.settings.no_flush_rx) {
            // One ring's worth, since a live link never runs dry.
            let mut left = rx.info().descriptors as usize;
            while left > 0 && rx.receive(&mut lane.incoming) > 0 {
                left = left.saturating_sub(lane.incoming.len());
                lane.incoming.clear();
            }
        }
    }

    /// An `rx=` file loses no frame to a full ring, so one that no stream polls would hold it up.
    fn rest_unpolled_queues(&mut self) -> Vec<(usize, u16)> {
        let mut rested = Vec::new();
        let has_files = self.simulation.as_ref().is_some_and(|it| it.has_files());
        if has_files && self.settings.mode != Mode::TxOnly {
            // The capture of a port that is not forwarded waits for a later start.
            let is_forwarded = |number| self.forwarding_ports.contains(number);
            for (&number, station) in self.stations.iter_mut().filter(|it| is_forwarded(it.0)) {
                for (&index, queue) in &mut station.rx {
                    if queue.info().started && queue.stop().is_ok() {
                        rested.push((number, index));
                    }
                }
            }
        }
        rested
    }

    /// Queues are lost with a thread that fails, and only a restart of their ports makes new ones.
    fn stop_ports_without_queues(&mut self) {
        self.stations
            .values_mut()
            .for_each(|station| _ = station.stop());
    }

    pub fn stop_forwarding(&mut self) -> Result<()> {
        let files_are_read = self.files_are_read();
        let forwarding = self.forwarding.take();
        let Forwarding {
            mut crew, rested, ..
        } = forwarding.context("Packet forwarding not started")?;
        say!("Telling cores to stop...\nWaiting for lcores to finish...");
        if let Some(simulation) = &self.simulation {
            simulation.cards.hold();
            let generates = self.tally.mode.is_some_and(Mode::generates);
            let has_gone = self.stations.values().any(|it| it.port.is_removed());
            if !generates && !has_gone && (files_are_read || !simulation.has_live_cable) {
                crew.drain(|| simulation.cards.step() == 0);
            }
        }
        let lanes = crew
            .stop()
            .inspect_err(|_| self.stop_ports_without_queues())?;
        self.tally.cycles_at_stop = crew.total(|progress| &progress.busy_cycles);
        for mut lane in lanes {
            lane.drop_unsent();
            let Route { from, to, queue } = lane.route;
            self.station(from)?.rx.extend(lane.rx.map(|rx| (queue, rx)));
            self.station(to)?.tx.extend(lane.tx.map(|tx| (queue, tx)));
        }
        display::stats::forwarding(self);
        for (number, index) in rested {
            let station = self.stations.get_mut(&number);
            if let Some(queue) = station.and_then(|it| it.rx.get_mut(&index)) {
                queue.start()?;
            }
        }
        say!("\nDone.");
        Ok(())
    }

    /// The cycles spent in polls that moved packets, since the statistics were cleared.
    pub fn busy_cycles(&self) -> u64 {
        let live = |it: &Forwarding| it.crew.total(|progress| &progress.busy_cycles);
        let total = self.forwarding.as_ref().map(live);
        total.unwrap_or(self.tally.cycles_at_stop) - self.tally.cycles_at_reset
    }

    pub fn clear_forwarding_stats(&mut self) {
        self.tally.cycles_at_reset += self.busy_cycles();
        for stream in &mut self.tally.streams {
            let counts = stream.counts();
            stream.at_reset = std::array::from_fn(|it| stream.at_reset[it] + counts[it]);
        }
        for station in self.stations.values_mut() {
            station.baseline = station.port.stats();
        }
        let unseen = self.simulation.iter().flat_map(losses::unseen_by_driver);
        self.tally.unseen_at_reset = unseen.collect();
    }

    /// Whether the streams are taking the frames of every `rx=` file, so that those will end.
    pub fn reads_files(&self) -> bool {
        let ports = self
            .forwarding_ports
            .iter()
            .map(|it| &self.stations[it].port);
        let receives = self.is_forwarding() && self.tally.mode != Some(Mode::TxOnly);
        let simulation = self.simulation.as_ref().filter(|it| it.has_files());
        receives && simulation.is_some_and(|it| it.check_sources_are_used(ports).is_ok())
    }

    pub fn files_are_read(&self) -> bool {
        (self.simulation.as_ref()).is_some_and(|simulation| simulation.cards.rx_finished())
    }

    /// Shows the live view until the user leaves it, or `is_done`.
    pub fn watch(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let began = self
            .forwarding
            .as_ref()
            .context("Packet forwarding not started")?
            .began;
        let origin = self.simulation.as_ref().map_or("", |_| " (simulated)");
        let mode = self.tally.mode.unwrap_or(self.settings.mode);
        let mut watch = Watch::open(format!("pollux testpmd, {mode}{origin}"))?;
        let mut goes_on = Ok(true);
        self.wait_until(|session| {
            goes_on = watch.update(|| Ok(session.sample(began)));
            !matches!(goes_on, Ok(true)) || !session.is_forwarding() || is_done(session)
        });
        goes_on.map(drop)
    }

    fn sample(&self, began: Instant) -> Sample {
        let ports = self.forwarding_ports.iter();
        let stats: Vec<_> = ports
            .map(|&it| (it, self.stations[&it].port.stats()))
            .collect();
        let mut sample = Sample::of(began.elapsed(), &stats, self.busy_cycles());
        let (cause, dropped) = self.tally.unsent();
        sample.drops.push((cause.into(), dropped));
        sample
    }
}

fn tally_of(lane: &Stream) -> StreamTally {
    StreamTally {
        route: lane.route,
        live: lane.counters.clone(),
        at_reset: [0; 5],
    }
}
