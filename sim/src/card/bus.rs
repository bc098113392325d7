//! All that the card knows of its host: memory to read and write, and a way to interrupt it.

use std::sync::atomic::{AtomicU64, Ordering::AcqRel, Ordering::Relaxed};

/// A range of the host's memory that was lent to the card: a ring, a doorbell record, a UAR page
/// or what a memory key covers. It need not be contiguous in the host. The default is empty.
///
/// The card checks every address from a driver first, so an access out of bounds may panic.
pub(crate) trait Memory: Default {
    fn len(&self) -> usize;

    fn read<const N: usize>(&self, offset: usize) -> [u8; N];

    /// Reads `length` bytes onto the end of `bytes`.
    fn append(&self, offset: usize, length: usize, bytes: &mut Vec<u8>);

    fn write(&self, offset: usize, bytes: &[u8]);

    /// Reads a doorbell record. What the driver wrote before it is visible afterwards.
    fn load_be32(&self, offset: usize) -> u32;

    /// Writes little-endian words, of which the last becomes visible after everything else.
    fn publish_line(&self, offset: usize, words: [u64; 8]);

    /// An aligned word that the driver may be using at the same moment.
    fn register(&self, offset: usize) -> &AtomicU64;

    /// Takes what was last written to a register, and clears it to notice the next write.
    #[inline]
    fn take_be64(&self, offset: usize) -> Option<u64> {
        let register = self.register(offset);
        (register.load(Relaxed) != 0).then(|| u64::from_be(register.swap(0, AcqRel)))
    }
}

/// What a card puts in its event queues. The numbers are indices in the card's tables.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// An armed CQ has a new CQE.
    Completion {
        cq: usize,
    },
    CqError {
        cq: usize,
    },
    /// An RQ has fewer WQEs left than its limit.
    RqLimit {
        rq: usize,
    },
    /// A frame has waited too long for a buffer, and none waits until the timeout is set again.
    DelayDropTimeout {
        function: usize,
    },
    /// The cable was plugged or pulled.
    Carrier {
        port: usize,
        up: bool,
    },
    /// The link came or went, by the cable or because the port was switched.
    Link {
        port: usize,
        up: bool,
    },
    /// The function is gone. Its queues are still to be destroyed.
    Removal {
        function: usize,
    },
}

/// Where events go. They come between batches of frames, never within one.
pub(crate) trait Interrupts: Default {
    fn raise(&mut self, event: Event);
}
