//! The layout of a send descriptor, and the writing of one.
//!
//! A descriptor is counted in 16-byte units, and placed in 64-byte blocks. Each has a control unit
//! and an Ethernet unit, whose last two bytes start the inline header. Data follows.

use pollux_mempool::driver::copy_frame;

use crate::wqe::DataSegment;

pub(super) const UNIT: usize = 16;
pub(super) const BLOCK: usize = 64;
/// The control and Ethernet units.
pub(super) const HEADER_UNITS: usize = 2;
/// The size field has room for 63, but no other driver goes past this.
pub(super) const MAX_UNITS: usize = 60;
pub(super) const MAX_BLOCKS: u32 = blocks(MAX_UNITS);
/// Where the length of the inline header is. The header follows it.
pub(super) const INLINE_LEN: usize = 28;
/// In a data unit's length: the bytes follow in place of a key and an address.
pub(super) const INLINE: u32 = 1 << 31;
/// The byte of the control unit that asks for a completion, and its two values.
pub(super) const REPORT: usize = 11;
pub(super) const REPORT_FIRST_ERROR: u8 = 1 << 2;
pub(super) const REPORT_ALWAYS: u8 = 2 << 2;

/// What a descriptor does: its modifier in the top byte, and its opcode in the lowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Operation {
    Nothing = 0x00,
    Send = 0x0a,
    Segment = 0x0e,
    LegacyMulti = 0x0100_000e,
    EnhancedMulti = 0x29,
}

/// The offloads in the Ethernet unit, which all packets of a descriptor share.
///
/// Its fields are big-endian. They are integers so that it stays in registers: as arrays it was
/// written in bytes and read in words, which stalls the processor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Ethernet {
    /// A byte each for outer L4, outer L3, inner L4 and inner L3, in pairs of bytes.
    pub(super) offsets: u32,
    pub(super) checksums: u8,
    pub(super) protocols: u8,
    pub(super) segment_size: u16,
    pub(super) metadata: u32,
}

/// `div_ceil` would guard against an overflow that cannot come.
pub(super) const fn blocks(units: usize) -> u32 {
    (units as u32 + 3) >> 2
}

/// The units up to the end of an inline header.
pub(super) const fn header_units(inline: usize) -> usize {
    (INLINE_LEN + 2 + inline).div_ceil(UNIT)
}

/// The longest inline header that leaves room for so many pointers.
pub(super) const fn header_room(pointers: usize) -> usize {
    (MAX_UNITS - pointers) * UNIT - INLINE_LEN - 2
}

/// The units of a packet that is inlined in a multi-packet descriptor.
pub(super) const fn packet_units(len: u32) -> usize {
    (4 + len as usize).div_ceil(UNIT)
}

/// A descriptor being written. It means nothing until the ring commits it.
pub(super) struct Draft {
    pub(super) start: *mut u8,
    pub(super) units: usize,
}

impl Draft {
    /// # Safety
    /// Here and below: there is room for what is written.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, ethernet: Ethernet) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            start
                .add(UNIT)
                .cast::<(Ethernet, [u8; 4])>()
                .write_bytes(0, 1)
        };
        let draft = Self {
            start,
            units: HEADER_UNITS,
        };
        // SAFETY: as above.
        unsafe { draft.set_ethernet(ethernet) };
        draft
    }

    #[inline(always)]
    pub(super) unsafe fn set_ethernet(&self, ethernet: Ethernet) {
        // SAFETY: the caller's promise.
        unsafe { self.start.add(UNIT).cast::<Ethernet>().write(ethernet) }
    }

    #[inline(always)]
    pub(super) fn end(&self) -> *mut u8 {
        self.start.wrapping_add(self.units * UNIT)
    }

    /// Makes room for an inline header, and returns where its bytes go.
    #[inline(always)]
    pub(super) unsafe fn inline_header(&mut self, len: usize) -> *mut u8 {
        self.units = header_units(len);
        // SAFETY: the caller's promise.
        unsafe {
            self.start
                .add(INLINE_LEN)
                .cast::<u16>()
                .write((len as u16).to_be())
        };
        self.start.wrapping_add(INLINE_LEN + 2)
    }

    #[inline(always)]
    pub(super) unsafe fn point_to(&mut self, data: *const u8, len: u32, key: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            self.end()
                .cast::<DataSegment>()
                .write(DataSegment::new(data, len, key))
        };
        self.units += 1;
    }

    /// Copies a whole packet into a multi-packet descriptor.
    #[inline(always)]
    pub(super) unsafe fn inline_packet(&mut self, data: *const u8, len: u32) {
        // SAFETY: the caller's promise, which covers the packet too.
        unsafe {
            self.end().cast::<u32>().write((len | INLINE).to_be());
            copy_frame(data, self.end().add(4), len as usize);
        }
        self.units += packet_units(len);
    }
}
