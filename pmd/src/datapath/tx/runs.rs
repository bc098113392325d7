//! Copies short packets into eMPWs, from runs of the origin's packets that have one Ethernet segment.

use std::mem::MaybeUninit;
use std::slice;

use super::empw::{Empw, MAX_PACKETS, packet_ds};
use super::rules::{MIN_FRAME, Rules};
use super::state::TxState;
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, Segment, TxBuffers};

/// Tells where runs start and end. Each method asks that its row holds a packet.
pub(super) trait Runs<B: TxBuffers> {
    /// What the packets of a run have in common.
    type Run;

    fn origin(&self) -> &Origin<B::Pattern>;
    /// The run that may start at this row, and its Ethernet segment.
    unsafe fn start(
        &self,
        buffers: &B,
        rules: &Rules,
        burst: B::Burst,
        row: usize,
    ) -> Option<(EthWords, Self::Run)>;
    /// The row's data, if it is of the run and is one buffer of the origin.
    unsafe fn member(
        &self,
        buffers: &B,
        run: &Self::Run,
        burst: B::Burst,
        row: usize,
    ) -> Option<Segment>;
}

/// Copies the short packets and frees them, and points to the others. It takes one eMPW's
/// worth, and returns their bytes. Unless the origin is recyclable, `mark_mixed` must follow.
#[inline(always)]
pub(super) fn copy<B: TxBuffers>(
    state: &mut TxState,
    buffers: &mut B,
    runs: &impl Runs<B>,
    rows: &mut Rows<B::Burst>,
    empw: &mut Empw,
) -> u64 {
    let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
    let (burst, first, longest, origin) = (rows.burst, rows.next, rules.longest, runs.origin());
    let (most, inline) = (MAX_PACKETS.min(in_flight.room()), rules.inline_multi);
    let (mut row, end, mut bytes) = (first, first + rows.left().min(most), 0);
    let (mut copies, mut copied) = ([const { MaybeUninit::uninit() }; MAX_PACKETS], 0);
    // SAFETY: the rows hold packets, and there is room in flight for those before `end`. Each that is
    // passed is staged and held, or is one of the first `copied` of `copies`.
    unsafe {
        while row < end
            && let Some((key, run)) = runs.start(buffers, rules, burst, row)
        {
            empw.set_key(sq, in_flight, key);
            if !empw.admit(sq, in_flight, packet_ds(inline, true), MAX_PACKETS) {
                break;
            }
            let (start, stop, mut held) = (row, end.min(row + empw.vacancies()), 0);
            while row < stop
                && let Some(packet) = runs.member(buffers, &run, burst, row)
                && (MIN_FRAME..=longest).contains(&packet.len)
            {
                let copy = packet.len <= inline;
                if !empw.has_room(packet_ds(packet.len, copy)) {
                    break;
                }
                if copy {
                    empw.push(packet.bytes(), None);
                    copies[copied % MAX_PACKETS].write(packet.buffer);
                    copied += 1;
                } else {
                    empw.push(packet.bytes(), Some(origin.lkey));
                    in_flight.stage(held, packet.buffer);
                    held += 1;
                }
                (row, bytes) = (row + 1, bytes + u64::from(packet.len));
            }
            in_flight.hold_staged(held);
            in_flight.accept(row - start - held);
            if row == start {
                break;
            }
        }
        // Where all were copied, the burst's own array spares a stall on our fresh stores.
        let (all, some) = (B::buffers(burst).add(first), copies.as_ptr().cast());
        let copies = if row - first == copied { all } else { some };
        match slice::from_raw_parts(copies, copied) {
            [] => {}
            copies if origin.recyclable => buffers.recycle(origin.pool, copies),
            copies => buffers.free(copies),
        }
    }
    rows.next = row;
    bytes
}
