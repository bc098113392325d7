//! `pollux l2fwd`: forwards frames between pairs of ports.

mod lane;
mod options;
mod report;
mod routes;
mod setup;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lane::Forward;
pub use options::Options;
use pollux_ethdev::{Event, Port, PortStats};
use report::{Report, Route};

use crate::interrupt::Interrupt;
use crate::metrics::Metrics;
use crate::output::{say, tell};
use crate::ports::{Chosen, Simulation};
use crate::watch::{Sample, Watch};
use crate::workers::{Idle, Workers};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Why forwarding ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Asked,
    FilesForwarded,
    /// A card has gone, a cable or a thread has failed. Whatever failed says why, after the report.
    Failure,
}

/// The forwarding threads at work.
struct Run<'a> {
    ports: &'a [Port],
    routes: &'a [Route],
    simulation: Option<&'a Simulation>,
    workers: Workers<Forward>,
    began: Instant,
}

pub fn run(options: Options) -> Result<ExitCode> {
    if options.watch {
        Watch::require_terminal()?;
    }
    let interrupt = Interrupt::catch()?;
    let metrics = options.metrics.listen()?;
    let mut chosen = options.ports.open()?;
    let Chosen { ports, simulation } = &mut chosen;
    let pairs = routes::plan(ports.len(), options.portmask, options.portmap.as_ref())?;
    for &number in pairs.keys() {
        options.take_over.check(&ports[number])?;
    }
    if let Some(simulation) = simulation {
        simulation.check_sources_are_used(pairs.keys().map(|&number| &ports[number]))?;
    }
    let (lanes, routes) = setup::connect(&options, ports, &pairs)?;
    let node = ports[routes[0].from].info().numa_node;
    let assignments = setup::share_out(&options, lanes, simulation.is_some(), node)?;
    for route in &routes {
        ports[route.from].start()?;
        tell!("{}", route.describe(ports));
    }
    let idle = match (options.sleep, simulation.is_some()) {
        (true, _) => Idle::Sleep,
        (false, true) => Idle::GiveWay,
        (false, false) => Idle::Spin,
    };
    let (workers, simulation) = (Workers::start(assignments, idle)?, simulation.as_ref());
    let run = Run {
        ports,
        routes: &routes,
        simulation,
        workers,
        began: Instant::now(),
    };
    if let Some(simulation) = simulation {
        simulation.cards.release();
    }
    let end = run.supervise(&options, &interrupt, &metrics)?;
    run.finish(end, options.json, &interrupt)?;
    Ok(ExitCode::SUCCESS)
}

impl Run<'_> {
    fn supervise(
        &self,
        options: &Options,
        interrupt: &Interrupt,
        metrics: &Metrics,
    ) -> Result<End> {
        let origin = if self.simulation.is_some() {
            " (simulated)"
        } else {
            ""
        };
        let watch = options
            .watch
            .then(|| Watch::open(format!("pollux l2fwd{origin}")));
        let mut watch = watch.transpose()?;
        let mut printed = Sample::default();
        let cards = self.simulation.map(|simulation| &simulation.cards);
        loop {
            let elapsed = self.began.elapsed();
            let cable_failed = cards.is_some_and(|cards| cards.check().is_err());
            if !self.follow_events() || self.workers.has_failed() || cable_failed {
                return Ok(End::Failure);
            }
            if cards.is_some_and(|cards| cards.rx_finished()) {
                return Ok(End::FilesForwarded);
            }
            if interrupt.happened() || options.duration.is_some_and(|limit| elapsed >= limit) {
                return Ok(End::Asked);
            }
            if let Some(watch) = &mut watch {
                if !watch.update(|| Ok(self.sample()))? {
                    return Ok(End::Asked);
                }
            } else if !options.period.is_zero() && elapsed - printed.at >= options.period {
                let sample = self.sample();
                tell!(
                    "{:5.1} s: {}{origin}",
                    elapsed.as_secs_f64(),
                    sample.rates_since(&printed)
                );
                printed = sample;
            }
            let ports = self.routes.iter().map(|route| &self.ports[route.from]);
            metrics.serve(ports, cards.is_some());
            thread::sleep(CHECK_INTERVAL);
        }
    }

    /// Logs changes of the links, and says whether every card is still there.
    fn follow_events(&self) -> bool {
        self.routes
            .iter()
            .map(|route| &self.ports[route.from])
            .all(|port| {
                while let Some(event) = port.next_event() {
                    if let Event::Link(link) = event {
                        log::warn!("{}: the link is {link}", port.info().name);
                    }
                }
                !port.is_removed()
            })
    }

    fn stats(&self) -> Vec<(usize, PortStats)> {
        self.routes
            .iter()
            .map(|route| (route.from, self.ports[route.from].stats()))
            .collect()
    }

    fn sample(&self) -> Sample {
        let at = self.began.elapsed();
        Sample::of(
            at,
            &self.stats(),
            self.workers.total(|progress| &progress.busy_cycles),
        )
    }

    fn finish(mut self, end: End, json: bool, interrupt: &Interrupt) -> Result<()> {
        let mut drained = true;
        if let Some(Simulation {
            cards,
            has_live_cable,
            ..
        }) = self.simulation
        {
            cards.hold();
            if end == End::FilesForwarded {
                drained = self
                    .workers
                    .drain(|| cards.rx_finished() && cards.step() == 0);
            } else if !has_live_cable && self.follow_events() {
                self.workers.drain(|| cards.step() == 0);
            }
        }
        let elapsed = self.began.elapsed();
        let lanes = self.workers.stop();
        let failed = end == End::Failure || lanes.is_err() || !drained;
        let written = self
            .simulation
            .map_or(Ok(()), |simulation| simulation.finish(failed, interrupt));
        let stats = self.stats();
        let busy_cycles = self.workers.total(|progress| &progress.busy_cycles);
        let report = Report {
            ports: self.ports,
            routes: self.routes,
            rates: Sample::of(elapsed, &stats, busy_cycles).rates_since(&Sample::default()),
            stats: stats.into_iter().map(|(_, stats)| stats).collect(),
            unsent: lanes
                .iter()
                .flatten()
                .map(|lane| lane.burst.len() as u64)
                .sum(),
            wakeups: self.workers.total(|progress| &progress.wakeups),
            simulation: self.simulation,
        };
        if json {
            say!("{:#}", report.json());
        } else {
            say!("{}", report.text());
        }
        lanes?;
        written?;
        for route in self.routes {
            let port = &self.ports[route.from];
            ensure!(!port.is_removed(), "{} has been removed", port.info().name);
        }
        ensure!(
            drained,
            "frames of the rx= files were still moving at the end; is a cable a loop?"
        );
        Ok(())
    }
}
