//! A frame's way from the cable through the flow tables.

use std::mem;

use slab::Slab;

use super::delivery::{Queues, Setback};
use crate::Loss;
use crate::card::bus::{Interrupts, Memory};
use crate::card::cable::Patience;
use crate::card::steering::rewrite::{REGISTER_C0, Registers};
use crate::card::steering::{End, FlowCounter, Key, Origin, Route, Steering, Summary};
use crate::card::tir::Tir;
use crate::card::{Card, Function, PortState};
use crate::frame::{ETHERNET_LEN, Parsed, SHORTEST};

/// The parts of the card that one source's frames pass through.
pub(super) struct Intake<'a, M> {
    port: &'a mut PortState,
    steering: &'a Steering,
    origin: Origin,
    registers: Registers,
    flow_counters: &'a mut Slab<FlowCounter>,
    queues: Queues<'a, M>,
    /// Frames longer than this get a closer look at the door; 0 if all do.
    welcome: usize,
    virtual_function: bool,
    /// The last frame's route. Most frames have the same as the one before.
    route: &'a mut Route,
    /// The summary of the frames that it is known to hold for.
    routed: Summary,
    /// The TIR and the tag, if they are all that there is to the route.
    direct: Option<(&'a Tir, u32)>,
}

impl<'a, M: Memory> Intake<'a, M> {
    pub fn new<I: Interrupts>(
        card: &'a mut Card<M, I>,
        port: usize,
        patience: Patience,
        looped: bool,
    ) -> Self {
        let (vport, mut registers) = (card.vport_number(port), Registers::default());
        registers[REGISTER_C0] = card.source_mark(port).map_or(0, |[value, _]| value);
        let (index, port) = (port, &mut card.ports[port]);
        let timestamps = [false, true].map(|it| card.clock.timers[port.function].stamp(it));
        let Function {
            caps, delay_drop, ..
        } = &mut card.functions[port.function];
        let virtual_function = caps.virtual_function;
        let is_open = port.link_up && !port.faults.is_stalled() && !virtual_function;
        Self {
            steering: &card.steering,
            origin: Origin {
                vport,
                sq: 0,
                parser: caps.flex_parser,
            },
            registers,
            flow_counters: &mut card.flow_counters,
            welcome: if is_open { port.longest_frame() } else { 0 },
            port,
            queues: Queues {
                tirs: &card.tirs,
                rqs: &mut card.rqs,
                rmps: &mut card.rmps,
                cqs: &mut card.cqs,
                mkeys: &card.mkeys,
                journal: &mut card.journal,
                scratch: &mut card.scratch,
                recoveries: &card.recoveries,
                hairpins: &mut card.hairpin_rqs,
                delay_drop,
                port: index,
                timestamps,
                patience,
                looped,
                sender: 0,
            },
            virtual_function,
            route: &mut card.route,
            routed: Summary::NONE,
            direct: None,
        }
    }

    /// Says whether the frame arrived. If not, it waits, and nothing has changed.
    #[inline(always)]
    pub fn take(&mut self, frame: &[u8]) -> bool {
        // With offsets or a length known, the compiler makes much shorter paths of the same code.
        let outcome = if frame.len() > self.welcome || !Parsed::is_plain_udp(frame) {
            self.take_any(frame)
        } else if frame.len() == SHORTEST {
            self.steer(&frame[..SHORTEST], &Parsed::PLAIN_UDP)
        } else {
            self.take_plain_udp(frame)
        };
        match outcome {
            Ok(()) => {}
            Err(Setback::Wait) => return false,
            Err(Setback::Lost(cause)) => self.port.lose(cause, frame),
        }
        self.port.counters.arrived += 1;
        if !matches!(outcome, Err(Setback::Lost(Loss::RxLinkDown))) {
            self.port.rx_bytes += frame.len() as u64;
        }
        true
    }

    /// Names the transport domain that sent the next looped frame.
    pub fn set_sender(&mut self, domain: u32) {
        self.queues.sender = domain;
    }

    #[inline(never)]
    fn take_plain_udp(&mut self, frame: &[u8]) -> Result<(), Setback> {
        self.steer(frame, &Parsed::PLAIN_UDP)
    }

    #[inline(never)]
    fn take_any(&mut self, frame: &[u8]) -> Result<(), Setback> {
        let port = &self.port;
        let link_up = port.link_up || self.queues.looped;
        let cause = if !link_up && self.queues.patience == Patience::Everything {
            return Err(Setback::Wait);
        } else if !link_up {
            Loss::RxLinkDown
        } else if frame.len() < ETHERNET_LEN {
            Loss::RxRunt
        } else if frame.len() > port.longest_frame() {
            Loss::RxOverMtu
        } else if port.faults.is_stalled() {
            Loss::RxCongestion
        } else if self.virtual_function && !port.vport.accepts(frame) {
            // The card's switch gives a virtual function only what its interface asks for.
            Loss::NoRule
        } else {
            return self.steer(frame, &self.origin.parser.parse(frame));
        };
        Err(cause.into())
    }

    #[inline(always)]
    fn steer(&mut self, frame: &[u8], parsed: &Parsed) -> Result<(), Setback> {
        let summary = Summary::of(frame, &parsed.outer);
        if summary != self.routed {
            self.reroute(frame, parsed, summary);
        }
        let patience = self.queues.patience;
        match self.direct {
            Some((tir, tag)) => {
                self.queues
                    .deliver(self.port, frame, parsed, tir, (tag, 0), patience)
            }
            None => self.follow_route(frame, parsed),
        }
    }

    #[inline(never)]
    fn reroute(&mut self, frame: &[u8], parsed: &Parsed, summary: Summary) {
        let (function, route) = (self.port.function, &mut *self.route);
        let key = Key {
            frame,
            parsed,
            origin: self.origin,
            registers: &self.registers,
        };
        let root = self.steering.roots(function).rx;
        self.steering
            .route(function, root, key, &self.port.vport, route);
        self.routed = if route.is_general {
            summary
        } else {
            Summary::NONE
        };
        let tirs = self.queues.tirs;
        self.direct = match (&route.deliveries[..], &route.counters[..], route.end) {
            ([only], [], End::Default) if only.version == 0 => Some((&tirs[only.tir], only.tag)),
            _ => None,
        };
    }

    #[inline(never)]
    fn follow_route(&mut self, frame: &[u8], parsed: &Parsed) -> Result<(), Setback> {
        let (tirs, mut patience) = (self.queues.tirs, self.queues.patience);
        for delivery in &self.route.deliveries {
            let (frame, parsed) = self
                .route
                .edited(delivery.version)
                .unwrap_or((frame, parsed));
            let (tir, marks) = (&tirs[delivery.tir], (delivery.tag, delivery.metadata));
            // Once one copy is delivered, the frame has arrived.
            let patience = mem::replace(&mut patience, Patience::None);
            let queues = &mut self.queues;
            match queues.deliver(self.port, frame, parsed, tir, marks, patience) {
                Err(Setback::Lost(cause)) => self.port.lose(cause, frame),
                outcome => outcome?,
            }
        }
        self.route.count(frame, self.flow_counters);
        match self.route.end {
            End::Drop => return Err(Loss::DropRule.into()),
            End::Interface if !self.queues.looped => {
                self.port.counters.to_kernel += 1;
                self.port.kernel.push(self.route.last(frame));
            }
            _ if self.route.deliveries.is_empty() => return Err(Loss::NoRule.into()),
            _ => {}
        }
        Ok(())
    }
}
