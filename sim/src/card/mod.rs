//! The card: its PCI functions, ports and queues, and one step of its work.

mod build;
mod cable;
pub(crate) mod caps;
mod clock;
pub(crate) mod cq;
pub(crate) mod cqe;
mod delivery;
pub(crate) mod dma;
pub(crate) mod doorbells;
pub(crate) mod events;
mod faults;
mod files;
mod frames;
mod intake;
mod journal;
mod keys;
mod offload;
mod outlet;
mod port;
mod random;
mod receive;
pub(crate) mod receiver;
mod recoveries;
pub(crate) mod rq;
mod send;
mod shape;
pub(crate) mod slab;
pub(crate) mod sq;
pub(crate) mod steering;
#[cfg(test)]
mod tests;
mod wqe;

pub(crate) use cable::{Source, Start};
pub(crate) use port::PortState;

use crate::host::Privilege;
use crate::uverbs::Context;
use crate::wire::Run;
use cq::{Cq, Habits};
use events::Event;
use rq::{QueueState, Rq};
use slab::Slab;

/// A PCI function, which is one verbs device.
pub(crate) struct Function {
    pub caps: caps::Caps,
    pub privilege: Privilege,
    pub node_guid: u64,
    pub infiniband: bool,
    pub habits: Habits,
    pub random: random::Random,
    pub pinned_pages: usize,
    /// Receivers that take the function's own frames.
    pub loopback_users: usize,
    pub removed: bool,
}

#[derive(Default)]
pub(crate) struct Card {
    pub functions: Vec<Function>,
    pub ports: Vec<PortState>,
    pub contexts: Slab<Context>,
    pub keys: keys::Keys,
    pub uars: Slab<dma::Memory>,
    pub cqs: Slab<Cq>,
    pub rqs: Slab<Rq>,
    pub sqs: Slab<sq::Sq>,
    pub receivers: Slab<receiver::Receiver>,
    pub tallies: Slab<steering::Tally>,
    pub journal: journal::Journal,
    pub clock: clock::Clock,
    pub halted: bool,
    /// Whether `rx=` and `gen=` flow to a port that has receive queues but no steering rule.
    pub flows_without_rules: bool,
    /// Functions that were removed, and that the host still shows.
    pub unplugged: Vec<usize>,
    run: Run,
    recoveries: recoveries::Recoveries,
    last_number: u32,
    scratch: Vec<u8>,
    /// Empty between uses.
    packets: frames::Frames,
    workspace: offload::Workspace,
}

impl Card {
    /// Does one round of work, and returns a rough count of it.
    pub fn step(&mut self) -> usize {
        if self.halted {
            return 0;
        }
        self.tick();
        let mut work: usize = self
            .cqs
            .values_mut()
            .map(|cq| usize::from(cq.release_title()))
            .sum();
        let pipes_are_full = self.heed_pipes();
        work += self.send_all();
        let sends_pending = pipes_are_full || self.sqs.values().any(|sq| sq.pending() > 0);
        for port in 0..self.ports.len() {
            work += self.receive(port, sends_pending);
            work += usize::from(self.age_faults(port));
        }
        for rq in self
            .rqs
            .values_mut()
            .filter(|rq| rq.state == QueueState::Error)
        {
            work += rq.flush(&mut self.cqs[rq.shape.cq], &mut self.journal);
        }
        self.publish_completions();
        self.recoveries
            .observe(&self.rqs, &self.cqs, self.clock.nanoseconds);
        work
    }

    pub fn tick(&mut self) {
        self.clock.tick();
        for context in self.contexts.values() {
            context.show_clock(self.clock.cycles(context.function));
        }
    }

    fn publish_completions(&mut self) {
        self.cqs
            .values_mut()
            .for_each(|cq| cq.finish_step(&mut self.journal));
    }

    /// Does the sends that a real card would have finished by the time of a system call.
    pub fn drain_sends(&mut self) {
        if !self.halted {
            self.cqs.values_mut().for_each(|cq| _ = cq.release_title());
            self.ports
                .iter_mut()
                .for_each(|port| port.faults.paused = false);
            self.send_all();
            self.publish_completions();
        }
    }

    /// A number for a new queue, domain or flow.
    pub fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number % 0xff_0000 + 1;
        self.last_number + 0x100
    }

    /// The index of a function's port, from its number in verbs.
    pub fn port_of(&self, function: usize, number: u64) -> Option<usize> {
        self.ports
            .iter()
            .position(|port| port.function == function && u64::from(port.number) == number)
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
        let taken = self.rqs.values().all(|rq| {
            let cq = &mut self.cqs[rq.shape.cq];
            cq.broken || cq.backlog() == 0 || !self.recoveries.is_worth_waiting_for(rq, cq)
        });
        self.hear_doorbells();
        taken
            && self.sqs.values().all(|sq| sq.pending() == 0)
            && self.ports.iter().all(|port| port.cable.arrivals.is_empty())
    }

    pub fn change_habits(&mut self, port: usize, change: impl FnOnce(&mut Habits)) {
        let function = self.ports[port].function;
        change(&mut self.functions[function].habits);
        for cq in self
            .cqs
            .values_mut()
            .filter(|cq| cq.shape.device == function)
        {
            cq.habits = self.functions[function].habits;
        }
    }

    /// Plugs or pulls a cable, at both its ends.
    pub fn set_carrier(&mut self, port: usize, up: bool) {
        for end in [Some(port), self.ports[port].cable.peer]
            .into_iter()
            .flatten()
        {
            self.ports[end].netdev.set_carrier(up);
            self.notice_link(end);
        }
    }

    /// Tells the programs that have the device open if the link has changed.
    pub fn notice_link(&mut self, index: usize) {
        let port = &mut self.ports[index];
        let up = port.netdev.link_up() && !self.functions[port.function].removed;
        if std::mem::replace(&mut port.link_up, up) != up {
            let (function, number) = (port.function, port.number.into());
            self.raise(
                function,
                number,
                if up {
                    Event::PortActive
                } else {
                    Event::PortError
                },
            );
        }
    }
}
