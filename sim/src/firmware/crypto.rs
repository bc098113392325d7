//! The crypto engines' capabilities, and their general objects: DEKs and associations.

use super::Status::{BadOperation, BadParameter};
use super::commands::commands;
use super::field::{Field, fields, page};
use super::{Command, Host, Id, Kind, Verdict};
use crate::card::caps::Caps;
use crate::card::crypto::macsec::Numbering;
use crate::card::crypto::{Dek, Gcm, Purpose, Shared, esp, macsec};
use crate::card::steering::{Association, Direction};

commands! {
    pub(super) fn find;
    CREATE_GENERAL_OBJECT = 0xa00, create_general_object, 16;
    MODIFY_GENERAL_OBJECT = 0xa01, modify_general_object, 16;
    QUERY_GENERAL_OBJECT = 0xa02, query_general_object, 16;
    DESTROY_GENERAL_OBJECT = 0xa03, destroy_general_object, 16;
}

fields! { pub TYPE = 0x30:16, NUMBER = 0x40:32 }
fields! { at 0x80; CHANGES = 0x0:64 }

mod dek {
    super::fields! {
        at 0x80;
        pub KEY_SIZE = 0x54:4, pub HAS_TAG = 0x58:1, pub PURPOSE = 0x5c:4, pub PD = 0x68:24,
        // All that a query tells.
        pub PUBLIC = 0x0:512, pub KEY = 0x200:1024,
    }
}

mod ipsec {
    super::fields! {
        at 0x80;
        pub CONTEXT = 0x0:512, pub FULL_OFFLOAD = 0x40:1, pub ESN = 0x42:1, pub OVERLAP = 0x43:1,
        pub ICV = 0x46:2, pub HIGH = 0x60:32, pub DEK = 0x88:24, pub SALT = 0xa0:32, pub IV = 0xc0:64,
    }
}

mod secy {
    super::fields! {
        at 0x80;
        pub CONTEXT = 0x0:1024, pub CONFIDENTIAL = 0x40:1, pub EXTENDED = 0x42:1, pub REGISTERS = 0x4c:4,
        pub DEK = 0x88:24, pub SCI = 0xc0:64, pub ASO_PD = 0x108:24, pub ASO_VALID = 0x200:1,
        pub MODE = 0x202:2, pub WINDOW = 0x204:2, pub NEXT = 0x2e0:32,
    }
}

const DEK: u32 = 0xc;
const IPSEC: u32 = 0x13;
const MACSEC: u32 = 0x27;

/// The part of the general page.
pub(super) fn general(page: &mut [u8], caps: Caps) {
    let has = u64::from(caps.crypto);
    let types = has << DEK | has << IPSEC | u64::from(caps.macsec) << MACSEC;
    Field::new(0x400, 64).set(page, types);
    page! { page;
        aes_xts_single_block_le_tweak 0x3f1:1 = caps.crypto && !caps.multi_block_xts,
        aes_xts_multi_block_be_tweak 0x3f2:1 = caps.crypto && caps.multi_block_xts,
        aes_xts 0x468:1 = caps.crypto,
        crypto 0x469:1 = caps.crypto,
        ipsec_offload 0x46a:1 = caps.crypto,
        log_max_dek 0x5b3:5 = u32::from(caps.crypto) * Kind::LOG_MOST,
    }
}

/// The pages of IPsec and of MACsec begin alike. Extended numbers are IPsec's alone here.
pub(super) fn gcm_page(page: &mut [u8], is_ipsec: bool) {
    page! { page;
        ipsec_crypto_offload 0x1:1 = is_ipsec,
        ipsec_esn 0x2:1 = is_ipsec,
        gcm_256_and_128_each_way 0x3:4 = 0xfu32,
        log_max_offload 0xb:5 = Kind::LOG_MOST,
    }
}

/// Keys are imported in plain text, so nobody logs in.
pub(super) fn crypto_page(page: &mut [u8]) {
    page! { page; log_max_num_deks 0x2b:5 = Kind::LOG_MOST, }
}

/// The part of a type of table's properties.
pub(super) fn table_type(page: &mut [u8], caps: Caps, direction: Direction) {
    let (rx, tx) = (direction == Direction::Rx, direction == Direction::Tx);
    page! { page;
        ipsec_encrypt 0x1c:1 = caps.crypto && tx,
        ipsec_decrypt 0x1d:1 = caps.crypto && rx,
        macsec_encrypt 0x64:1 = caps.macsec && tx,
        macsec_decrypt 0x65:1 = caps.macsec && rx,
        reformat_add_macsec 0x68:1 = caps.macsec && tx,
        reformat_remove_macsec 0x69:1 = caps.macsec && rx,
    }
}

fn epoch(context: &[u8]) -> Option<esp::Epoch> {
    ipsec::ESN.is_set(context).then(|| esp::Epoch {
        high: ipsec::HIGH.get(context),
        overlaps: ipsec::OVERLAP.is_set(context),
    })
}

impl<H: Host> Command<'_, H> {
    /// The kind of object, and the part of its command that is kept.
    fn general_kind(&self) -> Verdict<(Kind, Field)> {
        match (self.get(TYPE), self.caps()) {
            (DEK, Caps { crypto: true, .. }) => Ok((Kind::Dek, dek::PUBLIC)),
            (IPSEC, Caps { crypto: true, .. }) => Ok((Kind::Ipsec, ipsec::CONTEXT)),
            (MACSEC, Caps { macsec: true, .. }) => Ok((Kind::Macsec, secy::CONTEXT)),
            _ => Err(BadOperation.because("this card has no such type of object")),
        }
    }

    fn general_subject(&self) -> Verdict<Id> {
        Ok((self.general_kind()?.0, self.get(NUMBER)))
    }

    fn create_general_object(&mut self) -> Verdict {
        let (kind, kept) = self.general_kind()?;
        let (id, kept) = (self.vacant(kind)?, (kept.offset + kept.width) / 8);
        self.list(0, kept as u64)?;
        self.note(format!("{kind:?}").to_lowercase());
        let association = match kind {
            Kind::Dek => {
                let dek = self.dek()?;
                self.card.deks.insert((self.function, id.1), dek);
                None
            }
            Kind::Ipsec => Some(Association::Esp(Shared::new(self.ipsec()?))),
            _ => Some(Association::Macsec(Shared::new(self.macsec()?))),
        };
        let index = association.map_or(0, |it| self.firmware().flows.associations.insert(it));
        self.add(id, index, kept);
        Ok(())
    }

    fn dek(&mut self) -> Verdict<Dek> {
        let bytes = self.list(dek::KEY.offset / 8, dek::KEY.width as u64 / 8)?;
        let size = match self.get(dek::KEY_SIZE) {
            size @ (0 | 1) => 16 << size,
            _ => return Err(BadParameter.because("a key has 128 or 256 bits")),
        };
        // A short key for GCM ends where a long one does.
        let (purpose, key) = match self.get(dek::PURPOSE) {
            2 => (Purpose::Ipsec, 32 - size..32),
            3 => (Purpose::Xts, 0..2 * size),
            4 if self.caps().macsec => (Purpose::Macsec, 32 - size..32),
            _ => return Err(BadParameter.because("this card has no use for such a key")),
        };
        self.need(Kind::Pd, self.get(dek::PD))?;
        let tag = bytes[key.end..].first_chunk().copied();
        Ok(Dek {
            purpose,
            pd: self.get(dek::PD),
            tag: tag.filter(|_| self.is_set(dek::HAS_TAG)),
            key: bytes[key].to_vec(),
        })
    }

    fn cipher(&mut self, number: Field, purpose: Purpose) -> Verdict<Gcm> {
        self.need(Kind::Dek, self.get(number))?;
        let dek = self.card.deks.get(&(self.function, self.get(number)));
        let cipher = dek
            .filter(|it| it.purpose == purpose)
            .and_then(|it| Gcm::new(&it.key));
        cipher.ok_or(BadParameter.because("its DEK has another purpose"))
    }

    fn ipsec(&mut self) -> Verdict<esp::Association> {
        let reason = "this card has only crypto offload, with ICVs of 16 bytes";
        self.forbid(&[ipsec::FULL_OFFLOAD, ipsec::ICV], reason)?;
        Ok(esp::Association {
            cipher: self.cipher(ipsec::DEK, Purpose::Ipsec)?,
            salt: self.get(ipsec::SALT).to_be_bytes(),
            implicit_iv: self.get64(ipsec::IV),
            epoch: epoch(self.input),
        })
    }

    fn macsec(&mut self) -> Verdict<macsec::Association> {
        self.forbid(
            &[secy::EXTENDED],
            "this card has no extended packet numbers",
        )?;
        let is_sound = self.is_set(secy::ASO_VALID) && self.get(secy::REGISTERS) < 4;
        BadParameter.unless(
            is_sound,
            "it needs an ASO context, and a pair of registers for that",
        )?;
        self.need(Kind::Pd, self.get(secy::ASO_PD))?;
        let numbering = match self.get(secy::MODE) {
            0 => Numbering::Ignored,
            1 => Numbering::Checked {
                window: 32 << self.get(secy::WINDOW),
                next: self.get64(secy::NEXT),
                seen: Default::default(),
            },
            2 => Numbering::Counted(self.get(secy::NEXT)),
            _ => return Err(BadParameter.because("its ASO context has no known mode")),
        };
        Ok(macsec::Association {
            cipher: self.cipher(secy::DEK, Purpose::Macsec)?,
            sci: self.get64(secy::SCI).to_be_bytes(),
            is_confidential: self.is_set(secy::CONFIDENTIAL),
            numbering,
            verdict_register: 2 * self.get(secy::REGISTERS) as usize,
        })
    }

    /// As [`need`](Self::need), for an entry's type of crypto: 0 is IPsec, and 1 MACsec.
    pub(super) fn need_association(&mut self, kind: u32, number: u32) -> Verdict<Association> {
        let kind = [Kind::Ipsec, Kind::Macsec].get(kind as usize).copied();
        let kind = kind.ok_or(BadParameter.because("this card has no such type of crypto"))?;
        let index = self.need(kind, number)?;
        Ok(self.firmware().flows.associations[index].clone())
    }

    fn modify_general_object(&mut self) -> Verdict {
        let id = self.general_subject()?;
        let object = self.object(id)?;
        let (index, is_extended) = (object.index, ipsec::ESN.is_set(&object.context));
        let reason = "only the high half of IPsec's extended numbers can change";
        BadParameter.unless(id.0 == Kind::Ipsec && is_extended, reason)?;
        let context = self.changed(id, CHANGES, &[(0, &[ipsec::OVERLAP]), (1, &[ipsec::HIGH])])?;
        if let Association::Esp(it) = &self.firmware().flows.associations[index] {
            it.lock().epoch = epoch(&context);
        }
        self.object(id)?.context = context;
        Ok(())
    }

    fn query_general_object(&mut self) -> Verdict {
        let (id, kept) = (self.general_subject()?, self.general_kind()?.1);
        let context = self.object(id)?.context.clone();
        kept.copy(&context, self.output);
        // What could be changed.
        self.reply(CHANGES, if id.0 == Kind::Ipsec { 0b11u32 } else { 0 });
        Ok(())
    }

    fn destroy_general_object(&mut self) -> Verdict {
        let id = self.general_subject()?;
        let index = self.remove(id)?.index;
        match id.0 {
            Kind::Dek => _ = self.card.deks.remove(&(self.function, id.1)),
            _ => _ = self.firmware().flows.associations.remove(index),
        }
        Ok(())
    }
}
