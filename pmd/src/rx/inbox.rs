//! What every kind of receive queue has: its completions, its counters, and any fault to mend.

use std::sync::Arc;

use pollux_ethdev::driver::RxCounters;

use super::gauge;
use super::reader::{Completion, Fault, Reader};
use super::ring::RqMemory;
use crate::cq::Failure;
use crate::report::Reporter;

pub(super) struct Inbox {
    pub(super) reader: Reader,
    /// Set by a burst, which then ends. The next call mends it.
    pub(super) fault: Option<Fault>,
    /// The bytes at a frame's end that do not count in its length.
    pub(super) trim: u32,
    pub(super) counters: Arc<RxCounters>,
    pub(super) reporter: Reporter,
}

/// The memory that a queue has posted to the card.
pub(super) trait Posted {
    /// Posts as much as it can. Returns false if the pool ran dry.
    fn fill(&mut self) -> bool;
    /// Takes what it lacks from the pool, and says whether frames are still lost or held up for it.
    fn is_starved(&mut self) -> bool;
    /// Posts what is at hand again from slot 0, so that recovery needs nothing of the pool.
    ///
    /// # Safety
    /// `memory` has the shape of the last, has no other user and outlives its use here. Its queue
    /// has just been made ready, and the card has let go of the last.
    unsafe fn restart(&mut self, memory: RqMemory);
    /// Gives every buffer back to the pool.
    ///
    /// # Safety
    /// The card has let go of them.
    unsafe fn release(&mut self);
    /// Whether this completion stands for a frame.
    fn is_frame(&self, _completion: &Completion) -> bool {
        true
    }
}

impl Inbox {
    /// The next completion, of at most `most`. A fault is noted, and gives none.
    #[inline(always)]
    pub(super) fn peek(&mut self, most: u32) -> Option<Completion> {
        self.reader.peek(most).unwrap_or_else(|fault| {
            self.fault = Some(fault);
            None
        })
    }

    /// Counts a burst, and releases its completions to the card.
    #[inline(always)]
    pub(super) fn finish(&self, packets: usize, bytes: u64) {
        self.counters.packets.add(packets as u64);
        self.counters.bytes.add(bytes);
        let Reader { cursor, run, .. } = &self.reader;
        gauge::publish(&self.counters, cursor.index(), run.left);
        cursor.publish();
    }

    /// Accounts for a frame that failed. Returns false if the queue has stopped.
    #[cold]
    pub(super) fn fail(&mut self, failure: Failure) -> bool {
        if failure.is_too_long() {
            self.oversize();
        } else if !failure.is_flush() {
            self.error(failure);
        }
        if failure.stops_receiving() {
            self.fault = Some(Fault::Stopped(failure));
        }
        self.fault.is_none()
    }

    #[cold]
    pub(super) fn oversize(&mut self) {
        self.counters.oversize.add(1);
        self.reporter
            .warn("dropped a frame too long for its buffers; use larger ones, or scatter");
    }

    #[cold]
    pub(super) fn error(&mut self, cause: impl std::fmt::Display) {
        self.counters.errors.add(1);
        let index = self.reader.cursor.index();
        self.reporter.warn(format_args!(
            "dropped the frame of completion {index}: {cause}"
        ));
    }
}
