//! BlueFlame: a driver writes a whole WQE where a doorbell would go, to save the card a read.
//!
//! The card polls the page, so it may find a copy unfinished, or partly beneath a later write of any
//! queue on the page. It therefore executes the ring's WQE, and judges the copy word by word: each
//! word that was written must be the same word of some WQE that was posted lately.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::bus::Memory;

/// Two registers, each with two halves that a driver takes in turn.
pub(super) const BUFFERS: [usize; 4] = [0x800, 0x900, 0xa00, 0xb00];
const WORDS: usize = 256 / 8;
/// What the card leaves in a buffer, to tell which words are written next.
const UNWRITTEN: u64 = 0x7d3f_91c4_5ae2_b608;
/// The card can hear two halves out of order, which makes three in a row look like one half's.
const MOST_IN_A_ROW: u8 = 3;

/// What the card remembers of one page's buffers.
#[derive(Default)]
pub(super) struct BlueFlame {
    /// Until a copy has come, a buffer's second word is enough to look at.
    is_used: bool,
    /// Each half's whole copies since its twin was last written.
    pub in_a_row: [u8; BUFFERS.len()],
}

/// The words that were written to a buffer, but for the first, which is the doorbell.
pub(super) struct WqeCopy([Option<[u8; 8]>; WORDS]);

impl BlueFlame {
    /// Whether a copy has ever come.
    #[inline]
    pub fn is_used(&mut self, page: &impl Memory) -> bool {
        let is_written = |&buffer: &usize| page.register(buffer + 8).load(Relaxed) != UNWRITTEN;
        self.is_used |= BUFFERS.iter().any(is_written);
        self.is_used
    }

    /// Notes a write to a half, and says whether the driver has just been found not to alternate.
    pub fn repeats(&mut self, half: usize, is_whole_copy: bool) -> bool {
        self.in_a_row[half ^ 1] = 0;
        self.in_a_row[half] = self.in_a_row[half].saturating_add(is_whole_copy.into());
        is_whole_copy && self.in_a_row[half] == MOST_IN_A_ROW + 1
    }
}

/// Forgets what the buffers hold.
pub(super) fn wipe(page: &impl Memory) {
    for offset in BUFFERS {
        take(page, offset);
    }
}

/// Takes what has been written to a buffer since the last call.
#[inline(never)]
pub(super) fn take(page: &impl Memory, buffer: usize) -> Option<WqeCopy> {
    let words = std::array::from_fn(|at| {
        let word = page.register(buffer + at * 8);
        let is_written = at > 0 && word.load(Relaxed) != UNWRITTEN;
        is_written.then(|| word.swap(UNWRITTEN, AcqRel).to_ne_bytes())
    });
    (words != [None; WORDS]).then_some(WqeCopy(words))
}

impl WqeCopy {
    /// Whether word `at` was written as `wqe` has it. What pads a WQE to whole WQEBBs is free.
    fn agrees(&self, at: usize, wqe: &[u8]) -> bool {
        let written = self.0.get(at).copied().flatten();
        written.is_some_and(|word| match wqe.get(at * 8..at * 8 + 8) {
            Some(posted) => posted == word,
            None => at * 8 < wqe.len().next_multiple_of(64),
        })
    }

    pub fn is_all_of(&self, wqe: &[u8]) -> bool {
        (1..wqe.len().next_multiple_of(64) / 8).all(|at| self.agrees(at, wqe))
    }

    /// The offset and the value of the first word that none of `wqes` has.
    pub fn stray_word(&self, wqes: &[Vec<u8>]) -> Option<(usize, u64)> {
        let mut written = (1..WORDS).filter_map(|at| Some((at, self.0[at]?)));
        let (at, word) = written.find(|(at, _)| !wqes.iter().any(|wqe| self.agrees(*at, wqe)))?;
        Some((at * 8, u64::from_be_bytes(word)))
    }
}
