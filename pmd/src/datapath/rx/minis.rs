//! Mini CQEs in each format, one at a time and in vectors. What one lacks comes from its title.

use pollux_mempool::driver::status::HASH;

use super::reader::Reading;
use super::status::{self, KINDS};
use crate::datapath::buffers::RxMeta;
use crate::datapath::simd::Lanes;
use crate::memory::Word;
use crate::prm::{Cqe, MiniFormat, mprq_count};

/// What a flow tag leaves of a byte count.
const COUNT_BESIDE_TAG: u32 = 0xff_ffff;

impl Reading {
    /// The status that a title gives its mini CQEs.
    #[inline(always)]
    pub(super) fn shared_status(&self, title: &Cqe) -> u32 {
        let own = match self.format {
            MiniFormat::Hash => 0,
            MiniFormat::Headers => HASH | KINDS,
            _ => HASH,
        };
        self.rule.status(title) & !own
    }

    /// The stride index of the first of these mini CQEs.
    #[inline(always)]
    pub(super) fn mini_stride(&self, [first, ..]: &[Word; 16]) -> Option<u16> {
        let told = !matches!(self.format, MiniFormat::Hash | MiniFormat::Checksum);
        told.then(|| u32::from_be(first.get()) as u16)
    }

    /// Its flow tag, if it has one of its own.
    #[inline(always)]
    pub(super) fn mini_tag(&self, [first, count, ..]: &[Word; 16]) -> Option<u32> {
        let tag = || u32::from_be(count.get()) >> 24 << 16 | u32::from_be(first.get()) >> 16;
        (self.format == MiniFormat::FlowTag).then(tag)
    }

    /// Its frame, with the byte count that a whole CQE would have.
    #[inline(always)]
    pub(super) fn mini_frame(&self, [first, count, ..]: &[Word; 16], status: u32) -> RxMeta<u32> {
        let (hash, count) = (u32::from_be(first.get()), u32::from_be(count.get()));
        let (len, status) = match (self.format, self.log_stride_size) {
            (MiniFormat::FlowTag, None) => (count & COUNT_BESIDE_TAG, status),
            (MiniFormat::FlowTag, Some(log)) => {
                let len = count & mprq_count::LEN;
                (len.div_ceil(1 << log) << 16 | len, status)
            }
            (MiniFormat::Headers, _) => (count, status | status::kinds(hash >> 16)),
            _ => (count, status),
        };
        RxMeta { len, status, hash }
    }

    /// The same for `V::WORDS` mini CQEs. `four` gives a line that starts with each four of them.
    #[inline(always)]
    pub(super) fn mini_frames<'a, V: Lanes>(
        &self,
        four: impl Fn(usize) -> &'a [Word; 16],
        status: V,
    ) -> RxMeta<V> {
        let [low, high, ..] = V::load_quarters(four);
        let firsts_then_counts = [3, 2, 1, 0, 11, 10, 9, 8, 7, 6, 5, 4, 15, 14, 13, 12];
        let [hash, count] =
            (low.arrange(firsts_then_counts)).zip64(high.arrange(firsts_then_counts));
        let (len, status) = match (self.format, self.log_stride_size) {
            (MiniFormat::FlowTag, None) => (count.mask(COUNT_BESIDE_TAG), status),
            (MiniFormat::FlowTag, Some(log)) => {
                let len = count.mask(mprq_count::LEN);
                let strides = len.add32(V::splat((1 << log) - 1)).shr(log.into());
                (strides.shl(16) | len, status)
            }
            (MiniFormat::Headers, _) => (count, status | status::kinds_in_lanes(hash.shr(16))),
            _ => (count, status),
        };
        RxMeta { len, status, hash }
    }
}
