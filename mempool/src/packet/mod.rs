//! One owned packet.

mod frame;

use std::fmt;

pub(crate) use frame::Frame;

use crate::error::Error;
use crate::pool::Pool;
use crate::rx_info::RxInfo;
use crate::tx_offload::TxOffload;

/// A frame in one buffer, or in a chain of them. Dropping it frees them, on any thread.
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

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self.segments().map(<[u8]>::len).collect();
        f.debug_struct("Packet")
            .field("segments", &segments)
            .field("rx_info", &self.rx_info())
            .finish()
    }
}
