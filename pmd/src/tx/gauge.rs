//! How full a send queue is, for threads other than the one that sends.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex};

use pollux_ethdev::driver::TxCounters;

use super::completions::Group;
use super::notes::Notes;
use crate::cq::{Cursor, opcode};
use crate::hw::Cq;
use crate::lock;

/// A view of a [`Tx`](super::Tx) that only reads, so any thread may use it during a burst. It stays
/// valid across recoveries, and reads zero once the queue has gone.
pub struct TxGauge {
    counters: Arc<TxCounters>,
    descriptors: usize,
    /// No burst takes this lock, unless it replaces the rings.
    reports: Mutex<Option<Reports>>,
}

/// Where the card's reports wait until the sender reaps them.
pub(super) struct Reports {
    pub(super) cq: Arc<Cq>,
    pub(super) group: Option<Arc<Group>>,
    pub(super) qpn: u32,
    pub(super) notes: Notes,
}

impl TxGauge {
    pub(super) fn new(counters: Arc<TxCounters>, descriptors: u32) -> Arc<Self> {
        publish(&counters, 0, 0);
        Arc::new(Self {
            counters,
            descriptors: descriptors as usize,
            reports: Mutex::new(None),
        })
    }

    /// The most buffers in flight.
    pub fn descriptors(&self) -> usize {
        self.descriptors
    }

    /// The buffers accepted that the card has not yet reported. During a burst it is as of the
    /// burst before.
    pub fn in_flight(&self) -> usize {
        let reports = lock(&self.reports);
        let Some(reports) = reports.as_ref() else {
            return 0;
        };
        let reaped = reports.consumer_index();
        let reported = reports.last_sent(reaped).map(|it| reports.notes.get(it));
        let counts = self.counters.position.load(Ordering::Relaxed);
        let (added, held) = (counts as u16, (counts >> 16) as u16);
        fence(Ordering::Acquire);
        // Once a CQE is reaped, it and its note may be written again.
        match reported.filter(|_| reports.consumer_index() == reaped) {
            Some(note) => held.min(added.wrapping_sub(note.held)).into(),
            None => held.into(),
        }
    }

    pub(super) fn watch(&self, reports: Option<Reports>) {
        *lock(&self.reports) = reports;
    }
}

/// Tells the gauge the sender's count of buffers taken, and how many of them are in flight.
#[inline(always)]
pub(super) fn publish(counters: &TxCounters, added: u16, held: usize) {
    let counts = u64::from(added) | (held as u64) << 16;
    counters.position.store(counts, Ordering::Relaxed);
}

impl Reports {
    /// How far the sender has read, as it last told the card.
    fn consumer_index(&self) -> u32 {
        // SAFETY: the record lives as long as the CQ, and is written a whole word at a time.
        let index = unsafe { self.cq.ring().doorbell_record.read_volatile() };
        fence(Ordering::Acquire);
        u32::from_be(index)
    }

    /// The index of the last WQE that the CQEs from `start` on report as sent.
    fn last_sent(&self, start: u32) -> Option<u16> {
        // SAFETY: `self` keeps the ring alive, and this cursor only polls, which disturbs no reader.
        let mut cursor = unsafe { Cursor::new(self.cq.ring().into()) };
        cursor.advance(start);
        let shared = self.group.as_ref();
        (0..cursor.count())
            .map_while(|ahead| cursor.poll(ahead))
            .filter(|tail| shared.is_none() || tail.queue_number() == self.qpn)
            .take_while(|tail| tail.opcode() == opcode::SENT)
            .last()
            .map(|tail| tail.counter())
            .or_else(|| shared?.last_sorted(self.qpn))
    }
}
