//! Each instruction set that this CPU has, against the portable definition.

use std::cell::RefCell;

use proptest::prelude::*;

use super::portable::Portable;
use super::*;
use crate::seeded;

/// Four cache lines, and room to start them at any byte.
const INPUT: usize = 5 * 64;

/// The result of every operation on `input`, by name.
#[inline(always)]
fn results<V: Lanes>(input: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let at = |offset: usize| input[offset..offset + 64].as_ptr();
    let line = |lane: usize| at((3 - lane) * 64 + usize::from(input[lane]) % 64);
    let halves: Vec<u64> = (0..4).map(|i| word(input, i).wrapping_mul(!0x55)).collect();
    let words: Vec<u32> = halves.iter().map(|&half| half as u32).collect();
    let (bits, lane) = (i32::from(input[0] % 32), word(input, 1));
    let pairs = RefCell::new(vec![0; 4 * 40]);
    // SAFETY: `at` and `line` give 64 bytes, and each array has an entry for four lanes.
    let (a, b, spread, quarters, digests) = unsafe {
        let (a, b) = (V::load(at(1)), V::load(at(70)));
        a.store_pairs(b, |lane| pairs.borrow_mut()[(3 - lane) * 40..].as_mut_ptr());
        let spread = [V::spread64(halves.as_ptr()), V::spread32(words.as_ptr())];
        (a, b, spread, V::load_quarters(line), V::load_digests(line))
    };
    let vectors: [(_, &[V]); 11] = [
        ("bits", &[a & b, a | b, a ^ b]),
        ("repeat", &[V::repeat(u128::from(lane) * u128::from(!lane))]),
        ("splat", &[V::splat(words[0])]),
        (
            "arithmetic",
            &[a.add32(b), a.add64(b), a.sub64(b), a.min(b)],
        ),
        ("shifts", &[a.shl(bits), a.shr(bits)]),
        ("shuffle", &[a.shuffle(b), a.swap_bytes()]),
        ("zip32", &a.zip32(b)),
        ("zip64", &a.zip64(b)),
        ("spread", &spread),
        ("load_quarters", &quarters),
        ("load_digests", &[digests]),
    ];
    let mut all = vec![("store_pairs", pairs.into_inner())];
    for (name, vectors) in vectors {
        all.extend(vectors.iter().map(|&vector| (name, bytes(vector))));
    }
    // A single bit, so that `any` must look at every lane.
    let mut one_bit = [0; 64];
    one_bit[usize::from(input[2]) % size_of::<V>()] = 1 << (input[3] % 8);
    // SAFETY: it has 64 bytes.
    let one_bit = unsafe { V::load(one_bit.as_ptr()) };
    all.push(("any", vec![a.any(one_bit).into()]));
    all.push(("sum_lanes", a.sum_lanes().to_le_bytes().into()));

    let own = bytes(a);
    let own = own.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let largest = own.clone().max().unwrap();
    assert_eq!(a.sum_words(), own.fold(0, u32::wrapping_add));
    assert!(!a.exceeds(largest) && (largest == 0 || a.exceeds(largest - 1)));
    all
}

fn word(input: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(input.as_chunks().0[index])
}

#[inline(always)]
fn bytes<V: Lanes>(vector: V) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<V>()];
    // SAFETY: it is the size of a vector.
    unsafe { vector.store(bytes.as_mut_ptr()) };
    bytes
}

struct Compare;

impl Routine for Compare {
    type Queue = Vec<u8>;
    type Burst = ();

    #[inline(always)]
    unsafe fn run<L: Level>(input: &mut Vec<u8>, (): (), _: usize) -> usize {
        let expected = match L::Wide::LANES {
            1 => results::<Portable<4>>(input),
            2 => results::<Portable<8>>(input),
            _ => results::<Portable<16>>(input),
        };
        for (actual, expected) in results::<L::Wide>(input).into_iter().zip(expected) {
            assert_eq!(actual, expected, "with {} lanes", L::Wide::LANES);
        }
        L::Wide::LANES
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_operation_matches_its_definition(mut input in prop::collection::vec(any::<u8>(), INPUT)) {
        for &cap in Simd::ALL {
            // SAFETY: the routine has no rows.
            let lanes = unsafe { compile::<Compare>(cap)(&mut input, (), 0) };
            let expected = match widest(Some(cap)) {
                Simd::Avx512 => 4,
                Simd::Avx2 => 2,
                _ => 1,
            };
            assert_eq!(lanes, expected);
        }
    }
}
