//! What a flow matches.

layout! {
    /// The first parts of `fte_match_param`, in the order of their bits in a mask's criteria. A pattern
    /// has after them the one thing that it needs of `MISC_5`.
    match_param, 336 {
        OUTER = 0x0: 512,
        MISC = 0x200: 512,
        INNER = 0x400: 512,
        MISC_2 = 0x600: 512,
        MISC_3 = 0x800: 512,
        SECTAG_TCI = 0xa10: 8,
        SECTAG_SCI = 0xa40: 64,
    }
}

/// The bytes of one part, of those that a matcher has, and of a pattern.
pub(crate) const MATCH_PART: usize = match_param::OUTER.bytes().end;
pub(crate) const MATCHER_SIZE: usize = match_param::MISC_3.bytes().end;
pub(crate) const MATCH_SIZE: usize = match_param::SECTAG_SCI.bytes().end;
/// Which part `MISC_5` is. It starts with the SecTAG.
pub(crate) const MISC_5: usize = 6;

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
        SVLAN_TAG = 0x91: 1,
        FRAG = 0x92: 1,
        IP_VERSION = 0x93: 4,
        TCP_FLAGS = 0x97: 9,
        TCP_SPORT = 0xa0: 16,
        TCP_DPORT = 0xb0: 16,
        TTL_HOPLIMIT = 0xd8: 8,
        UDP_SPORT = 0xe0: 16,
        UDP_DPORT = 0xf0: 16,
        SRC_IP = 0x100: 128,
        DST_IP = 0x180: 128,
    }
}

layout! {
    /// `fte_match_set_misc`. GRE's flags C, K and S are where they are in its header.
    misc, 64 {
        GRE_FLAGS = 0x0: 4,
        SOURCE_PORT = 0x30: 16,
        OUTER_SECOND_TCI = 0x40: 16,
        INNER_SECOND_TCI = 0x50: 16,
        OUTER_SECOND_CVLAN_TAG = 0x60: 1,
        INNER_SECOND_CVLAN_TAG = 0x61: 1,
        OUTER_SECOND_SVLAN_TAG = 0x62: 1,
        INNER_SECOND_SVLAN_TAG = 0x63: 1,
        GRE_PROTOCOL = 0x70: 16,
        GRE_KEY = 0x80: 32,
        VXLAN_VNI = 0xa0: 24,
        GENEVE_VNI = 0xc0: 24,
        GENEVE_OAM = 0xdf: 1,
        OUTER_IPV6_FLOW_LABEL = 0xec: 20,
        INNER_IPV6_FLOW_LABEL = 0x10c: 20,
        GENEVE_OPT_LEN = 0x12a: 6,
        GENEVE_PROTOCOL_TYPE = 0x130: 16,
        OUTER_ESP_SPI = 0x180: 32,
    }
}

layout! {
    /// `fte_match_set_misc2`. The registers C7 to C0 follow each other.
    misc_2, 64 {
        MPLS_OVER_GRE = 0x40: 32,
        MPLS_OVER_UDP = 0x60: 32,
        METADATA_REG_C_7 = 0x80: 32,
        METADATA_REG_C_0 = 0x160: 32,
        METADATA_REG_A = 0x180: 32,
        MACSEC_SYNDROME = 0x1a8: 8,
    }
}

layout! {
    /// `fte_match_set_misc3`.
    misc_3, 64 {
        VXLAN_GPE_VNI = 0x88: 24,
        VXLAN_GPE_NEXT_PROTOCOL = 0xa0: 8,
        VXLAN_GPE_FLAGS = 0xa8: 8,
        ICMP_IDENTIFIER = 0xc0: 16,
        ICMP_SEQUENCE = 0xd0: 16,
        ICMP_TYPE = 0x100: 8,
        ICMP_CODE = 0x108: 8,
        ICMPV6_TYPE = 0x110: 8,
        ICMPV6_CODE = 0x118: 8,
        GTPU_TEID = 0x140: 32,
        GTPU_MSG_TYPE = 0x160: 8,
        GTPU_MSG_FLAGS = 0x168: 8,
    }
}
