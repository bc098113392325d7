//! Receiving. This decides how many frames each of a port's sources gives in a step, `intake` steers
//! them, and `delivery` writes them to RQs.

mod delivery;
mod intake;
mod recoveries;

use std::mem;

use super::Card;
use super::bus::{Interrupts, Memory};
use super::cable::{Patience, Source, Start};
pub(super) use delivery::close_session;
use intake::Intake;
pub(super) use recoveries::Recoveries;

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Takes in what has come to a port, and says how many frames that was.
    pub(super) fn receive(&mut self, index: usize, sends_pending: bool) -> usize {
        let started = self.has_started(index);
        let port = &self.ports[index];
        let budget = port.faults.ration(port.batch);
        let unhurried = if sends_pending { 0 } else { budget };
        let from_source = match port.cable.source {
            Source::None | Source::Finished => 0,
            Source::Tap(_) => budget,
            _ if !started => 0,
            Source::Capture(_) | Source::Stream(_) => unhurried,
            Source::Generator(_) => budget,
        };
        self.receive_list(index, false)
            + self.receive_list(index, true)
            + self.receive_fed(index, unhurried)
            + self.drain_source(index, from_source)
    }

    pub fn set_start(&mut self, start: Start) {
        self.ports.iter_mut().for_each(|port| port.start = start);
    }

    pub fn rx_finished(&mut self) -> bool {
        let sources = || self.ports.iter().map(|port| &port.cable.source);
        if !sources().any(|source| matches!(source, Source::Finished))
            || sources().any(Source::is_unfinished_capture)
        {
            return false;
        }
        let taken = self.rqs.iter().all(|(_, rq)| {
            let cq = &mut self.cqs[rq.context.cq];
            cq.broken || cq.backlog() == 0 || !self.recoveries.is_worth_waiting_for(rq, cq)
        });
        self.hear_doorbells();
        let arrived = self.ports.iter().all(|port| port.cable.arrivals.is_empty())
            && self.hairpin_rqs.iter().all(|(_, rq)| rq.frames.is_empty());
        taken && arrived && !self.has_pending_sends()
    }

    fn has_started(&mut self, index: usize) -> bool {
        let port = &mut self.ports[index];
        let (roots, now) = (self.steering.roots(port.function), self.clock.nanoseconds);
        if port.rules_seen.0 != roots.generation {
            port.rules_seen = (roots.generation, now);
        }
        port.cable.awaited_file.take_if(|file| file.exists());
        if port.cable.awaited_file.is_some() {
            return false;
        }
        let rqs = self.rqs.iter().map(|(_, rq)| rq);
        let mut rqs = rqs.filter(|rq| self.cqs[rq.context.cq].context.function == port.function);
        let has_rules = roots.rx_entries > 0;
        if let Start::After(delay) = port.start
            && has_rules
            && u128::from(now - port.rules_seen.1) >= delay.as_nanos()
            && rqs.any(|rq| rq.is_in_service())
        {
            port.start = Start::Released;
        }
        port.start == Start::Released
            && port.link_up
            && (has_rules || self.flows_without_rules && rqs.next().is_some())
    }

    fn receive_list(&mut self, port: usize, looped: bool) -> usize {
        let cable = &mut self.ports[port].cable;
        let list = match looped {
            true => &mut cable.looped,
            false => &mut cable.arrivals,
        };
        if list.is_empty() {
            return 0;
        }
        let mut frames = mem::replace(list, mem::take(&mut self.packets));
        let senders = looped.then(|| mem::take(&mut cable.looped_from));
        let senders = senders.unwrap_or_default();
        let mut domains = senders.iter().copied();
        let mut intake = Intake::new(self, port, Patience::None, looped);
        let take = |frame: &&[u8]| {
            intake.set_sender(domains.next().unwrap_or(0));
            intake.take(frame)
        };
        let count = frames.iter().take_while(take).count();
        // Only a delayed drop leaves any.
        let cable = &mut self.ports[port].cable;
        let list = if looped {
            &mut cable.looped
        } else {
            &mut cable.arrivals
        };
        frames.iter().skip(count).for_each(|frame| list.push(frame));
        cable.looped_from.extend(senders.iter().skip(count));
        frames.clear();
        self.packets = frames;
        count
    }

    fn receive_fed(&mut self, port: usize, budget: usize) -> usize {
        if self.ports[port].cable.fed.is_empty() {
            return 0;
        }
        let mut fed = mem::take(&mut self.ports[port].cable.fed);
        let mut intake = Intake::new(self, port, Patience::Everything, false);
        let offered = fed.iter().take(budget);
        let count = offered.take_while(|frame| intake.take(frame)).count();
        fed.drain(..count);
        self.ports[port].cable.fed = fed;
        count
    }

    #[inline(never)]
    fn drain_source(&mut self, port: usize, budget: usize) -> usize {
        if budget == 0 {
            return 0;
        }
        let mut source = mem::take(&mut self.ports[port].cable.source);
        let mut intake = Intake::new(self, port, source.patience(), false);
        let (mut count, mut end) = (0, None);
        while count < budget {
            match source.peek() {
                Ok(Some(frame)) if intake.take(frame) => source.advance(),
                Ok(Some(_)) => break,
                outcome => {
                    end = Some(outcome.map(drop));
                    break;
                }
            }
            count += 1;
        }
        if let Some(end) = end {
            end.unwrap_or_else(|error| self.journal.fail(error));
            if source.has_ended() {
                source = Source::Finished;
            }
        }
        self.ports[port].cable.source = source;
        count
    }
}
