//! Many packets, with their metadata in arrays.

mod columns;
mod loan;

use std::ops::Range;
use std::{fmt, mem};

pub use columns::Columns;

use crate::copy::copy_frame;
use crate::error::Error;
use crate::head::{IN_HEADER, SHARED};
use crate::hint::rare;
use crate::packet::Packet;
use crate::pool::Pool;
use crate::rx_info::RxInfo;

/// The packets that a queue receives or sends in one call. Make one and use it again and again.
///
/// | To | Use |
/// |---|---|
/// | read or change frames | [`frames`](Self::frames), [`frames_mut`](Self::frames_mut) |
/// | push and pull headers, or ask for offloads | [`edit_each`](Self::edit_each), [`edit`](Self::edit) |
/// | drop some | [`retain`](Self::retain), [`retain_packets`](Self::retain_packets) |
/// | send each to its own port | [`sort_into`](Self::sort_into) |
/// | send all to several ports | [`share_into`](Self::share_into) |
/// | make packets | [`fill_from`](Self::fill_from), [`fill`](Self::fill) |
/// | keep packets | [`drain`](Self::drain), [`pop`](Self::pop) |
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

    /// Each packet's first segment, to change. One that is [shared](Packet::share) is copied first.
    #[inline]
    pub fn frames_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        let (rows, columns) = (0..self.len(), &mut *self.0);
        rows.map(move |row| {
            // SAFETY: the row holds a packet, whose first segment is unshared before it is given
            // out, once, for as long as `self` is borrowed.
            unsafe {
                &mut *match columns.heads[row] & (IN_HEADER | SHARED) {
                    0 => columns.frame(row).first_raw(),
                    _ => columns.unshared_first(row),
                }
            }
        })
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
        if self.0.count >= self.0.capacity {
            rare();
            return Err(packet);
        }
        // SAFETY: there is room.
        unsafe { self.0.push(packet) };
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

    /// Fills the burst with copies of `template`, and lends each new packet to `finish`.
    ///
    /// ```
    /// # use pollux_mempool::{Burst, Pool};
    /// # let (pool, mut burst) = (Pool::builder().buffers(8).build()?, Burst::new(3));
    /// let mut sequence = 0;
    /// burst.fill_from(&pool, &[0; 60], |packet| {
    ///     sequence += 1;
    ///     packet.data_mut()[59] = sequence;
    /// })?;
    /// assert!(burst.frames().map(|frame| frame[59]).eq([1, 2, 3]));
    /// # Ok::<(), pollux_mempool::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`fill`](Self::fill).
    #[inline(always)]
    pub fn fill_from(
        &mut self,
        pool: &Pool,
        template: &[u8],
        mut finish: impl FnMut(&mut Packet),
    ) -> Result<(), Error> {
        let first = self.len();
        self.fill(pool, template.len())?;
        let (rows, offset) = (first..self.len(), pool.inner().data_offset());
        let columns = &mut *self.0;
        for row in rows {
            // SAFETY: the row's buffer is fresh from the pool, and `fill` has checked its room.
            unsafe {
                copy_frame(
                    template.as_ptr(),
                    columns.buffers[row].at(offset),
                    template.len(),
                );
                columns.lend(
                    row,
                    #[inline(always)]
                    |packet| finish(packet),
                );
            }
        }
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

    /// Lends each packet in turn.
    ///
    /// ```
    /// # use pollux_mempool::{Burst, Pool, TxFlags, TxOffload};
    /// # let (pool, mut burst) = (Pool::builder().buffers(8).build()?, Burst::new(2));
    /// # burst.fill(&pool, 60)?;
    /// burst.edit_each(|packet| {
    ///     if packet.push_header(&[0; 50]).is_ok() {
    ///         packet.set_tx_offload(TxOffload::new().with(TxFlags::IP_CHECKSUM));
    ///     }
    /// });
    /// assert_eq!(burst.lengths(), [110, 110]);
    /// # Ok::<(), pollux_mempool::Error>(())
    /// ```
    #[inline]
    pub fn edit_each(&mut self, mut change: impl FnMut(&mut Packet)) {
        let columns = &mut *self.0;
        for row in 0..columns.count {
            // SAFETY: rows under the count hold packets.
            unsafe {
                columns.lend(
                    row,
                    #[inline(always)]
                    |packet| change(packet),
                )
            };
        }
    }

    /// Frees the packets for which `keep`, given the first segment, returns false. A segment that
    /// is [shared](Packet::share) is copied first; [`retain_packets`](Self::retain_packets) avoids that.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut [u8], RxInfo) -> bool) {
        self.retain_packets(
            #[inline(always)]
            |packet| keep(packet.frame.first_mut(), packet.rx),
        );
    }

    /// Lends each packet in turn, and frees those for which `keep` returns false.
    #[inline]
    pub fn retain_packets(&mut self, mut keep: impl FnMut(&mut Packet) -> bool) {
        let mut rest = self.drain();
        while !rest.rows.is_empty() {
            let row = rest.rows.start;
            // SAFETY: the row holds a packet, which is then moved under the count or freed.
            unsafe {
                if rest.columns.lend(
                    row,
                    #[inline(always)]
                    |packet| keep(packet),
                ) {
                    if row != rest.columns.count {
                        rest.columns.copy_row(row, rest.columns.count);
                    }
                    rest.columns.count += 1;
                } else {
                    drop(rest.columns.take_row(row));
                }
            }
            rest.rows.start += 1;
        }
    }

    /// Moves each packet to the end of the burst that `choose` names, or frees it for `None`.
    ///
    /// A packet whose burst is full is freed too, so that one blocked port does not hold up the
    /// others. Returns how many those were.
    ///
    /// ```
    /// # use pollux_mempool::{Burst, Pool};
    /// # let (pool, mut burst) = (Pool::builder().buffers(8).build()?, Burst::new(4));
    /// burst.extend([1, 0, 9, 1].map(|port| pool.packet(&[port; 60]).unwrap()));
    /// let mut ports = [Burst::new(32), Burst::new(32)];
    /// let overflowed = burst.sort_into(&mut ports, |packet| {
    ///     Some(usize::from(packet.data()[0])).filter(|&port| port < 2)
    /// });
    /// assert_eq!((ports[0].len(), ports[1].len(), overflowed), (1, 2, 0));
    /// # Ok::<(), pollux_mempool::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `choose` names a burst that `bursts` lacks.
    #[inline]
    pub fn sort_into(
        &mut self,
        bursts: &mut [Self],
        mut choose: impl FnMut(&mut Packet) -> Option<usize>,
    ) -> usize {
        let mut overflowed = 0;
        for mut packet in self.drain() {
            if let Some(index) = choose(&mut packet) {
                overflowed += usize::from(bursts[index].push(packet).is_err());
            }
        }
        overflowed
    }

    /// Adds a [shared](Packet::share) clone of each packet to the end of `other`, and returns how
    /// many. It stops early if `other` is full, or a clone needs a buffer that its pool lacks.
    pub fn share_into(&mut self, other: &mut Self) -> usize {
        let count = self.len().min(other.capacity() - other.len());
        // SAFETY: the count is within both bursts, and not zero.
        if count == 0 || unsafe { self.0.share_plain(count, &mut other.0) } {
            return count;
        }
        for row in 0..count {
            match self.edit(row, Packet::share) {
                Ok(clone) => _ = other.push(clone),
                Err(_) => return row,
            }
        }
        count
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

impl Extend<Packet> for Burst {
    /// # Panics
    /// If the packets do not all fit. [`push`](Self::push) hands back one that does not.
    #[inline]
    fn extend<I: IntoIterator<Item = Packet>>(&mut self, packets: I) {
        for packet in packets {
            let fits = self.push(packet).is_ok();
            assert!(fits, "a burst of {} is full", self.capacity());
        }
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

impl fmt::Debug for Drain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths = &self.columns.lengths[self.rows.clone()];
        f.debug_struct("Drain").field("lengths", &lengths).finish()
    }
}

impl Drop for Drain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `rows` hold packets, and lie past the burst's count.
        unsafe { self.columns.end_drain(self.rows.clone()) };
    }
}
