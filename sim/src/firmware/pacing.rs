//! The table of rates, from which an SQ takes its limit by index.

use std::ops::Range;

use super::Status::{BadOperation, BadParameter};
use super::commands::commands;
use super::field::fields;
use super::{Command, Host, Kind, Verdict, sq};
use crate::card::caps::RATE_LIMITS;

commands! {
    pub(super) fn find;
    SET_PP_RATE_LIMIT = 0x780, set_pp_rate_limit, BYTES;
}

pub(crate) const BYTES: usize = 64;
/// Index 0 is no limit.
pub(crate) const INDICES: Range<u32> = 1..1024;
fields! {
    pub INDEX = 0x50:16, pub CONTEXT = 0x80:384, pub KILOBITS = 0x80:32, BURST = 0xa0:32,
    COUNTS_WQES = 0xcc:4, TYPICAL_SIZE = 0xd0:16,
}

impl<H: Host> Command<'_, H> {
    /// In kilobits a second, or 0 for none. A clock queue must have one, in WQEs a second.
    pub(super) fn rate(&mut self, index: u32, for_clock: bool) -> Verdict<u32> {
        if index == 0 && !for_clock {
            return Ok(0);
        }
        let uid = self.uid;
        let entry = self.objects().usable(uid, (Kind::Rate, index))?;
        let suits = COUNTS_WQES.is_set(&entry.context) == for_clock;
        BadParameter.unless(
            suits,
            "a rate counts WQEs for a clock queue, and bits for any other",
        )?;
        Ok(KILOBITS.get(&entry.context))
    }

    /// A rate of 0 frees the index.
    fn set_pp_rate_limit(&mut self) -> Verdict {
        BadOperation.unless(self.caps().rate_limit, "this function has no rate limits")?;
        self.forbid(&[BURST, TYPICAL_SIZE], "this card does not shape bursts")?;
        let is_known = self.get(COUNTS_WQES) <= u32::from(self.caps().clock_queue);
        BadParameter.unless(is_known, "this card lacks that mode of rate")?;
        let (index, rate) = (self.get(INDEX), self.get(KILOBITS));
        BadParameter.unless(
            INDICES.contains(&index),
            "the table of rates has no such index",
        )?;
        let is_known = rate == 0 || RATE_LIMITS.contains(&rate);
        BadParameter.unless(is_known, "the rate is out of range")?;
        let id = (Kind::Rate, index);
        if self.objects().get(id).is_some() {
            self.remove(id)?;
        }
        if rate != 0 {
            self.add(id, 0, BYTES);
        }
        let sqs = self.objects().of_kind(Kind::Sq).map(|(_, sq)| sq);
        let paced = sqs.filter(|it| sq::RATE_INDEX.get(&it.context) == index);
        for sq in paced.map(|it| it.index).collect::<Vec<_>>() {
            self.card.sqs[sq].limit_rate(rate);
        }
        Ok(())
    }
}
