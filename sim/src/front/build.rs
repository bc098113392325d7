//! Making a card from its ports' descriptions.

use std::time::Duration;

use super::spec::{Problem, Spec};
use crate::card::bus::{Interrupts, Memory};
use crate::card::clock::Timer;
use crate::card::cq::CqQuirks;
use crate::card::random::Random;
use crate::card::{Card, Function, PortState, Source, Start};
use crate::wire::{CaptureReader, CaptureStream, CaptureWriter, Run, Tap, WireError};

fn source(spec: &Spec, mac: [u8; 6], run: &Run) -> Result<Source, WireError> {
    Ok(match (&spec.rx, spec.generate, &spec.tap) {
        (Some(path), ..) => match CaptureStream::new(path, spec.mtu, run)? {
            Some(stream) => Source::Stream(Box::new(stream)),
            None => Source::Capture(Box::new(CaptureReader::open(path, spec.mtu)?)),
        },
        (_, Some(traffic), _) => Source::generator(traffic, spec.flows, mac),
        (.., Some(name)) => Source::Tap(Tap::open(name, spec.mtu)?),
        _ => Source::None,
    })
}

fn function(spec: &Spec, permanent_mac: [u8; 6]) -> Function {
    let faulty = spec.faults.is_some();
    Function {
        caps: spec.caps(),
        quirks: CqQuirks {
            cross_ring_end: faulty,
            garbage: faulty,
            pause_before_title: faulty,
            out_of_order: faulty,
            ..CqQuirks::default()
        },
        random: Random::new(spec.seed ^ spec.faults.unwrap_or(0).rotate_left(32)),
        permanent_mac,
        local_loopback: false,
        loopback_users: 0,
        delay_drop: Default::default(),
        removed: false,
    }
}

fn timer(spec: &Spec, since_epoch: Duration) -> Timer {
    let mut timer = Timer::new(spec.caps().clock_khz, spec.clock_step.map(|it| it.0));
    timer.set(spec.clock);
    timer.set_drift(spec.drift.ppb);
    timer.to_real_time = (since_epoch.as_nanos() as u64).wrapping_sub(spec.clock);
    timer
}

/// One function for each of `specs`. Its serial number goes into its ports' addresses.
pub(super) fn card<M: Memory, I: Interrupts>(
    specs: &[Spec],
    serials: &[u16],
    start: Start,
    run: Run,
) -> Result<Card<M, I>, WireError> {
    let new_port = |function: usize, index: u8| {
        let [high, low] = serials[function].to_be_bytes();
        let mut port = PortState::new(function, [2, 0, 0x7f, index, high, low]);
        port.vport.mtu = specs[function].mtu;
        port.carrier = !specs[function].has(Problem::LinkDown);
        port
    };
    let mut card = Card::default();
    for (index, spec) in specs.iter().enumerate() {
        let mut port = new_port(index, 0);
        let capture = |path| CaptureWriter::create(path, &run);
        let named_by = specs.iter().position(|other| other.peer == Some(index));
        port.cable.source = source(spec, port.vport.mac, &run)?;
        port.cable.capture = spec.tx.as_deref().map(capture).transpose()?;
        port.cable.peer = spec.peer.or(named_by);
        port.cable.awaited_file.clone_from(&spec.release);
        port.start = spec.delay.map_or(start, Start::After);
        spec.faults.inspect(|&seed| port.draw_faults(seed));
        port.faults.removal = spec.removal.map(|it| it.0).or(port.faults.removal);
        port.report.clone_from(&spec.report);
        card.functions.push(function(spec, port.vport.mac));
        card.ports.push(port);
        let timer = timer(spec, card.clock.since_epoch());
        card.clock.timers.push(timer);
    }
    for (function, spec) in specs.iter().enumerate() {
        let further = (1..spec.ports).map(|index| new_port(function, index));
        card.ports.extend(further);
    }

    card.journal.recording = specs.iter().any(|spec| spec.report.is_some());
    card.run = run;
    Ok(card)
}
