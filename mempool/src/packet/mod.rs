//! One owned packet.

mod cursor;
mod frame;

use std::fmt;

pub use cursor::Cursor;
pub(crate) use frame::Frame;

use crate::error::Error;
use crate::head::{IN_HEADER, REQUEST, SHARED};
use crate::pool::Pool;
use crate::rx_info::RxInfo;
use crate::tx_offload::TxOffload;

/// A frame in one buffer, or in a chain of them. Dropping it frees them, on any thread.
///
/// With the `bytes` feature it is a `bytes::Buf`, whose `advance` is [`trim_front`](Self::trim_front).
/// Where that trait is in scope its `chain` hides this one's: write `Packet::chain(&mut head, tail)`.
pub struct Packet {
    pub(crate) frame: Frame,
    pub(crate) rx: RxInfo,
}

impl Pool {
    /// An empty packet, with the pool's headroom before it.
    ///
    /// # Errors
    /// [`Error::Exhausted`] if every buffer is in use.
    #[inline]
    pub fn alloc(&self) -> Result<Packet, Error> {
        Ok(Packet {
            frame: Frame::alloc(self.inner())?,
            rx: RxInfo::default(),
        })
    }

    /// A packet holding a copy of `frame`, chained if that needs several buffers.
    ///
    /// # Errors
    /// [`Error::Exhausted`] if too few buffers are free.
    #[inline]
    pub fn packet(&self, frame: &[u8]) -> Result<Packet, Error> {
        let mut packet = self.alloc()?;
        packet.extend_from_slice(frame)?;
        Ok(packet)
    }
}

impl Packet {
    /// The bytes in all segments.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.frame.len as usize
    }

    /// Whether the packet has no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The first segment, which is the whole frame unless the packet is chained.
    #[inline(always)]
    pub fn data(&self) -> &[u8] {
        self.frame.first()
    }

    /// The first segment, to change.
    #[inline(always)]
    pub fn data_mut(&mut self) -> &mut [u8] {
        self.frame.first_mut()
    }

    /// Every segment, in order.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.frame.segments()
    }

    /// Every segment, to change.
    #[inline]
    pub fn segments_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.frame.segments_mut()
    }

    /// For a driver whose card writes the segments. They have no other owner from here on.
    #[doc(hidden)]
    pub fn segments_with_pools(
        &mut self,
    ) -> impl Iterator<Item = (*mut [u8], crate::pool_inner::PoolRef)> {
        self.frame.segments_with_pools()
    }

    /// Whether the packet has more than one segment.
    #[inline(always)]
    pub fn is_chained(&self) -> bool {
        self.frame.is_chained()
    }

    /// Fills `into` with the bytes at `offset`, across segments.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if the frame ends before those bytes do.
    #[inline(always)]
    pub fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let end = offset.saturating_add(into.len());
        Error::check_room("frame", end, self.len())?;
        match self.data().get(offset..end) {
            Some(bytes) => into.copy_from_slice(bytes),
            None => self.gather_at(offset, into),
        }
        Ok(())
    }

    fn gather_at(&self, offset: usize, into: &mut [u8]) {
        let mut cursor = self.cursor();
        cursor.skip(offset);
        cursor.copy_to(into);
    }

    /// A cursor over all segments, which leaves the packet as it is.
    #[inline(always)]
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor::new(&self.frame)
    }

    /// Copies a chained packet into one buffer of `pool`, which may have larger buffers than its
    /// own. It keeps its requests and its [`RxInfo`]. An unchained packet is left alone.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if the frame is longer than the pool's data room, and
    /// [`Error::Exhausted`] if the pool is empty. The packet is then unchanged.
    pub fn linearize(&mut self, pool: &Pool) -> Result<(), Error> {
        if self.is_chained() {
            Error::check_room("buffer", self.len(), pool.data_room())?;
            let mut whole = Frame::alloc(pool.inner())?;
            self.cursor().copy_to(whole.append(self.len())?);
            whole.set_tx_offload(self.tx_offload());
            self.frame = whole;
        }
        Ok(())
    }

    /// A copy of the whole frame.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len());
        self.segments().for_each(|it| bytes.extend_from_slice(it));
        bytes
    }

    /// What the card said of the frame.
    #[inline(always)]
    pub fn rx_info(&self) -> RxInfo {
        self.rx
    }

    /// Whether it is one buffer with one owner, and asks for nothing. Code behind this test needs no other case.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.frame.head & (IN_HEADER | SHARED | REQUEST) == 0
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn forget_rx_metadata(&mut self) {
        self.rx.metadata = 0;
    }

    /// What the card will do to the frame as it sends it.
    #[inline(always)]
    pub fn tx_offload(&self) -> TxOffload {
        self.frame.tx_offload()
    }

    /// Asks the card for work on this frame. The port must have those offloads on.
    #[inline(always)]
    pub fn set_tx_offload(&mut self, offload: TxOffload) {
        self.frame.set_tx_offload(offload);
    }

    /// The bytes free before the frame.
    #[inline(always)]
    pub fn headroom(&self) -> usize {
        self.frame.headroom()
    }

    /// The bytes free after the frame, in its last segment.
    #[inline(always)]
    pub fn tailroom(&self) -> usize {
        self.frame.tailroom()
    }

    /// Grows the frame at the front, and returns the new bytes, which hold old data.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if `count` is over the [`headroom`](Self::headroom).
    #[inline(always)]
    pub fn prepend(&mut self, count: usize) -> Result<&mut [u8], Error> {
        self.frame.prepend(count)
    }

    /// Puts a copy of `header` before the frame, and returns it there, for its fields to be set.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if it is longer than the [`headroom`](Self::headroom).
    #[inline(always)]
    pub fn push_header(&mut self, header: &[u8]) -> Result<&mut [u8], Error> {
        let room = self.prepend(header.len())?;
        room.copy_from_slice(header);
        Ok(room)
    }

    /// Takes the first `N` bytes off the frame, and returns them where they lie, in its headroom.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if the first segment is shorter. For a header that spans segments, use
    /// [`read_at`](Self::read_at) and [`trim_front`](Self::trim_front).
    #[inline(always)]
    pub fn pull_header<const N: usize>(&mut self) -> Result<&[u8; N], Error> {
        self.frame.pull_header()
    }

    /// Grows the last segment, and returns the new bytes, which hold old data.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if `count` is over the [`tailroom`](Self::tailroom).
    #[inline(always)]
    pub fn append(&mut self, count: usize) -> Result<&mut [u8], Error> {
        self.frame.append(count)
    }

    /// Appends a copy of `data`, chaining more buffers from the packet's pool as needed.
    ///
    /// # Errors
    /// [`Error::Exhausted`] if too few buffers are free. The packet is then unchanged.
    #[inline]
    pub fn extend_from_slice(&mut self, data: &[u8]) -> Result<(), Error> {
        self.frame.check_growth(data.len())?;
        let (fits, rest) = data.split_at(self.tailroom().min(data.len()));
        let mut tail: Option<Frame> = None;
        if !rest.is_empty() {
            let pool = self.frame.pool();
            // Back to front, so that no step walks to the chain's end.
            for chunk in rest.chunks(pool.layout.data_room).rev() {
                let mut segment = Frame::alloc(&pool)?;
                segment.append(chunk.len())?.copy_from_slice(chunk);
                tail.take().into_iter().for_each(|tail| segment.chain(tail));
                tail = Some(segment);
            }
        }
        self.append(fits.len())?.copy_from_slice(fits);
        tail.into_iter().for_each(|tail| self.frame.chain(tail));
        Ok(())
    }

    /// Adds the segments of `tail`, which may be of another pool, to the end.
    ///
    /// # Panics
    /// If the packet would reach 4 GiB.
    pub fn chain(&mut self, tail: Self) {
        self.frame.chain(tail.frame);
    }

    /// Removes bytes from the front, freeing the segments before the cut.
    ///
    /// # Errors
    /// [`Error::NoRoom`] if the frame is shorter than `count`.
    #[inline(always)]
    pub fn trim_front(&mut self, count: usize) -> Result<(), Error> {
        self.frame.trim_front(count)
    }

    /// Shortens the frame to `len` bytes, freeing the segments past that.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.frame.truncate(len);
    }

    /// A second packet with the same bytes, requests and [`RxInfo`], made without a copy.
    ///
    /// Each may be trimmed, given offloads, chained behind a header, sent or dropped by itself.
    /// One that is then asked for bytes to change first copies that segment, so no owner, and no
    /// card, ever sees another's change. If the pool is empty, the copy goes to memory mapped for it.
    ///
    /// ```
    /// # let pool = pollux_mempool::Pool::builder().buffers(8).build()?;
    /// let mut packet = pool.packet(&[1; 1514])?;
    /// let mut clone = packet.share()?;
    /// assert_eq!(clone.data().as_ptr(), packet.data().as_ptr());
    /// clone.data_mut()[0] = 2;
    /// assert_eq!((packet.data()[0], clone.data()[0]), (1, 2));
    /// # Ok::<(), pollux_mempool::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Exhausted`] if the pool is empty, and the packet is chained or has more than a
    /// usual request for checksums. Only then does the clone take buffers, one for each segment.
    #[inline(always)]
    pub fn share(&mut self) -> Result<Self, Error> {
        Ok(Self {
            frame: self.frame.share()?,
            rx: self.rx,
        })
    }
}

impl AsRef<[u8]> for Packet {
    /// The first segment, as [`data`](Self::data) gives it.
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self.data()
    }
}

impl AsMut<[u8]> for Packet {
    /// The first segment, as [`data_mut`](Self::data_mut) gives it.
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        self.data_mut()
    }
}

#[cfg(feature = "bytes")]
impl bytes::Buf for Packet {
    #[inline]
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.segments().find(|it| !it.is_empty()).unwrap_or(&[])
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [std::io::IoSlice<'a>]) -> usize {
        self.cursor().vectored(slices)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        if let Err(error) = self.trim_front(count) {
            panic!("cannot advance: {error}");
        }
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self.segments().map(<[u8]>::len).collect();
        f.debug_struct("Packet")
            .field("segments", &segments)
            .field("rx_info", &self.rx_info())
            .finish()
    }
}
