//! From a CQE's fields to a packet's status word, one at a time and in vectors.

use std::mem::offset_of;

use pollux_mempool::driver::status::*;

use crate::datapath::buffers::{Extras, RxMeta};
use crate::datapath::simd::Lanes;
use crate::memory::Window;
use crate::prm::Cqe;

/// The tag of a rule that flags frames without a mark. Marks are carried plus one.
const FLAG_ONLY: u32 = 0xff_ffff;

/// The status of each value of the card's transport type; its fourth bit is for fragments.
const TRANSPORT: [u8; 16] = {
    let mut table = [FRAGMENT as u8; 16];
    let (tcp, udp) = (TCP as u8, UDP as u8);
    (table[0], table[1], table[2], table[3], table[4]) = (0, tcp, udp, tcp, tcp);
    (table[5], table[6], table[7]) = (0, 0, 0);
    table
};

/// The same in two bits each, which a scalar reads without a cache miss.
const PACKED_TRANSPORT: u32 = {
    let (mut packed, mut kind) = (0, 0);
    while kind < TRANSPORT.len() {
        packed |= (TRANSPORT[kind] as u32) << (2 * kind);
        kind += 1;
    }
    packed
};

/// The status bits that come from the low byte of a CQE's `headers`.
pub(super) const KINDS: u32 = L4 | IPV4 | IPV6 | VLAN_STRIPPED;

/// Those bits.
#[inline(always)]
pub(super) fn kinds(headers: u32) -> u32 {
    PACKED_TRANSPORT >> (headers >> 3 & 0x1e) & L4
        | headers & (IPV4 | IPV6)
        | headers << 4 & VLAN_STRIPPED
}

#[inline(always)]
pub(super) fn kinds_in_lanes<V: Lanes>(headers: V) -> V {
    headers.shr(4).mask(0xf).look_up(TRANSPORT)
        | headers.mask(IPV4 | IPV6)
        | headers.shl(4).mask(VLAN_STRIPPED)
}

/// Which status bits a queue reports.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct StatusRule {
    keep: u32,
    add: u32,
}

impl StatusRule {
    pub(crate) fn new(checksums: bool, hash: bool) -> Self {
        Self {
            keep: if checksums { !0 } else { !(L3_GOOD | L4_GOOD) },
            add: if hash { HASH } else { 0 } | if checksums { 0 } else { UNCHECKED },
        }
    }

    #[inline(always)]
    pub(super) fn status(self, cqe: &Cqe) -> u32 {
        let headers = u32::from(cqe.headers.get());
        let found = kinds(headers)
            | headers >> 4 & (L3_GOOD | L4_GOOD)
            | u32::from(cqe.tunnel) << 8 & (TUNNEL | OUTER_IPV6)
            | u32::from(cqe.vlan.get()) << VLAN_SHIFT;
        let hashed = cqe.hash.get() != 0 || cqe.hash_type != 0;
        found & self.keep | self.add & if hashed { !0 } else { !HASH }
    }

    /// Decodes `V::WORDS` CQEs, `size` bytes apart.
    #[inline(always)]
    pub(super) fn frames<V: Lanes>(self, cqes: Window, size: usize) -> RxMeta<V> {
        let [tunnel, headers, len, hash] = digests::<V>(&cqes, 0, size);
        let (one, mut add) = (V::splat(1), V::splat(self.add));
        // A frame that was not hashed has the hash 0, so only then need we ask which it is.
        if (hash.min(one) ^ one).any(one) && self.add & HASH != 0 {
            let [hash_type, ..] = digests::<V>(&cqes, offset_of!(Cqe, hash_type), size);
            let unhashed = (hash | hash_type.mask(0xff)).min(one) ^ one;
            add = add ^ unhashed.shl(HASH.ilog2() as i32);
        }
        // The header bits below, the VLAN tag above.
        let headers = headers.arrange([1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14]);
        let found = kinds_in_lanes(headers)
            | headers.mask(!0 << VLAN_SHIFT)
            | headers.shr(4).mask(L3_GOOD | L4_GOOD)
            | tunnel.shl(8).mask(TUNNEL | OUTER_IPV6);
        RxMeta {
            len: len.swap_bytes(),
            status: found.mask(self.keep) | add,
            hash: hash.swap_bytes(),
        }
    }
}

/// Words 0, 7, 11 and 3 of `V::WORDS` lines, which are `size` bytes apart from `first` on.
#[inline(always)]
fn digests<V: Lanes>(cqes: &Window, first: usize, size: usize) -> [V; 4] {
    let line = |column: usize| move |lane: usize| cqes.words(first + (4 * lane + column) * size);
    V::transpose([
        V::load_digests(line(0)),
        V::load_digests(line(1)),
        V::load_digests(line(2)),
        V::load_digests(line(3)),
    ])
}

/// A frame's flow mark, metadata and timestamp, if it has any.
#[inline(always)]
pub(super) fn extras(tag: u32, metadata: u32, timestamp: Option<u64>) -> Option<Extras> {
    (tag | metadata != 0 || timestamp.is_some()).then(|| Extras {
        flagged: tag != 0,
        mark: tag.checked_sub(1).filter(|_| tag != FLAG_ONLY),
        metadata,
        timestamp,
    })
}
