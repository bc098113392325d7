//! What the receive burst needs of a work queue, whether an RQ or an MPRQ.

use super::reader::{Completion, Reading};
use crate::datapath::buffers::{Quiet, Rows, RxBuffers, RxMeta};
use crate::datapath::recovery::CorruptCq;
use crate::datapath::simd::{Lanes, Level};
use crate::memory::CardRing;

/// Why a completion made no packet.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// It is a filler or an error.
    NoFrame,
    ImpossibleLength,
    Oversize,
    /// The frame waits for the pool.
    NoBuffer,
    Corrupt(CorruptCq),
}

/// The length of a new packet.
pub(super) type Taken = Result<u32, Miss>;

/// Frames that vectors have decoded, with their byte counts as the CQEs have them.
pub(super) struct Frames<V, S> {
    pub(super) meta: RxMeta<V>,
    /// How many of the words are frames. The others hold anything.
    pub(super) count: usize,
    pub(super) strides: S,
}

/// Where packets go.
pub(super) struct Output<'a, B: RxBuffers> {
    pub(super) buffers: &'a mut B,
    pub(super) rows: &'a mut Rows<B::Burst>,
    /// The bytes at a frame's end that do not count in its length.
    pub(super) trim: u32,
    /// The status of all the frames, if they share one.
    pub(super) status: Option<u32>,
}

impl<'a, B: RxBuffers> Output<'a, B> {
    #[inline(always)]
    pub(super) fn new(
        buffers: &'a mut B,
        rows: &'a mut Rows<B::Burst>,
        of: &Reading,
        trims: bool,
    ) -> Self {
        let trim = if trims { of.trim } else { 0 };
        Self {
            buffers,
            rows,
            trim,
            status: None,
        }
    }
}

/// Gives each frame's first stride, where the card tells.
pub(super) trait Strides: Fn(usize) -> Option<u16> {}
impl<F: Fn(usize) -> Option<u16>> Strides for F {}

/// Takes frames in vectors. They count once it is dropped, so that its state stays in registers.
pub(super) trait LaneSink {
    /// Makes packets of as many of the first frames as are ordinary. Returns how many, and adds
    /// their lengths to `bytes`.
    fn take<V: Lanes>(&mut self, frames: Frames<V, impl Strides>, bytes: &mut V) -> usize;
}

/// Turns completions into packets, and keeps the card supplied. Without `GENERAL`, the queue has no
/// scatter.
pub(super) trait WorkQueue<B: RxBuffers> {
    /// The most completions that the card can have written.
    fn outstanding(&self) -> u32;
    /// Makes a packet in the next row, or else changes nothing.
    fn take<const GENERAL: bool>(&mut self, out: &mut Output<B>, cqe: &Completion) -> Taken;
    /// Starts to take frames in vectors.
    fn lanes<'a, const GENERAL: bool>(&'a mut self, out: Output<'a, B>) -> impl LaneSink;
    /// Passes a completion that makes no packet.
    fn skip(&mut self, buffers: &mut B, completion: &Completion) -> Result<(), CorruptCq>;
    /// Starts to fetch the lines that `refill` will write.
    fn prepare_refill(&self) {}
    /// Whether `refill` has work even in a burst with no frames.
    fn is_hungry(&self) -> bool {
        false
    }
    /// Gives the card more room, if that is worth its while. Returns false if the pool ran dry.
    fn refill<L: Level, const GENERAL: bool>(&mut self, buffers: &mut B) -> bool;
}

/// What a work queue does between bursts.
pub(super) trait Upkeep<B: RxBuffers> {
    fn ring(&mut self) -> &mut CardRing;
    /// Whether this completion stands for a frame.
    fn is_frame(&self, _completion: &Completion) -> bool {
        true
    }
    /// Takes what it lacks from the pool, and says whether frames are still lost or held up for it.
    fn is_starved(&mut self, buffers: &mut B) -> bool;
    /// As in `Datapath`, and so are the next two.
    fn acquire(&mut self, _buffers: &mut B) -> bool {
        true
    }
    fn restart(&mut self, buffers: &mut B, quiet: Quiet);
    fn release(&mut self, buffers: &mut B, quiet: Quiet);
}
