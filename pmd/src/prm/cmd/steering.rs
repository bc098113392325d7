//! RQTs, TIRs, flow counters and what a flow matches.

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
pub(crate) const HASH_FN_TOEPLITZ: u32 = 2;
/// In `SELF_LB_BLOCK`. Despite that name, it lets a TIR take its own domain's unicast frames.
pub(crate) const SELF_LB_UNICAST: u32 = 1 << 0;
/// MODIFY_TIR's bit for the function, the key and the selectors.
pub(crate) const MODIFY_HASH: u32 = 1 << 2;

layout! {
    hash_field_select, 4 {
        IS_IPV6 = 0x0: 1,
        IS_UDP = 0x1: 1,
        L4_DPORT = 0x1c: 1,
        L4_SPORT = 0x1d: 1,
        DST_IP = 0x1e: 1,
        SRC_IP = 0x1f: 1,
    }
}

layout! {
    alloc_flow_counter_out, 16 {
        FLOW_COUNTER_ID = 0x40: 32,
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

layout! {
    /// The first parts of `fte_match_param`, in the order of their bits in a matcher's criteria.
    match_param, 192 {
        OUTER = 0x0: 512,
        MISC = 0x200: 512,
        INNER = 0x400: 512,
    }
}

/// The bytes of those parts.
pub(crate) const MATCH_SIZE: usize = match_param::INNER.bytes().end;

layout! {
    /// `fte_match_set_lyr_2_4`. An IPv4 address is the last four bytes of its field.
    headers, 64 {
        SMAC = 0x0: 48,
        ETHERTYPE = 0x30: 16,
        DMAC = 0x40: 48,
        FIRST_TCI = 0x70: 16,
        IP_PROTOCOL = 0x80: 8,
        IP_DSCP_AND_ECN = 0x88: 8,
        CVLAN_TAG = 0x90: 1,
        IP_VERSION = 0x93: 4,
        TCP_SPORT = 0xa0: 16,
        TCP_DPORT = 0xb0: 16,
        UDP_SPORT = 0xe0: 16,
        UDP_DPORT = 0xf0: 16,
        SRC_IP = 0x100: 128,
        DST_IP = 0x180: 128,
    }
}

layout! {
    /// `fte_match_set_misc`.
    misc, 64 {
        GRE_PROTOCOL = 0x70: 16,
        GRE_KEY = 0x80: 32,
        VXLAN_VNI = 0xa0: 24,
        OUTER_IPV6_FLOW_LABEL = 0xec: 20,
        INNER_IPV6_FLOW_LABEL = 0x10c: 20,
    }
}
