//! Copies out the ordinary frames of a compressed run, with the queue's state held in registers.

use pollux_mempool::driver::copy_frame;

use super::{FILLER, Strides};
use crate::buffers::{Arrival, RxBuffers};
use crate::cq::Cursor;
use crate::prm::{MiniFormat, Striding};
use crate::rx::inbox::Inbox;
use crate::rx::reader::GROUP;

impl<B: RxBuffers> Strides<B> {
    /// Takes frames to the end of a mini array or of the current buffer, and stops before any that
    /// the reference must see. Returns how many, and their bytes.
    ///
    /// # Safety
    /// The burst has `room` rows from `row`.
    #[inline(always)]
    pub(super) unsafe fn part_of_run(
        &mut self,
        inbox: &mut Inbox,
        burst: B::Burst,
        row: usize,
        room: usize,
    ) -> (usize, u64) {
        let (reader, trim) = (&mut inbox.reader, inbox.trim);
        let (run, cursor) = (&mut reader.run, &mut reader.cursor);
        if run.left == 0 || run.failure.is_some() || run.extras.is_some() {
            return (0, 0);
        }
        let first_entry = run.position as usize % GROUP;
        let most = (GROUP - first_entry).min(room).min(run.left as usize);
        let most = most.min(self.stashed).min(cursor.to_end());
        let Striding {
            log_strides,
            log_stride_size,
        } = self.slab.striding;
        let (buffer, data_room) = (self.buffer(self.finished), self.shape.data_room);
        let (slots, slot_size) = (cursor.slot(0), cursor.entry_size());
        let indexed = reader.reading.format == MiniFormat::StrideIndex;
        let (mut used, mut done, mut bytes) = (self.used, 0, 0);
        // SAFETY: the slots are part of the run. Each frame is checked to lie in the buffer and to
        // fit, and its head leaves the stash below.
        unsafe {
            if first_entry == 0 {
                run.hold(cursor.slot((run.position == 0).into()));
            }
            while done < most {
                let frame = run.frame(first_entry + done);
                let (strides, len) = (
                    frame.len >> 16 & 0x3fff,
                    (frame.len & 0xffff).wrapping_sub(trim),
                );
                if frame.len & FILLER != 0
                    || (indexed && frame.hash & 0xffff != used)
                    || strides == 0
                    || used + strides > 1 << log_strides
                    || len > data_room.min(strides << log_stride_size)
                {
                    break;
                }
                let head = *self.stash.get_unchecked(self.stashed - 1 - done);
                let data = buffer.add((used as usize) << log_stride_size);
                copy_frame(data, self.buffers.locate(head).0, len as usize);
                self.buffers
                    .deliver(burst, row + done, head, Arrival { len, ..frame });
                Cursor::repair(slots.add(done * slot_size));
                (used, done, bytes) = (used + strides, done + 1, bytes + u64::from(len));
            }
        }
        run.left -= done as u32;
        run.position += done as u32;
        cursor.advance(done as u32);
        self.stashed -= done;
        self.use_strides(used - self.used);
        (done, bytes)
    }
}
