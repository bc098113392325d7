//! Sends a series of chains, or of packets to segment, each in a descriptor of its own. It takes
//! only the usual forms, and leaves the rest to `single`.

use std::ops::Range;

use pollux_mempool::driver::copy_frame;

use super::descriptor::{Draft, MAX_BLOCKS, Operation};
use super::headers::is_usual_tcp;
use super::plan::{MAX_SEGMENTS, MIN_FRAME};
use super::recipe::Recipe;
use super::sender::Sender;
use crate::buffers::{Outgoing, Segment, TxBuffers};

impl<B: TxBuffers> Sender<B> {
    /// Takes rows for as long as they make this request, and returns the first that it did not take.
    ///
    /// # Safety
    /// The rows hold packets, which are the caller's to give, and no descriptor is open.
    #[inline(always)]
    pub(super) unsafe fn series(
        &mut self,
        burst: B::Burst,
        rows: Range<usize>,
        request: &B::Request,
        recipe: &Recipe,
    ) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            match (recipe.tag, recipe.tso_header, self.rules.inline_least) {
                (0, 1.., _) => self.series_of::<true>(burst, rows, request, recipe),
                (0, 0, 0) => self.series_of::<false>(burst, rows, request, recipe),
                _ => rows.start,
            }
        }
    }

    #[inline(never)]
    unsafe fn series_of<const TSO: bool>(
        &mut self,
        burst: B::Burst,
        Range {
            start: mut row,
            end,
        }: Range<usize>,
        request: &B::Request,
        recipe: &Recipe,
    ) -> usize {
        // Copies, which the stores into the ring cannot be thought to change.
        let (request, recipe) = (&{ *request }, &{ *recipe });
        let (mut bytes, mut last_cut) = (0, (0, 1));
        // SAFETY: the caller's promise.
        unsafe {
            while row < end && self.ring.has_room(MAX_BLOCKS) {
                let (packet, its_request) = self.held.buffers.describe(burst, row);
                if its_request != *request || !(TSO || packet.chained) {
                    break;
                }
                let Some(sent) = self.usual::<TSO>(packet, recipe, &mut last_cut) else {
                    break;
                };
                (row, bytes) = (row + 1, bytes + sent as u64);
            }
        }
        self.counters.bytes.add(bytes);
        row
    }

    /// Returns the bytes that will go on the wire, or nothing if it has left the packet.
    ///
    /// `last_cut` is the last payload and its frames, which spares most packets a division.
    ///
    /// # Safety
    /// The ring has room for the largest descriptor, which holds any header and 40 segments.
    #[inline(always)]
    unsafe fn usual<const TSO: bool>(
        &mut self,
        packet: Outgoing,
        recipe: &Recipe,
        last_cut: &mut (usize, u16),
    ) -> Option<usize> {
        let header = if TSO { recipe.tso_header } else { 0 };
        let too_short = if TSO {
            header
        } else {
            self.rules.inline_whole.max(MIN_FRAME as usize)
        };
        let (mut segment, room) = (packet.first, self.held.room().min(MAX_SEGMENTS));
        if segment.len as usize <= too_short {
            return None;
        }
        // SAFETY: the caller's promise, and the header lies in the first segment.
        unsafe {
            if TSO && !is_usual_tcp(std::slice::from_raw_parts(segment.data, header)) {
                return None;
            }
            let mut draft = Draft::new(self.ring.next(), recipe.ethernet);
            if TSO {
                copy_frame(segment.data, draft.inline_header(header), header);
                segment = Segment {
                    data: segment.data.add(header),
                    len: segment.len - header as u32,
                    ..segment
                };
            }
            let (mut count, mut payload) = (0, 0);
            loop {
                if count == room || segment.len == 0 {
                    return None;
                }
                self.held.stage(count, segment.buffer);
                draft.point_to(segment.data, segment.len, self.held.buffers.key(segment)?);
                (count, payload) = (count + 1, payload + segment.len as usize);
                match packet.chained.then(|| B::next(segment.buffer)).flatten() {
                    Some(next) => segment = next,
                    None => break,
                }
            }
            if TSO && payload != last_cut.0 {
                *last_cut = (payload, self.frames(payload, recipe).ok()?);
            } else if !TSO && payload > self.rules.longest as usize {
                return None;
            }
            let (operation, frames) = match TSO {
                true => (Operation::Segment, last_cut.1),
                false => (Operation::Send, 1),
            };
            let recyclable = TSO && count == 1 && self.held.buffers.is_recyclable(segment.buffer);
            self.held.take_staged(count, recyclable);
            self.ring
                .commit(draft, operation, frames, self.held.added());
            Some(payload + usize::from(frames) * header)
        }
    }
}
