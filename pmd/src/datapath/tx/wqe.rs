//! The writing of one send WQE.

use std::mem::offset_of;

use zerocopy::IntoBytes;

use super::rules::{MAX_TRAILER, TRAILER_DS, VLAN_TAG};
use crate::datapath::simd::Lanes;
use crate::memory::Window;
use crate::prm::{self, DS_SIZE, DataSeg, EthSeg, HEADER_DS, INLINE_HEADER};

/// The two MAC addresses, which a tag follows.
const ADDRESSES: usize = 12;

/// An Ethernet segment's first eight bytes and its metadata. As whole words they stay in registers:
/// written in fields and read in words, they would stall the processor.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub(super) struct EthWords(u64, u32);

impl EthWords {
    const MSS_SHIFT: usize = 8 * offset_of!(EthSeg, mss);

    #[inline(always)]
    pub(super) fn new(eth: EthSeg) -> Self {
        let flags = u64::from(eth.cs_flags) << (8 * offset_of!(EthSeg, cs_flags))
            | u64::from(eth.swp_flags) << (8 * offset_of!(EthSeg, swp_flags));
        Self(u64::from(eth.swp_offsets) | flags, eth.metadata).with_mss(u16::from_be(eth.mss))
    }

    #[inline(always)]
    pub(super) fn has_mss(self) -> bool {
        self.0 >> Self::MSS_SHIFT != 0
    }

    #[inline(always)]
    pub(super) fn has_metadata(self) -> bool {
        self.1 != 0
    }

    #[inline(always)]
    pub(super) fn with_metadata(self, metadata: u32) -> Self {
        Self(self.0, metadata.to_be())
    }

    #[inline(always)]
    pub(super) fn with_mss(self, mss: u16) -> Self {
        Self(
            self.0 & !(u64::MAX << Self::MSS_SHIFT) | u64::from(mss.to_be()) << Self::MSS_SHIFT,
            self.1,
        )
    }
}

/// A WQE being written. It means nothing until the SQ commits it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct WqeBuilder {
    pub(super) start: Window,
    pub(super) ds: usize,
}

impl WqeBuilder {
    #[inline(always)]
    pub(super) fn new(start: Window) -> Self {
        Self {
            start,
            ds: HEADER_DS,
        }
    }

    #[inline(always)]
    pub(super) fn set_eth(&self, eth: EthWords, inline_len: usize) {
        self.write_eth(eth, inline_len as u16, 0);
    }

    #[inline(always)]
    fn write_eth(&self, EthWords(offloads, metadata): EthWords, inline_len: u16, tci: u16) {
        let last = u64::from(inline_len.to_be()) << 32 | u64::from(tci.to_be()) << 48;
        self.start
            .write(DS_SIZE, [offloads, u64::from(metadata) | last]);
    }

    /// Writes the Ethernet segment with a packet's first bytes, and a tag among them. With no such
    /// bytes, the tag is for the card to insert.
    #[inline(always)]
    pub(super) fn inline_header(&mut self, eth: EthWords, header: &[u8], vlan_tci: Option<u16>) {
        if let (Some(tci), []) = (vlan_tci, header) {
            return self.write_eth(eth, EthSeg::INSERT_VLAN, tci);
        }
        let len = header.len() + vlan_tci.map_or(0, |_| VLAN_TAG);
        self.set_eth(eth, len);
        self.ds = prm::inline_header_ds(len);
        if let Some([high, low]) = vlan_tci.map(u16::to_be_bytes)
            && let Some((addresses, rest)) = header.split_first_chunk::<ADDRESSES>()
        {
            self.start.write(INLINE_HEADER, *addresses);
            let tag = u32::from_ne_bytes([0x81, 0x00, high, low]);
            self.start.write(INLINE_HEADER + ADDRESSES, tag);
            match rest {
                &[high, low] => self
                    .start
                    .write(INLINE_HEADER + ADDRESSES + VLAN_TAG, [high, low]),
                _ => self
                    .start
                    .copy_in(INLINE_HEADER + ADDRESSES + VLAN_TAG, rest),
            }
        } else if !header.is_empty() {
            self.start.copy_in(INLINE_HEADER, header);
        }
    }

    /// Fills the room that was left at DS `at` with the trailer for ESP in a frame of this length.
    /// Returns the trailer's own.
    pub(super) fn set_trailer(&self, at: usize, frame_len: usize, next_header: u8) -> usize {
        const FLAGS: usize = DS_SIZE + offset_of!(EthSeg, inline_len);
        // ESP's header starts two bytes into a word, and its last two bytes must end one.
        let (padding, mut trailer) = (frame_len.wrapping_neg() % 4, [0u8; TRAILER_DS * DS_SIZE]);
        let len = MAX_TRAILER - 3 + padding;
        trailer[..4].copy_from_slice(&(len as u32 | DataSeg::INLINE).to_be_bytes());
        trailer[4..7].copy_from_slice(&[1, 2, 3]);
        trailer[4 + padding..7 + padding].copy_from_slice(&[padding as u8, next_header, 0]);
        self.start.write(at * DS_SIZE, trailer);
        self.start.write(
            FLAGS,
            self.start.read::<u16>(FLAGS) | EthSeg::INSERT_TRAILER.to_be(),
        );
        len
    }

    #[inline(always)]
    pub(super) fn point_to(&mut self, bytes: &[u8], lkey: u32) {
        self.push(DataSeg::new(bytes.as_ptr(), bytes.len() as u32, lkey));
    }

    /// Writes a data segment for each lane, `ahead` places past the end. They do not count yet.
    #[inline(always)]
    pub(super) fn stage_lanes(&self, ahead: usize, segments: impl Lanes) {
        segments.store(self.start.words::<16>((self.ds + ahead) * DS_SIZE));
    }

    /// Adds a data segment that has been made already.
    #[inline(always)]
    pub(super) fn push(&mut self, segment: impl IntoBytes) {
        self.start.write(self.ds * DS_SIZE, segment);
        self.ds += 1;
    }

    /// Copies a whole packet into an eMPW.
    #[inline(always)]
    pub(super) fn inline_packet(&mut self, bytes: &[u8]) {
        let (at, len) = (self.ds * DS_SIZE, bytes.len() as u32);
        self.start.write(at, (len | DataSeg::INLINE).to_be());
        self.start.copy_in(at + 4, bytes);
        self.ds += prm::inline_packet_ds(len);
    }
}
