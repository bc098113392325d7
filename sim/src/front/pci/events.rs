//! The card's host, and how what the card raises reaches the guest's EQs.

use std::mem;
use std::ops::Range;

use super::memory::GuestMemory;
use crate::card::bus::{Event, Interrupts};
use crate::card::eq::Eqe;
use crate::firmware::{self, Firmware, Host, Kind};

pub(super) type Card = firmware::Card<Guest>;

pub(super) const UAR_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Guest {
    pub bus: GuestMemory,
    /// One for each function.
    pub firmware: Vec<Firmware>,
    raised: Vec<Event>,
}

impl Interrupts for Guest {
    fn raise(&mut self, event: Event) {
        self.raised.push(event);
    }
}

impl Host for Guest {
    type Memory = GuestMemory;

    fn firmware(&mut self, function: usize) -> &mut Firmware {
        &mut self.firmware[function]
    }

    fn memory(&mut self, ranges: &[Range<u64>]) -> Option<GuestMemory> {
        self.bus.select(ranges)
    }

    fn all_memory(&mut self) -> Option<GuestMemory> {
        Some(self.bus.clone())
    }

    fn uar_page(&mut self, _: usize, _: u32) -> Option<GuestMemory> {
        GuestMemory::private(UAR_BYTES)
    }
}

/// Writes an EQE for each event that has been raised. Call it before a CQ can be destroyed.
pub(super) fn deliver(card: &mut Card) {
    for event in mem::take(&mut card.interrupts.raised) {
        match event {
            Event::Completion { cq } => complete(card, cq),
            Event::CqError { cq } => {
                let cq = &card.cqs[cq].context;
                announce(card, cq.function, Eqe::CqOverrun { cq: cq.number });
            }
            Event::Link { port, up } => announce(card, card.ports[port].function, Eqe::Port { up }),
            Event::RqLimit { rq } => {
                let rq = &card.rqs[rq].context;
                announce(
                    card,
                    card.cqs[rq.cq].context.function,
                    Eqe::RqLimit { rq: rq.number },
                );
            }
            Event::DelayDropTimeout { function } => announce(card, function, Eqe::DelayDropTimeout),
            // Linux learns of a cable by the link, and of a removal by reading all ones.
            _ => {}
        }
    }
}

fn complete(card: &mut Card, cq: usize) {
    let cq = &card.cqs[cq].context;
    let objects = &card.interrupts.firmware[cq.function].objects;
    let number = objects
        .get((Kind::Cq, cq.number))
        .map(|it| firmware::cq::EQN.get(&it.context));
    if let Some(eq) = number.and_then(|it| objects.get((Kind::Eq, it))) {
        card.eqs[eq.index].post(Eqe::Completion { cq: cq.number }, &mut card.journal);
    }
}

/// The EQ that takes events of this kind.
pub(super) fn listener(card: &Card, function: usize, eqe: Eqe) -> Option<usize> {
    let mut eqs = card.eqs.iter();
    eqs.find_map(|(index, eq)| (eq.context.function == function && eq.takes(eqe)).then_some(index))
}

pub(super) fn announce(card: &mut Card, function: usize, eqe: Eqe) {
    if let Some(eq) = listener(card, function, eqe) {
        card.eqs[eq].post(eqe, &mut card.journal);
    }
}
