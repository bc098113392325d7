//! The commands of RQs, and of the counters of frames for which they had no buffer.

use super::Status::{BadOperation, BadParameter};
use super::commands::commands;
use super::field::fields;
use super::memory::PAGE_LIST;
use super::objects::KERNEL;
use super::{Command, Host, Kind, Verdict, wq};
use crate::card::caps::{LOG_LEAST_STRIDING_BYTES, LOG_STRIDE_BYTES, MAX_RECEIVE_WQE_BYTES};
use crate::card::rq::{Mprq, QueueCounter, Rq, RqContext};

commands! {
    pub(super) fn find;
    ALLOC_Q_COUNTER = 0x771, alloc_q_counter, 16;
    DEALLOC_Q_COUNTER = 0x772, dealloc_q_counter, 16;
    QUERY_Q_COUNTER = 0x773, query_q_counter, 32;
    SET_DELAY_DROP_PARAMS = 0x910, set_delay_drop_params, 16;
    CREATE_RQ = 0x908, create_rq, PAGE_LIST;
    MODIFY_RQ = 0x909, modify_rq, PAGE_LIST;
    DESTROY_RQ = 0x90a, destroy_rq, 16;
    QUERY_RQ = 0x90b, query_rq, 16;
}

fields! {
    at 0x100;
    pub DELAY_DROP = 0x1:1, pub KEEP_FCS = 0x2:1, pub KEEP_VLAN = 0x3:1, SHARED_RING = 0x4:4,
    pub FLUSH = 0xd:1, pub COUNTER = 0x60:8,
}
fields! {
    at 0x280;
    pub PAD_END = 0x5:2, pub LOG_STRIDES = 0x134:4, pub SHIFT = 0x138:1,
    pub LOG_STRIDE_SIZE = 0x13d:3,
}
fields! { pub DELAY = 0x70:16, CLEAR = 0xc0:1, pub QUERIED_COUNTER = 0xf8:8, pub OUT_OF_BUFFER = 0x180:32 }

/// Bits of a modify command's mask.
const CHANGES_LIMIT: u32 = 0;
pub(crate) const CHANGES_VLAN: u32 = 1;
const CHANGES_FCS: u32 = 2;
pub(crate) const CHANGES_COUNTER: u32 = 3;
/// [`LOG_STRIDES`] counts from here, in two's complement.
pub(crate) const USUAL_LOG_STRIDES: u32 = 9;

/// What a command that makes an RQ or an RMP says of the ring, but for its memory.
pub(super) fn shape_of<M: Default>(command: &[u8]) -> RqContext<M> {
    RqContext {
        pd: wq::PD.get(command),
        depth: 1 << wq::LOG_DEPTH.get(command),
        log_wqe_bytes: wq::LOG_WQE_BYTES.get(command),
        pad_end: PAD_END.is_set(command),
        ..RqContext::default()
    }
}

impl<H: Host> Command<'_, H> {
    fn mprq(&self) -> Verdict<Option<Mprq>> {
        let fewest = match (self.get(wq::TYPE), self.caps().min_log_strides) {
            (wq::CYCLIC, _) => return Ok(None),
            (wq::CYCLIC_STRIDING, Some(fewest)) => fewest,
            _ => return Err(BadParameter.because("this card lacks that type of RQ")),
        };
        let log_strides = (self.get(LOG_STRIDES) + 6) % 16 + USUAL_LOG_STRIDES - 6;
        let log_bytes = LOG_STRIDE_BYTES.start() + self.get(LOG_STRIDE_SIZE);
        let is_known = (fewest..=16).contains(&log_strides);
        BadParameter.unless(is_known, "a WQE has too few strides, or too many")?;
        let is_enough = log_bytes + log_strides >= LOG_LEAST_STRIDING_BYTES;
        BadParameter.unless(is_enough, "a striding WQE's buffer is too small")?;
        let has_room = self.get(wq::LOG_WQE_BYTES) >= 5;
        BadParameter.unless(has_room, "a striding WQE has two segments")?;
        Ok(Some(Mprq {
            log_bytes,
            strides: 1 << log_strides,
            shift: 2 * self.get(SHIFT) as usize,
        }))
    }

    /// Number 0 is none.
    pub(super) fn need_counter(&mut self, context: &[u8]) -> Verdict<Option<usize>> {
        let number = Some(COUNTER.get(context)).filter(|&it| it != 0);
        number
            .map(|it| self.need(Kind::QueueCounter, it))
            .transpose()
    }

    pub(super) fn check_receive_wqe(&self) -> Verdict {
        let is_known = (4..=MAX_RECEIVE_WQE_BYTES.ilog2()).contains(&self.get(wq::LOG_WQE_BYTES));
        BadParameter.unless(is_known, "a receive WQE cannot have that size")?;
        BadParameter.unless(self.get(PAD_END) <= 1, "there is no such end padding")
    }

    fn own_ring(&mut self) -> Verdict<RqContext<H::Memory>> {
        self.check_receive_wqe()?;
        let (mprq, (ring, record)) = (self.mprq()?, self.ring_memory()?);
        Ok(RqContext {
            ring,
            record,
            mprq,
            ..shape_of(self.input)
        })
    }

    fn create_rq(&mut self) -> Verdict {
        self.forbid(&[wq::SLAVE], "this card has no cross-channel RQs")?;
        if !self.caps().delay_drop {
            self.forbid(&[DELAY_DROP], "this function has no delayed drops")?;
        }
        if self.is_set(wq::HAIRPIN) {
            return self.create_hairpin(Kind::Rq);
        }
        let (cq, real_time) = self.completions()?;
        let ring = match self.get(SHARED_RING) {
            0 => self.own_ring()?,
            1 => self.shared_ring()?,
            _ => return Err(BadParameter.because("an RQ's ring is its own, or an RMP")),
        };
        let context = RqContext {
            counter: self.need_counter(self.input)?,
            number: self.vacant(Kind::Rq)?.1,
            user_index: self.get(wq::USER_INDEX),
            cq,
            strip_vlan: !self.is_set(KEEP_VLAN),
            keep_fcs: self.is_set(KEEP_FCS),
            real_time,
            delay_drop: self.is_set(DELAY_DROP),
            flushes: self.is_set(FLUSH),
            ..ring
        };
        self.note(context.layout());
        self.note_flags(&[
            (KEEP_VLAN, "vsd"),
            (KEEP_FCS, "fcs"),
            (PAD_END, "pad"),
            (FLUSH, "flush"),
            (DELAY_DROP, "delay_drop"),
        ]);
        let id = (Kind::Rq, context.number);
        let seed = self.card.functions[self.function].random.next();
        let index = self.card.rqs.insert(Rq::new(context, seed));
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    fn modify_rq(&mut self) -> Verdict {
        let id = self.subject(Kind::Rq);
        if self.is_hairpin(id) {
            return self.modify_hairpin(id);
        }
        let index = self.object(id)?.index;
        let state = self.next_state(self.card.rqs[index].state)?;
        let changeable = [
            (CHANGES_LIMIT, &[wq::LIMIT][..]),
            (CHANGES_VLAN, &[KEEP_VLAN]),
            (CHANGES_FCS, &[KEEP_FCS]),
            (CHANGES_COUNTER, &[COUNTER]),
        ];
        let context = self.changed(id, wq::CHANGES, &changeable)?;
        let limit =
            (self.get64(wq::CHANGES) >> CHANGES_LIMIT & 1 == 1).then(|| self.get(wq::LIMIT));
        let RqContext { depth, rmp, .. } = self.card.rqs[index].context;
        let fits = limit < Some(if rmp.is_some() { 1 } else { depth });
        BadParameter.unless(
            fits,
            "the limit is not below the depth of the RQ's own ring",
        )?;
        let counter = self.need_counter(&context)?;
        self.replace_needs(id, &[Kind::QueueCounter]);
        self.card.count_drops();
        let rq = &mut self.card.rqs[index];
        rq.context.counter = counter;
        rq.context.strip_vlan = !KEEP_VLAN.is_set(&context);
        rq.context.keep_fcs = KEEP_FCS.is_set(&context);
        rq.limit = limit.map_or(rq.limit, |it| it as u16);
        rq.enter(state);
        self.object(id)?.context = context;
        Ok(())
    }

    /// The timeout is in units of 100 microseconds.
    fn set_delay_drop_params(&mut self) -> Verdict {
        self.kernel_only()?;
        BadOperation.unless(self.caps().delay_drop, "this function has no delayed drops")?;
        self.card.functions[self.function].delay_drop.timeout =
            u64::from(self.get(DELAY)) * 100_000;
        Ok(())
    }

    fn query_rq(&mut self) -> Verdict {
        if self.is_hairpin(self.subject(Kind::Rq)) {
            return self.query_hairpin(Kind::Rq);
        }
        let index = self.reply_context(Kind::Rq, wq::CONTEXT)?;
        let rq = &self.card.rqs[index];
        let (state, [consumed, posted]) = (rq.state, rq.progress());
        self.reply(wq::STATE, wq::code_of(state));
        self.reply(wq::CONSUMED, consumed);
        self.reply(wq::POSTED, posted);
        Ok(())
    }

    fn destroy_rq(&mut self) -> Verdict {
        if self.is_hairpin(self.subject(Kind::Rq)) {
            return self.destroy_hairpin(Kind::Rq);
        }
        let index = self.remove_subject(Kind::Rq)?;
        self.card.count_drops();
        self.card.rqs.remove(index);
        Ok(())
    }

    fn alloc_q_counter(&mut self) -> Verdict {
        let (id, function) = (self.vacant(Kind::QueueCounter)?, self.function);
        // The kernel's has been counting since before a program came.
        let out_of_buffer = match self.uid {
            KERNEL => self.card.ports[function].earlier_out_of_buffer,
            _ => 0,
        };
        let counter = QueueCounter {
            function,
            out_of_buffer,
        };
        let index = self.card.queue_counters.insert(counter);
        self.add(id, index, 0);
        Ok(())
    }

    fn query_q_counter(&mut self) -> Verdict {
        let index = self
            .object((Kind::QueueCounter, self.get(QUERIED_COUNTER)))?
            .index;
        self.card.count_drops();
        self.reply(OUT_OF_BUFFER, self.card.queue_counters[index].out_of_buffer);
        if self.is_set(CLEAR) {
            self.card.queue_counters[index].out_of_buffer = 0;
        }
        Ok(())
    }

    fn dealloc_q_counter(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::QueueCounter)?;
        self.card.queue_counters.remove(index);
        Ok(())
    }
}
