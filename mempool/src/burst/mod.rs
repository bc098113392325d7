//! Many packets, with their metadata in arrays.

mod columns;

use std::ops::Range;
use std::{fmt, mem};

pub use columns::Columns;

use crate::error::Error;
use crate::head::{IN_HEADER, SHARED};
use crate::packet::Packet;
use crate::pool::Pool;
use crate::rx_info::RxInfo;

/// The packets that a queue receives or sends in one call. Make one and use it again and again.
///
/// Frames are read and changed in place. To resize a packet or ask for offloads, use
/// [`edit`](Self::edit); to keep one, take it out.
pub struct Burst(Box<Columns>);

impl Burst {
    /// The largest capacity.
    pub const MAX_CAPACITY: usize = columns::MAX_CAPACITY;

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
        (0..self.len()).map(|row| unsafe { &*self.0.frame(row).first_raw() })
    }

    /// Each packet's first segment, to change.
    #[inline]
    pub fn frames_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        (0..self.len()).map(move |row| {
            // SAFETY: the row holds a packet, whose first segment is unshared before it is given
            // out, once, for as long as `self` is borrowed.
            unsafe {
                let frame = self.0.frame(row);
                &mut *match frame.head & (IN_HEADER | SHARED) {
                    0 => frame.first_raw(),
                    _ => self.unshared_frame(row),
                }
            }
        })
    }

    #[cold]
    fn unshared_frame(&mut self, row: usize) -> *mut [u8] {
        self.edit(row, |packet| packet.data_mut() as *mut [u8])
    }

    /// What the card said of each packet.
    #[inline]
    pub fn rx_infos(&self) -> impl ExactSizeIterator<Item = RxInfo> {
        (0..self.len()).map(|row| self.0.rx_info(row))
    }

    /// Adds a packet at the end.
    ///
    /// # Errors
    /// The packet, if the burst is full.
    #[inline(always)]
    pub fn push(&mut self, packet: Packet) -> Result<(), Packet> {
        let row = self.0.count;
        if row >= self.0.capacity {
            return Err(packet);
        }
        let packet = mem::ManuallyDrop::new(packet);
        self.0.admit_one(packet.frame.pool);
        // SAFETY: `new` bounds the capacity.
        unsafe { std::hint::assert_unchecked(row < Self::MAX_CAPACITY) };
        self.0.put_row(row, mem::ManuallyDrop::into_inner(packet));
        self.0.count = row + 1;
        Ok(())
    }

    /// Fills the burst with new packets of `len` bytes, which hold old data.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if `len` is over the pool's data room, and [`Error::Exhausted`] if too
    /// few buffers are free. It then adds none.
    #[inline]
    pub fn fill(&mut self, pool: &Pool, len: usize) -> Result<(), Error> {
        Error::check_room("buffer", len, pool.data_room())?;
        let (pool, rows) = (pool.inner(), self.len()..self.capacity());
        let columns = &mut *self.0;
        // SAFETY: those rows are unused and initialised.
        if !unsafe { pool.take(columns.buffers[rows.clone()].as_mut_ptr(), rows.len()) } {
            return Err(Error::Exhausted);
        }
        columns.admit(pool.as_ptr());
        columns.lengths[rows.clone()].fill(len as u32);
        columns.heads[rows.clone()].fill(pool.data_offset() as u32);
        columns.status[rows.clone()].fill(0);
        columns.count = rows.end;
        Ok(())
    }

    /// Takes out the last packet.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Packet> {
        self.0.count = self.0.count.checked_sub(1)?;
        self.0.shared &= self.0.count > 0;
        // SAFETY: the row held a packet, and is now past the count.
        Some(unsafe { self.0.take_row(self.0.count) })
    }

    /// Takes out every packet, in order.
    #[inline(always)]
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
    #[inline(always)]
    pub fn edit<T>(&mut self, index: usize, change: impl FnOnce(&mut Packet) -> T) -> T {
        assert!(
            index < self.len(),
            "no packet {index} in a burst of {}",
            self.len()
        );
        // SAFETY: rows under the count hold packets.
        unsafe { self.0.lend(index, change) }
    }

    /// Frees the packets for which `keep`, given the first segment, returns false.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut [u8], RxInfo) -> bool) {
        let mut rest = self.drain();
        while !rest.rows.is_empty() {
            let row = rest.rows.start;
            // SAFETY: the row holds a packet, which is then moved under the count or freed.
            unsafe {
                let keep = |packet: &mut Packet| keep(packet.frame.first_mut(), packet.rx);
                if rest.columns.lend(row, keep) {
                    if row != rest.columns.count {
                        rest.columns.copy_row(row, rest.columns.count);
                    }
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

/// The packets taken out of a [`Burst`]. Dropping it frees those not yet yielded.
pub struct Drain<'a> {
    columns: &'a mut Columns,
    rows: Range<usize>,
}

impl Iterator for Drain<'_> {
    type Item = Packet;

    #[inline(always)]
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
        if !self.rows.is_empty() {
            // SAFETY: `rows` hold packets, and lie past the burst's count.
            unsafe { self.columns.free_rows(self.rows.clone()) };
        }
        self.columns.shared &= self.columns.count > 0;
    }
}
