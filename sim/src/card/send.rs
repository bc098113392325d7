//! A descriptor's way from the send queue to the cable.

use std::mem;

use super::Card;
use super::cable::Source;
use super::cqe::{Sent, Syndrome};
use super::frames::Frames;
use super::rq::QueueState;
use super::shape::Shape;
use super::wqe::{self, Control, Request};
use crate::Loss;

/// The preamble, FCS and gap that a rate limit counts beside each frame.
const WIRE_OVERHEAD: usize = 24;

impl Card {
    /// Works through what the doorbells have announced, and says how many descriptors that was.
    pub fn send_all(&mut self) -> usize {
        self.hear_doorbells();
        let mut done = 0;
        for index in 0..self.sqs.end() {
            let Some(sq) = self.sqs.get(index).filter(|sq| sq.pending() > 0) else {
                continue;
            };
            for _ in 0..self.ports[sq.port].faults.ration(usize::MAX) {
                let sq = &self.sqs[index];
                if sq.pending() == 0 || sq.not_before > self.clock.nanoseconds {
                    break;
                }
                self.execute(index, true);
                done += 1;
            }
        }
        done
    }

    /// Counts the frames that a queue will now never send.
    pub fn abandon_sends(&mut self, index: usize) {
        self.sqs[index].state = QueueState::Error;
        while self.sqs[index].pending() > 0 {
            self.execute(index, false);
        }
    }

    fn execute(&mut self, index: usize, completes: bool) {
        let mut packets = mem::take(&mut self.packets);
        let sq = &mut self.sqs[index];
        let (number, counter, port_index) = (sq.shape.number, sq.consumed, sq.port);
        let caps = &self.functions[sq.shape.device].caps;
        let (control, fetched) = sq.fetch(&mut self.scratch);
        let gathered = fetched.and_then(|()| {
            wqe::gather(
                &self.scratch,
                caps,
                &self.keys,
                sq.shape.domain,
                &mut packets,
            )
        });
        sq.advance(control);

        let port = &mut self.ports[port_index];
        let outcome = match gathered {
            _ if sq.state == QueueState::Error => Err(Syndrome::Flushed),
            Err(malformed) => {
                self.journal.breach(format!(
                    "send queue {number:#x}, descriptor {counter}: {malformed}"
                ));
                Err(malformed.syndrome())
            }
            Ok(_) if port.faults.for_descriptor() => {
                port.counters.faults += 1;
                Err(Syndrome::Protection)
            }
            Ok(request) => Ok(request),
        };
        match outcome {
            Ok(request) => {
                if self.journal.recording {
                    self.journal.shapes.insert(Shape::of(control, &request));
                }
                sq.charge(
                    packets.bytes.len() + packets.len() * WIRE_OVERHEAD,
                    self.clock.nanoseconds,
                );
                self.transmit(port_index, &request, &mut packets);
            }
            Err(syndrome) => {
                sq.state = QueueState::Error;
                let cause = if syndrome == Syndrome::Flushed {
                    Loss::TxFlushed
                } else {
                    Loss::TxFatalError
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

    fn complete(&mut self, index: usize, control: Control, counter: u16, error: Option<Syndrome>) {
        let wanted = match error {
            None => control.completion >= 2,
            Some(Syndrome::Flushed) => control.completion != 1,
            Some(_) => true,
        };
        if !wanted {
            return;
        }
        let sq = &mut self.sqs[index];
        let (queue, user_index) = (sq.shape.number, sq.shape.user_index);
        let timestamp = self.clock.cycles(sq.shape.device);
        let sent = Sent {
            queue,
            user_index,
            opcode: control.opcode,
            counter,
            timestamp,
            error,
        };
        if self.cqs[sq.shape.cq].push(sent.entry()).is_err() {
            sq.state = QueueState::Error;
        }
    }

    #[inline]
    fn transmit(&mut self, port: usize, request: &Request, packets: &mut Frames) {
        let needs_l2 = self.functions[self.ports[port].function].caps.inline_l2;
        for number in 0..packets.len() {
            let packet = packets.get_mut(number);
            if needs_l2 && request.inline_header < Request::l2_length(packet) {
                self.journal.breach(format!(
                    "a frame was dropped in silence: this card needs its first {} bytes inside the \
                     descriptor, which had {}",
                    Request::l2_length(packet),
                    request.inline_header
                ));
                self.ports[port].lose(Loss::TxTooLittleInline, packet);
            } else if request.is_plain() {
                self.emit(port, packet);
            } else {
                let mut workspace = mem::take(&mut self.workspace);
                request.apply(packet, &mut workspace, |frame| self.emit(port, frame));
                self.workspace = workspace;
            }
        }
    }

    #[inline]
    fn emit(&mut self, index: usize, frame: &[u8]) {
        let port = &mut self.ports[index];
        if !port.carries(frame) {
            return port.lose(Loss::TxBadLength, frame);
        }
        if self.functions[port.function].loopback_users > 0 {
            let to_itself = frame.starts_with(&port.netdev.mac());
            if to_itself || frame[0] & 1 == 1 {
                port.cable.looped.push(frame);
            }
            if to_itself {
                return;
            }
        }
        let cable = &mut port.cable;
        let refused = || matches!(&cable.source, Source::Tap(tap) if !tap.send(frame));
        if !port.link_up || refused() {
            return port.lose(Loss::TxLinkDown, frame);
        }
        port.counters.sent += 1;
        port.tx_bytes += frame.len() as u64;
        match cable
            .verifier
            .as_mut()
            .map(|verifier| verifier.check(frame))
        {
            Some(Ok(_)) => port.counters.verified += 1,
            Some(Err(_)) => port.counters.mismatched += 1,
            None => {}
        }
        if let Some(capture) = &mut cable.capture {
            if let Err(error) = capture.write(frame, self.clock.since_epoch()) {
                self.journal.fail(error);
            }
        } else if let Some(peer) = cable.peer {
            self.ports[peer].cable.arrivals.push(frame);
        } else if cable.verifier.is_none() && !matches!(cable.source, Source::Tap(_)) {
            cable.sent.push(frame);
        }
    }
}
