//! Vectors as plain arrays: the definition that the instruction sets are tested against.

use std::array::from_fn;
use std::ops::{BitAnd, BitOr, BitXor};

use super::{Lanes, ZERO};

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

    /// # Safety
    /// The chosen words of each lane's line are readable.
    unsafe fn pick(line: &impl Fn(usize) -> *const u8, words: [usize; 4]) -> Self {
        // SAFETY: the caller's promise.
        Self(from_fn(|i| unsafe {
            line(i / 4).cast::<u32>().add(words[i % 4]).read_unaligned()
        }))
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

    fn any(self, mask: Self) -> bool {
        (self & mask).0 != [0; N]
    }

    fn sum_lanes(self) -> u32 {
        self.0.into_iter().step_by(4).fold(0, u32::wrapping_add)
    }

    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u32; N]>().read_unaligned() })
    }

    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[u32; N]>().write_unaligned(self.0) }
    }

    unsafe fn spread64(from: *const u64) -> Self {
        Self(from_fn(|i| {
            // SAFETY: the caller's promise.
            (u128::from(unsafe { *from.add(i / 4) }) >> (i % 4 * 32)) as u32
        }))
    }

    unsafe fn spread32(from: *const u32) -> Self {
        Self(from_fn(|i| {
            if i % 4 == 0 {
                // SAFETY: the caller's promise.
                unsafe { *from.add(i / 4) }
            } else {
                0
            }
        }))
    }

    unsafe fn load_quarters(line: impl Fn(usize) -> *const u8) -> [Self; 4] {
        // SAFETY: the caller's promise.
        from_fn(|quarter| unsafe { Self::pick(&line, from_fn(|word| 4 * quarter + word)) })
    }

    unsafe fn load_digests(line: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::pick(&line, [0, 7, 11, 3]) }
    }

    unsafe fn store_pairs(self, second: Self, to: impl Fn(usize) -> *mut u8) {
        for lane in 0..Self::LANES {
            let pair: [u32; 8] = from_fn(|i| [self, second][i / 4].0[4 * lane + i % 4]);
            // SAFETY: the caller's promise.
            unsafe { to(lane).cast::<[u32; 8]>().write_unaligned(pair) };
        }
    }
}
