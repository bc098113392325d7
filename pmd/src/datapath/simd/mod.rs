//! Vectors, as rows of 128-bit lanes.
//!
//! Almost every operation stays inside its lane, so a routine is written once and is the same at
//! every width. A lane holds one DS, or one 32-bit field of four packets.

/// Defines methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident $(<$life:lifetime>)? ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name $(<$life>)? ($($parameters)*) $(-> $result)? {
            // SAFETY: the CPU has the instructions (see its module's note), and each access is
            // to an array or a slice of a length that has been checked.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::Cell;
use std::ops::{BitAnd, BitOr, BitXor};

use pollux_ethdev::Simd;

use crate::memory::Word;
#[cfg(target_arch = "aarch64")]
use neon as native;
#[cfg(target_arch = "x86_64")]
use x86 as native;

/// In a byte shuffle, gives zero.
pub const ZERO: u8 = 0x80;

/// A vector. Its methods run only beneath `Isa::run`, so the CPU has its instructions.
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
    /// Whether any pair of words differs.
    fn differs(self, other: Self) -> bool;
    /// The sum of each lane's first word.
    fn sum_lanes(self) -> u32;

    /// The first `WORDS` words. Here and below, too short a slice is a panic.
    fn load(from: &[Word]) -> Self;
    /// Overwrites the first `WORDS` words.
    fn store(self, to: &[Word]);
    /// One address in each lane's low half, and zero above it.
    fn spread64(from: &[*mut u8]) -> Self;
    /// One value in each lane's first word, and zero above it.
    fn spread32(from: &[u32]) -> Self;
    /// The four quarters of one cache line for each lane.
    fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4];
    /// Words 0, 7, 11 and 3 of one cache line for each lane: all that matters of a CQE.
    fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self;
    /// Writes each lane of `self`, and after it the same lane of `second`, to the lane's place.
    fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]);

    /// The words, and zeros after them.
    #[inline(always)]
    fn to_array(self) -> [u32; 16] {
        let mut words = [0; 16];
        self.store(Cell::from_mut(&mut words[..]).as_slice_of_cells());
        words
    }

    /// Keeps the first `count` words, and zeroes the rest.
    #[inline(always)]
    fn first_words(self, count: usize) -> Self {
        if count >= Self::WORDS {
            return self;
        }
        let indices = Self::load(&std::array::from_fn::<_, 16, _>(|i| Word::new(i as u32)));
        let past = indices.less(count as u32).shr(31) ^ Self::splat(1);
        self & past.less(1)
    }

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

    /// Subtracts one amount from each word.
    #[inline(always)]
    fn less(self, amount: u32) -> Self {
        self.add32(Self::splat(amount.wrapping_neg()))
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

    /// Whether any bit of `mask` is set.
    #[inline(always)]
    fn any(self, mask: Self) -> bool {
        (self & mask).differs(Self::splat(0))
    }

    /// Whether any word is over `limit`.
    #[inline(always)]
    fn exceeds(self, limit: u32) -> bool {
        self.min(Self::splat(limit)).differs(self)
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

    /// Turns four DSes in each lane into their four fields, or back.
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
pub(super) trait Routine {
    type State;
    type Local;
    type Rows;

    /// It must be `#[inline(always)]`, to be compiled for the level's instructions.
    fn run<L: Level>(state: &mut Self::State, local: &mut Self::Local, rows: &mut Self::Rows);
}

/// An instruction set that this CPU has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Isa(Simd);

impl Isa {
    pub(crate) const SCALAR: Self = Self(Simd::Scalar);

    /// The widest, up to `cap`.
    pub(crate) fn widest(cap: Option<Simd>) -> Self {
        let allowed = |&level: &Simd| {
            cap.is_none_or(|cap| level.bits() <= cap.bits()) && native::is_supported(level)
        };
        Simd::ALL
            .iter()
            .copied()
            .rfind(allowed)
            .map_or(Self::SCALAR, Self)
    }

    /// Those of this CPU that have vectors, of which there must be one.
    #[cfg(test)]
    pub(crate) fn vectors() -> Vec<Self> {
        let all = Simd::ALL
            .iter()
            .copied()
            .filter(|&it| native::is_supported(it));
        Some(Vec::from_iter(all.map(Self)))
            .filter(|it| !it.is_empty())
            .expect("the CPU has vectors")
    }

    pub(crate) fn simd(self) -> Simd {
        self.0
    }

    #[inline(always)]
    pub(super) fn run<R: Routine>(
        self,
        state: &mut R::State,
        local: &mut R::Local,
        rows: &mut R::Rows,
    ) {
        native::run::<R>(self, state, local, rows);
    }
}

#[inline(never)]
fn run_scalar<R: Routine>(state: &mut R::State, local: &mut R::Local, rows: &mut R::Rows) {
    R::run::<Scalar>(state, local, rows);
}

/// A loop of a constant count, up to 8, written out. For aarch64 the compiler would leave it rolled.
#[inline(always)]
pub(crate) fn unrolled(count: usize, mut each: impl FnMut(usize)) {
    macro_rules! turns {
        ($($turn:literal)*) => {$(if $turn < count { each($turn) })*};
    }
    debug_assert!(count <= 8);
    turns!(0 1 2 3 4 5 6 7);
}

/// A data segment in each lane, from an address in its low half and a length in its first word.
#[inline(always)]
pub(super) fn data_segs<V: Lanes>(data: V, len: V, lkey: u32) -> V {
    const Z: u8 = ZERO;
    len.arrange([3, 2, 1, 0, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z, Z])
        | V::repeat(u128::from(lkey.to_be()) << 32)
        | data.arrange([Z, Z, Z, Z, Z, Z, Z, Z, 7, 6, 5, 4, 3, 2, 1, 0])
}
