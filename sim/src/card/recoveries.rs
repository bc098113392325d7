//! Which receive queues are down only for the moment.
//!
//! A capture's frame waits for a queue that has failed, as its driver will bring it back. It does
//! not wait for one that was stopped or never started, which may stay so for ever.

use super::cq::Cq;
use super::rq::{QueueState, Rq};
use super::slab::Slab;

/// Some drivers never recover.
const PATIENCE_NANOSECONDS: u64 = 10_000_000_000;

struct Recovery {
    queue: u32,
    began: u64,
    overdue: bool,
}

#[derive(Default)]
pub(super) struct Recoveries(Vec<Recovery>);

fn has_failed(rq: &Rq, cq: &Cq) -> bool {
    rq.state == QueueState::Error || cq.broken
}

fn works(rq: &Rq, cq: &Cq) -> bool {
    rq.state == QueueState::Ready && !cq.broken
}

impl Recoveries {
    /// Ends a step. Queues fail only in one, so none is reset before this has seen it.
    pub fn observe(&mut self, rqs: &Slab<Rq>, cqs: &Slab<Cq>, now: u64) {
        let down = || rqs.values().filter(|rq| !works(rq, &cqs[rq.shape.cq]));
        self.0.retain_mut(|recovery| {
            recovery.overdue = now - recovery.began > PATIENCE_NANOSECONDS;
            down().any(|rq| rq.shape.number == recovery.queue)
        });
        for rq in down() {
            if has_failed(rq, &cqs[rq.shape.cq]) && self.of(rq).is_none() {
                self.0.push(Recovery {
                    queue: rq.shape.number,
                    began: now,
                    overdue: false,
                });
            }
        }
    }

    fn of(&self, rq: &Rq) -> Option<&Recovery> {
        self.0
            .iter()
            .find(|recovery| recovery.queue == rq.shape.number)
    }

    /// Whether the queue takes frames, or soon will.
    #[inline(never)]
    pub fn is_worth_waiting_for(&self, rq: &Rq, cq: &Cq) -> bool {
        works(rq, cq)
            || self
                .of(rq)
                .map_or(has_failed(rq, cq), |recovery| !recovery.overdue)
    }
}
