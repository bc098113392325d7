//! Memory that is lent to the card: umems, which hold rings, and keys, which WQEs name.

use super::Status::{BadInputLength, BadOperation, BadParameter, LimitExceeded};
use super::commands::commands;
use super::field::fields;
use super::memory::{LOG_PAGE, PAGE_LIST, Pages};
use super::objects::KERNEL;
use super::{Command, Host, Id, Kind, Verdict};
use crate::card::mkey::DataSeg;
use crate::card::xts::CryptoKey;

commands! {
    pub(super) fn find;
    CREATE_MKEY = 0x200, create_mkey, PAGE_LIST;
    QUERY_MKEY = 0x201, query_mkey, 16;
    DESTROY_MKEY = 0x202, destroy_mkey, 16;
    CREATE_UMEM = 0xa08, create_umem, umem::BYTES;
    DESTROY_UMEM = 0xa0a, destroy_umem, 16;
}

pub(crate) mod umem {
    pub const BYTES: usize = 48;
    super::fields! { at 0x80; pub LOG_PAGE_SIZE = 0x9b:5, pub OFFSET = 0xa0:32, pub PAGES = 0xc0:64 }
}

fields! {
    ON_DEMAND = 0x60:1, pub UMEM_VALID = 0x61:1, pub OCTWORDS_GIVEN = 0x300:32,
    pub UMEM = 0x320:32, UMEM_OFFSET = 0x340:64,
}
fields! {
    at 0x80;
    CONTEXT = 0x0:512, pub FREE = 0x1:1, pub ALLOWS_UMR = 0x10:1, MODE_HIGH = 0x3:3, pub LOCAL_WRITE = 0x14:1,
    pub LOCAL_READ = 0x15:1, pub MODE = 0x16:2, pub VARIANT = 0x38:8, WHOLE_BUS = 0x60:1,
    SIGNATURES = 0x61:1, pub PD = 0x68:24, pub START = 0x80:64, pub LENGTH = 0xc0:64,
    REMOTE_WRITE = 0x12:1, BSF_OCTWORDS = 0x100:32, CRYPTO = 0x1e3:2,
    pub OCTWORDS = 0x1a0:32, pub LOG_PAGE_SIZE = 0x1db:5,
}

/// Access modes: WQEs give bus addresses, or addresses in a list of pages or of other keys' buffers.
const PHYSICAL: u32 = 0;
pub(crate) const PAGED: u32 = 1;
const INDIRECT: u32 = 2;

pub(crate) fn access_mode(command: &[u8]) -> u32 {
    MODE_HIGH.get(command) << 2 | MODE.get(command)
}

impl<H: Host> Command<'_, H> {
    fn create_umem(&mut self) -> Verdict {
        BadOperation.unless(self.caps().devx, "this card has no umems")?;
        BadParameter.unless(self.uid != KERNEL, "a umem needs a user context")?;
        let log_size = LOG_PAGE + self.get(umem::LOG_PAGE_SIZE);
        let offset = self.get64(umem::OFFSET);
        let count = self.get64(umem::PAGES);
        let is_sound = count > 0 && offset >> log_size == 0;
        BadParameter.unless(is_sound, "it has no pages, or begins beyond the first")?;
        let list = self.list(umem::BYTES, count.saturating_mul(8))?;
        let pages = Pages::parse_flagged(list, log_size)?.after(offset);
        let id = self.vacant(Kind::Umem)?;
        self.firmware().umems.insert(id.1, pages);
        self.add(id, 0, 0);
        Ok(())
    }

    fn destroy_umem(&mut self) -> Verdict {
        let id = self.subject(Kind::Umem);
        self.remove(id)?;
        self.firmware().umems.remove(&id.1);
        Ok(())
    }

    /// The buffers that an indirect key lists, one after another.
    fn listed_buffers(&mut self) -> Verdict<Pages> {
        let list = self.list(PAGE_LIST, self.get64(OCTWORDS_GIVEN) * 16)?;
        let buffers = list.as_chunks().0.iter().map(|&it| DataSeg::parse(it));
        let mut all = Pages::default();
        for buffer in buffers.filter(|it| it.length > 0) {
            self.need(Kind::Mkey, buffer.key >> 8)?;
            let (pd, writes) = (self.get(PD), self.is_set(LOCAL_WRITE));
            let offset = self.card.mkeys.resolve(pd, buffer, writes).map(|it| it.1);
            let pages = self.firmware().key_pages.get(&(buffer.key >> 8));
            let part = (pages.zip(offset.ok()))
                .and_then(|(pages, offset)| pages.after(offset as u64).first(buffer.length.into()));
            all.append(part.ok_or(BadParameter.because("a listed key does not cover its buffer"))?);
        }
        Ok(all)
    }

    /// The address by which WQEs name a new key's first byte, its memory, and where that lies.
    fn key_memory(&mut self) -> Verdict<(u64, H::Memory, Pages)> {
        let (start, length) = (self.get64(START), self.get64(LENGTH));
        let pages = match access_mode(self.input) {
            // It covers nothing until it is filled.
            _ if self.is_set(FREE) || self.is_set(CRYPTO) => return Ok(Default::default()),
            PHYSICAL if self.uid != KERNEL => {
                return Err(BadParameter.because("only the kernel may use bus addresses"));
            }
            PHYSICAL if self.is_set(WHOLE_BUS) => {
                let all = self.card.interrupts.all_memory();
                let all = all.ok_or(BadParameter.because("the host has no bus"))?;
                return Ok((0, all, Pages::default()));
            }
            PHYSICAL => Pages::at(start, length),
            PAGED if self.is_set(UMEM_VALID) => {
                self.umem(self.get(UMEM), self.get64(UMEM_OFFSET))?
            }
            PAGED => {
                let (log_size, given) = (self.get(LOG_PAGE_SIZE), self.get64(OCTWORDS_GIVEN));
                BadParameter.unless(log_size >= LOG_PAGE, "its pages are under 4 KiB")?;
                let fits = given <= self.get64(OCTWORDS);
                BadInputLength.unless(fits, "it lists more pages than the key has room for")?;
                let pages = Pages::parse(self.list(PAGE_LIST, given * 16)?, log_size)?;
                pages.after(start & ((1 << log_size) - 1))
            }
            INDIRECT => self.listed_buffers()?,
            _ => return Err(BadParameter.because("this card has no such access mode")),
        };
        if self.is_set(LOCAL_WRITE) {
            pages.check_writable()?;
        }
        Ok((start, self.map(pages.clone(), length)?, pages))
    }

    fn create_mkey(&mut self) -> Verdict {
        let reason = "this card has neither on-demand paging nor signatures";
        let is_for_crypto = self.is_set(CRYPTO);
        let is_known = !self.is_set(ON_DEMAND) && (is_for_crypto || !self.is_set(SIGNATURES));
        BadParameter.unless(is_known, reason)?;
        if is_for_crypto {
            let is_sound = self.caps().crypto
                && [ALLOWS_UMR, SIGNATURES, CRYPTO].map(|it| self.get(it)) == [1; 3]
                && (access_mode(self.input), self.get(BSF_OCTWORDS)) == (INDIRECT, 4);
            let reason =
                "a crypto key needs the engine, UMR, a list of buffers and a BSF of 64 bytes";
            BadParameter.unless(is_sound, reason)?;
        }
        let pd = self.get(PD);
        self.need(Kind::Pd, pd)?;
        let (start, memory, pages) = self.key_memory()?;
        let has_room = self.objects().has_room(Kind::Mkey);
        LimitExceeded.unless(has_room, "the function has all the keys that it can")?;
        let (variant, writable) = (self.get(VARIANT) as u8, self.is_set(LOCAL_WRITE));
        let key = self.card.mkeys.create(variant, pd, start, memory, writable);
        self.firmware().key_pages.insert(key >> 8, pages);
        if is_for_crypto {
            let made = CryptoKey {
                pd,
                most_buffers: self.get(OCTWORDS) as usize,
                is_free: self.is_set(FREE),
                is_remotely_writable: self.is_set(REMOTE_WRITE),
                ..CryptoKey::default()
            };
            self.card.crypto_keys.insert(key, made);
        }
        // A UMR may change all but the pages.
        let kept = if self.is_set(ALLOWS_UMR) {
            self.input.len()
        } else {
            PAGE_LIST
        };
        self.add((Kind::Mkey, key >> 8), key as usize, kept);
        Ok(())
    }

    /// Makes a key what this command would have made.
    pub(super) fn remake_mkey(&mut self, id: Id) -> Verdict {
        let pd = self.get(PD);
        self.need(Kind::Pd, pd)?;
        let (start, memory, pages) = self.key_memory()?;
        self.firmware().key_pages.insert(id.1, pages);
        let (variant, writable) = (self.get(VARIANT) as u8, self.is_set(LOCAL_WRITE));
        let (former, context) = (self.object(id)?.index as u32, self.input.to_vec());
        let key = self
            .card
            .mkeys
            .remake(former, variant, pd, start, memory, writable);
        self.replace_needs(id, &[Kind::Pd]);
        let object = self.object(id)?;
        (object.index, object.context) = (key as usize, context);
        Ok(())
    }

    fn query_mkey(&mut self) -> Verdict {
        self.reply_context(Kind::Mkey, CONTEXT).map(drop)
    }

    fn destroy_mkey(&mut self) -> Verdict {
        let key = self.remove_subject(Kind::Mkey)?;
        self.card.mkeys.destroy(key as u32);
        self.card.crypto_keys.remove(&(key as u32));
        self.firmware().key_pages.remove(&(key as u32 >> 8));
        Ok(())
    }
}
