//! The send burst: frees what has gone, writes descriptors, and rings the doorbell.
//!
//! `general` is the reference, and sends anything. `plain` takes ordinary packets from the front
//! of the burst, in vectors, and leaves it the rest.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use pollux_ethdev::driver::TxCounters;

use super::completions::{News, Source, Trouble};
use super::descriptor::{Draft, Operation};
use super::dump;
use super::gauge;
use super::held::Held;
use super::plan::Rules;
use super::ring::Ring;
use crate::buffers::TxBuffers;
use crate::cq::Failure;
use crate::report::Reporter;
use crate::simd::{Level, Routine};

/// Why a queue cannot go on as it is.
#[derive(Debug, Clone)]
pub(super) enum Fault {
    /// The card stopped at this descriptor.
    Failed(Failure, Box<[u8]>),
    /// The completion ring cannot be believed.
    Nonsense(&'static str),
    /// Only the last attempt to make it ready failed.
    NotReady,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(failure, descriptor) => {
                write!(f, "{failure}, in {}", dump::Words(descriptor))
            }
            Self::Nonsense(what) => f.write_str(what),
            Self::NotReady => f.write_str("the queue is not ready"),
        }
    }
}

pub(super) struct Sender<B: TxBuffers> {
    pub(super) ring: Ring,
    pub(super) held: Held<B>,
    pub(super) source: Source,
    pub(super) rules: Rules,
    /// Set by a burst, which then ends.
    pub(super) fault: Option<Box<Fault>>,
    pub(super) counters: Arc<TxCounters>,
    pub(super) reporter: Reporter,
}

pub(super) struct Transmit<B>(PhantomData<B>);

impl<B: TxBuffers> Routine for Transmit<B> {
    type Queue = Sender<B>;
    type Burst = B::Burst;

    #[inline(always)]
    unsafe fn run<L: Level>(queue: &mut Sender<B>, burst: B::Burst, count: usize) -> usize {
        if queue.rules.looks_ahead {
            queue.ring.look_ahead(count);
        }
        if !queue.reap() {
            return 0;
        }
        let (frames, mut bytes) = (queue.ring.frames(), 0);
        // SAFETY: the burst has `count` packets, and each is taken once.
        let rows = unsafe {
            let plain = queue.plain::<L>(burst, count, &mut bytes);
            if plain < count {
                queue.general(burst, plain..count)
            } else {
                plain
            }
        };
        queue.ring.announce(queue.held.added());
        queue.publish();
        queue
            .counters
            .packets
            .add(queue.ring.frames().wrapping_sub(frames).into());
        queue.counters.bytes.add(bytes);
        rows
    }
}

impl<B: TxBuffers> Sender<B> {
    /// Brings the gauge up to date.
    #[inline(always)]
    pub(super) fn publish(&self) {
        gauge::publish(&self.counters, self.held.added(), self.held.len());
    }

    /// Frees what the card has sent. Returns false on finding a fault.
    #[inline(always)]
    pub(super) fn reap(&mut self) -> bool {
        let news = self.source.poll();
        self.heed(news)
    }

    #[inline(always)]
    pub(super) fn heed(&mut self, news: News) -> bool {
        let mut trouble = news.trouble;
        if let Some(index) = news.sent {
            match self.ring.complete(index) {
                // SAFETY: the card has reported these buffers' descriptors.
                Some(note) if unsafe { self.held.free_until(note.held) } => {}
                _ => trouble = Some(Trouble::Nonsense),
            }
        }
        trouble.map(|trouble| self.note_trouble(trouble)).is_none()
    }

    #[cold]
    fn note_trouble(&mut self, trouble: Trouble) {
        self.publish();
        let failed = match trouble {
            Trouble::Failed(index, failure) => self
                .ring
                .fail(index)
                .map(|bytes| Fault::Failed(failure, bytes.into())),
            Trouble::Nonsense => None,
        };
        self.fault = Some(Box::new(failed.unwrap_or(Fault::Nonsense(
            "a completion is for no descriptor in flight",
        ))));
    }

    /// Has the card report the last few packets, which asked for no completion.
    pub(super) fn ask_for_completion(&mut self) {
        if self.held.len() > 0
            && !self.ring.awaits_more_than(self.held.freed())
            && self.ring.has_room(1)
        {
            let draft = Draft {
                start: self.ring.next(),
                units: 1,
            };
            // SAFETY: there is room, and this descriptor is only its control unit.
            unsafe {
                self.ring
                    .commit(draft, Operation::Nothing, 0, self.held.added())
            };
            self.ring.announce(self.held.added());
        }
    }
}
