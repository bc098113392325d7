//! From a frame's status word to an mbuf's packet type and flags.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dpdk_sys::*;
use pollux_mempool::driver::status::*;
use pollux_pmd::datapath::Lanes;

/// The bits that name a frame's innermost headers.
const HEADERS: u32 = L4 | IPV4 | IPV6;
/// The four bits above those, which become flags.
const VERDICTS_SHIFT: i32 = 4;

const fn describe(status: u32) -> u32 {
    let inner = status & TUNNEL != 0;
    let network = match (status & (IPV4 | IPV6), inner) {
        (IPV4, false) => RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
        (IPV6, false) => RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
        (IPV4, true) => RTE_PTYPE_INNER_L3_IPV4_EXT_UNKNOWN,
        (IPV6, true) => RTE_PTYPE_INNER_L3_IPV6_EXT_UNKNOWN,
        _ => 0,
    };
    let (outermost, tunnelled) = match status & L4 {
        _ if network == 0 => (0, 0),
        TCP => (RTE_PTYPE_L4_TCP, RTE_PTYPE_INNER_L4_TCP),
        UDP => (RTE_PTYPE_L4_UDP, RTE_PTYPE_INNER_L4_UDP),
        FRAGMENT => (RTE_PTYPE_L4_FRAG, RTE_PTYPE_INNER_L4_FRAG),
        _ => (RTE_PTYPE_L4_NONFRAG, RTE_PTYPE_INNER_L4_NONFRAG),
    };
    let rest = match (inner, status & OUTER_IPV6 != 0) {
        (false, _) => outermost,
        (true, false) => tunnelled | RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
        (true, true) => tunnelled | RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
    };
    RTE_PTYPE_L2_ETHER | network | rest
}

const fn judge(status: u32) -> u32 {
    const fn flag(status: u32, bit: u32, flags: u64) -> u32 {
        if status & bit != 0 { flags as u32 } else { 0 }
    }
    let stripped = RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
    flag(status, VLAN_STRIPPED, stripped)
        | flag(status, L3_GOOD, RTE_MBUF_F_RX_IP_CKSUM_GOOD)
        | flag(status, L4_GOOD, RTE_MBUF_F_RX_L4_CKSUM_GOOD)
        | flag(status, HASH, RTE_MBUF_F_RX_RSS_HASH)
}

macro_rules! table {
    ($len:expr, |$index:ident| $entry:expr) => {
        const {
            let (mut table, mut $index) = ([0; $len], 0u32);
            while $index < $len {
                table[$index as usize] = $entry;
                $index += 1;
            }
            table
        }
    };
}

/// `tunnel` names the kind of any tunnel, which the card does not report.
#[inline(always)]
pub fn packet_type(status: u32, tunnel: &AtomicU32) -> u32 {
    static TYPES: [u32; 64] = table!(64, |i| describe(i & HEADERS | i >> 4 << 8));
    if status & TUNNEL == 0 {
        return TYPES[(status & HEADERS) as usize];
    }
    TYPES[(status & HEADERS | (status & (TUNNEL | OUTER_IPV6)) >> 4) as usize]
        | tunnel.load(Relaxed)
}

#[inline(always)]
pub fn flags(status: u32) -> u32 {
    static FLAGS: [u32; 16] = table!(16, |i| judge(i << VERDICTS_SHIFT));
    FLAGS[(status >> VERDICTS_SHIFT & 0xf) as usize]
}

/// Keeps what follows a call out of the ordinary course.
#[cold]
fn rarely() {}

/// `packet_type` of each word.
#[inline(always)]
pub fn packet_types<V: Lanes>(status: V, tunnel: &AtomicU32) -> V {
    let headers = status.mask(HEADERS);
    let network = headers.look_up(table!(16, |i| (describe(i) & RTE_PTYPE_L3_MASK) as u8));
    let transport = headers.look_up(table!(16, |i| (describe(i) >> 8) as u8));
    let plain = network | transport.shl(8);
    if !status.any(V::splat(TUNNEL)) {
        return plain | V::splat(RTE_PTYPE_L2_ETHER);
    }
    rarely();
    let inner_network = table!(16, |i| (describe(i | TUNNEL) >> 16) as u8);
    let outer_network = table!(16, |i| (describe(i << 8) & RTE_PTYPE_L3_MASK) as u8);
    let tunnelled = headers.look_up(inner_network).shl(16)
        | transport.shl(24)
        | status.shr(8).mask(3).look_up(outer_network)
        | V::splat(tunnel.load(Relaxed));
    let unless_tunnel = status.shr(8).mask(1).add32(V::splat(u32::MAX));
    (tunnelled ^ (tunnelled ^ plain) & unless_tunnel) | V::splat(RTE_PTYPE_L2_ETHER)
}

/// `flags` of each word.
#[inline(always)]
pub fn all_flags<V: Lanes>(status: V) -> V {
    const { assert!(L4_GOOD << 2 == RTE_MBUF_F_RX_L4_CKSUM_GOOD as u32) };
    let low_bytes = table!(16, |i| judge(i << VERDICTS_SHIFT) as u8);
    status.shr(VERDICTS_SHIFT).mask(0xf).look_up(low_bytes) | status.mask(L4_GOOD).shl(2)
}
