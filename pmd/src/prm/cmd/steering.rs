//! RQTs, TIRs and flow counters.

layout! {
    /// A word for each RQ's number follows it.
    rqtc, 240 {
        RQT_MAX_SIZE = 0xb0: 16,
        RQT_ACTUAL_SIZE = 0xd0: 16,
    }
}

/// MODIFY_RQT's bit for the RQs and their count.
pub(crate) const MODIFY_RQ_LIST: u32 = 1 << 0;

layout! {
    tirc, 240 {
        DISP_TYPE = 0x20: 4,
        LRO_TIMEOUT_PERIOD_USECS = 0x84: 16,
        LRO_ENABLE_MASK = 0x94: 4,
        LRO_MAX_MSG_SZ = 0x98: 8,
        RX_HASH_SYMMETRIC = 0x100: 1,
        TUNNELED_OFFLOAD_EN = 0x102: 1,
        INDIRECT_TABLE = 0x108: 24,
        RX_HASH_FN = 0x120: 4,
        SELF_LB_BLOCK = 0x126: 2,
        TRANSPORT_DOMAIN = 0x128: 24,
        RX_HASH_TOEPLITZ_KEY = 0x140: 320,
        RX_HASH_FIELD_SELECTOR_OUTER = 0x280: 32,
        RX_HASH_FIELD_SELECTOR_INNER = 0x2a0: 32,
    }
}

pub(crate) const DISP_TYPE_INDIRECT: u32 = 1;
pub(crate) const LRO_IPV4_AND_IPV6: u32 = 0b11;
/// The unit of `LRO_MAX_MSG_SZ`.
pub(crate) const LRO_UNIT: u32 = 256;
/// What is before the TCP header at most, on a card that counts from there.
pub(crate) const LRO_BEFORE_L4: u32 = 62;
pub(crate) const HASH_FN_TOEPLITZ: u32 = 2;
/// In `SELF_LB_BLOCK`. Despite that name, it lets a TIR take its own domain's unicast frames.
pub(crate) const SELF_LB_UNICAST: u32 = 1 << 0;
/// MODIFY_TIR's bit for the function, the key and the selectors.
pub(crate) const MODIFY_HASH: u32 = 1 << 2;

layout! {
    hash_field_select, 4 {
        IS_IPV6 = 0x0: 1,
        IS_UDP = 0x1: 1,
        IPSEC_SPI = 0x1b: 1,
        L4_DPORT = 0x1c: 1,
        L4_SPORT = 0x1d: 1,
        DST_IP = 0x1e: 1,
        SRC_IP = 0x1f: 1,
    }
}

layout! {
    query_flow_counter_in, 32 {
        FLOW_COUNTER_ID = 0xe0: 32,
    }
}

layout! {
    query_flow_counter_out, 32 {
        PACKETS = 0x80: 64,
        OCTETS = 0xc0: 64,
    }
}
