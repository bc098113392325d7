//! SSE4.1, AVX2 and AVX-512.
//!
//! The types are private to this module and reach a routine only through `run`, whose `Isa` shows
//! that the CPU has them. That is what makes their safe methods sound.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{BitAnd, BitOr, BitXor};

use pollux_ethdev::Simd;

use super::{Isa, Lanes, Level, Routine, run_scalar};
use crate::memory::Word;

pub(super) fn is_supported(level: Simd) -> bool {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
    match level {
        Simd::Sse => is_x86_feature_detected!("sse4.1"),
        Simd::Avx2 => avx2,
        Simd::Avx512 => {
            avx2 && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")
        }
        _ => false,
    }
}

#[inline(always)]
pub(super) fn run<R: Routine>(
    isa: Isa,
    state: &mut R::State,
    local: &mut R::Local,
    rows: &mut R::Rows,
) {
    // SAFETY: an `Isa` is made only of what `is_supported` has found.
    unsafe {
        match isa.simd() {
            level if level >= Simd::Avx512 => with_avx512::<R>(state, local, rows),
            level if level >= Simd::Avx2 => with_avx2::<R>(state, local, rows),
            level if level >= Simd::Sse => with_sse::<R>(state, local, rows),
            _ => run_scalar::<R>(state, local, rows),
        }
    }
}

/// Defines a vector type, with the operations that differ between widths only in name.
macro_rules! vector {
    (
        $name:ident($register:ty), $entry:ident($features:literal), medium: $medium:ty,
        [$and:ident $or:ident $xor:ident $splat:ident $add32:ident $add64:ident $sub64:ident
         $shl:ident $shr:ident $min:ident $shuffle:ident
         $low32:ident $high32:ident $low64:ident $high64:ident],
        $($particular:tt)*
    ) => {
        #[derive(Clone, Copy)]
        struct $name($register);

        impl Level for $name {
            type Wide = Self;
            type Medium = $medium;
            type Narrow = Sse;
        }

        #[target_feature(enable = $features)]
        fn $entry<R: Routine>(state: &mut R::State, local: &mut R::Local, rows: &mut R::Rows) {
            R::run::<$name>(state, local, rows);
        }

        impl BitAnd for $name {
            type Output = Self;
            intrinsics! { fn bitand(self, other: Self) -> Self { Self($and(self.0, other.0)) } }
        }

        impl BitOr for $name {
            type Output = Self;
            intrinsics! { fn bitor(self, other: Self) -> Self { Self($or(self.0, other.0)) } }
        }

        impl BitXor for $name {
            type Output = Self;
            intrinsics! { fn bitxor(self, other: Self) -> Self { Self($xor(self.0, other.0)) } }
        }

        impl Lanes for $name {
            const LANES: usize = size_of::<Self>() / 16;

            intrinsics! {
                fn splat(word: u32) -> Self { Self($splat(word as i32)) }
                fn add32(self, other: Self) -> Self { Self($add32(self.0, other.0)) }
                fn add64(self, other: Self) -> Self { Self($add64(self.0, other.0)) }
                fn sub64(self, other: Self) -> Self { Self($sub64(self.0, other.0)) }
                fn shl(self, bits: i32) -> Self { Self($shl(self.0, _mm_cvtsi32_si128(bits))) }
                fn shr(self, bits: i32) -> Self { Self($shr(self.0, _mm_cvtsi32_si128(bits))) }
                fn min(self, other: Self) -> Self { Self($min(self.0, other.0)) }
                fn shuffle(self, indices: Self) -> Self { Self($shuffle(self.0, indices.0)) }
                fn zip32(self, other: Self) -> [Self; 2] {
                    [Self($low32(self.0, other.0)), Self($high32(self.0, other.0))]
                }
                fn zip64(self, other: Self) -> [Self; 2] {
                    [Self($low64(self.0, other.0)), Self($high64(self.0, other.0))]
                }
                fn load(from: &[Word]) -> Self { Self(from[..Self::WORDS].as_ptr().cast::<$register>().read_unaligned()) }
                fn store(self, to: &[Word]) { to[..Self::WORDS].as_ptr().cast::<$register>().cast_mut().write_unaligned(self.0) }
                $($particular)*
            }
        }
    };
}

vector! {
    Sse(__m128i), with_sse("sse4.1"), medium: Sse,
    [_mm_and_si128 _mm_or_si128 _mm_xor_si128 _mm_set1_epi32 _mm_add_epi32 _mm_add_epi64
     _mm_sub_epi64 _mm_sll_epi32 _mm_srl_epi32 _mm_min_epu32 _mm_shuffle_epi8
     _mm_unpacklo_epi32 _mm_unpackhi_epi32 _mm_unpacklo_epi64 _mm_unpackhi_epi64],

    fn repeat(lane: u128) -> Self { Self(transmute::<u128, __m128i>(lane)) }
    fn differs(self, other: Self) -> bool { _mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(self.0, other.0))) != 0xf }
    fn sum_lanes(self) -> u32 { _mm_cvtsi128_si32(self.0) as u32 }
    fn spread64(from: &[*mut u8]) -> Self { Self(_mm_cvtsi64_si128(from[0].expose_provenance() as i64)) }
    fn spread32(from: &[u32]) -> Self { Self(_mm_cvtsi32_si128(from[0] as i32)) }
    fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4] {
        let line = line(0);
        [Self::load(line), Self::load(&line[4..]), Self::load(&line[8..]), Self::load(&line[12..])]
    }
    fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self {
        // Each load is placed so that the wanted word is already in its position.
        let line = line(0);
        let three = _mm_blend_epi16::<0x0c>(Self::load(line).0, Self::load(&line[6..]).0);
        Self(_mm_blend_epi16::<0x30>(three, Self::load(&line[9..]).0))
    }
    fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]) {
        let to = to(0);
        self.store(to);
        second.store(&to[4..]);
    }
}

vector! {
    Avx2(__m256i), with_avx2("avx2,bmi2"), medium: Avx2,
    [_mm256_and_si256 _mm256_or_si256 _mm256_xor_si256 _mm256_set1_epi32 _mm256_add_epi32
     _mm256_add_epi64 _mm256_sub_epi64 _mm256_sll_epi32 _mm256_srl_epi32 _mm256_min_epu32
     _mm256_shuffle_epi8
     _mm256_unpacklo_epi32 _mm256_unpackhi_epi32 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64],

    fn repeat(lane: u128) -> Self { Self(_mm256_broadcastsi128_si256(Sse::repeat(lane).0)) }
    fn differs(self, other: Self) -> bool { _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(self.0, other.0))) != 0xff }
    fn sum_lanes(self) -> u32 {
        let high = Sse(_mm256_extracti128_si256::<1>(self.0));
        Sse(_mm256_castsi256_si128(self.0)).add32(high).sum_lanes()
    }
    fn spread64(from: &[*mut u8]) -> Self {
        Self(_mm256_set_m128i(Sse::spread64(&from[1..]).0, Sse::spread64(from).0))
    }
    fn spread32(from: &[u32]) -> Self {
        Self(_mm256_set_m128i(Sse::spread32(&from[1..]).0, Sse::spread32(from).0))
    }
    fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4] {
        let (low, high) = (line(0).as_ptr().cast::<__m128i>(), line(1).as_ptr().cast::<__m128i>());
        [
            Self(_mm256_loadu2_m128i(high, low)),
            Self(_mm256_loadu2_m128i(high.add(1), low.add(1))),
            Self(_mm256_loadu2_m128i(high.add(2), low.add(2))),
            Self(_mm256_loadu2_m128i(high.add(3), low.add(3))),
        ]
    }
    fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self {
        let (low, high) = (line(0), line(1));
        Self(_mm256_set_m128i(Sse::load_digests(|_| high).0, Sse::load_digests(|_| low).0))
    }
    fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]) {
        let (low, high) = (to(0), to(1));
        Self(_mm256_permute2x128_si256::<0x20>(self.0, second.0)).store(low);
        Self(_mm256_permute2x128_si256::<0x31>(self.0, second.0)).store(high);
    }
}

vector! {
    Avx512(__m512i), with_avx512("avx2,bmi2,avx512bw,avx512vl"), medium: Avx2,
    [_mm512_and_si512 _mm512_or_si512 _mm512_xor_si512 _mm512_set1_epi32 _mm512_add_epi32
     _mm512_add_epi64 _mm512_sub_epi64 _mm512_sll_epi32 _mm512_srl_epi32 _mm512_min_epu32
     _mm512_shuffle_epi8
     _mm512_unpacklo_epi32 _mm512_unpackhi_epi32 _mm512_unpacklo_epi64 _mm512_unpackhi_epi64],

    fn repeat(lane: u128) -> Self { Self(_mm512_broadcast_i32x4(Sse::repeat(lane).0)) }
    fn differs(self, other: Self) -> bool { _mm512_cmpneq_epi32_mask(self.0, other.0) != 0 }
    fn sum_lanes(self) -> u32 {
        let high = Avx2(_mm512_extracti64x4_epi64::<1>(self.0));
        Avx2(_mm512_castsi512_si256(self.0)).add32(high).sum_lanes()
    }
    fn spread64(from: &[*mut u8]) -> Self {
        Self(_mm512_maskz_expand_epi64(0x55, _mm512_castsi256_si512(_mm256_loadu_si256(from[..4].as_ptr().cast()))))
    }
    fn spread32(from: &[u32]) -> Self {
        Self(_mm512_maskz_expand_epi32(0x1111, _mm512_castsi128_si512(_mm_loadu_si128(from[..4].as_ptr().cast()))))
    }
    fn load_quarters<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> [Self; 4] {
        let (a, b) = (Self::load(line(0)).0, Self::load(line(1)).0);
        let (c, d) = (Self::load(line(2)).0, Self::load(line(3)).0);
        let (ab_low, ab_high) = (_mm512_shuffle_i64x2::<0x44>(a, b), _mm512_shuffle_i64x2::<0xee>(a, b));
        let (cd_low, cd_high) = (_mm512_shuffle_i64x2::<0x44>(c, d), _mm512_shuffle_i64x2::<0xee>(c, d));
        [
            Self(_mm512_shuffle_i64x2::<0x88>(ab_low, cd_low)),
            Self(_mm512_shuffle_i64x2::<0xdd>(ab_low, cd_low)),
            Self(_mm512_shuffle_i64x2::<0x88>(ab_high, cd_high)),
            Self(_mm512_shuffle_i64x2::<0xdd>(ab_high, cd_high)),
        ]
    }
    fn load_digests<'a>(line: impl Fn(usize) -> &'a [Word; 16]) -> Self {
        let words = _mm512_setr_epi32(0, 7, 11, 3, 16, 23, 27, 19, 0, 7, 11, 3, 16, 23, 27, 19);
        let low = _mm512_permutex2var_epi32(Self::load(line(0)).0, words, Self::load(line(1)).0);
        let high = _mm512_permutex2var_epi32(Self::load(line(2)).0, words, Self::load(line(3)).0);
        Self(_mm512_mask_blend_epi64(0xf0, low, high))
    }
    fn store_pairs<'a>(self, second: Self, to: impl Fn(usize) -> &'a [Word; 8]) {
        let (a, b, c, d) = (to(0), to(1), to(2), to(3));
        let low = _mm512_permutex2var_epi64(self.0, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), second.0);
        let high = _mm512_permutex2var_epi64(self.0, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), second.0);
        Avx2(_mm512_castsi512_si256(low)).store(a);
        Avx2(_mm512_extracti64x4_epi64::<1>(low)).store(b);
        Avx2(_mm512_castsi512_si256(high)).store(c);
        Avx2(_mm512_extracti64x4_epi64::<1>(high)).store(d);
    }
}
