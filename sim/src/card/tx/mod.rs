//! Sending: a WQE's way from its SQ through `offload`, `egress` and the port's `outlet`, and its CQE.

mod egress;
mod offload;
mod outlet;
mod schedule;

use std::mem;

use super::Card;
use super::bus::{Interrupts, Memory};
use super::cqe::{Syndrome, TxCqe};
use super::frames::Frames;
use super::rq::QueueState;
use super::sq::Sq;
use super::steering::{Next, Origin};
use super::tir::Tir;
use super::wqe::{self, CtrlSeg, Order, Wqe, WqeError};
use super::wqe_form::WqeForm;
use crate::Loss;
use egress::Egress;
pub(super) use offload::Workspace;
use outlet::Outlet;

/// The preamble, FCS and gap that a rate limit counts beside each frame.
const WIRE_OVERHEAD: usize = 24;

/// An SQ, as steering and loopback know it.
pub(super) struct Sender {
    pub port: usize,
    pub domain: u32,
    pub number: u32,
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Works through what the doorbells have announced, and says how many WQEs that was.
    pub fn send_all(&mut self) -> usize {
        self.hear_doorbells();
        // Only now, so that no frame leaves before it was posted.
        self.tick();
        if self.sqs.iter().any(|(_, sq)| sq.keeps_time()) {
            self.keep_time();
        }
        let mut done = 0;
        for index in 0..self.sqs.capacity() {
            let is_due = |sq: &&Sq<M>| sq.pending() > 0 && !sq.keeps_time();
            if let Some(sq) = self.sqs.get(index).filter(is_due) {
                done += self.work(index, self.ports[sq.port].faults.ration(usize::MAX));
            }
        }
        done
    }

    /// Runs the clock queues and those that enable them, in turn, up to the present.
    #[inline(never)]
    fn keep_time(&mut self) {
        let mut moved = true;
        while mem::take(&mut moved) {
            for index in 0..self.sqs.capacity() {
                moved |= match self.sqs.get(index) {
                    Some(sq) if sq.context.enables_others => self.work(index, usize::MAX) > 0,
                    Some(_) => self.run_clock_queue(index),
                    None => false,
                };
            }
        }
        self.note_stalled_clocks();
    }

    /// Executes up to `most` of an SQ's WQEs, and says how many.
    fn work(&mut self, index: usize, most: usize) -> usize {
        for done in 0..most {
            let sq = &self.sqs[index];
            if sq.pending() == 0 || sq.not_before > self.clock.nanoseconds {
                return done;
            }
            if sq.context.is_of_qp {
                self.execute_on_qp(index);
                continue;
            }
            match sq.has_order().then(|| self.heed_order(index)) {
                Some(Ok(false)) => return done,
                heeded => self.execute(index, true, heeded.and_then(Result::err)),
            }
        }
        most
    }

    /// Returns false if the SQ must wait. What is wrong with the WQE's form is left to `execute`.
    #[inline(never)]
    fn heed_order(&mut self, index: usize) -> Result<bool, WqeError> {
        let sq = &mut self.sqs[index];
        let caps = &self.functions[self.ports[sq.port].function].caps;
        let gather = |wqe| wqe::gather(wqe, caps, &self.mkeys, 0, &mut Frames::default());
        let request = sq.fetch().1.and_then(|()| gather(&sq.wqe));
        match request.ok().and_then(|it| Order::of(it.opcode, &sq.wqe)) {
            Some(order) if sq.state == QueueState::Ready => self.obey(index, order),
            _ => Ok(true),
        }
    }

    /// Counts the frames that a queue will now never send.
    pub fn abandon_sends(&mut self, index: usize) {
        self.sqs[index].state = QueueState::Error;
        if self.sqs[index].keeps_time() || self.sqs[index].context.is_of_qp {
            self.sqs[index].forget_pending();
        }
        while self.sqs[index].pending() > 0 {
            self.execute(index, false, None);
        }
    }

    pub fn destroy_sq(&mut self, index: usize) {
        self.abandon_sends(index);
        let uar = self.sqs.remove(index).context.uar;
        self.uars[uar].forget_copies();
    }

    fn execute(&mut self, index: usize, completes: bool, refusal: Option<WqeError>) {
        let mut packets = mem::take(&mut self.packets);
        let sq = &mut self.sqs[index];
        let (number, counter, port_index) = (sq.context.number, sq.consumed, sq.port);
        let port = &mut self.ports[port_index];
        let (caps, pd) = (&self.functions[port.function].caps, sq.context.pd);
        let (control, fetched) = sq.fetch();
        let gather = |()| wqe::gather(&sq.wqe, caps, &self.mkeys, pd, &mut packets);
        let gathered = refusal
            .map_or(fetched, Err)
            .and_then(gather)
            .and_then(|it| sq.admit(it));
        sq.advance(control);

        let outcome = match gathered {
            _ if sq.state == QueueState::Error => Err(Syndrome::Flushed),
            Err(malformed) => {
                self.journal.breach(format!(
                    "send queue {number:#x}, descriptor {counter}: {malformed}"
                ));
                Err(malformed.syndrome())
            }
            Ok(_) if !sq.keeps_time() && port.faults.for_wqe() => {
                port.counters.faults += 1;
                Err(Syndrome::Protection)
            }
            Ok(request) => Ok(request),
        };
        match outcome {
            Ok(request) => {
                if self.journal.recording {
                    self.journal.forms.insert(WqeForm::of(control, &request));
                }
                let bytes = packets.bytes.len() + packets.len() * WIRE_OVERHEAD;
                sq.charge(bytes, self.clock.nanoseconds);
                let sender = Sender {
                    port: port_index,
                    domain: sq.domain,
                    number,
                };
                self.transmit(sender, &request, &mut packets);
            }
            Err(syndrome) => {
                sq.state = QueueState::Error;
                let cause = match syndrome {
                    Syndrome::Flushed => Loss::TxFlushed,
                    _ => Loss::TxFatalError,
                };
                packets.iter().for_each(|packet| port.lose(cause, packet));
            }
        }
        if completes {
            self.complete(index, control, counter, outcome.err());
        }
        packets.clear();
        self.packets = packets;
    }

    pub(super) fn complete(
        &mut self,
        index: usize,
        control: CtrlSeg,
        counter: u16,
        error: Option<Syndrome>,
    ) {
        let wanted = match error {
            None => control.completion >= 2,
            Some(Syndrome::Flushed) => control.completion != 1 && self.sqs[index].context.flushes,
            Some(_) => true,
        };
        if !wanted {
            return;
        }
        let sq = &mut self.sqs[index];
        let sent = TxCqe {
            queue: sq.context.number,
            user_index: sq.context.user_index,
            opcode: control.opcode,
            counter,
            timestamp: self.clock.timers[self.ports[sq.port].function].stamp(sq.context.real_time),
            error,
        };
        if self.cqs[sq.context.cq].push(sent.entry()).is_err() {
            sq.state = QueueState::Error;
        }
    }

    pub(super) fn transmit(&mut self, sender: Sender, request: &Wqe, packets: &mut Frames) {
        let (index, domain, sq) = (sender.port, sender.domain, sender.number);
        let vport = self.vport_number(index);
        let port = &mut self.ports[index];
        let function = &self.functions[port.function];
        let has_rules = self.steering.roots(port.function).tx != Next::Default;
        let mut egress = has_rules.then_some(Egress {
            steering: &self.steering,
            origin: Origin {
                vport,
                sq,
                parser: function.caps.flex_parser,
            },
            metadata: request.metadata,
            route: &mut self.route,
            flow_counters: &mut self.flow_counters,
        });
        let is_outside =
            |(_, tir): (_, &Tir)| tir.function == port.function && tir.is_outside(domain);
        let loops_back = function.local_loopback
            && (function.loopback_users > 0 || self.tirs.iter().any(is_outside));
        let mut outlet = Outlet {
            longest: port.longest_frame(),
            own_mac: loops_back.then_some(port.vport.mac),
            domain,
            port,
            journal: &mut self.journal,
            clock: &self.clock,
        };
        let (needs_l2, is_plain) = (function.caps.inline_l2, request.is_plain() && !has_rules);
        packets.for_each_mut(|packet| {
            if needs_l2 && request.inline_header < Wqe::l2_length(packet) {
                outlet.drop_in_silence(packet, request.inline_header);
            } else if is_plain {
                outlet.emit(packet);
            } else if let Some(egress) = &mut egress {
                let emit = |frame: &[u8]| egress.emit(frame, &mut outlet);
                request.apply(packet, &mut self.workspace, emit);
            } else {
                request.apply(packet, &mut self.workspace, |frame| outlet.emit(frame));
            }
        });
        if let Some(peer) = self.ports[index].cable.peer {
            let mut outbound = mem::take(&mut self.ports[index].cable.outbound);
            self.ports[peer].cable.arrivals.append(&mut outbound);
            self.ports[index].cable.outbound = outbound;
        }
    }
}
