//! Plain packets whose checksums differ so often that the processor would misjudge where each run of
//! one request ends. Their pointers are laid out without a branch, and then each run gets its header.

use std::hint::select_unpredictable;

use zerocopy::FromZeros;

use super::empw::write_header;
use super::offload::checksums_only;
use super::plain::{self, MANY_RUNS};
use super::pointers::{MAX_POINTERS, Pointers, Wanted};
use super::rules::MIN_FRAME;
use super::state::{TxLocal, TxState};
use crate::datapath::buffers::{Origin, Rows, TxBuffers};
use crate::prm::{self, DS_SIZE, HEADER_DS, WQEBB_SIZE};

/// Takes rows for as long as they are plain and fit. No eMPW is open.
#[inline(never)]
pub(super) fn send<B: TxBuffers>(
    state: &mut TxState,
    local: &mut TxLocal<B>,
    rows: &mut Rows<B::Burst>,
) {
    state.varied = false;
    let Some(origin) = plain::origin(state, &mut local.own.buffers, rows) else {
        return;
    };
    let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
    let (burst, mut pointers) = (rows.burst, Pointers::new_zeroed());
    // No packet adds more than one WQEBB.
    while let most @ 1.. = rows
        .left()
        .min(MAX_POINTERS)
        .min(in_flight.room())
        .min(sq.free())
    {
        let wanted = Wanted {
            origin: Origin {
                pattern: B::widen(&origin.pattern),
                ..origin
            },
            skip: 0,
            lengths: MIN_FRAME..=rules.longest,
        };
        pointers.fill::<B>(state.isa, wanted, rows.first(most));
        let (first, train, count) = (rows.next, sq.train(), pointers.count.min(MAX_POINTERS));
        // A bit for each packet that starts a run.
        let (mut starts, mut last, mut ds, mut taken, mut bytes) =
            (0u64, u64::MAX, 0usize, 0, pointers.bytes);
        // SAFETY: the rows hold packets, and those that are held have been staged within the room.
        unsafe {
            in_flight.stage_all(B::buffers(burst).add(first), count);
            for packet in 0..count {
                let asked = B::asked(&origin.pattern, burst, first + packet);
                let new = asked != std::mem::replace(&mut last, asked);
                let next_wqe = prm::wqebbs(ds) as usize * (WQEBB_SIZE / DS_SIZE);
                ds = select_unpredictable(new, next_wqe + HEADER_DS, ds);
                train.ds(ds).write(0, pointers.get(packet));
                (ds, starts) = (ds + 1, starts >> 1 | u64::from(new) << 63);
            }
            starts = starts.unbounded_shr(64 - count as u32) | 1 << count;
            state.varied |= starts.count_ones() as usize > MANY_RUNS / 2;
            while taken < count
                && let Some(key) =
                    checksums_only::<B>(rules, B::asked(&origin.pattern, burst, first + taken))
            {
                starts &= starts - 1;
                let (mut wqe, packets) = (sq.begin(), starts.trailing_zeros() as usize - taken);
                (wqe.ds, taken) = (wqe.ds + packets, taken + packets);
                in_flight.hold_staged(packets);
                sq.commit_in_place(
                    wqe,
                    write_header(&wqe, key),
                    packets as u16,
                    in_flight.end(),
                );
            }
            for refused in first + taken..first + count {
                bytes -= local.own.buffers.describe(burst, refused).0.first.len;
            }
        }
        rows.next += taken;
        local.own.counters.bytes.add(bytes.into());
        if !origin.recyclable {
            in_flight.mark_mixed();
        }
        if taken < most {
            break;
        }
    }
}
