//! Views of the memory that the driver shares with the card: rings, doorbell records and registers.

use std::cell::Cell;
use std::ptr::with_exposed_provenance_mut;

use pollux_mempool::driver::copy_frame;
use zerocopy::{FromBytes, IntoBytes};

use super::arena::{RING_SLACK, page_size};
use super::barrier;
use super::uar_page::UarPage;
use crate::prm::{DS_SIZE, WQEBB_SIZE};

/// Four bytes that someone else may write too, as vectors load and store them.
pub type Word = Cell<u32>;

/// The addresses of a queue's memory, as `hw` has found and checked them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RingLayout {
    /// The first entry, aligned to a DS. [`RING_SLACK`] follows the last.
    pub(crate) start: usize,
    /// Both are powers of two.
    pub(crate) entries: u32,
    pub(crate) entry_size: u32,
    /// The doorbell record. A CQ's has a second word, for arming.
    pub(crate) record: usize,
    /// An SQ's doorbell, which other queues may share. Otherwise the register that arms the CQ.
    pub(crate) register: usize,
    /// Where an SQ's doorbell has its page in the device's file.
    pub(crate) uar_offset: i64,
    pub(crate) write_combining: bool,
    /// The bytes in each of the two BlueFlame buffers of a register that is not shared; or 0.
    pub(crate) blue_flame: u16,
    /// The number of the SQ, or otherwise of the CQ.
    pub(crate) number: u32,
}

/// All that a queue shares with the card.
#[derive(Clone, Copy)]
pub struct Rings {
    pub(crate) cq: CardRing,
    /// The RQ or the SQ.
    pub(crate) wq: CardRing,
    /// What the CQ was last armed with.
    pub(crate) arm_record: Record,
    pub(crate) register: Register,
    pub(crate) number: u32,
}

impl Rings {
    /// # Safety
    /// The layouts are true, and their memory outlives every use of these views and their copies.
    pub(crate) unsafe fn new([cq, wq]: [RingLayout; 2]) -> Self {
        let view = |layout: RingLayout| CardRing {
            start: with_exposed_provenance_mut(layout.start),
            mask: layout.entries as usize * layout.entry_size as usize - DS_SIZE,
            record: Record(with_exposed_provenance_mut(layout.record)),
            entries: layout.entries,
            entry_size: layout.entry_size,
        };
        Self {
            cq: view(cq),
            wq: view(wq),
            arm_record: Record(view(cq).record.0.wrapping_add(1)),
            register: Register {
                address: with_exposed_provenance_mut(wq.register),
                write_combining: wq.write_combining,
                blue_flame: wq.blue_flame,
            },
            number: wq.number,
        }
    }
}

/// A ring of CQEs or WQEs. Every offset is masked, so none that the card gives can leave it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CardRing {
    start: *mut u8,
    mask: usize,
    pub(crate) record: Record,
    pub(crate) entries: u32,
    pub(crate) entry_size: u32,
}

// SAFETY: the views are only addresses, and any bytes behind them are valid.
unsafe impl Send for CardRing {}
// SAFETY: a record is read and written a whole word at a time.
unsafe impl Send for Record {}
// SAFETY: a register that queues share is written whole, by one store.
unsafe impl Send for Register {}

impl CardRing {
    pub(crate) fn size(&self) -> usize {
        self.mask + DS_SIZE
    }

    /// The memory from a DS on, as far as the slack. The offset counts round and round the ring.
    #[inline(always)]
    pub(crate) fn at(&self, offset: usize) -> Window {
        Window(self.start.wrapping_add(offset & self.mask))
    }
}

/// Half of the slack is for where an access starts, and half for its length.
const REACH: usize = RING_SLACK / 2;

/// A stretch of a ring, which runs straight on past its end.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Window(*mut u8);

impl Window {
    #[inline(always)]
    fn address<T>(self, at: usize) -> *mut T {
        const { assert!(size_of::<T>() <= REACH) };
        debug_assert!(at < REACH);
        self.0.wrapping_add(at % REACH).cast()
    }

    /// For an instruction that waits for a write.
    pub(crate) fn address_of(self, at: usize) -> *const u8 {
        self.address(at)
    }

    #[inline(always)]
    pub(crate) fn read<T: FromBytes>(self, at: usize) -> T {
        // SAFETY: `address` stays within the slack, and any bytes make a `T`.
        unsafe { self.address::<T>(at).read_unaligned() }
    }

    /// Reads eight aligned bytes that the card may be writing, in one load.
    #[inline(always)]
    pub(crate) fn poll(self, at: usize) -> u64 {
        // SAFETY: `address` stays within the slack, and a window is aligned to a DS.
        u64::from_le(unsafe { self.address::<u64>(at & !7).read_volatile() })
    }

    #[inline(always)]
    pub(crate) fn write<T: IntoBytes>(self, at: usize, value: T) {
        // SAFETY: `address` stays within the slack, which nothing borrows but as cells.
        unsafe { self.address::<T>(at).write_unaligned(value) }
    }

    #[inline(always)]
    pub(crate) fn copy_in(self, at: usize, bytes: &[u8]) {
        assert!(bytes.len() <= REACH);
        // SAFETY: both start and length are within reach, and no slice of bytes is in a ring.
        unsafe { copy_frame(bytes.as_ptr(), self.address(at), bytes.len()) }
    }

    #[inline(always)]
    pub(crate) fn words<const N: usize>(&self, at: usize) -> &[Word; N] {
        // SAFETY: `address` stays within the slack, and cells let the card write meanwhile.
        unsafe { &*self.address(at & !3) }
    }

    #[inline(always)]
    pub(crate) fn prefetch_to_write(self, at: usize) {
        barrier::prefetch_to_write(self.0.wrapping_add(at));
    }
}

/// One word of a doorbell record, which tells the card how far we have come in a ring.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Record(*mut u32);

impl Record {
    /// Hands the card all that was read from the ring, or written to it, before.
    #[inline(always)]
    pub(crate) fn publish(self, value: u32) {
        barrier::before_record();
        // SAFETY: the word outlives its views.
        unsafe { self.0.write_volatile(value.to_be()) }
    }

    pub(crate) fn read(self) -> u32 {
        // SAFETY: the word outlives its views.
        u32::from_be(unsafe { self.0.read_volatile() })
    }

    #[inline(always)]
    pub(crate) fn prefetch_to_write(self) {
        barrier::prefetch_to_write(self.0.cast());
    }
}

/// A register in a UAR. Each process maps that at an address of its own.
#[derive(Clone, Copy)]
pub(crate) struct Register {
    address: *mut u64,
    pub(crate) write_combining: bool,
    blue_flame: u16,
}

impl Register {
    /// # Safety
    /// It is the register's own page, and outlives every use of the register.
    pub(crate) unsafe fn move_to(&mut self, page: &UarPage) {
        self.address = page
            .0
            .as_ptr()
            .wrapping_byte_add(self.address.addr() % page_size())
            .cast();
    }

    /// After the doorbell record, writes a WQE of so many WQEBBs to one of the BlueFlame buffers, in
    /// ascending order. If they are none or do not fit, only its first word goes, as a plain doorbell.
    #[inline]
    pub(crate) fn write_wqe(self, second_buffer: bool, wqe: Window, wqebbs: usize) {
        let size = usize::from(self.blue_flame);
        let fits = (1..=size / WQEBB_SIZE).contains(&wqebbs);
        let (start, len) = (
            usize::from(second_buffer) * size,
            if fits { wqebbs * WQEBB_SIZE } else { 8 },
        );
        barrier::before_register();
        // Arm's cores combine the writes of one instruction far more surely than those of several.
        #[cfg(target_arch = "aarch64")]
        let len = if fits {
            for at in (0..len).step_by(WQEBB_SIZE) {
                // SAFETY: both blocks are whole, the one in the ring and the other in a mapped buffer.
                unsafe {
                    std::arch::asm!(
                        "ld1 {{v0.2d-v3.2d}}, [{from}]",
                        "st1 {{v0.2d-v3.2d}}, [{to}]",
                        from = in(reg) wqe.address::<[u8; WQEBB_SIZE]>(at),
                        to = in(reg) self.address.byte_add(start + at),
                        out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                        options(nostack, preserves_flags),
                    );
                }
            }
            0
        } else {
            len
        };
        for at in (0..len).step_by(8) {
            // SAFETY: the word is the register itself, or lies in one of its mapped buffers.
            unsafe {
                self.address
                    .byte_add(start + at)
                    .write_volatile(wqe.read(at))
            };
        }
        barrier::flush_register();
    }

    /// Writes bytes that are in the card's order, after the doorbell record.
    #[inline(always)]
    pub(crate) fn write(self, value: u64) {
        barrier::before_register();
        // SAFETY: the mapping outlives its views.
        unsafe { self.address.write_volatile(value) };
        if self.write_combining {
            barrier::flush_register();
        }
    }
}

#[cfg(test)]
impl Rings {
    /// Rings of these entries and sizes that no card knows, with an empty CQ.
    pub(crate) fn in_memory(site: &mut super::Site, cq: (u32, u32), wq: (u32, u32)) -> Self {
        let mut block = |size: usize, fill: u8| {
            let mut block = site.array(size).unwrap();
            block.fill(fill);
            block.as_mut_ptr().expose_provenance()
        };
        let layouts = [(cq, 0xf0), (wq, 0)].map(|((entries, entry_size), fill)| RingLayout {
            start: block((entries * entry_size) as usize + RING_SLACK, fill),
            entries,
            entry_size,
            record: block(8, 0),
            register: block(8, 0),
            uar_offset: 0,
            write_combining: false,
            blue_flame: 0,
            number: 5,
        });
        // SAFETY: the site's blocks are aligned, have these sizes, and outlive what is made of them.
        unsafe { Self::new(layouts) }
    }
}
