//! AES-XTS (IEEE 1619). A UMR gives a memory key its buffers and a crypto BSF, and what a QP then
//! writes to itself through that key is encrypted or decrypted on the way.

use aes_gcm::aes::cipher::consts::U16;
use aes_gcm::aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes_gcm::aes::{Aes128, Aes256};
use xts_mode::Xts128;

use crate::card::Card;
use crate::card::bus::{Interrupts, Memory};
use crate::card::cqe::Syndrome;
use crate::card::crypto::{Dek, Purpose};
use crate::card::mkey::DataSeg;
use crate::card::rq::QueueState;
use crate::card::wqe::{CtrlSeg, WqeError, WqeError::Rule};
use crate::frame::{be16, be32, be64};

const NOP: u8 = 0x00;
const RDMA_WRITE: u8 = 0x08;
const UMR: u8 = 0x25;
/// In the last byte of a control segment's flags.
const FENCES: u8 = 0xe0;
/// In a UMR, after its own segment and the key's context.
const KLMS: usize = 128;
const BSF_LEN: usize = 64;
const BLOCK: usize = 16;
const CUT_SHORT: WqeError = Rule("it is cut short");

/// A memory key that was made for crypto.
#[derive(Default)]
pub(crate) struct CryptoKey {
    pub pd: u32,
    pub most_buffers: usize,
    /// It may not be used until a UMR says otherwise.
    pub is_free: bool,
    pub is_remotely_writable: bool,
    pub length: u64,
    pub buffers: Vec<DataSeg>,
    pub bsf: Option<Bsf>,
}

#[derive(Clone, Copy)]
pub(crate) struct Bsf {
    /// Whether memory has the ciphertext, and the wire the plaintext.
    encrypts_writes: bool,
    /// Or else it leaves that to the key.
    length: Option<usize>,
    data_unit: usize,
    tweak: u128,
    dek: u32,
    tag: [u8; 8],
}

fn require(is_well: bool, rule: &'static str) -> Result<(), WqeError> {
    is_well.then_some(()).ok_or(Rule(rule))
}

impl Bsf {
    fn parse(
        bytes: &[u8; BSF_LEN],
        key_length: u64,
        is_multi_block: bool,
    ) -> Result<Self, WqeError> {
        const DATA_UNITS: [usize; 6] = [512, 520, 4096, 4160, 1 << 20, 4048];
        // The order's upper bit says where a signature would go, and there is none.
        let is_known = matches!(bytes[..4], [0x81, 0..=3, 0, 0]);
        require(is_known, "its BSF is not one of 64 bytes for AES-XTS alone")?;
        let unit = DATA_UNITS.get(usize::from(bytes[8]).wrapping_sub(1));
        let tweak = u128::from_le_bytes(bytes.as_chunks().0[1]);
        let bsf = Self {
            encrypts_writes: bytes[1] & 1 == 1,
            length: be32(bytes, 4)
                .filter(|&it| it != u32::MAX)
                .map(|it| it as usize),
            data_unit: *unit.ok_or(Rule("its BSF has no known size of data unit"))?,
            tweak: if is_multi_block {
                tweak.swap_bytes()
            } else {
                tweak
            },
            dek: be32(bytes, 32).ok_or(CUT_SHORT)? & 0xff_ffff,
            tag: bytes.as_chunks().0[5],
        };
        let rule = "this card takes one data unit at a time";
        let length = bsf.length.unwrap_or(key_length as usize);
        require(is_multi_block || length <= bsf.data_unit, rule).map(|()| bsf)
    }

    fn apply(&self, dek: &Dek, data: &mut [u8]) -> Result<(), WqeError> {
        let rest = data.len() % self.data_unit;
        let is_whole = rest == 0
            || data.len().is_multiple_of(BLOCK) && (BLOCK..=self.data_unit - BLOCK).contains(&rest);
        require(is_whole, "its length does not suit its data unit")?;
        match dek.key.len() {
            32 => self.run::<Aes128>(&dek.key, data),
            _ => self.run::<Aes256>(&dek.key, data),
        }
        Ok(())
    }

    fn run<C>(&self, keys: &[u8], data: &mut [u8])
    where
        C: KeyInit + BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt,
    {
        let cipher = |key| C::new_from_slice(key).expect("firmware has checked the length");
        let (first, second) = keys.split_at(keys.len() / 2);
        let xts = Xts128::new(cipher(first), cipher(second));
        for (index, unit) in (0..).zip(data.chunks_mut(self.data_unit)) {
            let tweak = self.tweak.wrapping_add(index).to_le_bytes().into();
            match self.encrypts_writes {
                true => xts.encrypt_sector(unit, tweak),
                false => xts.decrypt_sector(unit, tweak),
            }
        }
    }
}

impl<M: Memory, I: Interrupts> Card<M, I> {
    /// Executes a QP's next WQE.
    #[inline(never)]
    pub(in crate::card) fn execute_on_qp(&mut self, index: usize) {
        let sq = &mut self.sqs[index];
        let (number, counter, port) = (sq.context.number, sq.consumed, sq.port);
        let (control, fetched) = sq.fetch();
        sq.advance(control);
        let (wqe, follows_umr) = (sq.wqe.clone(), sq.follows_umr);
        sq.follows_umr = control.opcode == UMR;
        let error = if sq.state == QueueState::Error {
            Some(Syndrome::Flushed)
        } else if control.opcode == RDMA_WRITE && self.ports[port].faults.for_wqe() {
            self.ports[port].counters.faults += 1;
            Some(Syndrome::Protection)
        } else {
            let done = fetched.and_then(|()| self.obey_on_qp(index, control, &wqe, follows_umr));
            done.err().map(|why| {
                let place = format!("queue pair {number:#x}, descriptor {counter}");
                self.journal.breach(format!("{place}: {why}"));
                why.syndrome()
            })
        };
        if error.is_some() {
            self.sqs[index].state = QueueState::Error;
        }
        self.complete(index, control, counter, error);
    }

    fn obey_on_qp(
        &mut self,
        index: usize,
        control: CtrlSeg,
        wqe: &[u8],
        follows_umr: bool,
    ) -> Result<(), WqeError> {
        let (function, pd) = (self.sqs[index].port, self.sqs[index].context.pd);
        match (control.opcode, control.modifier) {
            (NOP, 0) => Ok(()),
            (UMR, 0) => self.configure_key(function, pd, wqe),
            (RDMA_WRITE, 0) => {
                let is_ordered = !follows_umr || wqe[11] & FENCES != 0;
                require(
                    is_ordered,
                    "it has no fence, and could pass the UMR before it",
                )?;
                self.write_through_key(function, pd, wqe)
            }
            (opcode, modifier) => Err(WqeError::Opcode(opcode, modifier)),
        }
    }

    fn crypto_key(&mut self, pd: u32, key: Option<u32>) -> Result<&mut CryptoKey, WqeError> {
        let found = self.crypto_keys.get_mut(&key.ok_or(CUT_SHORT)?);
        let rule = "it names no crypto key of its protection domain";
        found.filter(|it| it.pd == pd).ok_or(Rule(rule))
    }

    fn configure_key(&mut self, function: usize, pd: u32, wqe: &[u8]) -> Result<(), WqeError> {
        const INLINE: u32 = 1 << 31;
        /// Bits of the mask of what it changes.
        const LENGTH: u64 = 1;
        const HAS_BSF: u64 = 1 << 12;
        const VARIANT: u64 = 1 << 13;
        const ACCESS: u64 = 0xf << 18;
        const FREE: u64 = 1 << 29;
        let is_multi_block = self.functions[function].caps.multi_block_xts;
        let key = self.crypto_key(pd, be32(wqe, 12))?;
        let mask = be64(wqe, 24).ok_or(CUT_SHORT)?;
        let context: &[u8; 64] = wqe
            .get(64..)
            .and_then(<[u8]>::first_chunk)
            .ok_or(CUT_SHORT)?;
        let is_known = (be32(wqe, 16), be16(wqe, 22)) == (Some(INLINE), Some(4))
            && mask & !(HAS_BSF | VARIANT | ACCESS | FREE) == LENGTH
            && [0, ACCESS].contains(&(mask & ACCESS))
            && (mask & HAS_BSF == 0 || context[12] & 0x40 != 0)
            && (mask & VARIANT == 0 || context[7] == wqe[15]);
        let rule = "on this QP a UMR has its buffers and a BSF inline, gives the length, and may change \
                    only the access and whether the key is free";
        require(is_known, rule)?;
        let count = usize::from(be16(wqe, 20).ok_or(CUT_SHORT)?);
        let fits = count.is_multiple_of(4) && count <= key.most_buffers;
        require(
            fits,
            "its buffers are not in fours, or more than the key has room for",
        )?;
        let (list, bsf) = (wqe.get(KLMS..).and_then(<[u8]>::split_last_chunk)).ok_or(CUT_SHORT)?;
        require(
            list.len() == count * 16,
            "its size is not that of its parts",
        )?;
        key.length = be64(context, 24).ok_or(CUT_SHORT)?;
        key.bsf = Some(Bsf::parse(bsf, key.length, is_multi_block)?);
        if mask & FREE != 0 {
            key.is_free = context[0] & 0x40 != 0;
        }
        if mask & ACCESS != 0 {
            key.is_remotely_writable = context[2] & 0x20 != 0;
        }
        key.buffers = Vec::from_iter(list.as_chunks().0.iter().copied().map(DataSeg::parse));
        Ok(())
    }

    fn write_through_key(&mut self, function: usize, pd: u32, wqe: &[u8]) -> Result<(), WqeError> {
        let key = self.crypto_key(pd, be32(wqe, 24))?;
        require(!key.is_free, "its key is free")?;
        require(key.is_remotely_writable, "its key is not for remote writes")?;
        let bsf = key.bsf.ok_or(Rule("no UMR has given its key a BSF"))?;
        let (targets, room) = (key.buffers.clone(), key.length);
        let sources = wqe.get(32..).ok_or(CUT_SHORT)?.as_chunks().0;
        let mut data = Vec::new();
        for source in sources.iter().copied().map(DataSeg::parse) {
            if source.length == 0 {
                return Err(WqeError::EmptySegment);
            }
            let (memory, offset) =
                (self.mkeys.resolve(pd, source, false)).map_err(WqeError::Violation)?;
            memory.append(offset, source.length as usize, &mut data);
        }
        let is_whole = be64(wqe, 16) == Some(0)
            && data.len() == bsf.length.unwrap_or(room as usize)
            && data.len() as u64 <= room;
        require(is_whole, "it does not write just what the BSF describes")?;

        let dek = self.deks.get(&(function, bsf.dek));
        let dek = dek.filter(|it| (it.purpose, it.pd) == (Purpose::Xts, pd));
        let dek = dek.ok_or(Rule(
            "its BSF names no DEK for XTS in its protection domain",
        ))?;
        require(
            dek.tag.is_none_or(|it| it == bsf.tag),
            "its BSF has not the DEK's tag",
        )?;
        bsf.apply(dek, &mut data)?;

        let (mut rest, mut targets) = (&data[..], targets.into_iter());
        while !rest.is_empty() {
            let target = targets
                .next()
                .ok_or(Rule("its key's buffers are too short"))?;
            let (memory, offset) =
                (self.mkeys.resolve(pd, target, true)).map_err(WqeError::Violation)?;
            let (part, later) = rest.split_at(rest.len().min(target.length as usize));
            memory.write(offset, part);
            rest = later;
        }
        Ok(())
    }
}
