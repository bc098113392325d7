//! The send burst: frees what has gone, chooses each packet's WQE, and rings the doorbell.
//!
//! `any` deals with every packet. `plain` takes the plain ones ahead of it, whatever checksums each
//! asks for. Both add to one open eMPW, so an odd packet costs only itself.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::empw::{Empw, GROUP, MAX_PACKETS};
use super::offload::{self, OffloadPlan};
use super::rules::{NO_KEY, Refusal};
use super::single::Series;
use super::state::{TxLocal, TxState};
use crate::datapath::buffers::{BufferPtr, Origin, Outgoing, Rows, TxBuffers};
use crate::datapath::simd::{Level, Routine};
use crate::prm::MultiPacket;

pub(super) struct Transmit<B>(PhantomData<B>);

impl<B: TxBuffers> Routine for Transmit<B> {
    type State = TxState;
    type Local = TxLocal<B>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(state: &mut TxState, local: &mut TxLocal<B>, rows: &mut Rows<B::Burst>) {
        if state.rules.looks_ahead {
            state.sq.look_ahead(rows.left());
        }
        if !state.reap(local) {
            return;
        }
        if rows.left() > 0 {
            let (frames, mut bytes, mut empw) = (state.sq.frames(), 0, Empw::closed(state));
            // SAFETY: the rows hold packets, and there is one at least.
            let origin = unsafe { local.buffers.origin(rows.burst, rows.next..rows.end) };
            if let Some(origin) = &origin {
                state.in_flight.recycle_to(origin.pool);
            }
            let origin = origin.filter(|_| state.rules.multi == MultiPacket::Enhanced);
            loop {
                if let Some(origin) = &origin {
                    bytes += match state.rules.inline_multi {
                        0 => Self::plain::<L, false>(
                            state,
                            &mut local.buffers,
                            rows,
                            origin,
                            &mut empw,
                        ),
                        _ => Self::plain::<L, true>(
                            state,
                            &mut local.buffers,
                            rows,
                            origin,
                            &mut empw,
                        ),
                    };
                }
                if rows.left() == 0 {
                    break;
                }
                // Copies, so that the ordinary course keeps its own in registers.
                let (mut open, mut rest) = (empw, Rows { ..*rows });
                let has_room = Self::any(
                    state,
                    local,
                    &mut rest,
                    origin.map(|it| it.pattern),
                    &mut open,
                );
                (empw, rows.next) = (open, rest.next);
                if !has_room || rows.left() == 0 {
                    break;
                }
            }
            empw.close(state);
            state
                .sq
                .ring_doorbell(local.register, state.in_flight.end());
            local
                .counters
                .packets
                .add(state.sq.frames().wrapping_sub(frames).into());
            local.counters.bytes.add(bytes);
        }
        state.show_position(&local.counters);
    }
}

impl<B: TxBuffers> Transmit<B> {
    /// Takes rows for as long as they are plain and fit. Returns their bytes.
    #[inline(always)]
    fn plain<L: Level, const INLINE: bool>(
        state: &mut TxState,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
        origin: &Origin<B::Pattern>,
        empw: &mut Empw,
    ) -> u64 {
        // A lone packet is inlined in a WQE of its own kind.
        if INLINE && rows.left() == 1 && !empw.is_open() {
            return 0;
        }
        let (burst, mut row, rules) = (rows.burst, rows.next, state.rules);
        let (end, mut bytes, mut next_try) = (rows.end.min(row + state.in_flight.room()), 0, row);
        let mut copied = Copied::new();
        // SAFETY: the rows hold packets, and there is room for them in flight. Each that is passed
        // is held, or is freed once it has been copied.
        unsafe {
            while row < end
                && let Some((packet, flags)) = B::plain(&origin.pattern, burst, row)
                && rules.allowed.contains(flags)
                && rules.check_len(packet.len as usize, 0).is_ok()
                && let inline = INLINE
                && packet.len <= rules.inline_multi
                && empw.admit(
                    state,
                    MultiPacket::Enhanced,
                    offload::checksums_only(flags),
                    packet.len,
                    inline,
                )
            {
                if L::VECTOR && !INLINE && row >= next_try {
                    let alike = B::narrow(&origin.pattern, burst, row);
                    let (taken, their_bytes) = empw.push_lanes::<L::Wide>(
                        end - row,
                        rules.longest,
                        origin.lkey,
                        #[inline(always)]
                        |ahead| B::plain_lanes(&alike, burst, row + ahead),
                    );
                    if taken > 0 {
                        state.in_flight.hold(B::buffers(burst).add(row), taken);
                        (row, bytes) = (row + taken, bytes + u64::from(their_bytes));
                        continue;
                    }
                    next_try = row + 2 * GROUP;
                }
                if inline {
                    empw.push(packet.bytes(), None);
                    state.in_flight.accept(1);
                    copied.push(buffers, origin, packet.buffer);
                } else {
                    empw.push(packet.bytes(), Some(origin.lkey));
                    state.in_flight.stage(0, packet.buffer);
                    state.in_flight.hold_staged(1);
                }
                (row, bytes) = (row + 1, bytes + u64::from(packet.len));
            }
            copied.free(buffers, origin);
        }
        if !origin.recyclable {
            state.in_flight.mark_mixed();
        }
        rows.next = row;
        bytes
    }

    /// Takes the next row, and those after it that are not plain. Returns false if the queue is full.
    #[inline(never)]
    fn any(
        state: &mut TxState,
        local: &mut TxLocal<B>,
        rows: &mut Rows<B::Burst>,
        plain: Option<B::Pattern>,
        empw: &mut Empw,
    ) -> bool {
        let (mut series, mut bytes) = (None::<Series<B>>, 0);
        // SAFETY: the rows hold packets. One that is passed has been held or freed.
        let has_room = unsafe {
            loop {
                let (packet, request) = local.buffers.describe(rows.burst, rows.next);
                let planned = match &series {
                    Some(same) if same.request == request => Ok(same),
                    _ => OffloadPlan::new(&state.rules, &local.buffers.offload(&request))
                        .map(|plan| &*series.insert(Series { request, plan })),
                };
                let posted = planned.and_then(|series| {
                    if series.plan.alone || packet.chained || (rows.left() == 1 && !empw.is_open())
                    {
                        empw.close(state);
                        return series.post(state, &mut local.buffers, rows, &mut bytes);
                    }
                    Self::share(state, &mut local.buffers, series, packet, empw)?;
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
                        empw.close(state);
                        if !Self::has_made_room(state, local) {
                            break false;
                        }
                    }
                }
                if rows.left() == 0
                    || plain.is_some_and(|it| B::plain(&it, rows.burst, rows.next).is_some())
                {
                    break true;
                }
            }
        };
        local.counters.bytes.add(bytes);
        has_room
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
        empw: &mut Empw,
    ) -> Result<(), Refusal> {
        let (plan, segment) = (&series.plan, packet.first);
        // SAFETY: there is room for it in flight, and it is held, or is freed once it has been copied.
        unsafe {
            let eth = if plan.in_tunnel {
                series.inspect(&state.rules, buffers, packet)?
            } else {
                plan.eth
            };
            state.rules.check_len(segment.len as usize, 0)?;
            let inline = plan.may_inline && segment.len <= state.rules.inline_multi;
            if state.in_flight.room() == 0
                || !empw.admit(state, state.rules.multi, eth, segment.len, inline)
            {
                return Err(Refusal::Full);
            }
            if inline {
                empw.push(segment.bytes(), None);
                state.in_flight.accept(1);
                buffers.free(&[segment.buffer]);
            } else {
                empw.push(segment.bytes(), Some(buffers.lkey(segment).ok_or(NO_KEY)?));
                state.in_flight.hold(&segment.buffer, 1);
                if !buffers.is_recyclable(state.in_flight.pool, segment.buffer) {
                    state.in_flight.mark_mixed();
                }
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

/// Plain packets that have been copied into their WQEs, to be freed in bulk.
struct Copied {
    buffers: [MaybeUninit<BufferPtr>; MAX_PACKETS],
    len: usize,
}

impl Copied {
    #[inline(always)]
    fn new() -> Self {
        let buffers = [const { MaybeUninit::uninit() }; MAX_PACKETS];
        Self { buffers, len: 0 }
    }

    /// # Safety
    /// Here and below: the packets are of this origin, and are the caller's to give.
    #[inline(always)]
    unsafe fn push<B: TxBuffers>(
        &mut self,
        buffers: &mut B,
        origin: &Origin<B::Pattern>,
        buffer: BufferPtr,
    ) {
        if self.len == MAX_PACKETS {
            // SAFETY: those before were of this origin too.
            unsafe { self.free(buffers, origin) };
        }
        self.buffers[self.len % MAX_PACKETS].write(buffer);
        self.len += 1;
    }

    #[inline(always)]
    unsafe fn free<B: TxBuffers>(&mut self, buffers: &mut B, origin: &Origin<B::Pattern>) {
        // SAFETY: the first `len` have been written, and are forgotten here.
        unsafe {
            match std::slice::from_raw_parts(
                self.buffers.as_ptr().cast(),
                std::mem::take(&mut self.len),
            ) {
                [] => {}
                all if origin.recyclable => buffers.recycle(origin.pool, all),
                all => buffers.free(all),
            }
        }
    }
}
