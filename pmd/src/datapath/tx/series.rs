//! Packets that are not plain: chains, inline headers, VLAN tags, tunnels and segmentation.

use std::ops::Range;

use zerocopy::FromZeros;

use super::empw::{MAX_LEGACY_PACKETS, MAX_PACKETS, packet_ds};
use super::headers::{is_usual_tcp, l2_headers};
use super::inspect;
use super::metadata;
use super::offload::{BAD_TSO_HEADER, OffloadPlan};
use super::pointers::{Pointers, Wanted};
use super::rules::{
    MAX_SEGMENTS, MAX_TSO_HEADER, MIN_FRAME, NO_KEY, Refusal, Rules, TAGGED_HEADER, TRAILER_DS,
    VLAN_TAG,
};
use super::state::TxState;
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Outgoing, Rows, TxBuffers};
use crate::prm::{self, CtrlSeg, MAX_DS, MultiPacket, Opcode};

/// The longest header that is gathered from a chain, to inline or to inspect.
const GATHERED: usize = prm::inline_header_room(0);

/// The bytes of a packet that go inline for us to put a tag among them.
const UNTAGGED_HEADER: usize = TAGGED_HEADER - VLAN_TAG;

/// Packets in a row that make one request.
pub(super) struct Series<'a, B: TxBuffers> {
    pub(super) state: &'a mut TxState,
    pub(super) buffers: &'a mut B,
    pub(super) request: B::Request,
    pub(super) plan: &'a OffloadPlan,
    /// With its pattern narrowed to the first packet. Those like it need no look-up of a key.
    pub(super) origin: Option<Origin<B::Pattern>>,
}

/// The bytes that will go on the wire.
type Posted = Result<usize, Refusal>;

impl<B: TxBuffers> Series<'_, B> {
    /// Posts the next row, which is `packet`, and perhaps more. A refusal is for the row that is
    /// then next.
    ///
    /// # Safety
    /// Here and below: the rows hold packets, and each that is named is the caller's to give.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        packet: Outgoing,
        rows: &mut Rows<B::Burst>,
        bytes: &mut u64,
    ) -> Result<(), Refusal> {
        let TxState {
            sq,
            in_flight,
            empw,
            ..
        } = &mut *self.state;
        // SAFETY: each row is passed once it has been taken.
        unsafe {
            if !self.plan.alone && !packet.chained && (rows.left() > 1 || empw.is_open()) {
                let first = rows.next;
                if let Some(origin) = self.origin.filter(|_| self.plan.in_runs) {
                    *bytes += metadata::send(
                        self.state,
                        self.buffers,
                        origin,
                        self.request,
                        self.plan,
                        rows,
                    );
                }
                if rows.next == first {
                    (*bytes, rows.next) = (*bytes + self.share(packet)? as u64, first + 1);
                }
                return Ok(());
            }
            empw.close(sq, in_flight);
            let (sent, outcome) = match (self.plan.tso_header > 0, self.plan.tagged) {
                (false, false) => self.singles::<false, false>(rows),
                (false, true) => self.singles::<false, true>(rows),
                (true, false) => self.singles::<true, false>(rows),
                (true, true) => self.singles::<true, true>(rows),
            };
            *bytes += sent as u64;
            outcome
        }
    }

    /// Adds an unchained packet to a multi-packet WQE.
    #[inline(always)]
    unsafe fn share(&mut self, packet: Outgoing) -> Posted {
        let (segment, len) = (packet.first, packet.first.len as usize);
        // SAFETY: there is room for it in flight, and it is held, or is freed once it has been copied.
        unsafe {
            let eth = match self.plan.in_tunnel {
                true => self.inspect(packet)?,
                false => self.plan.eth,
            };
            let state = &mut *self.state;
            let (sq, in_flight, empw) = (&mut state.sq, &mut state.in_flight, &mut state.empw);
            state.rules.check_len(len, 0)?;
            let copy = self.plan.may_inline && segment.len <= state.rules.inline_multi;
            let (key, most) = match state.rules.multi {
                MultiPacket::Legacy => (eth.with_mss(len as u16), MAX_LEGACY_PACKETS),
                _ => (eth, MAX_PACKETS),
            };
            empw.set_key(sq, in_flight, key);
            let ds = packet_ds(segment.len, copy);
            if in_flight.room() == 0 || !empw.admit(sq, in_flight, ds, most) {
                return Err(Refusal::Full);
            }
            if copy {
                empw.push(segment.bytes(), None);
                in_flight.accept(1);
                self.buffers.free(&[segment.buffer]);
            } else {
                let lkey = self.buffers.lkey(segment).ok_or(NO_KEY)?;
                empw.push(segment.bytes(), Some(lkey));
                in_flight.stage(0, segment.buffer);
                in_flight.hold_staged(1);
                in_flight.mark_mixed();
            }
        }
        Ok(len)
    }

    /// Gives rows a WQE each, for as long as they need that and make this request.
    #[inline(never)]
    unsafe fn singles<const TSO: bool, const TAGGED: bool>(
        &mut self,
        rows: &mut Rows<B::Burst>,
    ) -> (usize, Result<(), Refusal>) {
        let (burst, mut row, end) = (rows.burst, rows.next, rows.end);
        // A packet that could share a WQE is here only because it is the last.
        let unchained_too = TSO || TAGGED || self.plan.alone || row + 1 == end;
        let (mut sent, mut outcome) = (0, Ok(()));
        let rules = &self.state.rules;
        let inserts_tags = rules.inserts_tags;
        let bulk = !TSO
            && rules.inline_whole | rules.inline_least == 0
            && !self.buffers.has_fields(&self.request);
        // SAFETY: each row is passed once it has been taken.
        unsafe {
            while row < end && outcome.is_ok() {
                if unchained_too && !self.plan.in_tunnel && self.origin.is_some() {
                    let (taken, bytes) = match (bulk, TAGGED && inserts_tags) {
                        (true, true) => self.train::<false, true, true, 0>(burst, row..end),
                        (true, false) => {
                            self.train::<false, TAGGED, true, UNTAGGED_HEADER>(burst, row..end)
                        }
                        (false, _) => self.train::<TSO, TAGGED, false, 0>(burst, row..end),
                    };
                    (row, sent) = (row + taken, sent + bytes);
                    if taken > 0 {
                        continue;
                    }
                }
                let next = (row < end).then(|| self.buffers.describe(burst, row));
                let fits =
                    |it: &(Outgoing, _)| it.1 == self.request && (unchained_too || it.0.chained);
                let Some((packet, _)) = next.filter(fits) else {
                    break;
                };
                let posted = match !TAGGED && self.plan.trailer.is_some() {
                    true => self.single::<TSO, false, true>(packet),
                    false => self.single::<TSO, TAGGED, false>(packet),
                };
                outcome = posted.map(|len| (row, sent) = (row + 1, sent + len));
            }
        }
        rows.next = row;
        (sent, outcome)
    }

    /// Takes the first rows that are like the origin and have nothing unusual, so that their WQEs all
    /// have one shape: a header and a pointer. With `BULK`, their first lines say all that matters,
    /// vectors can judge them, and a tag goes with `FOR_TAG` bytes inline. Returns how many, and their bytes.
    #[inline(never)]
    unsafe fn train<const TSO: bool, const TAGGED: bool, const BULK: bool, const FOR_TAG: usize>(
        &mut self,
        burst: B::Burst,
        rows: Range<usize>,
    ) -> (usize, usize) {
        let (plan, request, tag) = (*self.plan, self.request, usize::from(TAGGED) * VLAN_TAG);
        let (state, buffers) = (&mut *self.state, &*self.buffers);
        // SAFETY: the rows hold packets, and those that are held have been staged within the room.
        // One that is taken is longer than its header.
        unsafe {
            let (rules, mark) = (state.rules, state.in_flight.end());
            let inline_of = |packet| match (TSO, BULK) {
                (true, _) => plan.tso_header,
                (false, true) => usize::from(TAGGED) * FOR_TAG,
                (false, false) => inline_len::<B>(&rules, packet, tag, plan.may_inline),
            };
            let inline = inline_of(buffers.describe(burst, rows.start).0);
            let ds = prm::inline_header_ds(if inline > 0 { inline + tag } else { 0 }) + 1;
            let room = state.in_flight.room().min(state.sq.train_room(ds, mark));
            let (skip, mut most) = (inline as u32, rows.len().min(room));
            let longest = if TSO { u16::MAX.into() } else { rules.longest };
            let lengths =
                MIN_FRAME.saturating_sub(skip).max(1)..=longest.saturating_sub(skip + tag as u32);
            let Some(origin) = self.origin.filter(|_| !lengths.is_empty()) else {
                return (0, 0);
            };
            let mut pointers = Pointers::new_zeroed();
            if BULK {
                let wanted = Wanted {
                    origin,
                    skip,
                    lengths: lengths.clone(),
                };
                pointers.fill::<B>(
                    state.isa,
                    wanted,
                    Rows::new(burst, rows.start..rows.start + most),
                );
                most = pointers.count;
            }
            // The last payload and its frames, which spares most packets a division.
            let (mut train, mut taken, mut bytes, mut last_cut) = (state.sq.train(), 0, 0, (0, 1));
            while taken < most {
                let fits = |&packet: &Outgoing| {
                    lengths.contains(&packet.first.len.wrapping_sub(skip))
                        && inline_of(packet) == inline
                };
                let row = rows.start + taken;
                let Some(packet) = (match BULK {
                    true => Some(buffers.describe(burst, row).0),
                    false => buffers
                        .repeats(&request, &origin.pattern, burst, row)
                        .filter(fits),
                }) else {
                    break;
                };
                let (header, rest) = packet.first.bytes().split_at_unchecked(inline);
                if TSO && !is_usual_tcp(header) {
                    break;
                }
                if TSO && last_cut.0 != rest.len() {
                    let Ok(frames) = cut(&rules, &plan, inline + tag, rest.len()) else {
                        break;
                    };
                    last_cut = (rest.len(), frames);
                }
                let (mut wqe, frames) = (train.begin(), last_cut.1);
                wqe.inline_header(plan.eth, header, TAGGED.then_some(packet.vlan_tci));
                if BULK {
                    wqe.push(pointers.get(taken));
                } else {
                    wqe.point_to(rest, origin.lkey);
                    bytes += on_the_wire(inline + rest.len(), inline, tag, frames);
                }
                taken += 1;
                let opcode = if TSO { Opcode::Lso } else { Opcode::Send };
                train.stamp(
                    wqe,
                    opcode,
                    CtrlSeg::CQE_ON_FIRST_ERROR,
                    frames,
                    mark.after(taken),
                );
            }
            if BULK {
                bytes = pointers.bytes as usize + taken * (inline + tag);
            }
            if taken > 0 {
                state
                    .in_flight
                    .stage_all(B::buffers(burst).add(rows.start), taken);
                state.in_flight.hold_staged(taken);
                state.sq.commit_train(train, ds, state.in_flight.end());
                if !origin.recyclable {
                    state.in_flight.mark_mixed();
                }
            }
            (taken, bytes)
        }
    }

    /// The packet's Ethernet segment, once its headers have been held against the request.
    #[inline(never)]
    unsafe fn inspect(&self, packet: Outgoing) -> Result<EthWords, Refusal> {
        let asked = self.buffers.offload(&self.request);
        let judge = |frame: &[u8]| inspect::eth_seg(&self.state.rules, frame, &asked);
        // SAFETY: no segment is freed meanwhile.
        let judged = unsafe {
            match judge(packet.first.bytes()) {
                Err(_) if packet.chained => judge(packet.head::<B>(&mut [0; GATHERED])),
                judged => judged,
            }
        };
        judged.map(EthWords::new).map_err(Refusal::Never)
    }

    /// Takes any packet. A refusal on the way costs nothing, since neither the WQE nor the buffers
    /// count until the end.
    #[inline(never)]
    unsafe fn single<const TSO: bool, const TAGGED: bool, const TRAILED: bool>(
        &mut self,
        packet: Outgoing,
    ) -> Posted {
        let (plan, tag) = (self.plan, usize::from(TAGGED) * VLAN_TAG);
        // SAFETY: the segments are readable until they are freed, which comes last. Each is staged
        // within the ring's room, and is then either held or freed.
        unsafe {
            let first = packet.first.bytes();
            let usual = !TSO || first.get(..plan.tso_header).is_some_and(is_usual_tcp);
            let eth = match usual && !plan.in_tunnel {
                true => plan.eth,
                false => self.inspect(packet)?,
            };
            let (state, buffers) = (&mut *self.state, &mut *self.buffers);
            let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
            let inline = match TSO {
                true => plan.tso_header,
                false => inline_len::<B>(rules, packet, tag, plan.may_inline),
            };
            let trailer = plan.trailer.filter(|_| TRAILED);
            let inline = trailer.map_or(inline, |_| inline.min(MAX_TSO_HEADER));
            if sq.room() < MAX_DS {
                return Err(Refusal::Full);
            }
            let (mut wqe, vlan_tci) = (sq.begin(), TAGGED.then_some(packet.vlan_tci));
            match first.get(..inline) {
                Some(header) => wqe.inline_header(eth, header, vlan_tci),
                None => wqe.inline_header(
                    eth,
                    packet.head::<B>(&mut [0; GATHERED][..inline]),
                    vlan_tci,
                ),
            }
            let trailer_at = wqe.ds;
            wqe.ds += trailer.map_or(0, |_| TRAILER_DS);
            let (mut count, mut len, room) = (0, 0, in_flight.room());
            let mut segment = packet.first;
            loop {
                match count {
                    MAX_SEGMENTS => return Err(Refusal::Never("it has over 40 segments")),
                    _ if count == room => return Err(Refusal::Full),
                    _ => in_flight.stage(count, segment.buffer),
                }
                // A length of zero would mean 2 GiB to the card.
                if let Some(rest @ [_, ..]) = segment.bytes().get(inline.saturating_sub(len)..) {
                    wqe.point_to(rest, buffers.lkey(segment).ok_or(NO_KEY)?);
                }
                (count, len) = (count + 1, len + segment.len as usize);
                match packet.chained.then(|| B::next(segment.buffer)).flatten() {
                    Some(next) => segment = next,
                    None => break,
                }
            }
            let added = tag + trailer.map_or(0, |it| wqe.set_trailer(trailer_at, len, it));
            let (opcode, frames) = if TSO {
                let payload = len.checked_sub(inline).ok_or(BAD_TSO_HEADER)?;
                (Opcode::Lso, cut(rules, plan, inline + tag, payload)?)
            } else {
                rules.check_len(len, added)?;
                (Opcode::Send, 1)
            };
            if len <= inline {
                packet.free(buffers);
                in_flight.accept(count);
            } else {
                in_flight.hold_staged(count);
                in_flight.mark_mixed();
            }
            sq.commit(wqe, opcode, frames, in_flight.end());
            Ok(on_the_wire(len, inline, tag, frames))
        }
    }
}

/// The bytes of all a packet's frames, each of which has its header and its tag.
#[inline(always)]
fn on_the_wire(len: usize, header: usize, tag: usize, frames: u16) -> usize {
    len + tag + usize::from(frames - 1) * (header + tag)
}

/// The bytes of a packet that go inline, if it has that many. A tag adds to them.
///
/// # Safety
/// The packet is the caller's.
#[inline(always)]
unsafe fn inline_len<B: TxBuffers>(
    rules: &Rules,
    packet: Outgoing,
    tag: usize,
    may_inline: bool,
) -> usize {
    let for_tag = usize::from(tag > 0 && !rules.inserts_tags) * UNTAGGED_HEADER;
    if rules.inline_whole | rules.inline_least == 0 {
        return for_tag;
    }
    // SAFETY: no segment is freed meanwhile.
    let segments = || unsafe { packet.segments::<B>() }.take(MAX_SEGMENTS);
    if packet.first.len as usize <= rules.inline_whole && may_inline {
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
    let beyond = Refusal::Never("its payload or segment size is beyond the card's segmentation");
    frames.and_then(|it| it.try_into().ok()).ok_or(beyond)
}
