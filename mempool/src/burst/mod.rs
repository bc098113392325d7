//! Many packets, with their metadata in arrays.

mod columns;

use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::{fmt, ptr};

pub use columns::Columns;

use crate::{Error, Packet, Pool, RxInfo};

/// The packets that a queue receives or sends in one call. Make one and use it again and again.
///
/// Frames are read and changed in place. To resize a packet or ask for offloads, use
/// [`edit`](Self::edit); to keep one, take it out.
pub struct Burst(Box<Columns>);

impl Burst {
    /// The largest capacity.
    pub const MAX_CAPACITY: usize = 512;

    /// An empty burst.
    ///
    /// # Panics
    /// If `capacity` is over [`MAX_CAPACITY`](Self::MAX_CAPACITY).
    pub fn new(capacity: usize) -> Self {
        assert!(
            capacity <= Self::MAX_CAPACITY,
            "a burst holds at most {} packets, not {capacity}",
            Self::MAX_CAPACITY
        );
        Self(Columns::new(capacity))
    }

    /// The packets held.
    #[inline]
    pub fn len(&self) -> usize {
        // The bound is always true, and spares callers' loops their index checks.
        self.0.count.min(Self::MAX_CAPACITY)
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.count == 0
    }

    /// The most packets that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Whether it holds all that it can.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.count == self.0.capacity
    }

    /// Each packet's length, over all its segments.
    #[inline]
    pub fn lengths(&self) -> &[u32] {
        &self.0.lengths[..self.len()]
    }

    /// Each packet's first segment, which is the whole frame unless the packet is chained.
    #[inline]
    pub fn frames(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        // SAFETY: these rows hold packets, which are borrowed with `self`.
        (0..self.len()).map(|row| unsafe { &*self.0.frame(row) })
    }

    /// Each packet's first segment, to change.
    #[inline]
    pub fn frames_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        let columns = &*self.0;
        // SAFETY: these rows hold distinct packets, which are borrowed with `self`.
        (0..self.len()).map(move |row| unsafe { &mut *columns.frame(row) })
    }

    /// What the card said of each packet.
    #[inline]
    pub fn rx_infos(&self) -> impl ExactSizeIterator<Item = RxInfo> {
        (0..self.len()).map(|row| self.0.rx_info(row))
    }

    /// Adds a packet at the end, or hands it back if the burst is full.
    #[inline]
    pub fn push(&mut self, packet: Packet) -> Result<(), Packet> {
        if self.is_full() {
            return Err(packet);
        }
        let row = self.len();
        self.0.put_row(row, packet);
        self.0.count += 1;
        Ok(())
    }

    /// Fills the burst with new packets of `len` bytes, which hold old data. On an error it adds none.
    #[inline]
    pub fn fill(&mut self, pool: &Pool, len: usize) -> Result<(), Error> {
        Error::check_room("buffer", len, pool.data_room())?;
        let (pool, rows) = (pool.anchor(), self.len()..self.capacity());
        let columns = &mut *self.0;
        // SAFETY: those rows are unused and initialised.
        if !unsafe { pool.take(columns.buffers[rows.clone()].as_mut_ptr(), rows.len()) } {
            return Err(Error::Exhausted);
        }
        columns.admit(Some(pool.home()));
        columns.lengths[rows.clone()].fill(len as u32);
        columns.offsets[rows.clone()].fill(pool.data_offset() as u32);
        columns.status[rows.clone()].fill(0);
        columns.count = rows.end;
        Ok(())
    }

    /// Takes out the last packet.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        self.0.count = self.0.count.checked_sub(1)?;
        // SAFETY: the row held a packet, and is now past the count.
        Some(unsafe { self.0.take_row(self.0.count) })
    }

    /// Takes out every packet, in order.
    #[inline]
    pub fn drain(&mut self) -> Drain<'_> {
        let rows = 0..mem::take(&mut self.0.count);
        Drain {
            columns: &mut self.0,
            rows,
        }
    }

    /// Lends one packet whole, and returns what `change` returns.
    ///
    /// # Panics
    /// If `index` is not under [`len`](Self::len).
    #[inline]
    pub fn edit<T>(&mut self, index: usize, change: impl FnOnce(&mut Packet) -> T) -> T {
        assert!(
            index < self.len(),
            "no packet {index} in a burst of {}",
            self.len()
        );
        // SAFETY: the row holds a packet, and the loan overwrites it, even in a panic.
        let packet = ManuallyDrop::new(unsafe { self.0.take_row(index) });
        let mut loan = Loan {
            columns: &mut self.0,
            row: index,
            packet,
        };
        change(&mut loan.packet)
    }

    /// Frees the packets for which `keep`, given the first segment, returns false.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut [u8], RxInfo) -> bool) {
        let mut rest = self.drain();
        while !rest.rows.is_empty() {
            let row = rest.rows.start;
            // SAFETY: the row holds a packet, which is then moved under the count or freed.
            unsafe {
                if keep(&mut *rest.columns.frame(row), rest.columns.rx_info(row)) {
                    rest.columns.copy_row(row, rest.columns.count);
                    rest.columns.count += 1;
                } else {
                    rest.columns.free_rows(row..row + 1);
                }
            }
            rest.rows.start += 1;
        }
    }

    /// Frees every packet.
    #[inline]
    pub fn clear(&mut self) {
        drop(self.drain());
    }

    /// # Safety
    /// The caller keeps the columns truthful.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn columns(&mut self) -> &mut Columns {
        &mut self.0
    }
}

impl Drop for Burst {
    fn drop(&mut self) {
        self.clear();
    }
}

impl fmt::Debug for Burst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Burst")
            .field("capacity", &self.capacity())
            .field("lengths", &self.lengths())
            .finish()
    }
}

/// Puts a lent packet back in its row.
struct Loan<'a> {
    columns: &'a mut Columns,
    row: usize,
    packet: ManuallyDrop<Packet>,
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the packet's only move.
        self.columns
            .put_row(self.row, unsafe { ptr::read(&*self.packet) });
    }
}

/// The packets taken out of a [`Burst`]. Dropping it frees those not yet yielded.
pub struct Drain<'a> {
    columns: &'a mut Columns,
    rows: Range<usize>,
}

impl Iterator for Drain<'_> {
    type Item = Packet;

    #[inline]
    fn next(&mut self) -> Option<Packet> {
        // SAFETY: `rows` hold packets, and each is yielded once.
        self.rows
            .next()
            .map(|row| unsafe { self.columns.take_row(row) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.rows.size_hint()
    }
}

impl ExactSizeIterator for Drain<'_> {}

impl Drop for Drain<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `rows` hold packets, and lie past the burst's count.
        unsafe { self.columns.free_rows(self.rows.clone()) };
    }
}
