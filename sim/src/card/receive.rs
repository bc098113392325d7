//! Deciding how many frames each of a port's sources gives in a step.

use std::mem;

use super::Card;
use super::cable::{Patience, Source, Start};
use super::intake::Intake;
use super::rq::QueueState;

impl Card {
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

    fn has_started(&mut self, index: usize) -> bool {
        let port = &mut self.ports[index];
        port.cable.awaited_file.take_if(|file| file.exists());
        if port.cable.awaited_file.is_some() {
            return false;
        }
        let rqs = self.rqs.values();
        let mut rqs = rqs.filter(|rq| self.cqs[rq.shape.cq].shape.device == port.function);
        let has_rules = !port.rules.is_empty();
        if let Start::After(delay) = port.start
            && has_rules
            && u128::from(self.clock.nanoseconds - port.rules_changed) >= delay.as_nanos()
            && rqs.any(|rq| rq.state == QueueState::Ready)
        {
            port.start = Start::Released;
        }
        port.start == Start::Released
            && port.link_up
            && (has_rules || self.flows_without_rules && rqs.next().is_some())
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
        let mut intake = Intake::new(self, port, Patience::None, looped);
        let count = frames.iter().filter(|frame| intake.take(frame)).count();
        drop(intake);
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
        let count = fed
            .iter()
            .take(budget)
            .take_while(|frame| intake.take(frame))
            .count();
        drop(intake);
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
        drop(intake);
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
