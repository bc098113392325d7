//! The SQ of AES-XTS. Each data unit is a UMR, which points a memory key at the unit's destination and
//! gives it a crypto BSF, and then an RDMA write of the source through that key.

use pollux_ethdev::crypto::{Refusal, XtsDirection};
use pollux_ethdev::{Completions, Result};

use super::completions;
use super::rules::MAX_SEGMENTS;
use super::sq::Sq;
use crate::datapath::cq::Cq;
use crate::memory::{Rings, Site};
use crate::prm::{self, BSF_DS, CryptoBsf, CtrlSeg, DS_SIZE, DataSeg, Opcode, UMR_DS, WQEBB_SIZE};

/// A piece of a data unit.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Piece(DataSeg);

impl Piece {
    /// It is not empty.
    #[inline(always)]
    pub fn new(data: *const u8, len: u32, lkey: u32) -> Self {
        Self(DataSeg::new(data, len, lkey))
    }
}

/// What is to be done to a data unit.
#[derive(Clone, Copy)]
pub struct XtsWork {
    /// The DEK's number.
    pub dek: u32,
    /// Which way.
    pub direction: XtsDirection,
    /// The unit's number.
    pub tweak: u128,
    /// Its bytes.
    pub len: u32,
}

pub(crate) struct XtsRing {
    sq: Sq,
    cq: Cq,
    rings: Rings,
    big_endian_tweak: bool,
    /// Whether the last write has yet to ask for a CQE.
    is_open: bool,
}

impl XtsRing {
    /// What a unit of up to six buffers takes, and what the longest chain does.
    pub const USUAL_WQEBBS: u32 = 8;
    pub const MOST_WQEBBS: u32 =
        prm::wqebbs(UMR_DS + MAX_SEGMENTS + BSF_DS) + prm::wqebbs(2 + MAX_SEGMENTS);

    pub fn new(site: &mut Site, rings: Rings, big_endian_tweak: bool) -> Result<Self> {
        Ok(Self {
            sq: Sq::new(site, &rings, Completions::Batched, u32::MAX, false)?,
            cq: Cq::new(rings.cq),
            rings,
            big_endian_tweak,
            is_open: false,
        })
    }

    /// Neither list is empty, and each has the unit's bytes.
    #[inline(always)]
    pub fn post(
        &mut self,
        mkey: u32,
        work: &XtsWork,
        from: &[Piece],
        to: &[Piece],
    ) -> Result<(), Refusal> {
        let unit =
            CryptoBsf::data_unit(work.len).filter(|_| from.len().max(to.len()) <= MAX_SEGMENTS);
        let (unit, listed) = (
            unit.ok_or(Refusal::Malformed)?,
            to.len().next_multiple_of(4),
        );
        if self.sq.free()
            < (prm::wqebbs(UMR_DS + listed + BSF_DS) + prm::wqebbs(2 + from.len())) as usize
        {
            return Err(Refusal::Full);
        }
        let mut umr = self.sq.begin();
        umr.start.write(DS_SIZE, prm::umr_ctrl(listed as u16));
        umr.start.write(WQEBB_SIZE, prm::mkey_context(work.len));
        umr.start.write((UMR_DS + listed - 4) * DS_SIZE, [0u128; 4]);
        umr.ds = UMR_DS;
        to.iter().for_each(|it| umr.push(it.0));
        let tweak = if self.big_endian_tweak {
            work.tweak.to_be_bytes()
        } else {
            work.tweak.to_le_bytes()
        };
        let encrypts = work.direction == XtsDirection::Encrypt;
        umr.start.write(
            (UMR_DS + listed) * DS_SIZE,
            CryptoBsf::new(encrypts, work.len, unit, tweak, work.dek),
        );
        umr.ds = UMR_DS + listed + BSF_DS;
        self.sq
            .commit_as(umr, Opcode::Umr, CtrlSeg::CQE_ON_FIRST_ERROR, mkey, 0);

        let mut write = self.sq.begin();
        write.start.write(DS_SIZE, prm::remote_seg(mkey));
        from.iter().for_each(|it| write.push(it.0));
        let flags = CtrlSeg::CQE_ON_FIRST_ERROR | CtrlSeg::SMALL_FENCE;
        self.sq.commit_as(write, Opcode::RdmaWrite, flags, 0, 1);
        self.is_open = true;
        Ok(())
    }

    #[inline(always)]
    pub fn ring_doorbell(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.sq
                .set_last_flags(CtrlSeg::CQE_ALWAYS | CtrlSeg::SMALL_FENCE);
            self.sq.ring_doorbell(&self.rings, Default::default());
        }
    }

    /// The units that have not been reported as done, and whether the QP has failed.
    #[inline(always)]
    pub fn poll(&mut self) -> (u32, bool) {
        let completions = completions::poll(&mut self.cq);
        let is_corrupt = completions
            .sent
            .is_some_and(|it| self.sq.complete(it).is_none());
        completions.stop.inspect(|it| _ = self.sq.fail(it.wqe));
        (
            self.sq.unconfirmed(),
            is_corrupt || completions.stop.is_some(),
        )
    }

    /// Forgets all work, once the QP has been reset.
    pub fn rewind(&mut self) {
        completions::poll(&mut self.cq);
        self.sq.abandon();
        self.sq.rewind();
        self.is_open = false;
    }
}
