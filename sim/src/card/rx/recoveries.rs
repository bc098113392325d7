//! Which receive queues are down only for the moment.
//!
//! A capture's frame waits for a queue that has failed, as its driver will bring it back. It does
//! not wait for one that was stopped or never started, which may stay so for ever.

use slab::Slab;

use crate::card::cq::Cq;
use crate::card::rq::{QueueState, Rq};

/// Some drivers never recover.
const PATIENCE_NANOSECONDS: u64 = 10_000_000_000;

struct Recovery {
    queue: u32,
    began: u64,
    overdue: bool,
}

#[derive(Default)]
pub(crate) struct Recoveries(Vec<Recovery>);

fn has_failed<M>(rq: &Rq<M>, cq: &Cq<M>) -> bool {
    rq.state == QueueState::Error || cq.broken
}

fn works<M>(rq: &Rq<M>, cq: &Cq<M>) -> bool {
    rq.state == QueueState::Ready && !cq.broken
}

impl Recoveries {
    /// Ends a step. Queues fail only in one, so none is reset before this has seen it.
    pub fn observe<M>(&mut self, rqs: &Slab<Rq<M>>, cqs: &Slab<Cq<M>>, now: u64) {
        let all = || rqs.iter().map(|(_, rq)| rq);
        let down = || all().filter(|rq| !works(rq, &cqs[rq.context.cq]));
        self.0.retain_mut(|recovery| {
            recovery.overdue = now - recovery.began > PATIENCE_NANOSECONDS;
            down().any(|rq| rq.context.number == recovery.queue)
        });
        for rq in down() {
            if has_failed(rq, &cqs[rq.context.cq]) && self.of(rq).is_none() {
                self.0.push(Recovery {
                    queue: rq.context.number,
                    began: now,
                    overdue: false,
                });
            }
        }
    }

    fn of<M>(&self, rq: &Rq<M>) -> Option<&Recovery> {
        self.0.iter().find(|it| it.queue == rq.context.number)
    }

    /// Whether the queue takes frames, or soon will.
    #[inline(never)]
    pub fn is_worth_waiting_for<M>(&self, rq: &Rq<M>, cq: &Cq<M>) -> bool {
        works(rq, cq) || self.of(rq).map_or(has_failed(rq, cq), |it| !it.overdue)
    }
}
