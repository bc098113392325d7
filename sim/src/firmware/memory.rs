//! How commands name the host's memory: by a list of pages, or by a umem and an offset.

use std::ops::Range;

use super::Status::{BadInputLength, BadParameter};
use super::field::Field;
use super::{Command, Host, Kind, Verdict};

/// Page sizes in commands count from 4 KiB.
pub(crate) const LOG_PAGE: u32 = 12;
/// Where the page list begins in the commands that make a queue or a key.
pub(crate) const PAGE_LIST: usize = 272;

/// The flag, in the low bits of a page's address, that lets the card write to a umem's page.
pub(crate) const WRITABLE: u64 = 1 << 1;

/// A run of bytes that lies in these ranges of bus addresses.
#[derive(Clone, Default)]
pub(crate) struct Pages {
    ranges: Vec<Range<u64>>,
    is_read_only: bool,
}

impl Pages {
    pub fn at(address: u64, length: u64) -> Self {
        Self {
            ranges: Vec::from_iter(Some(address..address.saturating_add(length))),
            is_read_only: false,
        }
    }

    /// Reads big-endian addresses. Their low bits are flags.
    pub fn parse(list: &[u8], log_size: u32) -> Verdict<Self> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for &entry in list.as_chunks().0 {
            let start = u64::from_be_bytes(entry) >> LOG_PAGE << LOG_PAGE;
            let end = start.checked_add(1 << log_size);
            let end = end.ok_or(BadParameter.because("a page lies beyond the bus's end"))?;
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        Ok(Self {
            ranges,
            is_read_only: false,
        })
    }

    /// As [`parse`](Self::parse), for a list that says whether the card may write.
    pub fn parse_flagged(list: &[u8], log_size: u32) -> Verdict<Self> {
        let mut entries = list.as_chunks().0.iter();
        let is_read_only = entries.any(|&entry| u64::from_be_bytes(entry) & WRITABLE == 0);
        Ok(Self {
            is_read_only,
            ..Self::parse(list, log_size)?
        })
    }

    pub fn check_writable(&self) -> Verdict {
        BadParameter.unless(
            !self.is_read_only,
            "its umem was registered without write access",
        )
    }

    /// All but the first `offset` bytes.
    pub fn after(&self, mut offset: u64) -> Self {
        let rest = |range: &Range<u64>| {
            let skipped = offset.min(range.end - range.start);
            offset -= skipped;
            Some(range.start + skipped..range.end).filter(|rest| !rest.is_empty())
        };
        let ranges = self.ranges.iter().filter_map(rest).collect();
        Self { ranges, ..*self }
    }

    pub fn append(&mut self, more: Self) {
        self.ranges.extend(more.ranges);
    }

    /// The first `length` bytes, if there are as many.
    pub fn first(mut self, mut length: u64) -> Option<Self> {
        self.ranges.retain_mut(|range| {
            range.end = range.start + length.min(range.end - range.start);
            length -= range.end - range.start;
            !range.is_empty()
        });
        (length == 0).then_some(self)
    }
}

/// Where a kind of queue's command says where its ring and its doorbell record are.
pub(crate) struct RingPlace {
    pub umem_valid: Field,
    pub umem: Field,
    pub umem_offset: Field,
    pub log_page_size: Field,
    pub page_offset: Field,
    pub record_umem_valid: Field,
    pub record_umem: Field,
    pub record: Field,
}

impl<H: Host> Command<'_, H> {
    /// The first `length` bytes of `pages`.
    pub fn map(&mut self, pages: Pages, length: u64) -> Verdict<H::Memory> {
        let pages = pages.first(length);
        let pages = pages.ok_or(BadParameter.because("its pages or its umem are too small"))?;
        BadParameter.unless(length > 0, "it covers no memory")?;
        let memory = self.card.interrupts.memory(&pages.ranges);
        memory.ok_or(BadParameter.because("it names an address at which there is no memory"))
    }

    /// The pages of a umem, from `offset` on.
    pub fn umem(&mut self, number: u32, offset: u64) -> Verdict<Pages> {
        self.need(Kind::Umem, number)?;
        Ok(self.firmware().umems[&number].after(offset))
    }

    /// A ring's pages, from the command's list. `log_size` counts from 4 KiB, and `offset` is in
    /// sixty-fourths of a page.
    pub fn listed_pages(&self, log_size: u32, offset: u32) -> Verdict<Pages> {
        let list = self.input.get(PAGE_LIST..).unwrap_or_default();
        BadInputLength.unless(!list.is_empty(), "it lists no pages")?;
        let pages = Pages::parse(list, LOG_PAGE + log_size)?;
        Ok(pages.after(u64::from(offset) << (LOG_PAGE + log_size - 6)))
    }

    /// A ring's pages, in a umem or else in the command's list.
    pub fn ring_pages(&mut self, place: &RingPlace) -> Verdict<Pages> {
        match self.is_set(place.umem_valid) {
            true => self.umem(self.get(place.umem), self.get64(place.umem_offset)),
            false => self.listed_pages(self.get(place.log_page_size), self.get(place.page_offset)),
        }
    }

    /// Its doorbell record, at an offset in a umem or else at a bus address.
    pub fn record_at(&mut self, place: &RingPlace) -> Verdict<H::Memory> {
        let address = self.get64(place.record);
        let pages = match self.is_set(place.record_umem_valid) {
            true => self.umem(self.get(place.record_umem), address)?,
            false => Pages::at(address, 8),
        };
        self.map_aligned(pages, 8, 4)
    }

    /// As [`map`](Self::map), for memory whose words the card reads or writes whole.
    pub fn map_aligned(&mut self, pages: Pages, length: u64, unit: u64) -> Verdict<H::Memory> {
        let is_aligned = pages.ranges.first().is_none_or(|it| it.start % unit == 0);
        BadParameter.unless(is_aligned, "its ring or its doorbell record is misaligned")?;
        self.map(pages, length)
    }
}
