//! What the card says of itself.

/// The kinds of capabilities. QUERY_HCA_CAP's modifier is twice one, plus 1 for those in force.
pub(crate) mod cap_type {
    pub(crate) const GENERAL: u32 = 0x0;
    pub(crate) const ETHERNET_OFFLOADS: u32 = 0x1;
    pub(crate) const ROCE: u32 = 0x4;
    pub(crate) const FLOW_TABLE: u32 = 0x7;
    pub(crate) const QOS: u32 = 0xc;
    pub(crate) const IPSEC: u32 = 0x15;
    pub(crate) const CRYPTO: u32 = 0x1a;
    pub(crate) const MACSEC: u32 = 0x1f;
    pub(crate) const GENERAL_2: u32 = 0x20;
}

layout! {
    /// The output of QUERY_HCA_CAP, QUERY_NIC_VPORT_CONTEXT and QUERY_TIS.
    query_out, 4112 {
        ANSWER = 0x80: 32768,
    }
}

layout! {
    hca_cap, 256 {
        HCA_CAP_2 = 0x20: 1,
        VHCA_ID = 0x30: 16,
        WQE_INDEX_IGNORE_CAP = 0x99: 1,
        NON_WIRE_SQ = 0x120: 1,
        LOG_MAX_STATIC_SQ_WQ = 0x133: 5,
        NIC_FLOW_TABLE = 0x1a6: 1,
        QOS = 0x21b: 1,
        ETH_NET_OFFLOADS = 0x21c: 1,
        ROCE = 0x21d: 1,
        CD = 0x22c: 1,
        BF = 0x260: 1,
        LOG_BF_REG_SIZE = 0x26b: 5,
        MAX_WQE_SZ_RQ = 0x2b0: 16,
        MEM_RQ_RMP = 0x382: 1,
        LOG_MAX_RQT_SIZE = 0x393: 5,
        HAIRPIN = 0x3c0: 1,
        LOG_MAX_HAIRPIN_WQ_DATA_SZ = 0x3cb: 5,
        AES_XTS_SINGLE_BLOCK_LE_TWEAK = 0x3f1: 1,
        AES_XTS_MULTI_BLOCK_BE_TWEAK = 0x3f2: 1,
        GENERAL_OBJ_TYPES = 0x400: 64,
        SQ_TS_FORMAT = 0x440: 2,
        RQ_TS_FORMAT = 0x442: 2,
        AES_XTS = 0x468: 1,
        CRYPTO = 0x469: 1,
        IPSEC_OFFLOAD = 0x46a: 1,
        FLEX_PARSER_PROTOCOLS = 0x540: 32,
        ENHANCED_CQE_COMPRESSION = 0x5b0: 1,
        LOG_MAX_DEK = 0x5b3: 5,
        MINI_CQE_RESP_L3_L4_TAG = 0x5b9: 1,
        MINI_CQE_RESP_FLOW_TAG = 0x5ba: 1,
        WAIT_ON_TIME = 0x68c: 1,
    }
}

layout! {
    hca_cap_2, 256 {
        LOG_MIN_STRIDE_WQE_SZ = 0xc3: 5,
    }
}

layout! {
    ethernet_cap, 256 {
        LRO_CAP = 0x2: 1,
        LRO_COUNTS_FROM_L2 = 0x5: 2,
        WQE_VLAN_INSERT = 0x7: 1,
        MULTI_PKT_SEND_WQE = 0x10: 2,
        WQE_INLINE_MODE = 0x12: 2,
        SWP = 0x20: 1,
        INSERT_TRAILER = 0x2a: 1,
        LRO_PERIOD_0 = 0x180: 32,
        LRO_PERIOD_1 = 0x1a0: 32,
        LRO_PERIOD_2 = 0x1c0: 32,
        LRO_PERIOD_3 = 0x1e0: 32,
    }
}

/// The values of `WQE_INLINE_MODE`. With any other, the Ethernet header must be inline.
pub(crate) mod wqe_inline_mode {
    pub(crate) const VPORT_CONTEXT: u32 = 1;
    pub(crate) const NOT_REQUIRED: u32 = 2;
}

layout! {
    nic_vport_context, 256 {
        MIN_WQE_INLINE_MODE = 0x5: 3,
    }
}

/// The bytes that DPDK inlines for each `MIN_WQE_INLINE_MODE`: none; up to a tagged Ethernet, an
/// IPv6 or a TCP header; a reserved mode; and up to the same three inside VXLAN.
pub(crate) const INLINE_BYTES: [u32; 8] = [0, 18, 58, 78, 152, 92, 132, 152];

layout! {
    flow_table_cap, 4096 {
        MAX_ENCAP_HEADER_SIZE = 0x36: 10,
        NIC_RECEIVE = 0x200: 512,
        NIC_TRANSMIT = 0x800: 512,
    }
}

layout! {
    /// What one type of table can do, and some of the fields that it can match.
    flow_table_prop, 64 {
        FLOW_MODIFY_EN = 0x3: 1,
        FLOW_TABLE_MODIFY = 0x6: 1,
        REFORMAT = 0x7: 1,
        DECAP = 0x8: 1,
        POP_VLAN = 0xa: 1,
        PUSH_VLAN = 0xb: 1,
        POP_VLAN_2 = 0xd: 1,
        PUSH_VLAN_2 = 0xe: 1,
        REFORMAT_AND_VLAN_ACTION = 0xf: 1,
        REFORMAT_L3_TUNNEL_TO_L2 = 0x12: 1,
        REFORMAT_L2_TO_L3_TUNNEL = 0x13: 1,
        IGNORE_FLOW_LEVEL = 0x15: 1,
        IPSEC_ENCRYPT = 0x1c: 1,
        IPSEC_DECRYPT = 0x1d: 1,
        LOG_MAX_FT_SIZE = 0x22: 6,
        MAX_MODIFY_HEADER_ACTIONS = 0x30: 8,
        MAX_FT_LEVEL = 0x38: 8,
        MACSEC_ENCRYPT = 0x64: 1,
        MACSEC_DECRYPT = 0x65: 1,
        REFORMAT_ADD_MACSEC = 0x68: 1,
        REFORMAT_REMOVE_MACSEC = 0x69: 1,
        OUTER_IP_VERSION = 0x103: 1,
        INNER_IP_VERSION = 0x123: 1,
        OUTER_ESP_SPI = 0x157: 1,
        METADATA_REG_C = 0x178: 8,
    }
}

/// The bits of `FLEX_PARSER_PROTOCOLS`.
pub(crate) mod flex_protocol {
    pub(crate) const GENEVE: u32 = 1 << 3;
    pub(crate) const MPLS_OVER_GRE: u32 = 1 << 4;
    pub(crate) const MPLS_OVER_UDP: u32 = 1 << 5;
    pub(crate) const VXLAN_GPE: u32 = 1 << 7;
    pub(crate) const ICMP: u32 = 1 << 8;
    pub(crate) const ICMPV6: u32 = 1 << 9;
    pub(crate) const GTPU: u32 = 1 << 11;
}

layout! {
    qos_cap, 256 {
        PACKET_PACING_UID = 0xb: 1,
        WQE_RATE_PP = 0x20: 1,
    }
}

layout! {
    /// The pages of IPsec and of MACsec. `AES_GCM` has a bit for each size of key in each direction.
    gcm_cap, 256 {
        IPSEC_CRYPTO_OFFLOAD = 0x1: 1,
        IPSEC_ESN = 0x2: 1,
        AES_GCM = 0x3: 4,
    }
}

layout! {
    crypto_cap, 256 {
        XTS_KEYS_ARE_WRAPPED = 0x1d: 1,
    }
}

layout! {
    roce_cap, 256 {
        QP_TS_FORMAT = 0x1e: 2,
    }
}
