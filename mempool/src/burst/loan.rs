//! Lends a row as a packet. Once the borrower is inlined, only what it used is loaded or stored.

use std::mem::{self, ManuallyDrop};

use super::columns::Columns;
use crate::buffer::Buffer;
use crate::head::{ODD, SHARED};
use crate::hint::rare;
use crate::packet::Packet;
use crate::rx_info::RxInfo;

impl Columns {
    /// # Safety
    /// The row holds a packet.
    #[inline(always)]
    pub(super) unsafe fn lend<T>(
        &mut self,
        row: usize,
        change: impl FnOnce(&mut Packet) -> T,
    ) -> T {
        // SAFETY: the row is overwritten below, or in a panic by the loan.
        let packet = ManuallyDrop::new(unsafe { self.take_row(row) });
        let (buffer, pool, head) = (packet.frame.buffer, packet.frame.pool, packet.frame.head);
        let words = |rx: RxInfo| (rx.status, rx.hash, rx.mark, rx.metadata, rx.timestamp);
        let rx = words(packet.rx);
        let mut loan = Loan {
            columns: self,
            row,
            packet,
        };
        let result = change(&mut loan.packet);

        let (columns, Packet { frame, rx: new_rx }) = (&mut *loan.columns, &*loan.packet);
        let mut new_head = frame.head;
        if frame.buffer != buffer || frame.pool != pool || (new_head ^ head) & (ODD | SHARED) != 0 {
            rare();
            columns.buffers[row] = frame.buffer;
            new_head = columns.classify(frame.pool, new_head);
        }
        (columns.heads[row], columns.lengths[row]) = (new_head, frame.len);
        if words(*new_rx) != rx {
            columns.set_rx_info(row, *new_rx);
        }
        mem::forget(loan);
        result
    }

    /// A row's first segment, copied if it was shared.
    ///
    /// # Safety
    /// The row holds a packet.
    #[cold]
    pub(super) unsafe fn unshared_first(&mut self, row: usize) -> *mut [u8] {
        // SAFETY: the row holds a packet.
        unsafe { self.lend(row, |packet| packet.data_mut() as *mut [u8]) }
    }
}

/// Puts a lent packet back in its row if the borrower panics.
struct Loan<'a> {
    columns: &'a mut Columns,
    row: usize,
    packet: ManuallyDrop<Packet>,
}

impl Drop for Loan<'_> {
    /// One call with few values, which is small enough to inline where a panic unwinds. Otherwise
    /// every loan would have to be in memory.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        extern "C" fn restore(
            columns: &mut Columns,
            row: usize,
            buffer: Buffer,
            head: u32,
            len: u32,
        ) {
            if mem::replace(&mut columns.buffers[row], buffer) != buffer {
                // What the card said was of another frame.
                columns.status[row] = 0;
            }
            // SAFETY: the loan owned the buffer, and a header's pool never changes.
            let pool = unsafe { buffer.header() }.pool;
            (columns.heads[row], columns.lengths[row]) = (columns.classify(pool, head), len);
        }
        let frame = &self.packet.frame;
        restore(self.columns, self.row, frame.buffer, frame.head, frame.len);
    }
}
