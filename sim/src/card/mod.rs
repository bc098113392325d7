//! The card: its PCI functions, ports and queues, and one step of its work.
//!
//! It knows its host only as the two traits of [`bus`]. Firmware fills the card's tables with CQs,
//! RQs, SQs, TIRs, memory keys and rules, and [`Card::step`] then moves frames: out through `tx`,
//! and in through `rx`.

mod blue_flame;
pub(crate) mod bus;
mod cable;
pub(crate) mod caps;
pub(crate) mod clock;
pub(crate) mod cq;
pub(crate) mod cqe;
pub(crate) mod crypto;
pub(crate) mod eq;
mod faults;
mod files;
mod frames;
pub(crate) mod hairpin;
mod injection;
mod journal;
pub(crate) mod lro;
pub(crate) mod mkey;
mod port;
pub(crate) mod random;
pub(crate) mod rmp;
pub(crate) mod rq;
mod rx;
pub(crate) mod sq;
pub(crate) mod steering;
#[cfg(test)]
mod tests;
pub(crate) mod tir;
mod tx;
pub(crate) mod uar;
mod wqe;
mod wqe_form;
pub(crate) mod xts;

use std::mem;
use std::sync::atomic::Ordering::Release;

use rustc_hash::FxHashMap;
use slab::Slab;

pub(crate) use cable::{Source, Start};
pub(crate) use port::{PortCounters, PortState, Vport};

use crate::wire::Run;

use bus::{Event, Interrupts, Memory};
use cq::{Cq, CqQuirks};
use rq::{QueueState, Rq};

/// A PCI function.
pub(crate) struct Function {
    pub caps: caps::Caps,
    pub quirks: CqQuirks,
    pub random: random::Random,
    pub permanent_mac: [u8; 6],
    /// Whether the vport gives the function's own frames back to it.
    pub local_loopback: bool,
    /// TIRs that take the function's own frames.
    pub loopback_users: usize,
    pub delay_drop: rq::DelayDrop,
    pub removed: bool,
}

/// The GUID of a function with this permanent address.
pub(crate) fn guid_of([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([a, b, c, 0x03, 0x00, d, e, f])
}

#[derive(Default)]
pub(crate) struct Card<M, I> {
    pub functions: Vec<Function>,
    /// Each function's first port has the function's index. Further ports come after all those.
    pub ports: Vec<PortState>,
    pub mkeys: mkey::Mkeys<M>,
    /// What those of the keys that are for crypto have besides.
    pub crypto_keys: FxHashMap<u32, xts::CryptoKey>,
    /// By function and number.
    pub deks: FxHashMap<(usize, u32), crypto::Dek>,
    pub uars: Slab<uar::Uar<M>>,
    pub eqs: Slab<eq::Eq<M>>,
    pub cqs: Slab<Cq<M>>,
    pub rqs: Slab<Rq<M>>,
    pub rmps: Slab<rmp::Rmp<M>>,
    /// With those of the QPs that write to themselves.
    pub sqs: Slab<sq::Sq<M>>,
    pub hairpin_rqs: Slab<hairpin::Hairpin>,
    pub hairpin_sqs: Slab<hairpin::Hairpin>,
    /// The SQs of QPs that only change memory keys. Firmware executes those.
    pub umr_queues: Slab<sq::Sq<M>>,
    pub tirs: Slab<tir::Tir>,
    pub queue_counters: Slab<rq::QueueCounter>,
    pub steering: steering::Steering,
    pub flow_counters: Slab<steering::FlowCounter>,
    /// Pages that show a function's clock.
    pub timer_pages: Slab<(usize, M)>,
    pub interrupts: I,
    pub journal: journal::Journal,
    pub clock: clock::Clock,
    pub halted: bool,
    /// Whether `rx=` and `gen=` flow to a port that has RQs but no steering rule.
    pub flows_without_rules: bool,
    pub run: Run,
    recoveries: rx::Recoveries,
    scratch: Vec<u8>,
    route: steering::Route,
    /// Empty between uses.
    packets: frames::Frames,
    workspace: tx::Workspace,
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Does one round of work, and returns a rough count of it.
    pub fn step(&mut self) -> usize {
        if self.halted {
            return 0;
        }
        self.clock.steps += 1;
        let mut work = self.release_titles();
        let pipes_are_full = self.heed_pipes();
        work += self.send_all() + self.turn_hairpins();
        let sends_pending = pipes_are_full || self.has_pending_sends();
        for port in 0..self.ports.len() {
            work += self.receive(port, sends_pending);
            work += usize::from(self.age_faults(port));
        }
        for (_, rmp) in &mut self.rmps {
            rmp.end_step(&mut self.cqs);
        }
        for (index, rq) in &mut self.rqs {
            let cq = &mut self.cqs[rq.context.cq];
            if let Some(session) = rq.session.take() {
                let port = &mut self.ports[session.port];
                rx::close_session(&session, rq, cq, port, &self.mkeys, &mut self.journal);
            }
            if rq.state == QueueState::Error {
                work += rq.flush(cq, &mut self.journal);
            }
            if rq.reaches_limit(&mut self.journal) {
                self.interrupts.raise(Event::RqLimit { rq: index });
            }
        }
        for (index, function) in self.functions.iter_mut().enumerate() {
            if function.delay_drop.expires(self.clock.nanoseconds) {
                self.interrupts
                    .raise(Event::DelayDropTimeout { function: index });
            }
            work += usize::from(function.delay_drop.has_run_out);
        }
        self.publish_completions();
        let now = self.clock.nanoseconds;
        self.recoveries.observe(&self.rqs, &self.cqs, now);
        work
    }

    /// Reads the time, and shows it in the timer pages.
    pub fn tick(&mut self) {
        self.clock.tick();
        for (_, (function, page)) in &self.timer_pages {
            let cycles = self.clock.timers[*function].cycles();
            page.register(0).store(cycles.to_be(), Release);
        }
    }

    fn release_titles(&mut self) -> usize {
        let cqs = self.cqs.iter_mut();
        cqs.map(|(_, cq)| usize::from(cq.release_title())).sum()
    }

    fn publish_completions(&mut self) {
        for (index, cq) in &mut self.cqs {
            cq.finish_step(index, &mut self.journal, &mut self.interrupts);
        }
    }

    pub fn has_pending_sends(&self) -> bool {
        self.sqs
            .iter()
            .any(|(_, sq)| sq.pending() > 0 && !sq.keeps_time())
    }

    /// Does the sends that a real card would have finished by the time of a command.
    pub fn drain_sends(&mut self) {
        if !self.halted {
            self.release_titles();
            for port in &mut self.ports {
                port.faults.paused = false;
            }
            self.send_all();
            self.publish_completions();
        }
    }

    /// Brings the queue counters up to date.
    pub fn count_drops(&mut self) {
        let plain = self
            .rqs
            .iter_mut()
            .map(|(_, rq)| (&mut rq.out_of_buffer, rq.context.counter));
        let hairpins = self
            .hairpin_rqs
            .iter_mut()
            .map(|(_, rq)| (&mut rq.out_of_buffer, rq.counter));
        for (drops, counter) in plain.chain(hairpins) {
            let drops = mem::take(drops);
            if let Some(counter) = counter {
                let count = &mut self.queue_counters[counter].out_of_buffer;
                *count = count.wrapping_add(drops);
            }
        }
    }

    pub fn create_tir(&mut self, tir: tir::Tir) -> usize {
        self.functions[tir.function].loopback_users += usize::from(tir.loopback.contains(&true));
        self.tirs.insert(tir)
    }

    pub fn replace_tir(&mut self, index: usize, tir: tir::Tir) {
        let users = &mut self.functions[tir.function].loopback_users;
        *users += usize::from(tir.loopback.contains(&true));
        let former = mem::replace(&mut self.tirs[index], tir);
        *users -= usize::from(former.loopback.contains(&true));
    }

    pub fn destroy_tir(&mut self, index: usize) {
        let tir = self.tirs.remove(index);
        self.functions[tir.function].loopback_users -= usize::from(tir.loopback.contains(&true));
    }

    /// A port's number in the card's switch. The one with the cable is the uplink.
    pub fn vport_number(&self, port: usize) -> u16 {
        const UPLINK: u16 = 0xffff;
        let function = self.ports[port].function;
        if port == function {
            return UPLINK;
        }
        let earlier = self.ports[..port].iter();
        earlier.filter(|it| it.function == function).count() as u16
    }

    /// What the switch puts in register C0 of the frames from a port, and the mask of that.
    pub fn source_mark(&self, port: usize) -> Option<[u32; 2]> {
        let marks = self.functions[self.ports[port].function].caps.marks_sources;
        marks.then(|| {
            [
                (u32::from(self.vport_number(port)) & 0xfff | 0x1000) << 16,
                0xffff_0000,
            ]
        })
    }

    pub fn change_quirks(&mut self, port: usize, change: impl FnOnce(&mut CqQuirks)) {
        let function = self.ports[port].function;
        change(&mut self.functions[function].quirks);
        for (_, cq) in &mut self.cqs {
            if cq.context.function == function {
                cq.quirks = self.functions[function].quirks;
            }
        }
    }

    /// Changes the timer of a port's function, as of now.
    pub fn change_timer<T>(
        &mut self,
        port: usize,
        change: impl FnOnce(&mut clock::Timer) -> T,
    ) -> T {
        self.tick();
        let result = change(&mut self.clock.timers[self.ports[port].function]);
        self.tick();
        result
    }

    pub fn configure_port(&mut self, port: usize, vport: Vport) {
        self.ports[port].vport = vport;
        self.notice_link(port);
    }

    /// Plugs or pulls a cable, at both its ends.
    pub fn set_carrier(&mut self, port: usize, up: bool) {
        for port in [port].into_iter().chain(self.ports[port].cable.peer) {
            self.ports[port].carrier = up;
            self.interrupts.raise(Event::Carrier { port, up });
            self.notice_link(port);
        }
    }

    fn notice_link(&mut self, port: usize) {
        let state = &mut self.ports[port];
        let up = state.vport.enabled && state.carrier && !self.functions[state.function].removed;
        if mem::replace(&mut state.link_up, up) != up {
            self.interrupts.raise(Event::Link { port, up });
        }
    }
}
