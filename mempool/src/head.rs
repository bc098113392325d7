//! A packet's head: one word that, with its buffer and its length, describes most packets whole.
//!
//! | Bits | Hold |
//! |---|---|
//! | 0 to 15 | the offset from the buffer's address to the first byte |
//! | 16 to 19 | the checksum flags of [`TxFlags`] |
//! | 20 to 28 | the usual header lengths and the IPv6 hint, kept only to be read back |
//! | 29 to 31 | `SHARED`, `IN_HEADER` and [`ODD`] |

use crate::tx_offload::{TxFlags, TxOffload};

/// The offset from the buffer's address to the first byte. Reception writes nothing else.
pub const OFFSET: u32 = 0xffff;
/// How far the checksum flags of [`TxFlags`] are shifted up.
pub const CHECKSUM_SHIFT: u32 = 16;
/// The requests for the IP, TCP, UDP and outer IP checksums.
pub const CHECKSUMS: u32 = (CHECKSUM_FLAGS.bits() as u32) << CHECKSUM_SHIFT;
/// The columns alone do not describe the row: it is chained, asks for more than checksums, has its
/// bytes in another buffer, or is not of the burst's pool.
pub const ODD: u32 = 1 << 31;

/// The first buffer's header is this packet's own, and describes it.
pub(crate) const IN_HEADER: u32 = 1 << 30;
/// Some of the packet's bytes may have another owner.
pub(crate) const SHARED: u32 = 1 << 29;
/// All that stands for a `TxOffload`.
pub(crate) const REQUEST: u32 = (SHARED - 1) & !OFFSET;

const CHECKSUM_FLAGS: TxFlags = TxFlags::IP_CHECKSUM
    .union(TxFlags::TCP_CHECKSUM)
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::OUTER_IP_CHECKSUM);
const L2_SHIFT: u32 = 20;
const L3_SHIFT: u32 = 22;
const L4_SHIFT: u32 = 24;
const IPV6: u32 = 1 << 28;

/// The bits for a request. They include `IN_HEADER` if they cannot say all of it.
#[inline(always)]
pub(crate) fn encode(request: TxOffload) -> u32 {
    let checksums = u32::from((request.flags & CHECKSUM_FLAGS).bits()) << CHECKSUM_SHIFT;
    let more = request.flags.difference(CHECKSUM_FLAGS | TxFlags::IPV6);
    if !more.is_empty() || request.segment_size | request.vlan_tci != 0 || request.metadata != 0 {
        return checksums | IN_HEADER | ODD;
    }
    let [l2, l3, l4] = [request.l2_len, request.l3_len, request.l4_len].map(u32::from);
    let is_usual = matches!(l2, 0 | 14 | 18 | 22) && matches!(l3, 0 | 20 | 40 | 60);
    if !is_usual || l4 & !60 != 0 || request.outer_l2_len | request.outer_l3_len != 0 {
        return checksums | IN_HEADER;
    }
    checksums
        | (l2.saturating_sub(10) / 4) << L2_SHIFT
        | (l3 / 20) << L3_SHIFT
        | (l4 / 4) << L4_SHIFT
        | (IPV6 * u32::from(request.flags.contains(TxFlags::IPV6)))
}

/// The request of a head that lacks `IN_HEADER`.
#[inline(always)]
pub(crate) fn decode(head: u32) -> TxOffload {
    let field = |shift: u32, values: u32| ((head >> shift) % values) as u16;
    let mut flags = TxFlags::from_bits_retain(field(CHECKSUM_SHIFT, 16));
    flags.set(TxFlags::IPV6, head & IPV6 != 0);
    let l2_len = match field(L2_SHIFT, 4) {
        0 => 0,
        code => 10 + 4 * code,
    };
    let request = TxOffload::new().with(flags);
    request.headers(l2_len, 20 * field(L3_SHIFT, 4), 4 * field(L4_SHIFT, 16))
}
