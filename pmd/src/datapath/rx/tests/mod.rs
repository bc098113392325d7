//! Every burst routine on the same completions: honest ones, and then corrupted ones.

mod bench;
mod ledger;

use bench::{Bench, QueueShape};
use fastrand::Rng;
use ledger::Row;
use pollux_ethdev::{RxStats, Simd};

use crate::datapath::Isa;
use pollux_fuzz::{Result, Unstructured, list};

use crate::prm::{CqLayout, MiniFormat};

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

fn shape(input: &mut Unstructured) -> Result<QueueShape> {
    use MiniFormat::{Checksum, FlowTag, Hash, Headers, StrideIndex};
    let wrap: u32 = *input.choose(&[0, 1 << 16, 1 << 24, 1 << 31])?;
    Ok(QueueShape {
        depth: 1 << input.int_in_range(2..=8)?,
        start: wrap.wrapping_sub(input.int_in_range(0..=600)?),
        segments: *input.choose(&[1, 1, 1, 1, 1, 1, 1, 2, 4, 8])?,
        trim: 4 * u32::from(input.ratio(1u8, 7)?),
        wide: input.ratio(1u8, 7)?,
        timestamps: input.ratio(1u8, 7)?,
        striding: input.ratio(1u8, 7)?,
        uniform: input.arbitrary()?,
        format: match input.ratio(1u8, 3)? {
            true => *input.choose(&[Checksum, StrideIndex, FlowTag, FlowTag, Headers, Headers])?,
            false => Hash,
        },
        layout: match input.ratio(1u8, 4)? {
            true => CqLayout::Enhanced,
            false => CqLayout::Basic,
        },
    })
}

fn honest_step(input: &mut Unstructured) -> Result<Step> {
    if input.arbitrary()? {
        return Ok(Step::Arrive {
            count: input.int_in_range(1..=70)?,
            run: input.arbitrary()?,
            fail: input.ratio(1u8, 10)?,
        });
    }
    let most = *input.choose(&[9, 129])?;
    Ok(Step::Poll {
        limit: input.int_in_range(0..=most)?,
        keep: input.ratio(1u8, 5)?,
    })
}

fn any_step(input: &mut Unstructured) -> Result<Step> {
    if input.ratio(3u8, 4)? {
        return honest_step(input);
    }
    // Most often the bytes that steer the decoder: lengths, the syndrome, the counter and the kind.
    let bytes = input.choose(&[0..=63, 44..=47, 60..=63, 55..=55, 63..=63])?;
    Ok(Step::Corrupt {
        back: input.int_in_range(0..=39)?,
        byte: input.int_in_range(bytes.clone())?,
        flip: input.int_in_range(1..=255)?,
    })
}

/// What each poll found waiting and delivered, and the counters at the end.
type Outcome = (Vec<(usize, Option<Vec<Row>>)>, RxStats);

fn play(shape: QueueShape, steps: &[Step], seed: u64, simd: Simd) -> Outcome {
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
                    let hash = (shape.format == MiniFormat::Hash).then_some(row.hash);
                    assert!(!honest || expected == Some((head, row.len, hash, row.mark)));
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

fn all_levels_agree(
    input: &mut Unstructured,
    step: fn(&mut Unstructured) -> Result<Step>,
) -> Result<()> {
    let (shape, seed) = (shape(input)?, input.arbitrary::<u16>()?.into());
    let steps = &list(input, 60, step)?;
    let (polls, stats) = play(shape, steps, seed, Simd::Scalar);
    for simd in Isa::vectors().into_iter().map(Isa::simd) {
        let outcome = play(shape, steps, seed, simd);
        for (number, (actual, expected)) in outcome.0.iter().zip(&polls).enumerate() {
            assert_eq!(actual, expected, "poll {number} with {simd}");
        }
        assert_eq!(outcome.1, stats, "with {simd}");
    }
    Ok(())
}

#[test]
fn vector_routines_deliver_what_the_scalar_one_does() {
    pollux_fuzz::run(900, |input| all_levels_agree(input, honest_step));
}

#[test]
fn fuzz_receive_completions() {
    pollux_fuzz::run(900, |input| all_levels_agree(input, any_step));
}
