//! Makes the data segments of packets that are like a pattern, a vector at a time.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use zerocopy::{FromZeros, transmute};

use crate::datapath::buffers::{Origin, Rows, Spans, TxBuffers};
use crate::datapath::simd::{Isa, Lanes, Level, Routine, data_segs, unrolled};
use crate::memory::Word;
use crate::prm::DataSeg;

/// The packets that vectors take or leave together.
const GROUP: usize = 4;
/// The most that `Pointers` holds.
pub(super) const MAX_POINTERS: usize = 32;

/// Gives `store` the data segments of whole groups of at most `most` packets. It stops at a group with
/// one that is unlike the rest or of another length. Returns how many came before, and their bytes.
#[inline(always)]
pub(super) fn in_groups<V: Lanes>(
    most: usize,
    lengths: RangeInclusive<u32>,
    lkey: u32,
    spans: impl Fn(usize) -> Spans<V>,
    store: impl Fn(usize, V),
) -> (usize, u32) {
    if most < GROUP {
        return (0, 0);
    }
    // With the bias, the longest frame is `u32::MAX`. One that is longer wraps round, so one
    // minimum finds both those and the short. A lane's other words are held to zero.
    let bias = V::repeat((!lengths.end()).into());
    let floor = V::repeat(lengths.start().wrapping_add(!lengths.end()).into());
    let (mut taken, mut bytes) = (0, V::splat(0));
    while taken + GROUP <= most {
        let (mut wrong, mut least, mut more) = (V::splat(0), floor, bytes);
        unrolled(
            GROUP / V::LANES,
            #[inline(always)]
            |i| {
                let at = taken + i * V::LANES;
                let Spans { data, len, unlike } = spans(at);
                store(at, data_segs(data, len, lkey));
                (wrong, least) = (wrong | unlike, least.min(len.add32(bias)));
                more = more.add32(len);
            },
        );
        let wrong = wrong | least ^ floor;
        if wrong.any(wrong) {
            break;
        }
        (taken, bytes) = (taken + GROUP, more);
    }
    (taken, bytes.sum_lanes())
}

/// Data segments that wait for their places in WQEs.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub(super) struct Pointers {
    words: [Word; 4 * MAX_POINTERS],
    pub(super) count: usize,
    /// All that they point to.
    pub(super) bytes: u32,
}

/// The packets that get a pointer, which leaves out their first `skip` bytes.
pub(super) struct Wanted<Pattern> {
    pub(super) origin: Origin<Pattern>,
    pub(super) skip: u32,
    /// Of what is left. It is not empty.
    pub(super) lengths: RangeInclusive<u32>,
}

impl Pointers {
    /// Points to the first rows, for as long as they are wanted.
    #[inline(always)]
    pub(super) fn fill<B: TxBuffers>(
        &mut self,
        isa: Isa,
        mut wanted: Wanted<B::Pattern>,
        mut rows: Rows<B::Burst>,
    ) {
        isa.run::<Fill<B>>(self, &mut wanted, &mut rows);
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> u128 {
        transmute!(
            self.words.as_chunks::<4>().0[index % MAX_POINTERS]
                .clone()
                .map(Word::into_inner)
        )
    }
}

struct Fill<B>(PhantomData<B>);

impl<B: TxBuffers> Routine for Fill<B> {
    type State = Pointers;
    type Local = Wanted<B::Pattern>;
    type Rows = Rows<B::Burst>;

    #[inline(always)]
    fn run<L: Level>(out: &mut Pointers, wanted: &mut Self::Local, rows: &mut Self::Rows) {
        let (Origin { pattern, lkey, .. }, skip) = (wanted.origin, wanted.skip);
        let (most, rows) = (rows.left().min(MAX_POINTERS), Rows { ..*rows });
        let (mut count, mut bytes) = (0, 0);
        if L::VECTOR {
            (count, bytes) = in_groups::<L::Wide>(
                most,
                wanted.lengths.clone(),
                lkey,
                #[inline(always)]
                |ahead| {
                    let whole = rows.alike_lanes::<B, L::Wide>(&pattern, ahead);
                    Spans {
                        data: whole.data.add64(Lanes::repeat(skip.into())),
                        len: whole.len.add32(Lanes::repeat(skip.wrapping_neg().into())),
                        ..whole
                    }
                },
                #[inline(always)]
                |at, segments| segments.store(&out.words[4 * at..]),
            );
        }
        while count < most
            && let Some(packet) = rows.alike::<B>(&pattern, count)
            && let len = packet.len.wrapping_sub(skip)
            && wanted.lengths.contains(&len)
        {
            let words: [u32; 4] = transmute!(DataSeg::new(
                packet.data.wrapping_add(skip as usize),
                len,
                lkey
            ));
            out.words[4 * count..][..4].clone_from_slice(&words.map(Word::new));
            (count, bytes) = (count + 1, bytes + len);
        }
        (out.count, out.bytes) = (count, bytes);
    }
}
