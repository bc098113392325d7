//! The commands of SQs, and of the TISs through which they send.

use super::Status::{BadOperation, BadParameter};
use super::commands::commands;
use super::field::fields;
use super::memory::PAGE_LIST;
use super::{Command, Host, Kind, Verdict, wq};
use crate::card::caps::MultiPacket;
use crate::card::rq::QueueState;
use crate::card::sq::{Sq, SqContext};

commands! {
    pub(super) fn find;
    CREATE_SQ = 0x904, create_sq, PAGE_LIST;
    MODIFY_SQ = 0x905, modify_sq, PAGE_LIST;
    DESTROY_SQ = 0x906, destroy_sq, 16;
    QUERY_SQ = 0x907, query_sq, 16;
    CREATE_TIS = 0x912, create_tis, tis::BYTES;
    MODIFY_TIS = 0x913, modify_tis, tis::BYTES;
    DESTROY_TIS = 0x914, destroy_tis, 16;
    QUERY_TIS = 0x915, query_tis, 16;
}

fields! {
    at 0x100;
    MASTER = 0x1:1, pub FLUSH = 0x3:1, pub ALLOW_MPW = 0x4:1, INLINE_MODE = 0x5:3,
    pub ALLOW_SWP = 0xd:1, NON_WIRE = 0xf:1, STATIC = 0x10:1, pub RATE_INDEX = 0xf0:16,
    pub TIS_COUNT = 0x100:16, pub TIS = 0x168:24,
}
/// The bit of a modify command's mask.
pub(crate) const CHANGES_RATE: u32 = 0;
pub(crate) const LOG_WQEBB_BYTES: u32 = 6;

pub(crate) mod tis {
    pub const BYTES: usize = 192;
    super::fields! {
        at 0x100;
        pub CONTEXT = 0x0:1280, pub STRICT_AFFINITY = 0x0:1, pub TLS = 0x1:1, pub AFFINITY = 0x4:4,
        pub PRIORITY = 0xc:4, pub DOMAIN = 0x128:24, pub UNDERLAY = 0x148:24,
    }
    super::fields! { pub QUERIED = 0x80:1280 }
}

impl<H: Host> Command<'_, H> {
    fn check_sq_abilities(&self) -> Verdict {
        if !self.caps().clock_queue {
            let reason = "this function has no cross-channel, static or non-wire SQs";
            self.forbid(&[MASTER, wq::SLAVE, NON_WIRE, STATIC], reason)?;
        }
        let is_alike = |field| self.is_set(field) == self.is_set(wq::SLAVE);
        let reason = "a clock queue is a static, non-wire slave, and no other SQ is any of those";
        BadParameter.unless(is_alike(NON_WIRE) && is_alike(STATIC), reason)?;
        let shape = (self.get(wq::TYPE), self.get(wq::LOG_WQE_BYTES));
        BadParameter.unless(
            shape == (wq::CYCLIC, LOG_WQEBB_BYTES),
            "an SQ is a cyclic ring of WQEBBs",
        )?;
        BadParameter.unless(self.get(INLINE_MODE) <= 3, "there is no such inline mode")?;
        if self.caps().multi_packet == MultiPacket::None {
            self.forbid(&[ALLOW_MPW], "this card has no multi-packet send")?;
        }
        if !self.caps().software_parser {
            self.forbid(&[ALLOW_SWP], "this card has no software parser")?;
        }
        Ok(())
    }

    fn create_sq(&mut self) -> Verdict {
        BadOperation.unless(
            self.may_send_raw(),
            "its user context lacks the right to send",
        )?;
        if self.is_set(wq::HAIRPIN) {
            return self.create_hairpin(Kind::Sq);
        }
        self.check_sq_abilities()?;
        let is_clock = self.is_set(NON_WIRE);
        match self.get(TIS_COUNT) {
            0 if is_clock => {}
            // Linux keeps one without, for WQEs that send nothing.
            0 => self.kernel_only()?,
            1 => _ = self.need(Kind::Tis, self.get(TIS))?,
            _ => return Err(BadParameter.because("an SQ has one TIS")),
        }
        let (rate, ring) = (self.rate(self.get(RATE_INDEX), is_clock)?, self.ring()?);
        let context = SqContext {
            uar: self.need(Kind::Uar, self.get(wq::UAR))?,
            number: self.vacant(Kind::Sq)?.1,
            pd: ring.pd,
            user_index: self.get(wq::USER_INDEX),
            cq: ring.cq,
            ring: ring.ring,
            record: ring.record,
            wqebbs: ring.depth,
            flushes: self.is_set(FLUSH),
            allows_mpw: self.is_set(ALLOW_MPW),
            allows_swp: self.is_set(ALLOW_SWP),
            real_time: ring.real_time,
            enables_others: self.is_set(MASTER),
            is_of_qp: false,
        };
        self.note_flags(&[(FLUSH, "flush"), (ALLOW_MPW, "mpw"), (ALLOW_SWP, "swp")]);
        self.note_flags(&[(MASTER, "master"), (NON_WIRE, "clock")]);
        let id = (Kind::Sq, context.number);
        let index = self.card.sqs.insert(Sq::new(context, self.function));
        self.card.sqs[index].clock = is_clock.then(Default::default);
        self.card.sqs[index].limit_rate(rate);
        self.card.sqs[index].domain = self.domain_of_tis();
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    pub(super) fn domain_of_tis(&mut self) -> u32 {
        let tis = (Kind::Tis, self.get(TIS));
        self.objects()
            .get(tis)
            .map_or(0, |it| tis::DOMAIN.get(&it.context))
    }

    fn modify_sq(&mut self) -> Verdict {
        let id = self.subject(Kind::Sq);
        if self.is_hairpin(id) {
            return self.modify_hairpin(id);
        }
        let index = self.object(id)?.index;
        let state = self.next_state(self.card.sqs[index].state)?;
        let context = self.changed(id, wq::CHANGES, &[(CHANGES_RATE, &[RATE_INDEX])])?;
        if self.is_set(wq::CHANGES) {
            let rate = self.rate(RATE_INDEX.get(&context), NON_WIRE.is_set(&context))?;
            self.card.sqs[index].limit_rate(rate);
        }
        if state == QueueState::Reset {
            self.card.abandon_sends(index);
        }
        self.card.sqs[index].enter(state);
        self.object(id)?.context = context;
        Ok(())
    }

    fn query_sq(&mut self) -> Verdict {
        if self.is_hairpin(self.subject(Kind::Sq)) {
            return self.query_hairpin(Kind::Sq);
        }
        let index = self.reply_context(Kind::Sq, wq::CONTEXT)?;
        let sq = &self.card.sqs[index];
        let (state, consumed, pending) = (sq.state, sq.consumed, sq.pending());
        self.reply(wq::STATE, wq::code_of(state));
        self.reply(wq::CONSUMED, consumed);
        self.reply(wq::POSTED, consumed.wrapping_add(pending));
        Ok(())
    }

    fn destroy_sq(&mut self) -> Verdict {
        if self.is_hairpin(self.subject(Kind::Sq)) {
            return self.destroy_hairpin(Kind::Sq);
        }
        let index = self.remove_subject(Kind::Sq)?;
        self.card.destroy_sq(index);
        Ok(())
    }

    fn create_tis(&mut self) -> Verdict {
        self.forbid(
            &[tis::TLS, tis::UNDERLAY],
            "this card has neither TLS nor IPoIB",
        )?;
        self.need(Kind::TransportDomain, self.get(tis::DOMAIN))?;
        self.add_plain(Kind::Tis)
    }

    /// The port has one traffic class and is in no bond, so none of these moves a frame.
    fn modify_tis(&mut self) -> Verdict {
        let (id, priority) = (self.subject(Kind::Tis), &[tis::PRIORITY][..]);
        let changeable = [
            (0, priority),
            (1, &[tis::STRICT_AFFINITY]),
            (2, &[tis::AFFINITY]),
        ];
        self.object(id)?.context = self.changed(id, wq::CHANGES, &changeable)?;
        Ok(())
    }

    fn query_tis(&mut self) -> Verdict {
        let context = self.object(self.subject(Kind::Tis))?.context.clone();
        tis::QUERIED.set_bytes(self.output, tis::CONTEXT.bytes(&context));
        Ok(())
    }

    fn destroy_tis(&mut self) -> Verdict {
        self.remove_subject(Kind::Tis).map(drop)
    }
}
