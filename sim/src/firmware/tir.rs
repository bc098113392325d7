//! The commands of TIRs, and of the RQTs from which they pick an RQ.

use super::Status::BadParameter;
use super::commands::commands;
use super::field::{Field, fields};
use super::wq::CHANGES;
use super::{Command, Host, Kind, Verdict};
use crate::card::caps::{LRO_TIMEOUTS, MAX_TABLE_SIZE};
use crate::card::lro::Lro;
use crate::card::tir::{Hash, Rqt, Selector, Tir};
use crate::frame::Toeplitz;

commands! {
    pub(super) fn find;
    CREATE_TIR = 0x900, create_tir, BYTES;
    MODIFY_TIR = 0x901, modify_tir, BYTES;
    DESTROY_TIR = 0x902, destroy_tir, 16;
    QUERY_TIR = 0x903, query_tir, 16;
    CREATE_RQT = 0x916, create_rqt, BYTES;
    MODIFY_RQT = 0x917, modify_rqt, BYTES;
    DESTROY_RQT = 0x918, destroy_rqt, 16;
    QUERY_RQT = 0x919, query_rqt, 16;
}

/// Of the commands that make or change either. An RQT's list comes after these.
pub(crate) const BYTES: usize = 272;
fields! {
    at 0x100;
    CONTEXT = 0x0:1920, pub INDIRECT = 0x20:4, TLS = 0x24:1, LRO_TIMEOUT = 0x84:16, LRO = 0x94:4,
    LRO_SIZE = 0x98:8, pub RQN = 0xe8:24, pub SYMMETRIC = 0x100:1, pub TUNNELS = 0x102:1,
    pub RQTN = 0x108:24, pub FUNCTION = 0x120:4, pub DOMAIN = 0x128:24, pub KEY = 0x140:320,
    pub OUTER = 0x280:32, pub INNER = 0x2a0:32,
    // The two bits of `self_lb_block`. Despite that name, they let frames in.
    pub LOOPBACK_MULTICAST = 0x126:1, pub LOOPBACK_UNICAST = 0x127:1,
}
fields! { at 0x100; LIST_TYPE = 0xa5:3, pub MAX_SIZE = 0xb0:16, pub SIZE = 0xd0:16 }

/// Hash functions. 0 is none.
const XOR: u32 = 1;
pub(crate) const TOEPLITZ: u32 = 2;

/// The bits of a selector. Each pair is the source's bit, then the destination's.
pub(crate) mod select {
    pub const ADDRESSES: u32 = 0b11;
    pub const PORTS: u32 = 0b11 << 2;
    pub const SPI: u32 = 1 << 4;
    pub const UDP: u32 = 1 << 30;
    pub const IPV6: u32 = 1 << 31;
}

fn selector(field: Field, context: &[u8]) -> Verdict<Option<Selector>> {
    use select::{ADDRESSES, IPV6, PORTS, SPI, UDP};
    let (bits, chosen) = (field.get(context), ADDRESSES | PORTS | SPI);
    let is_known = bits & !(chosen | UDP | IPV6) == 0;
    BadParameter.unless(is_known, "this card cannot hash that field")?;
    Ok((bits & chosen != 0).then_some(Selector {
        ipv6: bits & IPV6 != 0,
        udp: bits & UDP != 0,
        addresses: (bits & ADDRESSES) as u8,
        ports: ((bits & PORTS) >> 2) as u8,
        spi: bits & SPI != 0,
    }))
}

fn hash(context: &[u8]) -> Verdict<Option<Hash>> {
    let (outer, inner) = (selector(OUTER, context)?, selector(INNER, context)?);
    let key = match FUNCTION.get(context) {
        0 => return Ok(None),
        XOR => None,
        TOEPLITZ => KEY.bytes(context).first_chunk(),
        _ => return Err(BadParameter.because("there is no such hash function")),
    };
    Ok(outer.or(inner).map(|outer| Hash {
        toeplitz: key.map(Toeplitz::new),
        outer,
        inner,
        symmetric: SYMMETRIC.is_set(context),
    }))
}

impl<H: Host> Command<'_, H> {
    /// The card's form of an RQT's list of numbers.
    fn need_rqs(&mut self, list: &[u8]) -> Verdict<Rqt> {
        let numbers = list.as_chunks().0.iter().map(|&it| u32::from_be_bytes(it));
        let hairpins = numbers
            .clone()
            .filter(|&it| self.is_hairpin((Kind::Rq, it)))
            .count();
        let rqs: Vec<_> = numbers
            .map(|it| self.need(Kind::Rq, it))
            .collect::<Verdict<_>>()?;
        let is_alike = hairpins == 0 || hairpins == rqs.len();
        BadParameter.unless(is_alike, "an RQT cannot mix hairpin RQs with others")?;
        Ok(Rqt::new(rqs, hairpins > 0))
    }

    fn lro(&mut self, context: &[u8]) -> Verdict<Option<Lro>> {
        let (families, units) = (LRO.get(context), LRO_SIZE.get(context));
        if families == 0 {
            return Ok(None);
        }
        BadParameter.unless(
            self.caps().lro && families < 4,
            "this card lacks that kind of LRO",
        )?;
        let is_known = units > 0 && LRO_TIMEOUT.get(context) <= LRO_TIMEOUTS[3];
        BadParameter.unless(is_known, "LRO cannot have that size or timeout")?;
        self.note("lro");
        Ok(Some(Lro {
            families: [families & 1 != 0, families & 2 != 0],
            bytes: units as usize * 256,
        }))
    }

    /// The TIR that a context describes.
    fn tir(&mut self, context: &[u8]) -> Verdict<Tir> {
        BadParameter.unless(!TLS.is_set(context), "this card has no TLS")?;
        let rqt = match INDIRECT.get(context) {
            0 => self.need_rqs(&RQN.get(context).to_be_bytes())?,
            1 => {
                let index = self.need(Kind::Rqt, RQTN.get(context))?;
                self.firmware().rqts[index].clone()
            }
            _ => return Err(BadParameter.because("a TIR is either direct or indirect")),
        };
        let tir = Tir {
            rqt,
            hash: hash(context)?,
            lro: self.lro(context)?,
            tunnels: TUNNELS.is_set(context),
            domain: DOMAIN.get(context),
            loopback: [LOOPBACK_UNICAST, LOOPBACK_MULTICAST].map(|it| it.is_set(context)),
            function: self.function,
        };
        let (outer, inner) = (OUTER.get(context), INNER.get(context));
        self.note(format!(
            "function={} outer={outer:#x} inner={inner:#x}",
            FUNCTION.get(context)
        ));
        self.note_flags(&[
            (INDIRECT, "indirect"),
            (SYMMETRIC, "symmetric"),
            (TUNNELS, "tunnels"),
            (LOOPBACK_UNICAST, "loopback_unicast"),
            (LOOPBACK_MULTICAST, "loopback_multicast"),
        ]);
        Ok(tir)
    }

    fn create_tir(&mut self) -> Verdict {
        // Stock gives none to a TIR that it makes before its first SQ.
        if self.is_set(DOMAIN) {
            self.need(Kind::TransportDomain, self.get(DOMAIN))?;
        }
        let (tir, id) = (self.tir(self.input)?, self.vacant(Kind::Tir)?);
        let index = self.card.create_tir(tir);
        self.add(id, index, BYTES);
        Ok(())
    }

    fn modify_tir(&mut self) -> Verdict {
        let id = self.subject(Kind::Tir);
        let changeable = [
            (0, &[LRO_TIMEOUT, LRO, LRO_SIZE][..]),
            (1, &[RQTN]),
            (2, &[SYMMETRIC, FUNCTION, KEY, OUTER, INNER]),
            (4, &[LOOPBACK_UNICAST, LOOPBACK_MULTICAST]),
        ];
        let context = self.changed(id, CHANGES, &changeable)?;
        let (tir, index) = (self.tir(&context)?, self.object(id)?.index);
        self.card.replace_tir(index, tir);
        self.replace_needs(id, &[Kind::Rq, Kind::Rqt]);
        self.object(id)?.context = context;
        Ok(())
    }

    fn query_tir(&mut self) -> Verdict {
        self.reply_context(Kind::Tir, CONTEXT).map(drop)
    }

    fn destroy_tir(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Tir)?;
        self.card.destroy_tir(index);
        Ok(())
    }

    /// The command's list of RQs, as bytes and in the card's form.
    fn rqt(&mut self, max_size: u32) -> Verdict<(usize, Rqt)> {
        self.forbid(&[LIST_TYPE], "an RQT lists only RQs")?;
        let size = self.get(SIZE);
        let fits = size.is_power_of_two() && size <= max_size;
        BadParameter.unless(fits, "an RQT's size is a power of two, up to its greatest")?;
        let list = self.list(BYTES, u64::from(size) * 4)?;
        Ok((BYTES + list.len(), self.need_rqs(list)?))
    }

    fn create_rqt(&mut self) -> Verdict {
        let max_size = self.get(MAX_SIZE);
        BadParameter.unless(max_size <= MAX_TABLE_SIZE, "the RQT is too large")?;
        let ((length, rqt), id) = (self.rqt(max_size)?, self.vacant(Kind::Rqt)?);
        let index = self.firmware().rqts.insert(rqt);
        self.add(id, index, length);
        Ok(())
    }

    fn modify_rqt(&mut self) -> Verdict {
        let id = self.subject(Kind::Rqt);
        let mut context = self.changed(id, CHANGES, &[(0, &[SIZE])])?;
        if !self.is_set(CHANGES) {
            return Ok(());
        }
        let (length, rqt) = self.rqt(MAX_SIZE.get(&context))?;
        context.splice(BYTES.., self.input[BYTES..length].iter().copied());
        self.replace_needs(id, &[Kind::Rq]);
        // Each TIR has a copy, to save the card a step for every frame.
        let tirs = self.objects().of_kind(Kind::Tir).map(|(_, tir)| tir);
        let users = tirs.filter(|tir| tir.needs.contains(&id));
        for tir in users.map(|tir| tir.index).collect::<Vec<_>>() {
            self.card.tirs[tir].rqt = rqt.clone();
        }
        let object = self.object(id)?;
        object.context = context;
        let index = object.index;
        self.firmware().rqts[index] = rqt;
        Ok(())
    }

    fn query_rqt(&mut self) -> Verdict {
        let with_list = Field::new(CONTEXT.offset, CONTEXT.width + MAX_TABLE_SIZE as usize * 32);
        self.reply_context(Kind::Rqt, with_list).map(drop)
    }

    fn destroy_rqt(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Rqt)?;
        self.firmware().rqts.remove(index);
        Ok(())
    }
}
