//! The send burst: frees what has gone, chooses each packet's WQE, and rings the doorbell.
//!
//! `rest` deals with every packet. `plain` takes the plain ones in its place, whatever checksums each
//! asks for. Both add to one open eMPW, so an odd packet costs only itself.

use std::marker::PhantomData;

use super::empw::Empw;
use super::offload::OffloadPlan;
use super::rules::Refusal;
use super::series::Series;
use super::state::{TxLocal, TxState};
use super::{metadata, plain, varied};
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
        barrier::prefetch_to_write(local.own.counters.as_ptr().as_ptr().cast());
        if state.rules.looks_ahead {
            state.sq.look_ahead(rows.left());
        }
        if !state.reap(local) {
            return;
        }
        let (frames, mut empw) = (state.sq.frames(), Empw::closed(&state.sq));
        let bytes = match L::VECTOR && !INLINE && state.varied {
            true => 0,
            false => plain::send::<B, L, INLINE>(state, &mut local.own.buffers, rows, &mut empw),
        };
        if rows.left() == 0 {
            empw.close(&mut state.sq, &state.in_flight);
        } else {
            state.empw = empw;
            // A copy, so that the ordinary course can keep its own in registers.
            let mut rest = Rows { ..*rows };
            Self::others(state, local, &mut rest);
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
        let bytes = plain::send::<B, L, INLINE>(state, &mut local.own.buffers, rows, &mut empw);
        state.empw = empw;
        local.own.counters.bytes.add(bytes);
    }
}

impl<B: TxBuffers, const INLINE: bool> Transmit<B, INLINE> {
    /// Takes the rows that `plain` has left, until the queue is full, and closes the last eMPW. It first
    /// tries the way that suited the last burst.
    #[inline(never)]
    fn others(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        if !INLINE && state.varied {
            state.empw.close(&mut state.sq, &state.in_flight);
            varied::send(state, local, rows);
        } else if rows.left() > 1 && local.planned.as_ref().is_some_and(|it| it.1.in_runs) {
            metadata::send_as_before(state, local, rows);
        }
        if rows.left() > 0 {
            Self::rest(state, local, rows);
        }
        state.empw.close(&mut state.sq, &state.in_flight);
    }

    /// Takes any rows, of which there is one at least.
    #[inline(never)]
    fn rest(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        // SAFETY: the rows hold packets, and there is one at least.
        unsafe { local.own.buffers.learn(rows.burst, rows.next..rows.end) };
        let mut bytes = 0;
        // SAFETY: the rows hold packets. One that is passed has been held or freed.
        unsafe {
            while rows.left() > 0 {
                let row = rows.next;
                let buffers = &mut local.own.buffers;
                let origin = plain::origin(state, buffers, rows);
                let (packet, request) = buffers.describe(rows.burst, row);
                let alike = origin.and_then(|it| {
                    let asked = B::asked(&it.pattern, rows.burst, row);
                    let pattern = B::narrow(&it.pattern, asked);
                    buffers.repeats(&request, &pattern, rows.burst, row)?;
                    Some((asked, Origin { pattern, ..it }))
                });
                if state.rules.multi == MultiPacket::Enhanced
                    && let Some((asked, origin)) = alike
                    && B::checksums(asked).is_some()
                    && B::alike(&origin.pattern, rows.burst, row).is_some()
                {
                    state.isa.run::<Resume<B, INLINE>>(state, local, rows);
                    if rows.next > row {
                        continue;
                    }
                }
                let buffers = &mut local.own.buffers;
                let plan = match &mut local.planned {
                    Some((same, plan)) if *same == request => Ok(&*plan),
                    last => OffloadPlan::new(&state.rules, &buffers.offload(&request))
                        .map(|plan| &last.insert((request, plan)).1),
                };
                let posted = plan.and_then(|plan| {
                    let (origin, end) = (alike.map(|it| it.1), rows.end);
                    if let Some(time) = buffers.send_time(&request, packet.first.buffer) {
                        state.wait_until::<B>(time, packet, &local.own.counters)?;
                        // The next packet may have a time of its own.
                        rows.end = row + 1;
                    }
                    let posted = Series {
                        state,
                        buffers,
                        request,
                        plan,
                        origin,
                    }
                    .post(packet, rows, &mut bytes);
                    rows.end = end;
                    posted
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
        local.own.counters.bytes.add(bytes);
    }
}
