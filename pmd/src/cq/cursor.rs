//! Our place in a completion ring.

use super::{Cqe, Tail, opcode};
use crate::barrier;
use crate::hw::CqRing;

/// Where a completion ring is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CqMemory {
    pub(crate) entries: *mut u8,
    /// A power of two.
    pub(crate) count: u32,
    /// 64 or 128.
    pub(crate) entry_size: u32,
    pub(crate) record: *mut u32,
}

impl From<CqRing> for CqMemory {
    fn from(ring: CqRing) -> Self {
        Self {
            entries: ring.buffer.as_ptr(),
            count: ring.entries,
            entry_size: ring.entry_size,
            record: ring.doorbell_record.as_ptr(),
        }
    }
}

/// Reads a completion ring. Every index is masked, so none that the card gives can leave the ring.
pub(crate) struct Cursor {
    /// The completion in the first entry.
    first: *mut u8,
    record: *mut u32,
    count: u32,
    entry_size: u32,
    index: u32,
}

// SAFETY: it is the only user of its ring on our side.
unsafe impl Send for Cursor {}

impl Cursor {
    /// # Safety
    /// The ring outlives every use of the cursor, and 64 bytes past its end are readable. Unless the
    /// cursor only reads, the ring is new and no other cursor writes.
    pub(crate) unsafe fn new(ring: CqMemory) -> Self {
        Self {
            first: ring
                .entries
                .wrapping_add(ring.entry_size as usize - size_of::<Cqe>()),
            record: ring.record,
            count: ring.count,
            entry_size: ring.entry_size,
            index: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    #[inline(always)]
    pub(crate) fn entry_size(&self) -> usize {
        self.entry_size as usize
    }

    /// The entries from here to the ring's end.
    #[inline(always)]
    pub(crate) fn to_end(&self) -> usize {
        (self.count - (self.index & (self.count - 1))) as usize
    }

    #[inline(always)]
    pub(crate) fn is_odd_lap(&self, ahead: u32) -> bool {
        self.index.wrapping_add(ahead) & self.count != 0
    }

    #[inline(always)]
    pub(crate) fn slot(&self, ahead: u32) -> *mut u8 {
        let position = self.index.wrapping_add(ahead) & (self.count - 1);
        self.first
            .wrapping_add(position as usize * self.entry_size())
    }

    /// The end of the completion `ahead` places on, if the card has written it. The rest of it,
    /// and whatever it vouches for, may then be read.
    #[inline(always)]
    pub(crate) fn poll(&self, ahead: u32) -> Option<Tail> {
        // SAFETY: the slot is in the ring.
        let tail = unsafe { Self::tail_of(self.slot(ahead)) };
        tail.is_ours(self.is_odd_lap(ahead)).then(|| {
            barrier::after_owner();
            tail
        })
    }

    /// # Safety
    /// `slot` is a completion in a ring.
    #[inline(always)]
    pub(crate) unsafe fn tail_of(slot: *const u8) -> Tail {
        // SAFETY: the caller's promise. Volatile, as the card writes it at any time.
        Tail(u64::from_le(unsafe {
            slot.add(Tail::OFFSET).cast::<u64>().read_volatile()
        }))
    }

    /// A copy of the completion `ahead` places on.
    #[inline(always)]
    pub(crate) fn read(&self, ahead: u32) -> Cqe {
        // SAFETY: the slot is in the ring, and any bytes make a `Cqe`.
        unsafe { self.slot(ahead).cast::<Cqe>().read() }
    }

    /// Counts the completions that wait, up to the ring's size. The next `in_run` are compressed.
    pub(crate) fn waiting(&self, in_run: u32) -> u32 {
        let (mut ahead, most) = (in_run, self.count);
        while let Some(tail) = self.poll(ahead).filter(|_| ahead < most) {
            // SAFETY: the slot is in the ring. Volatile, as a burst may be releasing it.
            let title = || unsafe { self.slot(ahead).cast::<Cqe>().read_volatile() };
            let run = tail.is_title().then(|| title().byte_count.get());
            ahead += run.unwrap_or(1).clamp(1, most - ahead);
        }
        ahead
    }

    /// Marks a slot of a compressed run as unwritten. The card leaves old bytes or mini entries
    /// there, which could pass for a completion on a later lap.
    ///
    /// # Safety
    /// `slot` is a completion in a ring, not yet released to the card.
    #[inline(always)]
    pub(crate) unsafe fn repair(slot: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { slot.add(size_of::<Cqe>() - 1).write(opcode::INVALID << 4) }
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, entries: u32) {
        self.index = self.index.wrapping_add(entries);
    }

    /// Starts to fetch the line that `publish` writes.
    #[inline(always)]
    pub(crate) fn prepare_to_publish(&self) {
        barrier::prefetch_to_write(self.record.cast());
    }

    /// Releases the entries read so far to the card.
    #[inline(always)]
    pub(crate) fn publish(&self) {
        barrier::before_record();
        // SAFETY: the record lives as long as the ring.
        unsafe { self.record.write_volatile((self.index & 0xff_ffff).to_be()) }
    }

    /// Asks for an interrupt at the next completion. `sequence` counts the interrupts so far.
    ///
    /// # Safety
    /// `register` is the doorbell register for this ring, whose number is `number`.
    pub(crate) unsafe fn arm(&self, sequence: u32, number: u32, register: *mut u64) {
        let request = (sequence & 3) << 28 | self.index & 0xff_ffff;
        // SAFETY: the record has two words, and the caller vouches for the register.
        unsafe {
            self.record.add(1).write_volatile(request.to_be());
            barrier::before_register();
            register.write_volatile((u64::from(request) << 32 | u64::from(number)).to_be());
        }
        barrier::after_arming();
    }
}
