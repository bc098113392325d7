//! The commands of CQs.

use super::Status::BadParameter;
use super::commands::commands;
use super::field::fields;
use super::memory::{PAGE_LIST, RingPlace};
use super::{Command, Host, Kind, Verdict, header};
use crate::card::caps::MAX_CQ_ENTRIES;
use crate::card::cq::{Cq, CqContext};
use crate::card::cqe::MiniFormat;

commands! {
    pub(super) fn find;
    CREATE_CQ = 0x400, create_cq, PAGE_LIST;
    DESTROY_CQ = 0x401, destroy_cq, 16;
    QUERY_CQ = 0x402, query_cq, 16;
    MODIFY_CQ = 0x403, modify_cq, PAGE_LIST;
}

fields! {
    CHANGES = 0x60:32, pub UMEM_OFFSET = 0x280:64, pub UMEM = 0x2c0:32, pub UMEM_VALID = 0x2e0:1,
}
fields! {
    at 0x80;
    CONTEXT = 0x0:512, STATUS = 0x0:4, pub RECORD_UMEM_VALID = 0x6:1, pub ENTRY_SIZE = 0x8:3,
    COLLAPSED = 0xb:1, pub IGNORE_OVERRUN = 0xe:1, PERIOD_MODE = 0xf:2, pub COMPRESS = 0x11:1,
    pub MINI_FORMAT = 0x12:2, LAYOUT = 0x1e:2, pub RECORD_UMEM = 0x20:32, pub PAGE_OFFSET = 0x54:6,
    MINI_FORMAT_HIGH = 0x5c:2, pub LOG_SIZE = 0x63:5, pub UAR = 0x68:24, PERIOD = 0x84:12,
    MAX_COUNT = 0x90:16, pub EQN = 0xa0:32, pub LOG_PAGE_SIZE = 0xc3:5, pub RECORD = 0x1c0:64,
}

const OVERFLOWED: u32 = 9;

pub(crate) const RING: RingPlace = RingPlace {
    umem_valid: UMEM_VALID,
    umem: UMEM,
    umem_offset: UMEM_OFFSET,
    log_page_size: LOG_PAGE_SIZE,
    page_offset: PAGE_OFFSET,
    record_umem_valid: RECORD_UMEM_VALID,
    record_umem: RECORD_UMEM,
    record: RECORD,
};

impl<H: Host> Command<'_, H> {
    fn compression(&self, entry_bytes: usize) -> Verdict<Option<MiniFormat>> {
        if !self.is_set(COMPRESS) {
            return Ok(None);
        }
        let can = entry_bytes == 64 || self.caps().wide_completions;
        BadParameter.unless(can, "this card does not compress 128-byte CQEs")?;
        let newer = self.caps().newer_compression;
        let known = self.get(LAYOUT) <= u32::from(newer);
        BadParameter.unless(known, "this card lacks that layout of compression")?;
        match self.get(MINI_FORMAT_HIGH) << 2 | self.get(MINI_FORMAT) {
            0 => Ok(Some(MiniFormat::Hash)),
            1 => Ok(Some(MiniFormat::Checksum)),
            3 if self.caps().min_log_strides.is_some() => Ok(Some(MiniFormat::StrideIndex)),
            2 if newer => Ok(Some(MiniFormat::FlowTag)),
            4 if newer => Ok(Some(MiniFormat::Headers)),
            _ => Err(BadParameter.because("this card lacks that format of mini CQE")),
        }
    }

    fn cq_ring(&mut self, length: u64) -> Verdict<H::Memory> {
        let pages = self.ring_pages(&RING)?;
        pages.check_writable()?;
        self.map_aligned(pages, length, 64)
    }

    fn create_cq(&mut self) -> Verdict {
        self.forbid(&[STATUS], "a CQ cannot be made in error")?;
        let is_for_clock = self.caps().clock_queue && self.is_set(IGNORE_OVERRUN);
        BadParameter.unless(
            is_for_clock || !self.is_set(COLLAPSED),
            "only a clock queue's CQ can be collapsed",
        )?;
        let (entry_bytes, padded) = match self.get(ENTRY_SIZE) {
            0 => (64, false),
            1 => (128, false),
            2 if self.caps().wide_completions => (128, true),
            _ => return Err(BadParameter.because("this card lacks that size of CQE")),
        };
        let entries = 1 << self.get(LOG_SIZE);
        BadParameter.unless(entries <= MAX_CQ_ENTRIES, "the CQ has too many entries")?;
        self.need(Kind::Eq, self.get(EQN))?;
        let context = CqContext {
            compression: self.compression(entry_bytes)?,
            enhanced: self.is_set(COMPRESS) && self.is_set(LAYOUT),
            uar: self.need(Kind::Uar, self.get(UAR))?,
            ring: self.cq_ring(u64::from(entries) * entry_bytes as u64)?,
            record: self.record_at(&RING)?,
            number: self.vacant(Kind::Cq)?.1,
            function: self.function,
            entries,
            entry_bytes,
            padded,
            ignore_overrun: self.is_set(IGNORE_OVERRUN),
            collapsed: self.is_set(COLLAPSED),
            has_eq: true,
        };
        let format = context.compression.map(|it| format!("{it:?}"));
        let format = format.map_or("none".into(), |it| it.to_lowercase());
        self.note(format!("entry={entry_bytes} compression={format}"));
        self.note_flags(&[(LAYOUT, "enhanced"), (IGNORE_OVERRUN, "ignore_overrun")]);
        let (id, function) = (
            (Kind::Cq, context.number),
            &mut self.card.functions[self.function],
        );
        let cq = Cq::new(context, function.quirks, function.random.next());
        let index = self.card.cqs.insert(cq);
        self.add(id, index, PAGE_LIST);
        Ok(())
    }

    /// Moderation only bounds how late an event may come, so the card keeps it by not waiting.
    fn modify_cq(&mut self) -> Verdict {
        self.forbid(&[header::OP_MOD], "this card cannot resize a CQ")?;
        let (id, period) = (self.subject(Kind::Cq), &[PERIOD][..]);
        let changeable = [(0, period), (1, &[MAX_COUNT]), (4, &[PERIOD_MODE])];
        self.object(id)?.context = self.changed(id, CHANGES, &changeable)?;
        Ok(())
    }

    fn query_cq(&mut self) -> Verdict {
        let index = self.reply_context(Kind::Cq, CONTEXT)?;
        if self.card.cqs[index].broken {
            self.reply(STATUS, OVERFLOWED);
        }
        Ok(())
    }

    fn destroy_cq(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Cq)?;
        self.card.cqs.remove(index);
        Ok(())
    }
}
