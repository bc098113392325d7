//! The large buffers of an MPRQ: which WQE has which, and where a frame lies in them.
//!
//! A buffer is lent to packets only if a spare is free to take its place in the ring. Otherwise its
//! frames are copied out, so the application can hold packets for ever without holding the ring.

use pollux_ethdev::Result;

use super::wq::{Miss, Strides};
use crate::datapath::buffers::{RxBuffers, SlabMemory};
use crate::datapath::recovery::CorruptCq;
use crate::memory::{Array, Site};
use crate::prm::{Striding, mprq_count};

/// The spares that a search tries from the first, which keeps few in use, and as many in rotation.
const TRIES: usize = 4;

/// The dimensions of a slab.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SlabShape {
    pub(crate) striding: Striding,
    /// The buffers beyond the ring's.
    pub(crate) spares: u32,
    /// The bytes before each buffer, for its first packet.
    pub(crate) headroom: u32,
    /// Longer frames are attached.
    pub(crate) longest_copy: u32,
}

impl SlabShape {
    /// For a queue that copies every frame.
    pub(crate) fn copying(striding: Striding) -> Self {
        Self {
            striding,
            spares: 0,
            headroom: 0,
            longest_copy: u32::MAX,
        }
    }

    /// The bytes before each buffer's first stride, which starts a cache line.
    fn lead(self) -> usize {
        self.headroom.next_multiple_of(128) as usize
    }

    /// Whether a frame should be attached. The end of its strides must be free, being the next
    /// frame's headroom. `trim` bytes follow the frame.
    #[inline(always)]
    pub(super) fn attaches(self, len: u32, room: u32, trim: u32) -> bool {
        len > self.longest_copy && (len + trim + self.headroom..=u16::MAX.into()).contains(&room)
    }

    /// The bytes from one buffer to the next.
    pub(crate) fn pitch(self) -> usize {
        self.lead() + self.striding.buffer_size() as usize
    }
}

/// A slab that has been registered.
pub(crate) struct Slab {
    pub(crate) memory: SlabMemory,
    pub(crate) lkey: u32,
    pub(crate) shape: SlabShape,
}

/// The next stride that the card fills.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Place {
    pub(super) wqe: u32,
    stride: u32,
}

impl Place {
    /// That stride of the same WQE, or if the WQE has no more, the next one's first.
    #[inline(always)]
    fn at(self, stride: u32, log_strides: u32) -> Self {
        Self {
            wqe: self.wqe.wrapping_add(stride >> log_strides),
            stride: stride & ((1 << log_strides) - 1),
        }
    }
}

/// A frame in the slab.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub(super) data: *mut u8,
    pub(super) len: u32,
    /// The bytes of its strides.
    pub(super) room: u32,
    pub(super) after: Place,
}

/// The buffer of a WQE that has had a long frame.
#[derive(Clone, Copy)]
#[repr(C)]
struct Loan {
    wqe: u32,
    /// The place of the spare that will follow it, if one was free.
    spare: Option<u32>,
}

#[repr(C)]
pub(super) struct Buffers {
    /// The first stride of the first buffer.
    start: usize,
    pitch: usize,
    pub(super) shape: SlabShape,
    /// Each WQE's buffer, by its number. The ring's size is a power of two.
    posted: Array<u32>,
    spares: Array<u32>,
    /// Where the search in rotation goes on.
    turn: usize,
    loan: Option<Loan>,
}

impl Buffers {
    pub(super) fn new(
        site: &mut Site,
        slab: &Slab,
        entries: u32,
        buffers: &impl RxBuffers,
    ) -> Result<Self> {
        let Slab { memory, shape, .. } = slab;
        site.keep(memory.owner.clone());
        let mut posted = site.array(entries as usize)?;
        let mut spares = site.array(shape.spares as usize)?;
        // One that can never be lent would never leave the ring, so those come last.
        let mut numbers: Vec<_> = (0..entries + shape.spares).collect();
        numbers.sort_by_key(|&number| buffers.is_lent(number));
        for (place, number) in posted.iter_mut().chain(spares.iter_mut()).zip(numbers) {
            *place = number;
        }
        Ok(Self {
            start: memory.start + shape.lead(),
            pitch: shape.pitch(),
            shape: *shape,
            posted,
            spares,
            turn: TRIES,
            loan: None,
        })
    }

    /// The first stride of a WQE's buffer.
    #[inline(always)]
    pub(super) fn address(&self, wqe: u32) -> *mut u8 {
        let number = self.posted[self.posted.slot(wqe as usize)];
        std::ptr::with_exposed_provenance_mut(self.start + number as usize * self.pitch)
    }

    /// A view of the buffer that has this place.
    #[inline(always)]
    pub(super) fn cursor(&self, next: Place) -> Cursor {
        Cursor {
            next,
            buffer: self.address(next.wqe),
            striding: self.shape.striding,
        }
    }

    /// Whether this WQE's frames can be attached.
    #[inline(always)]
    pub(super) fn lends(&mut self, buffers: &mut impl RxBuffers, wqe: u32) -> bool {
        match self.loan {
            Some(loan) if loan.wqe == wqe => loan.spare.is_some(),
            _ => self.begin_loan(buffers, wqe),
        }
    }

    #[inline(never)]
    fn begin_loan(&mut self, buffers: &mut impl RxBuffers, wqe: u32) -> bool {
        self.end_loan(buffers, None);
        let (count, number) = (
            self.spares.len(),
            self.posted[self.posted.slot(wqe as usize)],
        );
        let tries = (0..TRIES).chain(self.turn..self.turn + TRIES);
        let mut tries = tries.map(|place| place % count);
        let free = tries.find(|&place| !buffers.is_lent(self.spares[place]));
        let turn = free.map_or(self.turn + TRIES, |place| place.max(self.turn));
        self.turn = if turn < count { turn } else { TRIES };
        let spare = free.filter(|_| buffers.begin_loan(number));
        let spare = spare.map(|place| place as u32);
        self.loan = Some(Loan { wqe, spare });
        spare.is_some()
    }

    /// Has a spare take the place of the buffer on loan, unless that is the one of `unfinished`.
    #[inline(always)]
    pub(super) fn end_loan(&mut self, buffers: &mut impl RxBuffers, unfinished: Option<u32>) {
        let loan = self.loan.take_if(|loan| Some(loan.wqe) != unfinished);
        if let Some((wqe, Some(spare))) = loan.map(|it| (it.wqe, it.spare)) {
            buffers.end_loan();
            let slot = self.posted.slot(wqe as usize);
            std::mem::swap(&mut self.posted[slot], &mut self.spares[spare as usize]);
        }
    }
}

/// Our place in one buffer.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) next: Place,
    buffer: *mut u8,
    striding: Striding,
}

impl Cursor {
    /// The strides of the completion with this byte count. `told` is the first of them.
    #[inline(always)]
    pub(super) fn locate(&self, count: u32, told: Option<u16>) -> Result<Strided, CorruptCq> {
        let (stride, log) = (self.next.stride, self.striding.log_strides);
        let (first, strides) = (
            told.map_or(stride, u32::from),
            (count & mprq_count::STRIDES) >> 16,
        );
        if strides == 0 || first.max(stride) + strides > 1 << log {
            return Err(CorruptCq::Strides);
        }
        let log_size = self.striding.log_stride_size;
        Ok(Strided {
            data: self.buffer.wrapping_add((first as usize) << log_size),
            len: count & mprq_count::LEN,
            room: self.room(count),
            after: self.next.at(stride + strides, log),
        })
    }

    /// The next stride.
    #[inline(always)]
    pub(super) fn data(&self) -> *mut u8 {
        self.buffer
            .wrapping_add((self.next.stride as usize) << self.striding.log_stride_size)
    }

    /// The bytes of a frame's strides.
    #[inline(always)]
    pub(super) fn room(&self, count: u32) -> u32 {
        (count & mprq_count::STRIDES) >> 16 << self.striding.log_stride_size
    }

    /// Passes as many frames as follow one another in the buffer, and have at most `longest` bytes
    /// before their last `trim`. Returns how many.
    #[inline(always)]
    pub(super) fn pass(
        &mut self,
        counts: &[u32],
        told: impl Strides,
        longest: u32,
        trim: u32,
    ) -> usize {
        let (mut stride, log, mut taken) = (self.next.stride, self.striding.log_strides, 0);
        for &count in counts {
            let (strides, len) = (
                (count & mprq_count::STRIDES) >> 16,
                (count & mprq_count::LEN).wrapping_sub(trim),
            );
            if count & mprq_count::FILLER != 0
                || strides.wrapping_sub(1) >= (1 << log) - stride
                || len > longest.min(self.room(count))
                || told(taken).is_some_and(|first| u32::from(first) != stride)
            {
                break;
            }
            (stride, taken) = (stride + strides, taken + 1);
        }
        self.next = self.next.at(stride, log);
        taken
    }

    /// A frame, without its last `trim` bytes. It lies in the buffer.
    #[inline(always)]
    pub(super) fn frame(&self, count: u32, told: Option<u16>, trim: u32) -> Result<Strided, Miss> {
        if count & mprq_count::FILLER != 0 {
            return Err(Miss::NoFrame);
        }
        let strided = self.locate(count, told).map_err(Miss::Corrupt)?;
        let len = strided.len.wrapping_sub(trim);
        if len > strided.room {
            return Err(Miss::ImpossibleLength);
        }
        Ok(Strided { len, ..strided })
    }
}
