//! A sender on rings in plain memory, whose card may say anything in a CQE.

use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, LazyLock};

use pollux_ethdev::Completions;
use pollux_fuzz::{Result, Unstructured, list};
use pollux_mempool::{TxFlags, TxOffload};

use super::{Rules, Sender, TxSettings};
use crate::datapath::*;
use crate::memory::{Rings, Site};
use crate::prm::{MultiPacket, WQEBB_SIZE};

const MOST_STEPS: usize = 120;
const SIZE: u32 = 64;
static FRAME: [u8; 400] = [0; 400];

/// Numbers the packets as they are offered, from 1, and requires each back once.
#[derive(Default)]
struct Numbers {
    freed: BTreeSet<usize>,
}

fn packet(row: usize) -> Segment {
    Segment {
        buffer: ptr::without_provenance_mut(row + 1),
        data: FRAME.as_ptr(),
        len: 14 + (row * 97 % 380) as u32,
    }
}

fn is_plain(row: usize) -> bool {
    row % 23 < 17
}

// SAFETY: every segment is part of `FRAME`, and a buffer is only a number.
unsafe impl TxBuffers for Numbers {
    type Burst = ();
    type Pattern = ();
    type Request = ();

    unsafe fn buffers((): ()) -> *const BufferPtr {
        static NUMBERS: LazyLock<Vec<usize>> = LazyLock::new(|| (1..=MOST_STEPS * 40).collect());
        NUMBERS.as_ptr().cast()
    }

    unsafe fn origin(&mut self, (): (), rows: Range<usize>) -> Option<Origin<()>> {
        Some(Origin {
            pool: ptr::null_mut(),
            lkey: 7,
            recyclable: !rows.start.is_multiple_of(5),
            pattern: (),
        })
    }

    unsafe fn asked((): &(), (): (), row: usize) -> u64 {
        u64::from(row % 11 == 3 || row % 300 > 150 && row.is_multiple_of(3))
    }

    fn checksums(asked: u64) -> Option<TxFlags> {
        TxFlags::from_bits(asked as u16)
    }

    fn narrow((): &(), _: u64) {}

    fn widen((): &()) {}

    unsafe fn alike((): &(), (): (), row: usize) -> Option<Segment> {
        is_plain(row).then(|| packet(row))
    }

    unsafe fn alike_lanes<V: Lanes>((): &(), (): (), _: usize) -> Spans<V> {
        unreachable!("the scalar routine takes packets singly")
    }

    unsafe fn recycle(&mut self, _: *mut u8, buffers: &[BufferPtr]) {
        for buffer in buffers {
            assert!(is_plain(buffer.addr() - 1) && self.freed.insert(buffer.addr()));
        }
    }

    unsafe fn describe(&self, (): (), row: usize) -> (Outgoing, ()) {
        let (first, chained, vlan_tci) = (packet(row), false, 0);
        (
            Outgoing {
                first,
                chained,
                vlan_tci,
            },
            (),
        )
    }

    unsafe fn repeats(&self, (): &(), (): &(), (): (), row: usize) -> Option<Outgoing> {
        // SAFETY: every row has a number.
        is_plain(row).then(|| unsafe { self.describe((), row) }.0)
    }

    unsafe fn metadata(&self, (): &(), (): (), _: usize) -> Option<u32> {
        unreachable!("no number has metadata")
    }

    fn offload(&self, (): &()) -> TxOffload {
        TxOffload::new()
    }

    unsafe fn next(_: BufferPtr) -> Option<Segment> {
        None
    }

    unsafe fn lkey(&mut self, _: Segment) -> Option<u32> {
        Some(7)
    }

    unsafe fn free(&mut self, buffers: &[BufferPtr]) {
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
    let rules = Rules {
        longest: 1518,
        inline_multi: inline,
        allowed: TxFlags::IP_CHECKSUM,
        multi: MultiPacket::Enhanced,
        looks_ahead: false,
        inserts_tags: false,
        max_tso: 0,
        inline_whole: inline as usize,
        inline_least: 0,
        segmented_tunnels: TxFlags::empty(),
        software_parser: TxFlags::empty(),
        parses_tunnels: false,
        metadata: false,
        protection_tag: 0,
    };
    let settings = TxSettings {
        rules,
        descriptors: SIZE,
        policy,
        low_latency: false,
        batch: 16,
        schedule: None,
        real_time: false,
        isa: Isa::SCALAR,
    };
    // SAFETY: the site is dropped after the sender, and no card reads a buffer.
    let (mut site, quiet) = unsafe { (Site::new(Arc::default(), None), Quiet::new()) };
    let rings = Rings::in_memory(&mut site, (SIZE, 64), (SIZE, WQEBB_SIZE as u32));
    let (buffers, reporter) = (Numbers::default(), Reporter::new("test"));
    let local = Local {
        counters: Default::default(),
        buffers,
        rings,
        reporter,
    };
    let mut sender = Sender::new(&mut site, &settings, local).unwrap();
    let (mut accepted, mut completions) = (0, 0);
    for &step in steps {
        match step {
            Step::Send(count) => {
                // SAFETY: every row holds a packet, and those from here on have not been taken.
                let mut rows = unsafe { Rows::new((), accepted..accepted + count) };
                sender.burst(&mut rows);
                accepted += count - rows.left();
            }
            Step::Reclaim => _ = sender.reclaim(),
            Step::Complete(opcode, back) => {
                let [high, low] = (rings.wq.record.read() as u16)
                    .wrapping_sub(back)
                    .to_be_bytes();
                let op_own = opcode << 4 | u8::from(completions & SIZE != 0);
                rings
                    .cq
                    .at(completions as usize * 64)
                    .write(60, [high, low, 0, op_own]);
                completions += 1;
            }
        }
        if let Some(fault) = *sender.fault() {
            assert!(!sender.explain(fault).is_empty());
            let lost = |it: pollux_ethdev::TxStats| it.failed + it.unconfirmed;
            let before = lost(sender.local.own.counters.read());
            sender.drain(quiet);
            assert!(
                lost(sender.local.own.counters.read()) - before <= SIZE.into(),
                "more frames lost than were held"
            );
            assert_eq!((rings.wq.record.read(), sender.in_flight()), (0, 0));
            *sender.fault() = None;
        }
        let freed = &sender.local.own.buffers.freed;
        assert_eq!(
            freed.len() + sender.state.in_flight.held() as usize,
            accepted
        );
        // All that are no longer in flight are free.
        let landed = accepted - sender.in_flight();
        assert_eq!(freed.range(..=landed).count(), landed);
        assert!(sender.in_flight() <= SIZE as usize);
    }
}

#[test]
fn fuzz_send_completions() {
    use Completions::{Batched, EveryDescriptor, LastOfBurst};
    pollux_fuzz::run(1000, |input| {
        let policy = *input.choose(&[Batched, EveryDescriptor, LastOfBurst])?;
        let inline = input.int_in_range(0..=399)? * u32::from(input.arbitrary::<bool>()?);
        play(&list(input, MOST_STEPS, step)?, policy, inline);
        Ok(())
    });
}
