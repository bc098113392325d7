//! Each instruction set that this CPU has, against the portable definition.

use proptest::prelude::*;

use super::portable::Portable;
use super::*;
use crate::seeded;

/// Four cache lines, and room to start them at any word.
const INPUT: usize = 5 * 16;

/// The result of every operation on `input`, by name.
#[inline(always)]
fn results<V: Lanes>(input: &[u32]) -> Vec<(&'static str, Vec<u32>)> {
    let cells: Vec<Word> = input.iter().copied().map(Word::new).collect();
    let line = |lane: usize| {
        cells[(3 - lane) * 16 + input[lane] as usize % 16..]
            .first_chunk()
            .unwrap()
    };
    let long = |i: usize| u64::from(input[2 * i]) << 32 | u64::from(input[2 * i + 1]);
    let addresses = [0, 1, 2, 3].map(|i| std::ptr::without_provenance_mut(long(i) as usize));
    let (bits, lane) = ((input[0] % 32) as i32, long(1));
    let (a, b) = (V::load(&cells[1..]), V::load(&cells[18..]));
    let pairs = vec![Word::new(0); 4 * 10];
    a.store_pairs(b, |lane| pairs[(3 - lane) * 10..].first_chunk().unwrap());
    let vectors: [(_, &[V]); 11] = [
        ("bits", &[a & b, a | b, a ^ b]),
        ("repeat", &[V::repeat(u128::from(lane) * u128::from(!lane))]),
        ("splat", &[V::splat(input[4])]),
        (
            "arithmetic",
            &[a.add32(b), a.add64(b), a.sub64(b), a.min(b)],
        ),
        ("shifts", &[a.shl(bits), a.shr(bits)]),
        (
            "shuffle",
            &[
                a.shuffle(b),
                a.swap_bytes(),
                a.mask(15)
                    .look_up(((u128::from(lane) * u128::from(!lane)) << 8).to_le_bytes()),
            ],
        ),
        ("zip32", &a.zip32(b)),
        ("zip64", &a.zip64(b)),
        ("spread", &[V::spread64(&addresses), V::spread32(input)]),
        ("load_quarters", &V::load_quarters(line)),
        ("load_digests", &[V::load_digests(line)]),
    ];
    let mut all = vec![("store_pairs", pairs.iter().map(Word::get).collect())];
    for (name, vectors) in vectors {
        all.extend(
            vectors
                .iter()
                .map(|vector| (name, vector.to_array().into())),
        );
    }
    // A single bit, so that `any` must look at every lane.
    let one_bit = vec![Word::new(0); V::WORDS];
    one_bit[input[2] as usize % V::WORDS].set(1 << (input[3] % 32));
    all.push(("any", vec![a.any(V::load(&one_bit)).into()]));
    all.push(("sum_lanes", vec![a.sum_lanes()]));

    let (own, count) = (a.to_array(), input[5] as usize % 17);
    let largest = own.into_iter().max().unwrap();
    assert_eq!(a.sum_words(), own.into_iter().fold(0, u32::wrapping_add));
    assert!(!a.exceeds(largest) && (largest == 0 || a.exceeds(largest - 1)));
    let first = std::array::from_fn(|i| if i < count { own[i] } else { 0 });
    assert_eq!(a.first_words(count).to_array(), first);
    all
}

struct Compare;

impl Routine for Compare {
    type State = Vec<u32>;
    type Local = ();
    type Rows = usize;

    #[inline(always)]
    fn run<L: Level>(input: &mut Vec<u32>, (): &mut (), lanes: &mut usize) {
        assert!(L::VECTOR);
        *lanes = L::Wide::LANES;
        let expected = match lanes {
            1 => results::<Portable<4>>(input),
            2 => results::<Portable<8>>(input),
            _ => results::<Portable<16>>(input),
        };
        for (actual, expected) in results::<L::Wide>(input).into_iter().zip(expected) {
            assert_eq!(actual, expected, "with {lanes} lanes");
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_operation_matches_its_definition(mut input in prop::collection::vec(any::<u32>(), INPUT)) {
        for isa in Isa::vectors() {
            let mut lanes = 0;
            isa.run::<Compare>(&mut input, &mut (), &mut lanes);
            let expected = match isa.simd() {
                Simd::Avx512 => 4,
                Simd::Avx2 => 2,
                _ => 1,
            };
            assert_eq!(lanes, expected);
        }
    }
}
