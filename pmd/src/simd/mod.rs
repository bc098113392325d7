//! Vectors, as rows of 128-bit lanes.
//!
//! Almost every operation stays inside its lane, so a routine is written once and is the same at
//! every width. A lane holds one descriptor, or one 32-bit field of four packets.

mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::{BitAnd, BitOr, BitXor};

use pollux_ethdev::Simd;

/// In a byte shuffle, gives zero.
pub const ZERO: u8 = 0x80;

/// A vector. Its methods run only beneath `compile`, which has checked the CPU.
pub trait Lanes:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    /// The 128-bit lanes.
    const LANES: usize;
    /// The 32-bit words.
    const WORDS: usize = 4 * Self::LANES;

    /// The same bytes in every lane.
    fn repeat(lane: u128) -> Self;
    /// The same value in every word.
    fn splat(word: u32) -> Self;
    /// Adds words.
    fn add32(self, other: Self) -> Self;
    /// Adds 64-bit halves.
    fn add64(self, other: Self) -> Self;
    /// Subtracts 64-bit halves.
    fn sub64(self, other: Self) -> Self;
    /// Shifts words up.
    fn shl(self, bits: i32) -> Self;
    /// Shifts words down.
    fn shr(self, bits: i32) -> Self;
    /// The smaller of each pair of words, unsigned.
    fn min(self, other: Self) -> Self;
    /// Each lane's bytes, in the order that `indices` gives.
    fn shuffle(self, indices: Self) -> Self;
    /// The words of both, alternating: first those of each lane's low half, then its high half.
    fn zip32(self, other: Self) -> [Self; 2];
    /// As `zip32`, for 64-bit halves.
    fn zip64(self, other: Self) -> [Self; 2];
    /// Whether any bit of `mask` is set.
    fn any(self, mask: Self) -> bool;
    /// The sum of each lane's first word.
    fn sum_lanes(self) -> u32;

    /// # Safety
    /// A whole vector is readable.
    unsafe fn load(from: *const u8) -> Self;
    /// # Safety
    /// A whole vector is writable.
    unsafe fn store(self, to: *mut u8);
    /// One value in each lane's low half, and zero above it.
    ///
    /// # Safety
    /// `LANES` values are readable.
    unsafe fn spread64(from: *const u64) -> Self;
    /// One value in each lane's first word, and zero above it.
    ///
    /// # Safety
    /// `LANES` values are readable.
    unsafe fn spread32(from: *const u32) -> Self;
    /// The four quarters of one cache line for each lane.
    ///
    /// # Safety
    /// 64 bytes are readable at each lane's address.
    unsafe fn load_quarters(line: impl Fn(usize) -> *const u8) -> [Self; 4];
    /// Words 0, 7, 11 and 3 of one cache line for each lane: all that matters of a completion.
    ///
    /// # Safety
    /// As for `load_quarters`.
    unsafe fn load_digests(line: impl Fn(usize) -> *const u8) -> Self;
    /// Writes each lane of `self`, and after it the same lane of `second`, to the lane's address.
    ///
    /// # Safety
    /// 32 bytes are writable at each.
    unsafe fn store_pairs(self, second: Self, to: impl Fn(usize) -> *mut u8);

    /// Each lane's bytes in a constant order.
    #[inline(always)]
    fn arrange(self, order: [u8; 16]) -> Self {
        self.shuffle(Self::repeat(u128::from_le_bytes(order)))
    }

    /// Replaces each word, which is under 16, with that entry of `table`, whose first is zero.
    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self::repeat(u128::from_le_bytes(table)).shuffle(self)
    }

    /// Keeps some bits of each word.
    #[inline(always)]
    fn mask(self, bits: u32) -> Self {
        self & Self::splat(bits)
    }

    /// Reverses the bytes of each word.
    #[inline(always)]
    fn swap_bytes(self) -> Self {
        self.arrange([3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12])
    }

    /// Whether any word is over `limit`.
    #[inline(always)]
    fn exceeds(self, limit: u32) -> bool {
        let excess = self.min(Self::splat(limit)) ^ self;
        excess.any(excess)
    }

    /// The sum of all words.
    #[inline(always)]
    fn sum_words(self) -> u32 {
        let [low, high] = self.zip64(self);
        let pairs = low.add32(high);
        pairs
            .add32(pairs.zip32(pairs)[0].zip64(pairs)[1])
            .sum_lanes()
    }

    /// Turns four descriptors in each lane into their four fields, or back.
    #[inline(always)]
    fn transpose([a, b, c, d]: [Self; 4]) -> [Self; 4] {
        let ([ab_low, ab_high], [cd_low, cd_high]) = (a.zip32(b), c.zip32(d));
        let ([w, x], [y, z]) = (ab_low.zip64(cd_low), ab_high.zip64(cd_high));
        [w, x, y, z]
    }
}

/// An instruction set, as the vectors that routines use with it.
pub trait Level {
    /// False for the scalar reference, which takes one packet at a time.
    const VECTOR: bool = true;
    /// The widest vector.
    type Wide: Lanes;
    /// The widest of at most eight words, which is one array of a compressed run.
    type Medium: Lanes;
    /// One lane, for the last few packets.
    type Narrow: Lanes;
}

/// One packet at a time.
pub(crate) struct Scalar;

impl Level for Scalar {
    const VECTOR: bool = false;
    type Wide = portable::Portable<4>;
    type Medium = portable::Portable<4>;
    type Narrow = portable::Portable<4>;
}

/// A burst routine, written once for every [`Level`].
pub(crate) trait Routine {
    type Queue;
    type Burst: Copy;

    /// Moves at most `count` packets, and returns how many. It must be `#[inline(always)]`.
    ///
    /// # Safety
    /// `burst` has that many rows.
    unsafe fn run<L: Level>(queue: &mut Self::Queue, burst: Self::Burst, count: usize) -> usize;
}

/// A routine for one instruction set.
pub(crate) type Compiled<Queue, Burst> = unsafe fn(&mut Queue, Burst, usize) -> usize;

/// The widest level, up to `cap`, that this CPU has.
pub(crate) fn widest(cap: Option<Simd>) -> Simd {
    #[cfg(target_arch = "x86_64")]
    let has = x86::is_supported;
    #[cfg(not(target_arch = "x86_64"))]
    let has = |_: Simd| false;
    let allowed = |&level: &Simd| cap.is_none_or(|cap| level <= cap) && has(level);
    Simd::ALL
        .iter()
        .copied()
        .rfind(allowed)
        .unwrap_or(Simd::Scalar)
}

/// `R` for the widest level up to `cap`.
pub(crate) fn compile<R: Routine>(cap: Simd) -> Compiled<R::Queue, R::Burst> {
    match widest(Some(cap)) {
        #[cfg(target_arch = "x86_64")]
        Simd::Sse => x86::with_sse::<R>,
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 => x86::with_avx2::<R>,
        #[cfg(target_arch = "x86_64")]
        Simd::Avx512 => x86::with_avx512::<R>,
        _ => R::run::<Scalar>,
    }
}
