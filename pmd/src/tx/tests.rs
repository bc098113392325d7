//! A sender on rings in plain memory, whose card may say anything in a completion.

use std::collections::BTreeSet;
use std::ptr::{self, NonNull};

use pollux_ethdev::Completions;
use pollux_fuzz::{Result, Unstructured, list};
use pollux_mempool::TxOffload;

use super::completions::Source;
use super::descriptor::BLOCK;
use super::held::Held;
use super::plan::Rules;
use super::ring::Ring;
use super::sender::{Sender, Transmit};
use crate::buffers::{Handle, Likeness, Outgoing, Segment, Spans, TxBuffers};
use crate::cq::{CqMemory, Cursor};
use crate::hw::SqRing;
use crate::memory::RING_SLACK;
use crate::report::Reporter;
use crate::simd::{Lanes, Routine, Scalar};

const SIZE: u32 = 64;
static FRAME: [u8; 400] = [0; 400];

/// Numbers the packets as they are offered, from 1, and requires each back once.
#[derive(Default)]
struct Numbers {
    freed: BTreeSet<usize>,
}

// SAFETY: every segment is part of `FRAME`, and a handle is only a number.
unsafe impl TxBuffers for Numbers {
    /// The number of the first row.
    type Burst = usize;
    type Pattern = ();
    type Request = ();

    unsafe fn handles(_: usize) -> *const Handle {
        unreachable!("no packet is plain")
    }

    unsafe fn likeness(&mut self, _: usize, _: usize) -> Option<Likeness<()>> {
        None
    }

    unsafe fn plain((): &(), _: usize, _: usize) -> Option<Segment> {
        unreachable!("no packet is plain")
    }

    unsafe fn plain_lanes<V: Lanes>((): &(), _: usize, _: usize) -> Spans<V> {
        unreachable!("no packet is plain")
    }

    unsafe fn recycle(&mut self, _: &[Handle]) {
        unreachable!("no packet is plain")
    }

    unsafe fn describe(&self, first: usize, row: usize) -> (Outgoing, ()) {
        let first = Segment {
            buffer: ptr::without_provenance_mut(first + row + 1),
            data: FRAME.as_ptr(),
            len: 14 + ((first + row) * 97 % 380) as u32,
        };
        let chained = false;
        (Outgoing { first, chained }, ())
    }

    fn offload(&self, (): &()) -> TxOffload {
        TxOffload::new()
    }

    unsafe fn next(_: Handle) -> Option<Segment> {
        None
    }

    unsafe fn key(&mut self, _: Segment) -> Option<u32> {
        Some(7)
    }

    unsafe fn free(&mut self, buffers: &[Handle]) {
        for buffer in buffers {
            assert!(!buffer.is_null() && self.freed.insert(buffer.addr()));
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Send(usize),
    Reclaim,
    /// A completion with this opcode, for the block so far back from the doorbell's index.
    Complete(u8, u16),
}

fn step(input: &mut Unstructured) -> Result<Step> {
    Ok(match input.int_in_range(0..=7u8)? {
        0..4 => Step::Send(input.int_in_range(0..=39)?),
        4 => Step::Reclaim,
        _ => {
            let opcode = match input.int_in_range(0..=10u8)? {
                0..8 => 0,
                8..10 => 0xd,
                _ => input.int_in_range(0..=14)?,
            };
            let back = match input.int_in_range(0..=12u8)? {
                0..8 => 1..=3,
                8..12 => 0..=79,
                _ => 0..=u16::MAX,
            };
            Step::Complete(opcode, input.int_in_range(back)?)
        }
    })
}

fn play(steps: &[Step], policy: Completions, inline: u32) {
    let ring_words = (SIZE as usize * BLOCK + RING_SLACK) / 8;
    let mut memory = [
        vec![0u64; 2 * ring_words],
        vec![!0; 8 * SIZE as usize + 8],
        vec![0; 3],
    ];
    let [ring, cqes, records] = memory
        .each_mut()
        .map(|it| NonNull::new(it.as_mut_ptr()).unwrap());
    // SAFETY: the memory has these shapes and outlives the sender. No card reads a buffer.
    unsafe {
        let sq = SqRing {
            buffer: ring.cast(),
            blocks: SIZE,
            doorbell_record: records.cast(),
            register: records.add(1),
            write_combining: false,
            qpn: 5,
        };
        let cq = CqMemory {
            entries: cqes.as_ptr().cast(),
            count: SIZE,
            entry_size: 64,
            record: records.add(2).as_ptr().cast(),
        };
        let mut sender = Sender {
            ring: Ring::new(sq, policy, 16),
            held: Held::new(Numbers::default(), SIZE),
            source: Source::Own(Cursor::new(cq)),
            rules: Rules::enhanced(inline),
            fault: None,
            counters: Default::default(),
            reporter: Reporter::new("test"),
        };
        let (mut accepted, mut completions) = (0, 0u32);
        for &step in steps {
            match step {
                Step::Send(count) => {
                    accepted += Transmit::run::<Scalar>(&mut sender, accepted, count)
                }
                Step::Reclaim if sender.reap() => sender.ask_for_completion(),
                Step::Reclaim => {}
                Step::Complete(opcode, back) => {
                    let index = (u32::from_be(sq.doorbell_record.read()) as u16).wrapping_sub(back);
                    let [high, low] = index.to_be_bytes();
                    let kind = opcode << 4 | u8::from(completions & SIZE != 0);
                    let slot = cq.entries.add((completions % SIZE) as usize * 64);
                    slot.add(60).cast::<[u8; 4]>().write([high, low, 0, kind]);
                    completions += 1;
                }
            }
            if let Some(fault) = sender.fault.take() {
                assert!(!fault.to_string().is_empty());
                assert!(
                    sender.ring.abandon() <= SIZE,
                    "more frames lost than were held"
                );
                sender.held.clear();
                sq.doorbell_record.write(0);
            }
            let freed = &sender.held.buffers.freed;
            assert_eq!(freed.len() + sender.held.owned(), accepted);
            // All that are no longer in flight are free.
            let landed = accepted - sender.held.len();
            assert_eq!(freed.range(..=landed).count(), landed);
            assert!(sender.held.len() <= SIZE as usize && sender.ring.has_room(0));
        }
    }
    assert!(memory[0][ring_words..].iter().all(|&word| word == 0));
}

#[test]
fn fuzz_send_completions() {
    use Completions::{Batched, EveryDescriptor, LastOfBurst};
    pollux_fuzz::run(1000, |input| {
        let policy = *input.choose(&[Batched, EveryDescriptor, LastOfBurst])?;
        let inline = input.int_in_range(0..=399)? * u32::from(input.arbitrary::<bool>()?);
        play(&list(input, 120, step)?, policy, inline);
        Ok(())
    });
}
