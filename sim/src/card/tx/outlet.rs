//! A finished frame's way out of a port.

use crate::Loss;
use crate::card::PortState;
use crate::card::cable::Source;
use crate::card::clock::Clock;
use crate::card::journal::Journal;
use crate::card::wqe::Wqe;
use crate::frame::ETHERNET_LEN;

pub(super) struct Outlet<'a> {
    pub port: &'a mut PortState,
    pub journal: &'a mut Journal,
    pub clock: &'a Clock,
    pub longest: usize,
    /// The port's address, if a receiver wants the port's own frames.
    pub own_mac: Option<[u8; 6]>,
    /// The sender's transport domain.
    pub domain: u32,
}

impl Outlet<'_> {
    #[cold]
    pub fn drop_in_silence(&mut self, packet: &[u8], inline: usize) {
        let needed = Wqe::l2_length(packet);
        self.journal.breach(format!(
            "a frame was dropped in silence: this card needs its first {needed} bytes inside the \
             descriptor, which had {inline}"
        ));
        self.port.lose(Loss::TxTooLittleInline, packet);
    }

    #[inline(always)]
    pub fn emit(&mut self, frame: &[u8]) {
        let port = &mut *self.port;
        if !(ETHERNET_LEN..=self.longest).contains(&frame.len()) {
            return port.lose(Loss::TxBadLength, frame);
        }
        let cable = &mut port.cable;
        if let Some(mac) = &self.own_mac {
            let to_itself = frame.starts_with(mac);
            if to_itself || frame[0] & 1 == 1 {
                cable.looped.push(frame);
                cable.looped_from.push(self.domain);
            }
            if to_itself {
                return;
            }
        }
        let refused = || matches!(&cable.source, Source::Tap(tap) if !tap.send(frame));
        if !port.link_up || refused() {
            return port.lose(Loss::TxLinkDown, frame);
        }
        port.counters.sent += 1;
        port.tx_bytes += frame.len() as u64;
        if let Some(verifier) = &mut cable.verifier {
            match verifier.check(frame) {
                Ok(_) => port.counters.verified += 1,
                Err(_) => port.counters.mismatched += 1,
            }
        }
        if let Some(capture) = &mut cable.capture {
            if let Err(error) = capture.write(frame, self.clock.since_epoch()) {
                self.journal.fail(error);
            }
        } else if cable.peer.is_some() {
            cable.outbound.push(frame);
        } else if cable.verifier.is_none() && !matches!(cable.source, Source::Tap(_)) {
            cable.sent.push(frame);
        }
    }
}
