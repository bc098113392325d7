//! Vectors as plain arrays: the definition that the instruction sets are tested against.

use std::array::from_fn;
use std::ops::{BitAnd, BitOr, BitXor};

use super::{Lanes, ZERO};
use crate::memory::Word;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Portable<const WORDS: usize>([u32; WORDS]);

impl<const N: usize> Portable<N> {
    fn each(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self(from_fn(|i| combine(self.0[i], other.0[i])))
    }

    fn each_half(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let half = |of: Self, i: usize| u64::from(of.0[i & !1]) | u64::from(of.0[i | 1]) << 32;
        Self(from_fn(|i| {
            (combine(half(self, i), half(other, i)) >> (i % 2 * 32)) as u32
        }))
    }

    /// Alternates groups of `size` words.
    fn zip(self, other: Self, size: usize) -> [Self; 2] {
        [0, 2].map(|start| {
            Self(from_fn(|i| {
                let source = if (i / size).is_multiple_of(2) {
                    self
                } else {
                    other
                };
                source.0[i / 4 * 4 + start + i % 4 / (2 * size) + i % size]
            }))
        })
    }

    fn pick<'a>(line: &impl Fn(usize) -> &'a [Word; 16], words: [usize; 4]) -> Self {
        Self(from_fn(|i| line(i / 4)[words[i % 4]].get()))
    }
}

macro_rules! bit_operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<const N: usize> $operator for Portable<N> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.each(other, u32::$method)
            }
        }
    )*};
}

bit_operators!(BitAnd bitand, BitOr bitor, BitXor bitxor);

impl<const N: usize> Lanes for Portable<N> {
    const LANES: usize = N / 4;

    fn repeat(lane: u128) -> Self {
        Self(from_fn(|i| (lane >> (i % 4 * 32)) as u32))
    }

    fn splat(word: u32) -> Self {
        Self([word; N])
    }

    fn add32(self, other: Self) -> Self {
        self.each(other, u32::wrapping_add)
    }

    fn add64(self, other: Self) -> Self {
        self.each_half(other, u64::wrapping_add)
    }

    fn sub64(self, other: Self) -> Self {
        self.each_half(other, u64::wrapping_sub)
    }

    fn shl(self, bits: i32) -> Self {
        Self(self.0.map(|word| word << bits))
    }

    fn shr(self, bits: i32) -> Self {
        Self(self.0.map(|word| word >> bits))
    }

    fn min(self, other: Self) -> Self {
        self.each(other, u32::min)
    }

    fn shuffle(self, indices: Self) -> Self {
        let byte = |lane: usize, index: u8| match index & ZERO {
            0 => {
                self.0[lane * 4 + usize::from(index) / 4 % 4].to_le_bytes()[usize::from(index) % 4]
            }
            _ => 0,
        };
        Self(from_fn(|i| {
            u32::from_le_bytes(indices.0[i].to_le_bytes().map(|at| byte(i / 4, at)))
        }))
    }

    fn zip32(self, other: Self) -> [Self; 2] {
        self.zip(other, 1)
    }

    fn zip64(self, other: Self) -> [Self; 2] {
        self.zip(other, 2)
    }

    fn differs(self, other: Self) -> bool {
        self != other
    }

    fn sum_lanes(self) -> u32 {
        self.0.into_iter().step_by(4).fold(0, u32::wrapping_add)
    }

    fn load(from: &[Word]) -> Self {
        Self(from_fn(|i| from[i].get()))
    }

    fn store(self, to: &[Word]) {
        (0..N).for_each(|i| to[i].set(self.0[i]));
    }

    fn spread64(from: &[*mut u8]) -> Self {
        Self(from_fn(|i| {
            (from[i / 4].expose_provenance() as u128 >> (i % 4 * 32)) as u32
        }))
    }

    fn spread32(from: &[u32]) -> Self {
        Self(from_fn(|i| if i % 4 == 0 { from[i / 4] } else { 0 }))
    }

    fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4] {
        from_fn(|quarter| Self::pick(&line, from_fn(|word| 4 * quarter + word)))
    }

    fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self {
        Self::pick(&line, [0, 7, 11, 3])
    }

    fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]) {
        for lane in 0..Self::LANES {
            (0..8).for_each(|i| to(lane)[i].set([self, second][i / 4].0[4 * lane + i % 4]));
        }
    }
}
