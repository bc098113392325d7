//! A frame's way from the cable through the steering rules.

use std::mem;

use super::delivery::{Queues, Setback};
use crate::Loss;
use crate::card::bus::Memory;
use crate::card::cable::Patience;
use crate::card::steering::{Action, Level, Rule, Summary};
use crate::card::tir::Tir;
use crate::card::{Card, PortState};
use crate::frame::{self, ETHERNET_LEN, Parsed, SHORTEST};

/// The parts of the card that one source's frames pass through.
pub(super) struct Intake<'a, M> {
    port: &'a mut PortState,
    /// Taken from the port, and given back at the end.
    rules: Vec<Rule>,
    queues: Queues<'a, M>,
    /// Frames longer than this get a closer look at the door; 0 if all do.
    welcome: usize,
    virtual_function: bool,
    recent: Route<'a>,
}

/// What the rules make of one summary. Most frames have the same as the one before.
struct Route<'a> {
    summary: Summary,
    first_rule: usize,
    /// All that happens, if that takes no more of the frame to tell.
    certain: Option<(Action, &'a Tir)>,
}

impl<'a, M: Memory> Intake<'a, M> {
    pub fn new<I>(card: &'a mut Card<M, I>, port: usize, patience: Patience, looped: bool) -> Self {
        let port = &mut card.ports[port];
        let timestamp = card.clock.timers[port.function].cycles();
        let virtual_function = card.functions[port.function].caps.virtual_function;
        let is_open = port.link_up && !port.faults.is_stalled() && !virtual_function;
        Self {
            rules: mem::take(&mut port.rules),
            welcome: if is_open { port.longest_frame() } else { 0 },
            port,
            queues: Queues {
                tirs: &card.tirs,
                rqs: &mut card.rqs,
                cqs: &mut card.cqs,
                flow_counters: &mut card.flow_counters,
                mkeys: &card.mkeys,
                journal: &mut card.journal,
                scratch: &mut card.scratch,
                recoveries: &card.recoveries,
                timestamp,
                patience,
                looped,
            },
            virtual_function,
            recent: Route {
                summary: Summary::MAX,
                first_rule: 0,
                certain: None,
            },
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
            return self.steer(frame, &frame::parse(frame));
        };
        Err(cause.into())
    }

    #[inline(always)]
    fn steer(&mut self, frame: &[u8], parsed: &Parsed) -> Result<(), Setback> {
        let summary = Summary::of(frame, &parsed.outer);
        if summary != self.recent.summary {
            self.reroute(summary);
        }
        let patience = self.queues.patience;
        match &self.recent.certain {
            Some((action, tir)) => self
                .queues
                .deliver(self.port, frame, parsed, tir, action.tag, patience),
            None => self.walk_rules(frame, parsed),
        }
    }

    #[inline(never)]
    fn reroute(&mut self, summary: Summary) {
        let misses = self.rules.iter().take_while(|rule| !rule.fits(summary));
        let first_rule = misses.count();
        let action = self.rules.get(first_rule).and_then(Rule::sole_action);
        let action = action.filter(|action| action.counter.is_none());
        let tirs = self.queues.tirs;
        let certain = action.and_then(|action| Some((*action, &tirs[action.tir?])));
        self.recent = Route {
            summary,
            first_rule,
            certain,
        };
    }

    #[inline(never)]
    fn walk_rules(&mut self, frame: &[u8], parsed: &Parsed) -> Result<(), Setback> {
        let (summary, first) = (self.recent.summary, self.recent.first_rule);
        let (mut passed, mut patience) = (None, self.queues.patience);
        for rule in &self.rules[first..] {
            if rule.level == Level::Leftovers && self.port.vport.accepts(frame) {
                break;
            }
            if passed == Some(rule.level) || !rule.matches(summary, frame, parsed) {
                continue;
            }
            passed = Some(rule.level);
            for action in rule.distinct_actions() {
                // Once one copy is delivered, the frame has arrived.
                let patience = mem::replace(&mut patience, Patience::None);
                match self.queues.act(self.port, frame, parsed, action, patience) {
                    Err(Setback::Lost(cause)) => self.port.lose(cause, frame),
                    outcome => outcome?,
                }
            }
            if !rule.actions.iter().any(|(_, action)| action.passes_on) {
                return Ok(());
            }
        }
        if self.port.vport.accepts(frame) && !self.queues.looped {
            self.port.counters.to_kernel += 1;
            self.port.kernel.push(frame);
        } else if passed.is_none() {
            return Err(Loss::NoRule.into());
        }
        Ok(())
    }
}

impl<M> Drop for Intake<'_, M> {
    fn drop(&mut self) {
        self.port.rules = mem::take(&mut self.rules);
    }
}
