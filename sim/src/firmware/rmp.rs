//! The commands of RMPs, the rings that RQs share.

use super::Status::BadParameter;
use super::commands::commands;
use super::field::fields;
use super::memory::PAGE_LIST;
use super::{Command, Host, Kind, Verdict, rq, wq};
use crate::card::rmp::Rmp;
use crate::card::rq::{QueueState, RqContext};

commands! {
    pub(super) fn find;
    CREATE_RMP = 0x90c, create_rmp, PAGE_LIST;
    DESTROY_RMP = 0x90e, destroy_rmp, 16;
}

fields! { at 0x100; BASIC_CYCLIC = 0x20:1, RMPN = 0x88:24 }

impl<H: Host> Command<'_, H> {
    fn create_rmp(&mut self) -> Verdict {
        if !self.is_set(BASIC_CYCLIC) {
            return self.create_srq(Kind::Rmp, wq::LOG_DEPTH, wq::PD);
        }
        BadParameter.unless(self.caps().shared_rings, "this card has no shared rings")?;
        let is_ready = wq::state_of(self.get(wq::STATE)) == Some(QueueState::Ready);
        BadParameter.unless(is_ready, "a shared ring is made ready")?;
        BadParameter.unless(self.get(wq::TYPE) == wq::CYCLIC, "a shared ring is cyclic")?;
        self.check_receive_wqe()?;
        let (id, (ring, record)) = (self.vacant(Kind::Rmp)?, self.ring_memory()?);
        let index = self.card.rmps.insert(Rmp::new(ring, record));
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    fn destroy_rmp(&mut self) -> Verdict {
        let is_cyclic = BASIC_CYCLIC.is_set(&self.object(self.subject(Kind::Rmp))?.context);
        let index = self.remove_subject(Kind::Rmp)?;
        if is_cyclic {
            self.card.rmps.remove(index);
        }
        Ok(())
    }

    /// What a new RQ has of the RMP that it names.
    pub(super) fn shared_ring(&mut self) -> Verdict<RqContext<H::Memory>> {
        self.forbid(
            &[rq::FLUSH, wq::LIMIT],
            "an RQ can neither flush nor watch a shared ring",
        )?;
        let (index, id) = (
            self.need(Kind::Rmp, self.get(RMPN))?,
            (Kind::Rmp, self.get(RMPN)),
        );
        let made = &self.object(id)?.context;
        BadParameter.unless(
            BASIC_CYCLIC.is_set(made),
            "an RQ can share only a cyclic ring",
        )?;
        Ok(RqContext {
            rmp: Some(index),
            ..rq::shape_of(made)
        })
    }
}
