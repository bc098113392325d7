//! `start` and `stop`: queues go from the ports to the forwarding threads, and come back.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pollux_ethdev::{Burst, TxOffloads};

use super::display;
use super::forwarding_stats::ForwardingStats;
use super::lane::Stream;
use super::modes::{self, Work};
use super::session::{Forwarding, Session};
use super::settings::Mode;
use super::streams::{self, Route};
use super::timetable::Timetable;
use crate::output::{say, tell};
use crate::workers::{Assignment, Idle, Workers};

/// Each stream first sends `first_bursts` of txonly's bursts.
pub fn start(session: &mut Session, first_bursts: u16) -> Result<()> {
    ensure!(
        !session.is_forwarding(),
        "Packet forwarding already started"
    );
    let plan = streams::plan(&session.settings, &session.forwarding_ports);
    check_ready(session, plan.is_empty(), first_bursts > 0)?;

    // All that can fail comes before any queue leaves its port.
    let (mut assignments, mut openings) = (Vec::new(), Vec::new());
    for (index, routes) in plan.iter().enumerate() {
        let core = session.cores[index];
        let work = |mode, route: &Route| {
            let to = &session.ports[&route.to];
            Work::new(mode, &session.settings, to, core.unwrap_or(index + 1))
        };
        let mut lanes = Vec::new();
        for route in routes {
            lanes.push(stream(
                session,
                *route,
                work(session.settings.mode, route)?,
            )?);
            openings.extend(
                (first_bursts > 0)
                    .then(|| work(Mode::TxOnly, route))
                    .transpose()?,
            );
        }
        assignments.push(Assignment { core, lanes });
    }
    let mut lanes: Vec<_> = assignments
        .iter_mut()
        .flat_map(|it| &mut it.lanes)
        .collect();
    lanes.iter_mut().for_each(|lane| lend_queues(session, lane));
    session.stats = ForwardingStats::new(session.settings.mode, &lanes);
    session.clear_forwarding_stats();
    display::config::forwarding(session);
    display::config::rxtx(session);
    for (lane, opening) in lanes.into_iter().zip(openings) {
        if let Work::Generate(mut generator) = opening {
            let tag = modes::tag(Mode::TxOnly, &session.ports[&lane.route.to]);
            lane.send_opening(&mut generator, tag, first_bursts);
        }
    }
    let idle = session
        .simulation
        .as_ref()
        .map_or(Idle::Spin, |_| Idle::GiveWay);
    let workers =
        Workers::start(assignments, idle).inspect_err(|_| stop_ports_without_queues(session))?;
    let began = Instant::now();
    let rested = rest_unpolled_queues(session);
    session.forwarding = Some(Forwarding {
        workers,
        began,
        rested,
    });
    if let Some(simulation) = &session.simulation {
        simulation.cards.release();
    }
    Ok(())
}

fn check_ready(session: &Session, has_no_streams: bool, sends_first: bool) -> Result<()> {
    let (mode, rxq, txq) = (
        session.settings.mode,
        session.settings.rxq,
        session.settings.txq,
    );
    ensure!(
        !session.forwarding_ports.is_empty(),
        "no port is left to forward"
    );
    for number in &session.forwarding_ports {
        ensure!(
            session.ports[number].port.is_started(),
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

fn stream(session: &Session, route: Route, work: Work) -> Result<Stream> {
    let (settings, to) = (&session.settings, &session.ports[&route.to].port);
    let (gaps, mut timetable, mut burst) = (settings.txtimes, None, settings.burst);
    if settings.mode == Mode::TxOnly && gaps.bursts > 0 {
        ensure!(
            to.config().tx_offloads.contains(TxOffloads::SCHEDULE),
            "txtimes needs an offload: port config {} tx_offload send_on_timestamp on",
            route.to
        );
        timetable = Some(Timetable::new(gaps, burst, to.clock()?));
        burst = if gaps.frames > 0 { 1 } else { burst };
    }
    Ok(Stream {
        timetable,
        route,
        rx: None,
        tx: None,
        work,
        tag: modes::tag(session.settings.mode, &session.ports[&route.to]),
        metadata: session.ports[&route.to].sending.metadata.unwrap_or(0),
        retry: session.settings.retry,
        outgoing: Burst::new(burst),
        incoming: Burst::new(session.settings.burst),
        counters: Arc::default(),
        verbosity: session.verbosity.clone(),
    })
}

fn lend_queues(session: &mut Session, lane: &mut Stream) {
    let Route { from, to, queue } = lane.route;
    lane.tx = session
        .ports
        .get_mut(&to)
        .and_then(|it| it.tx.remove(&queue));
    if let Some((tx, &rate)) = lane
        .tx
        .as_mut()
        .zip(session.ports[&to].rate_limits.get(&queue))
    {
        _ = tx
            .set_rate_limit_kbps(rate)
            .inspect_err(|error| tell!("{error}"));
    }
    if session.settings.mode != Mode::TxOnly {
        lane.rx = session
            .ports
            .get_mut(&from)
            .and_then(|it| it.rx.remove(&queue));
    }
    if let Some(rx) = lane.rx.as_mut().filter(|_| !session.settings.no_flush_rx) {
        // One ring's worth, since a live link never runs dry.
        let mut left = rx.info().descriptors as usize;
        while left > 0 && rx.receive(&mut lane.incoming) > 0 {
            left = left.saturating_sub(lane.incoming.len());
            lane.incoming.clear();
        }
    }
}

/// An `rx=` file loses no frame to a full ring, so one that no stream polls would hold it up.
fn rest_unpolled_queues(session: &mut Session) -> Vec<(usize, u16)> {
    let mut rested = Vec::new();
    let has_files = session.simulation.as_ref().is_some_and(|it| it.has_files());
    if has_files && session.settings.mode != Mode::TxOnly {
        // The capture of a port that is not forwarded waits for a later start.
        let is_forwarded = |number| session.forwarding_ports.contains(number);
        for (&number, test_port) in session.ports.iter_mut().filter(|it| is_forwarded(it.0)) {
            for (&index, queue) in &mut test_port.rx {
                if queue.info().started && queue.stop().is_ok() {
                    rested.push((number, index));
                }
            }
        }
    }
    rested
}

/// Queues are lost with a thread that fails, and only a restart of their ports makes new ones.
fn stop_ports_without_queues(session: &mut Session) {
    session
        .ports
        .values_mut()
        .for_each(|test_port| _ = test_port.stop());
}

pub fn stop(session: &mut Session) -> Result<()> {
    let files_are_read = session.files_are_read();
    let forwarding = session.forwarding.take();
    let Forwarding {
        mut workers,
        rested,
        ..
    } = forwarding.context("Packet forwarding not started")?;
    say!("Telling cores to stop...\nWaiting for lcores to finish...");
    if let Some(simulation) = &session.simulation {
        simulation.cards.hold();
        let generates = session.stats.mode.is_some_and(Mode::generates);
        let has_gone = session.ports.values().any(|it| it.port.is_removed());
        if !generates && !has_gone && (files_are_read || !simulation.has_live_cable) {
            workers.drain(|| simulation.cards.step() == 0);
        }
    }
    let lanes = workers
        .stop()
        .inspect_err(|_| stop_ports_without_queues(session))?;
    session.stats.cycles_at_stop = workers.total(|progress| &progress.busy_cycles);
    for mut lane in lanes {
        lane.drop_unsent();
        let Route { from, to, queue } = lane.route;
        session
            .test_port(from)?
            .rx
            .extend(lane.rx.map(|rx| (queue, rx)));
        session
            .test_port(to)?
            .tx
            .extend(lane.tx.map(|tx| (queue, tx)));
    }
    display::stats::forwarding(session);
    for (number, index) in rested {
        let test_port = session.ports.get_mut(&number);
        if let Some(queue) = test_port.and_then(|it| it.rx.get_mut(&index)) {
            queue.start()?;
        }
    }
    say!("\nDone.");
    Ok(())
}
