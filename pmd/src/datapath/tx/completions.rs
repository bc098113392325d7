//! A send queue's CQEs, from a CQ of its own or one that it shares.

use std::sync::{Arc, Mutex};

use pollux_ethdev::{Error, Result};

use crate::datapath::cq::Cq;
use crate::lock;
use crate::memory::CardRing;
use crate::prm::{CQE_SIZE, CqError, CqLayout, CqeTail, cqe_opcode};

/// What a queue's CQEs have said, with the indices of WQEs.
#[derive(Clone, Copy, Default)]
pub(super) struct TxCompletions {
    /// The last that was sent.
    pub(super) sent: Option<u16>,
    pub(super) stop: Option<Stop>,
}

/// The first CQE that is not for a sent WQE.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub(super) wqe: u16,
    pub(super) opcode: u8,
    /// Meaningful if it is an error.
    pub(super) error: CqError,
}

impl TxCompletions {
    #[inline(always)]
    fn add(&mut self, cq: &Cq, tail: CqeTail) {
        let (wqe, opcode) = (tail.wqe_counter(), tail.opcode());
        if self.stop.is_none() && opcode == cqe_opcode::SENT {
            self.sent = Some(wqe);
        } else {
            let error = cq.read(0).error();
            self.stop.get_or_insert(Stop { wqe, opcode, error });
        }
    }
}

/// Shows `each` the CQEs that wait, and releases them.
#[inline(always)]
fn read_all(cq: &mut Cq, mut each: impl FnMut(&Cq, CqeTail)) {
    let mut next = *cq;
    // A send queue's CQEs are never wide.
    next.ring.entry_size = CQE_SIZE as u32;
    while let Some(tail) = next.poll(CqLayout::Basic, 0) {
        each(&next, tail);
        next.advance(1);
    }
    if next.index != cq.index {
        cq.index = next.index;
        cq.publish();
    }
}

/// What a CQ of one queue has said since the last call.
#[inline(always)]
pub(super) fn poll(cq: &mut Cq) -> TxCompletions {
    let mut completions = TxCompletions::default();
    read_all(cq, |cq, tail| completions.add(cq, tail));
    completions
}

/// The queues that share a CQ. Whichever polls sorts the CQEs for all.
#[derive(Default)]
pub(crate) struct Group(Mutex<Members>);

#[derive(Default)]
struct Members {
    /// How far the CQ has been read.
    index: u32,
    /// The CQEs that members have reserved.
    reserved: u32,
    /// By SQ number.
    mailboxes: Vec<(u32, TxCompletions)>,
}

impl Members {
    fn mailbox(&mut self, sqn: u32) -> Option<&mut TxCompletions> {
        self.mailboxes
            .iter_mut()
            .find(|it| it.0 == sqn)
            .map(|it| &mut it.1)
    }

    fn collect(&mut self, ring: CardRing, sqn: u32) -> TxCompletions {
        let mut cq = Cq {
            ring,
            index: self.index,
        };
        read_all(&mut cq, |cq, tail| {
            if let Some(completions) = self.mailbox(tail.sqn()) {
                completions.add(cq, tail);
            }
        });
        self.index = cq.index;
        self.mailbox(sqn).map(std::mem::take).unwrap_or_default()
    }
}

impl Group {
    /// Reserves `entries` of the CQ for an SQ.
    pub(crate) fn join(
        self: Arc<Self>,
        ring: CardRing,
        sqn: u32,
        entries: u32,
    ) -> Result<Membership> {
        let mut members = lock(&self.0);
        if members.reserved + entries > ring.entries {
            return Err(Error::invalid(
                "the group's completion queue is too small for this queue; set up its largest queue first",
            ));
        }
        members.reserved += entries;
        members.mailboxes.push((sqn, TxCompletions::default()));
        drop(members);
        Ok(Membership {
            group: self,
            ring,
            sqn,
            entries,
        })
    }

    /// The last WQE of an SQ that was sent, among the CQEs that other queues have read for it.
    pub(super) fn last_sorted(&self, sqn: u32) -> Option<u16> {
        lock(&self.0).mailbox(sqn)?.sent
    }
}

pub(crate) struct Membership {
    pub(super) group: Arc<Group>,
    ring: CardRing,
    sqn: u32,
    entries: u32,
}

impl Membership {
    /// While another thread reads the CQ, there is nothing.
    pub(super) fn poll(&self) -> TxCompletions {
        let members = self.group.0.try_lock();
        members
            .map(|mut it| it.collect(self.ring, self.sqn))
            .unwrap_or_default()
    }

    /// As `poll`, but waits its turn.
    pub(super) fn drain(&self) -> TxCompletions {
        lock(&self.group.0).collect(self.ring, self.sqn)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut members = lock(&self.group.0);
        members.mailboxes.retain(|it| it.0 != self.sqn);
        members.reserved -= self.entries;
    }
}
