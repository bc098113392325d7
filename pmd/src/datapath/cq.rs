//! Our place in a CQ.

use std::mem::offset_of;

use pollux_ethdev::WakeAddress;

use crate::memory::{CardRing, Rings, Window, barrier};
use crate::prm::{CQE_SIZE, CqLayout, Cqe, CqeTail, cqe_opcode};

/// Reads a CQ. A copy that only polls disturbs nobody.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Cq {
    pub(super) ring: CardRing,
    /// The CQEs consumed since it was made.
    pub(super) index: u32,
}

impl Cq {
    pub(super) fn new(ring: CardRing) -> Self {
        Self { ring, index: 0 }
    }

    /// The CQEs from here to the ring's end.
    #[inline(always)]
    pub(super) fn to_end(self) -> usize {
        (self.ring.entries - (self.index & (self.ring.entries - 1))) as usize
    }

    /// Which bits of its tail show that the CQE `ahead` places on is new, and their value then.
    #[inline(always)]
    pub(super) fn ownership(&self, layout: CqLayout, ahead: usize) -> (u64, u64) {
        let (index, entries) = (self.index.wrapping_add(ahead as u32), self.ring.entries);
        match layout {
            CqLayout::Basic => (
                CqeTail::OWNER,
                CqeTail::OWNER * u64::from(index & entries != 0),
            ),
            CqLayout::Enhanced => {
                let lap = (index >> entries.trailing_zeros()) as u8;
                (
                    CqeTail::LAP,
                    u64::from(lap) << CqeTail::LAP.trailing_zeros(),
                )
            }
        }
    }

    /// The CQE `ahead` places on, which is the end of its entry.
    #[inline(always)]
    pub(super) fn slot(&self, ahead: usize) -> Window {
        let end = (self.index as usize + ahead + 1) * self.ring.entry_size as usize;
        self.ring.at(end - CQE_SIZE)
    }

    /// The end of the CQE `ahead` places on, if the card has written it. The rest of it, and
    /// whatever it vouches for, may then be read.
    #[inline(always)]
    pub(super) fn poll(&self, layout: CqLayout, ahead: usize) -> Option<CqeTail> {
        let tail = CqeTail(self.slot(ahead).poll(CqeTail::OFFSET));
        let (bits, new) = self.ownership(layout, ahead);
        ((tail.0 & bits == new) & (tail.opcode() != cqe_opcode::INVALID)).then(|| {
            barrier::after_owner();
            tail
        })
    }

    #[inline(always)]
    pub(super) fn read(&self, ahead: usize) -> Cqe {
        self.slot(ahead).read(0)
    }

    /// The byte of the next CQE that has its owner bit or its lap.
    pub(super) fn owner_byte(&self, layout: CqLayout) -> WakeAddress {
        let (slot, byte) = (
            self.slot(0),
            self.ownership(layout, 0).0.trailing_zeros() / 8,
        );
        let idle = (slot.poll(CqeTail::OFFSET) >> (8 * byte)) as u8;
        WakeAddress {
            address: slot.address_of(CqeTail::OFFSET + byte as usize),
            idle,
        }
    }

    /// Counts the completions that wait, up to the ring's size. The next `in_run` are compressed.
    pub(super) fn waiting(&self, layout: CqLayout, in_run: usize) -> usize {
        let (mut ahead, most) = (in_run, self.ring.entries as usize);
        while let Some(tail) = self.poll(layout, ahead).filter(|_| ahead < most) {
            // A burst may be releasing the title meanwhile, so its count is polled too.
            let count = || self.slot(ahead).poll(offset_of!(Cqe, byte_count) - 4);
            let run = match layout {
                _ if !tail.is_compressed() => 1,
                CqLayout::Basic => count().swap_bytes() as u32,
                CqLayout::Enhanced => tail.block_len(),
            };
            ahead += (run as usize).clamp(1, most - ahead);
        }
        ahead
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, entries: usize) {
        self.index = self.index.wrapping_add(entries as u32);
    }

    /// Releases the CQEs consumed so far to the card.
    #[inline(always)]
    pub(super) fn publish(&self) {
        self.ring.record.publish(self.index & 0xff_ffff);
    }

    /// Asks for an interrupt at the next CQE. `sequence` counts the interrupts so far.
    pub(super) fn arm(&self, rings: &Rings, sequence: u32) {
        let request = (sequence & 3) << 28 | self.index & 0xff_ffff;
        rings.arm_record.publish(request);
        let doorbell = u64::from(request) << 32 | u64::from(rings.number);
        rings.register.write(doorbell.to_be());
        barrier::after_arming();
    }
}

/// Marks a slot of a compressed run as unwritten. The card leaves old bytes or mini CQEs there,
/// which could pass for a CQE on a later lap.
#[inline(always)]
pub(super) fn invalidate(slots: Window, at: usize) {
    slots.write(at + offset_of!(Cqe, op_own), cqe_opcode::INVALID << 4);
}
