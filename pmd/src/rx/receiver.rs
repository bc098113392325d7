//! The receive burst for a ring of ordinary descriptors.
//!
//! `one` is the reference, and deals with everything. The vector routines in `stretch` take what
//! is ordinary, and leave it the rest.

use std::marker::PhantomData;

use super::inbox::Inbox;
use super::reader::{Completion, Fault};
use super::ring::Ring;
use crate::buffers::{Arrival, RxBuffers};
use crate::simd::{Level, Routine};

pub(super) struct Receiver<B: RxBuffers> {
    pub(super) inbox: Inbox,
    pub(super) ring: Ring<B>,
}

/// How far a burst has come.
pub(super) struct Progress<B: RxBuffers> {
    pub(super) burst: B::Burst,
    pub(super) rows: usize,
    pub(super) limit: usize,
    pub(super) bytes: u64,
}

/// Without `GENERAL`, the queue has 64-byte completions, and no scatter, trimming or timestamps.
pub(super) struct Receive<B, const GENERAL: bool>(PhantomData<B>);

impl<B: RxBuffers, const GENERAL: bool> Routine for Receive<B, GENERAL> {
    type Queue = Receiver<B>;
    type Burst = B::Burst;

    #[inline(always)]
    unsafe fn run<L: Level>(queue: &mut Receiver<B>, burst: B::Burst, limit: usize) -> usize {
        let mut at = Progress {
            burst,
            rows: 0,
            limit,
            bytes: 0,
        };
        // SAFETY: the burst has `limit` rows, and neither call passes it.
        unsafe {
            while at.rows < limit {
                if L::VECTOR {
                    match queue.stretch::<L, GENERAL>(&mut at) {
                        None => break,
                        Some(0) => {}
                        Some(_) => continue,
                    }
                }
                if !queue.one::<GENERAL>(&mut at) {
                    break;
                }
            }
        }
        // First the completions, so that there is one free for each descriptor posted.
        queue.inbox.finish(at.rows, at.bytes);
        if queue.ring.is_hungry() && !queue.ring.refill::<L, GENERAL>() {
            queue.inbox.counters.no_buffer.add(1);
        }
        at.rows
    }
}

impl<B: RxBuffers> Receiver<B> {
    /// Whether a burst would find nothing to do.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        !self.inbox.reader.has_more() && !self.ring.is_hungry()
    }

    /// Takes one completion. Returns false if the burst must end.
    ///
    /// # Safety
    /// The burst has another row.
    #[inline(always)]
    unsafe fn one<const GENERAL: bool>(&mut self, at: &mut Progress<B>) -> bool {
        let Some(completion) = self.inbox.peek(self.ring.outstanding()) else {
            return false;
        };
        let Some(&head) = self.ring.heads().first() else {
            self.inbox.fault = Some(Fault::Nonsense("a completion has no descriptor"));
            return false;
        };
        self.inbox.reader.pass();
        let len = completion.frame.len.wrapping_sub(self.inbox.trim);
        if completion.failure.is_some() || len > self.ring.room() {
            return self.lose(&completion);
        }
        // SAFETY: the row is free, the head is consumed below, and the length fits.
        unsafe {
            self.ring.buffers.deliver(
                at.burst,
                at.rows,
                head,
                Arrival {
                    len,
                    ..completion.frame
                },
            );
            if GENERAL && len > self.ring.head_room() {
                self.ring.chain(at.burst, at.rows, 0, len);
            }
            if let Some(extras) = completion.extras {
                self.ring.buffers.annotate(at.burst, at.rows, extras);
            }
        }
        self.ring.consume(1);
        at.rows += 1;
        at.bytes += u64::from(len);
        true
    }

    /// Passes the descriptor of a frame that cannot be delivered.
    #[cold]
    fn lose(&mut self, completion: &Completion) -> bool {
        match completion.failure {
            Some(failure) if !self.inbox.fail(failure) => return false,
            Some(_) => {}
            None => self.inbox.error("its length is impossible"),
        }
        self.ring.skip();
        true
    }
}
