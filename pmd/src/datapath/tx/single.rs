//! WQEs for one packet each: chains, inline headers, VLAN tags and segmentation.

use super::headers::{is_usual_tcp, l2_headers};
use super::inspect;
use super::offload::{BAD_TSO_HEADER, OffloadPlan};
use super::rules::{MAX_SEGMENTS, NO_KEY, Refusal, Rules, TAGGED_HEADER, VLAN_TAG};
use super::state::TxState;
use super::wqe::{EthWords, WqeBuilder};
use crate::datapath::buffers::{Origin, Outgoing, Rows, TxBuffers};
use crate::prm::{self, MAX_DS, Opcode};

/// The longest header that is gathered from a chain, to inline or to inspect.
const GATHERED: usize = prm::inline_header_room(0);

/// Packets in a row that make one request.
pub(super) struct Series<B: TxBuffers> {
    pub(super) request: B::Request,
    pub(super) plan: OffloadPlan,
}

impl<B: TxBuffers> Series<B> {
    /// Posts the next row, and those after it that need the same. A refusal is for the row that is
    /// then next. No multi-packet WQE may be open.
    ///
    /// The origin's pattern is narrowed to the first row. Packets like that need no look-up of a key.
    #[inline(always)]
    pub(super) fn post(
        &self,
        state: &mut TxState,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
        origin: Option<Origin<B::Pattern>>,
        bytes: &mut u64,
    ) -> Result<(), Refusal> {
        match (self.plan.tso_header > 0, self.plan.tagged) {
            (false, false) => self.post_as::<false, false>(state, buffers, rows, origin, bytes),
            (false, true) => self.post_as::<false, true>(state, buffers, rows, origin, bytes),
            (true, false) => self.post_as::<true, false>(state, buffers, rows, origin, bytes),
            (true, true) => self.post_as::<true, true>(state, buffers, rows, origin, bytes),
        }
    }

    #[inline(never)]
    fn post_as<const TSO: bool, const TAGGED: bool>(
        &self,
        state: &mut TxState,
        buffers: &mut B,
        rows: &mut Rows<B::Burst>,
        origin: Option<Origin<B::Pattern>>,
        bytes: &mut u64,
    ) -> Result<(), Refusal> {
        // Copies, which the stores into the ring cannot be thought to change.
        let (
            series,
            Rows {
                burst,
                next: mut row,
                end,
            },
        ) = (Self { ..*self }, Rows { ..*rows });
        // A packet that could share a WQE is here only because it is the last.
        let unchained_too = TSO || TAGGED || series.plan.alone || row + 1 == end;
        let (mut sent, mut last_cut, mut outcome) = (0, (usize::MAX, 0), Ok(()));
        // SAFETY: the rows hold packets, and each is passed once it has been taken.
        unsafe {
            while row < end {
                if let Some(origin) = origin.filter(|_| unchained_too) {
                    while row < end
                        && let Some(first) = B::alike(&origin.pattern, burst, row)
                        && let (Outgoing { vlan_tci, .. }, request) = buffers.describe(burst, row)
                        && request == series.request
                        && let packet = (Outgoing {
                            first,
                            chained: false,
                            vlan_tci,
                        })
                        && let Ok(len) = series.post_one::<TSO, TAGGED>(
                            state,
                            buffers,
                            packet,
                            Some(origin.lkey),
                            &mut last_cut,
                        )
                    {
                        (row, sent) = (row + 1, sent + len);
                    }
                    if !origin.recyclable {
                        state.in_flight.mark_mixed();
                    }
                    if row == end {
                        break;
                    }
                }
                let (packet, request) = buffers.describe(burst, row);
                if request != series.request || !(unchained_too || packet.chained) {
                    break;
                }
                match self.post_any::<TSO, TAGGED>(state, buffers, packet) {
                    Ok(len) => (row, sent) = (row + 1, sent + len),
                    Err(refusal) => {
                        outcome = Err(refusal);
                        break;
                    }
                }
            }
        }
        (rows.next, *bytes) = (row, *bytes + sent as u64);
        outcome
    }

    /// # Safety
    /// The packet is the caller's to give.
    #[inline(never)]
    unsafe fn post_any<const TSO: bool, const TAGGED: bool>(
        &self,
        state: &mut TxState,
        buffers: &mut B,
        packet: Outgoing,
    ) -> Result<usize, Refusal> {
        // SAFETY: with no key given, the packet may be of any origin.
        unsafe { self.post_one::<TSO, TAGGED>(state, buffers, packet, None, &mut (usize::MAX, 0)) }
    }

    /// The packet's Ethernet segment, once its headers have been held against the request.
    ///
    /// # Safety
    /// The packet is the caller's.
    #[inline(never)]
    pub(super) unsafe fn inspect(
        rules: &Rules,
        buffers: &B,
        request: B::Request,
        packet: Outgoing,
    ) -> Result<EthWords, Refusal> {
        let asked = buffers.offload(&request);
        let judge = |frame: &[u8]| {
            inspect::eth_seg(rules, frame, &asked)
                .map(EthWords::new)
                .map_err(Refusal::Never)
        };
        // SAFETY: no segment is freed meanwhile.
        unsafe {
            match judge(packet.first.bytes()) {
                Err(_) if packet.chained => judge(packet.head::<B>(&mut [0; GATHERED])),
                judged => judged,
            }
        }
    }

    /// Returns the bytes that will go on the wire. A refusal on the way costs nothing, since neither
    /// the WQE nor the buffers count until the end.
    ///
    /// With `lkey` it is the short course, which refuses whatever is unusual.
    /// `last_cut` is the last payload and its frames, which spares most packets a division.
    ///
    /// # Safety
    /// The packet is the caller's to give. With a key, it is of that key's origin, and unless that is
    /// recyclable the caller marks it mixed.
    #[inline(always)]
    unsafe fn post_one<const TSO: bool, const TAGGED: bool>(
        &self,
        state: &mut TxState,
        buffers: &mut B,
        packet: Outgoing,
        lkey: Option<u32>,
        last_cut: &mut (usize, u16),
    ) -> Result<usize, Refusal> {
        let TxState {
            sq,
            in_flight,
            rules,
            ..
        } = state;
        let (plan, tag) = (&self.plan, usize::from(TAGGED) * VLAN_TAG);
        // SAFETY: the segments are readable until they are freed, which comes last. Each is staged
        // within the ring's room, and is then either held or freed.
        unsafe {
            let first = packet.first.bytes();
            let eth = match plan.in_tunnel
                || (TSO && !first.get(..plan.tso_header).is_some_and(is_usual_tcp))
            {
                true if lkey.is_some() => return Err(Refusal::Full),
                true => Self::inspect(rules, buffers, self.request, packet)?,
                false => plan.eth,
            };
            let inline = if TSO {
                plan.tso_header
            } else {
                inline_len::<B>(rules, plan, packet, tag)
            };
            if sq.room() < MAX_DS {
                return Err(Refusal::Full);
            }
            let (mut wqe, vlan_tci) = (sq.begin(), TAGGED.then_some(packet.vlan_tci));
            match first.get(..inline) {
                Some(header) => wqe.inline_header(eth, header, vlan_tci),
                None if lkey.is_some() => return Err(Refusal::Full),
                None => wqe = gather::<B>(wqe, eth, packet, inline, vlan_tci),
            }
            let (mut count, mut len, room) = (0, 0, in_flight.room().min(MAX_SEGMENTS));
            let mut segment = packet.first;
            loop {
                if count == room {
                    let too_many = Refusal::Never("it has over 40 segments");
                    return Err(if count == MAX_SEGMENTS {
                        too_many
                    } else {
                        Refusal::Full
                    });
                }
                in_flight.stage(count, segment.buffer);
                // A length of zero would mean 2 GiB to the card.
                if let Some(rest @ [_, ..]) = segment.bytes().get(inline.saturating_sub(len)..) {
                    wqe.point_to(rest, lkey.or_else(|| buffers.lkey(segment)).ok_or(NO_KEY)?);
                }
                (count, len) = (count + 1, len + segment.len as usize);
                match packet.chained.then(|| B::next(segment.buffer)).flatten() {
                    Some(next) => segment = next,
                    None => break,
                }
            }
            let (opcode, frames) = if TSO {
                let payload = len.checked_sub(inline).ok_or(BAD_TSO_HEADER)?;
                if last_cut.0 != payload {
                    *last_cut = (payload, cut(rules, plan, inline + tag, payload)?);
                }
                (Opcode::Lso, last_cut.1)
            } else {
                rules.check_len(len, tag)?;
                (Opcode::Send, 1)
            };
            if len <= inline {
                packet.free(buffers);
                in_flight.accept(count);
            } else {
                in_flight.hold_staged(count);
                if lkey.is_none() {
                    in_flight.mark_mixed();
                }
            }
            sq.commit(wqe, opcode, frames, in_flight.end());
            Ok(len + tag + usize::from(frames - 1) * (inline + tag))
        }
    }
}

/// Inlines a header that is not all in the first segment, as far as the packet goes.
///
/// # Safety
/// Here and below: the packet is the caller's.
#[cold]
unsafe fn gather<B: TxBuffers>(
    mut wqe: WqeBuilder,
    eth: EthWords,
    packet: Outgoing,
    len: usize,
    vlan_tci: Option<u16>,
) -> WqeBuilder {
    let mut room = [0; GATHERED];
    // SAFETY: no segment is freed meanwhile.
    let header = unsafe { packet.head::<B>(&mut room[..len]) };
    wqe.inline_header(eth, header, vlan_tci);
    wqe
}

/// The bytes of a packet that go inline, if it has that many. A tag adds to them.
#[inline(always)]
unsafe fn inline_len<B: TxBuffers>(
    rules: &Rules,
    plan: &OffloadPlan,
    packet: Outgoing,
    tag: usize,
) -> usize {
    let for_tag = if tag > 0 { TAGGED_HEADER - tag } else { 0 };
    if rules.inline_whole | rules.inline_least == 0 {
        return for_tag;
    }
    // SAFETY: no segment is freed meanwhile.
    let segments = || unsafe { packet.segments::<B>() }.take(MAX_SEGMENTS);
    if packet.first.len as usize <= rules.inline_whole && plan.may_inline {
        let len = segments().map(|segment| segment.len as usize).sum();
        if len + tag <= rules.inline_whole {
            return len;
        }
    }
    let mut least = rules.inline_least;
    if least == 0 {
        return for_tag;
    }
    // No card needs this much, so the excess gives way to the pointers.
    if least > prm::inline_header_room(MAX_SEGMENTS) {
        least = least.min(prm::inline_header_room(segments().count()));
    }
    // A card that wants a header inline silently drops a frame with less than all of L2 there.
    // SAFETY: no segment is freed meanwhile.
    unsafe { l2_headers(packet.head::<B>(&mut [0; 64])) }.max(least - tag)
}

/// The frames that the card cuts a payload into, each after so many bytes of header.
#[inline(always)]
fn cut(rules: &Rules, plan: &OffloadPlan, header: usize, payload: usize) -> Result<u16, Refusal> {
    if header + payload.min(plan.mss as usize) > rules.longest as usize {
        return Err(Refusal::Never(
            "its segments are longer than the port's MTU allows; lower the segment size",
        ));
    }
    let possible = payload <= rules.max_tso as usize;
    let frames = possible.then(|| (payload as u32).div_ceil(plan.mss).max(1));
    frames
        .and_then(|frames| frames.try_into().ok())
        .ok_or(Refusal::Never(
            "its payload or segment size is beyond the card's segmentation",
        ))
}
