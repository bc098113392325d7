//! What only a low-latency queue does: it sends a frame that has no buffer, and tells when each
//! packet left.
//!
//! Each of its WQEs gets a CQE, in order, so a packet's number says where its CQE is. That stays
//! there after it is reaped, until the CQ comes round again, so no timestamp is copied anywhere.

use pollux_ethdev::{Departure, Error, ErrorKind, Result};

use super::rules::Refusal;
use super::sender::Sender;
use super::wqe::EthWords;
use crate::datapath::buffers::TxBuffers;
use crate::datapath::cq::Cq;
use crate::prm::{self, CqLayout, EthSeg, INLINE_HEADER, Opcode, cqe_opcode};

/// The longest frame whose WQE fits the 256 bytes of a BlueFlame buffer.
pub(crate) const BLUE_FLAME_FRAME: usize = 256 - INLINE_HEADER;
const LONGEST_FRAME: usize = prm::inline_header_room(0);
const _: () = assert!(
    BLUE_FLAME_FRAME == 226 && LONGEST_FRAME == 930,
    "as documented"
);

impl<B: TxBuffers> Sender<B> {
    /// Returns the frame's number, or nothing if the queue has a fault.
    #[inline]
    pub(crate) fn send_now(&mut self, frame: &[u8]) -> Option<Result<u64>> {
        if let Err(error) = self.check_frame(frame) {
            return Some(Err(error));
        }
        let (state, local) = (&mut *self.state, &mut self.local);
        if state.fault.is_some() || !state.reap(local) {
            return None;
        }
        if state.in_flight.room() == 0 || state.sq.room() < prm::inline_header_ds(frame.len()) {
            state.show_position(&local.own.counters);
            let words = "the ring is full; send again once the card has caught up";
            return Some(Err(Error::new(ErrorKind::Exhausted, words)));
        }
        let (mut wqe, number) = (state.sq.begin(), state.sq.posted);
        wqe.inline_header(EthWords::new(EthSeg::default()), frame, None);
        state.in_flight.accept(1);
        state.sq.commit(wqe, Opcode::Send, 1, state.in_flight.end());
        state
            .sq
            .ring_doorbell(&local.own.rings, state.in_flight.end());
        local.own.counters.packets.add(1);
        local.own.counters.bytes.add(frame.len() as u64);
        state.show_position(&local.own.counters);
        Some(Ok(number))
    }

    #[inline]
    fn check_frame(&self, frame: &[u8]) -> Result<()> {
        if !self.state.sq.is_low_latency() {
            let words =
                "only a low-latency queue can do this; make it with `TxConfig::low_latency`";
            return Err(Error::new(ErrorKind::WrongState, words));
        }
        let reason = match self.state.rules.check_len(frame.len(), 0) {
            Err(Refusal::Never(reason)) => reason,
            _ if frame.len() > LONGEST_FRAME => {
                "a descriptor holds at most 930; give `send` a packet"
            }
            _ => return Ok(()),
        };
        let len = frame.len();
        Err(Error::invalid(format!(
            "cannot send a frame of {len} bytes: {reason}"
        )))
    }

    pub(crate) fn posted(&self) -> u64 {
        self.state.sq.posted
    }

    #[inline]
    pub(crate) fn departure(&self, number: u64) -> Departure {
        let (ring, first, posted) = (self.state.cq.ring, self.state.first_packet, self.posted());
        let oldest = first.number.max(posted.saturating_sub(ring.entries.into()));
        if !(oldest..posted).contains(&number) {
            return Departure::Unknown;
        }
        let index = first.cqe.wrapping_add((number - first.number) as u32);
        let cq = Cq { ring, index };
        match cq.poll(CqLayout::Basic, 0).map(|tail| tail.opcode()) {
            Some(cqe_opcode::SENT) => Departure::At(prm::nanoseconds(
                cq.read(0).timestamp.get(),
                self.state.real_time,
            )),
            None if self.state.fault.is_none() => Departure::Pending,
            _ => Departure::Unknown,
        }
    }
}
