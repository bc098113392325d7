//! The commands of RQs and SQs, where those are the ends of a hairpin.

use slab::Slab;

use super::Status::BadParameter;
use super::field::{Field, fields};
use super::memory::PAGE_LIST;
use super::{Command, Host, Id, Kind, Verdict, sq, wq};
use crate::card::caps::LOG_HAIRPIN_BYTES;
use crate::card::hairpin::Hairpin;
use crate::card::rq::QueueState;

fields! {
    at 0x100;
    BUFFER_TYPE = 0x15:3, PEER_RQ = 0x68:24, PEER_OF_SQ = 0x90:16, PEER_SQ = 0xa8:24, PEER_OF_RQ = 0xd0:16,
}
fields! { at 0x280; LOG_FRAMES = 0x123:5, LOG_BYTES = 0x12b:5 }

/// A frame takes whole strides of the buffer.
pub(super) const LOG_STRIDE: u32 = 6;

/// Where a queue names the other end's function and number.
fn peer_fields(kind: Kind) -> [Field; 2] {
    match kind {
        Kind::Rq => [PEER_OF_RQ, PEER_SQ],
        _ => [PEER_OF_SQ, PEER_RQ],
    }
}

impl<H: Host> Command<'_, H> {
    fn hairpins(&mut self, kind: Kind) -> &mut Slab<Hairpin> {
        match kind {
            Kind::Rq => &mut self.card.hairpin_rqs,
            _ => &mut self.card.hairpin_sqs,
        }
    }

    pub(super) fn is_hairpin(&mut self, id: Id) -> bool {
        let object = self.objects().get(id);
        object.is_some_and(|it| wq::HAIRPIN.is_set(&it.context))
    }

    pub(super) fn create_hairpin(&mut self, kind: Kind) -> Verdict {
        BadParameter.unless(self.caps().hairpin, "this card has no hairpin queues")?;
        self.forbid(&[wq::STATE], "a queue must be made in reset")?;
        self.forbid(
            &[BUFFER_TYPE],
            "a hairpin's buffer is the card's own, and not locked",
        )?;
        let (frames, bytes) = (self.get(LOG_FRAMES), self.get(LOG_BYTES));
        let fits = LOG_HAIRPIN_BYTES.contains(&bytes) && frames + LOG_STRIDE <= bytes;
        BadParameter.unless(fits, "a hairpin cannot have that size")?;
        let mut queue = Hairpin {
            room: (1 << frames, 1 << bytes),
            ..Hairpin::default()
        };
        if kind == Kind::Rq {
            queue.counter = self.need_counter(self.input)?;
        } else {
            BadParameter.unless(self.get(sq::TIS_COUNT) == 1, "an SQ has one TIS")?;
            self.need(Kind::Tis, self.get(sq::TIS))?;
            queue.domain = self.domain_of_tis();
        }
        let id = self.vacant(kind)?;
        queue.name = (self.function, id.1);
        self.note("hairpin");
        let index = self.hairpins(kind).insert(queue);
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    pub(super) fn modify_hairpin(&mut self, id: Id) -> Verdict {
        let (index, kind) = (self.object(id)?.index, id.0);
        let (state, own) = {
            let it = &self.hairpins(kind)[index];
            (it.state, it.room)
        };
        let next = self.next_state(state)?;
        self.changed(id, wq::CHANGES, &[])?;
        if (state, next) == (QueueState::Reset, QueueState::Ready) {
            let [function, number] = peer_fields(kind).map(|it| self.get(it));
            let peer = (function as usize, number);
            let others = self.hairpins(if kind == Kind::Rq { Kind::Sq } else { Kind::Rq });
            let fits = others
                .iter()
                .any(|(_, it)| (it.name, it.room) == (peer, own));
            BadParameter.unless(fits, "its peer is no hairpin queue of the same size")?;
            self.hairpins(kind)[index].peer = peer;
        }
        self.hairpins(kind)[index].state = next;
        Ok(())
    }

    pub(super) fn query_hairpin(&mut self, kind: Kind) -> Verdict {
        let index = self.reply_context(kind, wq::CONTEXT)?;
        let state = self.hairpins(kind)[index].state;
        self.reply(wq::STATE, wq::code_of(state));
        Ok(())
    }

    pub(super) fn destroy_hairpin(&mut self, kind: Kind) -> Verdict {
        let index = self.remove_subject(kind)?;
        self.card.count_drops();
        self.hairpins(kind).remove(index);
        Ok(())
    }
}
