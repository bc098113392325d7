//! The send burst: frees what has gone, chooses each packet's WQE, and rings the doorbell.
//!
//! `rest` deals with every packet. `plain` takes the plain ones in its place, whatever checksums each
//! asks for. Both add to one open eMPW, so an odd packet costs only itself.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use super::empw::{Empw, MAX_PACKETS, packet_ds};
use super::offload::{self, OffloadPlan};
use super::rules::{MIN_FRAME, Refusal};
use super::series::Series;
use super::state::{TxLocal, TxState};
use super::varied::{self, MANY_RUNS};
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, TxBuffers};
use crate::datapath::simd::{Level, Routine};
use crate::memory::barrier;
use crate::prm::MultiPacket;

/// With `INLINE`, the queue copies short packets into its eMPWs.
pub(super) struct Transmit<B, const INLINE: bool>(PhantomData<B>);

impl<B: TxBuffers, const INLINE: bool> Routine for Transmit<B, INLINE> {
    type State = TxState;
    type Local = TxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        barrier::prefetch_to_write(Arc::as_ptr(&local.own.counters).cast());
        if state.rules.looks_ahead {
            state.sq.look_ahead(rows.left());
        }
        if !state.reap(local) {
            return;
        }
        let (frames, mut empw) = (state.sq.frames(), Empw::closed(&state.sq));
        let bytes = match L::VECTOR && !INLINE && state.varied {
            true => 0,
            false => Self::plain::<L>(state, &mut local.own.buffers, rows, &mut empw),
        };
        if rows.left() == 0 {
            empw.close(&mut state.sq, &state.in_flight);
        } else {
            state.empw = empw;
            // A copy, so that the ordinary course can keep its own in registers.
            let mut rest = Rows { ..*rows };
            Self::rest(state, local, &mut rest);
            rows.next = rest.next;
        }
        let (sq, counters) = (&mut state.sq, &*local.own.counters);
        sq.ring_doorbell(&local.own.rings, state.in_flight.end());
        counters
            .packets
            .add(sq.frames().wrapping_sub(frames).into());
        counters.bytes.add(bytes);
        state.show_position(counters);
    }
}

/// Goes on with plain packets after an odd one.
struct Resume<B, const INLINE: bool>(PhantomData<B>);

impl<B: TxBuffers, const INLINE: bool> Routine for Resume<B, INLINE> {
    type State = TxState;
    type Local = TxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        let mut empw = state.empw;
        let bytes =
            Transmit::<B, INLINE>::plain::<L>(state, &mut local.own.buffers, rows, &mut empw);
        state.empw = empw;
        local.own.counters.bytes.add(bytes);
    }
}

impl<B: TxBuffers, const INLINE: bool> Transmit<B, INLINE> {
    /// Where most of the rows come from. That becomes the pool to recycle to.
    #[inline(always)]
    fn origin(
        state: &mut TxState,
        buffers: &mut B,
        rows: &Rows<B::Burst>,
    ) -> Option<Origin<B::Pattern>> {
        if rows.left() == 0 {
            return None;
        }
        // SAFETY: the rows hold packets, and there is one at least.
        unsafe {
            let origin = buffers.origin(rows.burst, rows.next..rows.end)?;
            state.in_flight.recycle_to(origin.pool);
            Some(origin)
        }
    }

    /// Takes rows for as long as they are plain and fit. Returns their bytes.
    #[inline(always)]
    fn plain<L: Level>(
        state: &mut TxState,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
        empw: &mut Empw,
    ) -> u64 {
        // A lone packet is inlined in a WQE of its own kind.
        let lone = INLINE && rows.left() == 1 && !empw.is_open();
        let origin = Self::origin(state, buffers, rows);
        let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
        let Some(origin) = origin.filter(|_| rules.multi == MultiPacket::Enhanced && !lone) else {
            return 0;
        };
        let (burst, first, longest) = (rows.burst, rows.next, rules.longest);
        // One eMPW's worth of copies is freed at a time.
        let most = if INLINE { MAX_PACKETS } else { usize::MAX };
        let (most, inline) = (most.min(in_flight.room()), rules.inline_multi);
        // Apart from the minimum below, so that a constant count of 1 stays constant.
        if most == 0 {
            return 0;
        }
        let (staged, mut runs) = (L::VECTOR && !INLINE, 1);
        let (mut row, end, mut bytes) = (first, first + rows.left().min(most), 0);
        let (mut copies, mut copied) = ([const { MaybeUninit::uninit() }; MAX_PACKETS], 0);
        // SAFETY: the rows hold packets, and there is room in flight for those before `end`. Each
        // that is passed is staged and held, or is one of the first `copied` of `copies`.
        unsafe {
            if staged {
                in_flight.stage_all(B::buffers(burst).add(first), end - first);
            }
            while row < end {
                let asked = B::asked(&origin.pattern, burst, row);
                let plain = (asked == 0).then(EthWords::default);
                let Some(key) = plain.or_else(|| offload::checksums_only::<B>(rules, asked)) else {
                    break;
                };
                empw.set_key(sq, in_flight, key);
                if !empw.admit(sq, in_flight, packet_ds(inline, INLINE), MAX_PACKETS) {
                    break;
                }
                let (pattern, start, copied_before) =
                    (B::narrow(&origin.pattern, asked), row, copied);
                let stop = end.min(row + empw.vacancies());
                if staged {
                    let (taken, their_bytes) = empw.push_lanes::<L::Wide>(
                        stop - row,
                        longest,
                        origin.lkey,
                        #[inline(always)]
                        |ahead| B::alike_lanes(&pattern, burst, start + ahead),
                    );
                    (row, bytes) = (row + taken, bytes + u64::from(their_bytes));
                }
                while row < stop
                    && let Some(packet) = B::alike(&pattern, burst, row)
                    && (MIN_FRAME..=longest).contains(&packet.len)
                {
                    let copy = INLINE && packet.len <= inline;
                    if INLINE && !empw.has_room(packet_ds(packet.len, copy)) {
                        break;
                    }
                    if copy {
                        empw.push(packet.bytes(), None);
                        copies[copied % MAX_PACKETS].write(packet.buffer);
                        copied += 1;
                    } else {
                        empw.push(packet.bytes(), Some(origin.lkey));
                        if !staged {
                            in_flight.stage(row - start - (copied - copied_before), packet.buffer);
                        }
                    }
                    (row, bytes) = (row + 1, bytes + u64::from(packet.len));
                }
                in_flight.hold_staged(row - start - (copied - copied_before));
                in_flight.accept(copied - copied_before);
                if row == start || row == end {
                    break;
                }
                if staged {
                    runs += usize::from(row < stop);
                    state.varied = runs >= MANY_RUNS;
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
        if !origin.recyclable {
            in_flight.mark_mixed();
        }
        rows.next = row;
        bytes
    }

    /// Takes the rows that `plain` has left, until the queue is full, and closes the last eMPW.
    #[inline(never)]
    fn rest(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        // SAFETY: the rows hold packets, and there is one at least.
        unsafe { local.own.buffers.learn(rows.burst, rows.next..rows.end) };
        if !INLINE && state.varied {
            state.empw.close(&mut state.sq, &state.in_flight);
            let origin = Self::origin(state, &mut local.own.buffers, rows);
            varied::send(state, local, origin, rows);
        }
        let (mut planned, mut bytes) = (None, 0);
        // SAFETY: the rows hold packets. One that is passed has been held or freed.
        unsafe {
            while rows.left() > 0 {
                let row = rows.next;
                let origin = Self::origin(state, &mut local.own.buffers, rows);
                let alike = origin.and_then(|it| {
                    let asked = B::asked(&it.pattern, rows.burst, row);
                    let pattern = B::narrow(&it.pattern, asked);
                    B::alike(&pattern, rows.burst, row)?;
                    Some((asked, Origin { pattern, ..it }))
                });
                if state.rules.multi == MultiPacket::Enhanced
                    && alike.is_some_and(|(asked, _)| B::checksums(asked).is_some())
                {
                    state.isa.run::<Resume<B, INLINE>>(state, local, rows);
                    if rows.next > row {
                        continue;
                    }
                }
                let buffers = &mut local.own.buffers;
                let (packet, request) = buffers.describe(rows.burst, row);
                let plan = match planned.filter(|&(same, _)| same == request) {
                    Some((_, plan)) => Ok(plan),
                    None => OffloadPlan::new(&state.rules, &buffers.offload(&request)),
                };
                let posted = plan.and_then(|plan| {
                    planned = Some((request, plan));
                    let origin = alike.map(|it| it.1);
                    Series {
                        state,
                        buffers,
                        request,
                        plan,
                        origin,
                    }
                    .post(packet, rows, &mut bytes)
                });
                match posted {
                    Ok(()) => {}
                    Err(Refusal::Never(reason)) => {
                        let own = &mut local.own;
                        own.counters.rejected.add(1);
                        own.reporter
                            .warn(format_args!("dropped a packet: {reason}"));
                        own.buffers
                            .describe(rows.burst, rows.next)
                            .0
                            .free(&mut own.buffers);
                        rows.next += 1;
                    }
                    Err(Refusal::Full) => {
                        state.empw.close(&mut state.sq, &state.in_flight);
                        // The card may have finished with some buffers since this burst began.
                        let before = state.in_flight.len();
                        if !state.reap(local) || state.in_flight.len() == before {
                            break;
                        }
                    }
                }
            }
        }
        state.empw.close(&mut state.sq, &state.in_flight);
        local.own.counters.bytes.add(bytes);
    }
}
