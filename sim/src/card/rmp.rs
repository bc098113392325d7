//! RMPs: rings from which several RQs take their WQEs.

use std::mem;

use super::bus::Memory;
use super::cq::Cq;
use super::cqe::RxCqe;
use super::rq::Rq;

#[derive(Default)]
pub(crate) struct Rmp<M> {
    pub ring: M,
    pub record: M,
    /// The WQEs used, and those known to be posted.
    pub progress: [u16; 2],
    /// The RQ whose completions come last in this step, its CQ, and each with the bytes of its checksum.
    slow: Option<(usize, usize)>,
    late: Vec<(RxCqe, Vec<u8>)>,
}

impl<M: Memory> Rmp<M> {
    pub fn new(ring: M, record: M) -> Self {
        Self {
            ring,
            record,
            ..Self::default()
        }
    }

    /// Gives the ring to an RQ for one frame, or takes it back.
    pub fn swap(&mut self, rq: &mut Rq<M>) {
        mem::swap(&mut self.ring, &mut rq.context.ring);
        mem::swap(&mut self.record, &mut rq.context.record);
        self.progress = rq.replace_progress(self.progress);
    }

    /// Holds back the completions of the step's first RQ, so that those of the others overtake them.
    pub fn delays(&mut self, (rq, cq): (usize, usize), completion: RxCqe, summed: &[u8]) -> bool {
        let is_slow = self.slow.get_or_insert((rq, cq)).0 == rq;
        if is_slow {
            self.late.push((completion, summed.to_vec()));
        }
        is_slow
    }

    pub fn end_step(&mut self, cqs: &mut slab::Slab<Cq<M>>) {
        let Some((_, cq)) = self.slow.take() else {
            return;
        };
        for (completion, summed) in self.late.drain(..) {
            // An overrun is reported by the completion queue itself.
            _ = cqs[cq].push_received(completion, &summed);
        }
    }
}
