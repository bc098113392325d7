//! The commands of RQs, and of the counters of frames for which they had no buffer.

use super::Status::BadParameter;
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
    CREATE_RQ = 0x908, create_rq, PAGE_LIST;
    MODIFY_RQ = 0x909, modify_rq, PAGE_LIST;
    DESTROY_RQ = 0x90a, destroy_rq, 16;
    QUERY_RQ = 0x90b, query_rq, 16;
}

fields! {
    at 0x100;
    DELAY_DROP = 0x1:1, pub KEEP_FCS = 0x2:1, pub KEEP_VLAN = 0x3:1, SHARED_RING = 0x4:4,
    pub FLUSH = 0xd:1, pub COUNTER = 0x60:8,
}
fields! {
    at 0x280;
    pub PAD_END = 0x5:2, pub LOG_STRIDES = 0x134:4, pub SHIFT = 0x138:1,
    pub LOG_STRIDE_SIZE = 0x13d:3,
}
fields! { CLEAR = 0xc0:1, pub QUERIED_COUNTER = 0xf8:8, pub OUT_OF_BUFFER = 0x180:32 }

/// Bits of a modify command's mask.
pub(crate) const CHANGES_VLAN: u32 = 1;
const CHANGES_FCS: u32 = 2;
pub(crate) const CHANGES_COUNTER: u32 = 3;
/// [`LOG_STRIDES`] counts from here, in two's complement.
pub(crate) const USUAL_LOG_STRIDES: u32 = 9;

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
    fn need_counter(&mut self, context: &[u8]) -> Verdict<Option<usize>> {
        let number = Some(COUNTER.get(context)).filter(|&it| it != 0);
        number
            .map(|it| self.need(Kind::QueueCounter, it))
            .transpose()
    }

    fn create_rq(&mut self) -> Verdict {
        let reason = "this card has neither shared rings nor delayed drops";
        self.forbid(&[SHARED_RING, DELAY_DROP], reason)?;
        let log_wqe_bytes = self.get(wq::LOG_WQE_BYTES);
        let is_known = (4..=MAX_RECEIVE_WQE_BYTES.ilog2()).contains(&log_wqe_bytes);
        BadParameter.unless(is_known, "a receive WQE cannot have that size")?;
        BadParameter.unless(self.get(PAD_END) <= 1, "there is no such end padding")?;
        let (mprq, ring) = (self.mprq()?, self.ring()?);
        let context = RqContext {
            counter: self.need_counter(self.input)?,
            number: self.vacant(Kind::Rq)?.1,
            pd: ring.pd,
            user_index: self.get(wq::USER_INDEX),
            cq: ring.cq,
            ring: ring.ring,
            record: ring.record,
            depth: ring.depth,
            log_wqe_bytes,
            mprq,
            strip_vlan: !self.is_set(KEEP_VLAN),
            keep_fcs: self.is_set(KEEP_FCS),
            pad_end: self.is_set(PAD_END),
            flushes: self.is_set(FLUSH),
        };
        self.note(context.layout());
        self.note_flags(&[
            (KEEP_VLAN, "vsd"),
            (KEEP_FCS, "fcs"),
            (PAD_END, "pad"),
            (FLUSH, "flush"),
        ]);
        let id = (Kind::Rq, context.number);
        let seed = self.card.functions[self.function].random.next();
        let index = self.card.rqs.insert(Rq::new(context, seed));
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    fn modify_rq(&mut self) -> Verdict {
        let id = self.subject(Kind::Rq);
        let index = self.object(id)?.index;
        let state = self.next_state(self.card.rqs[index].state)?;
        let changeable = [
            (CHANGES_VLAN, &[KEEP_VLAN][..]),
            (CHANGES_FCS, &[KEEP_FCS]),
            (CHANGES_COUNTER, &[COUNTER]),
        ];
        let context = self.changed(id, wq::CHANGES, &changeable)?;
        let counter = self.need_counter(&context)?;
        self.replace_needs(id, &[Kind::QueueCounter]);
        self.card.count_drops();
        let rq = &mut self.card.rqs[index];
        rq.context.counter = counter;
        rq.context.strip_vlan = !KEEP_VLAN.is_set(&context);
        rq.context.keep_fcs = KEEP_FCS.is_set(&context);
        rq.enter(state);
        self.object(id)?.context = context;
        Ok(())
    }

    fn query_rq(&mut self) -> Verdict {
        let index = self.reply_context(Kind::Rq, wq::CONTEXT)?;
        let rq = &self.card.rqs[index];
        let (state, [consumed, posted]) = (rq.state, rq.progress());
        self.reply(wq::STATE, wq::code_of(state));
        self.reply(wq::CONSUMED, consumed);
        self.reply(wq::POSTED, posted);
        Ok(())
    }

    fn destroy_rq(&mut self) -> Verdict {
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
