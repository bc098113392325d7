//! A session from the start of its ports to their close, and the waiting in between.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pollux_ethdev::Event;

use super::forwarding;
use super::session::Session;
use super::test_port::upper;
use crate::output::{say, tell};
use crate::watch::{Sample, Watch};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const LINK_PATIENCE: Duration = Duration::from_secs(9);

/// These ports, and those with which they share their receive queues.
pub fn with_sharers(session: &Session, numbers: &[usize]) -> Vec<usize> {
    let group = |number: usize| {
        let device = &session.ports[&number].port.info().verbs_device;
        number
            .checked_div(session.settings.rxq_share.into())
            .map(|it| (device, it))
            .ok_or(number)
    };
    let mut all = session.numbers();
    all.retain(|&it| numbers.iter().any(|&named| group(named) == group(it)));
    all
}

pub fn start_ports(session: &mut Session, numbers: &[usize]) -> Result<()> {
    let mut stopped = numbers.to_vec();
    stopped.retain(|number| !session.ports[number].port.is_started());
    for port in stopped.iter().map(|number| &session.ports[number].port) {
        if !port.filters().isolated {
            session.take_over.check(port)?;
        }
    }
    for &number in &stopped {
        let settings = session.settings.clone();
        let sharers = with_sharers(session, &[number]);
        let ports = session.ports.iter_mut().filter(|it| sharers.contains(it.0));
        let (mut own, others): (Vec<_>, Vec<_>) = ports.partition(|it| *it.0 == number);
        let shared = others
            .into_iter()
            .map(|it| &mut it.1.rx)
            .find(|it| !it.is_empty());
        let test_port = &mut own[0].1;
        say!("Configuring Port {number} (socket {})", test_port.socket());
        test_port.start(&settings, shared)?;
        say!("Port {number}: {}", upper(test_port.port.mac_address()));
    }
    link_hairpins(session)?;
    if !session.settings.disable_link_check {
        await_links(session, &stopped);
    }
    say!("Done");
    Ok(())
}

/// Gives each hairpin queue its way out, as `--hairpin-mode` says.
fn link_hairpins(session: &mut Session) -> Result<()> {
    let numbers = session.numbers();
    for (place, number) in numbers.iter().enumerate() {
        let output = match session.settings.hairpin_mode {
            mode if mode & 1 != 0 => (place + 1) % numbers.len(),
            mode if mode & 2 != 0 => (place ^ 1).min(numbers.len() - 1),
            _ => place,
        };
        let (input, output) = (
            &session.ports[number],
            &session.ports[&numbers[output]].port,
        );
        let unlinked = input.hairpins.iter().skip(input.hairpin_links.len());
        let links = unlinked
            .map(|it| output.link_hairpin(it))
            .collect::<Result<Vec<_>, _>>()?;
        session.test_port(*number)?.hairpin_links.extend(links);
    }
    Ok(())
}

fn await_links(session: &mut Session, numbers: &[usize]) {
    say!("Checking link statuses...");
    let down = |session: &Session| {
        let is_up = |number| session.ports[number].port.link().is_ok_and(|it| it.up);
        numbers
            .iter()
            .filter(|&number| !is_up(number))
            .collect::<Vec<_>>()
    };
    let began = Instant::now();
    wait_until(session, |session| {
        down(session).is_empty() || began.elapsed() > LINK_PATIENCE
    });
    for number in down(session) {
        say!("Port {number} Link down");
    }
}

/// Reports what has happened to the ports, stops forwarding that cannot go on, and says
/// whether the session goes on.
pub fn supervise(session: &mut Session) -> bool {
    let mut failure = None;
    for (number, test_port) in &session.ports {
        while let Some(event) = test_port.port.next_event() {
            match event {
                Event::Link(link) => {
                    log::warn!("Port {number}: link state change event: {link}")
                }
                Event::FlowsAged => log::warn!("Port {number}: flow aged event"),
                Event::RxThreshold(queue) => {
                    log::warn!("Received avail_thresh event, port: {number}, rxq_id: {queue}")
                }
                Event::Removed => {
                    failure = Some(pollux_ethdev::Error::removed(format!("port {number}")).into());
                }
                _ => {}
            }
        }
    }
    let ports = session.ports.values().map(|it| &it.port);
    session.metrics.serve(ports, session.simulation.is_some());
    if let Some(running) = &session.forwarding {
        let cable = session.simulation.as_ref().map(|it| it.cards.check());
        failure = failure.or(cable.and_then(Result::err).map(Into::into));
        if failure.is_some() || running.workers.has_failed() {
            failure = failure.or(forwarding::stop(session).err());
        }
    }
    if let Some(error) = failure {
        tell!("{error:#}");
        session.failure.get_or_insert(error);
    }
    !session.is_over()
}

pub fn wait_until(session: &mut Session, mut is_done: impl FnMut(&mut Session) -> bool) {
    while supervise(session) && !is_done(session) {
        thread::sleep(CHECK_INTERVAL);
    }
}

/// `failed` says that the run has failed already.
pub fn close(mut session: Session, failed: bool) -> Result<()> {
    let stopped = session
        .is_forwarding()
        .then(|| forwarding::stop(&mut session));
    for (number, mut test_port) in std::mem::take(&mut session.ports) {
        say!("\nStopping port {number}...");
        _ = test_port.stop();
        say!("Port {number} is closed");
    }
    let failed = failed || session.failure.is_some() || matches!(stopped, Some(Err(_)));
    let written = (session.simulation.as_ref()).map(|it| it.finish(failed, &session.interrupt));
    say!("\nBye...");
    session.failure.map_or(Ok(()), Err)?;
    stopped.transpose()?;
    written.transpose()?;
    Ok(())
}
/// Shows the live view until the user leaves it, or `is_done`.
pub fn watch(session: &mut Session, is_done: impl Fn(&Session) -> bool) -> Result<()> {
    let began = session
        .forwarding
        .as_ref()
        .context("Packet forwarding not started")?
        .began;
    let origin = session.simulation.as_ref().map_or("", |_| " (simulated)");
    let mode = session.stats.mode.unwrap_or(session.settings.mode);
    let mut watch = Watch::open(format!("pollux testpmd, {mode}{origin}"))?;
    let mut goes_on = Ok(true);
    wait_until(session, |session| {
        goes_on = watch.update(|| Ok(sample(session, began)));
        !matches!(goes_on, Ok(true)) || !session.is_forwarding() || is_done(session)
    });
    goes_on.map(drop)
}

fn sample(session: &Session, began: Instant) -> Sample {
    let ports = session.forwarding_ports.iter();
    let stats: Vec<_> = ports
        .map(|&it| (it, session.ports[&it].port.stats()))
        .collect();
    let mut sample = Sample::of(began.elapsed(), &stats, session.busy_cycles());
    let (cause, dropped) = session.stats.unsent();
    sample.drops.push((cause.into(), dropped));
    sample
}
