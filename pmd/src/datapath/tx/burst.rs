//! The send burst: frees what has gone, chooses each packet's WQE, and rings the doorbell.
//!
//! `rest` deals with every packet. `plain` takes the plain ones in its place, whatever checksums each
//! asks for. Both add to one open eMPW, so an odd packet costs only itself.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use super::empw::{Empw, MAX_LEGACY_PACKETS, MAX_PACKETS};
use super::offload::{self, OffloadPlan};
use super::rules::{MIN_FRAME, NO_KEY, Refusal};
use super::single::Series;
use super::state::{TxLocal, TxState};
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Outgoing, Rows, TxBuffers};
use crate::datapath::simd::{Level, Routine};
use crate::memory::barrier;
use crate::prm::{self, MultiPacket};

/// With `INLINE`, the queue copies short packets into its eMPWs.
pub(super) struct Transmit<B, const INLINE: bool>(PhantomData<B>);

impl<B: TxBuffers, const INLINE: bool> Routine for Transmit<B, INLINE> {
    type State = TxState;
    type Local = TxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        barrier::prefetch_to_write(Arc::as_ptr(&local.counters).cast());
        if state.rules.looks_ahead {
            state.sq.look_ahead(rows.left());
        }
        if !state.reap(local) {
            return;
        }
        let (frames, mut empw) = (state.sq.frames(), Empw::closed(&state.sq));
        let bytes = Self::plain::<L>(state, &mut local.buffers, rows, &mut empw);
        if rows.left() == 0 {
            empw.close(&mut state.sq, &state.in_flight);
        } else {
            state.empw = empw;
            // A copy, so that the ordinary course can keep its own in registers.
            let mut rest = Rows { ..*rows };
            Self::rest(state, local, &mut rest);
            rows.next = rest.next;
        }
        state
            .sq
            .ring_doorbell(local.register, state.in_flight.end());
        let counters = &*local.counters;
        counters
            .packets
            .add(state.sq.frames().wrapping_sub(frames).into());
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
        let bytes = Transmit::<B, INLINE>::plain::<L>(state, &mut local.buffers, rows, &mut empw);
        state.empw = empw;
        local.counters.bytes.add(bytes);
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
        let origin = unsafe { buffers.origin(rows.burst, rows.next..rows.end) }?;
        state.in_flight.recycle_to(origin.pool);
        Some(origin)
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
        let TxState {
            sq,
            in_flight,
            rules,
            ..
        } = state;
        let Some(origin) = origin.filter(|_| rules.multi == MultiPacket::Enhanced && !lone) else {
            return 0;
        };
        let (burst, first, longest, inline) =
            (rows.burst, rows.next, rules.longest, rules.inline_multi);
        // One eMPW's worth of copies is freed at a time.
        let most = in_flight
            .room()
            .min(if INLINE { MAX_PACKETS } else { usize::MAX });
        // Apart from the minimum below, so that a constant count of 1 stays constant.
        if most == 0 {
            return 0;
        }
        let staged = L::VECTOR && !INLINE;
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
                let key = match asked {
                    0 => EthWords::default(),
                    _ => match B::checksums(asked).filter(|&it| rules.allowed.contains(it)) {
                        Some(flags) => offload::checksums_only(flags),
                        None => break,
                    },
                };
                empw.set_key(sq, in_flight, key);
                let largest = if INLINE {
                    prm::inline_packet_ds(inline)
                } else {
                    1
                };
                if !empw.admit(sq, in_flight, largest, MAX_PACKETS) {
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
                    let ds = if copy {
                        prm::inline_packet_ds(packet.len)
                    } else {
                        1
                    };
                    if INLINE && !empw.has_room(ds) {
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
            }
            // Where all were copied, the burst's own array spares a stall on our fresh stores.
            let all = B::buffers(burst).add(first);
            match slice::from_raw_parts(
                if row - first == copied {
                    all
                } else {
                    copies.as_ptr().cast()
                },
                copied,
            ) {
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
        unsafe { local.buffers.learn(rows.burst, rows.next..rows.end) };
        let (mut series, mut bytes) = (None::<Series<B>>, 0);
        // SAFETY: the rows hold packets. One that is passed has been held or freed.
        unsafe {
            while rows.left() > 0 {
                let row = rows.next;
                let origin = Self::origin(state, &mut local.buffers, rows);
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
                let (packet, request) = local.buffers.describe(rows.burst, rows.next);
                let planned = match &series {
                    Some(same) if same.request == request => Ok(same),
                    _ => OffloadPlan::new(&state.rules, &local.buffers.offload(&request))
                        .map(|plan| &*series.insert(Series { request, plan })),
                };
                let posted = planned.and_then(|series| {
                    if series.plan.alone
                        || packet.chained
                        || (rows.left() == 1 && !state.empw.is_open())
                    {
                        state.empw.close(&mut state.sq, &state.in_flight);
                        return series.post(
                            state,
                            &mut local.buffers,
                            rows,
                            alike.map(|it| it.1),
                            &mut bytes,
                        );
                    }
                    Self::share(state, &mut local.buffers, series, packet)?;
                    (rows.next, bytes) = (rows.next + 1, bytes + u64::from(packet.first.len));
                    Ok(())
                });
                match posted {
                    Ok(()) => {}
                    Err(Refusal::Never(reason)) => {
                        local.counters.rejected.add(1);
                        local
                            .reporter
                            .warn(format_args!("dropped a packet: {reason}"));
                        let (rejected, _) = local.buffers.describe(rows.burst, rows.next);
                        rejected.free(&mut local.buffers);
                        rows.next += 1;
                    }
                    Err(Refusal::Full) => {
                        state.empw.close(&mut state.sq, &state.in_flight);
                        if !Self::has_made_room(state, local) {
                            break;
                        }
                    }
                }
            }
        }
        state.empw.close(&mut state.sq, &state.in_flight);
        local.counters.bytes.add(bytes);
    }

    /// Adds an unchained packet that is not plain to a multi-packet WQE.
    ///
    /// # Safety
    /// The packet is the caller's to give.
    #[inline(always)]
    unsafe fn share(
        state: &mut TxState,
        buffers: &mut B,
        series: &Series<B>,
        packet: Outgoing,
    ) -> Result<(), Refusal> {
        let (plan, segment) = (&series.plan, packet.first);
        // SAFETY: there is room for it in flight, and it is held, or is freed once it has been copied.
        unsafe {
            let eth = if plan.in_tunnel {
                Series::inspect(&state.rules, buffers, series.request, packet)?
            } else {
                plan.eth
            };
            state.rules.check_len(segment.len as usize, 0)?;
            let inline = plan.may_inline && segment.len <= state.rules.inline_multi;
            let ds = if inline {
                prm::inline_packet_ds(segment.len)
            } else {
                1
            };
            let (key, most) = match state.rules.multi {
                MultiPacket::Legacy => (eth.with_mss(segment.len as u16), MAX_LEGACY_PACKETS),
                _ => (eth, MAX_PACKETS),
            };
            state.empw.set_key(&mut state.sq, &state.in_flight, key);
            if state.in_flight.room() == 0
                || !state.empw.admit(&mut state.sq, &state.in_flight, ds, most)
            {
                return Err(Refusal::Full);
            }
            if inline {
                state.empw.push(segment.bytes(), None);
                state.in_flight.accept(1);
                buffers.free(&[segment.buffer]);
            } else {
                state
                    .empw
                    .push(segment.bytes(), Some(buffers.lkey(segment).ok_or(NO_KEY)?));
                state.in_flight.stage(0, segment.buffer);
                state.in_flight.hold_staged(1);
                state.in_flight.mark_mixed();
            }
        }
        Ok(())
    }

    /// Whether the card has finished with some buffers since this burst began.
    #[cold]
    fn has_made_room(state: &mut TxState, local: &mut TxLocal<B>) -> bool {
        let before = state.in_flight.len();
        state.reap(local) && state.in_flight.len() != before
    }
}
