//! A frame's way from the cable, through steering, into a receive queue.

use std::mem;

use super::Card;
use super::cable::{Patience, Source, Start};
use super::cqe::{Common, Kind, Received, Syndrome};
use super::steering::{Action, Level};
use crate::frame::{self, ETHERNET_LEN, FCS_LEN, Parsed, VLAN_LEN};
use crate::{Fault, Loss};

/// How far a source that loses nothing runs ahead of the driver. Any further, and a forwarder
/// could find its send queue full.
const WINDOW: u32 = 96;
const TAG_AT: usize = 12;
const CUSTOMER_TAG: [u8; 2] = [0x81, 0x00];

/// The frame has not arrived yet, and nothing has changed.
struct Wait;

#[derive(Clone, Copy)]
struct Arrival<'a> {
    port: usize,
    frame: &'a [u8],
    patience: Patience,
    looped: bool,
}

impl Card {
    /// Takes in what has come to a port, and says how many frames that was.
    pub(super) fn receive(&mut self, port: usize, sends_pending: bool) -> usize {
        let budget = self.ports[port].faults.ration(self.ports[port].batch);
        let unhurried = if sends_pending { 0 } else { budget };
        let fed = self.receive_fed(port, unhurried);
        let started = self.has_started(port);
        let budget = match self.ports[port].cable.source {
            Source::None | Source::Finished => 0,
            Source::Tap(_) => budget,
            _ if !started => 0,
            Source::Capture(_) => unhurried,
            Source::Generator(_) => budget,
        };
        self.receive_list(port, false)
            + self.receive_list(port, true)
            + fed
            + self.drain_source(port, budget)
    }

    fn has_started(&mut self, port: usize) -> bool {
        let port = &mut self.ports[port];
        if let Start::After(delay) = port.start
            && !port.rules.is_empty()
            && u128::from(self.clock.nanoseconds - port.rules_changed) >= delay.as_nanos()
        {
            port.start = Start::Released;
        }
        port.start == Start::Released && !port.rules.is_empty() && port.link_up
    }

    fn receive_list(&mut self, port: usize, looped: bool) -> usize {
        let cable = &mut self.ports[port].cable;
        let list = if looped {
            &mut cable.looped
        } else {
            &mut cable.arrivals
        };
        if list.is_empty() {
            return 0;
        }
        let mut frames = mem::replace(list, mem::take(&mut self.packets));
        for frame in frames.iter() {
            // Such a frame never waits.
            let _ = self.arrive(Arrival {
                port,
                frame,
                patience: Patience::None,
                looped,
            });
        }
        let count = frames.len();
        frames.clear();
        self.packets = frames;
        count
    }

    fn receive_fed(&mut self, port: usize, budget: usize) -> usize {
        for count in 0..budget {
            let Some(frame) = self.ports[port].cable.fed.pop_front() else {
                return count;
            };
            let arrival = Arrival {
                port,
                frame: &frame,
                patience: Patience::Everything,
                looped: false,
            };
            if self.arrive(arrival).is_err() {
                self.ports[port].cable.fed.push_front(frame);
                return count;
            }
        }
        budget
    }

    fn drain_source(&mut self, port: usize, budget: usize) -> usize {
        let mut source = mem::take(&mut self.ports[port].cable.source);
        let (patience, mut count) = (source.patience(), 0);
        while count < budget {
            let next = source.peek().unwrap_or_else(|error| {
                self.journal.fail(error);
                None
            });
            let Some(frame) = next else {
                if patience == Patience::Everything {
                    source = Source::Finished;
                }
                break;
            };
            if self
                .arrive(Arrival {
                    port,
                    frame,
                    patience,
                    looped: false,
                })
                .is_err()
            {
                break;
            }
            source.advance();
            count += 1;
        }
        self.ports[port].cable.source = source;
        count
    }

    #[inline]
    fn arrive(&mut self, arrival: Arrival) -> Result<(), Wait> {
        let Arrival {
            frame,
            patience,
            looped,
            ..
        } = arrival;
        let port = &self.ports[arrival.port];
        let link_up = port.link_up || looped;
        let outcome = if !link_up && patience == Patience::Everything {
            return Err(Wait);
        } else if !link_up {
            Err(Loss::RxLinkDown)
        } else if !port.carries(frame) {
            Err(if frame.len() < ETHERNET_LEN {
                Loss::RxRunt
            } else {
                Loss::RxOversize
            })
        } else if port.faults.is_stalled() {
            Err(Loss::RxCongestion)
        } else if self.functions[port.function].caps.virtual_function
            && !port.is_addressed_by(frame)
        {
            // The card's switch gives a virtual function only what its interface asks for.
            Err(Loss::NoRule)
        } else {
            self.steer(arrival)?
        };
        let port = &mut self.ports[arrival.port];
        port.counters.arrived += 1;
        port.rx_bytes += if link_up { frame.len() as u64 } else { 0 };
        if let Err(cause) = outcome {
            port.lose(cause, frame);
        }
        Ok(())
    }

    #[inline]
    fn steer(&mut self, mut arrival: Arrival) -> Result<Result<(), Loss>, Wait> {
        let (index, frame) = (arrival.port, arrival.frame);
        let parsed = frame::parse(frame);
        let mut passed = None;
        for rule_index in 0..self.ports[index].rules.len() {
            let port = &self.ports[index];
            let rule = &port.rules[rule_index];
            if rule.level == Level::Leftovers && port.is_addressed_by(frame) {
                break;
            }
            if passed == Some(rule.level) || !rule.matches(frame, &parsed) {
                continue;
            }
            passed = Some(rule.level);
            let mut passes_on = false;
            for action_index in 0..rule.actions.len() {
                let actions = &self.ports[index].rules[rule_index].actions;
                let (_, action) = actions[action_index];
                if actions[..action_index]
                    .iter()
                    .any(|(_, earlier)| earlier.same_target(&action))
                {
                    continue;
                }
                self.act(arrival, &parsed, action)?;
                // Once one copy is delivered, the frame has arrived.
                arrival.patience = Patience::None;
                passes_on |= action.passes_on;
            }
            if !passes_on {
                return Ok(Ok(()));
            }
        }
        let port = &mut self.ports[index];
        if port.is_addressed_by(frame) && !arrival.looped {
            port.counters.to_kernel += 1;
            port.kernel.push(frame);
        } else if passed.is_none() {
            return Ok(Err(Loss::NoRule));
        }
        Ok(Ok(()))
    }

    #[inline]
    fn act(&mut self, arrival: Arrival, parsed: &Parsed, action: Action) -> Result<(), Wait> {
        let outcome = match action.receiver {
            Some(receiver) => self.deliver(arrival, parsed, receiver, action.tag)?,
            None => Err(Loss::DropRule),
        };
        if let Some(counter) = action.counter {
            self.tallies[counter].packets += 1;
            self.tallies[counter].bytes += (arrival.frame.len() + FCS_LEN) as u64;
        }
        let port = &mut self.ports[arrival.port];
        match outcome {
            Ok(()) => port.counters.delivered += 1,
            Err(cause) => port.lose(cause, arrival.frame),
        }
        Ok(())
    }

    #[inline]
    fn deliver(
        &mut self,
        arrival: Arrival,
        parsed: &Parsed,
        receiver: usize,
        tag: u32,
    ) -> Result<Result<(), Loss>, Wait> {
        let Arrival {
            frame, patience, ..
        } = arrival;
        let receiver = &self.receivers[receiver];
        if arrival.looped && !receiver.loopback[usize::from(frame[0] & 1)] {
            return Ok(Err(Loss::NoRule));
        }
        let (hash, hash_type) = receiver.hash(frame, parsed);
        let rq = &mut self.rqs[receiver.queues[hash as usize & (receiver.queues.len() - 1)]];
        let cq = &mut self.cqs[rq.shape.cq];
        if patience == Patience::Everything && !cq.broken && !cq.backlog_below(WINDOW) {
            return Err(Wait);
        }

        let strips = rq.shape.strip_vlan
            && parsed.outer.vlans > 0
            && frame[TAG_AT..].starts_with(&CUSTOMER_TAG);
        let bytes = as_stored(frame, strips, rq.shape.keep_fcs, &mut self.scratch);
        match (rq.prepare(bytes.len(), cq, &mut self.journal), patience) {
            (Ok(()), _) => {}
            (Err(Loss::OutOfBuffer), Patience::Buffers) | (Err(_), Patience::Everything)
                if !cq.broken =>
            {
                return Err(Wait);
            }
            (Err(cause), _) => return Ok(Err(cause)),
        }

        let port = &mut self.ports[arrival.port];
        if let Some(fault) = port.faults.for_frame() {
            port.counters.faults += 1;
            let (syndrome, cause) = match fault {
                Fault::RxLength => (Syndrome::Length, Loss::LongerThanBuffer),
                Fault::RxFatal => (Syndrome::Protection, Loss::RxFatalError),
                _ => {
                    cq.fail();
                    return Ok(Err(Loss::RxCqOverrun));
                }
            };
            rq.fail(bytes.len(), syndrome, cq);
            return Ok(Err(cause));
        }

        let mut common = Common {
            kind: Kind {
                tag,
                hash_type,
                ..receiver.describe(frame, parsed)
            },
            ..Common::default()
        };
        if strips {
            common.kind.headers |= Kind::VLAN_STRIPPED;
            common.vlan = parsed.outer.vlan_tci(frame).unwrap_or_default();
        }
        let checksum = frame::raw_sum(&frame[parsed.outer.l3_at.into()..]);
        let completion = Received {
            common,
            hash,
            checksum,
            timestamp: self.clock.cycles(port.function),
            ..Received::default()
        };
        let outcome = rq.receive(bytes, completion, &self.keys, cq, &mut self.journal);
        port.counters.compressed += u64::from(outcome.is_ok() && cq.is_compressing());
        Ok(outcome)
    }
}

/// The bytes that go into the buffer. A kept FCS is that of the frame as it was on the wire.
#[inline]
fn as_stored<'a>(
    frame: &'a [u8],
    strip: bool,
    keep_fcs: bool,
    scratch: &'a mut Vec<u8>,
) -> &'a [u8] {
    if !strip && !keep_fcs {
        return frame;
    }
    scratch.clear();
    scratch.extend_from_slice(&frame[..TAG_AT]);
    scratch.extend_from_slice(&frame[TAG_AT + if strip { VLAN_LEN } else { 0 }..]);
    if keep_fcs {
        scratch.extend(frame::fcs(frame));
    }
    scratch
}
