//! Every burst routine on the same completions: honest ones, and then corrupted ones.

mod bench;
mod ledger;

use bench::{Bench, Shape};
use fastrand::Rng;
use ledger::Row;
use pollux_ethdev::{RxStats, Simd};
use proptest::bool::weighted;
use proptest::prelude::*;

use crate::seeded;

#[derive(Debug, Clone, Copy)]
enum Step {
    Arrive {
        count: u32,
        run: bool,
        fail: bool,
    },
    /// With `keep`, the packets are not freed, so the pool runs dry.
    Poll {
        limit: usize,
        keep: bool,
    },
    Corrupt {
        back: u32,
        byte: usize,
        flip: u8,
    },
}

prop_compose! {
    fn shapes()(
        log_depth in 2..=8u32,
        wrap in prop::sample::select(&[0, 1 << 16, 1 << 24, 1 << 31][..]),
        before_wrap in 0..600u32,
        log_segments in prop_oneof![3 => Just(0), 1 => 1..=3u32],
        [trim, wide, timestamps, striding] in [weighted(0.15); 4],
        uniform: bool,
    ) -> Shape {
        Shape {
            depth: 1 << log_depth,
            start: u32::wrapping_sub(wrap, before_wrap),
            segments: 1 << log_segments,
            trim: 4 * u32::from(trim),
            wide,
            timestamps,
            striding,
            uniform,
        }
    }
}

fn honest_steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        (1..=70u32, any::<bool>(), weighted(0.1)).prop_map(|(count, run, fail)| Step::Arrive {
            count,
            run,
            fail
        }),
        (prop_oneof![0..10usize, 0..130usize], weighted(0.2))
            .prop_map(|(limit, keep)| Step::Poll { limit, keep }),
    ]
}

fn any_steps() -> impl Strategy<Value = Step> {
    // Most often the bytes that steer the decoder: lengths, the syndrome, the counter and the kind.
    let byte = prop_oneof![0..64usize, 44..48usize, 60..64usize, Just(55), Just(63)];
    let corrupt = (0..40u32, byte, 1..=255u8);
    let corrupt = corrupt.prop_map(|(back, byte, flip)| Step::Corrupt { back, byte, flip });
    prop_oneof![3 => honest_steps(), 1 => corrupt]
}

/// What each poll found waiting and delivered, and the counters at the end.
type Outcome = (Vec<(u32, Option<Vec<Row>>)>, RxStats);

fn play(shape: Shape, steps: &[Step], seed: u64, simd: Simd) -> Outcome {
    let (mut bench, mut random) = (Bench::new(shape, simd), Rng::with_seed(seed));
    let (mut polls, mut kept, mut honest) = (Vec::new(), Vec::new(), true);
    let last_polls = (0..shape.depth / 8 + 8).map(|_| Step::Poll {
        limit: 16,
        keep: false,
    });
    for step in steps.iter().copied().chain(last_polls) {
        match step {
            Step::Arrive { count, run, fail } => bench.arrive(count, run, fail, &mut random),
            Step::Corrupt { back, byte, flip } => {
                bench.corrupt(back, byte, flip);
                honest = false;
            }
            Step::Poll { limit, keep } => {
                let (pending, rows) = (bench.pending(), bench.poll(limit));
                assert!(rows.is_some() || !honest, "an honest card caused a fault");
                for row in rows.iter().flatten() {
                    let head = Some(row.buffers[0]).filter(|_| !shape.striding);
                    let expected = bench.expected.pop_front();
                    assert!(!honest || expected == Some((head, row.len, row.hash)));
                    kept.extend(&row.buffers);
                }
                if !keep {
                    bench.ledger.books().free.append(&mut kept);
                }
                polls.push((pending, rows));
            }
        }
    }
    assert!(bench.expected.is_empty() || !honest, "frames were left");
    (polls, bench.finish())
}

fn all_levels_agree(shape: Shape, steps: &[Step], seed: u64) {
    let (polls, stats) = play(shape, steps, seed, Simd::Scalar);
    for &simd in &Simd::ALL[1..] {
        let outcome = play(shape, steps, seed, simd);
        for (number, (actual, expected)) in outcome.0.iter().zip(&polls).enumerate() {
            assert_eq!(actual, expected, "poll {number} with {simd}");
        }
        assert_eq!(outcome.1, stats, "with {simd}");
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn vector_routines_deliver_what_the_scalar_one_does(
        shape in shapes(),
        steps in prop::collection::vec(honest_steps(), 0..60),
        seed: u64,
    ) {
        all_levels_agree(shape, &steps, seed);
    }

    #[test]
    fn fuzz_receive_completions(
        shape in shapes(),
        steps in prop::collection::vec(any_steps(), 0..40),
        seed: u64,
    ) {
        all_levels_agree(shape, &steps, seed);
    }
}
