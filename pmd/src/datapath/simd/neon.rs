//! NEON, which every aarch64 processor has.
//!
//! A load of 16 bytes is not atomic there. So no vector is loaded from a CQE until an 8-byte poll has
//! found it written, and a barrier has passed.

use std::arch::aarch64::*;
use std::mem::transmute;
use std::ops::{BitAnd, BitOr, BitXor};

use pollux_ethdev::Simd;

use super::{Isa, Lanes, Level, Routine, run_scalar};
use crate::memory::Word;

pub(super) fn is_supported(level: Simd) -> bool {
    level == Simd::Neon
}

#[inline(always)]
pub(super) fn run<R: Routine>(
    isa: Isa,
    state: &mut R::State,
    local: &mut R::Local,
    rows: &mut R::Rows,
) {
    match isa.simd() {
        Simd::Scalar => run_scalar::<R>(state, local, rows),
        _ => with_neon::<R>(state, local, rows),
    }
}

#[inline(never)]
fn with_neon<R: Routine>(state: &mut R::State, local: &mut R::Local, rows: &mut R::Rows) {
    R::run::<Neon>(state, local, rows);
}

#[derive(Clone, Copy)]
struct Neon(uint32x4_t);

impl Level for Neon {
    type Wide = Self;
    type Medium = Self;
    type Narrow = Self;
}

impl Neon {
    intrinsics! {
        fn halves(self) -> uint64x2_t { vreinterpretq_u64_u32(self.0) }
        fn of_halves(halves: uint64x2_t) -> Self { Self(vreinterpretq_u32_u64(halves)) }
        fn bytes(self) -> uint8x16_t { vreinterpretq_u8_u32(self.0) }
        fn pick(self, indices: uint8x16_t) -> Self { Self(vreinterpretq_u32_u8(vqtbl1q_u8(self.bytes(), indices))) }
    }
}

impl BitAnd for Neon {
    type Output = Self;
    intrinsics! { fn bitand(self, other: Self) -> Self { Self(vandq_u32(self.0, other.0)) } }
}

impl BitOr for Neon {
    type Output = Self;
    intrinsics! { fn bitor(self, other: Self) -> Self { Self(vorrq_u32(self.0, other.0)) } }
}

impl BitXor for Neon {
    type Output = Self;
    intrinsics! { fn bitxor(self, other: Self) -> Self { Self(veorq_u32(self.0, other.0)) } }
}

impl Lanes for Neon {
    const LANES: usize = 1;

    intrinsics! {
        fn repeat(lane: u128) -> Self { Self(transmute::<u128, uint32x4_t>(lane)) }
        fn splat(word: u32) -> Self { Self(vdupq_n_u32(word)) }
        fn add32(self, other: Self) -> Self { Self(vaddq_u32(self.0, other.0)) }
        fn add64(self, other: Self) -> Self { Self::of_halves(vaddq_u64(self.halves(), other.halves())) }
        fn sub64(self, other: Self) -> Self { Self::of_halves(vsubq_u64(self.halves(), other.halves())) }
        fn shl(self, bits: i32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(bits))) }
        fn shr(self, bits: i32) -> Self { Self(vshlq_u32(self.0, vdupq_n_s32(-bits))) }
        fn min(self, other: Self) -> Self { Self(vminq_u32(self.0, other.0)) }
        fn shuffle(self, indices: Self) -> Self { self.pick(indices.mask(0x8f8f_8f8f).bytes()) }
        fn look_up(self, table: [u8; 16]) -> Self { Self::repeat(u128::from_le_bytes(table)).pick(self.bytes()) }
        fn swap_bytes(self) -> Self { Self(vreinterpretq_u32_u8(vrev32q_u8(self.bytes()))) }
        fn zip32(self, other: Self) -> [Self; 2] { [Self(vzip1q_u32(self.0, other.0)), Self(vzip2q_u32(self.0, other.0))] }
        fn zip64(self, other: Self) -> [Self; 2] {
            let (a, b) = (self.halves(), other.halves());
            [Self::of_halves(vzip1q_u64(a, b)), Self::of_halves(vzip2q_u64(a, b))]
        }
        fn differs(self, other: Self) -> bool { vmaxvq_u32((self ^ other).0) != 0 }
        fn exceeds(self, limit: u32) -> bool { vmaxvq_u32(self.0) > limit }
        fn sum_lanes(self) -> u32 { vgetq_lane_u32::<0>(self.0) }
        fn sum_words(self) -> u32 { vaddvq_u32(self.0) }
        fn load(from: &[Word]) -> Self { Self(vld1q_u32(from[..4].as_ptr().cast())) }
        fn store(self, to: &[Word]) { vst1q_u32(to[..4].as_ptr().cast_mut().cast(), self.0) }
        fn spread64(from: &[*mut u8]) -> Self { Self::repeat(from[0].expose_provenance() as u128) }
        fn spread32(from: &[u32]) -> Self { Self::repeat(from[0].into()) }
        fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4] {
            let line = line(0);
            [Self::load(line), Self::load(&line[4..]), Self::load(&line[8..]), Self::load(&line[12..])]
        }
        fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self {
            let line = line(0);
            let table = uint8x16x3_t(Self::load(line).bytes(), Self::load(&line[4..]).bytes(), Self::load(&line[8..]).bytes());
            let order = Self::repeat(0x0f0e_0d0c_2f2e_2d2c_1f1e_1d1c_0302_0100);
            Self(vreinterpretq_u32_u8(vqtbl3q_u8(table, order.bytes())))
        }
        fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]) {
            let to = to(0);
            self.store(to);
            second.store(&to[4..]);
        }
    }
}
